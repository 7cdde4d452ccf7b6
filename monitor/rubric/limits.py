"""The work that one rule may do in one run, and how a condition says that it has no answer."""

from collections.abc import Hashable

LONGEST_LIST = 1000  # That a condition may loop over.
OPAQUE = "it depends on a value that is redacted"


class CannotDecide(Exception):
    """The rule is neither kept nor broken for these values. The message never quotes one."""


class WorkLimit:
    """Work is counted in values read and loop turns, not in time, so that a run gets the same answer everywhere."""

    def __init__(self, work: int) -> None:
        self._left = work
        self._paid: set[Hashable] = set()

    def spend(self, work: int) -> None:
        if work > self._left:
            raise CannotDecide("the condition has used up the work allowed for one run")
        self._left -= work

    def spend_once(self, purpose: Hashable, work: int) -> None:
        """Charges for work that is already done, once per purpose. If that exceeds the limit, all later work fails."""
        if purpose not in self._paid:
            self._paid.add(purpose)
            self._left -= work
            self.spend(0)
