"""Walks a run's steps in time, and tells what happened once, though the spans repeat it many times."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal

from msgspec import Struct, field

from monitor.dialects import Step, approvals, summaries
from monitor.dialects.shapes import Extras, Item, Reply, Request, Text, structured_answer
from monitor.dialects.step import is_paused
from monitor.dialects.values import mapping, text
from monitor.rebuild import history, order
from monitor.rebuild.runs import ACTIVE, Node
from monitor.rebuild.side_calls import is_side_run, side_calls
from monitor.rebuild.timeline import Draft, Line, Pairing, final_answer, retell
from monitor.trajectory import Message

Speech = Literal["user", "agent", "task", "handoff"]
LONGEST_NAME = 256  # Of an agent, which every call and message repeats.


class Turn(Struct, eq=False, gc=False):
    """What is remembered of a model call."""

    step: Step
    agent: str | None
    number: int
    said: list[Item] | None
    history_length: int = 0
    asked: bool = False


class Lane(Struct, eq=False):
    """One line of work: the run's own, or what goes on inside one call. A handoff stays in its lane."""

    parent: Draft | None = None
    pairing: Pairing = field(default_factory=Pairing)
    last: Turn | None = None
    turns: dict[str | None, Turn] = field(default_factory=dict)  # Each agent's last.
    request: str | None = None  # As the framework states it; the model sees it wrapped in a prompt.
    piecemeal: bool = False  # The provider keeps the history, so each input is only what is new.
    heard: set[str] = field(default_factory=set)
    answers: list[str] = field(default_factory=list)
    answer: str | None = None


