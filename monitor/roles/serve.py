"""Starts the chosen roles in one event loop. Each is imported only if chosen, which keeps a sidecar small."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import structlog
import uvloop
from starlette.types import ASGIApp

from monitor.errors import InputError, Unavailable
from monitor.otlp.intake import Intake
from monitor.roles import listen, ops
from monitor.runtime.loop import repeat
from monitor.settings import ROLES, Settings
from monitor.store.database import Database, outages
from monitor.store.private import redis_url

_log = structlog.get_logger()
_DRAIN_SECONDS = 4.5

_Job = Callable[[], Coroutine[Any, Any, None]]


def serve(settings: Settings, *, scripted_judge: bool = False, on_ready: Callable[[], None] | None = None) -> None:
    """Runs until SIGTERM or SIGINT."""
    if not settings.roles or set(settings.roles) - set(ROLES):
        raise InputError(f"--roles is {','.join(settings.roles)!r}; use one or more of {','.join(ROLES)}")
    # Large requests are parsed in a thread. A short time slice keeps it from delaying other senders and probes.
    sys.setswitchinterval(0.001)
    with redis_url(settings, create=True) as url:
        try:
            uvloop.run(_serve(settings, url, scripted_judge, on_ready))
        except* InputError as errors:
            raise _first(errors) from None
        except* ModuleNotFoundError as errors:
            raise InputError(f"{_first(errors)}; the sidecar's image runs only --roles receive") from None
    _log.info("stopped")


async def _serve(settings: Settings, url: str, scripted_judge: bool, on_ready: Callable[[], None] | None) -> None:
    database = Database(url, namespace=settings.namespace, password=settings.redis_password)
    jobs, pages = _central_roles(settings, database, scripted_judge) if settings.roles != ("receive",) else ([], None)
    if jobs:  # A sidecar must start whatever state Redis is in. Each of its writes checks the stored format.
        with suppress(Unavailable), outages():
            await database.check()
            if warning := await database.eviction_warning():
                _log.warning("Redis may evict keys", why=warning)
    stop, addresses = _stop_signal(), {}
    async with AsyncExitStack() as stack:
        stack.push_async_callback(database.close)
        group = await stack.enter_async_context(asyncio.TaskGroup())
        for job in jobs:
            stack.callback(group.create_task(job()).cancel)
        if "receive" in settings.roles:
            from monitor.roles.receive import Receiver

            intake = Intake(Receiver(settings, database).accept, settings.otlp_token)
            addresses["otlp_grpc"], addresses["otlp_http"] = await stack.enter_async_context(
                listen.otlp(intake, settings)
            )
        web = listen.asgi(ops.create_app(pages), settings.web_address, settings.web_port, "--web-port")
        addresses["web"] = await stack.enter_async_context(web)
        gc.freeze()  # Imported modules are never freed, so the garbage collector need not scan them.
        _log.info("ready", roles=",".join(settings.roles), **addresses)
        if on_ready:
            on_ready()
        await stop.wait()


def _central_roles(settings: Settings, database: Database, scripted_judge: bool) -> tuple[list[_Job], ASGIApp | None]:
    from monitor.runtime.rubrics import LiveRubrics

    rubrics, pages = LiveRubrics(settings.rubrics), None
    jobs: list[_Job] = [rubrics.watch, partial(repeat, "format", database.check, pause=5)]
    if "web" in settings.roles:
        from monitor import web
        from monitor.feedback.delivery import Delivery
        from monitor.history import History
        from monitor.history import loop as history_loop
        from monitor.review import reopened

        web.check_access(settings)
        history = History(settings, database)
        pages = web.create_app(settings, database, history, rubrics)
        jobs.append(partial(history_loop.run, history))
        jobs.append(partial(repeat, "problems", partial(reopened.publish, settings, database, history), pause=10))
        jobs.append(partial(repeat, "feedback", Delivery(settings, database, history, rubrics).deliver_due, pause=0.5))
    if "evaluate" in settings.roles:
        from monitor.roles import evaluate

        jobs.append(partial(evaluate.run, settings, database, rubrics))
    if "judge" in settings.roles:
        from monitor.judge.live import loop as judge

        jobs.append(partial(judge.run, settings, database, rubrics, scripted=scripted_judge))
    return jobs, pages


def _stop_signal() -> asyncio.Event:
    stop = asyncio.Event()

    def begin_to_drain() -> None:
        _log.info("stopping")
        stop.set()
        # A busy thread cannot be cancelled. All acknowledged work is in Redis, so leaving is safe.
        deadline = threading.Timer(_DRAIN_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, begin_to_drain)
    return stop


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
