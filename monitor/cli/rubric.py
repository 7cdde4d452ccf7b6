"""`toolwatch rubric`: draft rubrics, check them, and measure them against labelled runs."""

import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import msgspec
from msgspec import structs

from monitor.cli import draft, options
from monitor.cli.progress import load_with_progress
from monitor.cli.terminal import plain
from monitor.dialects import Reading
from monitor.errors import InputError
from monitor.judge import offline
from monitor.judge.comparison import LabelComparison, compare, is_labelled
from monitor.judge.decisions import HOW_TO_JUDGE
from monitor.redact import Redactor
from monitor.rubric import Rubric, json_schema, load_rubrics
from monitor.scoring.redacting import score_and_redact
from monitor.settings import Settings
from monitor.trajectory import Trajectory

_PATH = click.Path(path_type=Path)


@click.group("rubric")
def command() -> None:
    """Draft rubrics, check them, and test them against labelled runs."""


command.add_command(draft.command)


@command.command()
@click.argument("paths", nargs=-1, type=_PATH)
@options.with_settings("rubrics")
def check(paths: Sequence[Path], settings: Settings) -> None:
    """Validate rubric files, or folders of them, as `serve` would."""
    broken = False
    places: Sequence[Path | None] = paths or [settings.rubrics]
    for path in places:
        try:
            for rubric in load_rubrics(path):
                parts = f"rules: {len(rubric.rules)}, criteria: {len(rubric.criteria)}"
                click.echo(
                    f"ok  {rubric.name} (version {rubric.version}; {parts}, references: {len(rubric.references)})"
                )
        except InputError as error:
            broken = True
            click.echo(f"Error: {plain(str(error))}", err=True)
    raise SystemExit(2 if broken else 0)


@command.command()
def schema() -> None:
    """Print the JSON Schema of a rubric, for editors."""
    click.echo(msgspec.json.format(msgspec.json.encode(json_schema())))


@command.command()
@click.argument("files", nargs=-1, required=True, type=_PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the scores and the disagreements as JSON.")
@options.with_settings("rubrics", *options.JUDGE, *options.READING, *options.REDACTION)
def test(files: Sequence[Path], as_json: bool, settings: Settings) -> None:
    """Score --rubrics against runs that have `labels` or `success`, and list the disagreements.

    Exit status: 0 no disagreement, 1 some, 2 bad input or nothing to compare.
    """
    if rubric_file := next((file for file in files if file.suffix.lower() in (".yaml", ".yml")), None):
        raise InputError(f"{rubric_file} is not a file of runs; name a rubric with --rubrics {rubric_file}")
    rubrics = [_answerable(rubric, settings) for rubric in load_rubrics(settings.rubrics)]
    runs, problems = load_with_progress(files, Reading.of(settings))
    parts = [compare(_assess(runs, rubric, settings), rubric) for rubric in rubrics]
    result = LabelComparison(
        [s for part in parts for s in part.scores], [d for part in parts for d in part.disagreements]
    )
    if not result.scores:
        raise InputError(
            "no run that these rubrics apply to has a label for them. Give runs `success`, or `labels` such as "
            f'{{"{rubrics[0].name}/CRITERION": "fail"}}.'
        )
    click.echo(msgspec.json.encode(result) if as_json else "\n".join(map(plain, _lines(result))))
    if not any(score.compared for score in result.scores):
        raise InputError("nothing could be compared: no labelled run got a pass or a fail")
    raise SystemExit(2 if problems else 1 if result.disagreements else 0)


def _answerable(rubric: Rubric, settings: Settings) -> Rubric:
    if settings.judge_model or not rubric.criteria:
        return rubric
    if not rubric.rules:
        raise InputError(f"the rubric {rubric.name} has criteria, and they need a judge. {HOW_TO_JUDGE}")
    click.echo(f"With no --judge-model, only the checks and rules of {rubric.name} are tested.", err=True)
    return structs.replace(rubric, criteria=())


def _assess(runs: Sequence[Trajectory], rubric: Rubric, settings: Settings) -> list[Trajectory]:
    """Only labelled runs are paid for, and the other turns of their conversations where the rubric needs those."""
    redactor = Redactor.of(settings, secrets.token_bytes(32))
    whole = {r.conversation_id for r in runs if rubric.scope == "conversation" and is_labelled(r, rubric)} - {None}
    wanted = (run for run in runs if run.conversation_id in whole or is_labelled(run, rubric))
    # A reference would tell the judge what it does not know in production, and often decided the label.
    scored = [score_and_redact(structs.replace(run, reference=None), [rubric], redactor) for run in wanted]
    judged = offline.judge_all(scored, [rubric], settings)
    if failed := [judging for run in judged for judging in run.judging if judging.state == "failed"]:
        click.echo(plain(f"Runs left undecided by a failed call: {len(failed)}. {failed[0].message}"), err=True)
    return judged


def _lines(result: LabelComparison) -> Iterator[str]:
    for wrong in result.disagreements:
        yield f"{wrong.run_id}  {wrong.rubric}/{wrong.criterion}: labelled {wrong.label}, got {wrong.verdict}"
        yield f"    {wrong.reason}"
    names = [f"{score.rubric}/{score.criterion}" for score in result.scores]
    row = f"{{:{max(map(len, names))}}}  {{:>8}}  {{:>9}}  {{:>9}}  {{:>5}}  {{:>6}}  {{:>12}}".format
    yield from [""] * bool(result.disagreements)
    yield row("", "compared", "undecided", "agreement", "kappa", "missed", "false alarms")
    for name, score in zip(names, result.scores, strict=True):
        agreed = "-" if score.agreement is None else f"{score.agreement:.0%}"
        kappa = "-" if score.kappa is None else f"{score.kappa:.2f}"
        yield row(name, score.compared, score.undecided, agreed, kappa, score.missed, score.false_alarms)