class Story:
    def __init__(self, nodes: list[Node]) -> None:
        self.lines: list[Line] = []
        self.main = Lane()
        self.own: list[Node] = []  # The steps of the main lane.
        self.context: list[Line] = []
        self.saw_history = False  # All that came before the run.
        self.instructions: str | None = None
        self.models: list[Step] = []
        self.unheard: list[Step] = []  # Model calls whose output is nowhere on the wire.
        self.lost = 0  # Model calls with no span, known from the history of a later one.
        self.rewinds = 0  # Model calls with a shorter history than their agent's call before.
        self.resumed = False  # The first model call is given results of calls that no span of this run made.
        self.fruitless = False  # An unheard model call led to another, with no call seen in between.

        self.graph_steps = _graph_steps(nodes)

        lanes: dict[Node | None, Lane] = {None: self.main}
        aside = side_calls(nodes)
        self.side_calls = [node.step for node in nodes if node in aside]  # Only their tokens count.
        self._one_model_call = sum(node.step.kind in ACTIVE for node in nodes) == 1
        for node in nodes:
            lane = lanes[node.above]
            if node in aside:
                lanes[node] = lane
                continue
            if lane is self.main and not _is_guardrail(node):
                self.own.append(node)
            lanes[node] = self._tell(node, lane) or lane
        if unrun := self.main.pairing.unrun():
            self._account_for(unrun)

    def loose_ends(self) -> int:
        """How much is unexplained: calls that nobody asked for, requests with no outcome, and histories out of step."""
        drafts = (line for line in self.lines if isinstance(line, Draft))
        unpaired = sum(draft.request is None or draft.is_open for draft in drafts)
        return unpaired + self.lost + self.resumed + self.rewinds

    def _account_for(self, unrun: list[Draft]) -> None:
        """The last requests were never run: the run may be waiting for a person, or one may be its answer."""
        top = self.own[0].step
        if paused := next((node.step for node in reversed(self.own) if is_paused(node.step)), None):
            _pause(unrun, paused)
        elif stated := structured_answer(next((node.step.outputs for node in self.own if node.step.outputs), None)):
            for draft in unrun:
                if draft.request and (args := mapping(draft.request.args)) and args.items() <= stated.items():
                    self.main.answer = text(args)
                    self.lines[self.lines.index(draft)] = Message(kind="agent", text=text(args), agent=draft.agent)
                    return
        elif approvals.pauses_unmarked(top) and unrun[-1].request in history.closing_words(top):
            _pause(unrun, top)

    def _tell(self, node: Node, lane: Lane) -> Lane | None:
        """Adds one step. Returns a new lane if the steps beneath it are inside a call."""
        step, inside = node.step, None
        if step.kind == "model":
            self._model(node, lane)
        elif step.kind == "tool":
            inside = self._tool(node, lane)
        elif step.kind == "handoff":
            self._handoff(node, lane)
        elif _is_guardrail(node):
            inside = Lane(lane.parent)
        elif step.kind == "agent" and lane.last and step.agent != lane.last.agent and lane.pairing.awaits(step.agent):
            inside = _delegation(step, lane)
        elif step.kind == "agent" and node.last_model is None and not lane.last and (step.inputs or step.outputs):
            self._model(node, lane)  # With no model spans, the agent's own messages are all there is.
        elif not node.busy and lane.pairing.unrun() and is_paused(step):
            _pause(lane.pairing.unrun(), step)
        elif not node.busy and step.outputs is not None and lane.pairing.unrun():
            _, news = history.tail(history.outputs(step))  # A graph's tool node reports the calls that it refused.
            lane.pairing.answered([item for item in news if isinstance(item, Reply) and item.failed and item.id])
        if step.request and not (asking := inside or lane).last:
            asking.request = asking.request or step.request
        return inside

    def _say(self, kind: Speech, words: str, agent: str | None) -> None:
        self.lines.append(Message(kind=kind, text=words, agent=None if kind == "user" else agent))

    def _model(self, node: Node, lane: Lane) -> None:
        step, agent = node.step, node.agent
        turn = Turn(step, agent, len(self.models) + self.lost, _output(node))
        if lane.last is None:
            self._open(node, lane, turn)
        else:
            if agent and agent != lane.last.agent:
                _mark_transfer(lane, agent)
            self._catch_up(lane, turn)
            if self.unheard and self.unheard[-1] is lane.last.step and agent == lane.last.agent:
                latest = lane.pairing.latest
                self.fruitless |= not latest or latest[-1].step != lane.last.number
        lane.last = lane.turns[agent] = turn
        self.models.append(step)
        if turn.said is None and not step.span.failed:
            self.unheard.append(step)
        if turn.said != []:
            lane.answer = None
        self._hear(lane, turn, turn.said or [])

    def _open(self, node: Node, lane: Lane, turn: Turn) -> None:
        """A lane's first model call: its input is the earlier turns, and then the request."""
        step, above = node.step, node.above
        messages, stated = history.inputs(step), step.instructions
        whole = messages is not None and not step.partial_history
        turn.history_length = len(messages or ())
        while above and above.step.kind != "tool":
            whole = whole and not above.step.partial_history
            messages, stated = messages or history.inputs(above.step), stated or above.step.instructions
            above = above.above

        said = history.items(messages, extras := Extras())
        step.note(extras, hides_calls=False)
        said = _with_summaries_marked(said)
        whole = whole and not extras.unread and not any(map(_holds_summary, said))
        end = start = history.after_last_user(said)
        while start and history.is_user(said[start - 1]):
            start -= 1
        requests = [item.text for item in said[start:end] if isinstance(item, Text)]
        lane.heard.update(requests)
        if resumed := not all(isinstance(item, Text) for item in said[end:]):
            requests, start = [], len(said)  # The turn began before this run did.
            lane.pairing.answered([item for item in history.tail(messages)[1] if isinstance(item, Reply)])
        from_user = lane is self.main and not (self._one_model_call and is_side_run(step, said))
        for words in [lane.request] if lane.request else requests:
            self._say("user" if from_user else "task", words, node.agent)

        if lane is self.main:
            kinds = set(map(type, said[:start]))
            self.context = retell([*said[:start], *filter(_is_summary, said[start:])], None, step.answer_tools)
            if resumed:
                self._claim_from_context(lane)
                self.resumed = end > 0 and isinstance(said[-1], Reply) and not lane.pairing.latest
            whole = whole and not _lacks_calls(said) and not self._lacks_earlier_turns(said)
            self.saw_history = whole and bool(said or not messages) and (Request in kinds or Reply not in kinds)
            self.instructions = history.instructions(stated, said)

    def _lacks_earlier_turns(self, said: list[Item]) -> bool:
        """Whether the framework says that the conversation began before this run, and the history has one turn."""
        return self.graph_steps is not None and self.graph_steps[0] > 1 and sum(map(history.is_user, said)) < 2

    def _claim_from_context(self, lane: Lane) -> None:
        """A run that resumes after an approval begins by running the calls that its history ends with."""
        last = list(takewhile(lambda line: isinstance(line, Draft), reversed(self.context)))
        asked = [line for line in reversed(last) if isinstance(line, Draft)]
        asked = [draft for draft in asked if draft.step == asked[-1].step]
        if len(decisions := approvals.resumed_with(self.own[0].step)) == len(asked):
            for draft, decision in zip(asked, decisions, strict=True):
                draft.approval = decision
        (told := Pairing()).asked(asked)
        by_id = {draft.id: draft for draft in asked if draft.id}  # An edit may have changed the tool.
        for draft in lane.pairing.recent():
            if draft.ran and (twin := told.run_by(draft.ran, draft.tool) or by_id.get(draft.id or "")):
                twin.ran = draft.ran
                draft.request, draft.reply = twin.request, draft.reply or twin.reply
                draft.resumed, draft.approval = True, twin.approval
        self.context = [line for line in self.context if isinstance(line, Message) or line.ran is None]

    def _catch_up(self, lane: Lane, turn: Turn) -> None:
        """A later model call: only the end of its input is new."""
        before = lane.turns.get(turn.agent)
        if before and before.asked and lane.pairing.settled() and history.adds_only_results(before.step, turn.step):
            turn.history_length = before.history_length
            return
        messages = history.inputs(turn.step)
        turn.history_length = len(messages or ())
        self.rewinds += before is not None and 0 < turn.history_length < before.history_length
        spoke, news = history.tail(messages, extras := Extras())
        turn.step.note(extras, hides_calls=True)
        replies = [item for item in news if isinstance(item, Reply)]
        grew = before is not None and turn.history_length > before.history_length and bool(spoke)
        if before and grew and not before.asked:  # The history may show what the last span did not.
            requests = [item for item in spoke if isinstance(item, Request)]
            if before.said is None:
                self._recover(lane, before, spoke)
            elif requests and replies and not lane.pairing.knows(requests):
                self._recover(lane, before, requests)
        elif before and before is lane.last and turn.history_length > before.history_length + 1 + len(replies):
            self._recover_lost(lane, before, turn, messages or ())
        lane.pairing.answered(replies)

        lane.piecemeal = lane.piecemeal or (bool(replies) and len(replies) >= turn.history_length)
        goes_on = grew or (lane.piecemeal and before is not None and not spoke)
        # Any other prompt was written by the program: for another agent, a guardrail, a title.
        kind: Speech = "user" if goes_on and lane is self.main and not lane.request else "task"
        for item in news:
            if isinstance(item, Text) and item.role == "user" and (goes_on or item.text not in lane.heard):
                lane.heard.add(item.text)
                self._say("task" if summaries.is_summary(item.text) else kind, item.text, turn.agent)

    def _recover_lost(self, lane: Lane, before: Turn, turn: Turn, messages: history.Messages) -> None:
        """The history grew by more than a step: it may hold model calls whose spans never came."""
        if not history.has_several_steps(messages, before.history_length):
            return
        steps = history.steps_since(before.step, messages)
        requests = ([item for item in spoke if isinstance(item, Request)] for spoke, _ in steps[1:])
        lost = [bool(asked) and all(map(lane.pairing.is_new, asked)) for asked in requests]
        if not any(lost):
            return
        ran = [draft for draft in lane.pairing.recent() if draft.request is None and draft.step == before.number]
        for (spoke, news), is_lost in zip(steps, (False, *lost), strict=True):
            if is_lost:
                self._tell_late(lane, Turn(turn.step, turn.agent, turn.number, spoke), spoke, ran)
                self.lost, turn.number = self.lost + 1, turn.number + 1
            lane.pairing.answered([item for item in news if isinstance(item, Reply)])

    def _recover(self, lane: Lane, turn: Turn, said: Sequence[Item]) -> None:
        if self.unheard and self.unheard[-1] is turn.step:
            self.unheard.pop()
        ran = [draft for draft in lane.pairing.recent() if draft.request is None and draft.step == turn.number]
        self._tell_late(lane, turn, said, ran)

    def _tell_late(self, lane: Lane, turn: Turn, said: Sequence[Item], ran: list[Draft]) -> None:
        """Tells a model call's output late. Spans that already `ran` its calls are paired with them now."""
        start = len(self.lines)
        self._hear(lane, turn, said)
        unasked = (draft for draft in ran if draft.request is None)
        twins = {late: draft for draft in unasked if draft.ran and (late := lane.pairing.run_by(draft.ran, draft.tool))}
        if twins:
            for late, draft in twins.items():
                draft.request, draft.step = late.request, late.step
            lane.pairing.asked([twins.get(draft, draft) for draft in lane.pairing.latest])
            self.lines[start:] = [line for line in self.lines[start:] if isinstance(line, Message) or line not in twins]

    def _hear(self, lane: Lane, turn: Turn, said: Sequence[Item]) -> None:
        drafts: list[Draft] = []
        replies: list[Reply] = []
        words: list[str] = []
        for item in said:
            if isinstance(item, Reply):  # The provider ran the tool, or this is a whole agent's output.
                replies.append(item)
                words = []
            elif isinstance(item, Text) and item.role == "summary":
                self._say("task", item.text, turn.agent)
            elif isinstance(item, Text):
                self._say("agent", item.text, turn.agent)
                words.append(item.text)
            elif item.tool in turn.step.answer_tools:
                words = [final_answer(item)]
                self._say("agent", words[0], turn.agent)
                lane.answer = words[0]  # Even beside other calls.
            elif approved := lane.pairing.awaiting_approval(item):
                approved.approval = "approved"
                drafts.append(approved)
            else:
                self.lines.append(draft := Draft(item.tool, item, turn.agent, turn.number, lane.parent))
                drafts.append(draft)
        if drafts:
            turn.asked = True
            lane.pairing.asked(drafts)
            lane.pairing.answered(replies)
        if words and len(replies) >= len(drafts):
            lane.answer = "\n".join(words)
            lane.answers.append(lane.answer)

    def _tool(self, node: Node, lane: Lane) -> Lane | None:
        step, tool = node.step, node.step.name or "unnamed"
        if tool in step.answer_tools:
            if step.result is not None and (answer := text(step.result)) not in lane.answers[-1:]:
                lane.answer = answer  # Called from code that the model wrote, so no request shows it.
                self._say("agent", answer, node.agent)
            return None
        draft = lane.pairing.run_by(step, tool)
        if draft is None:
            number = lane.last.number if lane.last else None
            self.lines.append(draft := Draft(tool, None, node.agent, number, lane.parent, step))
            lane.pairing.unasked(draft)
        if is_paused(step):
            draft.needs_approval = approvals.tool_awaits_approval(step)
            lane.pairing.pause(draft)
        return Lane(draft) if node.holds_steps else None

    def _handoff(self, node: Node, lane: Lane) -> None:
        step = node.step
        target = step.agent or "another agent"
        if step.name and (draft := lane.pairing.run_by(step, step.name)):
            draft.handoff = target
        elif not _mark_transfer(lane, target):
            unrun = lane.pairing.unrun()
            if len(unrun) == 1 and not step.name:  # The handoff's tool was given a name of its own.
                unrun[0].handoff = target
            else:
                self._say("handoff", target, node.agent)


