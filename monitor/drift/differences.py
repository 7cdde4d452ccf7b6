"""What the agent was given differently in two samples of runs: its instructions, tools, model and attributes.

Each part is cut into lines, such as sentences. A line is a difference when far more runs of one sample have it. Words
that vary from run to run, such as a customer's name, are masked first, and so are dates and times.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from monitor.drift.rates import bounds
from monitor.trajectory import Json, Record, Tool, Trajectory

_Text = tuple[str, ...]  # One part of one run, in lines.

_MASK = "…"
_LONGEST_TEXT, _LONGEST_LINE = 200_000, 1000
_MOST_LINES, _MOST_PARTS = 20, 12
_STEADY_SHARE = 0.25  # A word is part of the template if this share of either sample has it.

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")  # noqa: RUF001
_WORD = re.compile(r"<\w+:\w+>|\w+")
_MASKS_IN_A_ROW = re.compile(f"{_MASK}([\\W_]{{0,3}}{_MASK})+")
_MONTH = r"(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DATE_OR_TIME = re.compile(
    r"\b((Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day,? )?"
    rf"(\d{{4}}-\d\d-\d\d|\d\d?/\d\d?/\d{{4}}|{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH} \d{{4}})"
    r"([T ,]{1,2}\d\d?:\d\d[\d:.]{0,13}(Z|[+-][\d:]{2,5}| ?[AP]M)?)?"
)


class Line(Record):
    """A line, and the share of each sample that has it."""

    text: str
    before: float
    after: float


class Difference(Record):
    part: str  # As in "Instructions" or "Definition of issue_refund".
    lines: tuple[Line, ...]  # Those that were removed, then those that were added.
    more: int  # Lines past the limit.


class Differences(Record):
    changed: tuple[Difference, ...]
    unchanged: tuple[str, ...]  # Of "instructions", "tools" and "model", as is the next.
    unknown: tuple[str, ...]  # Fewer than two runs of a sample record it.


def differences(before: Sequence[Trajectory], after: Sequence[Trajectory]) -> Differences:
    old, new = _parts(before), _parts(after)
    comparable = [part for part in old if len(old[part]) > 1 and len(new.get(part, ())) > 1]
    changed = {part: found for part in comparable if (found := _compare(part[1], old[part], new[part]))}
    changed_topics, known_topics = ({topic for topic, _ in parts} for parts in (changed, comparable))
    topics = ("instructions", "tools", "model")
    return Differences(
        tuple(changed.values())[:_MOST_PARTS],
        unchanged=tuple(topic for topic in topics if topic in known_topics - changed_topics),
        unknown=tuple(topic for topic in topics if topic not in known_topics),
    )


def _parts(runs: Sequence[Trajectory]) -> dict[tuple[str, str], list[_Text]]:
    """By topic and title, the text of each run that records that part."""
    parts: dict[tuple[str, str], list[_Text]] = defaultdict(list)
    for run in runs:
        if run.instructions is not None:
            parts["instructions", "Instructions"].append(_sentences(run.instructions))
        if run.model:
            parts["model", "Model"].append((run.model,))
        if run.tools is not None:
            tools = {tool.name: tool for tool in run.tools}
            parts["tools", "Tools offered"].append(tuple(tools))
            for name, tool in tools.items():
                parts["tools", f"Definition of {name}"].append(_definition(tool))
        attributes = (f"{key} = {value}" for key, value in run.attributes.items() if value != run.version)
        parts["attributes", "Attributes"].append(tuple(attributes))
    return dict(parts)


def _sentences(text: str) -> _Text:
    pieces = _SENTENCE_END.split(_DATE_OR_TIME.sub(_MASK, text[:_LONGEST_TEXT]))
    return tuple(filter(None, (" ".join(piece.split()) for piece in pieces)))


def _definition(tool: Tool) -> _Text:
    return *_sentences(tool.description or ""), *_leaves(tool.parameters or {}, ())


def _leaves(schema: Json, path: tuple[str, ...]) -> Iterator[str]:
    """A JSON Schema as lines such as "amount.type: number"."""
    if isinstance(schema, dict):
        for key, value in schema.items():
            yield from _leaves(value, path if key == "properties" else (*path, key))
    elif isinstance(schema, list):
        for value in schema:
            yield from _leaves(value, path)
    else:
        yield f"{'.'.join(path)}: {schema}"


def _compare(title: str, old: Sequence[_Text], new: Sequence[_Text]) -> Difference | None:
    steady = _steady_words(old) | _steady_words(new)
    before, after = _count_lines(old, steady), _count_lines(new, steady)
    lines = [
        Line(text[:_LONGEST_LINE], before[text] / len(old), after[text] / len(new))
        for text in dict.fromkeys((*before, *after))
        if _WORD.search(text) and _differ(before[text], len(old), after[text], len(new))
    ]
    removed, added = ([line for line in lines if (line.after > line.before) == rose] for rose in (False, True))
    shown = (*removed[: _MOST_LINES // 2], *added[: _MOST_LINES // 2])
    return Difference(title, shown, len(lines) - len(shown)) if lines else None


def _steady_words(texts: Sequence[_Text]) -> set[str]:
    runs = Counter[str]()
    for text, copies in Counter(texts).items():
        runs.update(dict.fromkeys(_WORD.findall(" ".join(text)), copies))
    return {word for word, count in runs.items() if count >= max(2, _STEADY_SHARE * len(texts))}


def _count_lines(texts: Iterable[_Text], steady: set[str]) -> Counter[str]:
    """The runs that have each line, once the words that vary are masked."""

    def masked(line: str) -> str:
        return _MASKS_IN_A_ROW.sub(_MASK, _WORD.sub(lambda word: word[0] if word[0] in steady else _MASK, line))

    runs = Counter[str]()
    for text, copies in Counter(texts).items():
        runs.update(dict.fromkeys(map(masked, text), copies))
    return runs


def _differ(old_hits: int, old_runs: int, new_hits: int, new_runs: int) -> bool:
    """All against none, or two shares whose 99% ranges do not meet."""
    (old_low, old_high), (new_low, new_high) = bounds(old_hits, old_runs), bounds(new_hits, new_runs)
    return abs(old_hits / old_runs - new_hits / new_runs) == 1 or old_low > new_high or new_low > old_high
