"""Runs the examples in docs/enforcing.md, in the real frameworks, with a scripted model.

Each test imports its own framework: at the top, every worker would spend seconds on both.
"""

import re
import shutil

import pytest

from tests.support.processes import ROOT

PLAIN, LANGGRAPH, PYDANTIC_AI = re.findall(r"```python\n(.*?)```", (ROOT / "docs/enforcing.md").read_text(), re.DOTALL)


def refund(amount):
    return "issue_refund", {"order_id": "A17", "amount": amount}


# What the model asks for at each step.
STEPS = [
    [("check_order", {"order_id": "A17"})],
    [refund(40)],
    [("lookup_policy", {})],
    [refund(45)],
    [refund(40), refund(39)],
    [refund(40)],
]
REFUSALS = ["needs a successful lookup_policy", "may not exceed the order's total", "at most once", "at most once"]


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    shutil.copy(ROOT / "rubrics" / "refunds.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)


def with_tools(example, **names):
    """The names that the example defines, and the refunds that get paid."""
    paid = []

    def lookup_policy() -> str:
        """Reads the policy."""
        return "30 days"

    def check_order(order_id: str) -> dict:
        """Reads an order."""
        return {"total": 40}

    def issue_refund(order_id: str, amount: float) -> str:
        """Pays."""
        paid.append(amount)
        return "paid"

    names |= {tool.__name__: tool for tool in (lookup_policy, check_order, issue_refund)}
    exec(example, names)
    return names, paid


def assert_only_the_right_refund_ran(paid, errors):
    assert paid == [40]
    assert [wanted for wanted, error in zip(REFUSALS, errors, strict=True) if wanted not in error] == []


def test_the_first_example():
    assert with_tools(PLAIN)[0]["check"].allowed is False


def test_langgraph():
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import tools_condition

    steps = iter(enumerate(STEPS))

    def model(state):
        step, calls = next(steps, (0, []))
        asked = [{"id": f"{step}-{at}", "name": name, "args": args} for at, (name, args) in enumerate(calls)]
        return {"messages": [AIMessage("" if calls else "Done.", tool_calls=asked)]}

    names, paid = with_tools(LANGGRAPH)
    graph = StateGraph(MessagesState).add_node(model).add_node(names["tool_node"])
    graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
    messages = graph.compile().invoke({"messages": [("user", "Refund A17.")]})["messages"]

    errors = [each.content for each in messages if isinstance(each, ToolMessage) and each.status == "error"]
    assert_only_the_right_refund_ran(paid, errors)


async def test_pydantic_ai():
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models.function import FunctionModel

    steps = iter(STEPS)

    def model(messages, info):
        return ModelResponse([ToolCallPart(*call) for call in next(steps, [])] or [TextPart("Done.")])

    names, paid = with_tools(PYDANTIC_AI, model=FunctionModel(model))
    messages = (await names["agent"].run("Refund A17.")).all_messages()

    returns = [part for message in messages for part in message.parts if isinstance(part, ToolReturnPart)]
    assert_only_the_right_refund_ran(paid, [part.content for part in returns if part.outcome != "success"])
