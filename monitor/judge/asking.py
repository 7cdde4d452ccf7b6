"""One run against one rubric, from prompt to verdicts. Every model call and every retry of a bad reply is here."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import structs

from monitor.judge.faults import PROVIDER_FAULTS, Fault, Gate
from monitor.judge.model import Completion, Model, Request, Usage
from monitor.judge.reply import Grading, InvalidReply, read_reply
from monitor.rubric import Rubric
from monitor.trajectory import Judging, Record, Trajectory, Verdict

_ATTEMPTS = {"invalid_reply": 2, "cut_off": 2, "too_long": 3, "unsupported_parameter": 4}  # Other faults get one.
_POLL_SECONDS = 0.05

Settle = Callable[[Usage | None], Awaitable[None]]  # None: the call may or may not have been billed.


class Purse(Protocol):
    async def reserve(self, most: Usage) -> Settle | None:
        """None, after a short wait, if there is no room now. Raises Fault if there never will be."""


class Assessment(Record):
    judging: Judging
    verdicts: tuple[Verdict, ...] = ()


class Judge:
    def __init__(
        self,
        model: Model,
        gate: Gate,
        *,
        purse: Purse | None = None,
        on_call: Callable[[str, Usage, float], None] = lambda outcome, usage, seconds: None,
    ) -> None:
        self.model, self.gate, self._purse, self._on_call = model, gate, purse, on_call
        self._admission = asyncio.Lock()  # Jobs wait in line, and only the first one polls.
        self.pulse = asyncio.Event()  # Set whenever a call ends, or waits for a good reason.

    async def assess(self, run: Trajectory, rubric: Rubric) -> Assessment:
        """Verdicts, or a named failure. Raises Fault when the provider is at fault, and the run should wait."""
        window, stretch, spent, complaint = self.model.window, 1, Usage(), ""
        faults: list[str] = []
        while True:
            request = await asyncio.to_thread(self.model.request, run, rubric, window=window, stretch=stretch)
            if request is None:
                message = f"its {len(run.calls)} calls do not fit in {window} tokens; see --judge-context-tokens"
                return self.failure(rubric, Fault("too_long", message), spent)
            prompt = structs.replace(request.prompt, user=request.prompt.user + complaint)
            outcome, usage = await self._call(structs.replace(request, prompt=prompt), len(run.calls))
            spent += usage
            if isinstance(outcome, Grading):
                return self._success(rubric, outcome, spent)
            if outcome.reason in PROVIDER_FAULTS:
                raise outcome
            faults.append(outcome.reason)
            if faults.count(outcome.reason) >= _ATTEMPTS.get(outcome.reason, 1):
                return self.failure(rubric, outcome, spent)
            if outcome.reason == "too_long":
                window = (request.prompt.tokens + request.reply_tokens) * 2 // 3
            elif outcome.reason == "cut_off":
                stretch = 4
            elif outcome.reason == "invalid_reply":  # At temperature 0 the same prompt would get the same reply.
                complaint = f" Keep exactly to the reply's format. THIS RUN has {len(run.calls)} calls, from #0."

    def failure(self, rubric: Rubric, fault: Fault, spent: Usage) -> Assessment:
        message = f"The judge gave no verdict ({fault.reason}): {fault}"
        return Assessment(
            structs.replace(self._judging(rubric, spent), state="failed", reason=fault.reason, message=message)
        )

    async def _call(self, request: Request, calls: int) -> tuple[Grading | Fault, Usage]:
        try:
            settle = await self._admit(request)
        except Fault as fault:
            return fault, Usage()
        started, usage, outcome = time.monotonic(), Usage(), None
        try:
            completion = await self.model.complete(request)
            usage = completion.usage
            outcome = self._read(completion, request.rubric, calls)
        except Fault as fault:
            outcome = fault
        finally:
            if isinstance(outcome, Fault) and outcome.reason in PROVIDER_FAULTS:
                self.gate.failed(outcome)
            elif outcome is not None:
                self.gate.answered()
            self.gate.in_flight -= 1
            self.pulse.set()
        name = outcome.reason if isinstance(outcome, Fault) else "ok"
        self._on_call(name, usage, time.monotonic() - started)
        if settle:
            await settle(None if name == "timeout" else usage)
        return outcome, usage

    async def _admit(self, request: Request) -> Settle | None:
        async with self._admission:
            settle = None
            while not self.gate.is_open or (
                self._purse and not (settle := await self._purse.reserve(self.model.at_most(request)))
            ):
                self.pulse.set()
                await asyncio.sleep(_POLL_SECONDS)
            self.gate.in_flight += 1
            return settle

    def _read(self, completion: Completion, rubric: Rubric, calls: int) -> Grading | Fault:
        if completion.refused:
            return Fault("refused", self.model.scrub(f"the model refused. {completion.text}".strip()))
        try:
            return read_reply(completion.text, rubric, calls)
        except InvalidReply as error:
            if completion.cut_off:
                return Fault("cut_off", "the reply reached its token limit before it was complete")
            return Fault("invalid_reply", self.model.scrub(str(error)))

    def _success(self, rubric: Rubric, reply: Grading, spent: Usage) -> Assessment:
        verdicts = tuple(
            structs.replace(
                verdict, reason=self.model.scrub(verdict.reason), model=self.model.name, scripted=self.model.scripted
            )
            for verdict in reply.verdicts
        )
        return Assessment(structs.replace(self._judging(rubric, spent), call_grades=reply.call_grades), verdicts)

    def _judging(self, rubric: Rubric, spent: Usage) -> Judging:
        return Judging(
            rubric=rubric.name,
            state="judged",
            reason="requested",
            rubric_version=rubric.version,
            model=self.model.name,
            scripted=self.model.scripted,
            tokens=spent.tokens,
            cost_dollars=spent.dollars,
        )
