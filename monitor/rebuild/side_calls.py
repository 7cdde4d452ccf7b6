"""Finds the model calls that are no part of the dialogue, such as a summariser's or a title-writer's.

Their prompts are not the user's words, and their outputs are not the agent's. Such a call is offered no tools, returns
only words, and does not give the run's answer. As a planner's call looks the same, it must also show one more sign.
"""

from collections.abc import Iterator

from monitor.dialects import Step, summaries
from monitor.dialects.shapes import Item, Request, Text
from monitor.rebuild import history
from monitor.rebuild.runs import ACTIVE, Node

_SHORTEST_SUMMARY = 40  # Shorter outputs, such as a router's one word, turn up in later prompts by chance.


def side_calls(nodes: list[Node]) -> dict[Node, str]:
    """With their outputs. `nodes` are in order of time. Sub-agents are left alone: they never speak to the user."""
    in_call: dict[Node | None, bool] = {None: False}
    for node in nodes:
        in_call[node] = node.step.kind == "tool" or in_call[node.parent]
    models = [node for node in nodes if node.step.kind == "model" and not in_call[node]]
    if len(models) < 2 or not any(not node.step.tools and _only_words(node) for node in models):
        return {}

    words = list(map(_only_words, models))
    answer_at, is_stated = _answer(nodes[0].step, words)
    found = {}
    for at, (node, own) in enumerate(zip(models, words, strict=True)):
        if not own or node.step.tools or (answer_at is not None and own == words[answer_at]):
            continue
        answered = models[answer_at].step if is_stated and answer_at is not None and answer_at < at else None
        following = next((later.step for later in models[at + 1 : at + 3] if later.step.tools), None)
        if _is_marked(node) or _prompt_shows_it(node.step, own, following, answered):
            found[node] = own
    return found if len(found) < len(models) else {}


def is_side_run(step: Step, prompt: list[Item]) -> bool:
    """Whether a run's only model call writes a title or a summary, as it may in a trace of its own."""
    return not step.tools and len(_texts(prompt, "user")) == 1 and _asks(prompt) and not _texts(prompt, "assistant")


def _answer(top: Step, words: list[str]) -> tuple[int | None, bool]:
    """The index of the model call that gave the answer, if that is clear, and whether the run's output says so."""
    if top.kind not in ACTIVE and (stated := _words(history.closing_words(top))):
        return (words.index(stated) if stated in words else None), True
    return (None if words[-2] else len(words) - 1), False


def _is_marked(node: Node) -> bool:
    """By its framework, or by being a helper agent's call inside another model call, which is preparing its input."""
    in_own_agent = True
    for holder in _with_ancestors(node):
        if holder.step.kind == "agent":
            in_own_agent = False
        elif in_own_agent and holder.parent and summaries.is_marked_internal(holder.step):
            return True
        elif not in_own_agent and holder.step.kind == "model":
            return holder.step.outputs is not None and _only_words(holder) != _only_words(node)
    return False


def _prompt_shows_it(step: Step, output: str, following: Step | None, answered: Step | None) -> bool:
    """`following` is the agent's next model call. `answered` is the one that gave the answer, if that came earlier."""
    last_output, news = history.tail(history.inputs(step))
    if not all(isinstance(item, Text) for item in news):
        return False  # It was given the results of calls, so it is a step of the loop.
    if _asks(news) or summaries.asks_for_title_or_summary(history.instructions(step.instructions, []) or ""):
        return True

    # The other signs hold in any language. A summary comes back at the start of the agent's next input.
    given = _prompts(following)
    if any(output in words and summaries.is_summary(words) for words in given[:2]):
        return True
    if len(output) >= _SHORTEST_SUMMARY and any(output in words for words in given[:2]) and len(given) > 2:
        return True
    # A title-writer has no history. Its prompt quotes a message that the agent is given without its output.
    prompt = "\n".join(_texts(news, "user"))
    quotable = given[-1:] or _prompts(answered)
    return not last_output and any(words in prompt and words != prompt and output not in words for words in quotable)


def _with_ancestors(node: Node | None) -> Iterator[Node]:
    while node:
        yield node
        node = node.parent


def _prompts(step: Step | None) -> list[str]:
    return _texts(history.items(history.inputs(step)), "user", "system") if step else []


def _asks(prompt: list[Item]) -> bool:
    return any(map(summaries.asks_for_title_or_summary, _texts(prompt, "user", "system")))


def _only_words(node: Node) -> str:
    """What a model call said, if it asked for no tool."""
    output = history.items(history.outputs(node.step))
    return "" if Request in map(type, output) else _words(output)


def _texts(items: list[Item], *roles: str) -> list[str]:
    return [item.text for item in items if isinstance(item, Text) and item.role in roles]


def _words(items: list[Item]) -> str:
    return "\n".join(_texts(items, "assistant")).strip()
