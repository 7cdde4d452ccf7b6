"""Records the traces in `approvals/`: real frameworks that pause for a person, against a scripted model.

    uv run --no-project tests/conversations/record_approvals.py STACK

Each file is one conversation: the agent looks a disk up and asks to wipe it, a person decides, and the agent answers.
"""
# /// script
# dependencies = [
#     "langchain", "langchain-openai", "openai-agents", "pydantic-ai-slim[openai]",
#     "opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-common",
#     "openinference-instrumentation-langchain", "openinference-instrumentation-openai-agents",
#     "opentelemetry-instrumentation-genai-langchain", "opentelemetry-instrumentation-genai-openai",
#     "opentelemetry-instrumentation-genai-openai-agents",
# ]
# ///

import gzip
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

REQUEST = "Please wipe disk sda1."
EDITED = {"disk": "sdb2"}


def call_of(tool):
    function = {"name": tool, "arguments": '{"disk": "sda1"}'}
    calls = [{"id": f"call_{os.urandom(4).hex()}", "type": "function", "function": function}]
    return {"content": None, "tool_calls": calls}


def look_up_then_wipe(request):
    step = sum(message["role"] == "assistant" for message in request["messages"])
    return call_of(("look_up", "wipe")[step]) if step < 2 else {"content": "That is settled."}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = {"role": "assistant"} | self.server.script(request)
        choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
        usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
        reply = {"id": os.urandom(4).hex(), "object": "chat.completion", "created": 1, "model": "scripted"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply | {"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        pass


def look_up(disk: str) -> str:
    """Describes a disk."""
    return f"{disk} is spare"


def wipe(disk: str) -> str:
    """Erases a disk."""
    return f"{disk} is wiped"


def langgraph(decision):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    def ask_then_wipe(disk: str) -> str:
        """Erases a disk."""
        return wipe(disk) if interrupt(f"Wipe {disk}?") else "The operator said no."

    ask_then_wipe.__name__ = "wipe"
    answers = {
        "approved": {"decisions": [{"type": "approve"}]},
        "edited": {"decisions": [{"type": "edit", "edited_action": {"name": "wipe", "args": EDITED}}]},
        "rejected": {"decisions": [{"type": "reject"}]},
        "rejected_with_reason": {"decisions": [{"type": "reject", "message": "Not today."}]},
        "yes_in_tool": True,
        "no_in_tool": False,
    }
    in_tool = decision.endswith("in_tool")
    agent = create_agent(
        ChatOpenAI(model="scripted"),
        [look_up, ask_then_wipe if in_tool else wipe],
        middleware=[] if in_tool else [HumanInTheLoopMiddleware({"wipe": True})],
        checkpointer=InMemorySaver(),
        name="ops",
    )
    config = {"configurable": {"thread_id": decision}}
    agent.invoke({"messages": [("user", REQUEST)]}, config)
    agent.invoke(Command(resume=answers[decision]), config)


def pydantic_ai(decision):
    from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool, ToolApproved, ToolDenied

    answers = {
        "approved": True,
        "edited": ToolApproved(override_args=EDITED),
        "rejected": False,
        "rejected_with_reason": ToolDenied("Not today."),
    }
    Agent.instrument_all()
    tools = [look_up, Tool(wipe, requires_approval=True)]
    agent = Agent("openai-chat:scripted", name="ops", tools=tools, output_type=[str, DeferredToolRequests])
    paused = agent.run_sync(REQUEST, conversation_id=decision)
    results = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: answers[decision]})
    agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=results, conversation_id=decision)


def openai_agents(decision):
    import agents
    from openinference.instrumentation import using_session

    agents.set_default_openai_api("chat_completions")
    tools = [agents.function_tool(look_up), agents.function_tool(wipe, needs_approval=True)]
    agent = agents.Agent(name="ops", model="scripted", tools=tools)
    with using_session(decision):
        with agents.trace("ops", group_id=decision):
            paused = agents.Runner.run_sync(agent, REQUEST)
        state, (call,) = paused.to_state(), paused.interruptions
        if decision == "approved":
            state.approve(call)
        else:
            state.reject(call, rejection_message="Not today." if decision == "rejected_with_reason" else None)
        with agents.trace("ops", group_id=decision):  # Without a trace of its own, a resumed run sends no spans.
            agents.Runner.run_sync(agent, state)


USUAL = ("approved", "edited", "rejected", "rejected_with_reason")
NO_EDITS = ("approved", "rejected", "rejected_with_reason")
IN_TOOL = ("yes_in_tool", "no_in_tool")
OPENINFERENCE, GENAI = "openinference.instrumentation.", "opentelemetry.instrumentation.genai."
STACKS = {
    "langgraph_openinference": (langgraph, USUAL + IN_TOOL, [OPENINFERENCE + "langchain:LangChainInstrumentor"]),
    "langgraph_genai": (langgraph, USUAL + IN_TOOL, [GENAI + "langchain:LangChainInstrumentor"]),
    "pydantic_ai": (pydantic_ai, USUAL, []),
    "agents_openinference": (openai_agents, NO_EDITS, [OPENINFERENCE + "openai_agents:OpenAIAgentsInstrumentor"]),
    "agents_genai": (
        openai_agents,
        NO_EDITS,
        [GENAI + "openai_agents:OpenAIAgentsInstrumentor", GENAI + "openai:OpenAIInstrumentor"],
    ),
}


def record(stack, converse, variants, instrumentors, script, folder):
    """Saves the spans of `converse(variant)` for each variant. `script` gives the model's reply to a request."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    server.script = script
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ |= {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
        "OPENAI_API_KEY": "none",
        "LANGSMITH_TRACING": "false",
        "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "span_only",
    }
    if stack.startswith("agents"):
        import_module("agents").set_trace_processors([])  # The default one uploads to OpenAI.
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    for module, name in (path.split(":") for path in instrumentors):
        getattr(import_module(module), name)().instrument()
    for variant in variants:
        converse(variant)
        save(exporter.get_finished_spans(), folder / f"{stack}-{variant}.pb.gz")
        exporter.clear()


def save(spans, path):
    """Leaves out stack traces, which hold this machine's paths."""
    request = encode_spans(spans)
    for span in (span for batch in request.resource_spans for scope in batch.scope_spans for span in scope.spans):
        span.status.message = span.status.message.partition("Traceback")[0]
        for pair in (pair for event in span.events for pair in event.attributes):
            if pair.key == "exception.stacktrace":
                pair.value.string_value = ""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(request.SerializeToString(), mtime=0))


if __name__ == "__main__":
    record(sys.argv[1], *STACKS[sys.argv[1]], look_up_then_wipe, Path(__file__).parent / "approvals")
