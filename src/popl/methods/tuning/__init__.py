"""Training a text encoder through the population's likelihood. Loads torch."""

from popl.support import require_extra

require_extra("text", "Tuning an encoder")

# ruff: noqa: E402
from popl.methods.tuning._loss import PopulationLoss
from popl.methods.tuning._tune import fit_tuned

__all__ = ["PopulationLoss", "fit_tuned"]
