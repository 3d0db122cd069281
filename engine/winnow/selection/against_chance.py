"""Whether a scorer's choice is any better than a random one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from winnow.phrases import plural
from winnow.selection.keeping import Outcome
from winnow.selection.voting import share_correct, top_scored

_CLEAR_LEAD = 1.645  # standard deviations: a random scorer gets further once in twenty runs


@dataclass
class AgainstChance:
    """Sums over the problems that have both right and wrong candidates with scores."""

    problems: int = 0
    best: float = 0.0  # those whose top-scored candidate is right
    random: float = 0.0  # those in which a random one is, on average
    variance: float = 0.0  # of that count

    def add(self, outcomes: Iterable[Outcome]) -> None:
        scored = [one for one in outcomes if one.measured and one.score is not None]
        if scored and 0 < (share := share_correct(scored)) < 1:
            self.problems += 1
            self.best += share_correct(top_scored(scored))
            self.random += share
            self.variance += share * (1 - share)

    @property
    def doubt(self) -> str | None:
        """What to tell the user. None if the scorer beats chance, or nothing could show it."""
        lead = self.best - self.random
        if not self.problems or lead > _CLEAR_LEAD * math.sqrt(self.variance):
            return None
        return (
            f"no better than chance{', within the noise' if lead > 1e-9 else ''}: where there were "
            f"right and wrong candidates ({plural(self.problems, 'problem')}), "
            f"its best was right in {self.best / self.problems:.0%} and a random one in "
            f"{self.random / self.problems:.0%}"
        )
