"""Finds runs by an id that a person has in hand, which the store may hold only as a placeholder."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from monitor.redact import Redactor
from monitor.settings import Settings
from monitor.store.database import Database

LOOKUPS = ("trace_id", "conversation_id", "user_id", "task")
FORMER_KEYS = "former-redaction-keys"  # A set of those that an import replaced: older runs were redacted with them.
_OWN_NAME = "looked-up"


class Lookup:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings

    async def forms(self) -> Callable[[str, str], set[str]]:
        """Gives, for a kind of id (or `text`) and a value, how it was typed and how redaction may have left it."""
        former = await self._database.redis.smembers(self._database.key(FORMER_KEYS))
        keys = (await self._database.redaction_key(), *former)
        return partial(_forms, [_redactor(key, self._settings.redact_pattern) for key in keys])


@lru_cache(maxsize=8)
def _redactor(key: bytes, patterns: Sequence[str]) -> Redactor:
    return Redactor(key, patterns=patterns, key_names=(_OWN_NAME,))


def _forms(redactors: Sequence[Redactor], kind: str, value: str) -> set[str]:
    if kind == "trace_id":
        return {value.strip().lower().replace("-", "").removeprefix("0x").zfill(32)}
    if kind == "text":
        return {value, *(redactor.text(value) for redactor in redactors)}
    forms = {value, value.strip()}
    for redactor in redactors:
        # A harmless id is redacted too when its run also holds it under a sensitive name.
        named = redactor.value(dict.fromkeys((_OWN_NAME, "password", "phone"), value.strip()))
        forms |= {redactor.text(value.strip()), *named.values()}
    return forms
