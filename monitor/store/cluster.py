"""Redis Cluster. Every key of a namespace has the same hash tag, so one node holds them all.

A connection therefore only has to find that node. A cluster-aware client would route each command, and would
send those without a key, such as TIME and SCAN, to other nodes.
"""

from contextlib import suppress
from typing import Any

from redis import exceptions
from redis.asyncio import Connection, SSLConnection


class SlotConnection(Connection):
    """Connects to the node that holds `key`, by way of the address given. On a plain Redis, that is the same."""

    def __init__(self, *, key: str, **options: Any) -> None:
        super().__init__(**options)
        self._key, self._given = key, (self.host, self.port)

    async def connect_check_health(self, *args: Any, **options: Any) -> None:
        if self.is_connected:
            return
        self.host, self.port = self._given
        await super().connect_check_health(*args, **options)
        if moved := await self._redirection():
            await self.disconnect()
            self.host, self.port = moved.host or self.host, moved.port
            await super().connect_check_health(*args, **options)

    async def read_response(self, *args: Any, **options: Any) -> Any:
        try:
            return await super().read_response(*args, **options)
        except exceptions.MovedError as moved:
            await self.disconnect()  # After a failover or a resharding. The retry connects anew.
            raise exceptions.ConnectionError(f"the keys have moved to {moved.host}:{moved.port}") from moved

    async def _redirection(self) -> exceptions.MovedError | None:
        await self.send_command("EXISTS", self._key)
        with suppress(exceptions.ResponseError):  # The caller's own command will meet any other refusal.
            try:
                await super().read_response()
            except exceptions.MovedError as moved:
                return moved
        return None


class SslSlotConnection(SlotConnection, SSLConnection):
    pass
