"""Keys, email addresses, card numbers and phone numbers, recognised by their format alone.

Each pattern starts at the start of a word, and is possessive or of bounded length, so its cost is linear.
"""

import re
from collections.abc import Callable, Iterator

from monitor.redact.names import is_variable
from monitor.redact.recognizer import WORD_START, WORD_START_RE2, Detection, Recognizer, digits, looks_random


def _starting_with(first: str, pattern: str) -> re.Pattern[str]:
    """`pattern`, sped up: `re` skips quickly to a character in `first` only if the pattern starts by consuming it."""
    return re.compile(rf"{first}(?<=(?={pattern}).)", re.ASCII)


_LETTER = "A-Za-z\u00c0-\u052f"  # Not Chinese or Japanese: with no spaces, the whole sentence would match.
_EMAIL = re.compile(
    rf"(?:(?<![{_LETTER}0-9._+-])(?!(?<=\\)[nrt][{_LETTER}0-9])|(?<=\\[nrt]))[._+-]*+"
    rf"(?P<value>(?:[OoDd]')?[{_LETTER}0-9._+-]++(?:@|%40)(?:[{_LETTER}0-9-]{{1,63}}+\.){{1,8}}"
    rf"(?!(?:png|jpe?g|gif|svg|webp|tgz|service)\b)[{_LETTER}]{{2,24}}+)"
)
_AT = re.compile("@|%40")
_REMOTE_PATH = re.compile(r":(?:[/~]|[A-Za-z_.][\w.-]{0,80}+/)")
_SSH_COMMAND = re.compile(r"\b(?:(?:ssh|sftp|ssh-copy-id)(?: -\w+(?: [^\s-]\S*)?)* |(?:ssh|sftp|git)://)$")

_KEY_PREFIX = (
    r"(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|AIza|ya29\.|hf_|npm_|gsk_|xai-|pypi-|whsec_"
    r"|lsv2_|dapi|shpat_|SG\.|hooks\.slack\.com/services/)"
)
_API_KEY = re.compile(rf"{WORD_START}(?P<value>{_KEY_PREFIX}[\w/-]{{12,}}+(?:\.[\w-]{{16,}}+)?)", re.ASCII)
_AWS_KEY = re.compile(rf"{WORD_START}(?P<value>(?:AKIA|ASIA)[A-Z0-9]{{16}})(?![A-Z0-9])")
_JWT = re.compile(r"(?:(?<![\w-])|(?<=\\[nrt]))(?P<value>eyJ[\w-]{8,}+\.[\w-]{3,}+\.[\w-]*+)", re.ASCII)
_PRIVATE_KEY = re.compile(
    r"(?P<value>-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----"
    r"(?:[^-]++|-(?!----))*+(?:-----END [A-Z ]{1,40}-----)?)"
)
_BEARER = re.compile(rf"{WORD_START}(?i:bearer) (?P<value>[\w~+/-]++(?:\.[\w~+/-]++)*+=*+)", re.ASCII)
_PORT = r"(?:\d{1,5}|\$\{?\w+\}?|\{\w*\})"
_URL_PASSWORD = re.compile(
    r"""://[^\s:/"]{0,128}+:(?P<value>"""
    r"""[^\s/"]{1,256}(?=@[\w-]++[.:]\w)"""  # Before a host with a dot or a port.
    rf"""|(?<!\]:)(?![\d:]++\]|{_PORT}/)(?:(?!://)[^\s"?,]){{1,256}}"""  # With a `/`, not a port.
    r"""|[^\s/"]{1,256}"""
    # With a `/` and also `?` or `,`: up to the first `@`, and not after a port or a drive, or into a query.
    rf"""|(?<!\]:)(?![\da-f:]++\]|{_PORT}[/?,]|(?<=/[A-Z]:)/)(?:(?!://|\?\w++=)[^\s"@]){{1,256}}+"""
    r")@(?=[\w\[])"
)
_ODBC_PASSWORD = re.compile(r"""(?i); ?pwd=(?P<value>[^\s;"'\\]{1,256}+)""")  # Elsewhere, PWD is a folder.
_SQL_PASSWORD = re.compile(
    r"""(?:(?i:\b(?:user|to) \S{1,80}+ identified (?:with \w++ )?by|\bwith password)|\bIDENTIFIED BY| PASSWORD) """
    r"""(?:'|\\*+")(?P<value>[^'"\\\n]{1,256}+)"""
)
_OTHER_PREFIX = (
    r"(?:gl(?:dt|ft|rt|ptt|soat|cbt|imt|oas|agent|sa)[-_]|sq0(?:csp|atp)-|do[por]_v1_|dckr_pat_|GOCSPX-|hv[sb]\."
    r"|pplx-|tvly-|nvapi-|r8_|sbp_|lin_api_|ntn_|AKCp)"
)
_OTHER_KEYS = {  # Each format, with its prefilter.
    rf"{_OTHER_PREFIX}[\w-]{{20}}": WORD_START_RE2 + _OTHER_PREFIX,
    r"(?:ABIA|ACCA)[A-Z0-9]{16}\b": "ABIA|ACCA",  # AWS
    r"\d{8,10}:AA[\w-]{30}": r"\d:AA",  # Telegram
    r"SK[0-9a-f]{32}": "SK[0-9a-f]{4}",  # Twilio
    r"[0-9a-f]{32}-us\d": r"[0-9a-f]-us\d",  # Mailchimp
    r"[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27}": r"\.[\w-]{6}\.[\w-]{27}",  # Discord
}
_OTHER_KEY = re.compile(rf"(?:{WORD_START}|(?<=/bot))(?P<value>(?:{'|'.join(_OTHER_KEYS)})[\w-]*+)", re.ASCII)

