"""Distributional preference learning (Siththaranjan, Laidlaw and Hadfield-Menell 2023) on frozen features."""

from popl.methods.dpl._distributions import DISTRIBUTIONS
from popl.methods.dpl._fit import fit_dpl
from popl.methods.dpl._reward import DistributionalReward

__all__ = ["DISTRIBUTIONS", "DistributionalReward", "fit_dpl"]
