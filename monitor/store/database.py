"""The connection to Redis: key names, the clock, the stored format, and what counts as an outage."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import blake2b
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from redis import exceptions
from redis.asyncio import ConnectionPool, Redis, Sentinel
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from monitor.errors import InputError, Unavailable
from monitor.store import transaction
from monitor.store.cluster import SlotConnection, SslSlotConnection
from monitor.store.transaction import FORMAT, OLDEST_WRITER

_OLDEST_REDIS = 7
_TIMEOUT_SECONDS = 4  # Well inside the 10 s for which SDKs retry. A blocking read must be shorter.
_PASSING_ERRORS = (
    exceptions.NoPermissionError,
    exceptions.ClusterDownError,
    exceptions.AskError,  # This and the next come while a cluster moves our slot.
    exceptions.TryAgainError,
)
_PASSING_REPLIES = (
    *("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED", "NEWER_FORMAT", "Can't run script with write flag"),
    *("The user executing the script", "ACL failure in script"),
)


@contextmanager
def outages() -> Iterator[None]:
    """Turns the Redis errors that pass with time, or with an operator's help, into `Unavailable`."""
    try:
        yield
    except exceptions.OutOfMemoryError as error:
        raise Unavailable("redis_full", "Redis has reached its maxmemory") from error
    except (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError) as error:
        raise Unavailable("redis_down", f"Redis does not answer: {error}") from error
    except exceptions.ResponseError as error:
        if isinstance(error, _PASSING_ERRORS) or any(word in str(error) for word in _PASSING_REPLIES):
            raise Unavailable("redis_down", f"Redis takes no writes: {error}") from error
        raise


def digest(*texts: str | None) -> str:
    """Stands for text from traces in a key name, where the text itself must never appear."""
    return blake2b(repr(texts).encode(), digest_size=10).hexdigest()


class Database:
    """Replies are bytes, in their RESP2 shapes. Nothing is retried here: each caller owns its retries."""

    def __init__(self, url: str, *, namespace: str = "toolwatch", password: str | None = None) -> None:
        self._prefix = f"{{{namespace}}}:"  # The braces are a hash tag: in a cluster, all keys share one slot.
        self.redis: Any = _connect(url, password, self.key("format"))
        self._commit = self.redis.register_script(transaction.SOURCE)
        self._reopen = partial(Database, url, namespace=namespace, password=password)

    def __reduce__(self) -> tuple[Callable[[], "Database"], tuple[()]]:
        """Sent to another process, it opens connections of its own."""
        return self._reopen, ()

    def key(self, *parts: str) -> str:
        return self._prefix + ":".join(parts)

    def transaction(self) -> transaction.Transaction:
        return transaction.Transaction(self._commit, self.key("format"))

    async def now(self) -> float:
        """Redis's clock, the only one that replicas share."""
        seconds, microseconds = await self.redis.time()
        return float(seconds + microseconds / 1e6)

    async def check(self) -> None:
        """Refuses a Redis that is too old, or data of a newer format, before anything is written."""
        with suppress(exceptions.NoPermissionError):  # INFO is among the commands that `-@dangerous` takes away.
            version = str((await self.redis.info("server"))["redis_version"])
            if int(version.partition(".")[0]) < _OLDEST_REDIS:
                raise InputError(f"Redis is version {version}; Toolwatch needs {_OLDEST_REDIS}.0 or newer")
        stored = int(await self._once("format", str(OLDEST_WRITER).encode()))
        if stored > FORMAT:
            raise InputError(
                f"Redis holds data of format {stored}, and this Toolwatch reads up to {FORMAT}. "
                "Nothing was changed. Upgrade Toolwatch, or choose another --namespace."
            )

    async def eviction_warning(self) -> str | None:
        """What to tell the operator, if Redis would delete keys to make room."""
        try:
            memory = await self.redis.info("memory")
        except exceptions.NoPermissionError:
            return None
        # Some hosted services do not report their limit; 0 means that there is none.
        if (policy := memory.get("maxmemory_policy", "noeviction")) == "noeviction" or memory.get("maxmemory") == 0:
            return None
        return (
            f"Redis's maxmemory-policy is {policy}, so once it is full it deletes data that Toolwatch has accepted. "
            "Set it to noeviction; ElastiCache and Azure have another default."
        )

    async def redaction_key(self) -> bytes:
        """The key behind the placeholders: made once, then the same for every replica."""
        return await self._once("redaction-key", secrets.token_bytes(32))

    async def close(self) -> None:
        await self.redis.aclose(close_connection_pool=True)

    async def _once(self, name: str, value: bytes) -> bytes:
        while (stored := await self.redis.get(self.key(name))) is None:
            write = self.transaction()
            write.add("SETNX", self.key(name), value)
            await write.commit()
        return bytes(stored)


def _connect(url: str, password: str | None, key: str) -> Any:
    options: dict[str, Any] = {
        "password": password,
        "protocol": 2,
        "socket_timeout": _TIMEOUT_SECONDS,
        "socket_connect_timeout": _TIMEOUT_SECONDS,
        # One immediate retry replaces a connection that Redis closed. Every write is safe to repeat.
        "retry": Retry(NoBackoff(), 1, supported_errors=(exceptions.ConnectionError,)),
    }
    try:
        parts = urlsplit(url)
        if kind := {"redis": SlotConnection, "rediss": SslSlotConnection}.get(parts.scheme):
            options |= {"connection_class": kind, "key": key}
        if parts.scheme not in ("redis+sentinel", "rediss+sentinel"):
            return Redis.from_pool(ConnectionPool.from_url(url, max_connections=1024, **options))
        hosts = parts.netloc.rpartition("@")[2]
        options |= {name: unquote(given) for name in ("username", "password") if (given := getattr(parts, name))}
        addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
        if parts.scheme.startswith("rediss"):
            options |= {"ssl": True} | {
                name: value for name, value in parse_qsl(parts.query) if name.startswith("ssl_")
            }
        watchers = [(address.hostname or "localhost", address.port or 26379) for address in addresses]
        sentinel: Any = Sentinel(watchers, sentinel_kwargs=options | {"socket_timeout": 1}, **options)  # type: ignore[no-untyped-call, unused-ignore]
        return sentinel.master_for(parts.path.strip("/") or "mymaster", max_connections=1024)
    except ValueError as error:
        # The parser's own message would quote a part of the password.
        cause = "percent-encode its password, or use TOOLWATCH_REDIS_PASSWORD" if "@" in url else error
        raise InputError(f"--redis-url is not valid: {cause}. An example: redis://redis.example:6379/0") from None
