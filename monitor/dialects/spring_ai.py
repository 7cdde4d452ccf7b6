"""Spring AI 1 and 2. Tool spans have their content under keys of its own, and model spans have no messages."""

from monitor.dialects import definitions, genai
from monitor.dialects.step import Step
from monitor.dialects.values import first, label, loosely
from monitor.span import Span

_OFFERED = "spring.ai.model.request.tool.names"
KEYS = ("spring.ai.kind", _OFFERED)


def read(span: Span) -> Step | None:
    values = span.attributes
    kind = values.get("spring.ai.kind")
    if kind == "chat_client":
        return Step(span, "agent", conversation=label(values.get("spring.ai.chat.client.conversation.id")))
    if kind == "tool_call":
        step = Step(span, "tool", name=label(values.get("spring.ai.tool.definition.name")))
        step.call_id = label(values.get("spring.ai.tool.call.id"))
        step.schema = loosely(values.get("spring.ai.tool.definition.schema"))
        step.called_with(first(values, "spring.ai.tool.call.arguments"))
        step.returned(first(values, "spring.ai.tool.call.result"))
        return step
    if _OFFERED not in values:
        return None  # An advisor or a vector store.
    step = genai.read_as("model", span)
    step.offer(definitions.from_names(values[_OFFERED]))
    return step
