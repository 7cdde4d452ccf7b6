"""Signed cookies for people who signed in, and a limit on guessing tokens."""

import math
import secrets
import time
from hashlib import blake2b

from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.exceptions import HTTPException

from monitor.store.database import Database, digest

COOKIE = "toolwatch_session"
SESSION_SECONDS = 7 * 86400
MOST_GUESSES, _GUESS_SECONDS = 10, 60
_MOST_ADDRESSES = 10_000


class Sessions:
    """A cookie is signed with the token that opened it: every replica accepts it, and a new token ends it."""

    def __init__(self, database: Database, token: str) -> None:
        self._database, self._signer = database, URLSafeTimedSerializer(token, salt=COOKIE)
        self._ended = database.key("signed-out")  # A sorted set of sessions, by when their cookies expire.

    def begin(self, name: str) -> str:
        return self._signer.dumps([name, secrets.token_hex(8)])

    async def name(self, cookie: str) -> str | None:
        """None unless the cookie is ours, in date and not signed out."""
        if (session := self._read(cookie)) is None:
            return None
        name, key, _ = session
        return name if await self._database.redis.zscore(self._ended, key) is None else None

    async def end(self, cookie: str) -> None:
        if session := self._read(cookie):
            _, key, expires = session
            transaction = self._database.transaction()
            transaction.add("ZREMRANGEBYSCORE", self._ended, 0, time.time() - 3600)  # An hour for replicas' clocks.
            transaction.add("ZADD", self._ended, expires, key)
            transaction.add("EXPIRE", self._ended, SESSION_SECONDS + 3600)
            await transaction.commit()

    def _read(self, cookie: str) -> tuple[str, str, float] | None:
        """The person's name, what identifies the session, and when it expires."""
        try:
            content, began = self._signer.loads(cookie, max_age=SESSION_SECONDS, return_timestamp=True)
        except BadData:
            return None
        name = content if isinstance(content, str) else content[0]  # The first release's cookies hold a name alone.
        return name, digest(repr(content), began.isoformat()), began.timestamp() + SESSION_SECONDS


class Guesses:
    """The wrong tokens that each address gave this process in the last minute."""

    def __init__(self) -> None:
        self._wrong: dict[str, dict[bytes, float]] = {}

    def check(self, address: str) -> None:
        """Past the limit even the right token is refused. Otherwise guessing could go on unslowed."""
        if len(recent := self._recent(address)) >= MOST_GUESSES:
            wait = math.ceil(min(recent.values()) + _GUESS_SECONDS - time.monotonic())
            message = f"Too many wrong tokens have come from this address. Try again in {wait} s."
            raise HTTPException(429, message, {"Retry-After": str(wait)})

    def add(self, address: str, bearer: bytes | None = None) -> None:
        """Repeats of one bearer token count once, so a script with an old token cannot lock out a shared address."""
        recent = self._recent(address)
        recent.setdefault(secrets.token_bytes(8) if bearer is None else blake2b(bearer).digest(), time.monotonic())
        self._wrong.pop(address, None)
        self._wrong[address] = recent
        if len(self._wrong) > _MOST_ADDRESSES:
            del self._wrong[next(iter(self._wrong))]

    def _recent(self, address: str) -> dict[bytes, float]:
        since = time.monotonic() - _GUESS_SECONDS
        return {guess: at for guess, at in self._wrong.get(address, {}).items() if at > since}
