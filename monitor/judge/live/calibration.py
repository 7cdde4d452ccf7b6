"""Pass rates from daily tallies of verdicts, and the judge's agreement with audits.

Every figure is of one rubric version and one model, since a change to either makes another judge.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec import structs

from monitor.judge import estimates
from monitor.judge.estimates import Interval, Pair, WeightSums
from monitor.judge.live.labels import JudgeAnswers, Label, Labels
from monitor.store.database import Database
from monitor.store.transaction import Transaction
from monitor.trajectory import Record, Trajectory, Verdict

WINDOW_DAYS = 30
MOST_FIELDS = 20_000  # Of one day's hash. A version takes up to seven for each criterion.
_DAY = 86400
_MOST_DISAGREEMENTS = 50


class _Question(Record, order=True):
    """One criterion, as put to one judge."""

    rubric: str
    rubric_version: str
    model: str
    scripted: bool
    criterion: str


_Subject = tuple[_Question, str, str | None]  # With an agent and its version.


_Environments = set[str | None] | None  # Those whose verdicts count. None is all of them.


class _Field(Record, array_like=True, omit_defaults=True):
    """A field of a day's hash. This is a stored format."""

    subject: _Subject
    answer: str  # Empty for the time of the last verdict.
    name: str
    environment: str | None = None


_decode_field = msgspec.json.Decoder(_Field).decode


class Agreement(_Question, kw_only=True):
    """The judge against reviewers, on audited runs where both said pass or fail."""

    labels: int
    agreement: float
    kappa: float | None
    missed: int  # The judge passed what the reviewer failed.
    false_alarms: int
    disagreements: tuple[str, ...]  # The latest such runs.


class PassRate(_Question, kw_only=True):
    agent: str
    version: str | None
    judged: int
    labels: int
    unweighted: float  # Of the judged runs alone. The sampler favours suspect runs, so this tends to be low.
    judge: Interval  # Of all traffic, as the judge would grade it.
    corrected: Interval | None  # Of all traffic, as reviewers would grade it. None with too few audits.

    @property
    def best(self) -> Interval:
        return self.corrected or self.judge


class ReviewerAgreement(Record, kw_only=True):
    """Reviewers against each other, on runs that two of them audited. It counts answers of pass or fail."""

    rubric: str
    runs: int
    answers: int
    agreed: int


class Report(Record):
    """The most recently active judge comes first."""

    agreements: list[Agreement]
    pass_rates: list[PassRate]
    reviewers: list[ReviewerAgreement]


class _Audited(NamedTuple):
    label: Label
    judge: JudgeAnswers
    pair: Pair


