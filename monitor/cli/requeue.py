"""`toolwatch requeue`."""

from collections import Counter

import click

from monitor.cli.connection import with_database
from monitor.cli.options import REDIS, with_settings
from monitor.cli.terminal import plain
from monitor.judge.live.dispatch import Dispatcher
from monitor.judge.live.jobs import Jobs
from monitor.settings import Settings


@click.command("requeue")
@click.option("--dry-run", is_flag=True, help="Say why the jobs failed, and change nothing.")
@with_settings(*REDIS)
def command(settings: Settings, dry_run: bool) -> None:
    """Put the judge's dead letters back in its queue."""
    letters = with_database(settings, lambda database: Jobs(database).dead_letters())
    latest = {letter.reason: letter.message for letter in letters}
    for reason, count in Counter(letter.reason for letter in letters).most_common():
        click.echo(plain(f"{count:>6}  {reason}  {latest[reason]}"))
    if not letters:
        click.echo("There are no dead letters.")
    elif not dry_run:
        queued, dropped = with_database(settings, lambda database: Dispatcher(settings, database).requeue())
        click.echo(f"Requeued {queued}." + (f" Dropped {dropped}: unreadable, gone or already queued." * bool(dropped)))
