"""What a rubric may say. The YAML reader and the JSON Schema for editors both derive from these records."""

import fnmatch
import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from monitor.errors import InputError
from monitor.rubric.condition import OF_A_CALL, Condition
from monitor.trajectory import ExpectedCall, Json, Severity, Trajectory

Mode = Literal["strict", "unordered", "superset", "subset"]
ArgsMode = Literal["exact", "ignore", "subset", "superset"]
Scope = Literal["run", "conversation"]
RuleSeverity = Literal["flag", "note", "page"]
Level = Literal["flag", "note", "off"]
Check = Literal[
    "unknown_tool",
    "invalid_arguments",
    "repeated_call",
    "run_failed",
    "tool_error",
    "ungrounded_argument",
    "reference",
]
Texts = tuple[str, ...]  # A rubric may give one text in place of the list.

# Of the judge's prompt. Raising it changes every rubric's version, so verdicts under two wordings are never mixed.
PROMPT_EDITION = 2

_LONGEST_OWNER = 64
_NAME = re.compile(r"\w[\w .-]{0,63}")


class BadKey(InputError):
    """Names the key at fault, so that the reader can give its line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def fits(patterns: Texts, name: str) -> bool:
    return bool(patterns and _any_of(patterns).match(name))


@lru_cache(maxsize=4096)
def _any_of(patterns: Texts) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


class AppliesTo(Struct, frozen=True, kw_only=True):
    """The runs that a rubric is for. Each key takes names or patterns; one left out allows any."""

    agent: Texts = ()
    version: Texts = ()


class Rule(Struct, frozen=True, kw_only=True, dict=True):
    """Something that must hold for every call of a tool, or for the whole run. It is checked for free."""

    name: Annotated[str, Meta(description="The `check` of this rule's findings.")]
    call: Annotated[Texts, Meta(description="The tools that the rule is about: names or patterns.")] = ()
    forbid: Annotated[Texts, Meta(description="Tools that must never be called.")] = ()
    requires: Annotated[Texts, Meta(description="One of these tools must have succeeded in an earlier step.")] = ()
    then: Annotated[Texts, Meta(description="One of these tools must succeed in a later step of the run.")] = ()
    same: Annotated[Texts, Meta(description="Arguments that must be equal, for `requires`, `then` and `at_most`.")] = ()
    must: Annotated[str | None, Meta(description="A CEL expression that must be true.")] = None
    at_most: Annotated[int | None, Meta(description="How many such calls may take effect.")] = None
    per: Annotated[Scope, Meta(description="What `at_most` counts over.")] = "run"
    message: Annotated[str | None, Meta(description="What is expected, in words, for the finding.")] = None
    severity: Annotated[RuleSeverity, Meta(description="`page` flags the run, and also alerts at once.")] = "flag"

    def __post_init__(self) -> None:
        _check_name(self.name)
        compares = bool(self.requires or self.then) or self.at_most is not None
        demands = compares or self.must is not None
        if self.name in get_args(Check):
            raise BadKey("name", f"{self.name} is a built-in check; give the rule another name")
        if self.forbid and (self.call or demands or self.same):
            raise BadKey("forbid", "it takes the place of `call` and its conditions; write two rules")
        if not self.forbid and not self.call and (compares or self.must is None):
            raise InputError("the rule names no tool; add `call: TOOL` or `forbid: TOOL`")
        if self.call and not demands:
            raise InputError("the rule demands nothing; add `requires`, `then`, `must` or `at_most`")
        if self.same and not compares:
            raise BadKey("same", "there is nothing to compare with; add `requires`, `then` or `at_most`")
        if self.per != "run" and self.at_most is None:
            raise BadKey("per", "there is nothing to count; add `at_most`")
        if self.at_most is not None and self.at_most < 0:
            raise BadKey("at_most", f"it is {self.at_most}; use a number of calls, such as 1")
        try:
            reads = self.condition.variables - self.condition.bound if self.condition else frozenset()
        except InputError as error:
            raise BadKey("must", str(error)) from error
        if not self.call and (of_a_call := sorted(reads.intersection(OF_A_CALL))):
            raise InputError(f"the rule names no tool, but reads `{of_a_call[0]}`; add `call: TOOL`")
        if self.call and "run" in reads:
            raise BadKey("must", "`run` is the finished run, for a rule with no `call`; remove `call`")
        if "prior" in reads and not self.requires:
            raise BadKey("must", "`prior` is the call that `requires` matched; add `requires: TOOL`")

    @property
    def finding_severity(self) -> Severity:
        return "note" if self.severity == "note" else "flag"

    @cached_property
    def condition(self) -> Condition | None:
        return None if self.must is None else Condition(self.must)


class Criterion(Struct, frozen=True):
    """A question for the judge. Yes means pass."""

    name: str
    ask: str
    severity: Severity = "flag"
    minor: Annotated[str | None, Meta(description="When a failure is minor: it is counted, and flags no run.")] = None

    def __post_init__(self) -> None:
        _check_name(self.name)


class Reference(Struct, frozen=True, kw_only=True):
    """The right way to do one task, for runs that name it in `toolwatch.task`."""

    task: str
    mode: Mode = "strict"
    args: Annotated[
        ArgsMode | dict[str, ArgsMode], Meta(description="How arguments are compared: for all tools, or for each.")
    ] = "exact"
    ignore_keys: Annotated[Texts, Meta(description="Keys left out of every comparison, at any depth.")] = ()
    paths: Annotated[tuple[tuple[ExpectedCall, ...], ...], Meta(description="Lists of calls; any one may match.")] = ()
    state: Annotated[Json, Meta(description="The expected value of `toolwatch.state`.")] = None


class JudgeOptions(Struct, frozen=True, kw_only=True):
    """How this rubric's criteria are judged, where that differs from the other rubrics."""

    model: Annotated[str | None, Meta(description="A litellm model name. Default: --judge-model.")] = None
    sample_rate: Annotated[float | None, Meta(description="From 0 to 1. Default: --sample-rate.")] = None
    budget_share: Annotated[float | None, Meta(description="Its own part of the hourly budget, from 0 to 1.")] = None

    def __post_init__(self) -> None:
        for key, fraction in (("sample_rate", self.sample_rate), ("budget_share", self.budget_share)):
            if fraction is not None and not 0 <= fraction <= 1:
                raise BadKey(key, f"it is {fraction:g}; use a fraction from 0 to 1, such as 0.25")


