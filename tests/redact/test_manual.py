import re
from pathlib import Path

from monitor.redact import Redactor

MANUAL = (Path(__file__).parents[2] / "docs" / "redaction.md").read_text()
OWN, NOT_CAUGHT = MANUAL.partition("## Your own")[2].split("\n## ")[:2]


def test_the_examples_are_redacted_as_shown():
    pattern, key = re.search(r"--redact-pattern '(.+)' --redact-key (\w+)", OWN).groups()
    redactor = Redactor(b"key", patterns=[pattern], key_names=[key])
    examples = dict(re.findall(r"^\| `(.+)` \| `(.+)` \|$", OWN, re.MULTILINE))

    assert len(examples) == 3
    assert {text: re.sub(r":[0-9a-f]{10}>", ":…>", redactor.text(text)) for text in examples} == examples


def test_what_is_said_to_stay_stays():
    examples = re.findall(r"`(.+?)`", NOT_CAUGHT)

    assert examples
    assert list(map(Redactor(b"key").text, examples)) == examples
