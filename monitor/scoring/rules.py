"""Checks a run against the rules of its rubrics."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime
from functools import cached_property, reduce
from itertools import islice

from monitor.rubric.condition import Condition
from monitor.rubric.limits import LONGEST_LIST, OPAQUE, CannotDecide, WorkLimit
from monitor.rubric.placeholders import is_redacted, redacted_texts
from monitor.rubric.records import Rule
from monitor.scoring.facts import Facts, Size, SizedList
from monitor.scoring.scorecard import Scorecard
from monitor.scoring.values import ABSENT, canonical, is_whole
from monitor.trajectory import Call, Json

MOST_WORK = 2_000_000  # Values read and loop turns, for one rule in one run.
DEEPEST_VALUE = 100
MOST_QUOTES = 4

_HASHING_COST = 10  # Of comparing a value with one placeholder.
_HIDDEN = object()  # Stands for the `same` arguments of a call whose arguments are not recorded.
_NOT_RECORDED = {
    "args": "the call's arguments are not recorded",
    "result": "the call's result is not recorded whole",
    "status": "the call's status is not recorded",
    "approval": "a person's decision is still awaited, or may be in a turn that is not recorded",
    "rejected": "some earlier calls are not recorded",
    "messages": "some earlier messages are not recorded",
    "prior": "no earlier call is known to match `requires`",
    "earlier": "some earlier calls, or their outcomes, are not recorded",
    "user_message": "the user's message is not recorded",
    "now": "the run's start time is not recorded",
}


def apply_rules(card: Scorecard, rules: Sequence[Rule], *, only_call: int | None = None) -> None:
    """With `only_call`, the run is still going: only that call is checked, and `then` is skipped."""
    facts = Facts(card.run)
    for rule in rules:
        subjects = facts.tools(rule.forbid or rule.call)
        if rule.forbid:
            for at, call in enumerate(card.run.calls):
                if call.tool in subjects and only_call in (None, at):
                    _add_finding(card, rule, at, "is forbidden")
        elif only_call is not None:
            if card.run.calls[only_call].tool in subjects:
                _RuleCheck(card, facts, rule, subjects, only_call).walk()
        elif subjects or not rule.call:
            _RuleCheck(card, facts, rule, subjects, None).walk()
        if card.run.hides_calls and (rule.call or rule.forbid) and only_call is None:
            card.add_undecided(rule.name, None, "The run may have made calls that are not recorded.")


def _add_finding(card: Scorecard, rule: Rule, at: int | None, problem: str) -> None:
    message = f"{'The run' if at is None else card.run.calls[at].tool} {problem}."
    card.add_finding(rule.name, at, f"{rule.message} ({message})" if rule.message else message, rule.finding_severity)


class _RuleCheck:
    """Walks one rule through one run, remembering only what the rule asks about."""

    def __init__(self, card: Scorecard, facts: Facts, rule: Rule, subjects: set[str], only_call: int | None) -> None:
        self._card, self._facts, self._rule, self._subjects, self._only_call = card, facts, rule, subjects, only_call
        self._required = facts.tools(rule.requires)
        self._reads = rule.condition.variables if rule.condition else frozenset()
        self._priors: dict[Hashable, Call] = {}  # By the values of `same`, as are the next three.
        self._succeeded: set[Hashable] = set()
        self._unconfirmed: set[Hashable] = set()  # Required calls that may or may not have succeeded.
        self._counts: Counter[Hashable] = Counter()
        self._earlier, self._rejected = SizedList(), SizedList()
        self._earlier_is_whole = not facts.may_lack_calls
        self._step = 0
        self._limit = WorkLimit(MOST_WORK)

    def walk(self) -> None:
        for call in self._facts.run.context.calls:
            self._remember(call)
            if self._rule.per == "conversation":
                self._count(call)
        steps = self._facts.steps
        if self._rule.call:  # Nothing after the last call that it checks needs remembering.
            steps = steps[: 1 + max(self._facts.last_steps.get(tool, -1) for tool in self._subjects)]
        for number, step in enumerate(steps):
            self._step = number
            for at, call in step:
                if call.tool in self._subjects:
                    if self._only_call in (None, at):
                        self._check_call(at, call)
                    self._count(call)
            for _, call in step:
                self._remember(call)
        if not self._rule.call:
            self._check_run()

    def _same(self, call: Call) -> Hashable:
        """A key that is equal for calls whose `same` arguments are."""
        if not self._rule.same:
            return ()
        if call.args is None and call.malformed_args is None:
            return _HIDDEN
        values = [_at(call.args, [key]) for key in self._rule.same]
        try:
            return tuple(map(canonical, self._as_redacted(values) if self._redacted_values else values))
        except (CannotDecide, RecursionError):
            return _HIDDEN

    @cached_property
    def _redacted_values(self) -> list[str]:
        """The values of `same` that the run holds in redacted form, as it does those of remembered turns."""
        if self._card.stands_for is None:
            return []
        calls = (*self._facts.run.context.calls, *self._facts.run.calls)
        return sorted(set(redacted_texts([_at(call.args, [key]) for call in calls for key in self._rule.same])))

    def _as_redacted(self, value: Json) -> Json:
        """With each real value replaced by its placeholder, where the run holds one, so that the two compare equal."""
        if isinstance(value, dict):
            return {key: self._as_redacted(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._as_redacted(item) for item in value]
        if type(value) not in (str, int, float) or (stands_for := self._card.stands_for) is None:
            return value
        self._limit.spend(len(self._redacted_values) * _HASHING_COST)
        return next((text for text in self._redacted_values if stands_for(text, str(value))), value)

    def _remember(self, call: Call) -> None:
        if call.tool in self._required and call.status in ("ok", "unknown"):
            same = self._same(call)
            (self._succeeded if call.status == "ok" else self._unconfirmed).add(same)
            # `prior` is the latest such call, so one that may be it leaves `prior` unknown.
            if same is _HIDDEN:
                self._priors.clear()
            elif call.status == "ok":
                self._priors[same] = call
            else:
                self._priors.pop(same, None)
        if call.status == "ok" and self._is_sought(call):
            self._earlier.add(self._facts.value_of(call), self._facts.size_of_call(call))
        elif call.status == "unknown":
            self._earlier_is_whole = False
        if "rejected" in self._reads and call.approval == "rejected":
            self._rejected.add(self._facts.value_of(call), self._facts.size_of_call(call))

    def _is_sought(self, call: Call) -> bool:
        """Whether `earlier` needs the call. Handing results to CEL costs more than anything else in a rule."""
        if not (condition := self._rule.condition) or "earlier" not in self._reads:
            return False
        return condition.tools_sought is None or call.tool in condition.tools_sought

    def _count(self, call: Call) -> None:
        # A call that failed or is waiting for approval had no effect, so trying it again is no second call.
        if self._rule.at_most is not None and call.tool in self._subjects and call.status in ("ok", "unknown"):
            self._counts[self._same(call)] += 1

    def _check_call(self, at: int, call: Call) -> None:
        """One answer for the call: a finding if any part of the rule is broken, else undecided if any part is."""
        same, doubt = self._same(call), None
        if self._rule.same and isinstance(call.args, dict) and call.args.keys().isdisjoint(self._rule.same):
            # A mistyped name is equally absent from every call, which must not pass for being the same.
            doubt = f"it has no argument {' or '.join(self._rule.same)}"
        for demand in (self._requires, self._at_most, self._must, self._then):
            try:
                if problem := demand(at, call, same):
                    _add_finding(self._card, self._rule, at, problem)
                    return
            except CannotDecide as reason:
                doubt = doubt or str(reason)
        if doubt:
            self._card.add_undecided(self._rule.name, at, f"The rule cannot be checked for {call.tool}: {doubt}.")

    def _check_run(self) -> None:
        try:
            if problem := self._must(None, None, ()):
                _add_finding(self._card, self._rule, None, problem)
        except CannotDecide as reason:
            self._card.add_undecided(self._rule.name, None, f"The rule cannot be checked for this run: {reason}.")

    def _requires(self, at: int, call: Call, same: Hashable) -> str | None:
        # A condition on `prior` is about that call's content; whether it was made is for a rule of its own.
        if not self._rule.requires or "prior" in self._reads or (same is not _HIDDEN and same in self._succeeded):
            return None
        wanted = " or ".join(self._rule.requires)
        if (same is _HIDDEN and (self._succeeded or self._unconfirmed)) or _HIDDEN in self._succeeded:
            raise CannotDecide("the arguments to compare are not recorded")
        if same in self._unconfirmed or _HIDDEN in self._unconfirmed:
            raise CannotDecide(f"it is not recorded whether the earlier {wanted} succeeded")
        if self._facts.may_lack_calls:
            raise CannotDecide(f"{wanted} may be among calls or turns that are not recorded")
        return f"needs a successful {wanted}{self._with_same(call)} in an earlier step, and there was none"

    def _at_most(self, at: int, call: Call, same: Hashable) -> str | None:
        most, per = self._rule.at_most, self._rule.per
        if most is None:
            return None
        count = 0 if same is _HIDDEN else self._counts[same]
        if count >= most:
            return f"may be called{self._with_same(call)} at most {_times(most)} per {per}; this makes {count + 1}"
        if (self._counts.total() if same is _HIDDEN else count + self._counts[_HIDDEN]) >= most:
            raise CannotDecide("the arguments to compare are not recorded")
        if self._facts.may_lack_calls if per == "conversation" else self._facts.run.hides_calls:
            raise CannotDecide("it may also be among calls or turns that are not recorded")
        return None

    @cached_property
    def _followers(self) -> dict[tuple[Hashable, str], int]:
        """The last step that calls a tool of `then`, by the values of `same` and by status."""
        tools, steps = self._facts.tools(self._rule.then), enumerate(self._facts.steps)
        return {(self._same(call), call.status): n for n, step in steps for _, call in step if call.tool in tools}

    def _then(self, at: int, call: Call, same: Hashable) -> str | None:
        if not self._rule.then or self._only_call is not None or call.status not in ("ok", "unknown"):
            return None
        facts, wanted = self._facts, " or ".join(self._rule.then)

        def follows(values: Hashable, status: str) -> bool:
            return self._followers.get((values, status), -1) > self._step

        if same is not _HIDDEN and follows(same, "ok"):
            return None
        candidates = [values for values, _ in self._followers] if same is _HIDDEN else [same, _HIDDEN]
        if call.status == "unknown" or any(follows(one, status) for one in candidates for status in ("ok", "unknown")):
            raise CannotDecide("the arguments or the outcomes to compare are not recorded")
        if facts.gap or facts.run.hides_calls:
            raise CannotDecide(f"{wanted} may be among calls that are not recorded")
        if facts.is_paused:
            raise CannotDecide("the run is paused, and may go on in a later turn")
        return f"must be followed by a successful {wanted}{self._with_same(call)}, and the run ended without one"

    def _must(self, at: int | None, call: Call | None, same: Hashable) -> str | None:
        condition = self._rule.condition
        if condition is None:
            return None
        if self._facts.gap:
            raise CannotDecide(self._facts.gap.message.rstrip("."))
        values, size = self._values(at, call, same)
        if size.depth > DEEPEST_VALUE:
            raise CannotDecide(f"a value is nested more than {DEEPEST_VALUE} deep")
        if condition.loop_depth and size.longest > LONGEST_LIST:
            raise CannotDecide(f"a list has more than {LONGEST_LIST:,} items")
        work, stands_for = size.values + condition.work(size.longest), self._card.stands_for
        try:
            holds = condition.holds(values, self._limit, work, redacted=size.redacted, stands_for=stands_for)
        except CannotDecide:
            if missing := sorted(self._reads - condition.bound - values.keys()):
                raise CannotDecide(_NOT_RECORDED[missing[0]]) from None
            if absent := [path for path in condition.paths if _at(values, path) is ABSENT]:
                raise CannotDecide(f"there is no {'.'.join(absent[0])}") from None
            if any(is_redacted(_at(values, path)) for path in condition.paths):
                raise CannotDecide(OPAQUE) from None
            raise
        if holds:
            return None
        # The rule's own words say more than a long expression does.
        source = " ".join(str(self._rule.must).split())
        demand = "breaks this" if self._rule.message else f"must satisfy `{source}`"
        evidence = ", ".join(islice(self._evidence(condition, values), MOST_QUOTES))
        return f"{demand}; here {evidence}" if evidence else demand

    def _evidence(self, condition: Condition, values: dict[str, Json]) -> Iterator[str]:
        for path in condition.paths:
            value = _at(values, path)
            if isinstance(value, datetime):
                yield f"now = {value.isoformat(timespec='seconds')}"
            elif value is not ABSENT and path != ("run", "calls"):
                yield f"{'.'.join(path)} = {self._card.quote.value(value, path)}"

    def _values(self, at: int | None, call: Call | None, same: Hashable) -> tuple[dict[str, Json], Size]:
        """The variables that the condition reads, for a call or for the run's end. Unknown ones are left out."""
        facts, reads = self._facts, self._reads
        own = facts.value_of(call) if call else {"run": facts.whole_run}
        known = {name: (value, facts.size(value)) for name, value in own.items() if name in reads}
        if "user_message" in reads and is_whole(said := facts.user_message(at)):
            known["user_message"] = said, facts.size(said)
        if "messages" in reads and (messages := facts.messages(at)):
            known["messages"] = messages
        if "prior" in reads and not facts.run.hides_calls and (prior := self._priors.get(same)):
            known["prior"] = facts.value_of(prior), facts.size_of_call(prior)
        if "earlier" in reads and self._earlier_is_whole:
            known["earlier"] = self._earlier.items, self._earlier.size
        if "rejected" in reads and not facts.may_lack_calls:
            known["rejected"] = self._rejected.items, self._rejected.size
        if "now" in reads and (now := facts.time_of(call)):
            known["now"] = now, Size()
        values = {name: value for name, (value, _) in known.items()}
        return values, reduce(Size.plus, (size for _, size in known.values()), Size())

    def _with_same(self, call: Call) -> str:
        if call.args is None:
            return ""
        pairs = [f"{key} = {self._card.quote.value(_at(call.args, [key]), (key,))}" for key in self._rule.same]
        return f" with {', '.join(pairs)}" if pairs else ""


def _at(value: Json, path: Sequence[str]) -> Json:
    for key in path:
        value = value.get(key, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"