_GAP = "[ \u00a0\u2010-\u2013-]"
_CARD_GAPS = ("[ \u00a0]", "[\u2010-\u2013-]", r"\.")
_CARD_GROUPS = "|".join(rf"{gap}(?:\d{{4}}{gap}\d{{4}}{gap}\d{{4}}|\d{{6}}{gap}\d{{4,5}}+)" for gap in _CARD_GAPS)
_CARD = _starting_with(
    "[2-6]", rf"{WORD_START}(?<!\d\.)(?P<value>\d{{4}}(?:\d{{9,15}}+|{_CARD_GROUPS}))(?![A-Za-z0-9]|\.\d)"
)
_ISSUED = re.compile(
    r"4\d{15}(\d{3})?|(5[0-8]|2[2-7]|35)\d{14}|3[47]\d{13}|3[0689]\d{12}|6[0-57]\d{14}|62\d{15,17}", re.ASCII
)
_ORDER_PREFIX = re.compile(r"(?:ord|order|inv|invoice|txn|ref)[-_]$", re.IGNORECASE)

_NUMBER_START = rf"(?=[\d(]){WORD_START}(?<![A-Za-z0-9][-_])(?<!\d[./])(?<!#)"
_NUMBER_END = r"(?![0-9]|[-_/][A-Za-z]*\d|[.:]\d)"
_INTERNATIONAL = _starting_with(
    "[+(]",
    rf"{WORD_START}(?P<value>(?:\+[1-9]\d{{0,2}}|\(\+[1-9]\d{{0,2}}\))"
    rf"(?:(?:{_GAP}|\.)?(?:\d{{1,14}}+|\(\d{{1,4}}\))){{1,6}}+)",
)
_AMOUNT = re.compile(r"\+\d+\.\d+|\+\d{1,9}|\+\d{1,3}([ .]\d{3}){1,2}")
_NATIONAL_FORMS = (
    rf"\(\d{{2,4}}\){_GAP}?\d{{3,4}}(?:{_GAP}|\.)\d{{4}}",
    rf"\d{{3}}{_GAP}\d{{3}}{_GAP}\d{{4}}",
    r"\d{3}\.\d{3}\.\d{4}",
    r"0[1-9]\d{0,3} (?:\d{3,4} \d{3,4}|\d{6,8})",
    r"0[1-9](?:[ .]\d\d){4}",
    r"0[1-9]0-\d{4}-\d{4}",
)
_NATIONAL = re.compile(rf"{_NUMBER_START}(?P<value>(?:1[ .-])?(?:{'|'.join(_NATIONAL_FORMS)})){_NUMBER_END}", re.ASCII)
_CALL_ME = r"(?i:(?:call|text|reach|ring) (?:me|us|him|her|them)(?: back)? (?:at|on)) "
_CALLED = re.compile(rf"{_CALL_ME}(?P<value>\d{{3}}-\d{{4}}|\d{{7,15}}+){_NUMBER_END}", re.ASCII)
_THREE_NUMBERS = re.compile(r"[1-9]\d\d [1-9]\d\d [1-9]\d{3}")
_PHONE_WORD = re.compile(r"(?i)\b(?:(?:tele|cell)?phone|call|text|tel|mobile|cell|fax|dial|reach|contact|whatsapp)")
_NUMBER_BEFORE, _NUMBER_AFTER = re.compile(r"(?<!\S)\d{2,} $"), re.compile(r" \d{2,}(?![^\s\]),])")

_DOUBLED = str.maketrans("0123456789", "0246813579")  # Luhn's checksum: twice the digit, with its own digits summed.


def in_series(text: str, start: int, end: int) -> bool:
    """Whether another number stands just before or after this part of a text."""
    return bool(_NUMBER_BEFORE.search(text, max(0, start - 20), start) or _NUMBER_AFTER.match(text, end))


def _is_api_key(match: re.Match[str]) -> bool:
    """Not sk-learn-compatible, nor npm_config_registry."""
    key = match["value"]
    return len(key) >= 40 or any(map(str.isdigit, key)) or key[4:] not in (key[4:].lower(), key[4:].upper())


