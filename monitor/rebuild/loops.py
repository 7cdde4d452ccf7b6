"""Joins a tool loop that no span encloses, so that each of its steps is a trace of its own: a lone step."""

from collections.abc import Hashable, Iterable
from hashlib import blake2b

from monitor.dialects import Step
from monitor.dialects.shapes import Item, Reply, Request, Text
from monitor.dialects.values import text
from monitor.rebuild import history
from monitor.rebuild.runs import Run, absorb, service


def chained(lone: Iterable[Run]) -> list[Run]:
    """Joins each model call to the one whose calls its history ends with, and each tool span to its request.

    The lone steps are in order of their start.
    """
    runs = []
    awaiting_results: dict[Hashable, list[Run]] = {}  # By the history that the run's next model call will have.
    asked_by: dict[str, Run] = {}
    for piece in lone:
        step, owner = piece.nodes[0].step, _service(piece)
        given = history.items(history.inputs(step))
        if step.kind == "tool":
            run = asked_by.pop(call_key(piece) or "", None)
        else:
            earlier = awaiting_results.get(_fingerprint(owner, given)) if given and type(given[-1]) is Reply else None
            run = earlier.pop(0) if earlier else None
        if run:
            absorb(run, piece)
        else:
            runs.append(run := piece)
        requests = _requests(step)
        if requests or step.span.failed:  # A failed call may be tried again, with the same history.
            awaiting_results.setdefault(_fingerprint(owner, [*given, *requests]), []).append(run)
            asked_by |= dict.fromkeys(_call_keys(owner, requests), run)
    return runs


def is_whole(run: Run) -> bool:
    """Whether a chain of lone steps goes from the user's message to a model call that asks for nothing more."""
    models = [node.step for node in run.nodes if node.step.kind == "model"]
    if not models or models[-1].span.failed or _requests(models[-1]):
        return False
    given = history.items(history.inputs(models[0]))
    return Reply not in map(type, given[history.after_last_user(given) :])


def loop_key(piece: Run) -> str | None:
    """What the model calls of one loop share: the user's message, and the first call after it.

    None if this lone step is no model call, or is a whole run by itself.
    """
    step = piece.nodes[0].step
    given = history.items(history.inputs(step)) if step.kind == "model" else []
    start = history.after_last_user(given)
    first = next((item for item in (*given[start:], *_requests(step)) if _is_own_call(item)), None)
    if not given or not isinstance(first, Request):
        return None
    return digest(_service(piece), given[start - 1] if start else None, first.tool, first.id)


def call_key(piece: Run) -> str | None:
    """For a lone tool span, what it shares with the model call that asked for it."""
    step = piece.nodes[0].step
    return digest(_service(piece), step.name, step.call_id) if step.kind == "tool" and step.call_id else None


def requested_call_keys(piece: Run) -> list[str]:
    return _call_keys(_service(piece), _requests(piece.nodes[0].step))


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(errors="replace"), digest_size=16).hexdigest()


def _call_keys(owner: str, requests: list[Request]) -> list[str]:
    return [digest(owner, request.tool, request.id) for request in requests if request.id]


def _service(piece: Run) -> str:
    return text(service(piece.nodes[0]))


def _requests(step: Step) -> list[Request]:
    """The calls that a model call asks for, if any of them is for the program to run."""
    requests = history.requests(history.items(history.outputs(step)))
    return requests if any(map(_is_own_call, requests)) else []


def _is_own_call(item: Item) -> bool:
    return isinstance(item, Request) and not item.hosted


def _fingerprint(owner: str, given: list[Item]) -> int:
    """What the user said and what was called. The assistant's words are left out, as some histories lose them."""
    users = [item.text for item in given if isinstance(item, Text) and item.role == "user"]
    return hash((owner, *users, *((item.tool, item.id) for item in given if isinstance(item, Request))))
