"""A conversation's runs as one record for the judge, and its verdicts back on those runs."""

from collections.abc import Sequence

from msgspec import structs

from monitor.judge.asking import Assessment
from monitor.judge.transcript import timeline
from monitor.trajectory import Call, Message, Trajectory, Verdict


def in_order(turns: Sequence[Trajectory]) -> list[Trajectory]:
    return sorted(turns, key=lambda turn: turn.started or "")


def join(turns: Sequence[Trajectory]) -> Trajectory:
    """The turns as one run. Its context is the first turn's, which holds any earlier turns that are not stored."""
    if len(turns) == 1:
        return turns[0]
    messages: list[Message] = []
    calls: list[Call] = []
    for turn in turns:
        messages += (m if m.call is None else structs.replace(m, call=m.call + len(calls)) for m in timeline(turn))
        calls += turn.calls
    return structs.replace(
        turns[-1],
        started=turns[0].started,
        context=turns[0].context,
        instructions="\n\n".join(dict.fromkeys(turn.instructions for turn in turns if turn.instructions)),
        tools=tuple(tool for turn in turns for tool in turn.tools or ()),
        messages=tuple(messages),
        calls=tuple(calls),
        gaps=tuple(gap for turn in turns for gap in turn.gaps),
        findings=tuple(finding for turn in turns for finding in turn.findings),
        flagged=any(turn.flagged for turn in turns),
        reference=None,
        match=None,
    )


def split_by_turn(assessment: Assessment, turns: Sequence[Trajectory]) -> list[Assessment]:
    """Gives each turn its own calls' grades. The last turn holds the verdicts and the cost, so that they count once."""
    judging, shares, first = assessment.judging, [], 0
    places = [f"call {index} of run {turn.id}" for turn in turns[:-1] for index in range(len(turn.calls))]
    for turn in turns[:-1]:
        grades, first = judging.call_grades[first : first + len(turn.calls)], first + len(turn.calls)
        message = f"{judging.message} The conversation's result is on its last run, {turns[-1].id}.".strip()
        share = structs.replace(judging, message=message, call_grades=grades, tokens=None, cost_dollars=None)
        shares.append(Assessment(share))

    def renumber(verdict: Verdict) -> Verdict:
        earlier = "; ".join(f"#{index} is {places[index]}" for index in verdict.calls if index < first)
        own = tuple(index - first for index in verdict.calls if index >= first)
        return structs.replace(
            verdict, calls=own, reason=f"{verdict.reason} ({earlier})" if earlier else verdict.reason
        )

    last = structs.replace(judging, call_grades=judging.call_grades[first:])
    return [*shares, Assessment(last, tuple(map(renumber, assessment.verdicts)))]
