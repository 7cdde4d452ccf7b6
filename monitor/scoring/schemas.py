"""Validates arguments against schemas that come from traces: offline, with linear-time regexes."""

from collections.abc import Iterator
from threading import Lock
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec
from cachetools import LRUCache, cached

from monitor.rubric.placeholders import is_redacted, redacted_texts
from monitor.rubric.regex import compile_regex
from monitor.scoring.subschemas import Move, Schema, Subschemas, rewrite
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
_ALTERNATIVES = ("anyOf", "oneOf")
_NULL = {"type": "null"}
# These name a schema or its parts, and say nothing of the value.
_NAMING = {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$defs", "definitions"}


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
        rewrite(schema := msgspec.json.decode(text), _standardise)
        if to_explain:
            rewrite(schema, _shorten_choices)
        patterns = dict.fromkeys(_patterns(schema))
    except (TypeError, ValueError, RecursionError):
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


def _patterns(root: Json) -> Iterator[tuple[str, bool]]:
    """Each pattern, and whether it is for the keys of an object."""
    for schema in Subschemas(root):
        if isinstance(pattern := schema.get("pattern"), str):
            yield pattern, False
        if isinstance(by_pattern := schema.get("patternProperties"), dict):
            yield from ((name, True) for name in by_pattern)


def _standardise(schema: Schema) -> Iterator[Move]:
    """Rewrites the OpenAPI forms that providers accept: `nullable`, and types in capitals or called `any`."""
    if isinstance(schema.get("type"), str) and (kind := schema.pop("type").lower()) != "any":
        schema["type"] = kind
    if schema.pop("nullable", None) is True:
        otherwise = {keyword: schema.pop(keyword) for keyword in list(schema) if keyword not in _NAMING}
        schema["anyOf"] = [otherwise, {"type": "null"}]
        yield from (Move(schema, keyword, "/anyOf/0/{}") for keyword in otherwise)


def _shorten_choices(schema: Schema) -> Iterator[Move]:
    for keyword in _ALTERNATIVES:
        if isinstance(alternatives := schema.get(keyword), list):
            choice, places = _with_one_error(keyword, schema.pop(keyword))
            schema["allOf"] = [*schema.get("allOf", ()), choice]
            yield Move(schema, keyword, f"/allOf/{len(schema['allOf']) - 1}")
            yield from (Move(alternatives, index, place) for index, place in enumerate(places))


def _with_one_error(keyword: str, alternatives: list[Json]) -> tuple[Json, list[str]]:
    """A failed choice collects every error of every alternative, which can take gigabytes. These forms stop at one.

    Returns the form, and the path to each alternative in it.
    """
    if len(alternatives) == 1:
        return alternatives[0], [""]
    if len(alternatives) == 2 and _NULL in alternatives:
        # An optional parameter is "this or null", and what is wrong with "this" is the useful part.
        places = ("if", "else") if alternatives[0] == _NULL else ("else", "if")
        return dict(zip(places, alternatives, strict=True)), [f"/{place}" for place in places]
    return {"not": {"not": {keyword: alternatives}}}, [f"/not/not/{keyword}/{{}}"] * len(alternatives)
