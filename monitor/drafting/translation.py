"""Turns an agent's instructions into drafts, through a model whose every claim is checked."""

import json
import re
from collections.abc import Callable, Sequence

import msgspec

from monitor.drafting.draft import Draft, as_name
from monitor.drafting.prompt import AgentDescription
from monitor.drafting.trial import try_rule
from monitor.errors import InputError
from monitor.judge.reply import InvalidReply, find_object
from monitor.rubric.records import BadKey, Criterion, Rule, fits
from monitor.trajectory import Json, Record, Trajectory

ModelDrafts = dict[str, list[dict[str, Json]]]  # The model's "rules" and "criteria", not yet checked.
# Sends the description of the agent with this text after it.
Ask = Callable[[str], ModelDrafts]

_MOST_ITEMS = {"rules": 25, "criteria": 6}
_RULE_KEYS = ("message", "call", "forbid", "requires", "then", "same", "at_most", "per", "must")
_LISTS = ("call", "forbid", "requires", "then", "same")


class Refused(Record):
    """Something that the model wrote and that cannot be used."""

    written: dict[str, Json]
    error: str

    def __str__(self) -> str:
        return f"{_name_of(self.written)}: {self.error}"


def read_reply(text: str) -> ModelDrafts:
    """Raises InvalidReply."""
    document = find_object(text, _MOST_ITEMS)
    try:
        sections = msgspec.convert({key: document.get(key) or [] for key in _MOST_ITEMS}, ModelDrafts)
    except msgspec.ValidationError as error:
        raise InvalidReply(f"it does not hold lists of rules and criteria: {error}") from error
    return {key: items[: _MOST_ITEMS[key]] for key, items in sections.items()}


def translate(agent: AgentDescription, runs: Sequence[Trajectory], ask: Ask) -> tuple[list[Draft], list[Refused]]:
    """What is refused goes back once with its error. `runs` are those to write from, never the held-out ones."""
    drafts, refused = _check(ask(""), agent, runs)
    if not refused:
        return drafts, []
    mended, still_refused = _check(ask(_complaint(refused)), agent, runs)
    accepted = {draft.item.name for draft in drafts}
    mended = [draft for draft in mended if draft.item.name not in accepted]
    answered = {draft.item.name for draft in mended} | {_name_of(item.written) for item in still_refused}
    withdrawn = [item for item in refused if _name_of(item.written) not in answered]
    return drafts + mended, still_refused + withdrawn


def _complaint(refused: Sequence[Refused]) -> str:
    listed = "\n".join(f"{json.dumps(item.written, ensure_ascii=False)}\nError: {item.error}" for item in refused)
    return (
        "\n\nYou have answered already. These drafts were refused, and the rest accepted. Reply with these alone, "
        f"mended and under the same names. Leave out any that cannot be mended.\n{listed}"
    )


def _check(
    reply: ModelDrafts, agent: AgentDescription, runs: Sequence[Trajectory]
) -> tuple[list[Draft], list[Refused]]:
    quotable = _words(f"{agent.instructions} {_texts(msgspec.to_builtins(list(agent.tools.values())))}")
    drafts, refused = [], []
    for section, items in reply.items():
        for written in items:
            try:
                quote = _quote(written, quotable)
                item = _rule(written, agent, runs) if section == "rules" else _criterion(written)
                drafts.append(Draft(item, f'"{quote}"'))
            except (InputError, msgspec.ValidationError) as error:
                key = error.key if isinstance(error, BadKey) else getattr(error.__cause__, "key", None)
                refused.append(Refused(written, f"{key}: {error}" if key else str(error)))
    return drafts, refused


def _quote(written: dict[str, Json], quotable: str) -> str:
    quote = str(written.get("quote") or "")
    parts = [words for part in re.split(r"…|\.\.\.|\n|(?<=\.) ", quote) if (words := _words(part)).strip()]
    if not parts or not all(part in quotable for part in parts):
        raise BadKey("quote", "it is not in the instructions or the tools' descriptions; copy it word for word")
    return " ".join(quote.split())


def _rule(written: dict[str, Json], agent: AgentDescription, runs: Sequence[Trajectory]) -> Rule:
    keys = {key: written[key] for key in _RULE_KEYS if written.get(key) not in (None, "")}
    keys |= {key: [keys[key]] for key in _LISTS if isinstance(keys.get(key), str)}
    if "at_most" not in keys:
        keys.pop("per", None)  # The reply's schema demands it of every rule.
    rule = msgspec.convert({**keys, "name": _name_of(written), "severity": "note"}, Rule)
    for pattern in (*rule.call, *rule.requires, *rule.then):
        if not any(fits((pattern,), name) for name in agent.tools):
            raise InputError(f"the agent has no tool {pattern}")
    tally = try_rule(rule, runs)
    if tally.undecided * 2 > tally.applied:
        raise InputError(f"it is undecided in {tally.undecided} of {tally.applied} runs. {tally.undecided_reason}")
    return rule


def _criterion(written: dict[str, Json]) -> Criterion:
    if not isinstance(ask := written.get("ask"), str) or not ask.strip():
        raise BadKey("ask", "it must be a question")
    return Criterion(name=_name_of(written), ask=ask, severity="note")


def _name_of(written: dict[str, Json]) -> str:
    return as_name(str(written.get("name") or ""))


def _texts(value: Json) -> str:
    if isinstance(value, dict | list | tuple):
        return " ".join(map(_texts, value.values() if isinstance(value, dict) else value))
    return value if isinstance(value, str) else ""


def _words(text: str) -> str:
    """The same however a quotation is cased, punctuated or wrapped."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))
