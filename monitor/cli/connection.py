"""How a one-off command reaches the Redis and the history of a deployment."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from monitor import history
from monitor.history import History
from monitor.settings import Settings
from monitor.store.database import Database, outages
from monitor.store.private import redis_url

_Result = TypeVar("_Result")


def with_database(
    settings: Settings, work: Callable[[Database], Awaitable[_Result]], *, create: bool = False
) -> _Result:
    """Uses --redis-url, or else the private Redis in --data-dir, which is started for the while if need be."""

    async def run(url: str) -> _Result:
        database = Database(url, namespace=settings.namespace, password=settings.redis_password)
        try:
            with outages():
                await database.check()
                return await work(database)
        finally:
            await database.close()

    with redis_url(settings, create=create, join=True) as url:
        return asyncio.run(run(url))


def with_history(
    settings: Settings, work: Callable[[Database, History], Awaitable[_Result]], *, create: bool = False
) -> _Result:
    """Like `with_database`, with the history in --database-url or --data-dir."""

    async def run(database: Database) -> _Result:
        async with history.opened(settings, database) as opened:
            return await work(database, opened)

    return with_database(settings, run, create=create)
