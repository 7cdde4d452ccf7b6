import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.errors import InputError
from monitor.redact import Redactor
from monitor.settings import Settings

REDACTOR = Redactor(b"key", patterns=[r"EMP-\d+"], key_names=["date_of_birth", "home address"])
RANDOM = "aB3dE5fG7hJ9kL1mN3pQ"  # Keys are put together here, so that no secret scanner takes them for real.


def kinds(redacted):
    return re.sub(r"<(\w+):[0-9a-f]{10}>", r"<\1>", redacted)


SENSITIVE = {
    "email": ["ana@example.com", "Ana.B+tag@mail.example.co.uk", "o'brien@example.ie", "josé@exämple.de"],
    "phone": [
        *("+14155550123", "+1 (415) 555-0123", "+44 20 7946 0958", "+49 30 901820", "+33 6 12 34 56 78"),
        *("(415) 555-0123", "415-555-0123", "415.555.0123", "1-800-555-0199", "020 7946 0958", "06 12 34 56 78"),
        "090-1234-5678",
    ],
    "card": [
        *("4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005", "378282246310005"),
        *("6011111111111117", "2223003122003222", "4111\u00a01111\u00a01111\u00a01111"),
    ],
    "secret": [
        *(f"{prefix}{RANDOM}" for prefix in ("sk-", "sk-proj-", "sk-ant-api03-", "sk_live_", "ghp_", "xoxb-", "AIza")),
        "AKIA" + "IOSFODNN7EXAMPLE",
        f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
        f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n{RANDOM}==\n-----END RSA PRIVATE KEY-----",
    ],
    "custom": ["EMP-4471"],
}
CASES = [(kind, value) for kind, values in SENSITIVE.items() for value in values]


@pytest.mark.parametrize(("kind", "value"), CASES)
def test_a_value_is_known_by_its_form_wherever_it_stands(kind, value):
    placeholder = REDACTOR.text(value)
    assert kinds(placeholder) == f"<{kind}>"
    for around in ("It is {}.", "({})", "'{}', and", "line\n{}\nline", r"quoted\n{}\n", "是{}。", "x={}&y=1", "{} too"):
        assert REDACTOR.text(around.format(value)) == around.format(placeholder)
    assert json.loads(REDACTOR.text(json.dumps({"a": [f"\n{value}"]}))) == {"a": [f"\n{placeholder}"]}


@pytest.mark.parametrize(
    "text",
    [
        *("1766689200", "1766689200123", "1766689200123456", "1766689200123456789", "20261225185600"),
        *("2026-12-25T18:56:40.123456+05:30", "2026-12-25 18:56:40 +0100", "01-02-2026 10:30", "25.12.2026"),
        *("ORD-4111111111111111", "ORD-415-555-0123", "#W6750959", "112-1234567-1234567", "item 3254583681"),
        *("4111111111111112", "0.4111111111111111", "$4,111.11", "+1234567.89", "+1 000 000", "1e+100000000"),
        *("41111111-1111-1111-1111-111111111111", "123e4567-e89b-12d3-a456-426614174000", "ab4111111111111111cd"),
        *("192.168.100.1234", "10.0.0.1:8080", "react@18.2.0", "logo@2x.png", "ISBN 978-3-16-148410-0"),
        *("sk-learn-compatible", "npm_config_registry", "task-1234567890abcdef", "the bearer of news"),
        *("My password is wrong.", "password: the one you chose", "password=None", "max_tokens=4096", "token: ETH"),
        *("login --password --verbose", "the password policy2", "a@ b.com @example.com"),
        *("Reset your password: https://example.com/reset", f"next_page_token={RANDOM}", "hotel: 1234567"),
    ],
)
def test_what_only_looks_sensitive_survives(text):
    assert REDACTOR.text(text) == text


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("my password is hunter2, thanks", "my password is <secret>, thanks"),
        ("DB_PASSWORD=swordfish ./run", "DB_PASSWORD=<secret> ./run"),
        ("user: ana\npassword: swordfish\nrole: admin", "user: ana\npassword: <secret>\nrole: admin"),
        ("{'apiKey': 'two words', 'n': 1}", "{'apiKey': '<secret>', 'n': 1}"),
        (r'failed on "{\"client_secret\": \"abc\"}"', r'failed on "{\"client_secret\": \"<secret>\"}"'),
        ('{"password": "cut sho', '{"password": "<secret>'),
        (f"GET /a?access_token={RANDOM}&page=2", "GET /a?access_token=<secret>&page=2"),
        (f"Authorization: Bearer {RANDOM}", "Authorization: Bearer <secret>"),
        ("Authorization: Basic YW5hOnB3MQ==", "Authorization: Basic <secret>"),
        ("postgres://app:p@ss@db.example.com/shop", "postgres://app:<secret>@db.example.com/shop"),
        ("/users?email=ana%40example.com", "/users?email=<email>"),
        ("My phone number is 4155550123.", "My phone number is <phone>."),
        ("psql --db-password swordfish -h db", "psql --db-password <secret> -h db"),
        ("Cookie: theme=dark; sid=abc12345 sent", "Cookie: <secret> sent"),
        ("Call me at 555-0123", "Call me at <phone>"),
        ("expires 2030 4111 1111 1111 1111 12/30", "expires 2030 <card> 12/30"),
        ("Home-Address: 12 Main Street\ncity: Leeds", "Home-Address: <custom>\ncity: Leeds"),
    ],
)
def test_a_value_is_known_by_what_comes_before_it(text, redacted):
    assert kinds(REDACTOR.text(text)) == redacted


