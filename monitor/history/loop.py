"""The background work of history, which the `web` role does."""

import asyncio

import structlog

from monitor.history.history import History
from monitor.runtime.loop import repeat

_PURGE_PATIENCE_SECONDS = 6 * 3600  # It rewrites the whole index.


async def run(history: History) -> None:
    url = history.sql.engine.url
    structlog.get_logger().info("history", database=url.set(query={}).render_as_string(hide_password=True))

    async def purge() -> None:
        await history.writer.purge()

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(repeat("history-progress", history.writer.report, pause=0.5))
            group.create_task(repeat("history", history.writer.advance, pause=0.5))
            group.create_task(repeat("history-retention", history.retention.sweep, pause=5))
            # In PostgreSQL a purge locks out every reader, so only the `forget` command does one.
            if url.get_backend_name() == "sqlite":
                group.create_task(repeat("history-purge", purge, pause=1, patience=_PURGE_PATIENCE_SECONDS))
    finally:
        history.close()
