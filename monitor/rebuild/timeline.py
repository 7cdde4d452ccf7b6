"""Reads a run's steps in order, and lists each message and call once, though the spans repeat them many times."""

from collections.abc import Sequence
from typing import Literal

from monitor.dialects import Step, approvals, summaries
from monitor.dialects.shapes import Extras, Item, Reply, Request, Text, structured_answer
from monitor.dialects.step import is_paused
from monitor.dialects.values import mapping, text
from monitor.rebuild import history, order
from monitor.rebuild.calls import PartialCall, PartialLine
from monitor.rebuild.dialogue import Dialogue, ModelCall, output_of
from monitor.rebuild.opening import Opening, take_resumed_calls
from monitor.rebuild.runs import ACTIVE, Node
from monitor.rebuild.side_calls import is_side_run, side_calls
from monitor.rebuild.transcripts import final_answer
from monitor.trajectory import Message

LONGEST_NAME = 256  # Of an agent, which every call and message repeats.


def build_timeline(nodes: list[Node]) -> "Timeline":
    """In the order of the clocks, or in the order that the messages imply if that leaves no more unexplained."""
    _annotate(nodes)
    timeline = Timeline(by_time := order.by_time(nodes))
    if timeline.unexplained() and len(nodes) > 1 and (by_cause := order.by_cause(by_time)) != by_time:
        return min(Timeline(by_cause), timeline, key=Timeline.unexplained)
    return timeline


