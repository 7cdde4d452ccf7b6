"""Makes the budget last the hour, and shares it fairly among agents, by lowering runs' chances of being sampled.

It is a leaky bucket, in which 1 is an hour's budget. Each run adds its expected cost (chance * cost) whether or not it
is then drawn, so chances change smoothly and none depends on another run's luck. Up to BURST, no chance is lowered.
Above it, agents share an allowance that shrinks as the bucket fills, and the level settles near BURST + _HEADROOM:

    allowance = drain * _MEMORY_SECONDS * _HEADROOM / (level - BURST)
"""

import math
from collections.abc import Collection

from msgspec import Struct, field

BURST = 0.25
_HEADROOM = 0.02
_DRAIN_PER_HOUR = 1 - BURST - _HEADROOM - 0.01
_SUSTAINED_DRAIN_PER_HOUR = 0.95  # Once the burst is over an hour old. The rest is for retries and requested runs.
_MEMORY_SECONDS = 300
_MOST_AGENTS = 500


class Pace(Struct):
    at: float = 0
    owed: float = 0  # The bucket's level.
    drain: float = _DRAIN_PER_HOUR / 3600  # Each second.
    bound_since: float | None = None  # Since when the level has been above BURST.
    demand: dict[str, float] = field(default_factory=dict)  # Expected cost by agent, decaying over _MEMORY_SECONDS.

    def advance(self, now: float) -> None:
        elapsed, self.at = max(0, now - self.at), max(now, self.at)
        self.owed = max(0, self.owed - self.drain * elapsed)
        if self.owed <= BURST:
            self.bound_since = None
        elif self.bound_since is None:
            self.bound_since = self.at
        sustained = self.bound_since is not None and self.at - self.bound_since > 3600
        self.drain = (_SUSTAINED_DRAIN_PER_HOUR if sustained else _DRAIN_PER_HOUR) / 3600
        fade = math.exp(-elapsed / _MEMORY_SECONDS)
        largest = sorted(self.demand.items(), key=lambda item: -item[1])[:_MOST_AGENTS]
        self.demand = {agent: asked * fade for agent, asked in largest if asked * fade > 1e-7}

    def admit(self, agent: str, expected_cost: float) -> float:
        """The factor for this run's chance. Never 0, since weighting by 1 / chance needs every run to have one."""
        asked = self.demand[agent] = self.demand.get(agent, 0) + expected_cost
        factor = 1.0
        if (excess := self.owed - BURST) > 0:
            allowance = self.drain * _MEMORY_SECONDS * _HEADROOM / excess
            if asked * len(self.demand) > allowance and (share := _fair_share(self.demand.values(), allowance)) < asked:
                factor = share / asked
        self.owed += factor * expected_cost
        return factor


def _fair_share(demands: Collection[float], allowance: float) -> float:
    """The max-min fair share: agents that ask for less get all of it, and the others split the rest equally."""
    unserved = len(demands)
    for demand in sorted(demands):
        if demand * unserved > allowance:
            return allowance / unserved
        allowance, unserved = allowance - demand, unserved - 1
    return math.inf
