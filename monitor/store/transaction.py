"""An atomic write to Redis: if every expectation holds, run every command."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from importlib.resources import files
from typing import Any

import msgspec

Argument = str | bytes | int | float
Script = Callable[[Sequence[str], Sequence[Argument]], Awaitable[Any]]
_Command = list[str | int]

FORMAT = 2  # Of everything stored under a namespace.
# What the `format` key says: the oldest format whose processes may still write. Format 2 reads the spool of format 1
# and converts its runs, so a sidecar of that release must not be turned away.
OLDEST_WRITER = 1

PROCEDURES = files("monitor.store").joinpath("runs.lua").read_text()

# Opens every script that writes, so that a process left running beside a newer release changes nothing.
REFUSE_NEWER_FORMAT = f"""
if tonumber(redis.call('GET', KEYS[1]) or 0) > {FORMAT} then
  return redis.error_reply('NEWER_FORMAT a newer Toolwatch has written to this namespace; upgrade this one')
end
"""

# ARGV[1] holds the expectations and the commands, as MessagePack: the client takes longer over each argument that it
# sends than Redis does over a command. Each is a name, an index into KEYS, and arguments; an expectation ends
# in its reply. Redis's decoder has no binary type, so a number stands for the bytes at that index of ARGV.
# allow-oom: these writes drain Redis, so they go on when it is full.
SOURCE = "#!lua flags=allow-oom" + REFUSE_NEWER_FORMAT + PROCEDURES
SOURCE += """
local expectations, commands = unpack(cmsgpack.unpack(ARGV[1]))
local function filled(command)
  command[2] = KEYS[command[2]]
  for at = 3, #command do
    if type(command[at]) == 'number' then command[at] = ARGV[command[at]] end
  end
  return command
end
local broken = {}
for index, command in ipairs(expectations) do
  local expected = table.remove(filled(command))
  local reply = redis.call(unpack(command)) or ''
  if type(reply) == 'number' then reply = string.format('%d', reply) end
  if reply ~= expected then broken[#broken + 1] = index - 1 end
end
if #broken == 0 then
  for _, command in ipairs(commands) do
    local procedure = procedures[filled(command)[1]]
    if procedure then procedure(unpack(command, 2)) else redis.call(unpack(command)) end
  end
end
return broken
"""

_MOST_ARGUMENTS = 4000  # Lua's unpack stops at about 8,000 values.
_VARIADIC = {"ZADD", "ZREM", "HSET", "HDEL", "SADD", "SREM", "RPUSH", "XDEL"}


class Transaction:
    """Collects expectations and commands, and sends them as one script call.

    Lua never rolls back, so whatever can be wrong belongs in an expectation.
    """

    def __init__(self, script: Script, format_key: str) -> None:
        self._script = script
        self._keys = {format_key: 1}
        self._expectations: list[_Command] = []
        self._tags: list[Hashable] = []
        self._commands: list[_Command] = []
        self._binaries: list[bytes] = []

    def expect(self, command: str, key: str, *args: Argument, reply: Argument | None, tag: Hashable = None) -> None:
        """Commit only if this read gives `reply`: a string, an integer, or None for nil."""
        self._expectations.append(self._command(command, key, (*args, "" if reply is None else reply)))
        self._tags.append(tag)

    def add(self, command: str, key: str, *args: Argument) -> None:
        """Adds a command of one key, or a procedure of runs.lua.

        A long ZADD, HSET or the like is split, so it must carry no options.
        """
        if len(args) > _MOST_ARGUMENTS and command in _VARIADIC:
            for start in range(0, len(args), _MOST_ARGUMENTS):
                self.add(command, key, *args[start : start + _MOST_ARGUMENTS])
        else:
            self._commands.append(self._command(command, key, args))

    async def commit(self) -> set[Hashable]:
        """The tags of the expectations that did not hold. If there is any, nothing was written."""
        packed = msgspec.msgpack.encode((self._expectations, self._commands))
        broken = await self._script(list(self._keys), [packed, *self._binaries])
        return {self._tags[index] for index in broken}

    def _command(self, command: str, key: str, args: tuple[Argument, ...]) -> _Command:
        place = self._keys.setdefault(key, len(self._keys) + 1)
        return [command, place, *[value if type(value) is str else self._packable(value) for value in args]]

    def _packable(self, value: Argument) -> str | int:
        if not isinstance(value, bytes):
            return str(value)
        self._binaries.append(value)
        return len(self._binaries) + 1
