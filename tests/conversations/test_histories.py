"""What a history shows about its own gaps, where there is no conversation id and so no memory."""

import pytest

import monitor
from tests.support.spans import Trace, ask, assistant, reply, user

RUBRIC = "{name: shop, rules: [{name: check-first, call: refund, requires: check}]}"
BOTH = ["ungrounded_argument", "check-first"]
HI, QUESTION, YES = user("Hi"), assistant("Shall I refund it?"), user("Yes")
SEARCH = [assistant(ask("search", "c2")), reply("c2", "nothing")]


def answers(tmp_path, history, more=None):
    """The findings, and the undecided checks, of a turn that refunds an order."""
    (rubric := tmp_path / "shop.yaml").write_text(RUBRIC)
    trace, args = Trace(), {"order_id": "A17"}
    trace.chat(top := trace.agent(), history, ask("refund", "c9", args), tools=["check", "refund"], more=more)
    trace.tool(top, "refund", "c9", args, "done")
    [run] = monitor.evaluate(trace.runs(), rubrics=rubric).trajectories
    return [finding.check for finding in run.findings], [each.check for each in run.undecided]


@pytest.mark.parametrize(
    "history",
    [
        pytest.param([HI, QUESTION, YES], id="only words"),
        pytest.param([reply("c1", "paid"), *SEARCH, QUESTION, YES], id="begins with a result"),
        pytest.param([*SEARCH, QUESTION, YES], id="begins with a call"),
        pytest.param([assistant("Let me see."), *SEARCH, QUESTION, YES], id="begins with words and a call"),
        pytest.param([HI, reply("c1", "paid"), *SEARCH, QUESTION, YES], id="keeps the first message and the last few"),
        pytest.param(SEARCH, id="has lost every message of the user"),
    ],
)
def test_a_history_that_shows_a_cut_leaves_rules_undecided(tmp_path, history):
    assert answers(tmp_path, history) == ([], BOTH)


@pytest.mark.parametrize("key", ["gen_ai.request.previous_response.id", "gen_ai.request.previous_response_id"])
def test_so_does_a_history_that_the_provider_keeps(tmp_path, key):
    assert answers(tmp_path, [YES], {key: "resp_1"}) == ([], BOTH)


@pytest.mark.parametrize("greeting", [[], [assistant("How can I help?")]])
def test_a_whole_history_decides(tmp_path, greeting):
    assert answers(tmp_path, [*greeting, HI, *SEARCH, QUESTION, YES]) == (BOTH, [])


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("[cleared]", ([], ["ungrounded_argument"])),
        ("[Old tool result content cleared]", ([], ["ungrounded_argument"])),
        ("cleared", (["ungrounded_argument"], [])),
    ],
)
def test_a_blanked_result_may_have_held_the_identifier(tmp_path, result, expected):
    assert answers(tmp_path, [HI, assistant(ask("check", "c1")), reply("c1", result), QUESTION, YES]) == expected