class Timeline:
    def __init__(self, nodes: list[Node]) -> None:
        self.lines: list[PartialLine] = []
        self.main = Dialogue()
        self.own: list[Node] = []  # The steps of the main dialogue.
        self.models: list[Step] = []
        self.context: list[PartialLine] = []  # The turns before the run.
        self.has_whole_history = False
        self.instructions: str | None = None
        self.graph_steps = _graph_steps(nodes)

        # Signs of missing telemetry, which `gaps.py` reports.
        self.without_output: list[Step] = []  # Model calls whose output is in no span.
        self.may_hide_calls = False  # One of those was followed by another model call, with no call seen in between.
        self.lost_models = 0  # Model calls with no span, known from the history of a later one.
        self.starts_mid_loop = False  # The first model call is given results of calls that no span of this run made.
        self._shrunk_histories = 0  # Model calls with a shorter history than their agent's call before.

        aside = side_calls(nodes)
        self.side_calls = [node.step for node in nodes if node in aside]  # Only their tokens count.
        self._side_outputs = set(aside.values())
        self._is_single_step = sum(node.step.kind in ACTIVE for node in nodes) == 1
        self._tools_with_spans = {node.step.name for node in nodes if node.step.kind == "tool"}
        dialogues: dict[Node | None, Dialogue] = {None: self.main}  # The one that goes on beneath each node.
        for node in nodes:
            dialogues[node] = dialogue = dialogues[node.parent]
            if node not in aside:
                if dialogue is self.main and not _is_guardrail(node):
                    self.own.append(node)
                dialogues[node] = self._add_step(node, dialogue) or dialogue
        if open_calls := self.main.matcher.open_calls():
            self._explain_last_requests(open_calls)

    def unexplained(self) -> int:
        """Counts calls that nobody asked for, requests with no outcome, and histories that do not follow on."""
        calls = (line for line in self.lines if isinstance(line, PartialCall))
        unmatched = sum(call.request is None or call.is_open for call in calls)
        return unmatched + self.lost_models + self.starts_mid_loop + self._shrunk_histories

    def _add_step(self, node: Node, dialogue: Dialogue) -> Dialogue | None:
        """Returns a new dialogue if the steps beneath this one are inside a call."""
        step, inner = node.step, None
        if step.kind == "model":
            self._add_model_call(node, dialogue)
        elif step.kind == "tool":
            inner = self._add_tool_span(node, dialogue)
        elif step.kind == "handoff":
            self._add_handoff(node, dialogue)
        elif _is_guardrail(node):
            inner = Dialogue(dialogue.parent)
        elif _is_called_as_tool(step, dialogue):
            inner = dialogue.delegate(step)
        elif step.kind == "agent" and node.last_model is None and not dialogue.last and (step.inputs or step.outputs):
            self._add_model_call(node, dialogue)  # With no model spans, the agent's own messages are all there is.
        elif not node.has_activity and dialogue.matcher.open_calls():
            _explain_open_calls(step, dialogue)
        if step.request and not (asked := inner or dialogue).last:
            asked.request = asked.request or step.request
        return inner

    def _add_message(self, kind: Literal["user", "agent", "task", "handoff"], words: str, agent: str | None) -> None:
        self.lines.append(Message(kind=kind, text=words, agent=None if kind == "user" else agent))

    def _add_model_call(self, node: Node, dialogue: Dialogue) -> None:
        step, agent, last = node.step, node.agent, dialogue.last
        model = ModelCall(step, agent, len(self.models) + self.lost_models, output_of(node))
        if last is None:
            self._add_first_input(node, dialogue, model)
        else:
            if agent and agent != last.agent:
                dialogue.mark_handoff(agent)
            self._add_later_input(dialogue, model)
            if self._lacks_output(last) and agent == last.agent:
                latest = dialogue.matcher.latest
                self.may_hide_calls |= not latest or latest[-1].step != last.number
        dialogue.last = dialogue.last_by_agent[agent] = model
        self.models.append(step)
        if model.output is None and not step.span.failed:
            self.without_output.append(step)
        if model.output != []:
            dialogue.answer = None
        self._add_output(dialogue, model, model.output or [])

    def _lacks_output(self, latest: ModelCall) -> bool:
        return bool(self.without_output) and self.without_output[-1] is latest.step

    def _add_first_input(self, node: Node, dialogue: Dialogue, model: ModelCall) -> None:
        opening = Opening.of(node, self._side_outputs)
        model.history_length = opening.own_length
        dialogue.seen_prompts.update(opening.prompts)
        if opening.is_resumed:
            dialogue.matcher.match_replies(history.replies(history.tail(opening.messages)[1]))
        from_user = dialogue is self.main and not (self._is_single_step and is_side_run(node.step, opening.items))
        for words in [dialogue.request] if dialogue.request else [] if opening.is_resumed else opening.prompts:
            self._add_message("user" if from_user else "task", words, node.agent)
        if dialogue is self.main:
            self._set_context(opening)

    def _set_context(self, opening: Opening) -> None:
        self.context = opening.context()
        if opening.is_resumed:
            self.context = take_resumed_calls(self.context, self.main.matcher.recent(), self.own[0].step)
            self.starts_mid_loop = opening.ends_with_results() and not self.main.matcher.latest
        self.has_whole_history = opening.is_whole_history(self.graph_steps[0] if self.graph_steps else None)
        self.instructions = history.instructions(opening.stated_instructions, opening.items)

    def _add_later_input(self, dialogue: Dialogue, model: ModelCall) -> None:
        """Only the end of this input is new: results, and perhaps a message from the user."""
        before = dialogue.last_by_agent.get(model.agent)
        has_results = before and before.made_requests and dialogue.matcher.has_all_results()
        if before and has_results and history.adds_only_results(before.step, model.step):
            model.history_length = before.history_length  # The usual case, in which nothing needs parsing.
            return
        messages = history.inputs(model.step) or ()
        model.history_length = len(messages)
        self._shrunk_histories += before is not None and 0 < len(messages) < before.history_length
        last_output, news = history.tail(messages, extras := Extras())
        model.step.note(extras, hides_calls=True)
        replies = history.replies(news)

        grew = before is not None and len(messages) > before.history_length and bool(last_output)
        if before and grew and not before.made_requests:
            self._recover_output(dialogue, before, last_output, has_replies=bool(replies))
        elif before and before is dialogue.last and len(messages) > before.history_length + 1 + len(replies):
            self._recover_lost_models(dialogue, before, model, messages)
        dialogue.matcher.match_replies(replies)

        dialogue.has_incremental_inputs |= bool(replies) and len(replies) >= len(messages)
        continues = grew or (dialogue.has_incremental_inputs and before is not None and not last_output)
        self._add_prompts(dialogue, news, model.agent, continues=continues)

    def _add_prompts(self, dialogue: Dialogue, news: list[Item], agent: str | None, *, continues: bool) -> None:
        """A prompt is the user's only if it continues the main dialogue. The program wrote any other."""
        from_user = continues and dialogue is self.main and not dialogue.request
        for item in news:
            if isinstance(item, Text) and item.role == "user" and (continues or item.text not in dialogue.seen_prompts):
                dialogue.seen_prompts.add(item.text)
                kind: Literal["user", "task"] = "user" if from_user and not summaries.is_summary(item.text) else "task"
                self._add_message(kind, item.text, agent)

    def _recover_output(self, dialogue: Dialogue, model: ModelCall, shown: list[Item], *, has_replies: bool) -> None:
        """Takes a model call's output from a later history, if its own span lacks that output or its requests."""
        recovered: Sequence[Item] = shown
        if model.output is not None:
            recovered = requests = history.requests(shown)
            if not requests or not has_replies or dialogue.matcher.has_seen(requests):
                return
        if self._lacks_output(model):
            self.without_output.pop()
        self._add_output_late(dialogue, model, recovered, dialogue.unrequested_after(model))

    def _recover_lost_models(
        self, dialogue: Dialogue, before: ModelCall, model: ModelCall, messages: history.Messages
    ) -> None:
        """The history grew by more than one model call, so it may hold some whose spans never came."""
        if not history.has_several_exchanges(messages, before.history_length):
            return
        exchanges = history.exchanges_since(before.step, messages)
        requests = (history.requests(output) for output, _ in exchanges[1:])
        lost = [bool(own) and all(map(dialogue.matcher.is_new, own)) for own in requests]
        if not any(lost):
            return
        ran = dialogue.unrequested_after(before)
        for (output, news), is_lost in zip(exchanges, (False, *lost), strict=True):
            if is_lost:
                self._add_output_late(dialogue, ModelCall(model.step, model.agent, model.number, output), output, ran)
                self.lost_models, model.number = self.lost_models + 1, model.number + 1
            dialogue.matcher.match_replies(history.replies(news))

    def _add_output_late(
        self, dialogue: Dialogue, model: ModelCall, output: Sequence[Item], ran: list[PartialCall]
    ) -> None:
        """The calls that `ran` are listed already. Each takes its request from this output, and is not added again."""
        start, matcher = len(self.lines), dialogue.matcher
        self._add_output(dialogue, model, output)
        listed: dict[PartialCall, PartialCall] = {}  # By the copy that was just added.
        for call in ran:
            if call.request is None and call.ran and (copy := matcher.match_span(call.ran, call.tool)):
                listed[copy] = call
        if listed:
            for copy, call in listed.items():
                call.request, call.step = copy.request, copy.step
            matcher.add_requested([listed.get(call, call) for call in matcher.latest])
            added = self.lines[start:]
            self.lines[start:] = [line for line in added if isinstance(line, Message) or line not in listed]

    def _add_output(self, dialogue: Dialogue, model: ModelCall, output: Sequence[Item]) -> None:
        calls: list[PartialCall] = []
        replies: list[Reply] = []
        words: list[str] = []  # Since the last reply.
        for item in output:
            if isinstance(item, Reply):  # The provider ran the tool, or this is a whole agent's output.
                replies.append(item)
                words = []
            elif isinstance(item, Text) and item.role == "summary":
                self._add_message("task", item.text, model.agent)
            elif isinstance(item, Text):
                self._add_message("agent", item.text, model.agent)
                words.append(item.text)
            elif item.tool in model.step.answer_tools:
                words = [final_answer(item)]
                self._add_message("agent", words[0], model.agent)
                dialogue.answer = words[0]  # Even beside other calls.
            else:
                calls.append(self._add_request(dialogue, model, item))
        if calls:
            model.made_requests = True
            dialogue.matcher.add_requested(calls)
            dialogue.matcher.match_replies(replies)
        if words and len(replies) >= len(calls):
            dialogue.answer = "\n".join(words)
            dialogue.answers.append(dialogue.answer)

    def _add_request(self, dialogue: Dialogue, model: ModelCall, request: Request) -> PartialCall:
        if call := dialogue.matcher.awaiting_approval(request):
            call.approval = "approved"
        else:
            self.lines.append(call := PartialCall(request.tool, request, model.agent, model.number, dialogue.parent))
        return call

    def _add_tool_span(self, node: Node, dialogue: Dialogue) -> Dialogue | None:
        step, tool = node.step, node.step.name or "unnamed"
        if tool in step.answer_tools:
            if step.result is not None and (answer := text(step.result)) not in dialogue.answers[-1:]:
                dialogue.answer = answer  # Called from code that the model wrote, so no request shows it.
                self._add_message("agent", answer, node.agent)
            return None
        call = dialogue.matcher.match_span(step, tool)
        if call is None:
            number = dialogue.last.number if dialogue.last else None
            self.lines.append(call := PartialCall(tool, None, node.agent, number, dialogue.parent, step))
            dialogue.matcher.add_unrequested(call)
        if is_paused(step):
            call.needs_approval = approvals.tool_awaits_approval(step)
            dialogue.matcher.pause(call)
        return Dialogue(call) if node.has_children else None

    def _add_handoff(self, node: Node, dialogue: Dialogue) -> None:
        step = node.step
        target = step.agent or "another agent"
        if step.name and (call := dialogue.matcher.match_span(step, step.name)):
            call.handoff = target
        elif not dialogue.mark_handoff(target):
            open_calls = dialogue.matcher.open_calls()
            # The handoff's tool may have been given a name of its own. A tool that has a span is a real one.
            if len(open_calls) == 1 and not step.name and open_calls[0].tool not in self._tools_with_spans:
                open_calls[0].handoff = target
            else:
                self._add_message("handoff", target, node.agent)

    def _explain_last_requests(self, open_calls: list[PartialCall]) -> None:
        """The last requests were never run: the run may be waiting for a person, or one of them may be its answer."""
        top = self.own[0].step
        if paused := next((node.step for node in reversed(self.own) if is_paused(node.step)), None):
            self.main.pause(paused)
        elif stated := structured_answer(next((node.step.outputs for node in self.own if node.step.outputs), None)):
            for call in open_calls:
                if call.request and (args := mapping(call.request.args)) and args.items() <= stated.items():
                    self.main.answer = text(args)
                    self.lines[self.lines.index(call)] = Message(kind="agent", text=text(args), agent=call.agent)
                    return
        elif approvals.pauses_unmarked(top) and open_calls[-1].request in history.closing_words(top):
            self.main.pause(top)


