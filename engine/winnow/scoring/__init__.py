"""The score stage. Importing it loads no torch: making a scorer does."""

from winnow.scoring.plan import describe
from winnow.scoring.scorer import ModelScorer, make_scorer
from winnow.scoring.sizing import Footprint, footprint

__all__ = ["Footprint", "ModelScorer", "describe", "footprint", "make_scorer"]
