import html
import itertools
import re

from monitor.drift.live.queue import DriftQueue
from monitor.drift.live.store import DriftStore
from monitor.store.runs import Runs
from monitor.trajectory import Feedback
from tests.support.sre import Sre
from tests.support.web import judge_in_sample, listed, make_run, store, text_of, verdicts

CUSTOMERS = itertools.count()
RULE = "Look up the <b>policy</b> first."


def good(**fields):
    prompt = f"You help customer {next(CUSTOMERS)}. {RULE} Be brief."
    return make_run("policy", "refund", **{"instructions": prompt, "model": "m"} | fields)


def bad(**fields):
    prompt = f"You help customer {next(CUSTOMERS)}. Be brief."
    return make_run("refund", flags=["policy-first"], instructions=prompt, model="m", **fields)


async def arrive(database, runs):
    """As the evaluator commits them: stored and queued for the detector in one step."""
    step, now = database.transaction(), await database.now()
    Runs(database).add(step, runs, now)
    DriftStore(database).observe(step, runs, now)
    assert not await step.commit()
    await DriftQueue(database).fold()
    return runs


async def test_an_episode_shows_the_deleted_sentence_and_what_got_worse_under_the_same_version(web, database):
    liked = await arrive(database, [good(feedback=(Feedback(name="thumbs", value=True),)) for _ in range(600)])
    disliked = await arrive(database, [bad(feedback=(Feedback(name="thumbs", value=False),)) for _ in range(106)])
    await judge_in_sample(database, liked[:20], verdicts("pass"))
    await judge_in_sample(database, disliked[:20], verdicts("fail"))
    await arrive(database, [bad(environment="staging")])
    (episode,) = await DriftStore(database).episodes()

    page = await text_of(web, f"/drift/{episode.id}")
    assert f"What changed within this version Make this a rule Instructions Removed {RULE} Unchanged: model." in page
    for outcome in ("Flagged by a check or rule", "Failed by the judge", "Negative feedback"):
        assert f"{outcome} 0% → 100% worse" in page
    assert "With an error 0% → 0% no clear change" in page

    source = (await web.get(f"/drift/{episode.id}")).text
    query, count = re.search(r'href="/runs\?([^"]*)">See these (\d+) runs', source).groups()
    await store(database, bad())
    assert len(await listed(web, html.unescape(query))) == int(count) == 106


async def test_a_new_version_is_explained_against_the_one_that_ran_before_it(web, database):
    await arrive(database, [good() for _ in range(600)])
    await arrive(database, [bad(version="0.9") for _ in range(100)])
    (episode,) = await DriftStore(database).episodes()
    found = (await web.get(f"/api/v1/episodes/{episode.id}/explanation")).json()
    (part,) = found["differences"]["changed"]
    assert (found["version_before"], part["lines"]) == ("1.0", [{"text": RULE, "before": 1, "after": 0}])
    assert [outcome["change"] for outcome in found["outcomes"]] == ["worse", "unclear", "unknown", "unknown"]


async def test_the_compare_page_starts_with_the_two_newest_versions_and_takes_a_tolerance(web, database):
    assert "A comparison takes two versions" in await text_of(web, "/compare")
    traffic = Sre()
    await arrive(database, traffic.runs(600, version="f3a9") + traffic.runs(200, version="07be", unit=1024))
    page = await text_of(web, "/compare?agent=&tolerance=")
    assert ("fail 07be against f3a9" in page, "passes memory_mb near 4, down from 4,096" in page) == (True, True)
    (episode,) = await DriftStore(database).episodes()
    assert "It passes a far smaller memory_mb than usual" in await text_of(web, f"/drift/{episode.id}")
    await arrive(database, traffic.runs(200, version="c0de", elsewhere=0.3))
    assert "fail c0de against f3a9" in await text_of(web, "/compare?baseline=f3a9")
    assert "pass c0de against f3a9" in await text_of(web, "/compare?baseline=f3a9&tolerance=0.5")


async def test_the_pages_say_that_requests_changed(web, database):
    traffic = Sre()
    await arrive(database, traffic.runs(600) + traffic.runs(500, restarts=0.6))
    page = await text_of(web, "/drift")
    assert re.search(r'No drift .* Requests changed .* "restart" is in .* Marked by restart .*Examples 1 2 3 4 5', page)
    assert "Requests changed sre gets other requests" in await text_of(web, "/")
