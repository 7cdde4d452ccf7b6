"""Reads deploy/source. The chart replaces the three defaults below with a release's own."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

DEPLOY = Path(__file__).resolve().parents[1]
TOOLWATCH_URL = "http://localhost:4319"
RUNBOOK_URL = f"{TOOLWATCH_URL}/runbook"
ANY_JOB = 'job=~".*"'


def load(name: str) -> Any:
    return YAML(typ="safe").load(DEPLOY / "source" / f"{name}.yaml")


def narrowed(query: str, *matchers: str) -> str:
    """Adds the job, and any other matchers, to every selector in a query."""

    def narrow(selector: re.Match[str]) -> str:
        name, own = selector.groups()
        return name + "{" + ", ".join(filter(None, (ANY_JOB, own, *matchers))) + "}"

    return re.sub(r"(toolwatch[_:][\w:]+)(?:\{\s*([^}]*)\})?", narrow, query.strip())


def filled(text: str, fill: Callable[[str], str]) -> str:
    """Replaces each {placeholder}."""
    return re.sub(r"\{([\w:]+)\}", lambda placeholder: fill(placeholder[1]), text)
