"""`toolwatch rubric draft`"""

import secrets
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from monitor.cli import options
from monitor.cli.progress import load_with_progress
from monitor.dialects import Reading
from monitor.drafting.model import write_drafts
from monitor.drafting.rubric import MOST_RUNS, choose_an_agent, draft_rubric
from monitor.redact import Redactor
from monitor.rubric import load_rubrics
from monitor.settings import Settings
from monitor.trajectory import Trajectory


@click.command("draft")
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@click.option("--agent", help="Whose runs to draft from. Needed where there are several agents.")
@options.with_settings("rubrics", *options.JUDGE, *options.READING, *options.REDACTION, *options.REDIS, "database_url")
def command(files: Sequence[Path], agent: str | None, settings: Settings) -> None:
    """Print a rubric drafted from the runs in FILES, or else from those that `serve` has stored.

    It holds what the agent nearly always does and, with --judge-model, what its instructions demand. Rules that
    --rubrics has already are left out. Every draft is a note, with a comment on how it did on held-out runs.
    """
    in_force = load_rubrics(settings.rubrics)
    if files:
        everyone, problems = load_with_progress(files, Reading.of(settings))
        runs, redactor = _of_agent(everyone, agent), Redactor.of(settings, secrets.token_bytes(32))
    else:
        (runs, redactor), problems = _stored(settings, agent), []
    if settings.judge_model:
        click.echo(f"Asking {settings.judge_model} for rules. This can take a few minutes.", err=True)
    drafted = draft_rubric(
        runs[0].agent,
        runs,
        in_force=in_force,
        translate=partial(write_drafts, settings, redactor) if settings.judge_model else None,
        stands_for=None if files else redactor.stands_for,  # A file's placeholders were made with another key.
    )
    click.echo(drafted.encode(), nl=False)  # As UTF-8, which a rubric file must be, whatever the terminal's encoding.
    raise SystemExit(2 if problems else 0)


def _of_agent(runs: Sequence[Trajectory], agent: str | None) -> list[Trajectory]:
    """The newest first."""
    known = [name for name, _ in Counter(run.agent for run in runs).most_common()]
    if not (agent in known if agent else len(known) == 1):
        raise choose_an_agent(agent, known)
    own = [run for run in runs if run.agent == (agent or known[0])]
    return sorted(own, key=lambda run: run.started or "")[::-1][:MOST_RUNS]


def _stored(settings: Settings, agent: str | None) -> tuple[list[Trajectory], Redactor]:
    # Imported here, so that the other `rubric` commands load no database.
    from monitor.cli.connection import with_history
    from monitor.drafting.live.drafts import runs_of
    from monitor.history import History
    from monitor.store.database import Database

    async def read(database: Database, history: History) -> tuple[list[Trajectory], Redactor]:
        runs = await history.query(partial(runs_of, agent=agent))
        return runs, Redactor.of(settings, await database.redaction_key())

    return with_history(settings, read)
