"""Scoring detections against labels, as DOTA does."""

from gmiou_mmrotate.dota.scoring.protocol import AP_RULES, Comparison, compare, score
from gmiou_mmrotate.dota.scoring.results import Scores

__all__ = ["AP_RULES", "Comparison", "Scores", "compare", "score"]
