"""Held-out comparisons of methods, and simulated crowds."""

from popl.evaluation._candidates import POOLED, REFIT
from popl.evaluation._evaluate import BASELINES, evaluate
from popl.evaluation._metrics import MIN_PEOPLE
from popl.evaluation._result import Evaluation
from popl.evaluation._split import FOLD_COUNT, Split

__all__ = ["BASELINES", "FOLD_COUNT", "MIN_PEOPLE", "POOLED", "REFIT", "Evaluation", "Split", "evaluate"]
