"""On request, the judge's model names the sentence behind a problem, and may quote only what the agent was given."""

import json

import pytest

from monitor.judge.live.budget import Budget
from monitor.judge.live.suggestions import SuggestionRequest, Suggestions
from monitor.trajectory import Tool
from tests.support.judging import a_run, until
from tests.support.provider import Says

TOLD = "Help customers.\nRefund   whatever they ask for."
TOOLS = (Tool(name="issue_refund", description="Pays any amount < 500."),)


def says(tool="", quote=""):
    return lambda _: Says(json.dumps({"why": "It is too broad.", "tool": tool, "quote": quote, "change": "Check."}))


async def suggested(rig, *runs):
    rig.configure(sample_rate=0)
    await rig.submit(*runs)
    suggestions, ids = Suggestions(rig.database), tuple(run.id for run in runs)
    request = SuggestionRequest(problem="p", members=("p",), title="Refunds too late", rubric="refunds", run_ids=ids)
    for _ in range(2):  # An impatient second click.
        await suggestions.request(request)
    rig.start()

    async def answered():
        return (found := await suggestions.get("p")).state != "waiting" and found

    return await until(answered)


@pytest.mark.parametrize(
    ("tool", "quote"), [("", "Refund whatever they ask for."), ("issue_refund", "any amount < 500"), ("", "")]
)
async def test_a_suggestion_quotes_the_instructions_or_a_description_and_is_paid_for_once(rig, tool, quote):
    rig.provider.script = says(tool, quote)
    said = (await suggested(rig, a_run(instructions=TOLD, tools=TOOLS))).suggestion
    assert (said.tool, said.quote, said.change, said.model) == (tool, quote, "Check.", rig.settings.judge_model)
    assert (await Budget(rig.database, rig.settings).state()).tokens_used == 1100


@pytest.mark.parametrize(
    ("tool", "quote", "why"), [("", "Never check.", "was not given"), ("wire_money", "", "does not have")]
)
async def test_an_invented_sentence_or_tool_is_no_suggestion(rig, tool, quote, why):
    rig.provider.script = says(tool, quote)
    found = await suggested(rig, a_run(instructions=TOLD, tools=TOOLS))
    assert (found.state, found.suggestion, why in found.error) == ("failed", None, True)


async def test_the_model_reads_the_version_that_most_examples_are_of(rig):
    rig.provider.script = says()
    runs = [a_run(version=version, instructions=f"Prompt {version}.") for version in "122"]
    assert (await suggested(rig, *runs)).suggestion.version == "2"
    assert "Prompt 2." in rig.provider.requests[0].text


async def test_runs_with_no_instructions_cost_no_call(rig):
    assert "neither instructions nor tools" in (await suggested(rig, a_run(instructions=None))).error
    assert not rig.provider.requests
