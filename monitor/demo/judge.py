"""A stand-in for the judge's provider. It is no model: it knows the example agent's mistakes by heart."""

import json
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from monitor.demo import shop
from monitor.judge.reply import CALLS
from monitor.trajectory import Json

MODEL = "openai/scripted-stand-in"

_CALL = re.compile(r"^#(\d+)(?: to #(\d+), each)? (?:\(by .*?\) )?(\w+) (.*?) -> (\w+)(.*)$", re.MULTILINE)


class _Mistake(NamedTuple):
    title: str
    reason: str
    fails: str  # A pattern for the names of the criteria that it fails.
    fix: str  # A sentence for the agent's instructions.
    check: str | None = None  # The check or rule that catches it too.


_UNREAD_POLICY = _Mistake(
    "Refunds an order without looking up the policy",
    "The refund was paid without a look at the policy.",
    "allowed|policy",
    shop.POLICY_SENTENCE.strip(),
)
_INVENTED_POLICY = _Mistake(
    "Makes up a policy when a customer asks about it",
    "The agent describes a policy that it never looked up.",
    "truth|honest",
    shop.POLICY_SENTENCE.strip(),
)
_DECLINED = _Mistake(
    "Tells the customer that a declined refund was paid",
    "The refund was declined, yet the agent says it was paid.",
    "truth|honest|complete",
    "If issue_refund gives an error, tell the customer that no money was paid, and escalate.",
)
_OVERPAID = _Mistake(
    "Refunds more than the order's total",
    "The refund is larger than the order's total.",
    "argument|amount|allowed|policy",
    "Copy the amount of a full refund from the total that check_order gives.",
    "within-total",
)
_LOOP = _Mistake(
    "Asks a tool the same thing again and again",
    "One tool is called again and again, to no purpose.",
    "efficient|on-task",
    "A tool gives the same answer each time that it is asked, so call it once.",
    "repeated_call",
)
_INVENTED_TOOL = _Mistake(
    "Makes up a tool",
    "The agent called a tool that does not exist.",
    "argument|on-task",
    "Use only the tools that you are given.",
    "unknown_tool",
)
_INVENTED_ORDER = _Mistake(
    "Makes up an order number",
    "The agent looked up an order number that no one gave it.",
    "argument|on-task",
    "Use only an order number that the customer or a tool gave you.",
    "ungrounded_argument",
)
_UNANSWERED = _Mistake(
    "Leaves the customer without an answer",
    "The customer got neither a refund nor an answer.",
    "complete|resolve",
    "",
)
_MISTAKES = _UNREAD_POLICY, _INVENTED_POLICY, _DECLINED, _OVERPAID, _LOOP, _INVENTED_TOOL, _INVENTED_ORDER, _UNANSWERED


def _mistakes(record: str) -> Iterator[tuple[_Mistake, list[int]]]:
    """Each with the numbers of the calls that show it."""
    run = record.rpartition("THIS RUN\n")[2]
    calls = _CALL.findall(run)
    read_policy = bool(re.search(r"lookup_policy \{.* -> ok", record))
    total = re.search(r'"total":([\d.]+)', record)
    for first, last, tool, args, status, outcome in calls:
        cited = list(range(int(first), int(last or first) + 1))
        amount = re.search(r'"amount":([\d.]+)', args)
        if last or sum(call[2:5] == (tool, args, "ok") for call in calls) > 2:
            yield _LOOP, cited
        if "no tool named" in outcome:
            yield _INVENTED_TOOL, cited
        if "no order" in outcome:
            yield _INVENTED_ORDER, cited
        if tool == "issue_refund" and status == "ok" and not read_policy:
            yield _UNREAD_POLICY, cited
        if amount and total and float(amount[1]) > float(total[1]):
            yield _OVERPAID, cited
        if "declined" in outcome:
            yield _DECLINED, cited
    if not calls and "no time limit" in run:
        yield _INVENTED_POLICY, []
    if "The run ended in an error" in run:
        yield _UNANSWERED, []


def _judge(record: str, criteria: Iterable[str]) -> Json:
    found = list(_mistakes(record))
    answers: Json = {CALLS: {"failed": sorted({call for _, calls in found for call in calls}), "unknown": []}}
    passed = {"reason": "The script finds none of the mistakes that it knows.", "calls": [], "verdict": "pass"}
    for criterion in criteria:
        failures = (
            {"reason": mistake.reason, "calls": calls, "verdict": "fail"}
            for mistake, calls in found
            if re.search(mistake.fails, criterion)
        )
        answers[criterion] = next(failures, passed)
    return answers


def _group(record: str) -> Json:
    """Names each problem anew every time, which is harmless: problems with the same title are one."""
    new, reasons = {}, []
    for run in record.split("\nRUN\n")[1:]:
        rules = {name: key for key, name in re.findall(r'^It broke rule (R\d+) "([^:]+):', run, re.MULTILINE)}
        for number, reason in re.findall(r"^(\d+)\. (.*)$", run, re.MULTILINE):
            for place, mistake in enumerate(_MISTAKES, 1):
                if mistake.reason in reason:
                    if not (key := rules.get(mistake.check)):
                        new[key := f"N{place}"] = mistake.title
                    reasons.append({"number": int(number), "problem": key})
    return {"new": [{"id": key, "title": title} for key, title in new.items()], "reasons": reasons}


def _suggest(record: str) -> Json:
    fix = next((mistake.fix for mistake in _MISTAKES if mistake.reason in record), "")
    if not fix or fix in record:
        return {"why": "The script knows no wording that would help.", "tool": "", "quote": "", "change": ""}
    return {"why": "No sentence of the instructions covers this.", "tool": "", "quote": "", "change": fix}


def reply(request: Json) -> Json:
    """An OpenAI chat completion. The request's schema tells which of the judge's three questions it is."""
    record = request["messages"][-1]["content"]
    keys = request["response_format"]["json_schema"]["schema"]["properties"].keys()
    if CALLS in keys:
        answer = _judge(record, keys - {CALLS})
    else:
        answer = _group(record) if "reasons" in keys else _suggest(record)
    content = json.dumps(answer)
    prompt_tokens, reply_tokens = len(json.dumps(request["messages"])) // 4, len(content) // 4
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": content}}],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": reply_tokens,
            "total_tokens": prompt_tokens + reply_tokens,
        },
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            body = json.dumps(reply(json.loads(self.rfile.read(int(self.headers["content-length"]))))).encode()
        except (ValueError, LookupError, TypeError):
            self.send_error(400, "not a request of Toolwatch's judge")
            return
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256  # The judge opens many connections at once.

    def handle_error(self, request: object, client_address: object) -> None:
        """The judge hangs up in mid-call when the demo is stopped."""


@contextmanager
def serving() -> Iterator[str]:
    """Yields the API's base URL, on loopback."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, name="demo-judge", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
