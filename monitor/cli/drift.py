"""`toolwatch drift`: what the live detector would have said of recorded runs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import msgspec

from monitor.cli.options import READING, with_settings
from monitor.cli.progress import load_with_progress
from monitor.cli.terminal import plain
from monitor.dialects import Reading
from monitor.drift.backtest import Backtest, backtest
from monitor.drift.baseline import ARMED_RUNS
from monitor.drift.observation import Observation, by_subject, observe
from monitor.errors import InputError
from monitor.rubric import load_rubrics
from monitor.scoring import score
from monitor.settings import Settings

_FILE = click.Path(path_type=Path)
_ENDINGS = {"recovered": "back to normal by run", "stopped": "the version had stopped by run"}


@click.command("drift")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=_FILE)
@click.option(
    "--baseline",
    "baselines",
    multiple=True,
    type=_FILE,
    help="Runs that show normal behaviour. Default: each agent's first 500.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the episodes as JSON.")
@with_settings("rubrics", *READING)
def command(paths: Sequence[Path], baselines: Sequence[Path], as_json: bool, settings: Settings) -> None:
    """Look for drift in runs or traces, in file order."""
    rubrics, reading = load_rubrics(settings.rubrics), Reading.of(settings)
    unreadable = 0

    def observed(files: Sequence[Path]) -> list[Observation | None]:
        nonlocal unreadable
        runs, problems = load_with_progress(files, reading)
        unreadable += len(problems)
        if not runs:
            raise InputError(f"no runs in {', '.join(plain(str(file)) for file in files)}")
        return [observe(score(run, rubrics)) for run in runs]

    seeds, runs = by_subject(observed(baselines)) if baselines else {}, observed(paths)
    if len(seeds) == 1 and len(agents := by_subject(runs)) == 1:  # Two files of one agent, whatever its names.
        seeds = dict(zip(agents, seeds.values(), strict=True))
    result = backtest(runs, seeds)
    for note in _notes(result, seeded=bool(baselines)):
        click.echo(plain(note), err=True)
    if not any(report.tested for report in result.agents):
        raise InputError(f"no run was tested: an agent's baseline takes {ARMED_RUNS} runs whose calls are all visible")
    click.echo(msgspec.json.encode(result) if as_json else "\n".join(map(plain, _report(result))))
    raise SystemExit(2 if unreadable else 1 if result.alarms else 0)


def _notes(result: Backtest, *, seeded: bool) -> Iterator[str]:
    if result.left_out:
        yield f"Runs left out, as a gap hides some of their calls: {result.left_out:,}"
    for report in result.agents:
        if report.learned and (seeded or not report.tested):
            had = f"{report.seeded:,} runs in the baseline file" if seeded else "no baseline file"
            who = report.agent + (f" in {report.environment}" if report.environment else "")
            yield f"{who} has {had} and needs {ARMED_RUNS}, so its first {report.learned:,} were not tested."


def _report(result: Backtest) -> Iterator[str]:
    for alarm in result.alarms:
        ending = f"{_ENDINGS[alarm.ending]} {alarm.ended:,}" if alarm.ending else "still open"
        yield f"Run {alarm.at:,}: {alarm.summary}"
        yield f"  {alarm.signal}; began near run {alarm.began:,}; {ending}"
        yield from (f"  also {other}" for other in alarm.others)
        if alarm.examples_after:
            yield f"  examples: {', '.join(alarm.examples_after)}"
        yield ""
    for shift in result.shifts:
        yield f"Near run {shift.began:,}: {shift.summary}"
        yield f"  a change in requests, not in the agent; marked by {', '.join(shift.words)}"
        if shift.examples:
            yield f"  examples: {', '.join(shift.examples)}"
        yield ""
    episodes, tested = len(result.alarms), sum(report.tested for report in result.agents)
    yield f"{episodes or 'No'} episode{'s' * (episodes != 1)} of drift in {tested:,} tested runs."
