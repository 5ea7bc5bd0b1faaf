"""The fitting methods."""

from popl.methods._fit import fit, fit_for_prediction, suppress_fit_logs
from popl.methods._pooled import refit
from popl.methods._registry import METHODS, Model
from popl.methods._text_options import TextOptions
from popl.methods.mixture import has_converged

__all__ = [
    "METHODS",
    "Model",
    "TextOptions",
    "fit",
    "fit_for_prediction",
    "has_converged",
    "refit",
    "suppress_fit_logs",
]
