"""A scripted LLM provider on loopback, for litellm to call: OpenAI, Anthropic, Gemini, Bedrock or Ollama."""

import json
import re
import threading
import time
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import free_port

MODEL = "openai/gpt-4o-mini"


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    at: float

    @property
    def text(self):
        """The system and user messages."""
        keys = "system", "system_instruction", "messages", "contents", "prompt"
        return "\n".join(_words(self.body[key], "\n" if key == "messages" else "") for key in keys if key in self.body)

    @property
    def tokens(self):
        return len(self.text) // 4

    @property
    def criteria(self):
        questions = self.text.split("QUESTIONS (yes means pass)\n")[1].split("\n\n")[0]
        return [line.split(":")[0] for line in questions.splitlines()]

    @property
    def reasons(self):
        """Of a request to group them, by number."""
        return {
            int(number): json.loads(text) for number, text in re.findall(r"^(\d+)\. .*? failed: (.*)", self.text, re.M)
        }


def _words(content, between=""):
    if isinstance(content, list):
        return between.join(map(_words, content))
    return (
        content
        if isinstance(content, str)
        else "".join(_words(content.get(k, "")) for k in ("content", "parts", "text"))
    )


@dataclass
class Says:
    text: str | None
    finish_reason: str = "stop"
    refusal: str | None = None
    tokens: tuple[int, int] | None = None  # Read and written. Default: 1,000 (more for a long prompt) and 100.
    cached: int = 0  # Read from the cache, which Anthropic and Bedrock count apart.
    model: str | None = None  # What is behind an alias.
    headers: dict = field(default_factory=dict)


@dataclass
class Fails:
    status: int
    message: str = "The provider failed."
    headers: dict = field(default_factory=dict)
    type: str = "error"


@dataclass
class Sends:
    """This very body."""

    body: bytes
    content_type: str = "application/json"
    status: int = 200


def verdicts(request, fail=(), *, calls=(), reason="Scripted.", **says):
    """Passes every criterion but those in `fail`, which rest on `calls`; those calls fail too."""
    answers = {
        name: {
            "reason": reason,
            "calls": list(calls) if name in fail else [],
            "verdict": "fail" if name in fail else "pass",
        }
        for name in request.criteria
    }
    return Says(json.dumps(answers | {"_calls": {"failed": list(calls), "unknown": []}}), **says)


def groups(request):
    """Makes a problem of each reason, with the reason as its title."""
    known = {json.loads(title): key for key, title in re.findall(r'^(P\d+) (".*)', request.text, re.M)}
    new = {text: f"N{number}" for number, text in request.reasons.items() if text not in known}
    placed = [{"number": number, "problem": (known | new)[text]} for number, text in request.reasons.items()]
    return Says(json.dumps({"new": [{"id": key, "title": text} for text, key in new.items()], "reasons": placed}))


class Provider:
    """`script` turns a Request into Says, Fails or Sends, and may be swapped at any time.

    Requests to group verdicts go to `grouping_script`, and are kept apart in `grouping_requests`.
    """

    def __init__(self, script=verdicts):
        self.script, self.requests, self.port = script, [], free_port()
        self.grouping_script, self.grouping_requests = groups, []
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.flags = ["--judge-model", MODEL, "--judge-api-base", self.url]

    def start(self):
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.provider = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def kill(self):
        """Refuses connections until it is started again."""
        self._server.provider = None
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """A caller that has hung up is no error here."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        if (provider := self.server.provider) is None:
            self.close_connection = True
            return
        content = self.rfile.read(int(self.headers["content-length"]))
        if fixed := _PRELIMINARIES.get(self.path):
            self._send(200, json.dumps(fixed).encode(), {})
            return
        body = json.loads(content)
        request = Request(
            self.path, {name.lower(): value for name, value in self.headers.items()}, body, time.monotonic()
        )
        is_grouping = "Sort the numbered reasons." in request.text
        (provider.grouping_requests if is_grouping else provider.requests).append(request)
        reply = (provider.grouping_script if is_grouping else provider.script)(request)
        if isinstance(reply, Fails):
            error = {"error": {"message": reply.message, "type": reply.type}}
            self._send(reply.status, json.dumps(error).encode(), reply.headers)
        elif isinstance(reply, Sends):
            self._send(reply.status, reply.body, {"content-type": reply.content_type})
        else:
            style = next((style for mark, style in _STYLES.items() if mark in self.path), _openai)
            reply = replace(reply, tokens=reply.tokens or (1000 if request.tokens < 1500 else request.tokens, 100))
            self._send(200, json.dumps(style(body, reply)).encode(), reply.headers)

    def log_message(self, *_):
        pass

    def _send(self, status, content, headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)


def _openai(body, says):
    message = {"role": "assistant", "content": says.text, "refusal": says.refusal}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": says.model or body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": says.finish_reason}],
        "usage": {
            "prompt_tokens": says.tokens[0],
            "completion_tokens": says.tokens[1],
            "total_tokens": sum(says.tokens),
        },
    }


def _anthropic(body, says):
    """A schema comes as a forced tool, or as an output format."""
    content = {"type": "text", "text": says.text}
    if "tools" in body:
        content = {
            "type": "tool_use",
            "id": "toolu_1",
            "name": body["tools"][0]["name"],
            "input": json.loads(says.text),
        }
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": [content],
        "stop_reason": "tool_use" if "tools" in body else "end_turn",
        "usage": {
            "input_tokens": says.tokens[0],
            "output_tokens": says.tokens[1],
            "cache_read_input_tokens": says.cached,
        },
    }


def _gemini(body, says):
    read, written = says.tokens
    return {
        "candidates": [{"content": {"role": "model", "parts": [{"text": says.text}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": read, "candidatesTokenCount": written, "totalTokenCount": read + written},
    }


def _bedrock(body, says):
    content, (read, written) = {"text": says.text}, says.tokens
    if tools := body.get("toolConfig", {}).get("tools"):
        content = {"toolUse": {"toolUseId": "t1", "name": tools[0]["toolSpec"]["name"], "input": json.loads(says.text)}}
    usage = {"inputTokens": read, "outputTokens": written, "cacheReadInputTokens": says.cached}
    return {
        "output": {"message": {"role": "assistant", "content": [content]}},
        "stopReason": "tool_use" if tools else "end_turn",
        "usage": usage | {"totalTokens": sum(usage.values())},
    }


def _ollama(body, says):
    text = {"response": says.text} if "prompt" in body else {"message": {"role": "assistant", "content": says.text}}
    return text | {
        "model": body["model"],
        "done": True,
        "prompt_eval_count": says.tokens[0],
        "eval_count": says.tokens[1],
    }


_STYLES = {"/messages": _anthropic, ":generateContent": _gemini, "/converse": _bedrock, "/api/": _ollama}
# Google's sign-in, and Ollama's facts about a model.
_PRELIMINARIES = {
    "/v1/token": {"access_token": "signed-in", "expires_in": 3600},
    "/api/show": {"template": "", "model_info": {"qwen3.context_length": 40960}},
}
