"""Calls that are not plain function calls, as each provider writes them."""

from typing import NamedTuple

from tests.support.spans import Trace


class Exchange(NamedTuple):
    offered: object
    messages: list  # What the model returns.
    call: tuple  # Tool, arguments, result and status.

    def trace(self):
        trace = Trace()
        more = {"gen_ai.output.messages": self.messages, "gen_ai.tool.definitions": [self.offered]}
        trace.chat(trace.agent(), [QUESTION], more=more)
        return trace

    def run_file(self):
        return {"tools": [self.offered], "messages": [QUESTION, *self.messages]}


QUESTION = {"role": "user", "content": "Is Dune in print?"}
QUERY, CODE = {"query": "Dune"}, {"code": "print(2)"}
FOUND = [{"title": "Dune"}]
MCP_CALL = {"type": "mcp_call", "id": "m1", "server_label": "desk", "name": "find", "arguments": '{"query": "Dune"}'}
OBJECT = {"type": "object"}


def item(kind, **fields):
    return {"type": kind, "id": "i1", "status": "completed", **fields}


def blocks(*content):
    return [{"role": "assistant", "content": list(content)}]


def parts(*content, role="assistant"):
    return [{"role": role, "parts": list(content)}]


HOSTED = {
    "responses web search": Exchange(
        {"type": "web_search_preview"},
        [item("web_search_call", action=QUERY)],
        ("web_search_preview", QUERY, None, "ok"),
    ),
    "responses file search": Exchange(
        {"type": "file_search", "vector_store_ids": ["v1"]},
        [item("file_search_call", queries=["Dune"], results=FOUND)],
        ("file_search", {"queries": ["Dune"]}, FOUND, "ok"),
    ),
    "responses code interpreter": Exchange(
        {"type": "code_interpreter", "container": {"type": "auto"}},
        [item("code_interpreter_call", **CODE, container_id="k", outputs=[{"logs": "2"}], status="failed")],
        ("code_interpreter", CODE, [{"logs": "2"}], "error"),
    ),
    "responses computer use": Exchange(
        {"type": "computer_use_preview"},
        [
            item("computer_call", call_id="c1", action={"type": "screenshot"}),
            {"type": "computer_call_output", "call_id": "c1", "output": {"image_url": "data:"}},
        ],
        ("computer_use_preview", {"type": "screenshot"}, None, "ok"),
    ),
    "responses mcp": Exchange(
        {"type": "mcp", "server_label": "desk"}, [MCP_CALL | {"output": "yes"}], ("find", QUERY, "yes", "ok")
    ),
    "responses mcp error": Exchange(
        {"type": "mcp", "server_label": "desk"}, [MCP_CALL | {"error": "down"}], ("find", QUERY, "down", "error")
    ),
    "responses custom tool": Exchange(
        {"type": "custom", "name": "sql"},
        [
            item("custom_tool_call", call_id="c1", name="sql", input="SELECT 1"),
            {"type": "custom_tool_call_output", "call_id": "c1", "output": "one"},
        ],
        ("sql", {"input": "SELECT 1"}, "one", "ok"),
    ),
    "responses namespace": Exchange(
        {"type": "namespace", "name": "desk", "tools": [{"type": "function", "name": "find", "parameters": OBJECT}]},
        [
            item("function_call", call_id="c1", namespace="desk", name="find", arguments='{"query": "Dune"}'),
            {"type": "function_call_output", "call_id": "c1", "output": "yes"},
        ],
        ("find", QUERY, "yes", "ok"),
    ),
    "chat custom tool": Exchange(
        {"type": "custom", "custom": {"name": "sql"}},
        [
            {
                "role": "assistant",
                "tool_calls": [{"id": "c1", "type": "custom", "custom": {"name": "sql", "input": "1+"}}],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "one"},
        ],
        ("sql", {"input": "1+"}, "one", "ok"),
    ),
    "anthropic web search": Exchange(
        {"type": "web_search_20250305", "name": "web_search"},
        blocks(
            {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": QUERY},
            {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [{"encrypted_content": "AAAA"}]},
        ),
        ("web_search", QUERY, [{"encrypted_content": "[encrypted]"}], "ok"),
    ),
    "anthropic code execution error": Exchange(
        {"type": "code_execution_20250825", "name": "code_execution"},
        blocks(
            {"type": "server_tool_use", "id": "s1", "name": "bash_code_execution", "input": CODE},
            {"type": "bash_code_execution_tool_result", "tool_use_id": "s1", "content": {"error_code": "unavailable"}},
        ),
        ("code_execution", CODE, {"error_code": "unavailable"}, "error"),
    ),
    "anthropic mcp": Exchange(
        {"type": "mcp_toolset", "mcp_server_name": "desk"},
        blocks(
            {"type": "mcp_tool_use", "id": "s1", "name": "find", "server_name": "desk", "input": QUERY},
            {"type": "mcp_tool_result", "tool_use_id": "s1", "content": [{"type": "text", "text": "yes"}]},
        ),
        ("find", QUERY, "yes", "ok"),
    ),
    "gemini code execution": Exchange(
        {"codeExecution": {}},
        parts(
            {"executableCode": CODE}, {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "2"}}, role="model"
        ),
        ("code_execution", CODE, "2", "ok"),
    ),
    "gemini search": Exchange(
        {"google_search": {}},
        parts(
            {"tool_call": {"id": "g1", "tool_type": "GOOGLE_SEARCH_WEB", "args": QUERY}},
            {"tool_response": {"id": "g1", "tool_type": "GOOGLE_SEARCH_WEB", "response": FOUND[0]}},
            role="model",
        ),
        ("google_search", QUERY, FOUND[0], "ok"),
    ),
    "bedrock system tool": Exchange(
        {"systemTool": {"name": "nova_grounding"}},
        blocks(
            {"toolUse": {"toolUseId": "b1", "name": "nova_grounding", "type": "server_tool_use", "input": QUERY}},
            {"toolResult": {"toolUseId": "b1", "status": "error", "content": [{"text": "down"}]}},
        ),
        ("nova_grounding", QUERY, "down", "error"),
    ),
    "genai server tool": Exchange(
        {"type": "web_search", "name": "web_search"},
        parts(
            {"type": "server_tool_call", "id": "s1", "name": "web_search", "server_tool_call": {"type": "w", **QUERY}},
            {"type": "server_tool_call_response", "id": "s1", "server_tool_call_response": {"type": "w", "hits": 1}},
        ),
        ("web_search", QUERY, {"hits": 1}, "ok"),
    ),
}
