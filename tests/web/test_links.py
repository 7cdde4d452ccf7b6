"""Follows every link of the shipped alerts and dashboards."""

import html
import re

import pytest

from monitor.drift.live.metrics import labels_of
from monitor.metrics.labels import label
from tests.support.processes import ROOT
from tests.support.web import give_verdict, make_run, open_episode, store

SOURCES = "".join((ROOT / "deploy/source" / name).read_text() for name in ("alerts.yaml", "dashboards.yaml"))
# The links that filter by labels. The others hold an id, and open its page.
LINKS = sorted(set(re.findall(r"^ +link: (?:&\w+ )?(/\w*(?:\?\S*)?)$", SOURCES, re.M)))
LABELS = {"agent": "a&b", "version": "unknown", "tool": "b", "check": "c", "rule": "c", "task": "t"}
LABELS |= {"criterion": "on-task", "rubric": "refunds", "signal": "usage"}


async def follow(web, link, **labels):
    path, _, query = link.partition("?")
    asked = {name: (LABELS | labels)[source] for name, source in re.findall(r"(\w+)={(\w+)}", query)}
    return (await web.get(path, params=asked, follow_redirects=True)).raise_for_status(), asked


async def test_each_link_opens_on_what_its_labels_name_and_nothing_else(web, database):
    def run(*, tool="b", check="c", agent="a&b", version=None, task="t"):
        return make_run(tool, flags=[check], agent=agent, version=version, task=task)

    episode = await open_episode(
        database, lambda: make_run("a", "b", agent="a&b"), lambda: make_run("a", agent="a&b", version=None)
    )
    others = {name: run(**{name: "unrelated"}) for name in ("agent", "version", "tool", "check", "task")}
    wanted, others["criterion"], *_ = await store(database, run(), run(), *others.values())
    for each in (wanted, *others.values()):
        await give_verdict(database, each, "fail", criterion="honest" if each is others["criterion"] else "on-task")

    assert len(LINKS) > 8
    for link in LINKS:
        page, asked = await follow(web, link)
        match link.partition("?")[0]:
            case "/runs":
                shown = {name for name, other in others.items() if other.id in page.text}
                assert (wanted.id in page.text, shown) == (True, others.keys() - asked.keys()), link
            case "/queue":
                waiting = 1 + len(others.keys() - asked.keys())
                assert re.search(r"(\d+) runs? waiting", page.text)[1] == str(waiting), link
            case "/drift" if not asked:
                assert f"/drift/{episode.id}" in page.text
            case "/drift":
                assert page.url.path == f"/drift/{episode.id}", link
            case "/":
                assert ("a&amp;b" in page.text, "<bdi>unrelated" in page.text) == (True, not asked), link
            case path:
                assert (path, asked.keys() - {"rubric"}) == ("/calibration", set())


@pytest.mark.parametrize("path", ["/runs", "/queue", "/"])
async def test_the_label_for_names_beyond_the_cap_filters_nothing_unless_it_is_a_name(web, database, path):
    link, labels = f"{path}?agent={{agent}}&tool={{tool}}", {"agent": "other", "tool": "other"}
    await store(database, make_run(agent="sales", flags=["c"]))
    assert "<bdi>sales" in (await follow(web, link, **labels))[0].text
    await store(database, make_run(agent="other"))
    assert "<bdi>sales" not in (await follow(web, link, **labels))[0].text


@pytest.mark.parametrize("odd", ["long-" * 30, "two\nlines\tapart"], ids=["long", "unprintable"])
async def test_a_name_that_its_label_cannot_spell_is_still_found_by_that_label(web, database, odd):
    episode = await open_episode(
        database, lambda: make_run("a", odd, agent=odd), lambda: make_run("a", agent=odd, version=odd)
    )
    wanted, sibling = await store(
        database, make_run(odd, flags=["c"], agent=odd, version=odd, task=odd), make_run(agent=f"{odd}2")
    )
    await give_verdict(database, wanted, "fail")
    labels = dict.fromkeys(("agent", "version", "tool", "task"), label(odd))
    of_drift = dict(zip(("agent", "version", "tool", "signal", "environment"), labels_of(episode), strict=True))
    for link in LINKS:
        path = link.partition("?")[0]
        page, _ = await follow(web, link, **of_drift if path == "/drift" else labels)
        sign = {"/runs": wanted.id, "/queue": "1 run waiting", "/": episode.id, "/drift": episode.id}.get(path)
        assert sign is None or sign in page.text, link

    onward = re.findall(r'href="(/(?:runs|queue)\?[^"]*)"', (await web.get(f"/drift/{episode.id}")).text)
    runs, queue = [(await web.get(html.unescape(link))).text for link in onward]
    assert (wanted.id in runs, "1 run waiting" in queue) == (True, True)
    assert sibling.id not in (await web.get("/runs", params={"agent": odd})).text
