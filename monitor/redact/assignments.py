"""Finds the value that follows a sensitive name in text: code, configuration, commands, logs and prose."""

import re
from collections.abc import Iterator

import re2  # type: ignore[import-untyped, unused-ignore]

from monitor.redact import tables
from monitor.redact.names import AUTH_SCHEME, Names, is_sensitive
from monitor.redact.recognizer import Detection, Recognizer, looks_random

_Range = tuple[int, int]

_NAME_START = re.compile(r"(?:\\[nrt])?+([\w.-]*+)$")  # The part of a name before its sensitive ending.

# What may stand between a name and its value.
_QUOTE = r"""(?:\\*+["'`])"""
_BLANK = r"[ \t\u00a0]{0,80}+"
_TYPE = (
    r"(?:: ?[&A-Za-z][\w.\[\]|&'? ]{0,40}?| string|\[\d{0,4}\]) (?== )"
    r"|: ?(?:str|[Ss]tring|bytes|Optional\[str\])(?==)"  # With no spaces, any other word may be a value in base64.
)
_SIGN = r"=>|(?:[:?]|\|\|)=|(?:={2,3}|<-)(?= )|#?:|[=\uff1a]|>(?![@:])"
_SEPARATOR = re.compile(
    r"(?!:[0-9a-f]{10}>)"  # Not the kind in a placeholder.
    rf"""(?:[ ]{{0,8}}{_QUOTE}(?=[\]:]))?+(?:\\*+["'`*]){{0,2}}+\]?+(?:{_TYPE})?+"""
    rf"(?:{_BLANK}(?P<sign>{_SIGN})|,? (?:is|was|to)(?: now)?:?(?= ))\*{{0,2}}+{_BLANK}"
    r"(?:[|>][-+]?\r?\n[ ]++"  # A block of YAML.
    r"|(?:(?:Secret\w{0,8}|Field)?\((?:default=)?|(?=\r?\n[ ]))\s{0,80}+"  # A wrapped literal.
    r"""(?="[^"\n]++"(?!:)|'[^'\n]++'(?!:)))?+"""
)
_SPACE = re.compile(r"(?P<sign> ) *+(?!-)")  # `--password …`, `ENV DB_PASSWORD …`, `CVV 123`
_DIRECTIVE = re.compile(r"(?:\bENV|\bARG|#define|\blogin \S+) $")  # Of a Dockerfile, C or a .netrc file.
_ARGUMENT = re.compile(rf"(?:{_QUOTE}, ?|\()(?={_QUOTE})(?P<sign>)")  # `setenv("API_KEY", "…")`, `setPassword("…")`
_NEXT_CELL = re.compile(r"(?P<sign>[ \t]{0,80}+[|,\t]| {2}) {0,80}+(?=[^\s|,]{1,200}+[ |]{0,80}+(?:\r?\n|$))")
_ROW_START = re.compile(r"(?:^|\n)[| ]*$")
# A name that is itself a value, as in `- name: DB_PASSWORD`, followed by `value: …`.
_NAME_FIELD = re.compile(rf"(?i)(?:name|key){_QUOTE}?[ ]*[:=][ ]*{_QUOTE}?[\w./-]*$")
_NEXT_FIELD = rf"{_QUOTE}?(?: ++#[^\n]{{0,200}}+)?+(?:\n{tables.LINE_NUMBER}|[\s,]|\\[nr]){{1,80}}+{_QUOTE}?"
_VALUE_FIELD = re.compile(
    rf"(?i)(?:{_NEXT_FIELD}type{_QUOTE}? *+[:=] *+{_QUOTE}?\w++)?{_NEXT_FIELD}(?:parameter|option)?value{_QUOTE}?"
    rf"{_BLANK}(?P<sign>[:=]){_BLANK}(?:[|>][-+]?\r?\n[ ]++)?+"
)
# The same with the value first, as sorted or hand-written fields may have it. This ends where the name starts.
_EARLIER_VALUE_FIELD = re.compile(
    rf"(?i)[-{{] *+{_QUOTE}?value{_QUOTE}? *+: *+{_QUOTE}?(?P<value>[^\s\"'\\][^\n\"'\\]*?){_NEXT_FIELD}"
    rf"(?:name|key){_QUOTE}? *+: *+{_QUOTE}?[\w./-]*$"
)
# In XML: `<name>password</name><value>…`, `<key>Password</key><string>…` or `<property name="password"><value>…`.
_VALUE_ELEMENT = re.compile(
    rf"(?i)(?:</[\w:-]{{0,20}}(?:name|key)>|{_QUOTE}>)(?:\n{tables.LINE_NUMBER}|\s|\\[nrt]){{0,80}}+"
    r"<(?:[\w:-]{0,20}value|string)>\s{0,80}+(?:<!\[CDATA\[(?P<data>.{1,256}?)\]\]>|(?P<text>[^<\r\n]{1,4096}+))"
)

