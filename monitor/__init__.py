"""Toolwatch's Python API: the scoring of `toolwatch eval`, for tests, notebooks and the agent itself."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor._api import Evaluation, check_call, evaluate, langsmith_evaluator, load, match, pass_k
    from monitor.errors import InputError
    from monitor.scoring.proposal import CallCheck
    from monitor.trajectory import Match, Trajectory
else:

    def __getattr__(name: str) -> object:
        # Every role imports this package, and a receiver must not pay for scoring.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("monitor._api"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "CallCheck",
    "Evaluation",
    "InputError",
    "Match",
    "Trajectory",
    "check_call",
    "evaluate",
    "langsmith_evaluator",
    "load",
    "match",
    "pass_k",
]
