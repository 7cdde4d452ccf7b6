"""The live detector over recorded runs, whose order stands in for the clock."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, structs

from monitor.drift.detector import Detector
from monitor.drift.episode import Ending, Episode, Severity, Shift, is_production
from monitor.drift.features import Signal
from monitor.drift.observation import Observation, Subject
from monitor.drift.state import AgentState
from monitor.trajectory import Record


class Entry(Record, kw_only=True):
    """An episode, placed by the numbers of runs, which count from 1."""

    at: int
    tool: str | None
    signal: Signal
    severity: Severity
    agent: str
    environment: str | None
    version: str | None
    model: str | None
    summary: str
    before: float
    after: float
    began: int
    ended: int | None
    ending: Ending | None
    others: tuple[str, ...]
    examples_before: tuple[str, ...]
    examples_after: tuple[str, ...]


class ShiftEntry(Record, kw_only=True):
    """A shift in requests, placed like an episode."""

    agent: str
    environment: str | None
    summary: str
    words: tuple[str, ...]
    before: float
    after: float
    began: int
    examples: tuple[str, ...]


class AgentReport(Struct):
    agent: str
    environment: str | None
    seeded: int  # Runs of the baseline file.
    learned: int = 0  # Runs that went to arm the baseline, and so were not tested.
    tested: int = 0


class Backtest(Record):
    alarms: list[Entry]  # Changes in the agent.
    shifts: list[ShiftEntry]  # Changes in what it is asked.
    agents: list[AgentReport]
    left_out: int  # Runs with a gap that hides calls.


def backtest(runs: Sequence[Observation | None], seeds: Mapping[Subject, Sequence[Observation]]) -> Backtest:
    detectors: dict[Subject, Detector] = {}
    reports: dict[Subject, AgentReport] = {}
    entries: dict[str, Entry] = {}
    shifts: dict[str, Shift] = {}  # By their first runs.
    for number, run in enumerate(runs, 1):
        if run is None:
            continue
        if run.subject not in detectors:
            unnamed = seeds.get((run.agent, None), ()) if is_production(run.environment) else ()
            seed = seeds.get(run.subject, unnamed)
            detectors[run.subject] = Detector(AgentState(run.agent, environment=run.environment))
            detectors[run.subject].seed([structs.replace(run, id="") for run in seed])
            reports[run.subject] = AgentReport(*run.subject, seeded=len(seed))
        detector, report = detectors[run.subject], reports[run.subject]
        if detector.learning:
            report.learned += 1
        else:
            report.tested += 1
        detector.add(structs.replace(run, id=str(number)), now=0)  # A file's own ids may repeat.
        while detector.changed:
            key, episode = detector.changed.popitem()
            entries[key] = _entry(episode, runs, at=entries[key].at if key in entries else number, now=number)
        if shift := detector.agent.shifts.open:
            shifts[shift.first_run] = shift
    shift_entries = [_shift_entry(shift, runs) for shift in shifts.values()]
    return Backtest(list(entries.values()), shift_entries, list(reports.values()), left_out=runs.count(None))


def _ids(numbers: Sequence[str], runs: Sequence[Observation | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(run.id for number in numbers if (run := runs[int(number) - 1])))


def _shift_entry(shift: Shift, runs: Sequence[Observation | None]) -> ShiftEntry:
    return ShiftEntry(
        agent=shift.agent,
        environment=shift.environment,
        summary=shift.summary,
        words=shift.words,
        before=shift.before,
        after=shift.after,
        began=int(shift.first_run),
        examples=_ids(shift.examples, runs),
    )


def _entry(episode: Episode, runs: Sequence[Observation | None], *, at: int, now: int) -> Entry:
    return Entry(
        at=at,
        tool=episode.tool or None,
        signal=episode.signal,
        severity=episode.severity,
        agent=episode.agent,
        environment=episode.environment,
        version=episode.version,
        model=episode.model,
        summary=episode.summary,
        before=episode.before,
        after=episode.after,
        began=int(episode.first_run),
        ended=now if episode.ended else None,
        ending=episode.ending,
        others=episode.others,
        examples_before=_ids(episode.examples_before, runs),
        examples_after=_ids(episode.examples_after, runs),
    )
