"""Model calls that work on a conversation without taking part in it, and the summaries that they leave behind."""

import re

from monitor.dialects.step import Step

_CHAT = r"(?:conversation|chat|thread|dialog(?:ue)?|session|transcript)"
_VERB = r"(?:generate|write|create|produce|give|suggest|make|provide|come up with)"
_ASKS = re.compile(
    rf"(?i)\b(?:{_VERB}\b[^.\n]{{0,60}}\b(?:title|summary)|summari[sz]e|title generator)\b[^\n]{{0,120}}\b{_CHAT}"
    rf"|\b{_CHAT} (?:title|summari[sz]er)\b"
)
_SUMMARY_OF = rf"(?:summary of (?:the |our )?(?:earlier |previous |prior )?{_CHAT}|(?:previous )?{_CHAT} summary)"
_SUMMARY = re.compile(
    rf"(?im)^\W{{0,8}}(?:(?:here is|here's|this is) a )?{_SUMMARY_OF}[\w ]{{0,30}}(?:[:\]>]|\n)"
    r"|^This session is being continued from a previous conversation"
)
_INTRODUCTION = re.compile(rf"(?i)(?:please )?summari[sz]e (?:the|our) {_CHAT}[\w ]{{0,20}} so far\W*")
_NAME = re.compile(r"(?i)summari[sz]ation|summari[sz]e.?(conversation|history|messages)|(^|[\W_])title|compact")
_BLANKED = re.compile(r"(?i)[\[<](?:(?:old|tool|results?|output|content) )*(?:cleared|omitted|pruned|truncated)[\]>]")
_EDGE = 600  # An instruction stands before or after the conversation that it quotes.


def is_summary(words: str, *, in_instructions: bool = False) -> bool:
    """Whether a message stands for earlier turns. Instructions may have the summary anywhere in them."""
    if in_instructions:
        return "ummary" in words and _SUMMARY.search(words) is not None
    return _SUMMARY.match(words) is not None


def is_blanked(result: object) -> bool:
    """Whether a history has a note such as `[cleared]` where an old result was."""
    return isinstance(result, str) and _BLANKED.fullmatch(result) is not None


def asks_for_title_or_summary(prompt: str) -> bool:
    return _ASKS.search(f"{prompt[:_EDGE]}\n{prompt[-_EDGE:]}") is not None


def introduces_summary(first_message: str) -> bool:
    """Some programs open a history with "Summarize the conversation so far", and give the summary as its answer.

    No person begins that way, as there is nothing to summarise yet.
    """
    return _INTRODUCTION.fullmatch(first_message) is not None


def is_marked_internal(step: Step) -> bool:
    """By LangChain's mark on its middleware's model calls, or by the name of a graph's node."""
    values = step.span.attributes
    if any(key.endswith(".lc_internal_call") for key in values) or "lc_internal_call" in str(values.get("metadata")):
        return True
    return step.kind != "model" and _NAME.search(step.span.name[:200]) is not None
