"""Finds the values that an SDK has cut to its length limit. SDKs do not mark them."""

from collections.abc import Callable, Sequence

from msgspec import structs

from monitor.dialects.values import CUT, Unreadable, parse
from monitor.span import Attributes, Span

SHORTEST_LIMIT = 64
_OPENINGS = ('{"', '[{"', '["')


def mark_cut_values(spans: Sequence[Span]) -> tuple[Sequence[Span], int | None]:
    """The spans with a mark at the end of each cut value, and the limit if there is one.

    A limit shows as a ceiling: the longest values have one length, and JSON of that length stops in the middle.
    One broken value alone may be the model's doing, so it counts only at a length that a person would choose.
    """
    holders = [span.attributes for span in spans] + [event.attributes for span in spans for event in span.events]
    values = [value for attributes in holders for value in attributes.values() if type(value) is str]
    if found := _ceiling(values, len, 0):
        return [_marked(span, len, found) for span in spans], found[-1]
    # JavaScript counts UTF-16 units. A Collector counts bytes, and stops short rather than split a character.
    if not all(map(str.isascii, values)) and any(it[-1] not in "]}" for it in values if it.startswith(_OPENINGS)):
        for size, slack in ((_utf16_units, 0), (_utf8_bytes, 3)):
            if found := _ceiling(values, size, slack):
                return [_marked(span, size, found) for span in spans], found[-1]
    return spans, None


def _ceiling(values: list[str], size: Callable[[str], int], slack: int) -> range | None:
    """The sizes of cut values, of which the last is the limit."""
    sizes = list(map(size, values))
    most = max(sizes, default=0)
    chosen = [limit for limit in range(most, most + slack + 1) if limit % 64 in (0, 63) or limit % 50 == 0]
    if most < SHORTEST_LIMIT or not (chosen or sizes.count(most) > 1):
        return None
    roundest = min(chosen, key=lambda limit: (limit % 64 != 0, limit % 50 != 0), default=most)  # 2,048 before 2,050.
    cut = range(most - slack, roundest + 1)
    longest = {value for value, its_size in zip(values, sizes, strict=True) if its_size in cut}
    return cut if (chosen or len(longest) > 1) and any(map(_stops_short, longest)) else None


def _utf16_units(value: str) -> int:
    return len(value.encode("utf-16-le", "replace")) // 2


def _utf8_bytes(value: str) -> int:
    return len(value.encode(errors="replace"))


def _stops_short(value: str) -> bool:
    if not value.startswith(_OPENINGS):
        return False
    try:
        parse(value)
    except Unreadable:
        return True
    return False


def _marked(span: Span, size: Callable[[str], int], cut: range) -> Span:
    def mark(value: object) -> object:
        return value + CUT if isinstance(value, str) and size(value) in cut else value

    def marked(attributes: Attributes) -> Attributes:
        return {key: list(map(mark, it)) if isinstance(it, list) else mark(it) for key, it in attributes.items()}

    events = tuple(structs.replace(event, attributes=marked(event.attributes)) for event in span.events)
    return structs.replace(span, attributes=marked(span.attributes), events=events)