_VALUE = re.compile(
    r"""(?:(?i:[bru]|br|rb|f(?!.\{))|@)?(?:""(?=")|''(?='))?"""  # A string's prefix in code, and triple quotes.
    r"""(?P<escape>\\*+)(?P<quote>["'`])(?P<quoted>(?:(?!(?P=escape)(?P=quote))(?:\\.|.)){1,4096}+)"""
    r"""|(?:(?i:bearer|basic|token) )?(?P<bare>[^\s"'`\\{\[<(,;&][^\s"'`\\,;&<]{0,4096}+)"""
)
_PHONE_OR_CARD = re.compile(r"""\\*+["']?(?P<value>[+(]{0,2}\d(?:[ ().-]{0,2}\d){6,18}+)""")
_SPACED = re.compile(  # Ids and codes as people group them.
    r"(?:\d{3} \d\d \d{4}|\d{4} \d{4} \d{4}|(?:\d\d )?\d{3}(?: \d{3}){1,2}|[A-Z]{2}(?: \d\d){3} [A-D]"
    r"|\d{3} - \d\d - \d{4}|(?:\d{2,4}|[A-Z]{1,2}) \d{6,8}"
    r"|[A-Za-z]{2}\d\d(?: [A-Z\d]{4}| [a-z]{4}(?= \d)){2,7}(?: \d{1,3})?)(?![\w/:])"
)
_COOKIES = re.compile(r"""[\w.-]++=[^\s"'\\;]++(?:; [\w.-]++=[^\s"'\\;]++)++""")
_REST_OF_LINE = re.compile(r"""[^\s"'{\[<][^\n]{0,4096}+""")
_NO_VALUE = re.compile(
    r"(?i)null|none|nil|true|false|undefined|(?:secret)?(?:str|string|bytes)|int|bool|required|[*.x_•|-]*"
)
_CALL_OR_LOOKUP = re.compile(
    r"""(?:Optional|Union|Annotated)\[|(?i:[bru]|br|rb)(?:""|'')|base64\."""
    r"""|[A-Za-z_][A-Za-z_.]*+(?:\d\d[a-z]++)?[(\[](?:["')]|\\+["']|[a-z_.]++[,)\](]|\d\d?[\])])|\$[({]"""
)
_SPACED_CALL = re.compile(
    r"[A-Za-z_][A-Za-z_.]*+\d{0,2}[a-z_.]*+[(\[](?:\r?\n|[^\n]{0,200}[)\],](?:[\s.]|$))"
)  # After ` = `.
# In `print("token=" + token)` the quote ends a string, and what follows it is code. So is a template, such as '%s:%s'.
_NOT_A_LITERAL = re.compile(r"""(?: ?[+,%] |\)\s|,\r?\n)|(?:%s|\{\})(?:\W(?:%s|\{\}))*+["']|\W{0,2}["']\.join""")
_IDENTIFIER = re.compile(r"[A-Za-z_]++(?:\.[A-Za-z_]++)*+")

_ATTRIBUTES = re.compile(r"[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+){2,}+")


