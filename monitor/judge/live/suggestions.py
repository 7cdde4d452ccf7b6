"""Suggested changes. The pages ask through Redis, since only the judge role has the provider's key."""

from typing import Literal

import msgspec

from monitor.errors import InputError
from monitor.judge.suggesting import Suggestion
from monitor.store.database import Database
from monitor.trajectory import Record

WAIT_SECONDS = 900  # A request that no judge has answered by then can be made again.
_KEEP_SECONDS = 7 * 86400
_MOST_WAITING = 20


class SuggestionRequest(Record, kw_only=True):
    problem: str
    members: tuple[str, ...]  # The ids under which the problem's verdicts are stored.
    title: str
    rubric: str
    run_ids: tuple[str, ...]  # Newest first.


class SuggestionState(Record):
    state: Literal["waiting", "ready", "failed"]
    suggestion: Suggestion | None = None
    error: str | None = None


class Suggestions:
    def __init__(self, database: Database) -> None:
        self._database, self._requests = database, database.key("problems", "suggest")

    async def get(self, problem_id: str) -> SuggestionState | None:
        stored = await self._database.redis.get(self._key(problem_id))
        return msgspec.json.decode(stored, type=SuggestionState) if stored else None

    async def request(self, request: SuggestionRequest) -> SuggestionState:
        """Asking again while a request waits costs nothing."""
        if await self._database.redis.llen(self._requests) >= _MOST_WAITING:
            raise InputError(f"{_MOST_WAITING} suggestions are already waiting for the judge. Try again later.")
        waiting, key, transaction = SuggestionState("waiting"), self._key(request.problem), self._database.transaction()
        if (before := await self._database.redis.get(key)) != msgspec.json.encode(waiting):
            transaction.expect("GET", key, reply=before)
            transaction.add("SET", key, msgspec.json.encode(waiting), "EX", WAIT_SECONDS)
            transaction.add("RPUSH", self._requests, msgspec.json.encode(request))
            transaction.add("EXPIRE", self._requests, WAIT_SECONDS)
            await transaction.commit()
        return waiting

    async def take(self) -> SuggestionRequest | None:
        stored = await self._database.redis.lpop(self._requests)
        return msgspec.json.decode(stored, type=SuggestionRequest) if stored else None

    async def answer(self, request: SuggestionRequest, result: SuggestionState) -> None:
        transaction = self._database.transaction()
        transaction.add("SET", self._key(request.problem), msgspec.json.encode(result), "EX", _KEEP_SECONDS)
        await transaction.commit()

    def _key(self, problem_id: str) -> str:
        return self._database.key("problems", "suggestion", problem_id)
