"""Whether two instrumentations' spans record the same model call, judged by its messages."""

from monitor.dialects import Step
from monitor.dialects.shapes import Item, Reply, Text
from monitor.rebuild import history

MOST_SKEW_NS = 5_000_000_000  # How far apart two records of one call may be, if their messages are the same.


def is_same_call(one: Step, other: Step) -> bool:
    """Whether two model spans have the same input and output. They need not overlap, as a clock may be wrong."""
    if not (one.kind == other.kind == "model" and one.span.scope != other.span.scope):
        return False
    if one.span.start_ns > other.span.end_ns + MOST_SKEW_NS or other.span.start_ns > one.span.end_ns + MOST_SKEW_NS:
        return False
    if one.outputs is None or other.outputs is None or not has_same_output(one, other):
        return False
    given = _given(one)
    return bool(given) and given == _given(other)


def has_same_output(one: Step, other: Step) -> bool:
    """The same calls, or else the same words. One may leave out ids, arguments, or the words beside calls."""
    said, other_said = (history.items(history.outputs(step)) for step in (one, other))
    calls, other_calls = history.requests(said), history.requests(other_said)
    if not calls and not other_calls:
        return _words(said) == _words(other_said)
    return len(calls) == len(other_calls) and all(
        call.tool == copy.tool and agree(call.id, copy.id) and agree(call.args or None, copy.args or None)
        for call, copy in zip(calls, other_calls, strict=True)
    )


def agree(one: object, other: object) -> bool:
    """Whether two values are equal, or either was not recorded."""
    return one is None or other is None or one == other


def _given(step: Step) -> list[object]:
    """The user's words and the tools' results in a model's input. Instrumentations differ on the rest."""
    items = history.items(history.inputs(step))
    return [
        item.value if type(item) is Reply else item for item in items if type(item) is Reply or history.is_user(item)
    ]


def _words(said: list[Item]) -> str:
    return "".join("".join(item.text.split()) for item in said if isinstance(item, Text))
