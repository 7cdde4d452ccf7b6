"""Reviewers' answers to a rubric's questions, beside those of each judge that saw the same run.

They never expire: they are bounded by what people enter, and outlive any rubric version or model.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

import msgspec
from msgspec import structs

from monitor.errors import InputError
from monitor.judge.decisions import verdicts_under
from monitor.judge.estimates import Ticket
from monitor.judge.live.audits import Audits
from monitor.rubric import Rubric
from monitor.store.database import Database
from monitor.store.runs import LABELLED, Runs
from monitor.store.transaction import Transaction
from monitor.trajectory import Answer, Record, Verdict, timestamp

LONGEST_NOTE = 4000
_MOST_JUDGES = 5
_MOST_LABELS = 100  # Of one run.

_Key = tuple[str, float | str | None, str | None]


class JudgeAnswers(Record, kw_only=True):
    rubric_version: str
    model: str
    scripted: bool
    at: float
    answers: dict[str, Answer]


class Label(Record, kw_only=True):
    """One person's answers. An audit never changes, since its author has seen the verdicts by then.

    Only a run's first audit has a `ticket`, and measures the judge. Later ones show how well reviewers agree.
    """

    run_id: str
    rubric: str
    agent: str
    version: str | None
    answers: dict[str, Answer]  # By criterion.
    by: str
    at: str
    note: str | None = None
    audit: bool = False  # The run was drawn at random, and its verdicts were hidden.
    ticket: Ticket | None = None
    audited_at: float | None = None
    judges: tuple[JudgeAnswers, ...] = ()

    @property
    def key(self) -> _Key:
        """A label replaces the one with the same key. Each audit has its own; a person's other labels share one."""
        if self.audit:
            return self.rubric, self.audited_at or self.at, None
        return self.rubric, None, self.by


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
        """None if the run is gone. Outside an audit, answering again corrects the same person's earlier answers."""
        _check(rubric, answers, note, complete=audit)
        while stored := await self._runs.read(run_id):
            transaction = self._database.transaction()
            now, run = await self._database.now(), stored.trajectory()
            labels = await self._read_for_update(transaction, run_id)
            peers = [label for label in labels.values() if label.rubric == rubric.name]
            label = Label(
                run_id=run_id,
                rubric=rubric.name,
                agent=run.agent,
                version=run.version,
                answers=dict(answers),
                by=by,
                at=timestamp(now),
                note=note,
                judges=next((peer.judges for peer in peers if peer.judges), ()),
            )
            if audit:
                audits = [peer for peer in peers if peer.audit]
                if resent := [peer for peer in audits if (peer.by, peer.answers, peer.note) == (by, answers, note)]:
                    return resent[0]
                ticket = None if audits else await self._take_ticket(transaction, label)
                label = structs.replace(label, audit=True, ticket=ticket, audited_at=now)
            elif earlier := labels.get(label.key):
                label = structs.replace(label, answers=earlier.answers | label.answers, note=note or earlier.note)
            if not label.judges:
                label = _with_judge(label, verdicts_under(run, rubric.name), now)
            if label.key not in labels and len(labels) >= _MOST_LABELS:
                raise InputError(f"this run has {_MOST_LABELS} labels, the most that one can have")
            self._runs.expect_stored(transaction, run_id)
            self._write(transaction, run_id, labels | {label.key: label})
            if not await transaction.commit():
                return label
        return None

    async def add_verdicts(
        self, transaction: Transaction, run_id: str, verdicts: Sequence[Verdict], now: float
    ) -> None:
        """Puts a judge's answers beside the run's labels, if any. The transaction fails if those change first."""
        labels, rubric = await self._read_for_update(transaction, run_id), verdicts[0].rubric
        if judged := {key: _with_judge(each, verdicts, now) for key, each in labels.items() if each.rubric == rubric}:
            self._write(transaction, run_id, labels | judged)

    async def of(self, run_id: str) -> list[Label]:
        """Oldest first."""
        return _decode(await self._database.redis.hget(self._key, run_id))

    async def all(self) -> list[Label]:
        """Oldest first."""
        stored = {run_id: raw async for run_id, raw in self._database.redis.hscan_iter(self._key, count=1000)}
        return sorted((label for raw in stored.values() for label in _decode(raw)), key=lambda label: label.at)

    async def restore(self, labels: Iterable[Label]) -> None:
        """Of two versions of one label, the later stays."""
        for label in labels:
            while True:
                transaction = self._database.transaction()
                present = await self._read_for_update(transaction, label.run_id)
                later = max(present.get(label.key, label), label, key=lambda candidate: candidate.at)
                self._write(transaction, label.run_id, present | {label.key: later})
                if not await transaction.commit():
                    break

    async def forget(self, run_ids: Iterable[str]) -> None:
        transaction, gone = self._database.transaction(), list(run_ids)
        for run_id in gone:
            transaction.add("HDEL", self._key, run_id)
            self._runs.unpin(transaction, run_id, "label")
        await transaction.commit()
        await self._audits.forget(gone)

    async def _take_ticket(self, transaction: Transaction, label: Label) -> Ticket | None:
        """Takes the label's run out of its pool."""
        if candidate := await self._audits.get(label.run_id, label.rubric):
            self._audits.remove(transaction, candidate)
            return candidate.ticket
        if any(other.audit and other.rubric == label.rubric for other in await self.of(label.run_id)):
            return None  # A colleague has just audited it, so this transaction will fail and be tried again.
        raise InputError(
            f"run {label.run_id} was not drawn for an audit of {label.rubric}, and a chosen run would bias the "
            "estimate. Take the next run to audit, or record this label with audit set to false."
        )

    async def _read_for_update(self, transaction: Transaction, run_id: str) -> dict[_Key, Label]:
        raw = await self._database.redis.hget(self._key, run_id)
        transaction.expect("HGET", self._key, run_id, reply=raw, tag=run_id)
        return {label.key: label for label in _decode(raw)}

    def _write(self, transaction: Transaction, run_id: str, labels: dict[_Key, Label]) -> None:
        transaction.add(
            "HSET", self._key, run_id, msgspec.json.encode(sorted(labels.values(), key=lambda label: label.at))
        )
        self._runs.pin(transaction, run_id, "label")
        self._runs.amend(transaction, run_id, {LABELLED: b"1"})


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
