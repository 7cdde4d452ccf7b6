import ast
import importlib.metadata
import sys
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_every_package_that_the_source_imports_is_declared():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    declared = {canonicalize_name(Requirement(line).name) for line in listed}
    modules = {name.partition(".")[0] for path in (ROOT / "monitor").rglob("*.py") for name in imported(path)}
    outside = modules - sys.stdlib_module_names - {"monitor", "compression"}  # Python 3.14 has the latter.
    owners = importlib.metadata.packages_distributions()
    assert "msgspec" in outside
    assert [name for name in outside if declared.isdisjoint(map(canonicalize_name, owners[name]))] == []