def tell(nodes: list[Node]) -> Story:
    """The story in the order of the clocks, or in the order that the messages imply if that explains as much."""
    _annotate(nodes)
    story = Story(timed := order.by_time(nodes))
    if story.loose_ends() and len(nodes) > 1 and (caused := order.by_cause(timed)) != timed:
        return min(Story(caused), story, key=Story.loose_ends)
    return story


def _annotate(nodes: list[Node]) -> None:
    """Gives each node its agent, and what lies beneath it."""
    for node in reversed(nodes):
        if above := node.above:
            above.holds_steps = True
            above.busy = above.busy or node.busy or node.step.kind in ACTIVE
            above.last_model = above.last_model or (node.step if node.step.kind == "model" else node.last_model)
    for node in nodes:
        step, above = node.step, node.above
        node.agent = (step.agent if step.kind != "handoff" else None) or (above.agent if above else None)
        if above and above.step.kind == "tool" and step.kind not in ACTIVE:  # A sub-agent, named or not.
            node.agent = step.agent or step.name or above.step.name
        node.agent = node.agent and node.agent[:LONGEST_NAME]
        node.solo = step.solo or (above is not None and above.solo and step.kind != "tool")


def _graph_steps(nodes: list[Node]) -> tuple[int, int] | None:
    """The first and last step numbers of the outermost graph. A graph inside it has numbers of its own."""
    own = (node.step for node in nodes if node.above is nodes[0] and node.step.kind == "chain")
    numbers = [step.graph_step for step in own if step.graph_step is not None]
    return (min(numbers), max(numbers)) if numbers else None


