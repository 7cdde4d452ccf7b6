"""Episodes of drift, what people say about them, and the comparison that a rollout gates on."""

from typing import Annotated

from msgspec import Meta
from starlette.exceptions import HTTPException

from monitor.drift.comparison import Comparison
from monitor.drift.episode import Announcement, Episode, Readiness, signature
from monitor.drift.live.explanation import Explanation, explain
from monitor.trajectory import Record
from monitor.web.api.authors import Authored
from monitor.web.routing import Router
from monitor.web.site import Site

route = Router("drift")

Tolerance = Annotated[float, Meta(gt=0, lt=1, description="The largest difference in a share that passes.")]


class EpisodeQuery(Record, kw_only=True):
    agent: str | None = None
    version: str | None = None
    tool: str | None = None
    signal: str | None = None
    environment: str | None = None
    open: bool = False


class Episodes(Record):
    episodes: list[Episode]


class Reason(Authored, kw_only=True):
    why: str


class NewAnnouncement(Reason, kw_only=True):
    agent: str
    version: str
    tools: tuple[str, ...] = ()


class Baselines(Record):
    baselines: list[Readiness]


class CompareQuery(Record, kw_only=True):
    agent: str
    baseline: str
    candidate: str
    environment: Annotated[str | None, Meta(description="Default: where both have run, production first.")] = None
    tolerance: Tolerance | None = None


@route("GET", "/episodes")
async def list_episodes(site: Site, query: EpisodeQuery) -> Episodes:
    """List episodes of drift, the open ones first"""
    return Episodes(
        await site.drift.episodes(
            query.agent, query.version, query.tool, query.signal, query.environment, open_only=query.open
        )
    )


@route("GET", "/episodes/{id}")
async def get_episode(site: Site, id: str) -> Episode:
    """Get an episode"""
    return _found(await site.drift.episode(id))


@route("GET", "/episodes/{id}/explanation")
async def explain_episode(site: Site, id: str) -> Explanation:
    """Say what changed in an episode's instructions, tools and model, and whether outcomes got worse"""
    return await explain(site.history, await get_episode(site, id), await site.drift.baselines())


@route("POST", "/episodes/{id}/accept")
async def accept_episode(site: Site, who: str, id: str, body: Reason) -> Episode:
    """Accept what an episode shows as the new normal, which ends it

    The answer is 409 if someone else has accepted it already.
    """
    by, why = signature(body.author(who), body.why)
    episode = _found(await site.drift.accept(id, by=by, why=why))
    if (first := episode.acceptance) and (first.by, first.why) != (by, why):
        raise HTTPException(409, f"{first.by} has already accepted this change: “{first.why}” Yours was not recorded.")
    return episode


@route("POST", "/announcements")
async def announce_change(site: Site, who: str, body: NewAnnouncement) -> Announcement:
    """Announce that a version is meant to behave differently

    Its first episode is accepted as it opens, with no alert. `tools` narrows that to an episode led by one of them.
    """
    return await site.drift.announce(body.agent, body.version, by=body.author(who), why=body.why, tools=body.tools)


@route("GET", "/baselines")
async def list_baselines(site: Site) -> Baselines:
    """Say whether each baseline is ready, with the last shifts in its agent's requests"""
    return Baselines(await site.drift.baselines())


@route("GET", "/compare")
async def compare_versions(site: Site, query: CompareQuery) -> Comparison:
    """Compare two versions of an agent

    The verdict is `pass`, `fail` or `not enough data`.
    """
    return await site.drift.compare(
        query.agent,
        baseline=query.baseline,
        candidate=query.candidate,
        environment=query.environment,
        tolerance=query.tolerance,
    )


def _found(episode: Episode | None) -> Episode:
    if episode is None:
        raise HTTPException(404, "There is no such episode. An old one may have been dropped.")
    return episode
