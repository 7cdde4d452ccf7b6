"""LangSmith datasets: references and test cases from an export, and runs as examples to upload."""

import fnmatch
import glob
from collections.abc import Iterable, Iterator
from pathlib import Path
from unicodedata import normalize

import msgspec

from monitor.dialects import shapes
from monitor.dialects.values import Unreadable, label, mapping
from monitor.errors import InputError
from monitor.files import runs, sources
from monitor.files.reader import FileProblem
from monitor.rubric import Rubric
from monitor.rubric.placeholders import PLACEHOLDER, is_redacted
from monitor.trajectory import ExpectedCall, Json, Record, Trajectory

_ROLES = {"user": "user", "agent": "assistant"}
_EXAMPLE = '{"inputs": {...}, "outputs": {...}}, as in a dataset exported as JSONL'


class Example(Record, kw_only=True):
    task: str | None
    inputs: Json
    reference: tuple[ExpectedCall, ...] | None  # None in a test case, which has a rubric in its place.
    case: Rubric | None = None


class Dataset:
    def __init__(self, examples: Iterable[Example] = ()) -> None:
        self._by_task: dict[str, list[Example]] = {}
        self._by_question: dict[str, list[Example]] = {}
        self.cases: list[str] = []  # Their names.
        for example in examples:
            if example.case:
                self.cases.append(example.case.name)
            if example.task:
                self._by_task.setdefault(_key(example.task), []).append(example)
            for question in set(map(_key, _questions(example.inputs))):
                self._by_question.setdefault(question, []).append(example)
        self._redacted = list(filter(is_redacted, self._by_question))

    def examples_for(self, run: Trajectory) -> list[Example]:
        """Those with the run's task, or else with its first user message. Each is a valid path."""
        if by_task := self._by_task.get(_key(run.task or "")):
            return by_task
        if not run.user_messages:
            return []
        asked = _key(run.user_messages[0])
        questions = {asked: None} | {question: None for question in self._redacted if _may_hide(question, asked)}
        return [example for question in questions for example in self._by_question.get(question, ())]


def _may_hide(redacted: str, text: str) -> bool:
    """Whether the two differ only where `redacted` has placeholders."""
    return fnmatch.fnmatchcase(text, "?*".join(map(glob.escape, PLACEHOLDER.split(redacted))))


def _key(text: str) -> str:
    """The same for texts that look the same, however their accents and spaces are encoded."""
    return " ".join(normalize("NFC", text).split())


def read_dataset(path: Path) -> Dataset:
    """All or nothing: a reference that went missing would let its runs pass."""
    examples = []
    try:
        with Path(path).open("rb") as file:
            for piece in sources.pieces(file):
                try:
                    examples.append(_example(piece.content))
                except InputError as error:
                    raise InputError(str(FileProblem(path, piece.line, str(error)))) from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    if not examples:
        raise InputError(f"{path} holds no examples; each is {_EXAMPLE}")
    return Dataset(examples)


def _example(document: Json) -> Example:
    if isinstance(document, InputError):
        raise InputError(f"{document}; an example is {_EXAMPLE}")
    if "inputs" not in mapping(document):
        raise InputError(f"not a LangSmith example, which is {_EXAMPLE}")
    inputs = document["inputs"]
    task = label(mapping(document.get("metadata")).get("task")) or label(mapping(inputs).get("task"))
    case = case_in(outputs := document.get("outputs"))
    return Example(task=task, inputs=inputs, reference=None if case else calls_in(outputs), case=case)


def case_in(outputs: Json) -> Rubric | None:
    """The rubric of an example that was made from an incident. Other datasets' "rubric" is prose for a judge."""
    rubric = mapping(mapping(outputs).get("rubric"))
    if not str(rubric.get("name")).startswith("case-"):
        return None
    try:
        return msgspec.convert(rubric, Rubric)
    except msgspec.ValidationError as error:
        raise InputError(f"its rubric is not valid: {error}") from error


def calls_in(outputs: Json) -> tuple[ExpectedCall, ...]:
    """The calls that an example's outputs, or a target's, list or show in their messages."""
    holder = {"messages": outputs} if isinstance(outputs, list) else mapping(outputs)
    for key in ("reference", "calls", "tool_calls"):
        if isinstance(listed := holder.get(key), list):
            return runs.expected_calls([mapping(call).get("function") or mapping(call) for call in listed], key)
    # LangSmith's built-in chat schema has the one reply under "message".
    messages = [holder["message"]] if isinstance(holder.get("message"), dict) else holder.get("messages")
    if isinstance(messages, list):
        items = (item for message in messages for item in shapes.read(message))
        return tuple(ExpectedCall(tool=item.tool, args=item.args) for item in items if isinstance(item, shapes.Request))
    raise InputError('the outputs hold no list of "calls", "tool_calls" or "messages", and no "message"')


def _questions(inputs: Json) -> Iterator[str]:
    yield from (value for value in mapping(inputs).values() if isinstance(value, str))
    try:
        items = (item for message in shapes.messages(inputs, "user") for item in shapes.read(message))
        yield from [item.text for item in items if isinstance(item, shapes.Text) and item.role == "user"][:1]
    except Unreadable:
        return


def to_example(run: Trajectory, case: Rubric | None = None) -> dict[str, Json]:
    """What the user asked is the input. The expected output is what the agent did, or a `case` if that was wrong."""
    inputs = {"messages": [{"role": "user", "content": words} for words in run.user_messages]}
    if history := [line for line in run.context.messages if line.kind in ("user", "agent") and line.text]:
        inputs["history"] = [{"role": _ROLES[line.kind], "content": line.text or ""} for line in history]
    did = {"calls": [{"tool": call.tool, "args": call.args} for call in run.calls], "answer": run.answer}
    about = {key: getattr(run, key) for key in ("task", "agent", "version", "labels", "success", "flagged")}
    if review := run.review:
        about |= {"decision": review.decision, "note": review.note, "reviewer": review.by}
    if case:
        about["incident"] = did
    example = {
        "inputs": inputs,
        "outputs": {"rubric": _without_defaults(case)} if case else did,
        "metadata": {"toolwatch_id": run.id, **{key: value for key, value in about.items() if value is not None}},
    }
    plain: dict[str, Json] = msgspec.to_builtins(example)
    return plain


def _without_defaults(value: Json) -> Json:
    """A rubric as a person would write it."""
    if isinstance(value, tuple):
        return [_without_defaults(item) for item in value]
    if not isinstance(value, msgspec.Struct):
        return value
    given = {field.name: getattr(value, field.name) for field in msgspec.structs.fields(value)}
    usual = {field.name: field.default for field in msgspec.structs.fields(value)}
    return {name: _without_defaults(item) for name, item in given.items() if item != usual[name]}
