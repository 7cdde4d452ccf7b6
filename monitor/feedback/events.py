"""Reads the GenAI conventions' `gen_ai.evaluation.result` events as feedback."""

from monitor.dialects.values import label, text
from monitor.feedback.inbox import LONGEST_COMMENT, LONGEST_ID, LONGEST_NAME, Submission
from monitor.span import LogRecord
from monitor.trajectory import Feedback, Json

INVALID = "are evaluation events that lack a name, a score, or a trace or conversation id"

_TOO_LONG = f"[An explanation of over {LONGEST_COMMENT:,} characters is left out.]"  # Half a secret escapes redaction.
_LABELS = {
    **dict.fromkeys(("pass", "passed", "true", "correct", "thumbs_up"), True),
    **dict.fromkeys(("fail", "failed", "false", "incorrect", "thumbs_down"), False),
}


def is_own(record: LogRecord) -> bool:
    """Whether --export-endpoint sent it, and a Collector has routed it back here."""
    return "toolwatch.run_id" in record.event.attributes


def read(record: LogRecord, service: str | None) -> Submission | None:
    """None if the event says too little. `service` is the one that sent it."""
    attributes = record.event.attributes
    name = label(attributes.get("gen_ai.evaluation.name"))
    value = _value(attributes.get("gen_ai.evaluation.score.label"), attributes.get("gen_ai.evaluation.score.value"))
    on_trace = len(record.trace_id) == 32 and bool(record.trace_id.strip("0"))
    target = record.trace_id if on_trace else label(attributes.get("gen_ai.conversation.id"))
    if not name or len(name) > LONGEST_NAME or value is None or not target or len(target) > LONGEST_ID:
        return None
    comment = text(attributes.get("gen_ai.evaluation.explanation") or "")
    feedback = Feedback(
        name=name,
        value=value,
        comment=_TOO_LONG if len(comment) > LONGEST_COMMENT else comment or None,
        by=service[:LONGEST_NAME] if service else None,
    )
    kind: Json = "trace_id" if on_trace else "conversation_id"
    return Submission(feedback=feedback, kind=kind, target=target, span_id=record.span_id[:16] or None)


def _value(score_label: Json, score: Json) -> bool | float | None:
    """A number alone never fails a run, since only its sender knows whether low is bad."""
    if (meaning := _LABELS.get(text(score_label).strip().lower())) is not None:
        return meaning
    return score if isinstance(score, bool) else float(score) if isinstance(score, int | float) else None