def _pause(unrun: list[Draft], paused: Step) -> None:
    for draft in unrun:
        if draft.request and not draft.paused:
            draft.paused = True
            draft.needs_approval = approvals.awaits_approval(paused, draft.request, only_request=len(unrun) == 1)


def _is_guardrail(node: Node) -> bool:
    return node.step.kind == "agent" and node.step.agent is not None and node.above is not None and node.above.solo


def _is_summary(item: Item) -> bool:
    return type(item) is Text and item.role == "summary"


def _with_summaries_marked(said: list[Item]) -> list[Item]:
    """Frameworks hand a summary to the model as if the user or the assistant had said it."""

    def is_disguised(item: Item) -> bool:
        return type(item) is Text and item.role in ("user", "assistant") and summaries.is_summary(item.text)

    return [Text("summary", item.text) if isinstance(item, Text) and is_disguised(item) else item for item in said]


def _holds_summary(item: Item) -> bool:
    if type(item) is Text and item.role == "system":
        return summaries.is_summary(item.text, in_instructions=True)
    return _is_summary(item)


def _lacks_calls(said: list[Item]) -> bool:
    """Whether the history shows earlier turns and none of their calls. Many applications keep only the words."""
    earlier = said[: max(0, history.after_last_user(said) - 1)]
    roles = [item.role if isinstance(item, Text) else "call" for item in earlier]
    return "call" not in roles and "user" in roles and "assistant" in roles[roles.index("user") :]


