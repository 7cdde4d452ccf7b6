"""Reads the input of an agent's first model call: the earlier turns, and then the request that began this one."""

from itertools import takewhile

from msgspec import Struct

from monitor.dialects import Step, approvals, summaries
from monitor.dialects.shapes import Extras, Item, Reply, Request, Text
from monitor.rebuild import history
from monitor.rebuild.calls import PartialCall, PartialLine
from monitor.rebuild.matching import CallMatcher
from monitor.rebuild.runs import Node
from monitor.rebuild.transcripts import lines_of
from monitor.trajectory import Json, Message


class Opening(Struct, gc=False):
    step: Step
    messages: history.Messages | None  # The model call's own, or else those of the nearest step above it.
    own_length: int  # How many messages the model call's own span has.
    items: list[Item]
    prompts: list[str]  # The user's last messages in a row.
    earlier: list[Item]  # All that came before this run.
    is_resumed: bool  # Calls or results follow the user's last message, so the turn began before this run did.
    is_partial: bool  # The spans say that something was left out, or some of it could not be read.
    stated_instructions: Json

    @classmethod
    def of(cls, node: Node, side_outputs: set[str]) -> "Opening":
        """`side_outputs` are what the run's summarisers and title-writers returned."""
        step, parent = node.step, node.parent
        messages, instructions = history.inputs(step), step.instructions
        own_length, is_partial = len(messages or ()), messages is None or step.partial_history
        while parent and parent.step.kind != "tool":
            is_partial |= parent.step.partial_history
            messages, instructions = messages or history.inputs(parent.step), instructions or parent.step.instructions
            parent = parent.parent

        items = _with_summaries_marked(history.items(messages, extras := Extras()), side_outputs)
        step.note(extras, hides_calls=False)
        end = start = history.after_last_user(items)
        while start and history.is_user(items[start - 1]):
            start -= 1
        prompts = [item.text for item in items[start:end] if isinstance(item, Text)]
        is_resumed = not all(isinstance(item, Text) for item in items[end:])
        earlier = items if is_resumed else items[:start]
        is_partial |= bool(extras.unread)
        return cls(step, messages, own_length, items, prompts, earlier, is_resumed, is_partial, instructions)

    def context(self) -> list[PartialLine]:
        """The earlier turns, with any summary of them, wherever that stands."""
        later_summaries = filter(_is_summary, self.items[len(self.earlier) :])
        return lines_of([*self.earlier, *later_summaries], None, self.step.answer_tools)

    def ends_with_results(self) -> bool:
        return bool(self.prompts) and isinstance(self.items[-1], Reply)

    def is_whole_history(self, first_graph_step: int | None) -> bool:
        """Whether these messages are the whole conversation, as far as they show."""
        items = self.items
        is_later_turn = first_graph_step is not None and first_graph_step > 1
        return not (
            self.is_partial
            or (self.messages and not items)
            or _starts_mid_turn(items)
            or (is_later_turn and sum(map(history.is_user, items)) < 2)
            or any(map(_holds_summary, items))
            or _has_only_words(items)
        )


def take_resumed_calls(context: list[PartialLine], ran: list[PartialCall], top: Step) -> list[PartialLine]:
    """A run that resumes after a pause begins by running the calls that its history ends with.

    Gives each call that `ran` its request from that history, and returns the history without those requests.
    """
    last = list(takewhile(lambda line: isinstance(line, PartialCall), reversed(context)))
    requested = [line for line in reversed(last) if isinstance(line, PartialCall)]
    requested = [call for call in requested if call.step == requested[-1].step]
    if len(decisions := approvals.resumed_with(top)) == len(requested):
        for call, decision in zip(requested, decisions, strict=True):
            call.approval = decision
    (matcher := CallMatcher()).add_requested(requested)
    by_id = {call.id: call for call in requested if call.id}  # An edit may have changed the tool.
    for call in ran:
        if call.ran and (paused := matcher.match_span(call.ran, call.tool) or by_id.get(call.id or "")):
            paused.ran = call.ran
            call.request, call.reply = paused.request, call.reply or paused.reply
            call.resumed, call.approval = True, paused.approval
    return [line for line in context if isinstance(line, Message) or line.ran is None]


def _with_summaries_marked(items: list[Item], side_outputs: set[str]) -> list[Item]:
    """Frameworks hand a summary to the model as if the user or the assistant had said it."""
    spoken = [(at, item) for at, item in enumerate(items) if type(item) is Text and item.role in ("user", "assistant")]
    marked = [(at, item) for at, item in spoken if summaries.is_summary(item.text)]
    if side_outputs:  # The last is the request itself, even if a side call returned the same words.
        marked += [(at, item) for at, item in spoken[:-1] if item.text.strip() in side_outputs]
    opens_with_question = len(spoken) > 2 and (spoken[0][1].role, spoken[1][1].role) == ("user", "assistant")
    if opens_with_question and summaries.introduces_summary(spoken[0][1].text):
        marked += spoken[:2]
    for at, item in marked:
        items[at] = Text("summary", item.text)
    return items


def _is_summary(item: Item) -> bool:
    return type(item) is Text and item.role == "summary"


def _holds_summary(item: Item) -> bool:
    if type(item) is Text and item.role == "system":
        return summaries.is_summary(item.text, in_instructions=True)
    return _is_summary(item)


def _starts_mid_turn(items: list[Item]) -> bool:
    """Whether a result comes before any call, or a call before the user has spoken. Words there may be a greeting."""
    at = next((at for at, item in enumerate(items) if isinstance(item, Request | Reply)), None)
    return at is not None and (isinstance(items[at], Reply) or not any(map(history.is_user, items[:at])))


def _has_only_words(items: list[Item]) -> bool:
    """Whether there are earlier turns, and no calls in them. Many applications keep only the words."""
    earlier = items[: max(0, history.after_last_user(items) - 1)]
    roles = [item.role if isinstance(item, Text) else "call" for item in earlier]
    return "call" not in roles and "user" in roles and "assistant" in roles[roles.index("user") :]
