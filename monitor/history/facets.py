"""What a run can be found by: its facets, which are exact properties, and its words."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from msgspec import structs

from monitor import faults
from monitor.metrics.labels import label
from monitor.names import short_name
from monitor.store import runs
from monitor.store.database import digest
from monitor.store.runs import Stored
from monitor.trajectory import Feedback, Json, Record, Trajectory

CLEAN, FLAGGED, WAITING, JUDGED, REVIEWED = "clean", "flagged", "waiting", "judged", "reviewed"
LABELLED, UNLABELLED = "labelled", "unlabelled"
ERRED = "erred"  # The run, or one of its calls, ended in an error.

_ASCII_WORDS = bytes(ord(c.lower()) if c.isascii() and c.isalnum() else 32 for c in map(chr, range(256)))
_ACCENTS = re.compile("[\u0300-\u036f]")
# Scripts that put no spaces between words: Thai, Lao, Myanmar, Khmer, kana and Han. Hangul attaches its particles.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3]+")
_WORD = re.compile(r"(?:[^\W_]|[\u0900-\u0963\u0966-\u0dff])+")  # Indic vowel signs are not letters to `\w`.


class Selection(Record):
    """The runs that have all these facets and words, and were stored from `since` to before `until`.

    A tuple, in place of one facet or of the words, lists alternatives.
    """

    facets: tuple[str | tuple[str, ...], ...] = ()
    since: float | None = None
    until: float | None = None
    words: str | tuple[str, ...] = ()

    def within(self, *facets: str | tuple[str, ...]) -> "Selection":
        return structs.replace(self, facets=(*self.facets, *facets))


def facet(kind: str, value: str) -> str:
    """The index's term for a property of runs, such as their agent. The value is hashed, as it may name a person."""
    return f"{kind}:{digest(value)}"


def spellings(name: str) -> set[str]:
    """A name, and what links carry in its place: metrics and the detector clip it, and replace odd characters."""
    return {name, label(name), short_name(name), label(short_name(name))}


@lru_cache(maxsize=4096)
def _named(kind: str, name: str) -> frozenset[str]:
    return frozenset(facet(kind, spelling) for spelling in spellings(name))


def facets_of(stored: Stored, run: Trajectory) -> set[str]:
    """`run` is the stored run's trajectory. A name is found by any of its `spellings`, and an id only exactly."""
    names = [("agent", run.agent), ("task", run.task), ("decision", run.review.decision if run.review else None)]
    names += [("version", run.version or "unknown"), ("environment", run.environment or "unknown")]
    names += [("tool", call.tool) for call in run.calls]
    names += [("check", finding.check) for finding in run.findings]
    names += [("undecided", item.check) for item in run.undecided]
    names += [("gap", gap.kind) for gap in run.gaps]
    names += [("criterion", verdict.criterion) for verdict in run.verdicts if verdict.verdict == "fail"]
    names += [("feedback", name) for feedback in run.feedback for name in _feedback_names(feedback)]
    ids = [("conversation_id", run.conversation_id), ("user_id", run.user_id)]
    ids += [("trace_id", trace_id) for trace_id in run.trace_ids]
    ids += [("attribute", f"{key}={value}") for key, value in run.attributes.items()]
    ids += _fault_ids(run)
    states = {
        FLAGGED if run.flagged else CLEAN: True,
        LABELLED if runs.LABELLED in stored.fields else UNLABELLED: True,
        WAITING: bool(faults.waiting(run)),
        ERRED: bool(run.error) or any(call.status == "error" for call in run.calls),
        JUDGED: bool(run.verdicts),
        REVIEWED: run.review is not None,
    }
    found = {state for state, holds in states.items() if holds} | {facet(kind, value) for kind, value in ids if value}
    return found.union(*[_named(kind, name) for kind, name in names if name is not None])


def words_of(run: Trajectory) -> set[bytes]:
    """Those of its own turn's messages, its calls' names, arguments and errors, and what was said about it."""
    texts = {*run.user_messages, run.answer, run.error, *(message.text for message in run.messages)}
    for call in run.calls:
        texts.update((call.tool, call.malformed_args, call.error), _texts_in(call.args))
    texts.update(text for finding in run.findings for text in (finding.check, finding.message))
    texts.update(verdict.reason for verdict in run.verdicts if verdict.verdict == "fail")
    texts.update(feedback.comment for feedback in run.feedback)
    texts.add(run.review.note if run.review else None)
    return split(" ".join(filter(None, texts)))


def split(text: str) -> set[bytes]:
    """Runs of letters and digits, without case or accents. Unspaced scripts give their characters and pairs."""
    if text.isascii():
        return set(text.encode().translate(_ASCII_WORDS).split())
    text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    pieces = [run[at : at + size] for run in _UNSPACED.findall(text) for at in range(len(run)) for size in (1, 2)]
    return {word.encode() for word in (*pieces, *_WORD.findall(_UNSPACED.sub(" ", text)))}


def _fault_ids(run: Trajectory) -> Iterator[tuple[str, str]]:
    """A waiting fault is found as a `cause`, by that id or its problem's. Any but a dismissed one is a `problem`."""
    for cause, problem in faults.problems_of(run).items():
        if not (review := run.decisions.get(cause.id)):
            yield from (("cause", cause.id), ("cause", problem))
        if not review or review.decision != "dismissed":
            yield "problem", problem


def _feedback_names(feedback: Feedback) -> list[str]:
    value = str(feedback.value).lower()
    return [feedback.name, f"{feedback.name}={value}", value] if isinstance(feedback.value, bool) else [feedback.name]


def _texts_in(value: Json) -> Iterator[str]:
    left = [value]
    while left:
        if isinstance(value := left.pop(), dict):
            left += [*value, *value.values()]
        elif isinstance(value, list | tuple):
            left += value
        elif value is not None:
            yield str(value)
