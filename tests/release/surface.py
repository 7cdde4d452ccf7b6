"""Lists the public surface, a name on each line. `python -m tests.release.surface` adds new names to the pin."""

import dataclasses
import inspect
import json
from pathlib import Path

import click
import msgspec

import monitor
from monitor.cli import main
from monitor.rubric import json_schema
from monitor.settings import Settings
from monitor.web import api
from monitor.web.app import PAGES
from monitor.web.openapi import describe
from tests.support.metrics import metric_families
from tests.support.processes import ROOT

PIN = Path(__file__).with_suffix(".txt")


def pinned():
    return set(PIN.read_text(encoding="utf-8").splitlines())


def current():
    return {*_python(), *_commands(main, "toolwatch"), *_settings(), *_routes(), *_metrics(), *_documents()}


def _python():
    for name in monitor.__all__:
        yield f"python {name}"
        if inspect.isfunction(member := getattr(monitor, name)):
            for place, parameter in enumerate(inspect.signature(member).parameters.values()):
                where = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {place}"
                yield f"python {name}({parameter.replace(annotation=parameter.empty)}){where}"
    yield from (f"python Evaluation {key}" for key in _keys(msgspec.json.schema(monitor.Evaluation), "Trajectory"))


def _commands(command, path):
    yield f"command {path}"
    if path != "toolwatch demo":  # It has the flags of `serve`.
        for option in (parameter for parameter in command.params if isinstance(parameter, click.Option)):
            yield " ".join(["command", path, *option.opts, *map(str, getattr(option.type, "choices", ()))])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _commands(command.get_command(context, name), f"{path} {name}")


def _settings():
    return (f"setting TOOLWATCH_{field.name.upper()}" for field in dataclasses.fields(Settings))


def _routes():
    yield from (f"page {endpoint.path}" for router in PAGES for endpoint in router.endpoints)
    description = describe(api.ROUTERS)
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            yield (route := f"route {method.upper()} {path}")
            yield from (f"{route} ?{item['name']}" for item in operation["parameters"] if item["in"] == "query")
            for side, holder in (("takes", operation.get("requestBody")), ("gives", operation["responses"]["200"])):
                schema = (holder or {}).get("content", {}).get("application/json", {}).get("schema", {})
                keys = _keys(schema | {"$defs": description["components"]["schemas"]}, "Trajectory")
                yield from (f"{route} {side} {key}" for key in keys)


def _metrics():
    for name, (kind, labels) in metric_families().items():
        yield f"metric {name} {kind} {{{','.join(sorted(labels))}}}"


def _documents():
    yield from (f"trajectory {key}" for key in _keys(msgspec.json.schema(monitor.Trajectory)))
    yield from (f"rubric {key}" for key in _keys(json_schema()))
    chart = json.loads((ROOT / "deploy/chart/values.schema.json").read_text(encoding="utf-8"))
    yield from (f"chart {key}" for key in _keys(chart) if not key.startswith("settings."))


def _keys(document, listed_elsewhere=None):
    """The dotted path of every property in a JSON Schema."""

    def walk(node, prefix, within):
        if not isinstance(node, dict):
            return
        if (name := node.get("$ref", "").rpartition("/")[2]) and name not in within:
            yield from walk((document.get("$defs") or document["definitions"])[name], prefix, {*within, name})
        for key, child in node.get("properties", {}).items():
            yield prefix + key
            yield from walk(child, f"{prefix}{key}.", within)
        for child in (node.get("items"), node.get("additionalProperties"), *node.get("anyOf", ())):
            yield from walk(child, prefix, within)

    return walk(document, "", {listed_elsewhere})


if __name__ == "__main__":
    PIN.write_text("".join(f"{line}\n" for line in sorted(pinned() | current())), encoding="utf-8")
