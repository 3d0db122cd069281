"""Sample many solutions to maths problems, check and score them, and keep the best.

The names in `__all__` and the module `winnow.rewards` are the public library. Each loads on first
use, so importing winnow loads neither torch nor Ray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from winnow.errors import WinnowError
from winnow.records import Check, Failure, Score

if TYPE_CHECKING:
    from winnow.answers import verify, vote
    from winnow.library import candidates, correct, evaluate, export, judge, report, run, score
    from winnow.plan.scorer import Scorer
    from winnow.store import Run

__version__ = "0.3.0"
__all__ = [
    "Check", "Failure", "Run", "Score", "Scorer", "WinnowError", "candidates", "correct",
    "evaluate", "export", "judge", "report", "run", "score", "verify", "vote",
]  # fmt: skip

_COMMANDS = "candidates", "correct", "evaluate", "export", "judge", "report", "run", "score"
_HOMES = {
    **dict.fromkeys(_COMMANDS, "winnow.library"),
    "Run": "winnow.store",
    "Scorer": "winnow.plan.scorer",
    "verify": "winnow.answers",
    "vote": "winnow.answers",
}


def __getattr__(name: str) -> Any:
    if name == "rewards":
        return import_module("winnow.rewards")
    if name not in _HOMES:
        raise AttributeError(f"module 'winnow' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HOMES[name]), name)
    return value
