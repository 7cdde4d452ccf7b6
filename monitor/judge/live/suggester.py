"""Answers the pages' requests for a suggested change, within the judge's budget."""

import asyncio
from collections import Counter

from msgspec import structs

from monitor.judge import suggesting
from monitor.judge.errors import CallError
from monitor.judge.live.clients import LONGEST_WAIT_SECONDS, Clients
from monitor.judge.live.suggestions import SuggestionRequest, Suggestions, SuggestionState
from monitor.judge.suggesting import Suggestion
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.runs import Runs


class Suggester:
    def __init__(self, settings: Settings, database: Database, rubrics: LiveRubrics, clients: Clients) -> None:
        self._suggestions, self._runs = Suggestions(database), Runs(database)
        self._rubrics, self._clients = rubrics, clients
        self._timeout = settings.judge_timeout + LONGEST_WAIT_SECONDS

    async def answer_one(self) -> bool:
        """False if no request was waiting."""
        if not (request := await self._suggestions.take()):
            return False
        try:
            async with asyncio.timeout(self._timeout):
                result = SuggestionState("ready", await self._ask(request))
        except CallError as error:
            result = SuggestionState("failed", error=f"The model gave no suggestion ({error.reason}): {error}")
        except TimeoutError:
            result = SuggestionState("failed", error="The judge's budget is spent, or its provider is not answering.")
        await self._suggestions.answer(request, result)
        return True

    async def _ask(self, request: SuggestionRequest) -> Suggestion:
        runs = await self._runs.get_many(request.run_ids)
        # Versions can run side by side. The one to change is that with most examples, or else with the newest.
        versions, readable = Counter(run.version for run in runs), [r for r in runs if r.instructions or r.tools]
        if not (source := max(readable, key=lambda run: versions[run.version], default=None)):
            raise CallError("no_content", "the problem's latest runs show neither instructions nor tools")
        reasons = dict.fromkeys(v.reason for run in runs for v in run.verdicts if v.problem in request.members)
        client = await self._clients.of_rubric(request.rubric, self._rubrics.current)
        answer, _ = await client.ask(suggesting.question(request.title, source, list(reasons)))
        if isinstance(answer, CallError):
            raise answer
        return structs.replace(answer, model=client.model.name, scripted=client.model.scripted)
