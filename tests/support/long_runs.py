"""A coding agent whose every model call repeats the whole history."""

import json
import random

from tests.support import traces

USER, ERROR = "dev-17", "The sandbox crashed."
_TOOLS = [{"type": "function", "name": "read_file", "parameters": {"type": "object"}}]


def coding_run(calls, result_bytes=4096):
    """Yields the spans as they end. Its last call is to a tool that it was not offered, and then it crashes."""
    draw = random.Random(1)
    words = [draw.randbytes(4).hex() for _ in range(5000)]
    own = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "coder", "user.id": USER}
    root = traces.span("invoke_agent coder", own, seconds=2 * calls + 1, error=ERROR)
    history = [_message("user", type="text", content="Make the tests pass.")]

    def step(tick, values):
        return traces.span("step", values, parent=root, start=root.start_time_unix_nano + (tick + 1) * 10**9)

    for at in range(calls):
        tool, call_id, args = "read_file" if at < calls - 1 else "deploy", f"call_{at}", {"line": at}
        reply = _message("assistant", type="tool_call", id=call_id, name=tool, arguments=args)
        chat = {"gen_ai.input.messages": f"[{', '.join(history)}]", "gen_ai.output.messages": f"[{reply}]"}
        yield step(2 * at, {"gen_ai.operation.name": "chat", "gen_ai.tool.definitions": _TOOLS, **chat})
        result = " ".join(draw.choices(words, k=result_bytes // 9))
        ran = {"gen_ai.tool.call.id": call_id, "gen_ai.tool.call.arguments": args, "gen_ai.tool.call.result": result}
        yield step(2 * at + 1, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool, **ran})
        history += [reply, _message("tool", type="tool_call_response", id=call_id, response=result)]
    yield root


def in_requests(spans, most_bytes=8 * 2**20):
    batch, size = [], 0
    for span in spans:
        batch.append(span)
        if (size := size + span.ByteSize()) >= most_bytes:
            yield traces.request(batch)
            batch, size = [], 0
    if batch:
        yield traces.request(batch)


def _message(role, **part):
    return json.dumps({"role": role, "parts": [part]})
