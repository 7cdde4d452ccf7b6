"""A run as JSON. Its prompt, the instructions and tools, repeats from run to run, so each is converted only once."""

from collections.abc import Hashable
from operator import attrgetter
from threading import Lock
from typing import NamedTuple

import msgspec
from cachetools import LRUCache, cached
from msgspec import Raw
from msgspec.structs import asdict, replace

from monitor.trajectory import Tool, Trajectory

CACHE_BYTES = 4 * 2**20  # Of prompts as JSON, in each direction.
NULL = b"null"

_ENTRY_BYTES = 1024

_Tools = tuple[Tool, ...] | None


class Prompt(NamedTuple):
    """A run's instructions and its tools, each as JSON."""

    instructions: bytes
    tools: bytes

    @property
    def size(self) -> int:
        return len(self.instructions) + len(self.tools) + _ENTRY_BYTES


class _Converted(NamedTuple):
    prompt: Prompt
    instructions: str | None
    tools: _Tools


class _Unparsed(Trajectory, kw_only=True):
    instructions: Raw = Raw(NULL)  # type: ignore[assignment]
    tools: Raw = Raw(NULL)  # type: ignore[assignment]


_encode = msgspec.json.Encoder().encode
_decode_run, _decode_unparsed = msgspec.json.Decoder(Trajectory).decode, msgspec.json.Decoder(_Unparsed).decode
_labels, _schema = attrgetter("name", "description", "agent"), attrgetter("parameters")


def encode(run: Trajectory) -> bytes:
    instructions, tools = prompt_of(run)
    return _encode(replace(run, instructions=Raw(instructions), tools=Raw(tools)))


def decode(data: bytes) -> Trajectory:
    fields = asdict(run := _decode_unparsed(data))
    fields["instructions"], fields["tools"] = values_of(Prompt(bytes(run.instructions), bytes(run.tools)))
    return Trajectory(**fields)


def split(run: Trajectory) -> tuple[bytes, Prompt]:
    """The run without its prompt, and that prompt."""
    return _encode(replace(run, instructions=None, tools=None)), prompt_of(run)


def join(rest: bytes, prompt: Prompt) -> Trajectory:
    """Undoes `split`."""
    instructions, tools = values_of(prompt)
    return replace(_decode_run(rest), instructions=instructions, tools=tools)


def prompt_of(run: Trajectory) -> Prompt:
    return _encoded(run.instructions, run.tools).prompt


def values_of(prompt: Prompt) -> tuple[str | None, _Tools]:
    return _decoded(prompt)[1:]


def _cache() -> LRUCache[Hashable, _Converted]:
    return LRUCache(CACHE_BYTES, getsizeof=lambda converted: converted.prompt.size)


def _identity(instructions: str | None, tools: _Tools) -> Hashable:
    """A schema has no hash, but runs share the object. The cache holds it, so no other schema can get its id."""
    return instructions, None if tools is None else (*map(_labels, tools), *map(id, map(_schema, tools)))


@cached(_cache(), key=_identity, lock=Lock())
def _encoded(instructions: str | None, tools: _Tools) -> _Converted:
    return _Converted(Prompt(_encode(instructions), _encode(tools)), instructions, tools)


@cached(_cache(), key=lambda prompt: prompt, lock=Lock())
def _decoded(prompt: Prompt) -> _Converted:
    instructions = msgspec.json.decode(prompt.instructions, type=str | None)
    return _Converted(prompt, instructions, msgspec.json.decode(prompt.tools, type=_Tools))
