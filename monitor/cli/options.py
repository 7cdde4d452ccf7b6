"""Turns the fields of `Settings` into flags and TOOLWATCH_ variables, the same for every command."""

import dataclasses
import difflib
import functools
import math
import os
import re
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from monitor.errors import InputError
from monitor.settings import Settings

READING = ("agent_attribute", "version_attribute", "conversation_attribute", "tool_error_pattern", "dispatch_tool")
REDACTION = ("no_redact", "redact_pattern", "redact_key")
JUDGE = ("judge_model", "judge_api_base", "judge_context_tokens", "judge_concurrency", "judge_timeout")
REDIS = ("redis_url", "namespace", "data_dir")

_FIELDS = {field.name: field for field in dataclasses.fields(Settings)}
_SECRETS = [name for name, field in _FIELDS.items() if field.metadata.get("secret")]
FLAGS = tuple(name for name in _FIELDS if name not in _SECRETS)

# Kubernetes sets these in every pod for each Service whose name starts with "toolwatch".
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT)|_PORT_\d+_(TCP|UDP)")

_Command = Callable[..., Any]


def with_settings(*names: str) -> Callable[[_Command], _Command]:
    """Gives a command these settings as flags, and hands it the result as `settings`."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            chosen = {name: arguments.pop(name) for name in names}
            chosen |= {name: _secret(name) for name in _SECRETS}
            return command(settings=Settings(**chosen), **arguments)

        decorated: _Command = run
        for name in reversed(names):
            decorated = _option(_FIELDS[name])(decorated)
        return decorated

    return decorate


def refuse_unknown_variables() -> None:
    known = [*map(_variable, _FIELDS), *(f"{_variable(name)}_FILE" for name in _SECRETS)]
    for name, value in os.environ.items():
        if name.startswith("TOOLWATCH_") and name not in known and not _is_service_link(name, value):
            nearest = difflib.get_close_matches(name, known, n=1)
            remedy = f"Did you mean {nearest[0]}?" if nearest else "`toolwatch serve --help` lists the settings."
            raise InputError(f"{name} is set in the environment, but is not a setting. {remedy}")


def _is_service_link(name: str, value: str) -> bool:
    return bool(_SERVICE_LINK.search(name)) or (name.endswith("_PORT") and value.startswith("tcp://"))


def _variable(name: str) -> str:
    return f"TOOLWATCH_{name.upper()}"


def _secret(name: str) -> str | None:
    variable = _variable(name)
    if not (path := os.environ.get(f"{variable}_FILE")):
        return os.environ.get(variable, "").strip() or None
    try:
        secret = Path(path).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{variable}_FILE cannot be read: {error}") from error
    if not secret:  # Else a secret that failed to mount would leave the port open to all.
        raise InputError(f"{variable}_FILE names an empty file, {path}; put the secret in it, or unset the variable")
    return secret


class _Setting(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        value = super().resolve_envvar_value(ctx)
        return None if value and _is_service_link(str(self.envvar), value) else value


class _Lines(click.types.StringParamType):
    """A pattern may hold spaces and commas, so a variable lists several on separate lines."""

    envvar_list_splitter = "\n"


class _Number(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not a finite number.", param, ctx)


def _items(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    if param.name != "redact_pattern":
        values = tuple(item.strip() for value in values for item in value.split(","))
    return tuple(filter(None, values))


def _option(field: "dataclasses.Field[Any]") -> Callable[[_Command], _Command]:
    kind = typing.get_args(field.type)[0] if isinstance(field.type, types.UnionType) else field.type
    low, high = field.metadata["low"], field.metadata["high"]
    shapes: dict[Any, dict[str, Any]] = {
        bool: {"is_flag": True},
        int: {"type": click.IntRange(low, high), "metavar": "N"},
        float: {"type": _Number(low, high)},
        str: {},
        Path: {"type": click.Path(path_type=Path)},
        tuple[str, ...]: {"type": _Lines(), "multiple": True, "callback": _items},
    }
    return click.option(
        f"--{field.name.replace('_', '-')}",
        cls=_Setting,
        envvar=_variable(field.name),
        default=field.default,
        show_default=bool(field.default),
        help=field.metadata["about"],
        **shapes[kind],
    )
