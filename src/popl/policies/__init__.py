"""Policies learned from preferences over trajectory segments (the paper's sections 5.1, 6.2 and 6.4)."""

from popl.support import require_extra

require_extra("rl", "Learning policies")

# ruff: noqa: E402
from popl.policies._cloning import clone
from popl.policies._fit import fit_policies
from popl.policies._learned_reward import LearnedReward
from popl.policies._population import Policy, PolicyPopulation
from popl.policies._preferences import SegmentPreferences
from popl.policies._recorder import record_segments
from popl.policies._recording import Recording, load_recording
from popl.policies._segments import Segment, cut, rollouts
from popl.policies._trunks import Trunk

__all__ = [
    "LearnedReward",
    "Policy",
    "PolicyPopulation",
    "Recording",
    "Segment",
    "SegmentPreferences",
    "Trunk",
    "clone",
    "cut",
    "fit_policies",
    "load_recording",
    "record_segments",
    "rollouts",
]