class Rubric(Struct, frozen=True, kw_only=True, dict=True):
    """What a team expects of an agent. Every section is optional."""

    name: Annotated[str, Meta(description="Default: the file's name.")]
    scope: Annotated[Scope, Meta(description="Whether the judge sees each run or a whole conversation.")] = "run"
    applies_to: AppliesTo = AppliesTo()
    owner: Annotated[str | None, Meta(description="The team to alert: a label on its agents' alerts.")] = None
    checks: Annotated[dict[Check, Level], Meta(description="Severities of the built-in checks.")] = {}
    rules: tuple[Rule, ...] = ()
    criteria: tuple[Criterion, ...] = ()
    judge: JudgeOptions = JudgeOptions()
    references: tuple[Reference, ...] = ()

    def __post_init__(self) -> None:
        _check_name(self.name)
        if self.owner is not None and not (len(self.owner) <= _LONGEST_OWNER and self.owner.isprintable()):
            raise BadKey("owner", f"it becomes a label; use one line of up to {_LONGEST_OWNER} characters")
        _check_distinct("rules", (rule.name for rule in self.rules), "rename one")
        _check_distinct("criteria", (criterion.name for criterion in self.criteria), "rename one")
        _check_distinct("references", (reference.task for reference in self.references), "list both under `paths`")

    @cached_property
    def version(self) -> str:
        """A hash of what the judge is asked, and how. Editing rules, references or severities does not change it."""
        asked = [(c.name, c.ask.split(), (c.minor or "").split()) for c in self.criteria]
        return hashlib.sha256(msgspec.json.encode([PROMPT_EDITION, self.scope, asked])).hexdigest()[:8]

    @cached_property
    def tasks(self) -> dict[str, Reference]:
        return {reference.task: reference for reference in self.references}

    def applies(self, trajectory: Trajectory) -> bool:
        agent, version = self.applies_to.agent, self.applies_to.version
        return (not agent or fits(agent, trajectory.agent)) and (not version or fits(version, trajectory.version or ""))


def _check_name(name: str) -> None:
    # Names become metric labels and parts of "rubric/criterion".
    if not _NAME.fullmatch(name):
        raise BadKey("name", f"{name!r} cannot be a name; use up to 64 letters, digits, spaces, dots, - and _")


def _check_distinct(key: str, names: Iterable[str], remedy: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BadKey(key, f"{name!r} comes twice; {remedy}")
