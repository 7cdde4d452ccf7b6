"""The Model Context Protocol's client and server spans, which usually lie beneath the framework's own."""

from monitor.dialects import genai
from monitor.dialects.step import Step
from monitor.dialects.values import label
from monitor.span import Span

KEYS = ("mcp.method.name",)

# JSON-RPC's error code, by the conventions' successive names. A server leaves its span's status unset for the
# codes that blame the caller, such as -32602 for invalid arguments.
_STATUS_CODES = ("rpc.response.status_code", "rpc.status_code", "rpc.jsonrpc.error_code")


def read(span: Span) -> Step | None:
    if span.attributes["mcp.method.name"] != "tools/call":
        return None
    step = genai.read_as("tool", span)
    step.name = label(span.attributes.get("gen_ai.tool.name")) or label(span.name.partition("tools/call")[2].strip())
    step.transport = True
    step.failed |= any(_is_error_code(span.attributes.get(key)) for key in _STATUS_CODES)
    return step


def _is_error_code(value: object) -> bool:
    return (label(value) or "").startswith("-")
