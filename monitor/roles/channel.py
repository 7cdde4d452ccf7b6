"""How `serve` and its worker process talk: pickled messages over a socket, each after its length."""

import asyncio
import io
import pickle
import socket
from typing import Any

from monitor import codec
from monitor.trajectory import Trajectory


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls, end: socket.socket) -> "Channel":
        return cls(*await asyncio.open_unix_connection(sock=end, limit=2**22))

    async def send(self, message: object) -> None:
        _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(message)
        data = buffer.getvalue()
        self._writer.writelines((len(data).to_bytes(8), data))
        await self._writer.drain()

    async def receive(self) -> Any:
        length = int.from_bytes(await self._reader.readexactly(8))
        return pickle.loads(await self._reader.readexactly(length))

    def close(self) -> None:
        self._writer.close()


class _Pickler(pickle.Pickler):
    """Sends a run as JSON, which is three times as fast. Runs share their prompt, so pickle sends that only once."""

    def reducer_override(self, value: object) -> Any:
        return (codec.join, codec.split(value)) if isinstance(value, Trajectory) else NotImplemented
