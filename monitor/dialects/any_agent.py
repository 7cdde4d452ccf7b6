"""Mozilla's any-agent: GenAI spans with `gen_ai.tool.args`, and every output in `gen_ai.output`."""

from monitor.dialects.step import Step
from monitor.dialects.values import first, is_cut, loosely, mapping, sequence

SCOPE = "any_agent"


def refine(step: Step) -> Step:
    values = step.span.attributes
    returned = first(values, "gen_ai.output")
    step.answer_tools = ("final_answer",)
    if step.kind == "tool":
        step.called_with(first(values, "gen_ai.tool.args"))
        step.returned(returned)
    elif step.kind == "model" and returned is not None:
        listed = [call for call in map(mapping, sequence(loosely(returned))) if "tool.name" in call]
        calls = [{"name": call["tool.name"], "arguments": call.get("tool.args")} for call in listed]
        if calls:
            step.outputs = [{"role": "assistant", "tool_calls": calls}]
        elif not is_cut(returned):  # What was cut may have been a list of calls.
            step.outputs = [{"role": "assistant", "content": returned}]
    return step
