import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

from monitor.admin import backup
from monitor.web.filters import Filter
from tests.support.processes import ROOT, program
from tests.support.web import make_run, store

MANUAL = (ROOT / "docs/review.md").read_text()


async def test_the_manuals_commands_work_in_order(serve, database, redis_server, namespace, tmp_path):
    run, _ = await store(database, make_run(flags=["policy-first"]), make_run(user_id="ana@example.com"))
    settings = {"TOOLWATCH_TOKEN": "secret", "TOOLWATCH_REDIS_URL": redis_server.url, "TOOLWATCH_NAMESPACE": namespace}
    port = serve("--roles", "web", env=settings).web_port
    upkeep = re.findall(r"```sh\n(toolwatch (?:forget|export) .*?)```", (ROOT / "docs/history.md").read_text(), re.S)
    blocks = [*re.findall(r"```sh\n(.*?)```", MANUAL, re.S), *upkeep]
    script = "".join(blocks).replace("localhost:4319", f"127.0.0.1:{port}")
    path = os.pathsep.join([str(Path(sys.executable).parent), str(Path(program("curl")).parent)])

    env = os.environ | settings | {"RUN_ID": run.id, "PATH": path}
    said = await asyncio.to_thread(
        subprocess.check_output, [program("sh"), "-ec", script], cwd=tmp_path, env=env, text=True
    )
    assert ("Removed stored runs: 1," in said, "Imported reviews: 1," in said) == (True, True)
    assert len((tmp_path / "runs.jsonl").read_text().splitlines()) == 2
    assert backup.decode((tmp_path / "backup.json").read_text()).runs[0].stored().reviews()[0].by == "ana"


def test_the_manual_lists_every_filter():
    assert [name for name in Filter.__struct_fields__ if f"`{name}`" not in MANUAL] == []
