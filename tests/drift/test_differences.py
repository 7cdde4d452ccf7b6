import random

import pytest

from monitor.drift.differences import differences
from monitor.trajectory import Tool, Trajectory

NAMES = [f"{first}{last}" for first in ("Ana", "Ben", "Cy", "Dee", "Eli") for last in ("", "son", "ley", "ma", "ka")]
PROMPT = "You help {name}, on the {plan} plan. Today is {day}.\nCheck order {order} first. {rule}Be brief."


def sample(seed, runs=40, day="2026-03-01T09:15:00Z", rule=lambda name, draw: "", **fields):
    rng = random.Random(seed)

    def prompt(name):
        own = {"plan": rng.choice(["gold", "free"]), "order": rng.getrandbits(40), "rule": rule(name, rng.random())}
        return PROMPT.format(name=name, day=day, **own)

    return [Trajectory(id="", agent="a", instructions=prompt(rng.choice(NAMES)), **fields) for _ in range(runs)]


def lines(found):
    return [(part.part, "+" if it.after > it.before else "-", it.text) for part in found.changed for it in part.lines]


@pytest.mark.parametrize("days", [("2026-03-01 09:15", "2026-03-02 10:00"), ("Monday, May 4, 2026", "5 May 2026")])
def test_what_differs_in_every_run_or_with_the_date_is_no_difference(days):
    for seed in range(20):
        found = differences(sample(seed, day=days[0]), sample(-seed - 1, day=days[1]))
        assert (lines(found), found.unchanged, found.unknown) == ([], ("instructions",), ("tools", "model"))


def test_a_deleted_sentence_is_shown_even_if_a_name_is_part_of_it():
    found = differences(sample(0, rule=lambda name, _: f"Ask {name} before a refund. "), sample(1))
    assert lines(found) == [("Instructions", "-", "Ask … before a refund.")]


def test_an_edited_number_is_a_removed_line_and_an_added_one():
    found = differences(*(sample(n, rule=lambda *_, n=n: f"Refund up to {n}. ") for n in (5, 500)))
    assert [line[1:] for line in lines(found)] == [("-", "Refund up to 5."), ("+", "Refund up to 500.")]


def test_a_prompt_that_only_some_runs_get_is_shown_with_its_share():
    (part,) = differences(sample(0), sample(1, rule=lambda _, draw: "Never refund. " * (draw < 0.5))).changed
    assert [(line.text, line.before, round(line.after * 2)) for line in part.lines] == [("Never refund.", 0, 1)]


def test_tools_and_the_model_are_compared():
    def tools(unit, *others):
        parameters = {"type": "object", "properties": {"memory": {"description": f"In {unit}"}}}
        return Tool(name="resize", description="Resizes a pod.", parameters=parameters), *(Tool(name=n) for n in others)

    found = differences(sample(0, tools=tools("MB", "logs"), model="m-1"), sample(1, tools=tools("GiB"), model="m-2"))
    assert lines(found) == [
        ("Model", "-", "m-1"),
        ("Model", "+", "m-2"),
        ("Tools offered", "-", "logs"),
        ("Definition of resize", "-", "memory.description: In MB"),
        ("Definition of resize", "+", "memory.description: In GiB"),
    ]


def test_a_side_that_records_no_instructions_is_unknown_and_not_a_deletion():
    found = differences(sample(0), [Trajectory(id="", agent="a")] * 40)
    assert (found.changed, found.unchanged, found.unknown) == ((), (), ("instructions", "tools", "model"))
