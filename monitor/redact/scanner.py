"""Runs the recognizers over one text, and computes placeholders."""

import hashlib
import re
from collections.abc import Sequence

import re2  # type: ignore[import-untyped, unused-ignore]

from monitor.patterns import compile_pattern
from monitor.redact import formats, identifiers
from monitor.redact.assignments import Assignments
from monitor.redact.names import Names
from monitor.redact.recognizer import Detection, digits

PLACEHOLDER = re.compile(r"<(?:secret|email|phone|card|iban|custom):[0-9a-f]{10}>")
# A terminal's colour or cursor code: raw, escaped as a program would print it, or with its escape character lost.
ANSI_CODE = re.compile(
    r"((?:\x1b|\\{1,4}(?:u001[bB]|x1[bB]|033|e)|\^\[)\[[0-9;:?]{0,40}[A-Za-z]|\x1b\(B|\[[0-9;]{1,40}m)"
)
_JSON_ESCAPE = r"\\u[0-9A-Fa-f]{4}|\\\\/"  # JSON inside a string can hide anything from a prefilter this way.
_ANCHOR = re.compile(r"(?<!\[)\^|\$|\\[Az]")  # A pattern with one must be tried on each text by itself.

# These apply only where no name, mention or user's pattern covers the same value. Runs of stored format 1 hold such
# values under the placeholder of that name or pattern, and a value must keep its placeholder across an upgrade.
_FALLBACKS = (formats.OTHER_KEYS, *identifiers.RECOGNIZERS)


class Scanner:
    def __init__(self, key: bytes, patterns: Sequence[str], names: Names) -> None:
        self._hash = hashlib.blake2b(key=hashlib.sha256(key).digest(), digest_size=5)
        self._patterns = [compile_pattern("--redact-pattern", pattern) for pattern in patterns]
        self._is_anchored = any(map(_ANCHOR.search, patterns))
        self._recognizers = (*formats.RECOGNIZERS, Assignments(names).recognizer, *_FALLBACKS)
        self._first_fallback = len(self._recognizers) - len(_FALLBACKS)
        # One pass over a text tells which recognizers could find anything in it; nearly always, none.
        self._prefilters = re2.Set.SearchSet()
        for prefilter in (*(recognizer.prefilter for recognizer in self._recognizers), _JSON_ESCAPE, ANSI_CODE.pattern):
            self._prefilters.Add(prefilter)
        self._prefilters.Compile()

    def may_be_in(self, encoded: bytes) -> bool:
        """Whether any text in a piece of JSON needs a closer look."""
        if self._is_anchored or self._prefilters.Match(encoded):
            return True
        if not self._patterns:
            return False
        unescaped = encoded.decode("unicode_escape").encode("latin-1") if b"\\" in encoded else encoded
        return b"\\" in unescaped or any(pattern.search(unescaped) for pattern in self._patterns)

    def scan(self, text: str) -> tuple[list[Detection], list[Detection]]:
        """What the recognizers and the user's patterns find, and then what the fallback recognizers find."""
        encoded = text.encode(errors="replace")
        found: list[Detection] = []
        fallbacks: list[Detection] = []
        for index in sorted(self._prefilters.Match(encoded) or ()):
            if index < len(self._recognizers):
                (found if index < self._first_fallback else fallbacks).extend(self._recognizers[index].find(text))
        for pattern in self._patterns:
            if pattern.search(encoded):
                spans = (match.span() for match in pattern.finditer(encoded.decode()))
                found += (Detection(start, end, "custom") for start, end in spans if end > start)
        return found, fallbacks

    def placeholder(self, kind: str, value: str) -> str:
        """The same for one address in any case, and for one number however it is spaced or prefixed.

        Stored runs hold these, so the placeholder of a value under a key must never change.
        """
        match kind:
            case "email":
                value = value.lower().replace("%40", "@")
            case "card":
                value = digits(value)
            case "phone":
                value = digits(value)[-9:]
            case "iban":
                value = "".join(value.replace("-", "").split()).upper()
            case "token" | "code":
                kind = "secret"
        digest = self._hash.copy()
        digest.update(value.encode(errors="replace"))
        return f"<{kind}:{digest.hexdigest()}>"

    def is_placeholder_of(self, placeholder: str, value: str) -> bool:
        kind = placeholder[1:].partition(":")[0]
        if kind in ("phone", "card") and any(map(str.isalpha, value)):  # Their placeholders look only at the digits.
            return False
        return self.placeholder(kind, value) == placeholder
