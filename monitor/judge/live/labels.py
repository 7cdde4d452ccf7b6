"""Reviewers' answers to a rubric's questions, beside those of each judge that saw the same run.

They never expire: they are bounded by what people enter, and outlive any rubric version or model.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

import msgspec
from msgspec import structs

from monitor.errors import InputError
from monitor.judge.estimates import Ticket
from monitor.judge.live.audits import Audits
from monitor.rubric import Rubric
from monitor.store.database import Database
from monitor.store.runs import Runs
from monitor.store.transaction import Transaction
from monitor.trajectory import Answer, Record, Verdict, timestamp

LONGEST_NOTE = 4000
_MOST_JUDGES = 5


class JudgeAnswers(Record, kw_only=True):
    rubric_version: str
    model: str
    scripted: bool
    at: float
    answers: dict[str, Answer]


class Label(Record, kw_only=True):
    run_id: str
    rubric: str
    agent: str
    version: str | None
    answers: dict[str, Answer]  # By criterion.
    by: str
    at: str
    note: str | None = None
    audit: bool = False  # Drawn at random. Only such labels measure the judge.
    ticket: Ticket | None = None
    audited_at: float | None = None
    judges: tuple[JudgeAnswers, ...] = ()


class Labels:
    def __init__(self, database: Database) -> None:
        self._database, self._key = database, database.key("labels")
        self._runs, self._audits = Runs(database), Audits(database)

    async def record(
        self,
        run_id: str,
        rubric: Rubric,
        answers: Mapping[str, Answer],
        *,
        by: str,
        audit: bool = False,
        note: str | None = None,
    ) -> Label | None:
        """None if the run is gone. Labelling a run again corrects those answers; an audit stays an audit."""
        _check(rubric, answers, note, complete=audit)
        while stored := await self._runs.read(run_id):
            step, now, run = self._database.transaction(), await self._database.now(), stored.trajectory()
            labels = await self._read_for_update(step, run_id)
            said = {"by": by, "at": timestamp(now), "note": note}
            label = labels.get(rubric.name) or Label(
                run_id=run_id, rubric=rubric.name, agent=run.agent, version=run.version, answers={}, by=by, at=""
            )
            label = structs.replace(label, answers=label.answers | dict(answers), **said)
            if audit and not label.audit:
                if not (candidate := await self._audits.get(run_id, rubric.name)):
                    raise InputError(
                        f"run {run_id} was not drawn for an audit of {rubric.name}, and a chosen run would bias the "
                        "estimate. Take the next run to audit, or record this label with audit set to false."
                    )
                self._audits.remove(step, candidate)
                label = structs.replace(label, audit=True, ticket=candidate.ticket, audited_at=now)
            if not label.judges:
                label = _with_judge(label, [verdict for verdict in run.verdicts if verdict.rubric == rubric.name], now)
            self._runs.expect_stored(step, run_id, stored)
            self._write(step, run_id, labels | {rubric.name: label})
            if not await step.commit():
                return label
        return None

    async def add_verdicts(self, step: Transaction, run_id: str, verdicts: Sequence[Verdict], now: float) -> None:
        """Puts a judge's answers beside the run's label, if it has one. Breaks the step if the label changes."""
        labels = await self._read_for_update(step, run_id)
        if label := labels.get(verdicts[0].rubric):
            self._write(step, run_id, labels | {label.rubric: _with_judge(label, verdicts, now)})

    async def of(self, run_id: str) -> list[Label]:
        return _decode(await self._database.redis.hget(self._key, run_id))

    async def all(self) -> list[Label]:
        stored = {run_id: raw async for run_id, raw in self._database.redis.hscan_iter(self._key, count=1000)}
        return sorted((label for raw in stored.values() for label in _decode(raw)), key=lambda label: label.at)

    async def next_to_audit(self, rubrics: Sequence[str], agent: str | None = None) -> tuple[str, str] | None:
        """A run's id and a rubric's name: drawn at random, for the agent with the fewest audits so far."""
        audits = [label for label in await self.all() if label.audit]
        done = Counter((label.rubric, label.agent) for label in audits)
        answered = {(label.run_id, label.rubric) for label in audits}  # An import leaves its runs in line.
        lines = await self._audits.lines()
        for name in sorted(lines, key=lambda name: (done[name], name)):
            if name[0] in rubrics and agent in (None, name[1]):
                for candidate in lines[name]:
                    if (candidate.run_id, candidate.rubric) not in answered and await self._runs.read(candidate.run_id):
                        return candidate.run_id, candidate.rubric
        return None

    async def restore(self, labels: Iterable[Label]) -> None:
        """Where a run and rubric already have a label, the later one stays."""
        for label in labels:
            while True:
                step = self._database.transaction()
                present = await self._read_for_update(step, label.run_id)
                later = max(present.get(label.rubric, label), label, key=lambda candidate: candidate.at)
                self._write(step, label.run_id, present | {label.rubric: later})
                if not await step.commit():
                    break

    async def forget(self, run_ids: Iterable[str]) -> None:
        step, gone = self._database.transaction(), list(run_ids)
        for run_id in gone:
            step.add("HDEL", self._key, run_id)
            self._runs.unpin(step, run_id, "label")
        await step.commit()
        await self._audits.forget(gone)

    async def _read_for_update(self, step: Transaction, run_id: str) -> dict[str, Label]:
        raw = await self._database.redis.hget(self._key, run_id)
        step.expect("HGET", self._key, run_id, reply=raw, tag=run_id)
        return {label.rubric: label for label in _decode(raw)}

    def _write(self, step: Transaction, run_id: str, labels: dict[str, Label]) -> None:
        step.add("HSET", self._key, run_id, msgspec.json.encode(list(labels.values())))
        self._runs.pin(step, run_id, "label")


def _decode(raw: bytes | None) -> list[Label]:
    return msgspec.json.decode(raw, type=list[Label]) if raw else []


def _with_judge(label: Label, verdicts: Sequence[Verdict], now: float) -> Label:
    if not verdicts:
        return label
    version, model, scripted = verdicts[0].rubric_version, verdicts[0].model, verdicts[0].scripted
    answers = {verdict.criterion: verdict.verdict for verdict in verdicts}
    others = [judge for judge in label.judges if (judge.rubric_version, judge.model) != (version, model)]
    latest = JudgeAnswers(rubric_version=version, model=model, scripted=scripted, at=now, answers=answers)
    return structs.replace(label, judges=(*others, latest)[-_MOST_JUDGES:])


def _check(rubric: Rubric, answers: Mapping[str, Answer], note: str | None, *, complete: bool) -> None:
    names = [criterion.name for criterion in rubric.criteria]
    for name, answer in answers.items():
        if name not in names:
            raise InputError(f"{name!r} is not a criterion of {rubric.name}; it has {', '.join(names) or 'none'}")
        if answer not in get_args(Answer):
            raise InputError(f"the answer to {name} is {answer!r}; use one of {', '.join(get_args(Answer))}")
    if not answers or (complete and len(answers) < len(names)):
        missing = ", ".join(name for name in names if name not in answers)
        raise InputError(f"the label has no answer for {missing or 'any criterion'}; say unknown where you cannot tell")
    if note and len(note) > LONGEST_NOTE:
        raise InputError(f"the note has {len(note)} characters; the limit is {LONGEST_NOTE}")
