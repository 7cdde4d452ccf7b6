"""`toolwatch accept`: make a change in behaviour the new normal, after it is seen or ahead of a release."""

import getpass
from collections.abc import Sequence

import click

from monitor.cli.connection import with_database
from monitor.cli.options import REDIS, with_settings
from monitor.cli.terminal import plain
from monitor.drift.episode import Episode, signature
from monitor.drift.live.store import DriftStore
from monitor.errors import InputError
from monitor.settings import Settings
from monitor.store.database import Database


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # As in a container whose user id has no name.
        raise InputError("your user name is unknown here; say who decided with --by") from None


@click.command("accept")
@click.argument("agent")
@click.argument("version", required=False)
@click.option("--why", required=True, help="The reason, for the record.")
@click.option("--by", help="Who decided. Default: your user name.")
@click.option(
    "--ahead", is_flag=True, help="Announce a change that VERSION is meant to make, so that it raises no alert."
)
@click.option("--tool", "tools", multiple=True, help="With --ahead: only changes that involve this tool are intended.")
@with_settings(*REDIS)
def command(
    agent: str, version: str | None, why: str, by: str | None, ahead: bool, tools: Sequence[str], settings: Settings
) -> None:
    """Accept an agent's open episode of drift as its new normal. AGENT may also be an episode's id."""
    if ahead and not version:
        raise InputError("--ahead needs the VERSION that is about to be released")
    if tools and not ahead:
        raise InputError("--tool goes with --ahead; an open episode is accepted whole")
    who = by or _user_name()

    async def announce(database: Database) -> str:
        store = DriftStore(database)
        made = await store.announce(agent, version or "", by=who, why=why, tools=tools)
        seen = any(item.agent == made.agent and item.runs for item in await store.baselines())
        doubt = "" if seen else " No agent of that name has a baseline yet; check its spelling."
        return f"Announced until {made.expires}: {made.agent} {made.version} is meant to change.{doubt}"

    async def accept(database: Database) -> str:
        store = DriftStore(database)
        episode = await store.episode(agent) or _only(
            await store.episodes(open_only=True), await store.episodes(agent, version, open_only=True)
        )
        accepted = await store.accept(episode.id, by=who, why=why)
        if not accepted or not accepted.acceptance:
            raise InputError("that episode is no longer kept")
        first = accepted.acceptance
        if (first.by, first.why) != signature(who, why):
            raise InputError(plain(f"{first.by} has already accepted this change: {first.why}"))
        return f"Accepted by {first.by}: {accepted.summary}"

    click.echo(plain(with_database(settings, announce if ahead else accept)))


def _only(every: Sequence[Episode], matching: Sequence[Episode]) -> Episode:
    if len(matching) == 1:
        return matching[0]
    listed = "".join(f"\n  {episode.id}  {plain(episode.summary)}" for episode in matching or every)
    if matching:
        raise InputError(f"{len(matching)} episodes match; name a version, or an episode's id:{listed}")
    others = f" These are open:{listed}" if every else ""
    raise InputError(f"no open episode matches. For a change that is still to come, add --ahead.{others}")
