"""Screening of a table's attributes for curves, interactions and monotone constraints."""

from popl.methods.screening._options import excludes_interactions, resolve_constraints, resolve_interactions
from popl.methods.screening._selection import screen_attributes

__all__ = ["excludes_interactions", "resolve_constraints", "resolve_interactions", "screen_attributes"]
