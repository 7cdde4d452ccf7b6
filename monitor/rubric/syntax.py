"""Reads and rewrites a condition's source. The CEL library shows no syntax tree, and lets no built-in be replaced."""

import re
from collections.abc import Iterator

STRING = "|".join(
    (
        r"""[bB]?[rR](?:'''[\s\S]*?'''|\"\"\"[\s\S]*?\"\"\"|'[^']*'|"[^"]*")""",
        r"""[bB]?(?:'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""",
    )
)
_TOKEN = re.compile(rf"//[^\n]*|{STRING}|\w+|[=!<>]=|&&|\|\||\s+|\S")
_SIMPLE_TEXT = re.compile(r"""(["'])[^"'\\]*\1""")
_LOOPS = {"all", "exists", "exists_one", "existsOne", "map", "filter"}
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_BELOW_RELATIONS = {"&&", "||", "?", ":", ","}
_EQUALITIES = {"==": "_equal", "!=": "!_equal", "in": "_within"}
_ORDERINGS = {"<", "<=", ">", ">="}
_TEXT_QUESTIONS = {"contains", "startsWith", "endsWith", "matches"}
_MEASURES = {"size", "type", "bytes"}


def tokens(source: str) -> list[str]:
    return [token for token in _TOKEN.findall(source) if not token.isspace() and not token.startswith("//")]


def loops(words: list[str]) -> tuple[set[str], int]:
    """The names that loops bind, and how deep they nest."""
    bound: set[str] = set()
    opened: list[bool] = []
    deepest = 0
    for at, word in enumerate(words):
        if word == "(":
            opened.append(at > 1 and words[at - 1] in _LOOPS and words[at - 2] == ".")
            if opened[-1]:
                bound.add(words[at + 1])
                deepest = max(deepest, sum(opened))
        elif word == ")":
            opened.pop()
    return bound, deepest


def fields(words: list[str], name: str) -> set[str]:
    """What is read as `name.FIELD`."""
    padded = ["", *words, "", "", ""]
    return {
        padded[at + 2]
        for at, word in enumerate(padded)
        if word == name and padded[at - 1] != "." and padded[at + 1] == "." and padded[at + 3] != "("
    }


def tools_sought(words: list[str]) -> set[str] | None:
    """The only tools whose calls in `earlier` can change the answer, or None if any call may.

    That is known where each use is `earlier.exists(c, c.tool == 'a' && ... || c.tool == 'b' && ...)`.
    """
    tools = set()
    for rest in (words[at + 1 :] for at, word in enumerate(words) if word == "earlier"):
        if rest[:3] != [".", "exists", "("] or rest[4] != ",":
            return None
        for alternative in _alternatives(rest[5:]):
            match alternative:
                case [item, ".", "tool", "==", text, *more] if (
                    item == rest[3] and _SIMPLE_TEXT.fullmatch(text) and more[:1] in ([], ["&&"]) and "?" not in more
                ):
                    tools.add(text[1:-1])
                case _:
                    return None
    return tools


def _alternatives(words: list[str]) -> list[list[str]]:
    """Splits at each `||`, up to the closing bracket. Whatever lies in inner brackets is left out."""
    alternatives: list[list[str]] = [[]]
    depth = 0
    for word in words:
        if word in _CLOSING.values() and (depth := depth - 1) < 0:
            break
        if depth == 0 and word == "||":
            alternatives.append([])
        elif depth == 0:
            alternatives[-1].append(word)
        depth += word in _CLOSING
    return alternatives


def literal_patterns(words: list[str]) -> Iterator[str]:
    for at, word in enumerate(words[:-3]):
        if word == "matches" and words[at + 3] == ")" and words[at + 2][-1] in "'\"":
            yield words[at + 2]


def for_plain_values(words: list[str]) -> str:
    """Sends `matches` to our own function, since the library's compiles its pattern at each use."""
    return _join(_renamed(words, {"matches"}))


def for_redacted_values(words: list[str]) -> str:
    """Sends every question that a placeholder would answer wrongly to a function in `functions.py`."""
    return _guarded(iter(_renamed(words, _TEXT_QUESTIONS)), "")


def _renamed(words: list[str], functions: set[str]) -> list[str]:
    following = [*words[1:], ""]
    return [
        f"_{word}" if word in functions and after == "(" else word for word, after in zip(words, following, strict=True)
    ]


def _guarded(words: Iterator[str], closing: str) -> str:
    """Rewrites up to a closing bracket. Between two operators that bind less tightly lies one chain of relations."""
    done: list[str] = []
    operand: list[str] = []
    left, relation = "", ""
    for word in words:
        if word == closing:
            break
        if word in _BELOW_RELATIONS:
            done += [_relate(left, relation, _join(operand)), word]
            left, relation, operand = "", "", []
        elif word in _EQUALITIES or word in _ORDERINGS:
            left, relation, operand = _relate(left, relation, _join(operand)), word, []
        elif word in _CLOSING:
            inner = _guarded(words, _CLOSING[word])
            if word == "(" and operand and operand[-1] in _MEASURES:
                if inner:
                    inner = f"_shown({inner})"
                else:
                    operand[-1] = f"_shown().{operand[-1]}"
            operand.append(f"{word}{inner}{_CLOSING[word]}")
        else:
            operand.append(word)
    return " ".join([*done, _relate(left, relation, _join(operand))])


def _relate(left: str, relation: str, right: str) -> str:
    if relation in _EQUALITIES:
        return f"{_EQUALITIES[relation]}({left}, {right})"
    return f"_shown({left}) {relation} _shown({right})" if relation else right


def _join(words: list[str]) -> str:
    # No other spaces: `1.5e-3` is several tokens here.
    return "".join(" in " if word == "in" else word for word in words)
