"""Lexicase selection, and the evolutionary loop of the paper's methods. A member is a row of an array."""

from popl.evolution._lexicase import lexicase
from popl.evolution._operators import (
    LexicaseSelection,
    evolve_members,
    mutate_members,
    resample_indices,
    sample_passes,
    scale_to_unit_norm,
    select_top_members,
)

__all__ = [
    "LexicaseSelection",
    "evolve_members",
    "lexicase",
    "mutate_members",
    "resample_indices",
    "sample_passes",
    "scale_to_unit_norm",
    "select_top_members",
]
