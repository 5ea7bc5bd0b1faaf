"""The likelihood: answers arranged as choices, their multinomial logit probabilities, and the latent formula."""

from popl.likelihood._careless import compute_careless_log_likelihoods
from popl.likelihood._choices import Choices
from popl.likelihood._curvature import Curvature
from popl.likelihood._latents import compute_excess_slopes, compute_factor_scores, transform_rows
from popl.likelihood._logit import (
    ChoiceLayout,
    compute_lane_log_likelihoods,
    compute_log_likelihoods,
    compute_log_losses,
    compute_odds,
    compute_pick_probability,
    compute_posteriors,
    evaluate_person,
)

__all__ = [
    "ChoiceLayout",
    "Choices",
    "Curvature",
    "compute_careless_log_likelihoods",
    "compute_excess_slopes",
    "compute_factor_scores",
    "compute_lane_log_likelihoods",
    "compute_log_likelihoods",
    "compute_log_losses",
    "compute_odds",
    "compute_pick_probability",
    "compute_posteriors",
    "evaluate_person",
    "transform_rows",
]
