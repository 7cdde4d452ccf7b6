"""A request's parameters and body as typed records, or an error that a person can act on."""

import difflib
import re
from typing import Any

import msgspec
from msgspec import inspect
from starlette.exceptions import HTTPException
from starlette.requests import Request

from monitor.errors import InputError

MOST_BODY_BYTES = 64 * 1024


async def read_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MOST_BODY_BYTES:
            raise HTTPException(413, f"The request's body is over {MOST_BODY_BYTES // 1024} KiB.")
    return body


def decode_query(request: Request, kind: Any, *, lenient: bool) -> Any:
    """An empty parameter is an absent one. Pages skip unknown ones, which dashboards and chat tools append."""
    known = [item.encode_name for item in msgspec.structs.fields(kind)]
    for name in () if lenient else request.query_params:
        if name not in known:
            raise InputError(f"This route has no parameter {name!r}. {_nearest(name, known)}")
        if request.query_params.getlist(name)[1:]:
            raise InputError(f"The parameter {name!r} is given more than once. It takes one value.")
    given = {name: value for name, value in request.query_params.items() if value and name in known}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(_explain(str(error), kind)) from error


def decode_body(body: bytes, kind: Any) -> Any:
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except msgspec.ValidationError as error:
        raise InputError(_explain(str(error), kind)) from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"The request's body is not valid JSON: {error}") from error


def _nearest(name: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"It takes {', '.join(known) or 'none'}."


def _explain(error: str, kind: Any) -> str:
    """msgspec's message names Python's types. This names the field, and says in words what it takes."""
    fields = {item.encode_name: inspect.type_info(item.type) for item in msgspec.structs.fields(kind)}
    if (wrong := re.search(r"`\$\.(\w+)[^`]*`$", error)) and wrong[1] in fields:
        return f"`{wrong[1]}` must be {_in_words(fields[wrong[1]])}."
    if missing := re.fullmatch(r"Object missing required field `(\w+)`", error):
        return f"`{missing[1]}` is missing. It must be {_in_words(fields[missing[1]])}."
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", error, re.DOTALL):
        return f"This route has no field `{unknown[1][:100]}`. {_nearest(unknown[1], list(fields))}"
    return "The request's body must be a JSON object." if error.startswith("Expected `object`") else error


def _in_words(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata():
            return _in_words(kind.type)
        case inspect.UnionType():
            return ", or ".join(_in_words(each) for each in kind.types if not isinstance(each, inspect.NoneType))
        case inspect.LiteralType():
            return f"one of {', '.join(map(str, kind.values))}"
        case inspect.BoolType():
            return "true or false"
        case inspect.IntType() | inspect.FloatType():
            number = "a whole number" if isinstance(kind, inspect.IntType) else "a number"
            return number + _bounds(kind.ge, kind.le)
        case inspect.StrType():
            bounds = _bounds(kind.min_length, kind.max_length)
            return f"text{bounds} characters" if bounds else "text"
        case inspect.DictType():
            return f"an object whose values are each {_in_words(kind.value_type)}"
        case inspect.CollectionType():
            return f"a list whose items are each {_in_words(kind.item_type)}"
    return "as /api/v1/openapi.json describes it"


def _bounds(low: float | None, high: float | None) -> str:
    limits = [f"{word} {value:,}" for word, value in (("at least", low), ("at most", high)) if value is not None]
    return f" of {' and '.join(limits)}" if limits else ""
