"""A rule's `must`: a CEL expression, checked when it is loaded and bounded when it runs."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from monitor.errors import InputError
from monitor.rubric import syntax
from monitor.rubric.limits import OPAQUE, CannotDecide, WorkLimit
from monitor.rubric.placeholders import StandsFor

OF_A_CALL = ("args", "result", "status", "approval", "prior")
VARIABLES = (*OF_A_CALL, "earlier", "rejected", "user_message", "messages", "now", "run")
LONGEST_SOURCE = 2000
DEEPEST_LOOPS = 3
MOST_PASSES = 64  # Evaluations of one condition: one for each combination of guesses about redacted values.

_FUNCTION_COST = 10  # Of a loop turn that calls into Python.
_TYPES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"}
_STANDARD_FUNCTIONS = {
    *("size", "contains", "startsWith", "endsWith", "matches"),
    *("int", "uint", "double", "string", "bytes", "dyn", "type", "timestamp", "duration"),
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
}
_ADDED_FUNCTIONS = (
    *("sum", "min", "max", "lowerAscii", "upperAscii", "trim", "split", "join", "replace"),
    *("substring", "indexOf", "lastIndexOf", "charAt"),
)
_FIELDS = {
    "prior": ("tool", "args", "result", "status", "approval"),
    "run": ("answer", "calls", "input_tokens", "output_tokens", "duration_seconds"),
}
_QUOTED = "args|result|status|approval|prior|user_message|now|run"
_PATH = re.compile(rf"{syntax.STRING}|(?<![\w.])(?P<path>(?:{_QUOTED})\b(?:\.\w+\b(?!\s*\())*)")


class Condition:
    def __init__(self, source: str) -> None:
        if len(source) > LONGEST_SOURCE:
            raise InputError(f"it is longer than {LONGEST_SOURCE} characters; split it into several rules")
        try:
            written = _Program(source)
        except ValueError as error:
            cause = str(error).partition("ERROR: <input>:")[2].splitlines() or ["it cannot be parsed"]
            hint = "write `&&`, `||`, `!` and `==`, and put text in quotes"
            place = cause[0].partition(" expecting")[0].encode("ascii", "backslashreplace").decode()
            raise InputError(f"it is not valid CEL (at {place}); {hint}") from error
        self._words = syntax.tokens(source)
        self.bound, self.loop_depth = syntax.loops(self._words)
        names = set(written.compiled.variables())
        functions = {name for name in written.compiled.functions() if name.isidentifier()}
        _check_known("name", names - self.bound - _TYPES, VARIABLES)
        _check_known("function", functions, (*sorted(_STANDARD_FUNCTIONS), *_ADDED_FUNCTIONS))
        for name in _FIELDS.keys() - self.bound:
            _check_known(f"field of `{name}`", syntax.fields(self._words, name), _FIELDS[name])
        if self.loop_depth > DEEPEST_LOOPS:
            raise InputError(f"loops are nested {self.loop_depth} deep; the limit is {DEEPEST_LOOPS}")
        self._literals = {_checked_pattern(literal) for literal in syntax.literal_patterns(self._words)}
        self.variables = frozenset(names.intersection(VARIABLES))
        # Such as ("prior", "result", "total"): what a finding quotes, to show why the condition is false.
        self.paths = [tuple(path.split(".")) for path in dict.fromkeys(_PATH.findall(source)) if path]
        self.tools_sought = syntax.tools_sought(self._words)
        self._longest_literal = source.count(",") + 1
        self._plain = _Program(syntax.for_plain_values(self._words)) if "matches" in functions else written

    @cached_property
    def _guarded(self) -> "_Program":
        return _Program(syntax.for_redacted_values(self._words))

    def work(self, longest_list: int) -> int:
        """An upper bound on the turns of its loops, weighted by what a turn costs."""
        turns: int = max(longest_list, self._longest_literal) ** self.loop_depth
        return turns * (_FUNCTION_COST if "_matches" in self._plain.functions else 1)

    def holds(
        self, values: Mapping[str, Any], limit: WorkLimit, work: int, *, redacted: bool, stands_for: StandsFor | None
    ) -> bool:
        """Raises CannotDecide. An unknown variable is left out of `values`, since `true || x` still has an answer.

        `work` is what one pass costs. Where values are `redacted`, an answer must hold whatever they hide.
        """
        from monitor.rubric.functions import Functions

        functions = Functions(limit, stands_for, self._literals, self.loop_depth)
        answers = set()
        for _ in range(MOST_PASSES):
            limit.spend(work)
            try:
                program = self._guarded if redacted else self._plain
                answer = program.compiled.execute({**values, **{f: functions.named(f) for f in program.functions}})
            except (LookupError, TypeError, ValueError, ArithmeticError, RuntimeError) as error:
                raise functions.refusal or CannotDecide(_cause(error)) from error
            if not isinstance(answer, bool):
                raise CannotDecide("it gives neither true nor false")
            answers.add(answer)
            if len(answers) > 1:
                break
            if not functions.next_guesses():
                return answer
        raise CannotDecide(OPAQUE)


class _Program:
    def __init__(self, source: str) -> None:
        import cel  # Slow to import, and most rubrics have no condition.

        self.compiled = cel.compile(source)
        # Those that we supply. The library's names for operators, such as `_+_`, are no identifiers.
        self.functions = [
            name for name in self.compiled.functions() if name.isidentifier() and name not in _STANDARD_FUNCTIONS
        ]


def _cause(error: Exception) -> str:
    if isinstance(error, LookupError):
        return "it reads a key or an item that is not there"
    if isinstance(error, TypeError):
        return "a value has the wrong type; if it calculates with numbers, wrap each in double()"
    return "a value has a type or form that it cannot work with"


def _checked_pattern(literal: str) -> str:
    from monitor.rubric.regex import compile_regex

    pattern = _Program(literal).compiled.execute()
    if not isinstance(pattern, str) or compile_regex(pattern, "engine").validator is None:
        raise InputError(f"{literal} is not a valid pattern; lookarounds and backreferences do not exist")
    return pattern


def _check_known(kind: str, used: set[str], known: tuple[str, ...]) -> None:
    if unknown := sorted(used.difference(known)):
        raise InputError(f"`{unknown[0]}` is not a known {kind}; use one of {', '.join(known)}")
