"""Messages and calls from a list of chat messages alone, with no spans: a model's history, or a run in a file."""

from collections.abc import Iterable, Sequence

from monitor.dialects import Reading
from monitor.dialects.shapes import Item, Reply, Request, Text
from monitor.dialects.values import text
from monitor.rebuild.calls import PartialCall, PartialLine, finish
from monitor.rebuild.matching import CallMatcher
from monitor.trajectory import Call, Message


def transcript(
    items: Iterable[Item], reading: Reading, agent: str | None = None
) -> tuple[tuple[Message, ...], tuple[Call, ...]]:
    """A trajectory's `messages` and `calls`, from the messages of a whole conversation."""
    return finish(lines_of(items, agent), reading)


def lines_of(items: Iterable[Item], agent: str | None = None, answer_tools: Sequence[str] = ()) -> list[PartialLine]:
    """All that the assistant says and asks for before anyone else speaks counts as one model call."""
    lines: list[PartialLine] = []
    matcher, step, speaking = CallMatcher(), -1, False
    requested: list[PartialCall] = []
    replies: list[Reply] = []
    for item in (*items, Text("assistant", "")):  # The empty last item has the last replies matched.
        if isinstance(item, Reply):
            replies.append(item)
            speaking = False
            continue
        if isinstance(item, Text) and item.role != "assistant":
            speaking = False
            if item.role != "system":
                lines.append(Message(kind="user" if item.role == "user" else "task", text=item.text))
            continue
        if not speaking:
            if requested:
                matcher.add_requested(requested)
            matcher.match_replies(replies)
            step, speaking, requested, replies = step + 1, True, [], []
        if isinstance(item, Request) and item.tool not in answer_tools:
            if not (call := matcher.awaiting_approval(item)):
                lines.append(call := PartialCall(item.tool, item, agent, step, None))
            requested.append(call)
        elif words := final_answer(item) if isinstance(item, Request) else item.text:
            lines.append(Message(kind="agent", text=words, agent=agent))
    return lines


def final_answer(request: Request) -> str:
    """The words in a call to one of `Step.answer_tools`."""
    args = request.args
    wrapped = request.tool == "final_answer" and isinstance(args, dict) and args.keys() == {"answer"}
    return request.malformed or ("" if args is None else text(args["answer"] if wrapped else args))
