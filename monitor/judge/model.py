"""One request to a model. This is the only module that imports litellm, and it never retries."""

import asyncio
import functools
import gc
import logging
import os
import re
import threading
import warnings
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from monitor.errors import InputError
from monitor.judge import providers
from monitor.judge.errors import CallError, Scrubber, retry_after
from monitor.judge.prompt import CountTokens, Prompt
from monitor.settings import Settings
from monitor.trajectory import Record

_DEFAULT_WINDOW_TOKENS = 32_000  # Even where the model takes more: one run must not eat the hour's budget.
_UNKNOWN_WINDOW_TOKENS = 8192
_TOKENIZER_MARGIN = 1.15  # We count with cl100k; other tokenizers need more tokens.
_LEAST_TOKEN_RATIO = 0.7  # No tokenizer in use needs fewer tokens than this share of cl100k's, for ASCII text.
_REASONING_TOKENS = 3000
_REASONS = {401: "unauthorized", 402: "unauthorized", 403: "unauthorized", 404: "unknown_model", 429: "rate_limited"}
_REJECTIONS_TO_PAUSE = 3
_SCHEMA_ERROR = re.compile("json_schema|grammar is too large|schema is too complex")
_RETRY_DELAY = re.compile(r"retryDelay\W+([\d.]+)s")  # Google puts it in the body, and sends no Retry-After.

_Result = TypeVar("_Result")


class Usage(Record):
    tokens: int = 0
    dollars: float | None = None  # None when the model has no known price.

    def __add__(self, other: "Usage") -> "Usage":
        priced = [usage.dollars for usage in (self, other) if usage.dollars is not None]
        return Usage(self.tokens + other.tokens, sum(priced) if priced else None)


class ModelRequest(Record):
    prompt: Prompt
    reply_tokens: int


class Completion(Record):
    text: str
    refused: bool
    cut_off: bool
    truncated_to: int | None  # The tokens that the provider read, if it dropped much of the prompt.
    usage: Usage


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="judge-model", daemon=True).start()
    return loop


def on_model_thread(work: Coroutine[Any, Any, _Result]) -> Future[_Result]:
    """Runs on litellm's own thread. Its imports take seconds, and must stall neither the receiver nor an exit."""
    return asyncio.run_coroutine_threadsafe(work, _loop())


@functools.cache
def _litellm() -> Any:
    # Without these litellm loads .env files, and fetches prices, tokenizers and Anthropic's beta headers from the web.
    os.environ |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_OFFLINE_MODE": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    gc.disable()  # The import makes a large heap that lives on, and scanning it would stall every role.
    try:
        import litellm
    finally:
        gc.freeze()
        gc.enable()
    litellm.suppress_debug_info = True
    logging.getLogger("LiteLLM").setLevel(logging.CRITICAL)  # Its lines quote providers' errors, unscrubbed.
    # It builds each provider's coroutine in a thread, and drops it if a timeout or Ctrl-C cancels the call just then.
    warnings.filterwarnings(
        "ignore", r"coroutine '.*(acompletion|async_completion).*' was never awaited", RuntimeWarning
    )
    warnings.filterwarnings("ignore", ".* the `ReadOnly` qualifier", UserWarning)  # pydantic, about litellm's types.
    return litellm