@pytest.mark.parametrize(
    ("value", "redacted"),
    [
        ({"newPassword": "x", "has_password": True}, {"newPassword": "<secret>", "has_password": True}),
        ({"X-Api-Key": ["a", "b"], "cvv": 123}, {"X-Api-Key": ["<secret>", "<secret>"], "cvv": "<secret>"}),
        ({"credentials": {"login": "ana"}}, {"credentials": {"login": "<secret>"}}),
        ({"authorization": {"status": "approved"}}, {"authorization": {"status": "approved"}}),
        ({"api_keys": ["a"], "max_tokens": 10**8}, {"api_keys": ["<secret>"], "max_tokens": 10**8}),
        ({"phones": ["4155550123"]}, {"phones": ["<phone>"]}),
        ({"DateOfBirth": {"year": 1990}}, {"DateOfBirth": {"year": "<custom>"}}),
        ({"phone": 4155550123, "mobile": "iOS"}, {"phone": "<phone>", "mobile": "iOS"}),
        ({"n": 4111111111111111, "at": 1766689200123456}, {"n": "<card>", "at": 1766689200123456}),
        ({"ana@example.com": "owner"}, {"<email>": "owner"}),
        ([{"name": "Cookie", "value": "sid=abc12345"}], [{"name": "Cookie", "value": "<secret>"}]),
        ({"body": '{"to":"ana\\u0040example.com"}'}, {"body": '{"to":"<email>"}'}),
        ({"body": json.dumps(json.dumps({"otp": 4471}))}, {"body": json.dumps('{"otp":"<secret>"}')}),
        ({"body": '{ "spacing" :  "is kept @" }'}, {"body": '{ "spacing" :  "is kept @" }'}),
    ],
)
def test_json_keeps_its_shape(value, redacted):
    assert json.loads(kinds(json.dumps(REDACTOR.value(value)))) == redacted


@pytest.mark.parametrize(
    "spellings",
    [
        ("ana@example.com", "Ana@Example.COM"),
        ("+1 415 555 0123", "(415) 555-0123", "+14155550123"),
        ("4111111111111111", "4111-1111-1111-1111"),
        ("DE89 3704 0044 0532 0130 00", "de89370400440532013000", "DE89-3704-0044-0532-0130-00"),
    ],
)
def test_one_value_has_one_placeholder_however_it_is_spelled(spellings):
    assert len({REDACTOR.text(spelling) for spelling in spellings}) == 1


def test_placeholders_differ_by_value_and_by_key():
    texts = REDACTOR.text("a@example.com"), REDACTOR.text("b@example.com"), Redactor(b"other").text("a@example.com")
    assert len(set(texts)) == 3


def test_a_key_name_does_not_change_the_placeholder_of_a_known_form():
    redactor = Redactor(b"key", key_names=["contact"])
    assert redactor.value({"contact": "ana@example.com"}) == {"contact": redactor.text("ana@example.com")}


def test_anchors_in_a_users_pattern_apply_to_each_value():
    redacted = Redactor(b"key", patterns=[r"^\d{4}$"]).value({"a": "1234", "b": "in 1234", "c": 1234})
    assert kinds(json.dumps(redacted)) == '{"a": "<custom>", "b": "in 1234", "c": "<custom>"}'


@pytest.mark.parametrize(("options", "cause"), [({"patterns": ["(?=a)"]}, "RE2"), ({"key_names": ["--"]}, "letter")])
def test_a_bad_setting_is_named(options, cause):
    with pytest.raises(InputError, match=f"--redact-.*{cause}"):
        Redactor(b"key", **options)


def test_no_redact_leaves_everything():
    assert Redactor.of(Settings(no_redact=True), b"key").text("ana@example.com") == "ana@example.com"
    assert Redactor.of(Settings(), b"key").text("ana@example.com") != "ana@example.com"


FRAGMENTS = st.sampled_from(
    [value for _, value in CASES]
    + [" ", "\n", '"', "'", "\\", "password=", "token: ", "Bearer ", "{", "}", "1", "\ud800"]
)


@given(st.lists(FRAGMENTS | st.text(max_size=4), max_size=8).map("".join))
def test_redacting_twice_changes_nothing(text):
    for redactor in (Redactor(b"key"), Redactor(b"key", patterns=["[0-9a-f]{4}", "secret", "x*"])):
        once = redactor.text(text)
        assert redactor.text(once) == once


def test_nesting_past_the_limit_is_withheld():
    value = "ana@example.com"
    for _ in range(2000):
        value = [value]
    assert "ana@" not in json.dumps(REDACTOR.value(value))


@pytest.mark.parametrize("text", ["é\nEMP-1", 'a "EMP-1"', json.dumps(["line\nEMP-1"]), "C:\\x EMP-1"])
def test_a_users_pattern_sees_through_the_escapes_of_json(text):
    assert "EMP" not in Redactor(b"key", patterns=[r"\bEMP-\d\b"]).value({"a": [text]})["a"][0]
