"""Values for a run file's keys that several formats need."""

import msgspec

from monitor.dialects import Reading, shapes
from monitor.rebuild import transcript
from monitor.trajectory import Context, Gap, Json

_GROUNDING = ("ungrounded_argument",)


def context(earlier: list[Json], *, complete: bool) -> Json:
    """Messages that the agent was given, so that their calls are known but not counted as its own."""
    messages, calls = transcript((item for message in earlier for item in shapes.read(message)), Reading())
    return msgspec.to_builtins(Context(messages=messages, calls=calls, complete=complete))


def hidden_calls(message: str) -> Json:
    return msgspec.to_builtins(Gap(kind="missing_spans", message=message, disables=_GROUNDING, hides_calls=True))


def hidden_prompt(message: str) -> Json:
    """An argument may have come from the part of the prompt that the file leaves out."""
    return msgspec.to_builtins(Gap(kind="partial_content", message=message, disables=_GROUNDING))
