"""The two kinds of failure that callers tell apart: fix the input, or try again."""


class InputError(ValueError):
    """A setting, file or request is wrong. The message names the cause and, where known, the remedy."""


class Unavailable(Exception):
    """Redis, or history's database, cannot take or give this now. The same request may succeed later."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.reason, str(self))
