import importlib.metadata
import os
import re

from tests.support import traces
from tests.support.processes import ROOT, toolwatch


def test_the_image_downloads_only_what_is_pinned_by_hash():
    dockerfile = (ROOT / "Dockerfile").read_text()
    builds = (dockerfile.replace("${REQUIREMENTS}", name) for name in ("requirements.txt", "requirements-sidecar.txt"))
    installs = re.findall(r"pip install ([^&\n]*)", "\n".join(builds))
    downloads = [arguments.split() for arguments in installs if "--no-index" not in arguments]
    assert downloads
    for arguments in downloads:
        assert "--require-hashes" in arguments
        assert f"!{arguments[-1]}" in (ROOT / ".dockerignore").read_text().split()
        assert "--hash=" in (ROOT / arguments[-1]).read_text()


def pinned(name):
    return set(re.findall(r"^([\w.-]+)==(\S+)", (ROOT / name).read_text(), re.MULTILINE))


def test_the_sidecars_packages_are_enough_to_receive_and_no_more(serve, tmp_path, redis_server):
    assert pinned("requirements-sidecar.txt") < pinned("requirements.txt")
    installed = {name for name, _ in pinned("requirements-sidecar.txt")} | {"toolwatch"}
    absent = [
        module
        for module, owners in importlib.metadata.packages_distributions().items()
        if module != "monitor" and installed.isdisjoint(re.sub("[_.]", "-", owner).lower() for owner in owners)
    ]
    assert {"litellm", "sqlalchemy"} <= set(absent)
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules |= dict.fromkeys({absent})")
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}

    sidecar = serve("--roles", "receive", "--tool-error-pattern", "^Error", env=env)
    refused = toolwatch("serve", "--redis-url", redis_server.url, env=env)

    assert sidecar.send(traces.as_json(traces.request(traces.run())), content_type="application/json").is_success
    assert (refused.returncode, "only --roles receive" in refused.stderr) == (2, True)
