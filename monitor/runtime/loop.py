"""Runs a role's background work in a loop that survives outages and bugs, and fails /healthz if it hangs."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog
from prometheus_client import Counter

from monitor.errors import InputError, Unavailable
from monitor.store.database import outages

_log = structlog.get_logger()
_FAILURES = Counter("toolwatch_loop_failures", "Passes of a background loop that failed.", ["loop", "reason"])
_RETRY_SECONDS = 1

_deadlines: dict[str, float] = {}


def stuck_loops() -> list[str]:
    return [name for name, deadline in _deadlines.items() if time.monotonic() > deadline]


async def repeat(name: str, work: Callable[[], Awaitable[object]], *, pause: float, patience: float = 300) -> None:
    """Runs `work` until cancelled: again at once if it returns something true, else after `pause` seconds.

    A pass that takes over `patience` seconds fails /healthz. An outage of Redis does not. An `InputError`
    ends the process.
    """
    failing = None
    for reason in ("redis_down", "redis_full", "bug"):
        _FAILURES.labels(name, reason)
    try:
        while True:
            _deadlines[name] = time.monotonic() + patience + pause
            try:
                with outages():
                    wait = 0 if await work() else pause
            except InputError:
                raise
            except Exception as error:
                reason = error.reason if isinstance(error, Unavailable) else "bug"
                _FAILURES.labels(name, reason).inc()
                if reason != failing:
                    _log.error("paused", loop=name, **({"exc_info": error} if reason == "bug" else {"why": str(error)}))
                failing, wait = reason, _RETRY_SECONDS
            else:
                if failing:
                    _log.info("resumed", loop=name)
                failing = None
            # Before Python 3.12, the `wait_for` in redis-py can swallow a cancellation.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError
            await asyncio.sleep(wait)
    finally:
        _deadlines.pop(name, None)
