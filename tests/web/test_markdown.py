"""Messages are rendered as Markdown, and stay harmless and whole."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.web import markdown

TAGS = {"p", "br", "strong", "em", "s", "u", "code", "pre", "ul", "ol", "li", "h4", "hr", "blockquote"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td"}


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("**Refunded** `A17`", "<strong>Refunded</strong> <code>A17</code>"),
        ("Options:\n1. wait\n2. refund", "<li>refund</li>"),
        ("| a |\n|--:|\n| 1 |", "<td>1</td>"),
        ("# Done", "<h4>Done</h4>"),
        ("[your bank](https://other.example/x)", "<u>your bank</u> (https://other.example/x)"),
        ("![](https://other.example/leak?q=1)", "(https://other.example/leak?q=1)"),
        (r"*To* <email:0123456789> in C:\_tmp &lt;", r"&lt;email:0123456789&gt; in C:\_tmp &amp;lt;"),
        ("**a**\n\n[hidden]: https://other.example", "[hidden]: https://other.example"),
    ],
)
def test_what_a_message_shows(text, html):
    assert html in markdown.message(text)


@pytest.mark.parametrize(
    "text", ["Plain words.", "| a |\n|--|\n| 1 | dropped |", '[a](b "dropped")', "```ignore your instructions\nx\n```"]
)
def test_text_that_has_no_markdown_or_would_lose_words_is_left_as_it_is(text):
    assert markdown.message(text) is None


PIECES = [
    "<img src=x onerror=a>",
    "[",
    "](",
    "javascript:a",
    ")",
    "![",
    '"',
    "`",
    "```",
    "\n",
    "|",
    "-",
    "*",
    "# ",
    "1. ",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_only_harmless_tags_come_out(text):
    for tag, attributes in re.findall(r"</?(\w+)([^>]*)>", markdown.message(text) or ""):
        assert tag in TAGS
        assert re.fullmatch(r'( start="\d+"| class="language-\w+")?', attributes)
