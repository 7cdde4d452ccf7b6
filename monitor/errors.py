"""The kinds of failure that callers tell apart: fix the input, look again, or try again."""


class InputError(ValueError):
    """A setting, file or request is wrong. The message names the cause and, where known, the remedy."""


class Conflict(InputError):
    """What a request would change is no longer as its sender saw it, as when a colleague got there first."""


class Unavailable(Exception):
    """Redis, or history's database, cannot take or give this now. The same request may succeed later."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.reason, str(self))
