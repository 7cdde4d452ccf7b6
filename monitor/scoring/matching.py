"""Compares a run with a reference: four modes, precision and recall, and the end state."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from monitor.rubric.placeholders import is_redacted
from monitor.rubric.records import ArgsMode, Mode, Reference
from monitor.scoring.pairing import pair
from monitor.scoring.values import Quoter, canonical, first_difference, spell
from monitor.trajectory import Call, ExpectedCall, Json, Match, Trajectory

ExpectedCalls = Sequence[ExpectedCall]
_Arguments = frozenset[tuple[str | None, Hashable]]


class _Comparable(NamedTuple):
    """A call as it is compared."""

    tool: str
    args: _Arguments | None  # None when any arguments will do, or when a run's are not recorded.


_MALFORMED: _Arguments = frozenset({(None, "malformed")})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Matcher:
    mode: Mode
    args: ArgsMode
    args_by_tool: dict[str, ArgsMode]
    ignore_keys: frozenset[str]
    quote: Quoter

    @classmethod
    def of(cls, reference: Reference, mode: Mode | None, args: ArgsMode | None, quote: Quoter) -> "Matcher":
        """`mode` and `args` override the reference's own, but for what it says about single tools."""
        by_tool, usual = (reference.args, None) if isinstance(reference.args, dict) else ({}, reference.args)
        return cls(
            mode=mode or reference.mode,
            args=args or usual or "exact",
            args_by_tool=by_tool,
            ignore_keys=frozenset(reference.ignore_keys),
            quote=quote,
        )

    def match(self, calls: Sequence[Call], path: ExpectedCalls, *, hides_calls: bool = False) -> Match:
        got = [self._comparable(call.tool, call.args, call.malformed_args is not None) for call in calls]
        wanted = [self._comparable(expected.tool, expected.args) for expected in path]
        # Unrecorded arguments are taken first as wrong, then as right (optimistic). The answer is known if both agree.
        pairs = self._pair(got, wanted, optimistic=False)
        unrecorded = any(form.args is None and self._mode_of(form.tool) != "ignore" for form in got)
        best_case = self._pair(got, wanted, optimistic=True) if unrecorded else pairs

        matched: bool | None = None
        if self._satisfies(got, wanted, pairs, optimistic=False) and (not hides_calls or self.mode == "superset"):
            matched, reason = True, "The calls match the reference."
        elif hides_calls and (self.mode == "superset" or len(best_case) == len(got)):
            reason = "The run may have made calls that are not recorded."
        elif self._satisfies(got, wanted, best_case, optimistic=True):
            reason = "The arguments to compare are not recorded."
        else:
            matched, reason = False, self._explain(calls, path, got, wanted, best_case)

        certain = len(pairs) == len(best_case) and not hides_calls
        named = (Counter(form.tool for form in got) & Counter(form.tool for form in wanted)).total()
        return Match(
            matched=matched,
            precision=_share(len(pairs), len(got)) if certain else None,
            recall=_share(len(pairs), len(wanted)) if certain or len(pairs) == len(wanted) else None,
            name_recall=_share(named, len(wanted)) if not hides_calls or named == len(wanted) else None,
            reason=reason,
            mode=self.mode,
            expected=tuple(path),
            pairs=tuple(pairs.get(at) for at in range(len(got))),
        )

    def match_unless_redacted(self, calls: Sequence[Call], path: ExpectedCalls, *, hides_calls: bool = False) -> Match:
        """As `match`, but undecided where all that differs is redacted on one side and real on the other."""
        match = self.match(calls, path, hides_calls=hides_calls)
        if match.matched is False and (keys := _redacted_keys(calls) ^ _redacted_keys(path)):
            lenient = dataclasses.replace(self, ignore_keys=self.ignore_keys | keys)
            if (rest := lenient.match(calls, path, hides_calls=hides_calls)).matched is not False:
                reason = f"The values of {', '.join(sorted(keys))} are redacted, and cannot be compared."
                return replace(rest, matched=None, precision=None, recall=None, reason=reason, pairs=())
        return match

    def with_state(self, match: Match | None, run: Trajectory, state: Json) -> Match:
        """Adds the comparison of end states. A run matches only if its calls and its state both do."""
        same: bool | None = None
        if run.state is None:
            reason = "The end state is not recorded; set the span attribute toolwatch.state, or a run's `state`."
        elif difference := first_difference(run.state, state, self.ignore_keys):
            same = None if is_redacted(difference[1]) != is_redacted(difference[2]) else False
            reason = f"In the end state, {self._differs(*difference)}."
        else:
            same, reason = True, "The end state matches."
        if match is None:
            match = Match(matched=True, precision=None, recall=None, name_recall=None, reason="", mode=self.mode)
        matched = False if False in (match.matched, same) else match.matched and same
        return replace(match, matched=matched, state_matched=same, reason=f"{match.reason} {reason}".strip())

    def _mode_of(self, tool: str) -> ArgsMode:
        return self.args_by_tool.get(tool, self.args)

    def _comparable(self, tool: str, args: Json, malformed: bool = False) -> _Comparable:
        if self._mode_of(tool) == "ignore" or (args is None and not malformed):
            return _Comparable(tool, None)
        if malformed:
            return _Comparable(tool, _MALFORMED)
        items = args.items() if isinstance(args, dict) else [(None, args)]
        ignored = self.ignore_keys
        return _Comparable(
            tool, frozenset((key, canonical(value, ignored)) for key, value in items if key not in ignored)
        )

    def _equal(self, got: _Comparable, wanted: _Comparable, optimistic: bool) -> bool:
        if got.tool != wanted.tool or wanted.args is None:
            return got.tool == wanted.tool
        if got.args is None or got.args is _MALFORMED:
            return optimistic and got.args is None
        mode = self._mode_of(got.tool)
        if mode == "exact":
            return got.args == wanted.args
        return got.args <= wanted.args if mode == "subset" else got.args >= wanted.args

    def _in_order(self, got: list[_Comparable], wanted: list[_Comparable], optimistic: bool) -> int:
        """How many calls agree with the reference from the start."""
        agree = [self._equal(*forms, optimistic) for forms in zip(got, wanted, strict=False)]
        return agree.index(False) if False in agree else len(agree)

    def _pair(self, got: list[_Comparable], wanted: list[_Comparable], *, optimistic: bool) -> dict[int, int]:
        if self._in_order(got, wanted, optimistic) == min(len(got), len(wanted)):
            return {at: at for at in range(min(len(got), len(wanted)))}
        places: dict[str, dict[_Comparable, list[int]]] = defaultdict(dict)
        for at, form in enumerate(got):
            places[form.tool].setdefault(form, []).append(at)
        fitting: dict[Hashable, list[int]] = {}
        for kind in set(wanted):
            forms = places[kind.tool]
            exact = kind.args is not None and self._mode_of(kind.tool) == "exact"
            candidates = [kind, _Comparable(kind.tool, None)] if exact else forms
            fitting[kind] = [
                at for form in candidates if self._equal(form, kind, optimistic) for at in forms.get(form, ())
            ]
        return pair(wanted, fitting)

    def _satisfies(
        self, got: list[_Comparable], wanted: list[_Comparable], pairs: dict[int, int], *, optimistic: bool
    ) -> bool:
        if self.mode == "strict":
            return len(got) == len(wanted) == self._in_order(got, wanted, optimistic)
        no_extra, none_missing = len(pairs) == len(got), len(pairs) == len(wanted)
        return (no_extra or self.mode == "superset") and (none_missing or self.mode == "subset")

    def _explain(
        self,
        calls: Sequence[Call],
        path: ExpectedCalls,
        got: list[_Comparable],
        wanted: list[_Comparable],
        pairs: dict[int, int],
    ) -> str:
        extra = [at for at in range(len(calls)) if at not in pairs]
        missing = sorted(set(range(len(path))) - set(pairs.values()))
        if not extra and not missing:
            at = self._in_order(got, wanted, optimistic=True)
            return f"The order differs: call {at} is {self._show(calls[at])}, where {self._show(path[at])} belongs."
        # Of the calls that break this mode, the first; and beside it the nearest of the same tool on the other side.
        if self.mode == "subset" or (self.mode != "superset" and not missing):
            near = [(extra[0], other) for other in missing if path[other].tool == calls[extra[0]].tool]
            reason = f"Call {extra[0]}, {self._show(calls[extra[0]])}, is beyond the reference"
        else:
            near = [(other, missing[0]) for other in extra if calls[other].tool == path[missing[0]].tool]
            reason = f"The run lacks {self._show(path[missing[0]])}"
        if near:
            at, other = max(near, key=lambda both: len((got[both[0]].args or set()) & (wanted[both[1]].args or set())))
            reason = f"In call {at}, {calls[at].tool}, {self._argument_difference(calls[at], path[other])}"
        counts = {"missing": len(missing) * (self.mode != "subset"), "extra": len(extra) * (self.mode != "superset")}
        if sum(counts.values()) > 1 + (bool(near) and all(counts.values())):
            reason += f" (in all: {', '.join(f'{count} {word}' for word, count in counts.items() if count)})"
        return f"{reason}."

    def _argument_difference(self, call: Call, expected: ExpectedCall) -> str:
        if call.malformed_args is not None:
            return "the arguments are not JSON"
        got, wanted, mode = call.args, expected.args, self._mode_of(call.tool)
        if isinstance(got, dict) and isinstance(wanted, dict):
            if mode == "subset":
                wanted = {key: value for key, value in wanted.items() if key in got}
            elif mode == "superset":
                got = {key: value for key, value in got.items() if key in wanted}
        difference = first_difference(got, wanted, self.ignore_keys)
        return self._differs(*difference) if difference else "the arguments differ"

    def _differs(self, place: tuple[str | int, ...], got: Json, wanted: Json) -> str:
        quoted = self.quote.value(got, place), self.quote.value(wanted, place)
        return f"{spell(place) or 'the value'} is {quoted[0]} but should be {quoted[1]}"

    def _show(self, call: Call | ExpectedCall) -> str:
        return call.tool if call.args is None else f"{call.tool}({self.quote.value(call.args)})"


def closeness(match: Match) -> tuple[int, float, float]:
    """Orders the results of several paths: a match, then an unknown, then the nearest miss."""
    rank = {True: 2, None: 1, False: 0}[match.matched]
    return rank, (match.precision or 0) + (match.recall or 0), match.name_recall or 0


def _redacted_keys(calls: Sequence[Call] | ExpectedCalls) -> set[str]:
    """The keys, at any depth, whose values hold a placeholder."""
    keys = set()
    waiting: list[tuple[str, Json]] = [("", call.args) for call in calls]
    for key, value in waiting:
        if isinstance(value, dict):
            waiting += value.items()
        elif isinstance(value, list):
            waiting += [(key, item) for item in value]
        elif is_redacted(value):
            keys.add(key)
    return keys


def _share(part: int, whole: int) -> float:
    return part / whole if whole else 1.0
