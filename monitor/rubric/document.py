"""Reads a YAML document into typed records, and says on which line it is wrong.

A scalar's type comes from the field that it fills, so `version: 1.10` stays "1.10". Inside free-form values only
what JSON would call a number, a boolean or null is one: `no`, `2024-05-15` and `007` are text.
"""

import difflib
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from msgspec import inspect
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from monitor.errors import InputError
from monitor.rubric.records import BadKey

MOST_VALUES = 200_000  # After aliases are expanded.
DEEPEST = 50

_STANDARD_TAG = "tag:yaml.org,2002:"
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})?\.[0-9]+([eE][-+]?[0-9]{1,2})?")
_PASTED_SPACE = re.compile(r"(?:^[ -]*|:)\u00a0")
_CURLY_QUOTED = re.compile(r"[\u2018\u201c\u201e][^\u2018-\u201e]*[\u2019\u201c\u201d]")
_QUOTE = "put quotes around text that holds `,`, `: ` or ` #`, or starts with `*`, `!`, `[` or `{`"

_Record = TypeVar("_Record")
_Entries = dict[str, tuple[Node, Node]]  # By key: the key's node and the value's.


def read(data: bytes, kind: type[_Record], *, source: str, defaults: Mapping[str, Any]) -> _Record:
    try:
        text = data.decode(json.detect_encoding(data))
        _screen(text, source)
        documents = [node for node in YAML(typ="safe", pure=True).compose_all(text) if not _is_null(node)]
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        problem = error.problem or error.context
        remedy = "indent with spaces, not tabs" if "\\t" in problem else f"check the indentation, and {_QUOTE}"
        raise InputError(f"{source}:{line}: not valid YAML: {problem}; {remedy}") from error
    except (YAMLError, UnicodeError) as error:
        raise InputError(f"{source}: not text that YAML allows; save it as UTF-8") from error
    if not documents:
        raise InputError(f"{source}: the file is empty; give it at least a `name`, or remove it")
    reader = _Reader(source)
    if len(documents) > 1:
        reader.fail(documents[1], "", "a second document starts here; give each its own file")
    shape = inspect.type_info(kind)
    assert isinstance(shape, inspect.StructType)
    record: _Record = reader.record(documents[0], shape, "", 0, defaults)
    return record


def _screen(text: str, source: str) -> None:
    """Refuses what composing would choke on, or hide: it reads `! has(x)` as `has(x)`."""
    for number, line in enumerate(text.splitlines(), 1):
        if _PASTED_SPACE.search(line):
            raise InputError(f"{source}:{number}: a no-break space stands where YAML needs a plain one; type it again")
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        where, tag = f"{source}:{event.start_mark.line + 1}", getattr(event, "tag", None)
        if depth > DEEPEST:
            raise InputError(f"{where}: values are nested more than {DEEPEST} deep; flatten them")
        if tag and not str(tag).startswith(_STANDARD_TAG):
            raise InputError(f"{where}: YAML reads a leading `!` as a tag; put the value in quotes")
        if isinstance(event, ScalarEvent) and not event.style and _CURLY_QUOTED.fullmatch(event.value):
            raise InputError(f"{where}: YAML takes curly quotes as part of the value; use straight ones")


