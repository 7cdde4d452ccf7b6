"""IBANs and national id numbers. A pattern finds candidates, and python-stdnum checks each country's rules."""

import re
from collections.abc import Callable, Iterator

from stdnum import iban
from stdnum.br import cpf
from stdnum.cn import ric
from stdnum.es import dni, nie
from stdnum.fr import nir
from stdnum.in_ import aadhaar, pan
from stdnum.it import codicefiscale
from stdnum.kr import rrn
from stdnum.mx import curp
from stdnum.us import itin, ssn

from monitor.redact.formats import in_series
from monitor.redact.recognizer import WORD_START, WORD_START_RE2, Detection, Recognizer

_START = rf"{WORD_START}(?<![A-Za-z0-9][-_])(?<!\d\.)(?<!#)"  # Not the tail of a longer id, such as ORD-123-45-6789.
_END = r"(?![A-Za-z0-9]|[-_][A-Za-z0-9]|\.\d)"

_IBAN_GAP = "[ \u00a0-]"
_IBAN_STARTS = (
    r"[A-Z]{2}\d\d(?:[ \xa0]?[A-Z0-9]{4}){2}",
    rf"[A-Za-z]{{2}}\d\d(?:{_IBAN_GAP}[A-Za-z0-9]{{4}}){{2}}",
    r"[A-Za-z]{2}\d\d(?:[A-Za-z]?\d{6}|[A-Za-z]{4}\d{4})",  # Narrow, or many hashes and UUIDs would be candidates.
)
_IBAN_START = f"(?:{'|'.join(_IBAN_STARTS)})"
_IBAN = re.compile(
    rf"{WORD_START}(?={_IBAN_START})\w{{4}}(?:{_IBAN_GAP}?[A-Za-z0-9]{{4}}){{2,7}}(?:{_IBAN_GAP}?[A-Za-z0-9]{{1,3}})?\b"
)
_SHORTEST_IBAN = 15

# Formats that are only digits are left out unless their checks are strong: too many order numbers would pass.
_NATIONAL_IDS: dict[str, Callable[[str], bool]] = {
    r"\d{3}-\d\d-\d{4}": lambda number: ssn.is_valid(number) or itin.is_valid(number),  # United States
    r"[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]": bool,  # United Kingdom; it has no checksum.
    r"\d{3}\.\d{3}\.\d{3}-\d\d": cpf.is_valid,  # Brazil
    r"\d{8}-?[A-Z]": dni.is_valid,  # Spain
    r"[XYZ]-?\d{7}-?[A-Z]": nie.is_valid,
    r"[12] \d\d \d\d \d[\dAB] \d{3} \d{3} \d\d": nir.is_valid,  # France
    r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]": codicefiscale.is_valid,  # Italy
    r"[2-9]\d{3} \d{4} \d{4}": aadhaar.is_valid,  # India
    r"[A-Z]{5}\d{4}[A-Z]": pan.is_valid,
    r"[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dX]": ric.is_valid,  # China
    r"\d\d[01]\d[0-3]\d-[1-8]\d{6}": rrn.is_valid,  # South Korea
    r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d": curp.is_valid,  # Mexico
}


def _ibans(text: str) -> Iterator[Detection]:
    at = 0
    while match := _IBAN.search(text, at):
        groups, at = re.split(_IBAN_GAP, match[0]), match.start() + 4
        # The last groups may be something else, such as "EUR" or an amount.
        while len(number := " ".join(groups)) >= _SHORTEST_IBAN:
            if iban.is_valid(number, check_country=False):
                at = match.start() + len(number)
                yield Detection(match.start(), at, "iban")
                break
            groups.pop()


def _national_id(pattern: str, is_valid: Callable[[str], bool]) -> Recognizer:
    compiled = re.compile(_START + pattern + _END, re.ASCII)

    def find(text: str) -> Iterator[Detection]:
        for match in compiled.finditer(text):
            is_only_numbers = " " in match[0] and match[0][0].isdigit()
            if not (is_only_numbers and in_series(text, *match.span())) and is_valid(match[0]):
                yield Detection(*match.span(), "secret")

    return Recognizer(WORD_START_RE2 + pattern, find)


RECOGNIZERS = (
    Recognizer(WORD_START_RE2 + _IBAN_START, _ibans),
    *(_national_id(pattern, is_valid) for pattern, is_valid in _NATIONAL_IDS.items()),
)
