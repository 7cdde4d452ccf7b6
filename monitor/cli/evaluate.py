"""`toolwatch eval`: the live pipeline's rebuild, checks and judge, on files and with no Redis."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import click
import msgspec
from msgspec.structs import replace

from monitor import scoring
from monitor.cli import gate, junit, options, report
from monitor.cli.progress import load_with_progress
from monitor.cli.terminal import plain
from monitor.dialects import Reading
from monitor.errors import InputError
from monitor.files import langsmith
from monitor.redact import Redactor
from monitor.rubric import ArgsMode, Mode, Rubric, load_rubrics
from monitor.scoring.matching import closeness
from monitor.scoring.redacting import score_and_redact
from monitor.scoring.summary import summarize
from monitor.scoring.unused import unused_parts, unused_rubrics
from monitor.settings import Settings
from monitor.trajectory import Trajectory

_PATH = click.Path(path_type=Path)


@click.command("eval")
@click.argument("files", nargs=-1, required=True, type=_PATH)
@click.option(
    "--mode", type=click.Choice(get_args(Mode)), help="How calls match a reference. Default: its own, or strict."
)
@click.option("--args", type=click.Choice(get_args(ArgsMode)), help="How arguments match. Default: its own, or exact.")
@click.option(
    "--references", type=_PATH, help="Test cases from incidents, or a LangSmith dataset export, for these runs."
)
@click.option("--min-pass-k", type=gate.LowestPassK(), multiple=True, help="Lowest pass^k, such as 4=0.8. Repeatable.")
@click.option("--min-precision", type=gate.Share(), help="Lowest mean call precision.")
@click.option("--min-recall", type=gate.Share(), help="Lowest mean call recall.")
@click.option("--max-flagged", type=gate.Share(), help="Largest share of flagged runs.")
@click.option("--max-unknown", type=gate.Share(), help="Largest share of runs whose outcome is unknown.")
@click.option("--json", "as_json", is_flag=True, help="Print every trajectory and the summary as JSON.")
@click.option("--junit", "junit_file", type=_PATH, help="Also write JUnit XML to this file.")
@click.option("--dry-run", is_flag=True, help="Print the judge's prompts and their cost, and call no model.")
@options.with_settings("rubrics", *options.JUDGE, *options.READING, *options.REDACTION)
def command(
    *,
    files: Sequence[Path],
    mode: Mode | None,
    args: ArgsMode | None,
    references: Path | None,
    as_json: bool,
    junit_file: Path | None,
    dry_run: bool,
    settings: Settings,
    **limits: Any,
) -> None:
    """Score the runs in trace exports, run files or folders of them.

    \b
    Exit status:
      0  every threshold is met; or, with none given, no run is flagged or has failed
      1  otherwise
      2  bad input, even one record that cannot be read, or a judge that cannot be used
    """
    rubrics = load_rubrics(settings.rubrics)
    redactor = Redactor.of(settings, secrets.token_bytes(32))
    dataset = langsmith.read_dataset(references) if references else langsmith.Dataset()
    runs, problems = _load(files, settings)
    if references and runs:
        _check_coverage(references, dataset, runs)

    def assess(run: Trajectory) -> Trajectory:
        examples = dataset.examples_for(run)
        applying = scoring.with_cases(run, rubrics, [example.case for example in examples if example.case])
        ways = [
            replace(run, task=run.task or example.task, reference=run.reference if example.case else example.reference)
            for example in examples
        ]
        scored = [score_and_redact(way, applying, redactor, mode=mode, args=args) for way in ways or [run]]
        return max(scored, key=lambda way: closeness(way.match) if way.match else ())

    runs = list(map(assess, runs))
    for warning in (*unused_rubrics(rubrics, runs), *unused_parts(rubrics, runs)):
        _warn(warning)
    if runs and (mode or args) and not any(run.match for run in runs):
        _warn("No run has a reference, so --mode and --args change nothing.")
    if dry_run:
        _show_prompts(runs, rubrics, settings, as_json)
        raise SystemExit(2 if problems else 0)
    if settings.judge_model:
        runs, obstacles = _judge(runs, rubrics, settings)
        problems += obstacles
    elif settings.rubrics and any(rubric.criteria for rubric in rubrics):
        _warn("Criteria are not asked without --judge-model; only checks, rules and references count.")

    summary = summarize(runs)
    thresholds = list(gate.thresholds(runs, summary, gate.Limits(**limits))) if runs else []
    result = gate.Result(trajectories=runs, summary=summary, thresholds=thresholds, problems=problems)
    click.echo(msgspec.json.encode(result) if as_json else "\n".join(report.render(result)))
    if junit_file:
        _write(junit_file, junit.render(result))
    raise SystemExit(result.exit_status)


def _load(files: Sequence[Path], settings: Settings) -> tuple[list[Trajectory], list[str]]:
    runs, unreadable = load_with_progress(files, Reading.of(settings))
    problems = [str(problem) for problem in unreadable]
    if not runs and not problems:
        problems.append("No agent run is in these files: a run needs a model or tool span, `messages` or `calls`.")
        _warn(problems[0])
    return runs, problems


def _check_coverage(file: Path, dataset: langsmith.Dataset, runs: Sequence[Trajectory]) -> None:
    without = [run for run in runs if not dataset.examples_for(run)]
    if len(without) == len(runs):
        raise InputError(f"{file}: no example fits a run; give both the same `task`, or the same question")
    if without:
        _warn(f"Runs that have no example in {file}: {len(without)} of {len(runs)}, such as {without[0].id}.")
    used = {example.case.name for run in runs for example in dataset.examples_for(run) if example.case}
    if untried := [name for name in dataset.cases if name not in used]:
        _warn(f"Test cases that fit no run: {len(untried)} of {len(dataset.cases)}, such as {untried[0]}.")


def _judge(runs: list[Trajectory], rubrics: Sequence[Rubric], settings: Settings) -> tuple[list[Trajectory], list[str]]:
    """A failed call leaves its run unknown. A provider that never answers is a wrong setting, not a passed gate."""
    from monitor.judge import errors, offline

    runs = offline.judge_all(runs, rubrics, settings)
    tried = [judging for run in runs for judging in run.judging if judging.state != "skipped"]
    failed = [judging for judging in tried if judging.state == "failed"]
    if failed:
        _warn(f"Judge calls that failed: {len(failed)} of {len(tried)}. {failed[0].message}")
    elif runs and not tried:
        _warn(f"No run was judged. {runs[0].judging[0].message}")
    unusable = tried and sum(judging.reason in errors.PROVIDER_ERRORS for judging in failed) == len(tried)
    return runs, [failed[0].message] if unusable else []


def _show_prompts(runs: Sequence[Trajectory], rubrics: Sequence[Rubric], settings: Settings, as_json: bool) -> None:
    from monitor.judge import offline

    prompts = offline.dry_run(runs, rubrics, settings)
    tokens = sum(prompt.tokens for prompt in prompts)
    costs = [prompt.cost_dollars for prompt in prompts if prompt.cost_dollars is not None]
    cost = sum(costs) if len(costs) == len(prompts) else None
    if as_json:
        summary = {"calls": len(prompts), "tokens": tokens, "cost_dollars": cost}
        click.echo(msgspec.json.encode({"prompts": prompts, "summary": summary}))
        return
    for prompt in prompts:
        click.secho(plain(f"Run {prompt.run_id}, rubric {prompt.rubric}, about {prompt.tokens:,} tokens"), bold=True)
        click.echo(f"{plain(prompt.prompt, lines=True)}\n")
    unpriced = "the model's price is not known" if settings.judge_model else "give --judge-model to see the cost"
    price = unpriced if cost is None else f"about ${cost:.4f}"
    click.echo(f"Calls that would be made: {len(prompts):,}; about {tokens:,} tokens; {price}. No model was called.")


def _warn(line: str) -> None:
    click.echo(plain(line), err=True)


def _write(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}") from error