def _explain_open_calls(step: Step, dialogue: Dialogue) -> None:
    """A graph's node with no model or tool span beneath it may have paused the requests before it, or refused them."""
    if is_paused(step):
        dialogue.pause(step)
    elif step.outputs is not None:
        _, news = history.tail(history.outputs(step))
        dialogue.matcher.match_replies([reply for reply in history.replies(news) if reply.failed and reply.id])


def _is_guardrail(node: Node) -> bool:
    return node.step.kind == "agent" and node.step.agent is not None and node.parent is not None and node.parent.solo


def _is_called_as_tool(step: Step, dialogue: Dialogue) -> bool:
    """Whether this is a sub-agent's span, and the model has just asked for a tool of that name."""
    is_other_agent = step.kind == "agent" and dialogue.last is not None and step.agent != dialogue.last.agent
    return is_other_agent and dialogue.matcher.awaits_span(step.agent)


def _annotate(nodes: list[Node]) -> None:
    """Fills in what lies beneath each node, from the leaves up, and then its agent, from the top down."""
    for node in reversed(nodes):
        if parent := node.parent:
            parent.has_children = True
            parent.has_activity = parent.has_activity or node.has_activity or node.step.kind in ACTIVE
            parent.last_model = parent.last_model or (node.step if node.step.kind == "model" else node.last_model)
    for node in nodes:
        agent, parent = _agent_of(node), node.parent
        node.agent = agent and agent[:LONGEST_NAME]
        node.solo = node.step.solo or (parent is not None and parent.solo and node.step.kind != "tool")


def _agent_of(node: Node) -> str | None:
    step, parent = node.step, node.parent
    if parent and parent.step.kind == "tool" and step.kind not in ACTIVE:  # A sub-agent, named or not.
        return step.agent or step.name or parent.step.name
    return (step.agent if step.kind != "handoff" else None) or (parent.agent if parent else None)


def _graph_steps(nodes: list[Node]) -> tuple[int, int] | None:
    """The first and last step numbers of the outermost graph. A graph inside it has numbers of its own."""
    own = (node.step for node in nodes if node.parent is nodes[0] and node.step.kind == "chain")
    numbers = [step.graph_step for step in own if step.graph_step is not None]
    return (min(numbers), max(numbers)) if numbers else None
