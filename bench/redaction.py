"""Measures both errors of redaction on a generated set, beside detect-secrets: `python -m bench.redaction`.

A leak is a sensitive value of which any part is left. A loss is a harmless text that is changed. detect-secrets only
reports, so it is credited whenever it names the value's line. It does not look for personal data.
"""

import base64
import json
import random
import string
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import click
from stdnum import iban, luhn
from stdnum.br import cpf
from stdnum.es import dni

from monitor.redact import Redactor
from monitor.redact.scanner import PLACEHOLDER


class Case(NamedTuple):
    group: str
    text: str
    secret: str | None = None  # None if the whole text is harmless.


_ALNUM, _HEX = string.ascii_letters + string.digits, "0123456789abcdef"
_WORDS = ("amber", "harbor", "violet", "copper", "meadow", "falcon", "timber", "quartz", "willow", "summit")
_NAMES = (
    "password",
    "DB_PASSWORD",
    "db_pass",
    "OpenAIApiKey",
    "JWTSecret",
    "APIToken",
    "AWSSecretKey",
    "client_secret",
)
# Where a value of a known format may stand.
_PLACES = (
    *("It is {}.", "value={}&page=2", '{{"note": "{}"}}', "['{}']", "| 7 | {} |", "line\n{}\nline"),
    *("\x1b[32m{}\x1b[0m", "found\x1b[1;31m{}\x1b[m", r"\u001b[0m{}\u001b[0m"),
)
# Ways to give a name a value.
_ASSIGNMENTS = (
    *("{name}={value}", "export {name}='{value}'", '{name} = "{value}"', "{name}: {value}", '{{"{name}": "{value}"}}'),
    *("os.environ['{name}'] = '{value}'", '{name}: str = "{value}"', '{name} := "{value}"', "{name}=b'{value}'"),
    *(
        '{name}                  = "{value}"',
        "<{name}>{value}</{name}>",
        "run --{name} {value} -v",
        "ENV {name} {value}",
    ),
    *('{{"Name": "{name}", "Value": "{value}"}}', "env:\n  - name: {name}\n    value: {value}"),
    *("id,user,{name}\n1,ana,{value}", "| user | {name} |\n|---|---|\n| ana | {value} |", "'{name}' => '{value}',"),
    *('setenv("{name}", "{value}")', 'const {name}: string = "{value}";', "\x1b[36m{name}\x1b[0m={value}"),
)
_URLS = (
    "postgres://app:{}@db.example.com:5432/shop",
    "redis://:{}@cache:6379/0",
    "https://ci:{}@git.example.com/a.git",
)
_CODE = (
    *("self.{name} = {name}", "{name} = os.environ['{name}']", "connect(user=user, {name}={name})", "{name}: str"),
    *("{name} = request.form.get('{name}')", "{name}=${{{name}}}", "{name}: ${{{{ secrets.KEY }}}}", "{name} = None"),
    *("if not {name}:\n    raise ValueError", '{{"has_{name}": "yes"}}', "{name} = settings.{name}", "{name}=********"),
)


def cases(seed: int, each: int) -> Iterator[Case]:
    """`each` cases of every group."""
    dice = random.Random(seed)
    for _ in range(each):
        for group, values in _formats(dice).items():
            value = dice.choice(values)
            yield Case(group, dice.choice(_PLACES).format(value), value)
        password = _password(dice)
        yield Case(
            "passwords by name", dice.choice(_ASSIGNMENTS).format(name=dice.choice(_NAMES), value=password), password
        )
        password = f"{_draw(dice, _ALNUM, 6)}{dice.choice('/+@!-')}{_draw(dice, _ALNUM, 8)}"
        yield Case("passwords in URLs", dice.choice(_URLS).format(password), password)
        secret = dice.choice([_draw(dice, _HEX, 40), base64.b64encode(dice.randbytes(30)).decode()])
        yield Case("random strings with no name or prefix", dice.choice(_PLACES).format(secret), secret)
        yield Case("code that names a secret", dice.choice(_CODE).format(name=dice.choice(_NAMES)))
        for group, values in _harmless(dice).items():
            yield Case(group, dice.choice(_PLACES).format(dice.choice(values)))


def _draw(dice: random.Random, alphabet: str, length: int) -> str:
    return "".join(dice.choices(alphabet, k=length))


def _password(dice: random.Random) -> str:
    memorable = f"{dice.choice(_WORDS).title()}{dice.choice('-_.!#')}{dice.choice(_WORDS)}{dice.randrange(10, 9999)}"
    return dice.choice([memorable, _draw(dice, _ALNUM, dice.randrange(12, 40)) + "7"])


def _grouped(number: str, gap: str) -> str:
    return gap.join(number[at : at + 4] for at in range(0, len(number), 4))


