"""Finds the model calls that are no part of the dialogue, such as a summariser's or a title-writer's.

Their prompts are not the user's words, and their outputs are not the agent's.
"""

from monitor.dialects import Step, summaries
from monitor.dialects.shapes import Item, Request, Text
from monitor.rebuild import history
from monitor.rebuild.runs import ACTIVE, Node

_SHORTEST_SUMMARY = 40  # Shorter outputs, such as a router's one word, turn up in later prompts by chance.


def side_calls(nodes: list[Node]) -> set[Node]:
    """`nodes` are in order of time. A sub-agent's model calls are left alone: they never speak to the user."""
    in_call: dict[Node | None, bool] = {None: False}
    for node in nodes:
        in_call[node] = node.step.kind == "tool" or in_call[node.parent]
    models = [node for node in nodes if node.step.kind == "model" and not in_call[node]]
    if len(models) < 2:
        return set()
    candidates = [node for node in models if not node.step.tools and _has_only_words(node.step)]
    if not candidates:
        return set()
    top = nodes[0].step
    answer = "" if top.kind in ACTIVE else _words(history.closing_words(top))
    found = set()
    for node in candidates:
        said = _words(history.items(history.outputs(node.step)))
        is_answer = said == answer if answer else node is models[-1] and not _has_only_words(models[-2].step)
        if not is_answer and _is_side_call(node, said, models):
            found.add(node)
    return found if len(found) < len(models) else set()


def is_side_run(step: Step, prompt: list[Item]) -> bool:
    """Whether a run's only model call writes a title or a summary, as it may in a trace of its own."""
    return not step.tools and len(_texts(prompt, "user")) == 1 and _asks(prompt) and not _texts(prompt, "assistant")


def _is_side_call(node: Node, said: str, models: list[Node]) -> bool:
    holder: Node | None = node
    while holder and holder.parent and holder.step.kind != "agent":
        if summaries.is_marked_internal(holder.step):
            return True
        holder = holder.parent
    last_output, news = history.tail(history.inputs(node.step))
    if not all(isinstance(item, Text) for item in news):
        return False  # It was given the results of calls, so it is a step of the loop.
    if _asks(news):
        return True
    # Two signs that need no English: the agent's next input begins with this output, as it does with a summary, or
    # ends with the user's message that this prompt had quoted, as a title-writer's does.
    agent = next((later.step for later in models[models.index(node) + 1 :][:2] if later.step.tools), None)
    given = _texts(history.items(history.inputs(agent)), "user", "system") if agent else []
    if len(said) >= _SHORTEST_SUMMARY and any(said in words for words in given[:2]) and len(given) > 2:
        return True
    prompt = "\n".join(_texts(news, "user"))
    return not last_output and bool(given) and given[-1] in prompt and given[-1] != prompt and said not in given[-1]


def _asks(prompt: list[Item]) -> bool:
    return any(map(summaries.asks_for_title_or_summary, _texts(prompt, "user", "system")))


def _has_only_words(step: Step) -> bool:
    said = history.items(history.outputs(step))
    return bool(said) and Request not in map(type, said)


def _texts(items: list[Item], *roles: str) -> list[str]:
    return [item.text for item in items if isinstance(item, Text) and item.role in roles]


def _words(items: list[Item]) -> str:
    return "\n".join(_texts(items, "assistant")).strip()