def _emails(text: str) -> Iterator[Detection]:
    """Runs the slow pattern only on words with an at sign."""
    end = 0
    while sign := _AT.search(text, end):
        start = max(end, text.rfind(" ", end, sign.start()))
        end = space if (space := text.find(" ", sign.end())) > 0 else len(text)
        url_signs = {url.end("value") for url in _URL_PASSWORD.finditer(text, start, end)}
        for match in _EMAIL.finditer(text, start, end):
            if text.find("@", *match.span("value")) not in url_signs and not _is_ssh_login(match):
                yield Detection(*match.span("value"), "email")


def _is_ssh_login(match: re.Match[str]) -> bool:
    """git@github.com, `ssh deploy@host.example.com` and `deploy@host.example.com:/srv` name machines, not people."""
    text, (start, end) = match.string, match.span("value")
    if text.startswith(("git@", "hg@"), start) or _REMOTE_PATH.match(text, end):
        return True
    return bool(_SSH_COMMAND.search(text, max(0, start - 80), start))


def _is_card(match: re.Match[str]) -> bool:
    number, start = digits(match["value"]), match.start()
    if not _ISSUED.fullmatch(number) or _ORDER_PREFIX.search(match.string, max(0, start - 8), start):
        return False
    return sum(map(int, number[::-2] + number[-2::-2].translate(_DOUBLED))) % 10 == 0


def _is_national(match: re.Match[str]) -> bool:
    """`415 555 2671` is a phone number; `128 256 1024` and `200 400 1200` are three numbers."""
    text, (start, end) = match.string, match.span("value")
    if not _THREE_NUMBERS.fullmatch(match["value"]) or _PHONE_WORD.search(text, max(0, start - 40), start):
        return len(digits(match["value"])) >= 10
    numbers = [int(group) for group in match["value"].split()]
    are_round = any(all(number % unit == 0 for number in numbers) for unit in (8, 10))
    return numbers[0] >= 200 and not are_round and not in_series(text, start, end)


def _is_literal(match: re.Match[str]) -> bool:
    return not is_variable(match["value"])


def _international(text: str) -> Iterator[Detection]:
    for match in _INTERNATIONAL.finditer(text):
        number = match["value"]
        while len(digits(number)) > 15 and " " in number:  # A date or an amount follows.
            number = number.rpartition(" ")[0]
        if 8 <= len(digits(number)) <= 15 and not _AMOUNT.fullmatch(number):
            yield Detection(match.start(), match.start() + len(number), "phone")


def _recognizer(
    kind: str,
    prefilter: str,
    pattern: re.Pattern[str],
    accept: Callable[[re.Match[str]], bool] = bool,
    *,
    by_context: bool = False,
) -> Recognizer:
    def find(text: str) -> Iterator[Detection]:
        return (Detection(*match.span("value"), kind, by_context) for match in pattern.finditer(text) if accept(match))

    return Recognizer(prefilter, find)


# Where two detections start together, the longer decides the placeholder, and then the earlier in this list.
RECOGNIZERS = (
    _recognizer("secret", "PRIVATE KEY", _PRIVATE_KEY),
    _recognizer("secret", WORD_START_RE2 + _KEY_PREFIX + r"[\w/-]{4}", _API_KEY, _is_api_key),
    _recognizer("secret", "AKIA|ASIA", _AWS_KEY),
    _recognizer("secret", "eyJ", _JWT),
    _recognizer("secret", "(?i:bearer) ", _BEARER, lambda match: looks_random(match["value"]), by_context=True),
    _recognizer("secret", r'://[^\s:/"]*:[^\s"]+@', _URL_PASSWORD, _is_literal, by_context=True),
    _recognizer("secret", "(?i); ?pwd=", _ODBC_PASSWORD, _is_literal, by_context=True),
    _recognizer(
        "secret", r"""(?i:identified (?:with \w+ )?by|password) ['"\\]""", _SQL_PASSWORD, _is_literal, by_context=True
    ),
    Recognizer(_AT.pattern, _emails),
    _recognizer(
        "card",
        rf"(?:^|[^A-Za-z0-9.]|(?:^|\D)\.|\\[nrtbf]|%[0-9A-F]{{2}})[2-6]\d{{3}}(?:\d{{9}}|(?:{_GAP}|\.)\d{{4}})",
        _CARD,
        _is_card,
    ),
    Recognizer(r"\+[1-9]", _international),
    _recognizer("phone", "|".join(_NATIONAL_FORMS), _NATIONAL, _is_national),
    _recognizer("phone", _CALL_ME + r"\d", _CALLED, by_context=True),
)
OTHER_KEYS = _recognizer("secret", "|".join(_OTHER_KEYS.values()), _OTHER_KEY, _is_api_key)
