"""The shape of the judge's reply, and its validation. Providers are asked to keep to it; none is trusted to."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Literal, get_args

import msgspec

from monitor.rubric import Criterion, Rubric
from monitor.trajectory import Answer, Grade, Json, Record, Verdict

CALLS, MINOR = "_calls", "minor"
_PLAIN_KEY = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_OBJECT_OR_THINKING = re.compile(r'\{\s*"|</?think>')
_MOST_STARTS = 1000  # Each may be parsed to the end of the text.


class InvalidReply(ValueError):
    pass


class _Opinion(Record):
    reason: str
    calls: tuple[int, ...]
    verdict: Answer | Literal["minor"]


class _Grades(Record):
    failed: tuple[int, ...]
    unknown: tuple[int, ...]


class Grading(Record):
    """A valid reply: a verdict for each criterion, and a grade for each call."""

    verdicts: tuple[Verdict, ...]
    call_grades: tuple[Grade, ...]


def questions(rubric: Rubric) -> dict[str, Criterion]:
    """By their keys in the reply. A key is the criterion's name, unless some providers' schemas forbid that name."""
    return {c.name if _PLAIN_KEY.fullmatch(c.name) else f"_{at}": c for at, c in enumerate(rubric.criteria)}


def reply_schema(rubric: Rubric) -> dict[str, Json]:
    """The reason precedes the verdict, so that a model reasons before it decides."""
    numbers = {"type": "array", "items": {"type": "integer"}}

    def opinion(criterion: Criterion) -> Json:
        verdict = {"type": "string", "enum": [*get_args(Answer), *([MINOR] if criterion.minor else [])]}
        return object_schema({"reason": {"type": "string"}, "calls": numbers, "verdict": verdict})

    grades = object_schema({"failed": numbers, "unknown": numbers})
    return object_schema({key: opinion(criterion) for key, criterion in questions(rubric).items()} | {CALLS: grades})


def object_schema(properties: dict[str, Json]) -> dict[str, Json]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def read_reply(text: str, rubric: Rubric, calls: int) -> Grading:
    """Refuses the whole reply if any part is invalid, such as a call that does not exist or an unknown verdict."""
    document = find_object(text, [*questions(rubric), CALLS])
    verdicts, name = [], ""
    try:
        for name, criterion in questions(rubric).items():
            opinion = msgspec.convert(document.get(name), _Opinion)
            _check_calls(name, opinion.calls, calls)
            verdicts.append(_verdict(opinion, criterion, rubric))
        name = CALLS
        graded = msgspec.convert(document.get(CALLS), _Grades | None)
    except msgspec.ValidationError as error:
        raise InvalidReply(f"{name}: {error if name in document else 'it has no answer'}") from error
    if graded is None:
        graded = _Grades(failed=(), unknown=tuple(range(calls)))
    _check_calls(CALLS, graded.failed + graded.unknown, calls)
    failed, unknown = set(graded.failed), set(graded.unknown)
    return Grading(
        tuple(verdicts), tuple("fail" if n in failed else "unknown" if n in unknown else "pass" for n in range(calls))
    )


def find_object(text: str, keys: Collection[str]) -> dict[str, Json]:
    """The JSON object with any of these keys, wherever it stands among prose, code fences and a model's thinking.

    Drafts inside <think> do not count. Some servers strip the opening tag, so neither does anything before </think>.
    Two different objects are refused, since one may be quoted from the trace.
    """
    found: list[dict[str, Json]] = []
    at, thinking = 0, False
    for _ in range(_MOST_STARTS):
        if not (start := _OBJECT_OR_THINKING.search(text, at)):
            break
        at = start.end()
        if start[0].startswith("<"):
            thinking = start[0] == "<think>"
            found = found if thinking else []
            continue
        try:
            document, at = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError):
            continue
        if not thinking and document.keys() & keys and document not in found:
            found.append(document)
    else:
        found = []
    if len(found) != 1:
        raise InvalidReply(f"it {'holds several answers' if found else 'is not a JSON object with answers'}: {text}")
    return found[0]


def _verdict(opinion: _Opinion, criterion: Criterion, rubric: Rubric) -> Verdict:
    """`minor` is stored as a failure. It is a note only if the criterion defines `minor`."""
    return Verdict(
        rubric=rubric.name,
        criterion=criterion.name,
        verdict="fail" if opinion.verdict == "minor" else opinion.verdict,
        reason=opinion.reason,
        calls=tuple(sorted(set(opinion.calls))),
        severity="note" if opinion.verdict == MINOR and criterion.minor else criterion.severity,
        rubric_version=rubric.version,
    )


def _check_calls(name: str, cited: Sequence[int], calls: int) -> None:
    if missing := [index for index in cited if not 0 <= index < calls]:
        raise InvalidReply(f"{name}: it cites call #{missing[0]}, and the run has {calls} calls, numbered from 0")
