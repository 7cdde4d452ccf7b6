"""The templates, and how they write numbers, times and values. Everything they print is escaped."""

import time
from datetime import UTC, datetime
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from monitor.trajectory import Json, timestamp
from monitor.web import charts, markdown, timeline
from monitor.web.filters import fix_times, parse_time
from monitor.web.words import counted

STATIC = Path(__file__).with_name("static")
_NOTHING = "\N{EN DASH}"


def page(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    known = {"path": request.url.path} | {name: request.scope.get(name) for name in ("who", "signed_in", "read_only")}
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(known | context), status)


def url(path: str, *sources: dict[str, Any], **parameters: Any) -> str:
    """Later parameters replace earlier ones, and None removes one."""
    merged = {name: value for source in (*sources, parameters) for name, value in source.items()}
    query = urlencode({name: value for name, value in merged.items() if value not in (None, "")})
    return quote(path) + (f"?{query}" if query else "")


@cache
def _asset(name: str) -> str:
    return url(f"/static/{name}", v=blake2b((STATIC / name).read_bytes(), digest_size=4).hexdigest())


def _percent(share: float | None, digits: int = 0) -> str:
    """Never rounds to 0% or 100% what is not."""
    if share is None:
        return _NOTHING
    while digits < 2 and 0 < min(share, 1 - share) < 0.01 / 10**digits:
        digits += 1
    return f"{share:.{0 if share in (0, 1) else digits}%}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _utc(moment: str, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromisoformat(moment).astimezone(UTC).strftime(pattern)


def _ago(moment: str) -> str:
    seconds = time.time() - datetime.fromisoformat(moment).timestamp()
    if not -60 < seconds < 14 * 86400:
        return _utc(moment, "%Y-%m-%d")
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def _for_time_field(text: str | None) -> str:
    """A filter's time as a datetime-local field takes it: in UTC, to the second."""
    moment = parse_time("time", text, time.time())
    return "" if moment is None else _utc(timestamp(moment), "%Y-%m-%dT%H:%M:%S").removesuffix(":00")


def _clip(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"


def _in_full(value: Json) -> str:
    return value if isinstance(value, str) else msgspec.json.format(msgspec.json.encode(value)).decode()


def _in_brief(value: Json, longest: int = 160) -> str:
    if isinstance(value, dict) and value:
        pairs = zip(range(12), value.items(), strict=False)
        return _clip(", ".join(f"{key}: {_compact(item)[: longest + 1]}" for _, (key, item) in pairs), longest)
    return _clip(value if isinstance(value, str) else _compact(value), longest)


def _compact(value: Json) -> str:
    return msgspec.json.encode(value).decode()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals |= {
    "url": url,
    "asset": _asset,
    "fix_times": fix_times,
    "charts": charts,
    "markdown": markdown,
    "timeline": timeline,
}
_TEMPLATES.filters |= {
    "percent": _percent,
    "counted": counted,
    "number": "{:,.0f}".format,
    "duration": _duration,
    "utc": _utc,
    "ago": _ago,
    "for_time_field": _for_time_field,
    "clip": _clip,
    "in_full": _in_full,
    "in_brief": _in_brief,
}
