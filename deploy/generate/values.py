"""The schema of the chart's values. Its `settings` come from the program's, so Helm refuses what `serve` would."""

import dataclasses
import types
import typing
from pathlib import Path
from typing import Any

from monitor.settings import Settings

_SET_BY_THE_CHART = {"roles", "host", "web_host", "grpc_port", "http_port", "web_port", "tls_cert", "tls_key"}
_SET_BY_THE_CHART |= {"redis_url", "database_url", "data_dir", "fsync_always", "rubrics"}
_TYPES: dict[Any, dict[str, Any]] = {
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    Path: {"type": "string"},
    tuple[str, ...]: {"type": "array", "items": {"type": "string"}},
}


def schema(source: dict[str, Any]) -> Any:
    source["properties"]["settings"]["properties"] = {
        field.name.replace("_", "-"): _setting(field)
        for field in dataclasses.fields(Settings)
        if field.name not in _SET_BY_THE_CHART and not field.metadata.get("secret")
    }
    return _closed(source)


def _setting(field: "dataclasses.Field[Any]") -> dict[str, Any]:
    kind = typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
    notes = {
        "minimum": field.metadata["low"],
        "maximum": field.metadata["high"],
        "description": field.metadata["about"],
    }
    return _TYPES[kind] | {key: value for key, value in notes.items() if value is not None}


def _closed(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    closing = {"type": "object", "additionalProperties": False} if "properties" in node else {}
    return closing | {key: _closed(value) for key, value in node.items()}
