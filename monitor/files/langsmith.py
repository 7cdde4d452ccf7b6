"""LangSmith datasets: references from an export, and runs as examples to upload."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from unicodedata import normalize

import msgspec

from monitor.dialects import shapes
from monitor.dialects.values import Unreadable, label, mapping
from monitor.errors import InputError
from monitor.files import runs, sources
from monitor.files.reader import Problem
from monitor.trajectory import ExpectedCall, Json, Record, Trajectory

_EXAMPLE = '{"inputs": {...}, "outputs": {...}}, as in a dataset exported as JSONL'


class Example(Record, kw_only=True):
    task: str | None
    inputs: Json
    reference: tuple[ExpectedCall, ...]


class Dataset:
    def __init__(self, examples: Iterable[Example] = ()) -> None:
        self._by_task: dict[str, list[Example]] = {}
        self._by_question: dict[str, list[Example]] = {}
        for example in examples:
            if example.task:
                self._by_task.setdefault(_key(example.task), []).append(example)
            for question in set(map(_key, _questions(example.inputs))):
                self._by_question.setdefault(question, []).append(example)

    def examples_for(self, run: Trajectory) -> list[Example]:
        """Those with the run's task, or else with its first user message. Each is a valid path."""
        asked = self._by_question.get(_key(run.user_messages[0]), []) if run.user_messages else []
        return self._by_task.get(_key(run.task or ""), asked)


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
                    raise InputError(str(Problem(path, piece.line, str(error)))) from error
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
    return Example(task=task, inputs=inputs, reference=calls_in(document.get("outputs")))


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


def to_example(trajectory: Trajectory) -> dict[str, Json]:
    """What the user asked is the input, and what the agent did is the expected output."""
    about = {key: getattr(trajectory, key) for key in ("task", "agent", "version", "labels", "success", "flagged")}
    example: dict[str, Json] = msgspec.to_builtins(
        {
            "inputs": {"messages": [{"role": "user", "content": words} for words in trajectory.user_messages]},
            "outputs": {
                "calls": [{"tool": call.tool, "args": call.args} for call in trajectory.calls],
                "answer": trajectory.answer,
            },
            "metadata": {"toolwatch_id": trajectory.id, **{k: v for k, v in about.items() if v is not None}},
        }
    )
    return example
