"""Attaches feedback to its run, and asks the judge why a run got a `false`."""

from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import structs
from prometheus_client import Counter, Summary

from monitor.errors import InputError, Unavailable
from monitor.feedback.inbox import DROPPED, MOST_WAITING, PATIENCE_SECONDS, Inbox, Submission
from monitor.history import History, Selection, facet
from monitor.metrics.labels import LABELS, OTHER, label
from monitor.redact import Redactor
from monitor.review.judge_requests import JudgeRequests
from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.store.database import Database, digest
from monitor.store.lookup import Lookup
from monitor.store.runs import Stored, StoredFeedback
from monitor.trajectory import Feedback, Trajectory

MOST_ON_A_RUN = 32
MOST_NAME_LABELS = 50

_BATCH = 100
_CANDIDATES = 50  # The newest runs of a trace or conversation, among which one is picked.
_LONGEST_PAUSE_SECONDS = 300

_LABEL_NAMES = ["agent", "version", "name"]
_ANSWERS = LABELS.track(Counter("toolwatch_feedback", "Feedback of true or false.", [*_LABEL_NAMES, "value"]))
_SCORES = LABELS.track(Summary("toolwatch_feedback_score", "Feedback that is a number.", _LABEL_NAMES))
_name_labels: set[str] = set()  # Shared, as the metrics are.


class Delivery:
    def __init__(self, settings: Settings, database: Database, history: History, rubrics: LiveRubrics) -> None:
        self._settings, self._database, self._history, self._rubrics = settings, database, history, rubrics
        self._inbox, self._lookup = Inbox(database), Lookup(database, settings)
        self._judge = JudgeRequests(settings, database, history)

    async def submit(self, submission: Submission) -> str | None:
        """Returns the run's id, or None if the feedback now waits for its run."""
        now = await self._database.now()
        submission = structs.replace(submission, received=now)
        if run := await self._find(submission, now):
            await self._attach(submission, run)
            return run.id
        if await self._inbox.add([submission], now):
            raise Unavailable("overloaded", f"{MOST_WAITING:,} pieces of feedback already wait for their runs.")
        return None

    async def deliver_due(self) -> bool:
        """Returns whether more may be due."""
        now = await self._database.now()
        due = await self._inbox.due(now, _BATCH)
        # Feedback for runs that will never come must not keep out feedback for those that will.
        is_crowded = bool(due) and await self._inbox.size() > MOST_WAITING / 2
        patience = self._settings.idle + self._settings.settle if is_crowded else PATIENCE_SECONDS
        for submission in due:
            age = now - submission.received
            if run := await self._find(submission, now):
                with suppress(InputError):
                    await self._attach(submission, run)
                await self._inbox.remove(submission)
            elif age < patience:
                await self._inbox.postpone(submission, now + min(max(age / 4, 0.5), _LONGEST_PAUSE_SECONDS))
            elif await self._inbox.remove(submission):
                DROPPED.labels("no_run").inc()
        return len(due) == _BATCH

    async def _find(self, submission: Submission, now: float) -> Trajectory | None:
        if submission.kind == "run_id":
            return await self._history.get(submission.target)
        # A thumbs-down comes sooner than the turn that it is about, and must not land on the turn before.
        if submission.kind == "conversation_id" and now < submission.received + 2 * self._settings.settle:
            return None
        forms = (await self._lookup.forms())(submission.kind, submission.target)
        selection = Selection((tuple(facet(submission.kind, form) for form in forms),))
        runs = await self._history.get_many(await self._history.ids(selection, limit=_CANDIDATES))
        named = [run for run in runs if submission.span_id and submission.span_id in _span_ids(run)]
        earlier = [run for run in runs if _started(run) <= submission.received]
        return max(named or earlier or runs[-1:], key=_started, default=None)

    async def _attach(self, submission: Submission, run: Trajectory) -> None:
        feedback = await self._redacted(submission.feedback)
        field = f"feedback:{digest(feedback.name, feedback.by)}"  # So a source's new value replaces its old one.
        attached = StoredFeedback(
            **structs.asdict(feedback), received=submission.received, at=await self._database.now()
        )
        is_news = False

        def change(stored: Stored) -> dict[str, bytes]:
            nonlocal is_news
            before = msgspec.json.decode(stored.fields[field], type=StoredFeedback) if field in stored.fields else None
            if before is None and len(stored.values("feedback:", Feedback)) >= MOST_ON_A_RUN:
                DROPPED.labels("too_many").inc()
                raise InputError(f"This run already has {MOST_ON_A_RUN} pieces of feedback.")
            if before and before.received >= submission.received:
                return {}
            is_news = before is None or repr(before.value) != repr(feedback.value)  # In Python, False == 0.0.
            return {field: msgspec.json.encode(attached)}

        if await self._history.amend([run.id], change) and is_news:
            self._count(run, feedback)
        if feedback.value is False:
            await self._judge.explain_feedback(run.id, self._rubrics.current)

    async def _redacted(self, feedback: Feedback) -> Feedback:
        redact = Redactor.of(self._settings, await self._database.redaction_key()).text
        return Feedback(
            name=redact(feedback.name),
            value=feedback.value,
            comment=feedback.comment and redact(feedback.comment),
            by=feedback.by and redact(feedback.by),
        )

    @staticmethod
    def _count(run: Trajectory, feedback: Feedback) -> None:
        if len(_name_labels) < MOST_NAME_LABELS:
            _name_labels.add(label(feedback.name))
        name = label(feedback.name) if label(feedback.name) in _name_labels else OTHER
        if isinstance(feedback.value, bool):
            _ANSWERS.labels(*LABELS.of(run.agent, run.version), name, str(feedback.value).lower()).inc()
        else:
            _SCORES.labels(*LABELS.of(run.agent, run.version), name).observe(feedback.value)


def _span_ids(run: Trajectory) -> set[str | None]:
    return {run.span_id, *(call.span_id for call in run.calls)}


def _started(run: Trajectory) -> float:
    return datetime.fromisoformat(run.started).timestamp() if run.started else 0
