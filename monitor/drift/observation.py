"""Reduces a checked, redacted run to what the detector needs: its features, and the words of its request."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, combinations, islice

from monitor.drift import measures
from monitor.drift.features import RUN, Counts, trimmed
from monitor.names import short_name
from monitor.rubric import Rubric
from monitor.trajectory import Call, Record, Trajectory

Subject = tuple[str, str | None]  # An agent in one environment. Each has its own baseline.
RULES_KNOWN = "rule\t\t"  # Marks a run whose features list the rules in force. Runs stored in format 1 lack it.

_MOST_TOOLS, _MOST_PAIRED_TOOLS, _MOST_ARGUMENTS, _MOST_WORDS = 40, 12, 16, 64  # In one run.
_MOST_COUNTED_FEATURES = 1500
_CALL_STEPS = (1, 3, 5, 8, 12, 18, 27, 40, 60, 100, 200)
_CALL_FEATURES = [f"calls\t\t{step}" for step in _CALL_STEPS]
_REPEAT_STEPS = (2, 4, 8, 16, 32, 64)

_LONGEST_REQUEST = 1000
# Chinese and Japanese have no spaces, so two characters stand for a word. Ids and placeholders are not words.
_PLACEHOLDER = re.compile(r"<\w+:\w+>")
_WORD = re.compile(r"([\u3040-\u9fff]{2}|\b[^\W\d_\u3040-\u9fff]{3,20}\b)")
_ASCII_SEPARATORS = bytes(code if chr(code).isalnum() or chr(code) == "_" else 32 for code in range(256))


class Observation(Record, array_like=True):
    """This is a stored format: add fields at the end, with defaults."""

    id: str
    agent: str
    version: str | None
    model: str | None
    features: tuple[str, ...]
    environment: str | None = None
    words: str = ""  # The distinct words of the request, joined by spaces.

    @property
    def subject(self) -> Subject:
        return self.agent, self.environment


def observe(run: Trajectory, rubrics: Sequence[Rubric] = ()) -> Observation | None:
    """None for a run that may have made calls that its trace does not show."""
    if run.hides_calls:
        return None
    features = [RUN, *_CALL_FEATURES[: bisect(_CALL_STEPS, len(run.calls))]]
    places: dict[str, list[int]] = {}
    for place, call in enumerate(run.calls):
        places.setdefault(short_name(call.tool), []).append(place)
    invalid = {finding.call for finding in run.findings if finding.check == "invalid_arguments"}
    for tool, own in islice(places.items(), _MOST_TOOLS):
        features += _of_tool(tool, run.calls, own, invalid=not invalid.isdisjoint(own))
    features += _of_pairs(places)
    features += _of_checks(run, rubrics)
    features += measures.of_run(run)
    names = run.version, run.model, run.environment
    version, model, environment = [short_name(name) if name else None for name in names]
    return Observation(
        run.id, short_name(run.agent), version, model, (*dict.fromkeys(features),), environment, _words(run)
    )


def count(runs: Iterable[Observation]) -> Counts:
    return trimmed(dict(Counter(chain.from_iterable([run.features for run in runs]))), _MOST_COUNTED_FEATURES)


def by_subject(runs: Iterable[Observation | None]) -> dict[Subject, list[Observation]]:
    grouped: dict[Subject, list[Observation]] = {}
    for run in filter(None, runs):
        grouped.setdefault(run.subject, []).append(run)
    return grouped


def _of_tool(tool: str, calls: Sequence[Call], places: list[int], *, invalid: bool) -> list[str]:
    features = [f"used\t{tool}\t"]
    if len(places) > 1:
        features += [f"repeats\t{tool}\t{step}" for step in _REPEAT_STEPS if len(places) >= step]
    answered = failed = visible = False
    arguments: dict[str, object] = {}
    seconds = None
    for place in places:
        call = calls[place]
        answered |= call.status in ("ok", "error")
        failed |= call.status == "error"
        invalid |= call.malformed_args is not None
        visible |= call.args is not None
        if isinstance(call.args, dict):
            arguments |= call.args
        if seconds is None and call.approval is None:  # A wait for a person is not the tool's latency.
            seconds = call.duration_seconds
    if answered:
        features.append(f"answered\t{tool}\t")
    if failed:
        features.append(f"failed\t{tool}\t")
    if visible or invalid:
        features.append(f"visible\t{tool}\t")
    if invalid:
        features.append(f"invalid\t{tool}\t")
    if tool:
        features += measures.of_duration(tool, seconds)
    for argument, value in islice(arguments.items(), _MOST_ARGUMENTS):
        name = short_name(argument)
        features += f"passed\t{tool}\t{name}", *measures.of_argument(tool, name, value)
    return features


def _of_pairs(places: dict[str, list[int]]) -> list[str]:
    """Pairs, not neighbours: a call that is added or dropped between two others does not change their order."""
    features: list[str] = []
    for first, second in combinations(islice(places, _MOST_PAIRED_TOOLS), 2):
        features += f"with\t{first}\t{second}", f"with\t{second}\t{first}", f"before\t{first}\t{second}"
        if places[first][-1] > places[second][0]:
            features.append(f"again\t{first}\t{second}")
    return features


def _of_checks(run: Trajectory, rubrics: Sequence[Rubric]) -> list[str]:
    """What a comparison of versions needs: the checks that flagged the run, could not tell, or were in force."""
    flagged = dict.fromkeys(finding.check for finding in run.findings if finding.severity == "flag")
    features = [f"finding\t\t{short_name(check)}" for check in flagged]
    features += [f"undecided\t\t{short_name(item.check)}" for item in run.undecided if item.check not in flagged]
    features.append(RULES_KNOWN)
    for rubric in rubrics:
        if rubric.rules and rubric.applies(run):
            features += [f"rule\t\t{short_name(rule.name)}" for rule in rubric.rules if rule.severity != "note"]
    if any(finding.check == "unknown_tool" for finding in run.findings):
        features.append("unknown\t\t")
    return features


def _words(run: Trajectory) -> str:
    """The request is all that the user said. A turn such as "yes" means little, so earlier turns follow it."""
    earlier = [message.text for message in run.context.messages if message.kind == "user" and message.text]
    text = " ".join([said[:_LONGEST_REQUEST] for said in (*run.user_messages, *reversed(earlier))])
    return " ".join(islice(words_in(text[:_LONGEST_REQUEST]), _MOST_WORDS))


def words_in(text: str) -> Iterable[str]:
    """Each once, in order."""
    text = _PLACEHOLDER.sub(" ", text.lower())
    if text.isascii():  # The same words as the pattern finds, in a third of the time.
        pieces = dict.fromkeys(text.encode().translate(_ASCII_SEPARATORS).decode().split())
        return (piece for piece in filter(str.isalpha, pieces) if 3 <= len(piece) <= 20)
    return dict.fromkeys(_WORD.findall(text))