class Model:
    """Without --judge-model it can still write prompts and count their tokens."""

    def __init__(self, settings: Settings, *, scripted: bool = False) -> None:
        self.name, self.scripted = settings.judge_model or "", scripted
        base = settings.judge_api_base
        if base and not base.lower().startswith(("http://", "https://")):
            raise InputError("--judge-api-base must be a URL, such as http://127.0.0.1:8080/v1")
        self.scrub, self._timeout = Scrubber(base), settings.judge_timeout
        self._litellm = _litellm()
        self._tokenizer = self._litellm.encoding
        provider, self._model_info = self._look_up(base) if self.name else ("", {})
        known = self._model_info.get("max_input_tokens") or (
            _UNKNOWN_WINDOW_TOKENS if self.name else _DEFAULT_WINDOW_TOKENS
        )
        self.window: int = settings.judge_context_tokens or min(known, _DEFAULT_WINDOW_TOKENS)
        providers.check_library(provider, self.name)
        self._connection = {"model": self.name, "api_base": base} | providers.options(provider, self.window)
        self._marks_cache = providers.needs_cache_marks(provider, self._model_info)
        self.reply_factor = 1  # Raised once a reply has needed more room, as a reasoning model's under an alias does.
        # A local server wants no key, but OpenAI's client insists on one. The demo's judge never gets a real one.
        if scripted or (base and provider == "openai" and not os.environ.get("OPENAI_API_KEY")):
            self._connection["api_key"] = "none"
        self._unsupported = providers.unwanted_parameters(self.name)
        self._rejections = 0  # Requests in a row that the provider has called bad.

    @classmethod
    async def load(cls, settings: Settings, *, scripted: bool = False) -> "Model":
        async def load() -> Model:
            return cls(settings, scripted=scripted)

        return await asyncio.wrap_future(on_model_thread(load()))

    def request(
        self, write: Callable[[int, CountTokens], Prompt | None], reply_tokens: int, *, window: int, factor: int = 1
    ) -> ModelRequest | None:
        """None if `write` cannot fit its prompt in the window. `factor` multiplies the room for the reply."""
        wanted = (reply_tokens + (_REASONING_TOKENS if self._model_info.get("supports_reasoning") else 0)) * factor
        reply_tokens = min(wanted, window // 2, self._model_info.get("max_output_tokens") or window)
        prompt = write(int((window - reply_tokens) / _TOKENIZER_MARGIN), self._count)
        return ModelRequest(prompt, reply_tokens) if prompt else None

    def at_most(self, request: ModelRequest) -> Usage:
        return self.price(int(request.prompt.tokens * _TOKENIZER_MARGIN), request.reply_tokens)

    def price(self, prompt_tokens: int, reply_tokens: int) -> Usage:
        prices = self._model_info.get("input_cost_per_token") or 0, self._model_info.get("output_cost_per_token") or 0
        dollars = prompt_tokens * prices[0] + reply_tokens * prices[1] if any(prices) else None
        return Usage(prompt_tokens + reply_tokens, dollars)

    async def complete(self, request: ModelRequest) -> Completion:
        """Raises CallError."""
        try:
            async with asyncio.timeout(self._timeout):  # The client's own timeout restarts with every byte.
                return await asyncio.wrap_future(on_model_thread(self._complete(request)))
        except TimeoutError:
            raise CallError("timeout", f"no reply within --judge-timeout ({self._timeout:g} s)") from None

    async def _complete(self, request: ModelRequest) -> Completion:
        schema = {"name": "answer", "strict": True, "schema": request.prompt.schema}
        optional = {"temperature": 0, "response_format": {"type": "json_schema", "json_schema": schema}}
        optional = {name: value for name, value in optional.items() if name not in self._unsupported}
        limit = "max_completion_tokens" if "max_tokens" in self._unsupported else "max_tokens"
        optional[limit] = request.reply_tokens
        prompt = request.prompt
        try:
            response = await self._litellm.acompletion(
                messages=providers.messages(prompt, mark_cache=self._marks_cache),
                timeout=self._timeout,
                max_retries=0,
                drop_params=True,
                **self._connection,
                **optional,
            )
        except Exception as error:
            raise self._classify(error, set(optional) - {"max_completion_tokens"}) from None
        self._rejections = 0
        choice = response.choices[0] if response.choices else self._litellm.Choices()  # Empty, but billed.
        refusal = getattr(choice.message, "refusal", None)
        text = refusal or choice.message.content or ""
        usage = self.price(
            response.usage.prompt_tokens or prompt.tokens, response.usage.completion_tokens or self._count(text)
        )
        if billed := response._hidden_params.get("response_cost"):  # It knows the discounts for cached input.
            usage = Usage(usage.tokens, billed)
        refused = bool(refusal) or choice.finish_reason == "content_filter"
        read = response.usage.prompt_tokens
        truncated_to = read if self._is_truncated(prompt, read) else None
        return Completion(text, refused, choice.finish_reason == "length", truncated_to, usage)

    def _is_truncated(self, prompt: Prompt, read: int) -> bool:
        """Only the ASCII text is counted: for other scripts, tokenizers differ by a factor of three or more."""
        if not 0 < read < prompt.tokens * _LEAST_TOKEN_RATIO:  # 0 means that the provider did not say.
            return False
        ascii_words = (word for word in str(prompt).encode("ascii", "ignore").decode().split(" ") if word)
        return read < self._count(" ".join(ascii_words)) * _LEAST_TOKEN_RATIO

    def _classify(self, error: Exception, optional: set[str]) -> CallError:
        """Goes by the provider's own status where it can. litellm's exception types mislead: it guesses a status from
        an error's words, calls a refused connection a 500, and calls a reply that it cannot parse a connection error.
        """
        litellm, message = self._litellm, str(error).partition("\nTraceback")[0]
        status = getattr(error, "litellm_provider_origin_status", None) or getattr(error, "status_code", 500)
        text = message.lower().replace("apiconnectionerror", "")
        named = {name for name in optional if name in _SCHEMA_ERROR.sub("response_format", text)}
        # "Request too large" is OpenAI's 429 for a call above the account's tokens a minute. No wait helps that.
        if isinstance(error, litellm.ContextWindowExceededError) or status == 413 or "request too large" in text:
            reason = "too_long"
        elif isinstance(error, litellm.ContentPolicyViolationError):
            reason = "refused"
        elif isinstance(error, litellm.Timeout):
            reason = "timeout"
        elif isinstance(error, litellm.AuthenticationError):
            reason = "unauthorized"
        elif status not in (400, 422):
            reason = _REASONS.get(status, "unreachable" if "connect" in text else "server_error")
        elif named:
            self._unsupported |= named
            reason = "unsupported_parameter"
        else:  # Some providers report an account without credit, or a model that they lack, as a bad request.
            self._rejections += 1
            reason = "rejected" if self._rejections < _REJECTIONS_TO_PAUSE else "all_rejected"
        headers = getattr(error, "litellm_response_headers", None) or {}
        delay = _RETRY_DELAY.search(message)
        return CallError(reason, self.scrub(message), retry_after(delay[1] if delay else headers.get("retry-after")))

    def _look_up(self, base: str | None) -> tuple[str, dict[str, Any]]:
        try:
            provider = self._litellm.get_llm_provider(self.name, api_base=base)[1]
        except self._litellm.BadRequestError:
            raise InputError(
                f"the judge model {self.name!r} names no provider that litellm knows. "
                "Write it as PROVIDER/MODEL, such as openai/gpt-4o-mini; any OpenAI-style server is openai/MODEL."
            ) from None
        try:
            return provider, dict(self._litellm.get_model_info(self.name, api_base=base))
        except Exception:  # An unknown model, or a provider that is asked for its facts and is down.
            return provider, {}

    def _count(self, text: str) -> int:
        return len(self._tokenizer.encode_ordinary(text))
