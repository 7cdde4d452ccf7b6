"""Validates arguments against schemas that come from traces: offline, with linear-time regexes."""

import re
from collections.abc import Iterator
from threading import Lock
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec
from cachetools import LRUCache, cached

from monitor.rubric.placeholders import is_redacted, redacted_texts
from monitor.rubric.regex import compile_regex
from monitor.scoring.values import spell
from monitor.trajectory import Json

LARGEST_SCHEMA_BYTES = 2**17
LARGEST_PATTERNS_BYTES = 48 * 2**20  # Of one schema's patterns, compiled.
CACHE_BYTES = 64 * 2**20

_GROWTH = 64  # A validator takes up to this many bytes for each byte of its schema.
_NO_ALTERNATIVE = "fits none of the alternatives that it allows"


class _Pattern:
    """The `pattern` keyword. Validators hold only its text, so schemas that differ elsewhere share one regex."""

    def __init__(self, parent_schema: Json, value: Json, schema_path: Json) -> None:
        self._pattern = value

    def validate(self, instance: Json) -> None:
        if isinstance(instance, str) and not compile_regex(self._pattern, "ecma262").is_in(instance):
            raise ValueError(f'the value does not match "{self._pattern}"')


_OPTIONS: dict[str, Any] = {
    "offline": True,
    "pattern_options": jsonschema_rs.RegexOptions(),
    "keywords": {"pattern": _Pattern},
    "validate_formats": False,
    "mask": "the value",  # It may be a secret, and the call shows it anyway.
}
# Tool schemas seldom name their draft, and some use forms that only an older one allows.
_DRAFTS: tuple[Any, ...] = (jsonschema_rs.validator_for, jsonschema_rs.Draft7Validator, jsonschema_rs.Draft4Validator)
_NAMED_SCHEMAS = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
_ALTERNATIVES = ("anyOf", "oneOf")
_DATA = {"const", "enum", "default", "examples"}
_NULL = {"type": "null"}
# In a schema as JSON: a reference, and a choice that `_with_one_error` has not wrapped.
_REFERENCE = re.compile(rb'"\$(?:ref|dynamicRef|recursiveRef)":')
_BARE_CHOICE = re.compile(rb'(?<!"not":\{"not":\{)"(?:any|one)Of":\[')


class UnusableSchema(Exception):
    """The schema is invalid, too large, refers to another document, or needs a backtracking regex."""


class UnusableValue(Exception):
    """The arguments hold something that the validator cannot take, such as half a character."""


class RedactedValue(Exception):
    """What breaks the schema is a placeholder. The value that it hides may have fitted."""


class _Compiled(NamedTuple):
    validator: jsonschema_rs.Validator | None
    size: int  # In bytes, at most.


def violation(schema: Json, args: Json) -> str | None:
    """The first way in which the arguments break the schema."""
    try:
        text = msgspec.json.encode(schema)
    except (ValueError, RecursionError) as error:
        raise UnusableSchema from error
    validator = _compile(text, False).validator if len(text) <= LARGEST_SCHEMA_BYTES else None
    if validator is None:
        raise UnusableSchema
    try:
        if validator.is_valid(args):
            return None
        if explainer := _compile(text, True).validator:
            explainer.validate(args)
    except jsonschema_rs.ValidationError as error:
        return _describe(error)
    except ValueError as error:
        raise UnusableValue from error
    if any(redacted_texts(args)):
        raise RedactedValue
    return f"a value {_NO_ALTERNATIVE}"


def _describe(error: jsonschema_rs.ValidationError) -> str:
    keyword = error.schema_path[-1] if error.schema_path else None
    if is_redacted(error.instance) or (keyword in ("not", "enum", "const") and any(redacted_texts(error.instance))):
        raise RedactedValue
    unfit = keyword == "not" and error.message.startswith(('{"not":{"anyOf"', '{"not":{"oneOf"'))
    message = f"the value {_NO_ALTERNATIVE}" if unfit else error.message
    return f"{spell(error.instance_path)}: {message}" if error.instance_path else message


@cached(LRUCache(CACHE_BYTES, getsizeof=lambda compiled: compiled.size), lock=Lock())
def _compile(text: bytes, to_explain: bool) -> _Compiled:
    unusable = _Compiled(None, len(text) + 1024)
    try:
        schema = _standard(msgspec.json.decode(text), to_explain)
        patterns = dict.fromkeys(_patterns(schema))
        # A reference can lead into what was taken for data, such as a component that is named `default`.
        if to_explain and _REFERENCE.search(text) and _BARE_CHOICE.search(msgspec.json.encode(schema)):
            return unusable
    except (ValueError, RecursionError):
        return unusable
    size, total = unusable.size * _GROWTH, 0
    for pattern, is_for_keys in patterns:
        regex = compile_regex(pattern, "ecma262")
        total += regex.size
        if regex.validator is None or total > LARGEST_PATTERNS_BYTES:
            return unusable
        size += regex.size * is_for_keys  # The validator compiles its own copy of these.
    for draft in _DRAFTS:
        try:
            return _Compiled(draft(schema, **_OPTIONS), size)
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError):
            continue
    return unusable


def _patterns(schema: Json) -> Iterator[tuple[str, bool]]:
    """Each pattern, and whether it is for the keys of an object."""
    if isinstance(schema, list):
        for item in schema:
            yield from _patterns(item)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key in _NAMED_SCHEMAS and isinstance(value, dict):
                yield from ((name, True) for name in value if key == "patternProperties")
                yield from _patterns(list(value.values()))
            elif key == "pattern" and isinstance(value, str):
                yield value, False
            elif key not in _DATA:
                yield from _patterns(value)


def _standard(schema: Json, to_explain: bool) -> Json:
    """Rewrites the OpenAPI forms that providers accept: `nullable`, and types in capitals or called `any`."""
    if isinstance(schema, list):
        return [_standard(item, to_explain) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result: dict[str, Json] = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            result[key] = {name: _standard(inner, to_explain) for name, inner in value.items()}
        elif key == "type" and isinstance(value, str):
            if value.lower() != "any":
                result[key] = value.lower()
        else:
            result[key] = value if key in _DATA else _standard(value, to_explain)
    for key in _ALTERNATIVES:
        if to_explain and isinstance(result.get(key), list):
            result["allOf"] = [*result.get("allOf", ()), _with_one_error(key, result.pop(key))]
    return {"if": _NULL, "else": result} if schema.get("nullable") is True else result


def _with_one_error(key: str, alternatives: list[Json]) -> Json:
    """A failed choice collects every error of every alternative, which can take gigabytes. These forms stop at one."""
    others = [alternative for alternative in alternatives if alternative != _NULL]
    if len(others) != 1:
        return {"not": {"not": {key: alternatives}}}
    # An optional parameter is "this or null", and what is wrong with "this" is the useful part.
    return {"if": _NULL, "else": others[0]} if _NULL in alternatives else others[0]
