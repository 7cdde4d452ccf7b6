"""The stores and services that request handlers share."""

from starlette.exceptions import HTTPException

from monitor.drafting.live.isolation import IsolatedJobs
from monitor.drift.live.store import DriftStore
from monitor.feedback.delivery import Delivery
from monitor.history import History
from monitor.judge.live.labels import Labels
from monitor.review.decisions import Decisions
from monitor.review.groups import Groups
from monitor.review.judge_requests import JudgeRequests
from monitor.review.paths import AcceptedPaths
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.lookup import Lookup
from monitor.trajectory import Trajectory


class Site:
    def __init__(self, settings: Settings, database: Database, history: History, rubrics: LiveRubrics) -> None:
        self.settings, self.database, self.rubrics = settings, database, rubrics
        self.history, self.groups, self.decisions = history, Groups(history), Decisions(database, history)
        self.labels, self.drift, self.lookup = Labels(database), DriftStore(database), Lookup(database, settings)
        self.paths = AcceptedPaths(database)
        self.judge_requests = JudgeRequests(settings, database, history)
        self.feedback = Delivery(settings, database, history, rubrics)
        self.jobs = IsolatedJobs(history)

    async def run(self, run_id: str) -> Trajectory:
        if (run := await self.history.get(run_id)) is None:
            raise no_such_run()
        return run


def no_such_run() -> HTTPException:
    return HTTPException(404, "There is no such run. Retention may have dropped it, or it was forgotten.")
