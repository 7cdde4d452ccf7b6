"""Puts a question to a model, within the budget, and asks again where a second try can help."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec import structs

from monitor.judge.errors import PROVIDER_ERRORS, CallError, CircuitBreaker
from monitor.judge.model import Completion, Model, ModelRequest, Usage
from monitor.judge.prompt import CountTokens, Prompt
from monitor.judge.reply import InvalidReply

_ATTEMPTS = {"invalid_reply": 2, "cut_off": 2, "too_long": 3, "unsupported_parameter": 4}  # Other errors get one.
_POLL_SECONDS = 0.05

_Answer = TypeVar("_Answer")
# Takes what a call was billed, or None if that is not known.
Settle = Callable[[Usage | None], Awaitable[None]]
# Takes the most that a call may cost. Gives None if the budget has no room now, and raises CallError if it never will.
Reserve = Callable[[Usage], Awaitable[Settle | None]]


@dataclass(frozen=True, kw_only=True)
class ModelQuestion(Generic[_Answer]):
    write: Callable[[int, CountTokens], Prompt | None]  # A prompt of at most that many tokens, if one is possible.
    read: Callable[[str], _Answer]  # Raises InvalidReply.
    reply_tokens: int  # The longest reply to expect, without any reasoning.
    reminder: str = ""  # Added to the prompt after an invalid reply.


class ModelClient:
    def __init__(
        self,
        model: Model,
        concurrency: int = 1,
        *,
        reserve: Reserve | None = None,
        on_call: Callable[[str, Usage, float], None] = lambda outcome, usage, seconds: None,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_progress` is called when a call ends, and while one waits for the budget or the provider."""
        self.model, self.breaker = model, CircuitBreaker(concurrency)
        self._reserve, self._on_call, self._on_progress = reserve, on_call, on_progress
        self._admission = asyncio.Lock()  # Waiting calls queue here, so that only the first polls the budget.

    async def ask(self, question: ModelQuestion[_Answer]) -> tuple[_Answer | CallError, Usage]:
        """The answer, or the error that ended the last try, and what all the tries cost.

        Raises CallError if the provider is failing, so that the caller can ask again later.
        """
        model, spent, reminder = self.model, Usage(), ""
        window, factor = model.window, model.reply_factor
        errors: list[str] = []
        while True:
            request = await asyncio.to_thread(
                model.request, question.write, question.reply_tokens, window=window, factor=factor
            )
            if request is None:
                message = f"even the shortest prompt does not fit in {window} tokens; see --judge-context-tokens"
                return CallError("too_long", message), spent
            prompt = structs.replace(request.prompt, user=request.prompt.user + reminder)
            outcome, usage = await self._call(structs.replace(request, prompt=prompt), question)
            spent += usage
            if not isinstance(outcome, CallError):
                model.reply_factor = max(model.reply_factor, factor)
                return outcome, spent
            if outcome.reason in PROVIDER_ERRORS:
                raise outcome
            errors.append(outcome.reason)
            if errors.count(outcome.reason) >= _ATTEMPTS.get(outcome.reason, 1):
                return outcome, spent
            if outcome.reason == "too_long":
                window = (request.prompt.tokens + request.reply_tokens) * 2 // 3
            elif outcome.reason == "cut_off":
                factor *= 4
            elif outcome.reason == "invalid_reply":  # At temperature 0 the same prompt would get the same reply.
                reminder = f" Keep exactly to the reply's format. {question.reminder}".rstrip()

    async def _call(self, request: ModelRequest, question: ModelQuestion[_Answer]) -> tuple[_Answer | CallError, Usage]:
        try:
            settle = await self._admit(request)
        except CallError as error:
            return error, Usage()
        started, usage = time.monotonic(), Usage()
        try:
            completion = await self.model.complete(request)
            usage = completion.usage
            outcome = self._read(completion, request, question)
            self.breaker.answered()
        except CallError as error:
            outcome = error
            if error.reason in PROVIDER_ERRORS:
                self.breaker.failed(error)
            else:
                self.breaker.answered()
        finally:
            self.breaker.in_flight -= 1
            self._on_progress()
        name = outcome.reason if isinstance(outcome, CallError) else "ok"
        self._on_call(name, usage, time.monotonic() - started)
        if settle:
            await settle(None if name == "timeout" else usage)
        return outcome, usage

    async def _admit(self, request: ModelRequest) -> Settle | None:
        """Waits until the circuit breaker and the budget both allow the call."""
        async with self._admission:
            settle = None
            while not self.breaker.allows_call or (
                self._reserve and not (settle := await self._reserve(self.model.at_most(request)))
            ):
                self._on_progress()
                await asyncio.sleep(_POLL_SECONDS)
            self.breaker.in_flight += 1
            return settle

    def _read(
        self, completion: Completion, request: ModelRequest, question: ModelQuestion[_Answer]
    ) -> _Answer | CallError:
        if read := completion.truncated_to:
            return CallError(
                "prompt_truncated",
                f"the provider read only {read} of about {request.prompt.tokens} tokens. Raise the server's context "
                f"length (for Ollama, OLLAMA_CONTEXT_LENGTH), or set --judge-context-tokens {read}",
            )
        if completion.refused:
            return CallError("refused", self.model.scrub(f"the model refused. {completion.text}".strip()))
        try:
            return question.read(completion.text)
        except InvalidReply as error:
            if completion.cut_off:
                return CallError("cut_off", "the reply reached its token limit before it was complete")
            return CallError("invalid_reply", self.model.scrub(str(error)))