def _formats(dice: random.Random) -> dict[str, list[str]]:
    def text(length: int) -> str:
        return _draw(dice, _ALNUM, length)

    def number(length: int) -> str:
        return _draw(dice, "123456789", length)

    def encoded(value: object) -> str:
        return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")

    card = (body := dice.choice(["41", "51", "55"]) + number(13)) + luhn.calc_check_digit(body)
    country, account = dice.choice([("DE", number(18)), ("GB", "NWBK" + number(14)), ("NL", "ABNA" + number(10))])
    account = country + iban.calc_check_digits(f"{country}00{account}") + account
    area, line, spanish, brazilian = dice.choice(["212", "415", "617"]), number(4), number(8), number(9)
    brazilian = next(filter(cpf.is_valid, (f"{brazilian}{check:02}" for check in range(100))))
    return {
        "API keys": [
            *(f"sk-proj-{text(48)}", f"sk-ant-api03-{text(80)}", f"ghp_{text(36)}", f"glpat-{text(20)}"),
            *(f"xoxb-{number(11)}-{number(12)}-{text(24)}", f"AKIA{text(16).upper()}", f"AIza{text(35)}"),
            *(f"sk_live_{text(24)}", f"SG.{text(22)}.{text(43)}", f"SK{_draw(dice, _HEX, 32)}", f"hf_{text(34)}"),
            *(f"{number(9)}:AA{text(33)}", f"{_draw(dice, _HEX, 32)}-us12", f"sq0csp-{text(43)}", f"npm_{text(36)}"),
            f"{encoded({'alg': 'HS256'})}.{encoded({'sub': text(8)})}.{text(43)}",
        ],
        "email addresses": [f"{dice.choice(_WORDS)}.{text(5)}@{dice.choice(_WORDS)}.{dice.choice(['com', 'co.uk'])}"],
        "phone numbers": [
            *(f"+1{area}555{line}", f"({area}) 555-{line}", f"{area}-555-{line}", f"{area} 555 {line}"),
            *(f"+44 20 7946 {line}", f"020 7946 {line}"),
        ],
        "card numbers": [card, _grouped(card, " "), _grouped(card, "-")],
        "IBANs": [account, _grouped(account, " ")],
        "national ids": [
            *(f"{dice.randrange(101, 665)}-{number(2)}-{line}", f"AB {number(2)} {number(2)} {number(2)} C"),
            *(spanish + dni.calc_check_digit(spanish), cpf.format(brazilian)),
        ],
    }


def _harmless(dice: random.Random) -> dict[str, list[str]]:
    def number(length: int) -> str:
        return str(dice.randrange(10 ** (length - 1), 10**length))

    sizes = " ".join(str(2 ** dice.randint(*powers)) for powers in ((7, 9), (7, 9), (10, 13)))
    return {
        "hashes and ids": [
            *(_draw(dice, _HEX, 40), f"sha256:{_draw(dice, _HEX, 64)}", str(uuid.UUID(int=dice.getrandbits(128)))),
            *(f"call_{_draw(dice, _ALNUM, 24)}", f"ORD-{number(3)}-{number(2)}-{number(4)}", f"#W{number(7)}"),
        ],
        "numbers": [
            *(sizes, f"17{number(8)}", f"17{number(14)}", f"{number(4)}.{number(2)}", f"0.{number(16)}", number(10)),
            *(number(16), f"10.{number(2)}.{number(2)}.{number(2)}", " ".join(map(number, (3, 3, 4)))),
        ],
        "hosts and packages": [
            *(f"git@github.com:{dice.choice(_WORDS)}/app.git", f"ssh deploy@{dice.choice(_WORDS)}.example.com"),
            *(f"react@18.{number(1)}.0", f"https://registry.example.com:{number(4)}/@scope/{dice.choice(_WORDS)}"),
        ],
    }


def toolwatch_errs(redactor: Redactor, case: Case) -> bool:
    redacted = redactor.text(case.text)
    if case.secret is None:
        return redacted != case.text
    # Whatever is left beyond the text around the value is a part of the value.
    left, around = PLACEHOLDER.sub("", redacted), case.text.replace(case.secret, "")
    return sum(map(str.isalnum, left)) > sum(map(str.isalnum, around))


def _detect_secrets(folder: Path) -> Callable[[Case], bool]:
    from detect_secrets import SecretsCollection

    def errs(case: Case) -> bool:
        (path := folder / "case.txt").write_text(case.text + "\n")
        (found := SecretsCollection()).scan_file(str(path))
        lines = [case.text.split("\n")[secret.line_number - 1] for _, secret in found]
        return bool(lines) if case.secret is None else not any(case.secret in line for line in lines)

    return errs


@click.command(help=__doc__)
@click.option("--seed", default=1)
@click.option("--each", default=500, help="Cases in each group.")
def main(seed: int, each: int) -> None:
    from detect_secrets.settings import default_settings

    redactor, ours, theirs = Redactor(b"key"), Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    with tempfile.TemporaryDirectory() as folder, default_settings() as settings:
        # This filter would send what is found to its vendor, to see whether it is live.
        settings.disable_filters("detect_secrets.filters.common.is_ignored_due_to_verification_policies")
        detect_secrets_errs = _detect_secrets(Path(folder))
        for case in cases(seed, each):
            row = "leaked" if case.secret else "lost", case.group
            ours[row] += toolwatch_errs(redactor, case)
            theirs[row] += detect_secrets_errs(case)
    click.echo("| Group | Error | Toolwatch | detect-secrets |\n|---|---|---|---|")
    for row in sorted(ours, key=lambda row: row[0]):
        click.echo(f"| {row[1]} | {row[0]} | {ours[row] / each:.1%} | {theirs[row] / each:.1%} |")


if __name__ == "__main__":
    main()
