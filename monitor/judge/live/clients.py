"""The models that this process calls: --judge-model, and those that rubrics name. They share one budget."""

import asyncio
import time
from collections.abc import Callable, Sequence

import structlog

from monitor.errors import InputError
from monitor.judge.asking import settings_for
from monitor.judge.client import ModelClient
from monitor.judge.errors import PROVIDER_ERRORS, CallError
from monitor.judge.live import metrics
from monitor.judge.live.budget import Budget
from monitor.judge.live.spending import Spending
from monitor.judge.model import Model, Usage
from monitor.rubric import Rubric
from monitor.settings import Settings
from monitor.store.database import Database

# How long grouping or a suggestion may wait for the budget or the provider, beyond --judge-timeout.
LONGEST_WAIT_SECONDS = 60

_log = structlog.get_logger()


class BudgetedClient(ModelClient):
    """A client whose calls are paid for from the shared budget, and counted in the metrics."""

    def __init__(self, settings: Settings, database: Database, model: Model, on_progress: Callable[[], None]) -> None:
        self.budget = Budget(database, settings)
        self.spending = Spending(database, self.budget, model)
        self.answered_at = 0.0
        super().__init__(
            model,
            settings.judge_concurrency,
            reserve=self.spending.reserve,
            on_call=self._count,
            on_progress=on_progress,
        )

    def _count(self, outcome: str, usage: Usage, seconds: float) -> None:
        metrics.count_call(outcome, usage, seconds)
        if outcome not in PROVIDER_ERRORS:
            self.answered_at = time.time()


class Clients:
    def __init__(self, settings: Settings, database: Database, *, scripted: bool) -> None:
        self._settings, self._database, self.scripted = settings, database, scripted
        self._loading = asyncio.Lock()
        self.loaded: dict[str, BudgetedClient] = {}  # By model.
        self.progress = asyncio.Event()  # Set whenever a call ends, or waits for the budget or the provider.

    def model_name(self, rubric: Rubric | None = None) -> str:
        """The demo's stand-in answers for every rubric."""
        own = rubric.judge.model if rubric and not self.scripted else None
        return own or self._settings.judge_model or ""

    async def get(self, rubric: Rubric | None = None) -> BudgetedClient:
        """For the rubric's model, or else for --judge-model. Raises InputError if that model cannot be used."""
        if (name := self.model_name(rubric)) not in self.loaded:
            async with self._loading:
                if name not in self.loaded:
                    settings = settings_for(rubric, self._settings) if rubric and not self.scripted else self._settings
                    self.loaded[name] = await self._load(settings)
        return self.loaded[name]

    async def of_rubric(self, name: str, rubrics: Sequence[Rubric]) -> BudgetedClient:
        """For a question about a rubric's verdicts, whose reasons may hold what only its own model may see."""
        if not (rubric := next((each for each in rubrics if each.name == name), None)):
            raise CallError("rubric_gone", f"the rubric {name} has been removed")
        try:
            return await self.get(rubric)
        except InputError as error:
            raise CallError("unknown_model", str(error)) from error

    async def _load(self, settings: Settings) -> BudgetedClient:
        model = await Model.load(settings, scripted=self.scripted)
        unlisted = "the model has no list price, so this holds only if its provider reports each call's cost"
        _log.info(
            "judging is on",
            model=model.name,
            window_tokens=model.window,
            tokens_per_hour=settings.judge_tokens_per_hour,
            dollars_per_hour=settings.judge_dollars_per_hour,
            **({"dollar_cap": unlisted} if model.price(1, 1).dollars is None else {}),
            **({"scripted": True} if self.scripted else {}),
        )
        return BudgetedClient(settings, self._database, model, self.progress.set)