class Calibration:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self, transaction: Transaction, run: Trajectory, verdicts: Sequence[Verdict], chance: float, now: float
    ) -> None:
        """Counts the verdicts of one rubric on a run of the random sample."""
        key, first, environment = self._key(int(now // _DAY)), verdicts[0], run.environment
        for criterion, answer in estimates.with_overall({v.criterion: v.verdict for v in verdicts}).items():
            if answer in ("pass", "fail"):
                question = _Question(first.rubric, first.rubric_version, first.model, first.scripted, criterion)
                subject = question, run.agent, run.version
                for name, amount in (("runs", 1), ("weight", 1 / chance), ("squares", 1 / chance**2)):
                    transaction.add(
                        "HINCRBYFLOAT", key, msgspec.json.encode(_Field(subject, answer, name, environment)), amount
                    )
                transaction.add("HSET", key, msgspec.json.encode(_Field(subject, "", "at", environment)), now)
        transaction.add("EXPIRE", key, (WINDOW_DAYS + 1) * _DAY)

    async def trim(self) -> None:
        """Keeps a day's tallies under their cap, by dropping those of the versions with the least traffic."""
        redis, today = self._database.redis, int(await self._database.now() // _DAY)
        for key in map(self._key, (today - 1, today)):
            if await redis.hlen(key) > MOST_FIELDS:
                surplus = await asyncio.to_thread(_least_busy, await redis.hgetall(key))
                if surplus:  # Another replica may have been first.
                    await redis.hdel(key, *surplus)

    async def report(self, rubric: str | None = None, environments: _Environments = None) -> Report:
        today, reads = int(await self._database.now() // _DAY), self._database.redis.pipeline(transaction=False)
        first_day = today - WINDOW_DAYS + 1
        for day in range(first_day, today + 1):
            reads.hgetall(self._key(day))
        days, labels = await reads.execute(), await Labels(self._database).all()
        report = await asyncio.to_thread(_report, days, labels, first_day * _DAY, environments)
        return Report(
            [entry for entry in report.agreements if rubric in (None, entry.rubric)],
            [entry for entry in report.pass_rates if rubric in (None, entry.rubric)],
            [entry for entry in report.reviewers if rubric in (None, entry.rubric)],
        )

    async def pass_rates(self, agent: str | None = None, environments: _Environments = None) -> list[PassRate]:
        report = await self.report(environments=environments)
        return [rate for rate in report.pass_rates if agent in (None, rate.agent)]

    def _key(self, day: int) -> str:
        return self._database.key("tallies", str(day))


def _least_busy(day: dict[bytes, bytes]) -> list[bytes]:
    """The fields past the cap. A version goes whole, since half of its tallies would give a wrong rate."""
    fields: defaultdict[tuple[str | None, ...], list[bytes]] = defaultdict(list)
    traffic: defaultdict[tuple[str | None, ...], float] = defaultdict(float)
    for stored, value in day.items():
        field = _decode_field(stored)
        question, agent, version = field.subject
        fields[agent, version, field.environment].append(stored)
        if field.name == "weight" and question.criterion == estimates.OVERALL:
            traffic[agent, version, field.environment] += float(value)
    dropped: list[bytes] = []
    for quietest in sorted(fields, key=traffic.__getitem__):
        if len(day) - len(dropped) > MOST_FIELDS:
            dropped += fields[quietest]
    return dropped


def _report(days: list[dict[bytes, bytes]], labels: list[Label], since: float, environments: _Environments) -> Report:
    audited: defaultdict[_Question, list[_Audited]] = defaultdict(list)
    recent: defaultdict[_Subject, list[Pair]] = defaultdict(list)
    audits: defaultdict[tuple[str, str], list[Label]] = defaultdict(list)  # By rubric and run, oldest first.
    for label in labels:
        if label.audit:
            audits[label.rubric, label.run_id].append(label)
    for question, entry in _audited([first for first, *_ in audits.values()]):
        audited[question].append(entry)
        if entry.label.ticket and entry.label.ticket.judged_at >= since:
            recent[question, entry.label.agent, entry.label.version].append(entry.pair)
    tallies: defaultdict[_Subject, dict[str, WeightSums]] = defaultdict(
        lambda: {"pass": WeightSums(), "fail": WeightSums()}
    )
    last_judged: dict[_Subject, float] = {}
    for field, value in (item for day in days for item in day.items()):
        subject, answer, name, judged_in = structs.astuple(_decode_field(field))
        if environments and judged_in not in environments:
            continue
        if answer:
            tally = tallies[subject][answer]
            setattr(tally, name, getattr(tally, name) + float(value))
        else:
            last_judged[subject] = max(float(value), last_judged.get(subject, 0))
    questions = sorted(audited, key=lambda question: (-max(entry.judge.at for entry in audited[question]), question))
    subjects = sorted(tallies, key=lambda subject: (-last_judged.get(subject, 0), subject[0]))
    return Report(
        [_agreement(question, audited[question]) for question in questions],
        [
            _pass_rate(subject, tallies[subject]["pass"], tallies[subject]["fail"], recent[subject])
            for subject in subjects
        ],
        _between_reviewers([(first, later[0]) for first, *later in audits.values() if later]),
    )


def _between_reviewers(pairs: list[tuple[Label, Label]]) -> list[ReviewerAgreement]:
    runs, agreed = Counter(first.rubric for first, _ in pairs), defaultdict[str, list[bool]](list)
    for first, second in pairs:
        decided = estimates.decided(first.answers, second.answers)
        agreed[first.rubric] += (one == other for name, (one, other) in decided.items() if name != estimates.OVERALL)
    return [
        ReviewerAgreement(rubric=rubric, runs=count, answers=len(agreed[rubric]), agreed=sum(agreed[rubric]))
        for rubric, count in sorted(runs.items())
    ]


def _audited(labels: list[Label]) -> Iterator[tuple[_Question, _Audited]]:
    pools = defaultdict(list)
    for label in labels:
        if label.ticket and label.audited_at is not None:
            pools[label.rubric, label.agent, label.version].append((label, (label.ticket, label.audited_at)))
    for pool in pools.values():
        for (label, _), weight in zip(pool, estimates.audit_weights([audit for _, audit in pool]), strict=True):
            for judge in label.judges:
                for criterion, (reviewer, verdict) in estimates.decided(label.answers, judge.answers).items():
                    question = _Question(label.rubric, judge.rubric_version, judge.model, judge.scripted, criterion)
                    yield question, _Audited(label, judge, Pair(reviewer, verdict, weight))


def _agreement(question: _Question, audited: list[_Audited]) -> Agreement:
    agreement, kappa = estimates.agreement([entry.pair for entry in audited])
    wrong = sorted((e for e in audited if e.pair.reviewer != e.pair.judge), key=lambda e: e.label.at, reverse=True)
    return Agreement(
        *structs.astuple(question),
        labels=len(audited),
        agreement=agreement,
        kappa=kappa,
        missed=sum(entry.pair.judge for entry in wrong),
        false_alarms=sum(entry.pair.reviewer for entry in wrong),
        disagreements=tuple(entry.label.run_id for entry in wrong[:_MOST_DISAGREEMENTS]),
    )


def _pass_rate(subject: _Subject, passed: WeightSums, failed: WeightSums, pairs: list[Pair]) -> PassRate:
    question, agent, version = subject
    return PassRate(
        *structs.astuple(question),
        agent=agent,
        version=version,
        judged=round(passed.runs + failed.runs),
        labels=len(pairs),
        unweighted=passed.runs / (passed.runs + failed.runs),
        judge=estimates.judged_rate(passed, failed),
        corrected=estimates.corrected_rate(passed, failed, pairs),
    )