def _output(node: Node) -> list[Item] | None:
    step, above = node.step, node.above
    messages = history.outputs(step)
    said = history.items(messages, extras := Extras())
    step.note(extras, hides_calls=True)
    if step.kind == "agent":  # Its output may be the whole conversation.
        said = said[history.after_last_user(said) :]
    while not said and not step.span.failed and above and above.last_model is step and above.step.kind != "tool":
        said, above = history.closing_words(above.step), above.above  # A step ends with what its last model said.
        if Request in map(type, said) and said == history.tail(history.inputs(step))[0]:
            said = []  # Unless that was nothing, and these are the calls before it.
    return said if said or messages is not None else None


def _delegation(agent: Step, lane: Lane) -> Lane:
    """A sub-agent that the model called as a tool, whose own span is the only one for that call."""
    words = [item.text for item in history.closing_words(agent) if isinstance(item, Text)]
    ran = Step(agent.span, "agent", result=words[-1] if words else None)
    return Lane(lane.pairing.run_by(ran, agent.agent or ""))


def _mark_transfer(lane: Lane, agent: str) -> bool:
    """Control has passed to this agent, so the last step's call that names it was a handoff."""
    name = _letters(f"transfer to {agent}")
    drafts = [draft for draft in lane.pairing.recent() if _letters(draft.tool) == name]
    for draft in drafts:
        draft.handoff = agent
    return bool(drafts)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
