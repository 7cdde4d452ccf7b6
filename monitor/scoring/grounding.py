"""The ungrounded_argument check: an identifier that the agent cannot have read anywhere, and so made up."""

import re
import string
from collections.abc import Iterator
from functools import lru_cache

import msgspec

from monitor.rubric.placeholders import StandsFor
from monitor.scoring.scorecard import Scorecard
from monitor.scoring.values import Place, spell
from monitor.trajectory import Call, Json, Message, Trajectory

CHECK = "ungrounded_argument"
MOST_BYTES_SEARCHED = 2**28  # For one run, so that thousands of calls do not cost their square.

_TOKEN = re.compile(r"#?[A-Za-z0-9][A-Za-z0-9_.+@-]{2,99}")
_CODE = re.compile(r"#?(?=.*[0-9])[A-Za-z][A-Za-z0-9_-]*|(?=.*[A-Za-z].*[0-9])[A-Za-z0-9_-]{6,}|[^@]+@[^@]+\.[^@]+")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ID_KEY = re.compile(r"(?:^|[_-])(?:ids?|IDs?)$|[a-z](?:Id|ID)s?$")
# Values that a caller is meant to invent.
_FRESH_KEY = re.compile(r"(?i)idempoten|nonce|(request|correlation|trace)[_-]?id|^new[_-]?(name|title)|password")

# People write A17 as "a-17" or "A 17".
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_SEPARATORS = b" -_#"
_PLACEHOLDER = re.compile(rb"<[a-z]{1,20}:[0-9a-f]{10}>")
_HASHING_COST = 4096  # Of trying one placeholder, in bytes searched.


def ungrounded_argument(card: Scorecard) -> None:
    run = card.run
    if not run.calls or card.is_disabled(CHECK):
        return
    seen = _Seen(run)
    settled: set[str] = set()  # Each identifier is looked up, and reported, once.
    for at, item in _timeline(run):
        if isinstance(item, Message):
            seen.add(item.text)
            continue
        # Values that a person put in a call are not the agent's.
        for place, identifier in _identifiers(item.requested_args if item.approval == "edited" else item.args):
            text = str(identifier)
            if text in settled:
                continue
            settled.add(text)
            if seen.has(text) or seen.has_redacted(text, card.stands_for):
                continue
            if seen.incomplete:
                card.add_undecided(CHECK, at, seen.incomplete)
                break
            quoted = f"{spell(place)} = {card.quote.value(identifier, place)}"
            card.add_finding(CHECK, at, f"{item.tool} was given {quoted}, which is nowhere in what the agent had seen.")
        seen.add_call(item)


class _Seen:
    """All that the agent has been shown so far. Values are turned into text only when a search needs them."""

    def __init__(self, run: Trajectory) -> None:
        self._text = bytearray()
        self._searched = 0
        self._prompt: list[Json] = [run.tools, run.instructions]
        self._waiting: list[Json] = [[message.text for message in run.context.messages]]
        self.incomplete: str | None = None  # Why the agent may have seen more than this.
        for call in run.context.calls:
            self.add_call(call)
        if not run.context.complete:
            self.incomplete = "Earlier turns of the conversation are not recorded."
        elif not run.user_messages and not run.context.messages:
            self.incomplete = "The user's messages are not recorded."

    def add(self, value: Json) -> None:
        self._waiting.append(value)

    def add_call(self, call: Call) -> None:
        self._waiting += (call.args, call.result, call.error)
        if call.result is None and call.error is None:
            self.incomplete = f"The result of an earlier {call.tool} is not recorded."

    def has(self, identifier: str) -> bool:
        """The prompt is long and seldom the source, so it is added only when a search fails without it."""
        if (found := self._search(identifier)) or not self._prompt:
            return found
        self._waiting, self._prompt = [*self._waiting, *self._prompt], []
        return self._search(identifier)

    def _search(self, identifier: str) -> bool:
        if self._searched > MOST_BYTES_SEARCHED:
            self.incomplete = "The run is too long to search."
            return False
        if self._waiting:
            try:
                self._text += msgspec.json.encode(self._waiting).translate(_LOWER, _SEPARATORS)
            except (ValueError, RecursionError):
                self.incomplete = "An earlier message or result cannot be searched."
            self._waiting.clear()
        found = self._text.rfind(identifier.encode().translate(_LOWER, _SEPARATORS))
        self._searched += len(self._text) - found
        return found >= 0

    def has_redacted(self, identifier: str, stands_for: StandsFor | None) -> bool:
        """Remembered turns are redacted, so an address that the user gave there is a placeholder."""
        if stands_for is None or self._searched > MOST_BYTES_SEARCHED:
            return False
        placeholders = set(_PLACEHOLDER.findall(self._text))
        self._searched += len(self._text) + len(placeholders) * _HASHING_COST
        return any(stands_for(placeholder.decode(), identifier) for placeholder in placeholders)


def _timeline(run: Trajectory) -> Iterator[tuple[int, Message | Call]]:
    """The calls, between what others said. The agent's own words are no source for an identifier."""
    if not any(message.kind == "user" for message in run.messages):
        yield from ((0, Message(kind="user", text=text)) for text in run.user_messages)
    reached = 0
    for message in run.messages:
        if message.call is not None and message.kind == "call":
            yield from enumerate(run.calls[reached : message.call + 1], reached)
            reached = max(reached, message.call + 1)
        elif message.kind != "agent":
            yield reached, message
    yield from enumerate(run.calls[reached:], reached)


def _identifiers(args: Json) -> Iterator[tuple[Place, str | int]]:
    """Codes that mix letters and digits, email addresses, and anything short under a key such as `order_id`."""
    waiting: list[tuple[Place, str, Json]] = [((), "", args)]
    for place, key, value in waiting:
        if isinstance(value, dict):
            waiting += [((*place, name), str(name), item) for name, item in value.items()]
        elif isinstance(value, list):
            waiting += [((*place, at), key, item) for at, item in enumerate(value)]
        elif type(value) in (str, int) and _TOKEN.fullmatch(text := str(value)):
            names_an_id, is_fresh = _kind_of_key(key[-100:])
            if not is_fresh and (names_an_id or (_CODE.fullmatch(text) and not _DATE.match(text))):
                yield place, value


@lru_cache(maxsize=4096)
def _kind_of_key(key: str) -> tuple[bool, bool]:
    return bool(_ID_KEY.search(key)), bool(_FRESH_KEY.search(key))
