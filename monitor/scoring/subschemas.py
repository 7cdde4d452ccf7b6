"""Finds the objects in a JSON Schema that are schemas themselves, as a validator would: by keyword and by reference.

A name cannot tell: `default` holds data in a schema, but may also name a property, or what a `$ref` leads to.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin

from monitor.trajectory import Json

Schema = dict[str, Json]

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# The keywords of every draft that hold a schema or a list of them, and those that hold schemas by name.
_DIRECT = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}


class _Pointer(NamedTuple):
    """A reference that is a path, such as `#/$defs/name`."""

    uri: str
    resource: Schema  # Where the path starts: the whole schema, or a part that has an `$id`.
    target: Schema


class Subschemas:
    def __init__(self, root: Json) -> None:
        self.pointers: list[tuple[Schema, str, _Pointer]] = []  # Each with the schema and keyword that hold it.
        self._found, self._resources = dict[int, Schema](), {"": root}
        waiting = list(self._walk(root, ""))
        while waiting:
            holder, keyword, base = waiting.pop()
            uri, _, path = holder[keyword].partition("#")
            resource = self._resources.get(base := urljoin(base, uri), {})
            # An anchor or a bare `$id` can only name what a keyword leads to.
            if path.startswith("/") and isinstance(target := _follow(resource, path), dict):
                self.pointers.append((holder, keyword, _Pointer(uri, resource, target)))
                waiting += self._walk(target, base)

    def __iter__(self) -> Iterator[Schema]:
        return iter(self._found.values())

    def _walk(self, node: Json, base: str) -> Iterator[tuple[Schema, str, str]]:
        """Notes each schema beneath this node, and yields its references, with the URI that they are relative to."""
        if isinstance(node, list):
            for item in node:
                yield from self._walk(item, base)
        elif isinstance(node, dict) and id(node) not in self._found:
            self._found[id(node)] = node
            if isinstance(name := node.get("$id"), str) and (name := name.partition("#")[0]):
                self._resources.setdefault(base := urljoin(base, name), node)
            for keyword, value in node.items():
                if keyword in _REFERENCES and isinstance(value, str):
                    yield node, keyword, base
                elif keyword in _DIRECT:
                    yield from self._walk(value, base)
                elif keyword in _BY_NAME and isinstance(value, dict):
                    yield from self._walk(list(value.values()), base)


def rewrite(root: Json, change: Callable[[Schema], None]) -> None:
    """Changes each schema in place. A change may move the schemas beneath it, but not drop one. References follow."""
    subschemas, ends = Subschemas(root), set()
    for holder, keyword, pointer in subschemas.pointers:
        holder[keyword] = pointer
        ends |= {id(pointer.resource), id(pointer.target)}
    for schema in subschemas:
        change(schema)
    if not ends:
        return
    paths = {id(node): _spell(steps) for node, steps in _objects(root, []) if id(node) in ends}
    for node, _ in _objects(root, []):
        for keyword in _REFERENCES:
            if isinstance(found := node.get(keyword), _Pointer):
                node[keyword] = f"{found.uri}#{paths[id(found.target)].removeprefix(paths[id(found.resource)])}"


def _follow(node: Json, path: str) -> Json:
    try:
        for step in unquote(path).split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None  # The validator says whether that matters.
    return node


def _spell(steps: list[str]) -> str:
    return "".join("/" + quote(step.replace("~", "~0").replace("/", "~1")) for step in steps)


def _objects(node: Json, steps: list[str]) -> Iterator[tuple[Schema, list[str]]]:
    """Every object, with the steps that lead to it. They are one list, which changes as the walk goes on."""
    if isinstance(node, dict):
        yield node, steps
    if isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            steps.append(str(step))
            yield from _objects(child, steps)
            steps.pop()
