"""Markdown as HTML that can run nothing, load nothing, and lead nowhere outside its page."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from html import unescape
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

_PACKAGE = Path(__file__).parent.parent
_RUNBOOK_IN_WHEEL, _RUNBOOK_IN_CHECKOUT = _PACKAGE / "runbook.md", _PACKAGE.parent / "docs" / "alerts.md"
_MARKS = re.compile(r"[*`|#]|\]\(|~~|^ *(?:[->]|\d+[.)]) ", re.MULTILINE)
_LIST_NUMBER = re.compile(r"^[ >]*\d+[.)] ", re.MULTILINE)
_WORD = re.compile(r"[^\W_]+")

# These rules would change what a message says: <email:…> looks like an autolink, and a Windows path like escapes.
_FOR_MESSAGES = MarkdownIt("js-default", {"breaks": True}).disable(
    ["autolink", "code", "entity", "escape", "image", "lheading", "reference"]
)
_FOR_DOCS = MarkdownIt("js-default")


def message(text: str) -> Markup | None:
    """None if the text is best shown as it is: it has no Markdown, or rendering would drop some of its words."""
    if not _MARKS.search(text):
        return None
    tokens = _FOR_MESSAGES.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # A table's alignment, which the content policy forbids.
        if token.type == "fence" and not re.fullmatch(r"\w{,20}", token.info.strip()):
            return None  # The text after ``` is not rendered, so it may be no more than a language's name.
        if token.type.startswith("heading"):
            token.tag = "h4"
        if token.children:
            token.children = list(_with_links_spelt_out(token.children))
    html = _FOR_MESSAGES.renderer.render(tokens, _FOR_MESSAGES.options, {})
    lost = Counter(_WORD.findall(_LIST_NUMBER.sub("", text))) - Counter(_WORD.findall(unescape(html)))
    return None if lost else Markup(html)


@cache
def runbook() -> Markup:
    """docs/alerts.md. Its links to other pages of the manual are left as text."""
    source = _RUNBOOK_IN_WHEEL if _RUNBOOK_IN_WHEEL.exists() else _RUNBOOK_IN_CHECKOUT
    tokens = _FOR_DOCS.parse(re.sub(r"\[([^]]*)]\((?!#)([^)#]*)[^)]*\)", r"\1 (`docs/\2`)", source.read_text("utf-8")))
    for token, following in pairwise(tokens):
        token.attrs.pop("style", None)
        if token.type == "heading_open":
            token.attrs["id"] = re.sub(r"[^\w -]", "", following.content).lower().replace(" ", "-")
    return Markup(_FOR_DOCS.renderer.render(tokens, _FOR_DOCS.options, {}))


def _with_links_spelt_out(tokens: list[Token]) -> Iterator[Token]:
    """Writes each link as plain text with its address. Links in a trace are untrusted, so none is clickable."""
    target = ""
    for token in tokens:
        if token.type == "link_open":
            target = _FOR_MESSAGES.normalizeLinkText(str(token.attrs["href"]))
            yield Token("link_open", "u", 1)
        elif token.type == "link_close":
            yield from (Token("link_close", "u", -1), Token("text", "", 0, content=f" ({target})"))
        else:
            yield token
