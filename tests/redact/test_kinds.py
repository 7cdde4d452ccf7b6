"""Each way in which a secret has got through, and each way in which evidence has been lost."""

import json
import re

import pytest

from bench.redaction import cases, toolwatch_errs
from monitor.redact import Redactor

REDACTOR = Redactor(b"key")
KEY = "sk-" + "aB3dE5fG7hJ9kL1mN3pQ"


def kinds(redacted):
    return re.sub(r"<(\w+):[0-9a-f]{10}>", r"<\1>", redacted if isinstance(redacted, str) else json.dumps(redacted))


@pytest.mark.parametrize(
    "marked",
    [
        f"\x1b[32m«{KEY}»\x1b[0m",
        f"«sk-\x1b[01;31m\x1b[K{KEY[3:]}»",
        "paid\x1b[1m«4117 7768 7486 9115»\x1b[0m",
        r"\u001b[33m«4111111111111111»\u001b[39m",
        *(f"{name}=«tr0ub4dor-and-3»" for name in ("OpenAIApiKey", "JWTSecret", "APIToken", "AWSSecretKey")),
        "env:\n- name: DB_PASSWORD\n  value: «swordfish»\n- name: DB_HOST\n  value: db",
        'env:\n  - name: "DB_PASSWORD"\n    value: "«sword fish»"',
        "{'Name': 'DB_PASSWORD', 'Value': '«swordfish»'}",
        'id,password,city\n1,«swordfish»,Leeds\n2,"«a, b»",York\n',
        'id,password,note\n1,«hunter2»,"two\nlines"\n2,«swordfish»,\n',
        'id,password,note\n1,«hunter2»,a 5" nail\n2,«swordfish»,a 3" nail\n',
        'id,password,note\n1,«hunter2»,"cut sho\n2,«swordfish»,"whole"\n',
        "id,password,role\n1,«hunter2»\n2,«swordfish»,admin\nThat is all, then\nBye",
        f"\x1b[38:5:196m«{KEY}»",
        *('def f(password: str="«swordfish»"):', "password:str='«swordfish»'", 'run("password: «dGVzdA=»", "x")'),
        *('val password: String? = "«swordfish»"', 'char password[32] = "«swordfish»";'),
        'password: str = Field(default="«swordfish»")',
        *("ssn: «123 - 45 - 6789»", "tax_id: «12 3456789»", "passport number: «AB 1234567»"),
        "id;user;password\r\n1;ana;«swordfish»\r\n",
        " id | password  \n----+-----------\n  1 | «swordfish»\n(1 row)",
        "     1\tpassword,user\n     2\t«swordfish»,ana\n     3\t«hunter2»,bob",
        "  11→  - name: DB_PASSWORD\n  12→    value: «swordfish»",
        "- name: DB_PASSWORD  # of the shop\n  value: «swordfish»",
        "- value: db\n  name: DB_HOST\n- value: «swordfish»\n  name: DB_PASSWORD\n- value: '5'\n  name: DB_POOL",
        'got {"Value": "«sword fish»", "Name": "DB_PASSWORD"}',
        *(f'password {sign} "«swordfish»"' for sign in ("?=", "||=", "<-", "\u00a0:", "\uff1a")),
        *('password = SecretStr("«swordfish»")', 'password = (\n    "«swordfish»"\n)', '"password":\n  "«swordfish»"'),
        *('#define PASSWORD "«swordfish»"', "machine a login b password «hunter2»", "Uid=ana;Pwd=«swordfish»;"),
        *("ALTER USER a WITH PASSWORD '«sword fish»';", "create user a identified by '«swordfish»'"),
        *("HMACKey=«tr0ub4dor»", "AZURE_OPENAI_KEY=«tr0ub4dor»", "iban: «de89 3704 0044 0532 0130 00» for rent"),
        *("password = «value»\nreturn value", "SSN#: «123 45 6789»"),
        "os.environ['DB_PASSWORD'] = '«swordfish»'",
        'password: str = "«swordfish»"',
        'password := "«swordfish»"',
        "password=b'«swordfish»'",
        "password                    = «swordfish»",
        *("password: «12345678»", "password=«1234»", "cvv «123»", "secret: «key12345»"),
        "postgres://app:«ab/cd+ef»@db.example.com/shop",
        *("ssn: «123 45 6789»", "It is «123-45-6789».", "NI «AB 12 34 56 C»", "DNI «12345678Z»", "«390.533.447-05»"),
        *("to «DE89 3704 0044 0532 0130 00» EUR 5", "«GB29NWBK60161331926819»", "«AT61 1904 3002 3457 3201» 1500"),
        *("«de89370400440532013000»", "to «gb29 nwbk 6016 1331 9268 19» for rent", "«DE89-3704-0044-0532-0130-00»"),
        *("«nl91abna0417164300»", "«it60x0542811101000000123456»", "«at61-1904-3002-3457-3201»-rent"),
        *("DB_PW=«swordfish»", "rootPw: «hunter2»", '<add key="DbPassword" value="«sword fish»"/>'),
        "<name>db.password</name>\n  <value>«sword fish»</value><name>db.host</name><value>db</value>",
        "<param-name>password</param-name><param-value><![CDATA[«a<b»]]></param-value>",
        *("<key>Password</key><string>«swordfish»</string>", '<property name="password"><value>«swordfish»</value>'),
        *("password\n«hunter2»\n«swordfish»\n", '"password"\r\n"«a, b»"\r\n\r\n«hunter2»\r\nThat is all'),
        *(" password \n----------\n «hunter2»\n(1 row)", "     1\tpassword\n     2\t«hunter2»"),
        *("id,password\n1,«hunter2»\n\n\n2,«swordfish»\n", "user,password\r\r\nana,«swordfish»\r\r\nbob,«x1»\r\r\n"),
        *("user,password\n\nana,«swordfish»", "id,password\n1,«hunter2»\n\nIn all, 1 row"),
        *("id,password\n1,«hunter2»\n\nid,city\n1,Leeds", "id,password\n1,«hunter2»\n\npassword,line1\n«swordfish»,a"),
        *(f"postgres://app:«{password}»@db/shop?a=1" for password in ("ab/cd?ef", "ab,cd/ef", "a?b/c,d")),
        *("DB_PASSWORD=«my.password.here»", "password = «my.secret.phrase»", "«ana@example.com»:12/05/2026"),
        *("http://host:PORT/a?to=«ana@example.com»", "http://host:80/a,«ana@example.com»"),
        *("file://C:/a,«ana@example.com»", "http://[::1]:80/a,«ana@example.com»"),
    ],
)
def test_exactly_the_marked_part_is_replaced(marked):
    redacted = REDACTOR.text(re.sub("[«»]", "", marked))
    assert re.sub(r"<\w+:[0-9a-f]{10}>", "…", redacted) == re.sub("«.*?»", "…", marked)


