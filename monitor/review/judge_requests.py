"""Asks the judge about runs outside the sample, even old ones that only history still holds."""

from collections.abc import Sequence

from monitor.history import History, Selection, facet
from monitor.judge.live.conversations import MOST_TURNS
from monitor.judge.live.dispatch import Dispatcher
from monitor.rubric import Rubric
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.trajectory import Trajectory

_WAIT_FOR_JUDGE_SECONDS = 86400


class JudgeRequests:
    """The judge reads only Redis, so each request first puts its runs back there."""

    def __init__(self, settings: Settings, database: Database, history: History) -> None:
        self._history, self._dispatcher = history, Dispatcher(settings, database, self._recall_turns)

    async def judge_now(self, run_id: str, rubrics: Sequence[Rubric]) -> list[str] | None:
        """Names the rubrics that the run now waits for. None if the run is gone."""
        await self._history.recall([run_id], seconds=_WAIT_FOR_JUDGE_SECONDS)
        return await self._dispatcher.judge_now(run_id, rubrics)

    async def explain_feedback(self, run_id: str, rubrics: Sequence[Rubric]) -> None:
        await self._history.recall([run_id], seconds=_WAIT_FOR_JUDGE_SECONDS)
        await self._dispatcher.explain_feedback(run_id, rubrics)

    async def judge_labelled(self, rubrics: Sequence[Rubric], rubric: str | None) -> int:
        return await self._dispatcher.judge_labelled(rubrics, rubric)

    async def _recall_turns(self, run: Trajectory) -> list[str]:
        turns = Selection((facet("conversation_id", run.conversation_id or ""), facet("agent", run.agent)))
        latest = await self._history.ids(turns, limit=MOST_TURNS)
        return await self._history.recall(latest, seconds=_WAIT_FOR_JUDGE_SECONDS)
