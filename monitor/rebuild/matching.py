"""Matches each request of a model to the span that ran it and the reply that answered it.

Call ids are only hints: producers leave them out, reuse them and make up their own.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import islice

from monitor.dialects import Step
from monitor.dialects.shapes import Reply, Request
from monitor.dialects.values import text
from monitor.rebuild.calls import PartialCall

MOST_COMPARED = 256  # Keeps the cost linear when one model call asks for thousands of calls.


class _Fit(IntEnum):
    """How well a span fits a request for the same tool, from worst to best."""

    DIFFERENT = 0
    OTHER_ARGUMENTS = 1  # With no ids to tell them apart. The framework may have changed the arguments.
    UNKNOWN = 2  # One of them lacks its arguments.
    SAME_ARGUMENTS = 3
    SAME_ID = 4
    SAME_CALL = 5  # The same id and the same arguments.


class CallMatcher:
    """The calls of one dialogue that still lack their span or their reply."""

    def __init__(self) -> None:
        self._without_span: dict[str, list[PartialCall]] = {}  # By tool.
        # Calls of earlier model calls. If agents work side by side, their spans may still come.
        self._earlier: deque[PartialCall] = deque(maxlen=MOST_COMPARED)
        self._by_id: dict[str | None, deque[PartialCall]] = {}  # Those without a reply.
        self._paused: list[PartialCall] = []  # A second span will run each of these, if the same run resumes it.
        self.latest: list[PartialCall] = []  # Those since the last model call that asked for any.

    def add_requested(self, calls: list[PartialCall]) -> None:
        """Adds what one model call asked for. These take over any id that an earlier one used."""
        self._earlier += self.latest
        self.latest, self._paused = list(calls), []
        for call in calls:
            self._by_id[call.id] = deque()
            self._without_span[call.tool] = []
        for call in calls:
            self._by_id[call.id].append(call)
            if call.ran is None:
                self._without_span[call.tool].append(call)

    def add_unrequested(self, call: PartialCall) -> None:
        """Adds a call that has a span, though no model was seen to ask for it."""
        self.latest.append(call)
        self._by_id.setdefault(call.id, deque()).append(call)

    def pause(self, call: PartialCall) -> None:
        self._paused = [*self._paused[-MOST_COMPARED:], call]

    def recent(self) -> list[PartialCall]:
        return self.latest[-MOST_COMPARED:]

    def open_calls(self) -> list[PartialCall]:
        return [call for call in self.recent() if call.is_open]

    def earlier_open_calls(self) -> list[PartialCall]:
        return [call for call in self._earlier if call.is_open]

    def has_seen(self, requests: Sequence[Request]) -> bool:
        """Whether these are the latest calls, or earlier ones with the same ids."""
        keys = list(map(_key, requests))
        if keys == [_key(call.request) for call in self.latest[: len(requests)]]:
            return True
        asked = [_key(call.request) for call in (*self._earlier, *self.recent())]
        return all(request.id and key in asked for request, key in zip(requests, keys, strict=True))

    def is_new(self, request: Request) -> bool:
        """Whether no call so far can be this one, by its id or else by its tool and arguments."""
        asked = (call.request for call in (*self._earlier, *self.recent()) if call.request)
        return not any(
            other.tool == request.tool
            and (other.id == request.id if other.id and request.id else other.args in (request.args, None))
            for other in asked
        )

    def awaiting_approval(self, request: Request) -> PartialCall | None:
        """The earlier call that this one is, reported again by the provider now that a person has agreed to it."""
        waiting = self._by_id.get(request.id) if request.hosted and request.id else None
        return waiting[0] if waiting and waiting[0].request and waiting[0].request.needs_approval else None

    def awaits_span(self, tool: str | None) -> bool:
        return bool(self._without_span.get(tool or ""))

    def has_all_results(self) -> bool:
        """Whether the spans of the latest calls have all their results."""
        return all(call.ran and call.ran.result is not None for call in self.latest)

    def match_span(self, step: Step, tool: str) -> PartialCall | None:
        """Gives the span to the call whose request fits it best, and returns that call."""
        if self._paused and (again := _best((d for d in self._paused if d.tool == tool), step, _Fit.UNKNOWN)[0]):
            self._paused.remove(again)
            again.ran = step
            return again
        waiting = self._without_span.get(tool, [])
        best, fit = _best(islice(waiting, MOST_COMPARED), step, _Fit.DIFFERENT)
        if fit < _Fit.SAME_CALL:
            # An earlier model call's request wins only with equal arguments or id, and a better fit.
            still_open = (call for call in self._earlier if call.tool == tool and call.is_open)
            best = _best(still_open, step, max(fit, _Fit.UNKNOWN))[0] or best
        if best:
            best.ran = step
            if best in waiting:
                waiting.remove(best)
        return best

    def match_replies(self, replies: Sequence[Reply]) -> None:
        unmatched = []
        for reply in replies:
            if reply.id is not None and reply.id in self._by_id:
                if waiting := self._by_id[reply.id]:
                    waiting.popleft().reply = reply
            elif reply.tool:
                same_tool = (call for call in self.recent() if call.tool == reply.tool and call.reply is None)
                if call := next(same_tool, None):
                    call.reply = reply
            else:
                unmatched.append(reply)
        if unmatched:
            # Without ids to go by, replies come in the order of the calls.
            unanswered = [call for call in self.recent() if call.reply is None]
            if len(unmatched) == len(unanswered):
                for call, reply in zip(unanswered, unmatched, strict=True):
                    if reply.id is None or call.id is None:
                        call.reply = reply


def _key(request: Request | None) -> object:
    """What every copy of a request has. It leaves out `hosted`, which a history may not record."""
    return request and (request.tool, request.id, request.args, request.malformed)


def _best(calls: Iterable[PartialCall], step: Step, to_beat: _Fit) -> tuple[PartialCall | None, _Fit]:
    best = None
    for call in calls:
        if (fit := _fit(call, step)) > to_beat:
            best, to_beat = call, fit
            if fit == _Fit.SAME_CALL:
                break
    return best, to_beat


def _fit(call: PartialCall, step: Step) -> _Fit:
    asked = call.request.args if call.request else None
    same_args = asked == step.args
    if isinstance(asked, dict) and len(asked) == 1 and not isinstance(step.args, dict):
        same_args = text(step.args) == text(*asked.values())  # Some spans have a lone argument without its name.
    if call.id and call.id == step.call_id:
        return _Fit.SAME_CALL if same_args else _Fit.SAME_ID
    if call.reply is not None and not call.reply.failed and not same_args:
        return _Fit.DIFFERENT
    if same_args:
        return _Fit.SAME_ARGUMENTS
    if asked is None or step.args is None:
        return _Fit.UNKNOWN
    return _Fit.DIFFERENT if call.id and step.call_id else _Fit.OTHER_ARGUMENTS