@pytest.mark.parametrize(
    ("value", "redacted"),
    [
        *(
            ({name: "tr0ub4dor"}, {name: "<secret>"})
            for name in ("OpenAIApiKey", "JWTSecret", "APIToken", "AWSSecretKey", " password ")
        ),
        ({"Name": "DB_PASSWORD", "Value": "a"}, {"Name": "DB_PASSWORD", "Value": "<secret>"}),
        *(
            ({name: "password", "value": "a"}, {name: "password", "value": "<secret>"})
            for name in ("ParameterName", "field", "header")
        ),
        ({"cvv": "200", "unitPrice": "200"}, {"cvv": "<secret>", "unitPrice": "200"}),
        (
            {"reset_password": "pending", "said": "it is pending"},
            {"reset_password": "<secret>", "said": "it is pending"},
        ),
        ([["user", "password"], ["ana", "swordfish"]], [["user", "password"], ["ana", "<secret>"]]),
        ({"columns": ["cvv", "n"], "rows": [[737, 2]]}, {"columns": ["cvv", "n"], "rows": [["<secret>", 2]]}),
        (
            {"cvv": 100, "amount": 100, "said": "Refund $100, amount: 100. The code is 100"},
            {"cvv": "<secret>", "amount": 100, "said": "Refund $100, amount: 100. The code is <secret>"},
        ),
        ({"password": "expired", "said": "it expired"}, {"password": "<secret>", "said": "it expired"}),
        ({"password": "admin", "said": "ask an admin"}, {"password": "<secret>", "said": "ask an admin"}),
    ],
)
def test_in_json(value, redacted):
    assert kinds(REDACTOR.value(value)) == kinds(redacted)


