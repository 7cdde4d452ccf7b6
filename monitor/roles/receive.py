"""The `receive` role: a request is answered with success only once Redis has it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import structlog
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from monitor import dialects
from monitor.dialects import fixes
from monitor.errors import Unavailable
from monitor.feedback import events, inbox
from monitor.metrics.receive import DROPPED, RECEIVED
from monitor.otlp import decode, parcels
from monitor.settings import Settings
from monitor.store.database import Database, outages
from monitor.store.spool import Spool

_log = structlog.get_logger()
_INLINE_BYTES = 64 * 1024  # Parsing a smaller request costs less than handing it to a thread.
_BAD_IDS = "lack a valid trace id (16 bytes) or span id (8 bytes)"
_INBOX_FULL = f"are evaluation events beyond the {inbox.MOST_WAITING:,} that may wait for their runs"


class Receiver:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database, self._spool, self._inbox = database, Spool(database, settings), inbox.Inbox(database)
        self._link_keys = dialects.link_keys(dialects.Reading.of(settings))
        # One thread, so that one parsed request is in memory at a time and the probes stay quick.
        self._parser = ThreadPoolExecutor(1, "parse")
        self._refusing: str | None = None
        self._has_seen_spans = False

    async def accept(self, parse: Callable[[], decode.ExportRequest], size: int) -> tuple[int, str]:
        """Returns how many records were rejected for good, and why."""

        def pack() -> tuple[parcels.PackedRequest, bool]:
            request = parse()
            return parcels.pack(request, self._link_keys), isinstance(request, ExportLogsServiceRequest)

        inline = size <= _INLINE_BYTES
        packed, is_logs = pack() if inline else await asyncio.wrap_future(self._parser.submit(pack))
        if packed.parcels:
            await self._spool_all(packed)
        refused = await self._keep_feedback(packed) if packed.evaluations else []
        RECEIVED.labels("log" if is_logs else "agent").inc(packed.agent_records)
        RECEIVED.labels("other_log" if is_logs else "other").inc(packed.other_records)
        if packed.invalid_records:
            DROPPED.labels("invalid_id").inc(packed.invalid_records)
        if packed.parcels and not self._has_seen_spans:
            self._log_first_spans(packed)
        causes = [(packed.invalid_records, _BAD_IDS), *refused]
        # A span is kept whatever becomes of its events, so those are only a warning.
        rejected = packed.invalid_records + sum(count for count, _ in refused if is_logs)
        return rejected, "; ".join(f"{count} {why}" for count, why in causes if count)

    async def _keep_feedback(self, packed: parcels.PackedRequest) -> list[tuple[int, str]]:
        """Returns how many evaluation events were refused, for each cause."""
        read = [events.read(record, service) for record, service in packed.evaluations if not events.is_own(record)]
        valid = [submission for submission in read if submission]
        with outages():
            no_room = await self._inbox.add(valid, await self._database.now()) if valid else 0
        inbox.DROPPED.labels("invalid").inc(len(read) - len(valid))
        return [(len(read) - len(valid), events.INVALID), (no_room, _INBOX_FULL)]

    async def _spool_all(self, packed: parcels.PackedRequest) -> None:
        try:
            with outages():
                left_out = await self._spool.add(packed.parcels)
        except Unavailable as error:
            if self._refusing != error.reason:
                _log.error("refusing requests; senders will retry", why=str(error))
            self._refusing = error.reason
            raise
        if self._refusing:
            _log.info("accepting requests again")
            self._refusing = None
        if left_out:
            DROPPED.labels("no_room_for_links").inc(len(left_out))

    def _log_first_spans(self, packed: parcels.PackedRequest) -> None:
        self._has_seen_spans = True
        if packed.agent_records:
            _log.info("receiving agent spans")
        else:
            _log.warning("spans arrive, but so far with no agent activity", fix=fixes.NO_ACTIVITY)
