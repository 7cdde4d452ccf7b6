"""Pays for the judge's calls out of the shared budget, and tells the sampler what a job really costs."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from monitor.errors import Unavailable
from monitor.judge.client import Settle
from monitor.judge.errors import CallError
from monitor.judge.live.budget import Amount, Budget
from monitor.judge.live.sampling import SamplingState
from monitor.judge.model import Model, Usage
from monitor.judge.pools import SamplingPool
from monitor.judge.sampling import guess_tokens
from monitor.store.database import Database, outages
from monitor.trajectory import Judging, Trajectory

_WAIT_SECONDS = 0.2
_DECAY = 0.98  # The weight that earlier jobs keep, each time another is measured.


class Spending:
    def __init__(self, database: Database, budget: Budget, model: Model) -> None:
        self._database, self._budget = database, budget
        self._state, self._list_price = SamplingState(database, SamplingPool(model=model.name)), model.price(9, 1)
        self._sums: Sequence[float] = (0, 0, 0)  # Tokens guessed, tokens billed, dollars billed.

    async def reserve(self, most: Usage) -> Settle | None:
        amount, cap, reservation = _amount(most), self._budget.cap, None
        if amount.tokens > cap.tokens or amount.dollars > cap.dollars:
            raise CallError(
                "over_budget",
                f"one call may take {amount.tokens} tokens and ${amount.dollars:.4f}, more than a whole hour's budget",
            )
        with suppress(Unavailable), outages():
            reservation = await self._budget.reserve(amount, await self._database.now())
        if reservation is None:
            await asyncio.sleep(_WAIT_SECONDS)
            return None

        async def settle(billed: Usage | None) -> None:
            # If Redis is away, the whole reservation stays spent, which errs on the safe side.
            with suppress(Unavailable), outages():
                await self._budget.settle(reservation, _amount(billed) if billed else None)

        return settle

    def observe(self, run: Trajectory, judging: Judging) -> None:
        if judging.tokens:
            latest = guess_tokens(run), judging.tokens, judging.cost_dollars or 0
            self._sums = [total * _DECAY + amount for total, amount in zip(self._sums, latest, strict=True)]

    def add_overhead(self, usage: Usage) -> None:
        """Adds a call such as grouping to the measured price of jobs, so that the sampler leaves budget for it."""
        guessed, tokens, dollars = self._sums
        if guessed:
            self._sums = guessed, tokens + usage.tokens, dollars + (usage.dollars or 0)

    async def publish_price(self) -> None:
        guessed, tokens, dollars = self._sums
        if guessed:
            await self._state.set_price(Amount(tokens / guessed, dollars / guessed), measured=True)
        else:
            listed = _amount(self._list_price)
            await self._state.set_price(Amount(1, listed.dollars / listed.tokens), measured=False)


def _amount(usage: Usage) -> Amount:
    return Amount(usage.tokens, usage.dollars or 0)