@pytest.mark.parametrize(
    "value",
    [
        {"has_password": "yes", "said": "yes, delete it"},
        {"code": "def __init__(self, password):\n    self.password = password", "said": "Reset my password"},
        *('api_key = os.getenv("KEY")', "connect(password=password)", "PASSWORD=${DB_PASSWORD}", "token = self.token"),
        *("password = auth[2]", "token = uuid.uuid4().hex\n", 'print("token=" + repr(token))', "user_pass = '%s:%s'"),
        *("git@github.com", "git clone git@github.com:acme/app.git", "scp a deploy@host.example.com:/srv"),
        *('password: bytes = b""', 'userpass = b":".join(parts)', "token: Optional[Union[str, bytes]] = None"),
        *("user, password = url.username, url.password", "db://<user>:<password>@<host>", "getty@tty1.service"),
        *("a key, identified by 'name'", 'def f(cookies) -> Cookies:\n    """Returns 2 of them."""'),
        "password = models.CharField(max_length=128)",
        *("password = form.password.data", "User(new_password=form.password.data)", "password2 = form.password2.data"),
        *("scp a deploy@host.example.com:app/releases", "deploy@host.example.com:./app"),
        *("password\nusername\nemail", "secrets\nsetup2.py\nsrc\nv1", "config\nsecrets\nv1\nv2"),
        *("<name>password</name><type>text</type>", "<name>password</name><value>${DB_PASSWORD}</value>"),
        *("de00-3704-0044-0532-0130-00", "de893704-0044-0532-0130-00aa11bb22cc"),
        *("PWD=/home/ana", "- name: DB_HOST\n  value: db\n- name: DB_PASSWORD\n  valueFrom: {}"),
        *("128 256 1024", "sizes 200 400 1200", "64 415 555 2671 12"),
        *("DE00 3704 0044 0532 0130 00", "ORD-123-45-6789", "000-12-3456", "12345678A"),
    ],
)
def test_evidence_is_kept(value):
    assert REDACTOR.value(value) == value


def test_nothing_in_the_generated_set_leaks_but_random_strings_with_no_clue():
    leaked = {case.group for case in cases(seed=7, each=100) if case.secret and toolwatch_errs(REDACTOR, case)}
    assert leaked == {"random strings with no name or prefix"}


@pytest.mark.parametrize(
    ("name", "value", "other"),
    [
        ("password", "swordfish", "Swordfish"),
        ("to", "ana@example.com", "bob@example.com"),
        ("phone", "4155550123", "order 4155550123"),
        ("authorization", "Bearer sword1234", "sword1234"),
        ("account", "DE89 3704 0044 0532 0130 00", "DE89"),
        ("note", "ana@example.com, bob@example.com", "bob@example.com, ana@example.com"),
    ],
)
def test_a_placeholder_stands_for_its_own_value_under_its_own_key(name, value, other):
    redacted = REDACTOR.value({name: value})[name]

    assert redacted != value
    assert REDACTOR.stands_for(redacted, value)
    assert not REDACTOR.stands_for(redacted, other)
    assert not Redactor(b"other").stands_for(redacted, value)
