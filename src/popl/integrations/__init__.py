"""Rewards for other libraries: functions for TRL's and verl's trainers, and a model for transformers."""

from typing import Any

from popl.integrations._batching import BatchScorer, QueueFullError
from popl.integrations._export import export
from popl.integrations._scoring import RewardSelector, Sample, TextReward, UnknownRewardError, normalize_prompt
from popl.integrations._trl import reward_function
from popl.integrations._verl import compute_score

__all__ = [
    "BatchScorer",
    "QueueFullError",
    "RewardSelector",
    "Sample",
    "TextReward",
    "UnknownRewardError",
    "compute_score",
    "export",
    "normalize_prompt",
    "reward_function",
]


def __getattr__(name: str) -> Any:
    """`PopulationLoss` loads torch, so it is imported on first use."""
    if name != "PopulationLoss":
        raise AttributeError(f"module 'popl.integrations' has no attribute {name!r}")
    from popl.methods.tuning import PopulationLoss

    return PopulationLoss
