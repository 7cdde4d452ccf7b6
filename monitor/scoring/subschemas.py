"""Finds the objects in a JSON Schema that are schemas themselves: those that a keyword or a reference leads to.

A name cannot tell: `default` holds data in a schema, but may also name a property, or what a `$ref` leads to.

A reference's path starts at a *resource*: the whole schema, or a part with an id. Drafts disagree on which, so the path
is followed from each. An anchor or a bare id needs no following, since it can only name what a keyword leads to.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote

from monitor.trajectory import Json

Schema = dict[str, Json]

_MOST_FOLLOWED = 2**19  # Characters of paths, each counted once for each resource.
_MOST_URI_LENGTH = 2**22  # The validator spells out a URI for each resource, which may hold every id.
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# The keywords of every draft that hold a schema or a list of them, and those that hold schemas by name.
_DIRECT = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contentSchema"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}

_Route = list[tuple[Json, str]]  # Each object or array on a path, and the step that leaves it.


class Move(NamedTuple):
    """What stood at `key` in `holder` is now at the path `to`, in which `{}` stands for that key."""

    holder: Json
    key: str | int
    to: str


class Subschemas:
    def __init__(self, root: Json) -> None:
        self.routes = defaultdict[str, list[_Route]](list)  # By path: one for each resource that has it.
        self._found, self._resources = dict[int, Schema](), [root]
        self._followed = self._id_length = 0
        waiting = [root]
        while waiting:
            if isinstance(node := waiting.pop(), dict) and id(node) not in self._found:
                self._found[id(node)] = node
                waiting += _children(node)
                waiting += self._targets(node)

    def __iter__(self) -> Iterator[Schema]:
        return iter(self._found.values())

    def _targets(self, schema: Schema) -> Iterator[Json]:
        """What can be reached now that this schema's id and references are known."""
        ids = [name for key in ("$id", "id") if isinstance(name := schema.get(key), str) and not name.startswith("#")]
        self._id_length += sum(map(len, ids))
        if self._id_length * len(self._resources) > _MOST_URI_LENGTH:
            raise ValueError("too many ids")
        if ids and schema is not self._resources[0]:
            self._resources.append(schema)
            yield from (self._follow(schema, path) for path in self.routes)
        for _, _, path in _references(schema):
            if path not in self.routes:
                self.routes[path] = []
                yield from (self._follow(resource, path) for resource in self._resources)

    def _follow(self, node: Json, path: str) -> Json:
        route: _Route = []
        self._followed += len(path)
        if self._followed > _MOST_FOLLOWED:
            raise ValueError("too many references")
        try:
            for step in path.split("/")[1:]:
                route.append((node, step))
                node = node[int(step) if isinstance(node, list) else _key(step)]
        except (LookupError, TypeError, ValueError):
            return None
        self.routes[path].append(route)
        return node


def rewrite(root: Json, change: Callable[[Schema], Iterable[Move]]) -> None:
    """Changes each schema in place, and mends the references to what has moved. Raises ValueError if it cannot."""
    subschemas = Subschemas(root)
    moves = {(id(holder), str(key)): to for schema in subschemas for holder, key, to in change(schema)}
    mended = {}
    for path, routes in subschemas.routes.items():
        new = {"".join(moves.get((id(at), _key(step)), "/{}").format(step) for at, step in route) for route in routes}
        if len(new) > 1:
            raise ValueError("a reference may lead to either of two places")
        if new - {path}:
            mended[path] = quote(new.pop(), safe="/$")
    # A change may also have moved a reference, into a new schema one level down.
    for schema in {id(each): each for old in subschemas for each in (old, *_children(old))}.values():
        for keyword, uri, path in list(_references(schema)):
            if path in mended:
                schema[keyword] = f"{uri}#{mended[path]}"


def _children(schema: Schema) -> Iterator[Schema]:
    for keyword, value in schema.items():
        if keyword in _DIRECT:
            yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict))
        elif keyword in _BY_NAME and isinstance(value, dict):
            yield from (each for each in value.values() if isinstance(each, dict))


def _references(schema: Schema) -> Iterator[tuple[str, str, str]]:
    """The keyword, URI and path of each reference that has a path."""
    for keyword in _REFERENCES:
        if isinstance(reference := schema.get(keyword), str):
            uri, _, fragment = reference.partition("#")
            if fragment.startswith("/"):
                yield keyword, uri, unquote(fragment)


def _key(step: str) -> str:
    return step.replace("~1", "/").replace("~0", "~")
