"""What can go wrong in a model call, and the circuit breaker that holds calls back from a failing provider."""

import email.utils
import math
import os
import re
import time
from collections.abc import Callable
from urllib.parse import urlsplit

# Errors that any other call would meet too, so a single one pauses judging.
_REFUSALS = ("unauthorized", "unknown_model", "rate_limited", "all_rejected")
# The provider is failing. The job waits until it recovers.
PROVIDER_ERRORS = (*_REFUSALS, "unreachable", "timeout", "server_error")
# Something is wrong with one request or its reply. The job is tried a limited number of times.
REQUEST_ERRORS = (
    "invalid_reply",
    "refused",
    "cut_off",
    "too_long",
    "prompt_truncated",
    "rejected",
    "unsupported_parameter",
)

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_QUOTED_KEY = re.compile(r"\bsk-[\w*.-]{8,}")  # Providers quote a wrong key, in part.
_SHORTEST_SECRET, _LONGEST_TEXT = 8, 600

_FAILURES_TO_PAUSE = 3
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _LONGEST_RETRY_AFTER_SECONDS = 0.5, 15, 600


class CallError(Exception):
    def __init__(self, reason: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.reason, self.retry_after = reason, retry_after


class Scrubber:
    """Makes a provider's words safe to keep: short, and free of the environment's secrets."""

    def __init__(self, api_base: str | None) -> None:
        secrets = [value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)]
        secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
        self._secrets = sorted(filter(None, [*secrets, urlsplit(api_base or "").password]), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "<secret>")
        text = _QUOTED_KEY.sub("<secret>", text).encode(errors="replace").decode()
        return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def retry_after(header: str | None) -> float | None:
    """Retry-After is a number of seconds or a date."""
    if header is None:
        return None
    try:
        seconds = float(header)
    except ValueError:
        date = email.utils.parsedate_tz(header)
        seconds = email.utils.mktime_tz(date) - time.time() if date else math.nan
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER_SECONDS) if math.isfinite(seconds) else None


class CircuitBreaker:
    """Bounds the calls in flight. While the provider fails, it lets one call through after each pause."""

    def __init__(self, concurrency: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._concurrency, self._clock = concurrency, clock
        self._limit = float(concurrency)  # Halved by a rate limit, and raised again by each answer.
        self._failures, self._paused_until = 0, -math.inf
        self.in_flight = 0
        self.pauses = 0  # Since the provider last answered.
        self.paused_by: CallError | None = None

    @property
    def allows_call(self) -> bool:
        return self._clock() >= self._paused_until and self.in_flight < (1 if self.paused_by else int(self._limit))

    def answered(self) -> None:
        self._failures = 0
        self._limit = min(self._limit + 0.5, self._concurrency)
        if self._clock() >= self._paused_until:  # A call that was already under way does not end a pause.
            self.pauses, self.paused_by = 0, None

    def failed(self, error: CallError) -> None:
        self._failures += 1
        now, asked = self._clock(), error.retry_after
        if now < self._paused_until:  # This call was in flight when the pause began, so it adds no pause.
            self._paused_until = max(self._paused_until, now + (asked or 0))
        elif asked is not None or error.reason in _REFUSALS or self._failures >= _FAILURES_TO_PAUSE:
            backoff = min(_FIRST_PAUSE_SECONDS * 2 ** min(self.pauses, 10), _LONGEST_PAUSE_SECONDS)
            self._paused_until = now + max(asked or 0, backoff)
            self.pauses, self.paused_by = self.pauses + 1, error
            if error.reason == "rate_limited":
                self._limit = max(1, min(self._limit, self.in_flight) / 2)
