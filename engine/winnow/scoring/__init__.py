"""The score stage. Importing it loads no torch: making a scorer does."""

from winnow.scoring.plan import describe
from winnow.scoring.scorer import Scorer, make_scorer

__all__ = ["Scorer", "describe", "make_scorer"]
