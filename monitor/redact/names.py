"""Which names, such as `password` or `apiKey`, mark the value under them as sensitive."""

import re
from collections.abc import Sequence
from functools import lru_cache

from monitor.errors import InputError
from monitor.redact.recognizer import digits, looks_random

# How a sensitive name ends, by the kind of value under it. `_?` stands where words may be joined or apart.
_NAMES = {
    "secret": r"passw(?:or)?d(?:s|_?(?:hash|confirm(?:ation)?|new|old))?|passphrase|passcode|secrets?|credentials?"
    r"|(?:api|private|secret|access|signing|encryption|account|master)_?keys?"
    r"|(?:db|smtp|mail|ftp|redis|mysql|pg|admin|root|user)_?(?:pass|pwd?)",
    "code": r"cv[vc]2?|ssn|otp|social_?(?:security|insurance)_?(?:number|no)|national_?(?:id|insurance)(?:_?number)?"
    r"|passport_?(?:number|no)|tax_?id|aadhaar(?:_?number)?|cpf",
    "token": r"token|(?:access|refresh|api|auth)_?tokens|authorization|cookies?"
    r"|(?:auth|hmac|license|session|subscription|openai|anthropic|stripe)_?key|(?:github|gitlab|gh)_?pat",
    "phone": r"(?:(?:tele|cell)?phones?|mobile|fax)(?:_?(?:numbers?|no))?|tel",
    "card": r"card_?(?:numbers?|no)",
    "iban": r"iban",
}
_SUFFIX = r"(?:[-_]?(?:\d\d?|value|string|base))?"  # password2, SecretString, SECRET_KEY_BASE
_ENDINGS = {kind: re.compile(rf"(?:^|_)(?:{names}){_SUFFIX}$") for kind, names in _NAMES.items()}
_JOINED_SECRET = re.compile(r"(?:password|secret|(?:api|secret|access)key)$")  # PGPASSWORD, jwtsecret
_JOINED_TOKEN = re.compile(r"(?:access|refresh|api|auth|session)token$")
_PAGE_CURSOR = re.compile(r"(?:page|next|continuation|pagination|sync)_token$")
_QUESTION = re.compile(r"(?:^|_)(?:has|is|needs|requires?|remember|forgot|show|must|should)_")  # has_password
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
_ACRONYM_END = re.compile(r"(?<=[A-Z])(?=[A-Z][a-z])")  # JWT|Secret
_LONGEST_NAME = 80
# For RE2. Spelled out, since a Unicode class such as `[^\pL\pN]` makes its automaton run out of memory.
_PUNCTUATION = r"[\x00-/:-@\[-`{-\x{bf}\x{2000}-\x{206f}\x{3000}-\x{3003}]*"

_NOT_A_SECRET = re.compile(
    r"(?i)yes|no|true|false|null|none|n/a|required|(?:en|dis)abled|(?:not |un)?set|[*•]+|[\[<]?redacted[\]>]?"
)
_VARIABLE = re.compile(r"\$[A-Z][A-Z_]*|\$\{[\w.]+\}|\$?\{\{[^{}]*\}\}|\{[a-z_.]+\}|%[A-Z_]+%|\[password\]+|<password>")
AUTH_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) ")


def is_variable(value: str) -> bool:
    """`$DB_PASSWORD` and `{{ secrets.KEY }}` say where a secret is kept, not what it is."""
    return bool(_VARIABLE.fullmatch(value))


def is_sensitive(kind: str, value: str) -> bool:
    """Whether a value under a name of this kind is what the name suggests. A `token` may be "ETH"."""
    match kind:
        case "phone" | "card":
            return 7 <= len(digits(value)) <= 19 and not re.search(r"[*xX•]{3}|\d{4}-\d\d-\d\d", value)
        case "iban":
            return len(digits(value)) >= 8
        case "token":
            return looks_random(value) and not is_variable(value)
        case "custom":
            return bool(value.strip())
        case _:
            return bool(value.strip()) and not _NOT_A_SECRET.fullmatch(value) and not is_variable(value)


class Names:
    """The built-in names, and the user's own from --redact-key."""

    def __init__(self, custom: Sequence[str]) -> None:
        self._custom = frozenset(map(_letters, custom))
        if "" in self._custom:
            raise InputError("--redact-key needs a name with a letter or digit in it, such as date_of_birth")
        self._kind_of = lru_cache(maxsize=4096)(self._classify)
        built_in = f"(?:{'|'.join(_NAMES.values())}){_SUFFIX}"
        own = [_PUNCTUATION.join(name) for name in sorted(self._custom)]
        # RE2 patterns for the end of a name. Any punctuation may join a JSON key's words; in text it ends the name.
        self.in_key = f"(?i:{'|'.join([built_in.replace('_?', _PUNCTUATION), *own])})"
        self.in_text = f"(?i:{'|'.join([built_in.replace('_?', '[-_. ]{0,2}'), *own])})"

    def kind_of(self, name: object) -> str | None:
        """The kind of value that this name marks, if any."""
        if isinstance(name, str) and len(name := name.strip()) <= _LONGEST_NAME:
            return self._kind_of(name)
        return None

    def _classify(self, name: str) -> str | None:
        if _letters(name) in self._custom:
            return "custom"
        # Tried with and without a break after capitals: JWT|Secret needs one, and API|key must not become AP|Ikey.
        return _built_in_kind(name) or _built_in_kind(_ACRONYM_END.sub("_", name))


def _built_in_kind(name: str) -> str | None:
    words = _WORD_BREAK.sub("_", name).strip("_").lower()
    if _PAGE_CURSOR.search(words):
        return None
    kind = next((kind for kind, ending in _ENDINGS.items() if ending.search(words)), None)
    kind = "secret" if _JOINED_SECRET.search(words) else "token" if _JOINED_TOKEN.search(words) else kind
    # The answer to a question is not a secret unless it looks like one, which is the rule for tokens.
    return "token" if kind in ("secret", "code") and _QUESTION.search(words) else kind


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()
