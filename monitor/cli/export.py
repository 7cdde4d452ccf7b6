"""`toolwatch export`"""

import os

import click

from monitor.admin import backup
from monitor.cli.connection import with_history
from monitor.cli.options import REDIS, with_settings
from monitor.errors import InputError
from monitor.history import History
from monitor.settings import Settings
from monitor.store.database import Database


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@with_settings(*REDIS, "database_url")
def command(settings: Settings, file: str) -> None:
    """Back up all that people entered, to FILE or standard output.

    That is reviews, labels, accepted paths and drift decisions, with the runs behind them and the redaction key.
    Keep the file secret: the key lets its holder test guesses against placeholders.
    """
    contents = with_history(settings, _dump)
    os.umask(0o077)
    try:
        with click.open_file(file, "wb", atomic=file != "-") as stream:
            stream.write(backup.encode(contents))
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}") from error
    click.echo(f"Exported {contents.summary}.", err=True)


async def _dump(database: Database, history: History) -> backup.Backup:
    if history.is_throwaway:
        click.echo(
            "History was not found here, so the backup may lack runs that were decided with their whole problem. "
            "Give the --database-url or --data-dir that `serve` has.",
            err=True,
        )
    return await backup.dump(database, history)
