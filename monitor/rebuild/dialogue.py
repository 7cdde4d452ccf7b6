"""The state of one model-and-tools loop, while a run's steps are read in order."""

import re

from msgspec import Struct, field

from monitor.dialects import Step, approvals
from monitor.dialects.shapes import Extras, Item, Request, Text
from monitor.rebuild import history
from monitor.rebuild.calls import PartialCall
from monitor.rebuild.matching import CallMatcher
from monitor.rebuild.runs import Node


class ModelCall(Struct, eq=False, gc=False):
    step: Step
    agent: str | None
    number: int  # Within the run.
    output: list[Item] | None  # None if no span has it.
    history_length: int = 0  # How many messages it was given.
    made_requests: bool = False


class Dialogue(Struct, eq=False):
    """The run's own loop, or one inside a call, such as a sub-agent's. A handoff carries on the same dialogue."""

    parent: PartialCall | None = None  # The call that it is inside.
    matcher: CallMatcher = field(default_factory=CallMatcher)
    last: ModelCall | None = None
    last_by_agent: dict[str | None, ModelCall] = field(default_factory=dict)
    request: str | None = None  # As the framework states it; the model sees it wrapped in a prompt.
    has_incremental_inputs: bool = False  # The provider keeps the history, so each input is only what is new.
    seen_prompts: set[str] = field(default_factory=set)
    answers: list[str] = field(default_factory=list)  # Each output that could have ended the run.
    answer: str | None = None

    def delegate(self, agent: Step) -> "Dialogue":
        """The dialogue of a sub-agent that the model called as a tool, and whose span is the only one for that call."""
        words = [item.text for item in history.closing_words(agent) if isinstance(item, Text)]
        ran = Step(agent.span, "agent", result=words[-1] if words else None)
        return Dialogue(self.matcher.match_span(ran, agent.agent or ""))

    def mark_handoff(self, agent: str) -> bool:
        """Control has passed to this agent, so a call such as `transfer_to_AGENT` was a handoff. False if none was."""
        name = _letters(f"transfer to {agent}")
        candidates = (*self.matcher.earlier_open_calls(), *self.matcher.recent())  # A clock may put the request early.
        calls = [call for call in candidates if _letters(call.tool) == name]
        for call in calls:
            call.handoff = agent
        return bool(calls)

    def pause(self, paused: Step) -> None:
        """Marks the requests that have not run as held up by this step."""
        waiting = self.matcher.open_calls()
        for call in waiting:
            if call.request and not call.paused:
                call.paused = True
                call.needs_approval = approvals.awaits_approval(paused, call.request, only_request=len(waiting) == 1)

    def unrequested_after(self, model: ModelCall) -> list[PartialCall]:
        """The calls that ran after this model call, with no request to match."""
        return [call for call in self.matcher.recent() if call.request is None and call.step == model.number]


def output_of(node: Node) -> list[Item] | None:
    """What a model call said and asked for. If its span lacks that, a step that ends with it may have it."""
    step, parent = node.step, node.parent
    messages = history.outputs(step)
    output = history.items(messages, extras := Extras())
    step.note(extras, hides_calls=True)
    if step.kind == "agent":  # Its output may be the whole conversation.
        output = output[history.after_last_user(output) :]
    while not output and not step.span.failed and parent and parent.last_model is step and parent.step.kind != "tool":
        output, parent = history.closing_words(parent.step), parent.parent
        if Request in map(type, output) and output == history.tail(history.inputs(step))[0]:
            output = []  # These are the requests of the model call before, as this one said nothing.
    return output if output or messages is not None else None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
