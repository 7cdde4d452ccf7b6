"""smolagents under OpenInference. A `CodeAgent` calls its tools from Python that the model writes."""

from monitor.dialects import definitions
from monitor.dialects.step import Step
from monitor.dialects.values import label, loosely, mapping, sequence
from monitor.trajectory import Json

SCOPE = "openinference.instrumentation.smolagents"


def refine(step: Step) -> Step:
    values = step.span.attributes
    step.answer_tools = ("final_answer",)
    if step.kind == "agent":
        step.request = label(mapping(loosely(step.inputs)).get("task"))
        step.offer(definitions.from_names(values.get("smolagents.tools_names")))
    elif step.kind == "tool":
        parameters = loosely(values.get("tool.parameters"))
        if "kwargs" in mapping(step.args):
            step.args = _by_name(step.args, list(mapping(parameters)))
        if isinstance(parameters, dict):
            # Python does not enforce the declared types, so only the names are kept.
            required = [name for name, rules in parameters.items() if not mapping(rules).get("nullable")]
            step.schema = {"type": "object", "properties": {name: {} for name in parameters}, "required": required}
    return step


def _by_name(given: dict[str, Json], names: list[str]) -> Json:
    """Positional arguments take the names of the tool's parameters, in order."""
    positional, named = sequence(given.get("args")), mapping(given["kwargs"])
    if len(positional) == 1 and not named and isinstance(positional[0], dict) and positional[0].keys() <= set(names):
        return positional[0]  # smolagents unpacks such a dict.
    return dict(zip(names, positional, strict=False)) | named if len(positional) <= len(names) else None
