"""`toolwatch forget`"""

from functools import partial
from itertools import chain

import click

from monitor.admin import forget
from monitor.cli.connection import with_history
from monitor.cli.options import REDIS, with_settings
from monitor.dialects import Reading
from monitor.errors import InputError
from monitor.history import History
from monitor.otlp.parcels import unpack
from monitor.rebuild import rebuild_all
from monitor.settings import Settings
from monitor.store.database import Database
from monitor.store.lookup import Lookup
from monitor.store.spool import Spool
from monitor.trajectory import Context, Message, Trajectory


@click.command("forget")
@click.option("--user", "user_id", metavar="ID", help="The span attribute user.id, as the agent sent it.")
@click.option("--conversation", "conversation_id", metavar="ID", help="A conversation's id.")
@click.option("--trace", "trace_id", metavar="ID", help="A trace's id.")
@with_settings(*REDIS, "database_url", "conversation_attribute", "redact_pattern")
def command(settings: Settings, **ids: str | None) -> None:
    """Remove every copy of a user's, a conversation's or a trace's runs, from Redis, from history and from their files.

    Their reviews, labels and accepted paths go too, as do later turns that repeat them. This cannot be undone.
    """
    given = [(kind, value) for kind, value in ids.items() if value and value.strip()]
    if len(given) != 1:
        raise InputError("give exactly one of --user, --conversation and --trace")
    with_history(settings, lambda database, history: _forget(database, history, settings, *given[0]))


async def _forget(database: Database, history: History, settings: Settings, kind: str, value: str) -> None:
    spool, reading = Spool(database, settings), Reading.of(settings)
    waiting = {
        trace_id: [_ids_of(run) for run in rebuild_all(unpack(trace_id, parcels), reading)]
        async for trace_id, parcels in spool.waiting()
    }
    find = partial(forget.find, database, history, settings, kind, value, list(chain(*waiting.values())))
    traces = {trace_id for run in await find() for trace_id in run.trace_ids}
    if kind == "trace_id":  # Its spans may make no run.
        traces |= (await Lookup(database, settings).forms())(kind, value)
    # A loop's spool holds several traces.
    traces |= {key for key, runs in waiting.items() if any(traces.intersection(run.trace_ids) for run in runs)}
    await spool.forget(traces)
    # A run may have left the spool meanwhile, and is now found in the store.
    stored = await forget.remove(database, history, settings, kind, value, await find())
    spooled = len(traces & waiting.keys())
    if stored or spooled:
        click.echo(f"Removed stored runs: {stored}, waiting traces: {spooled}.")
    else:
        click.echo(
            ("No run in Redis has this id." if history.is_throwaway else "No run has this id, so none was removed.")
            + " If you expected some, check the id, and give the --namespace, --redact-pattern and "
            "--conversation-attribute that `serve` has. If Redis has ever lost its data, first import a backup from "
            "before then: older runs were redacted with its key."
        )
    if history.is_throwaway:
        click.echo(
            "History was not found here, so only the runs that Redis holds were counted. Each `web` replica removes "
            "the older ones from its own, before it serves another page. For PostgreSQL, give --database-url."
        )
    elif not await history.writer.purge():
        click.echo("A long read is in the way, so history's files may still hold them. Run this again.", err=True)
    # Even so: the files may hold the spans of runs that retention has dropped.
    if refusal := await forget.rewrite_files(database):
        click.echo(f"Redis would not rewrite its files, which may hold them until it does: {refusal}", err=True)
    elif stored or spooled:
        click.echo("Redis's files no longer hold them. Backups, and replicas' files, are yours to clear.")


def _ids_of(run: Trajectory) -> Trajectory:
    """Only what ties it to other runs. Unpacked, a full spool would not fit in memory."""
    ties = {name: getattr(run, name) for name in ("id", "trace_ids", "started", "agent", "conversation_id", "user_id")}
    return Trajectory(**ties, context=Context(messages=(Message(kind="user"),) if run.context.messages else ()))