class Assignments:
    def __init__(self, names: Names) -> None:
        self._names = names
        options = re2.Options()
        options.longest_match = True
        self._endings = re2.compile(f"({names.in_text})(?:[^A-Za-z]|$)", options)
        not_in_placeholder = rf"(?:^|[^<]){names.in_key}(?:[^A-Za-z]|$)|<{names.in_key}[^A-Za-z:]"
        self.recognizer = Recognizer(not_in_placeholder, self._find)

    def _find(self, text: str) -> Iterator[Detection]:
        value_end = table_end = 0
        for ending in self._endings.finditer(text.encode(errors="replace").decode()):
            start, end = ending.span(1)
            if start < value_end:
                continue
            before = _NAME_START.search(text[max(0, start - 40) : start])
            name = (before[1] if before else "") + text[start:end]
            if not (kind := self._names.kind_of(name)):
                continue
            if start >= table_end and (table := tables.below(text, end, self._names)):
                cells, table_end = table
                yield from cells
            elif found := self._value_of(name, kind, text, end):
                value_end = found[1]
                if is_sensitive(kind, value := text[found[0] : value_end]) and not _NO_VALUE.fullmatch(value):
                    # In `password = value`, the word may be a variable, which must stay wherever else it is used.
                    may_be_code = text.endswith(" = ", 0, found[0]) and _IDENTIFIER.fullmatch(value)
                    yield Detection(*found, kind, by_context=not may_be_code)

    def _value_of(self, name: str, kind: str, text: str, end: int) -> _Range | None:
        """Where the value is, for the name that ends at `end`."""
        start = end - len(name)
        before = text[max(0, start - 60) : start]
        if (gap := _VALUE_FIELD.match(text, end)) and _NAME_FIELD.search(before):
            return _value_after(gap, kind, is_field=True)
        if _NAME_FIELD.search(before) and (earlier := _EARLIER_VALUE_FIELD.search(text, max(0, start - 300), start)):
            return earlier.span("value")
        if element := _VALUE_ELEMENT.match(text, end):
            return element.span("data" if element["data"] else "text")
        if gap := _SEPARATOR.match(text, end):
            found = _value_after(gap, kind)
            return None if found and self._is_code(name, gap, found) else found
        if gap := _SPACE.match(text, end):
            is_number = kind == "code" and text[gap.end() : gap.end() + 3].isdigit()
            if is_number or name.startswith("--") or _DIRECTIVE.search(before):
                return _value_after(gap, kind)
        # These places often hold another name, so a plain word does not count.
        gap = _ARGUMENT.match(text, end)
        if gap and gap[0] == "(" and not name.rpartition(".")[2].lower().startswith(("set", "with")):
            return None
        gap = gap or (_NEXT_CELL.match(text, end) if _ROW_START.search(before) else None)
        found = _value_after(gap, kind) if gap else None
        return found if found and looks_random(text[found[0] : found[1]]) else None

    def _is_code(self, name: str, gap: re.Match[str], found: _Range) -> bool:
        """Whether the value is an expression, as in `self.password = password` or `api_key = os.getenv("KEY")`."""
        text, (start, end) = gap.string, found
        if not gap["sign"]:  # Prose.
            return False
        if start != gap.end():  # In quotes.
            return bool(_NOT_A_LITERAL.match(text, start))
        if _CALL_OR_LOOKUP.match(text, start) or (gap[0].endswith(" = ") and _SPACED_CALL.match(text, start)):
            return True
        value = text[start:end]
        if gap["sign"] == "=" and not (name.isupper() and gap[0] == "=") and self._reads_field(name, value):
            return True
        if not _IDENTIFIER.fullmatch(value):
            return False
        if value == name or name.startswith(("self.", "this.")) or value.startswith(("self.", "this.", "process.env.")):
            return True
        if "." in value and gap[0].endswith(" = ") and text.startswith((",", ")"), end):
            return True
        if not self._names.kind_of(value) or (name.isupper() and gap[0] == "="):  # DB_PASSWORD=my_password is a value.
            return False
        is_argument = text.startswith((",", ")", ";"), end)
        return "." in value or is_argument or gap[0].endswith("= ") or value == name.rpartition(".")[2]

    def _reads_field(self, name: str, value: str) -> bool:
        """Whether the name is repeated inside a chain of attributes, as in `password = form.password.data`."""
        fields = value.lower().split(".")[1:-1] if _ATTRIBUTES.fullmatch(value) else []
        return any(self._names.kind_of(field) and (field in name.lower() or name.lower() in field) for field in fields)


def _value_after(gap: re.Match[str], kind: str, *, is_field: bool = False) -> _Range | None:
    """Where the value after this separator is. After a `value:` field, it cannot be prose."""
    text, at, sign = gap.string, gap.end(), gap["sign"]
    if kind in ("phone", "card"):
        return number.span("value") if (number := _PHONE_OR_CARD.match(text, at)) else None
    if kind in ("code", "iban") and (spaced := _SPACED.match(text, at)):
        return spaced.span()
    is_yaml = gap[0].startswith(":") or (is_field and sign == ":" and "\n" in gap[0] and '"' not in gap[0])
    if (kind == "custom" or is_field) and is_yaml and (line := _REST_OF_LINE.match(text, at)):
        return at, at + len(line[0].rstrip())
    if not (value := _VALUE.match(text, at)):
        return None
    if value["quoted"]:
        start, end = value.span("quoted")
        return (scheme.end() if (scheme := AUTH_SCHEME.match(text, start, end)) else start), end
    if kind == "token" and (cookies := _COOKIES.match(text, at)):
        return cookies.span()
    word = value["bare"].rstrip(".:)]}>")
    start, following = value.start("bare"), text[value.end() : value.end() + 1]
    # In "password: the one you chose" and "my password is wrong", a plain word is only prose.
    is_word = word.rstrip("!?").replace("-", "").isalpha() and word[1:] == word[1:].lower()
    is_prose = is_word and start == at and not is_field and (not sign or (sign == ":" and following == " "))
    is_link = sign != "=" and word.startswith(("http://", "https://"))  # "Reset your password: https://…"
    return None if is_prose or is_link or not word else (start, start + len(word))
