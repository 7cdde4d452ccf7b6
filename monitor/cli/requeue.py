"""`toolwatch requeue`."""

from collections import Counter
from functools import partial

import click

from monitor.cli.connection import with_database, with_history
from monitor.cli.options import REDIS, with_settings
from monitor.cli.terminal import plain
from monitor.history import History
from monitor.judge.live.dispatch import Dispatcher
from monitor.judge.live.jobs import Jobs
from monitor.settings import Settings
from monitor.store.database import Database


@click.command("requeue")
@click.option("--dry-run", is_flag=True, help="Say why the jobs failed, and change nothing.")
@with_settings(*REDIS, "database_url")
def command(settings: Settings, dry_run: bool) -> None:
    """Put the judge's dead letters back in its queue."""
    letters = with_database(settings, lambda database: Jobs(database).dead_letters())
    latest = {letter.reason: letter.message for letter in letters}
    for reason, count in Counter(letter.reason for letter in letters).most_common():
        click.echo(plain(f"{count:>6}  {reason}  {latest[reason]}"))
    if not letters:
        click.echo("There are no dead letters.")
    elif not dry_run:
        queued, dropped = with_history(settings, partial(_requeue, settings))
        click.echo(f"Requeued {queued}." + (f" Dropped {dropped}: unreadable, gone or already queued." * bool(dropped)))


async def _requeue(settings: Settings, database: Database, history: History) -> tuple[int, int]:
    """Redis drops clean runs first. Were they not brought back, only the flagged ones would be judged."""
    letters = await Jobs(database).dead_letters()
    await history.recall([run_id for letter in letters if letter.job for run_id in letter.job.run_ids])
    return await Dispatcher(settings, database).requeue()
