"""A drafted rule or criterion, and the rubric file that offers drafts to a person."""

import glob
import io
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence

from msgspec import structs
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.scalarstring import FoldedScalarString

from monitor.drafting.trial import TrialCounts
from monitor.rubric import Criterion, Rubric, Rule
from monitor.trajectory import Json, Record

_WIDTH = 68  # Fits the editor on the draft page.
_LINE = re.compile(rf".{{1,{_WIDTH - 6}}}(?: |$)|\S+ ")  # Of a long value, which is indented by six.


class Draft(Record):
    item: Rule | Criterion
    basis: str  # Where it comes from: the sentence that it quotes, or how often it held.
    trial: TrialCounts | None = None  # On runs that it was not written from.


def as_name(text: str) -> str:
    """Any text as the name of a rule or a rubric, with room for a number after it."""
    return "-".join(re.findall(r"[^\W_]+", text))[:60].rstrip("-") or "rule"


def exact(*names: str) -> tuple[str, ...]:
    """Patterns that each match one name alone. A space at either end goes in brackets, or a rubric would trim it."""
    return tuple(re.sub(r"^\s|\s\Z", r"[\g<0>]", glob.escape(name)) for name in names)


def with_distinct_names(drafts: Sequence[Draft]) -> list[Draft]:
    taken: set[str] = set()
    renamed = []
    for draft in drafts:
        name, number = draft.item.name, 1
        while name in taken:
            number += 1
            name = f"{draft.item.name[:60]}-{number}"
        taken.add(name)
        renamed.append(structs.replace(draft, item=structs.replace(draft.item, name=name)))
    return renamed


def to_yaml(agent: str, drafts: Sequence[Draft], remarks: Sequence[str] = ()) -> str:
    """A rubric that loads as it is. It takes its name from its file, so several drafts can share a folder."""
    head = {"applies_to": {"agent": _styled(exact(agent))}}
    text = "".join(_comment(remark, "") for remark in remarks) + _dump(head)
    for section, kind in (("rules", Rule), ("criteria", Criterion)):
        if entries := [_entry(draft) for draft in drafts if isinstance(draft.item, kind)]:
            text += f"\n{section}:\n" + "\n".join(entries)
    return text


def rules_as_yaml(rubric: Rubric) -> str:
    """A rubric's rules, to edit and try. The rest of it, and its file's comments, are left out."""
    scope = {key: _styled(patterns) for key, patterns in structs.asdict(rubric.applies_to).items() if patterns}
    head = _comment(f"The rules of {rubric.name}. Copy what you change into its file, which may hold more.", "")
    head += _dump({"applies_to": scope}) if scope else ""
    return f"{head}\nrules:\n" + "\n".join(_entry(Draft(rule, "")) for rule in rubric.rules)


def _entry(draft: Draft) -> str:
    comments = [draft.basis, *(_describe(draft.trial) if draft.trial else ())]
    keys = {
        field.name: _styled(value)
        for field in sorted(structs.fields(draft.item), key=lambda field: field.name not in ("name", "message"))
        if (value := getattr(draft.item, field.name)) != field.default
    }
    return "".join(_comment(comment, "  ") for comment in comments) + textwrap.indent(_dump([keys]), "  ")


def _describe(tally: TrialCounts) -> Iterator[str]:
    if not tally.applied:
        yield "Untried: it applied to none of the held-out runs."
        return
    yield f"Held-out runs: applied to {tally.applied:,}, fired on {tally.fired:,}, undecided on {tally.undecided:,}."
    if tally.fired:
        yield f"Where it fired: {tally.opinions or 'no run has a decision, a verdict or feedback'}."


def _styled(value: Json) -> Json:
    if isinstance(value, tuple):
        names = CommentedSeq(value)
        names.fa.set_flow_style()
        return value[0] if len(value) == 1 and "," not in value[0] else names
    if not (isinstance(value, str) and len(value) > _WIDTH - 14 and " " in value and value.isprintable()):
        return value
    folded = FoldedScalarString(value)
    folded.fold_pos = [line.end() - 1 for line in _LINE.finditer(value)]
    return folded


def _dump(value: Json) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = sys.maxsize  # Its own wrapping can add a space to a text that holds a backslash.
    yaml.dump(value, text)
    return text.getvalue()


def _comment(text: str, indent: str) -> str:
    """Text from a trace or a model can neither end the comment nor reach the terminal as a control code."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return "".join(f"{indent}# {line}\n" for line in textwrap.wrap(printable, _WIDTH - len(f"{indent}# ")))
