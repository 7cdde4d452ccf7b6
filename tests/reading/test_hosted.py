"""Tools that the provider runs, free-text tools and tools in a namespace are calls like any other."""

import pytest

from monitor.files.runs import from_document
from monitor.scoring import score
from tests.support.hosted import HOSTED, QUESTION
from tests.support.spans import Trace


@pytest.mark.parametrize("source", ["trace", "run file"])
@pytest.mark.parametrize("name", HOSTED)
def test_a_call_has_its_result_and_the_name_under_which_it_was_offered(name, source):
    exchange = HOSTED[name]
    run = exchange.trace().run() if source == "trace" else from_document(exchange.run_file())

    assert [(call.tool, call.args, call.result, call.status) for call in run.calls] == [exchange.call]
    assert {finding.check for finding in score(run, ()).findings} <= {"tool_error"}
    assert not run.hides_calls


def test_a_gemini_search_that_only_the_grounding_metadata_shows_is_a_call():
    candidate = {"content": {"parts": [{"text": "Yes."}]}, "groundingMetadata": {"webSearchQueries": ["Dune"]}}
    trace = Trace()
    trace.chat(trace.agent(), [QUESTION], more={"gen_ai.output.messages": {"candidates": [candidate]}})

    run = trace.run()
    assert ([(call.tool, call.args) for call in run.calls], run.answer) == (
        [("google_search", {"queries": ["Dune"]})],
        "Yes.",
    )