class _Reader:
    def __init__(self, source: str) -> None:
        self._source = source
        self._values = 0

    def fail(self, node: Node, place: str, message: str) -> NoReturn:
        where = f"{self._source}:{node.start_mark.line + 1}"
        raise InputError(f"{where}: {place.removeprefix('.')}: {message}" if place else f"{where}: {message}")

    def record(self, node: Node, shape: inspect.StructType, place: str, depth: int, defaults: Mapping[str, Any]) -> Any:
        fields = {field.name: field for field in shape.fields}
        entries = self._entries(node, place, depth, f"keys such as `{shape.fields[0].name}: ...`")
        values = dict(defaults)
        for key, (key_node, value) in entries.items():
            if key not in fields:
                self.fail(key_node, f"{place}.{key}", f"unknown key; {_choices(key, list(fields))}")
            if not _is_null(value):
                values[key] = self._value(value, fields[key].type, f"{place}.{key}", depth + 1)
        for field in shape.fields:
            if field.required and field.name not in values:
                self.fail(node, place, f"`{field.name}` is missing; add it")
        if "name" in values:  # macOS writes an accent as a separate character, in file names too.
            values["name"] = unicodedata.normalize("NFC", values["name"])
        try:
            return shape.cls(**values)
        except BadKey as error:
            self.fail(entries[error.key][0] if error.key in entries else node, f"{place}.{error.key}", str(error))
        except InputError as error:
            self.fail(node, place, str(error))

    def _value(self, node: Node, shape: inspect.Type, place: str, depth: int) -> Any:
        self._visit(node, place, depth)
        match shape:
            case inspect.Metadata():
                return self._value(node, shape.type, place, depth)
            case inspect.UnionType():
                wants_keys = isinstance(node, MappingNode)
                fitting = (option for option in shape.types if isinstance(option, inspect.DictType) == wants_keys)
                return self._value(node, next(fitting, shape.types[0]), place, depth)
            case inspect.StructType():
                return self.record(node, shape, place, depth, {})
            case inspect.DictType():
                entries = self._entries(node, place, depth, "`key: value` pairs")
                return {
                    self._value(key_node, shape.key_type, place, depth + 1): self._value(
                        value, shape.value_type, f"{place}.{key}", depth + 1
                    )
                    for key, (key_node, value) in entries.items()
                }
            case inspect.VarTupleType():
                return tuple(self._items(node, shape.item_type, place, depth))
            case inspect.AnyType():
                return self._free_form(node, place, depth)
        return self._scalar(node, shape, place)

    def _items(self, node: Node, shape: inspect.Type, place: str, depth: int) -> list[Any]:
        if isinstance(node, SequenceNode):
            return [self._value(item, shape, f"{place}[{at}]", depth + 1) for at, item in enumerate(node.value)]
        if not isinstance(shape, inspect.StrType):
            self.fail(node, place, "a list belongs here; put it in [brackets], or start each item with `- `")
        if isinstance(node, ScalarNode) and not node.style and "," in node.value:
            self.fail(node, place, f"write a list in brackets, as [{node.value}]")
        return [self._scalar(node, shape, place)]

    def _scalar(self, node: Node, shape: inspect.Type, place: str) -> str | float:
        if not isinstance(node, ScalarNode):
            self.fail(node, place, f"one value belongs here; {_QUOTE}")
        text: str = node.value.strip()
        if not text:
            self.fail(node, place, "the value is empty; fill it in, or remove it")
        if isinstance(shape, inspect.LiteralType) and text not in shape.values:
            self.fail(node, place, f"it is {text!r}; {_choices(text, [str(value) for value in shape.values])}")
        if isinstance(shape, inspect.IntType):
            return (
                int(text) if _INTEGER.fullmatch(text) else self.fail(node, place, f"it is {text!r}; use a whole number")
            )
        if isinstance(shape, inspect.FloatType):
            if not (_INTEGER.fullmatch(text) or _DECIMAL.fullmatch(text)):
                self.fail(node, place, f"it is {text!r}; use a number, such as 0.25")
            return float(text)
        return text

    def _free_form(self, node: Node, place: str, depth: int) -> Any:
        anything = inspect.AnyType()
        if isinstance(node, SequenceNode):
            return self._items(node, anything, place, depth)
        if isinstance(node, MappingNode):
            entries = self._entries(node, place, depth, "").items()
            return {key: self._value(value, anything, f"{place}.{key}", depth + 1) for key, (_, value) in entries}
        if _is_null(node):
            return None
        text: str = node.value
        if node.tag == f"{_STANDARD_TAG}str":
            return text
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        return int(text) if _INTEGER.fullmatch(text) else float(text) if _DECIMAL.fullmatch(text) else text

    def _entries(self, node: Node, place: str, depth: int, wanted: str) -> _Entries:
        self._visit(node, place, depth)
        if not isinstance(node, MappingNode):
            self.fail(node, place, f"{wanted} belong here, with a space after each colon")
        entries: _Entries = {}
        merged: _Entries = {}
        for key, value in node.value:
            self._visit(key, place, depth)
            if not isinstance(key, ScalarNode):
                self.fail(key, place, f"a key must be text; {_QUOTE}")
            if key.tag == f"{_STANDARD_TAG}merge":
                for other in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._entries(other, place, depth + 1, "aliases of `key: value` pairs") | merged
            elif key.value in entries:
                first = entries[key.value][0].start_mark.line + 1
                self.fail(key, f"{place}.{key.value}", f"the key is already on line {first}; merge the two")
            elif node.flow_style and _is_null(value) and not value.value:
                self.fail(key, place, f"{key.value!r} has no value; put a space after each colon, and {_QUOTE}")
            else:
                entries[key.value] = (key, value)
        return merged | entries

    def _visit(self, node: Node, place: str, depth: int) -> None:
        self._values += 1
        if self._values > MOST_VALUES:
            self.fail(node, "", f"the file expands to more than {MOST_VALUES:,} values; use fewer aliases, or split it")
        if depth > DEEPEST:
            self.fail(node, "", f"values are nested more than {DEEPEST} deep; does an alias contain itself?")
        if isinstance(node, ScalarNode) and re.search("[\ud800-\udfff]", node.value):
            self.fail(node, place, "an escape names half of a character; write the character itself")


def _is_null(node: Node) -> bool:
    return bool(node.tag == f"{_STANDARD_TAG}null")


def _choices(given: str, known: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(given.lower(), known, n=1, cutoff=0.7)
    return f"did you mean `{nearest[0]}`?" if nearest else f"use one of {', '.join(known)}"
