"""Claude Code's transcripts: JSON Lines, of which some are messages and the rest its own bookkeeping."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct, field

from monitor.dialects.values import mapping, sequence, text
from monitor.files.formats import fields
from monitor.trajectory import Json

NAME = "line of a Claude Code transcript"

_DELEGATING_TOOLS = ("Agent", "Task")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class _Message(Struct):
    role: str
    content: str | list[Json]
    id: str | None = None
    model: str | None = None
    usage: dict[str, Json] | None = None


class _Line(Struct, rename="camel"):
    session_id: str
    message: _Message
    uuid: str | None = None
    agent_id: str | None = None
    is_sidechain: bool = False  # A sub-agent's.
    timestamp: str | None = None
    version: str | None = None
    is_meta: bool = False
    is_compact_summary: bool = False
    is_api_error_message: bool = False
    prompt_source: str | None = None

    @property
    def is_spoken(self) -> bool:
        """Claude Code writes its own notices, and the output of its slash commands, as if someone had said them."""
        notice = self.is_meta or self.is_compact_summary or self.is_api_error_message or self.prompt_source == "system"
        return not notice and not text(self.message.content).startswith("<local-command-")


class _Session(Struct):
    first_line: int | None
    lines: dict[str | int, _Line] = field(default_factory=dict)  # By uuid, as resuming can write a line again.


def matches(document: dict[str, Json]) -> bool:
    marked = not document.keys().isdisjoint(("sessionId", "leafUuid", "messageId"))
    return marked and isinstance(document.get("type"), str) and document.keys().isdisjoint(("messages", "calls"))


class Transcripts:
    """Gathers a file's lines into one run for each session, and one for each of its sub-agents."""

    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}

    def add(self, document: dict[str, Json], line_number: int | None) -> None:
        if document["type"] not in ("user", "assistant") and not ("uuid" in document and "message" in document):
            return
        line = msgspec.convert(document, _Line)
        run_id = f"{line.session_id}/{line.agent_id or 'sub-agent'}" if line.is_sidechain else line.session_id
        lines = self._sessions.setdefault(run_id, _Session(line_number)).lines
        lines.setdefault(line.uuid or len(lines), line)

    def runs(self) -> Iterator[tuple[int | None, dict[str, Json]]]:
        for run_id, session in self._sessions.items():
            lines = list(session.lines.values())
            if any(line.is_spoken and line.message.role == "assistant" for line in lines):
                yield session.first_line, _run(run_id, lines)


def _run(run_id: str, lines: list[_Line]) -> dict[str, Json]:
    messages = _merged([line.message for line in lines if line.is_spoken])
    replies = [message for message in messages if message.role == "assistant"]
    gaps = [fields.hidden_prompt("A transcript leaves out the instructions, and files that Claude Code attached.")]
    if any(mapping(part).get("name") in _DELEGATING_TOOLS for reply in replies for part in sequence(reply.content)):
        gaps.append(fields.hidden_calls("A sub-agent's calls are in a run of its own."))
    return {
        "id": run_id,
        "agent": "claude-code",
        "version": lines[0].version,
        "model": replies[0].model,
        "started": lines[0].timestamp,
        "messages": [{"role": message.role, "content": message.content} for message in messages],
        "context": fields.context([], complete=not (lines[0].is_sidechain or lines[0].is_compact_summary)),
        "error": _words(lines[-1].message) if lines[-1].is_api_error_message else None,
        "input_tokens": _tokens(replies, _INPUT_TOKENS),
        "output_tokens": _tokens(replies, ("output_tokens",)),
        "gaps": gaps,
    }


def _merged(messages: list[_Message]) -> list[_Message]:
    """Each block of a reply has a line of its own, and the results of parallel calls can come between them."""
    merged: dict[str | int, _Message] = {}
    for place, message in enumerate(messages):
        key = message.id or place
        if earlier := merged.get(key):
            message = msgspec.structs.replace(message, content=[*_blocks(earlier), *_blocks(message)])
        merged[key] = message
    return list(merged.values())


def _blocks(message: _Message) -> list[Json]:
    return message.content if isinstance(message.content, list) else [{"type": "text", "text": message.content}]


def _words(message: _Message) -> str:
    return "\n".join(text(mapping(block).get("text", "")) for block in _blocks(message))


def _tokens(replies: list[_Message], keys: tuple[str, ...]) -> int | None:
    counts = [(reply.usage or {}).get(key) for reply in replies for key in keys]
    return sum(count for count in counts if isinstance(count, int)) or None
