"""`toolwatch import`"""

from typing import IO

import click

from monitor.admin import backup
from monitor.cli.connection import with_history
from monitor.cli.options import REDIS, with_settings
from monitor.errors import InputError
from monitor.settings import Settings


@click.command("import")
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@with_settings(*REDIS, "database_url")
def command(settings: Settings, file: IO[str]) -> None:
    """Restore a backup from `toolwatch export`; - reads standard input.

    It adds to what is stored, and adopts the backup's redaction key. A damaged backup changes nothing.
    """
    try:
        contents = backup.decode(file.read())
    except UnicodeError as error:
        raise InputError(f"{file.name} is not UTF-8 text. If it is compressed, unpack it first.") from error
    except InputError as error:
        raise InputError(f"{file.name} was not imported: {error}. Nothing was changed.") from error
    with_history(settings, lambda database, history: backup.restore(database, history, contents), create=True)
    click.echo(f"Imported {contents.summary}.")
