"""The default model's priors, and the sampler's settings. docs/method.md has the model.

A unit is the coefficient size at which a block of features changes a typical margin by one logit.
"""

from dataclasses import dataclass

import numpy as np

from popl.kernels import get_thread_count

COMPONENT_COUNT = 8
# The Dirichlet prior of the mixture weights. Under 1, it empties redundant components (Rousseau and Mengersen 2011).
CONCENTRATION = 0.3
CARELESS_PRIOR = 0.15, 5.0  # the Beta prior of the fraction of careless people
# The likelihood is flat beyond SATURATED_MARGIN logits because of lapses, so a prior bounds the margins. Each of n
# people has the log prior -SATURATION_PRECISION / (n + SATURATION_PERSON_COUNT) / 2 times their mean squared excess.
SATURATED_MARGIN, SATURATION_PRECISION, SATURATION_PERSON_COUNT = 6.0, 2.0, 100
# The likelihood is also flat where a constrained slope has the wrong sign by over SATURATED_SLOPE logits per standard
# deviation. The squared excess of such slopes is added to the mean squared excess.
SATURATED_SLOPE = 1.0
LAPSE_LOGIT_MEAN, LAPSE_LOGIT_SD = -6.0, 1.4

# BETWEEN and WITHIN are the scales of the half-normal priors on the standard deviations between and within components.
LOG_SCALE_SD, LOG_SCALE_BETWEEN, LOG_SCALE_WITHIN = 0.4, 0.1, 0.25
FACTOR_BETWEEN, FACTOR_WITHIN = 1.0, 0.6  # in units, summed over factors; the variance of factor j decays as 1 / j
RESIDUAL_SCALE = 5.0  # in units; the half-normal scale of per-attribute residuals in a fit without annotator ids
COVARIATE_SD = 0.7  # in units, for all covariates together
LOG_WIDTH_SD = 0.3  # of the log of each component's relative width

# In units. CURVE_SIZE is for all splines together. CORRECTION_SIZE is for a block that corrects other blocks: item
# weights in a model with attributes, or any block in a model with a trained head.
CURVE_SIZE, CORRECTION_SIZE = 0.3, 0.3
# In units, for the weights of items without features if people gave several answers. This block has no relevance scale,
# because a mean reward near 0 would then also shrink the between-person variance to 0.
NAME_SIZE = 2.0
MINOR_SPREAD = 0.3  # scales the loadings of splines, embeddings, item weights and large categories
# With one answer per person, the logit's noise is confounded with the variances of the logit scale and item weights.
# Their priors are then multiplied by this factor, because wide priors would inflate every score.
UNIDENTIFIED_FACTOR = 0.15
MIN_AXIS_VARIANCE = 5e-5  # regularizes the whitening of a wide block, as a fraction of its largest variance

# A newcomer's coefficients are normal around the mean, with one of these multiples of a typical margin's variance.
NEWCOMER_VARIANCES, NEWCOMER_WEIGHTS = (0.7, 4.0, 20.0), (0.4, 0.5, 0.1)
NEWCOMER_COUNT = 3.0  # after n people with repeated answers, the odds of a newcomer are NEWCOMER_COUNT to n + 1

MAX_R_HAT, MIN_ESS = 1.05, 100
_WORK_BUDGET = 6e6  # per chain: the draw count times the cost of one gradient in rows
_MIN_DRAW_COUNT, _MAX_DRAW_COUNT = 20, 400
_MAX_CHAIN_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class SamplerConfig:
    """The counts are for each chain. An iteration is a Gibbs sweep and then `step_count` Langevin steps."""

    chain_count: int
    search_count: int  # the first iterations of the warm-up, in which the mixture weights stay nearly equal
    warmup_count: int
    min_draw_count: int
    max_draw_count: int
    step_count: int
    # In conditional standard deviations: for a single parameter, and along the direction of maximum curvature.
    max_step_size: float
    max_curvature_step_size: float
    friction: float = 0.1
    # During the search, as fractions of the priors' scales.
    search_log_scale_spread: float = 0.3
    max_search_width: float = 0.7

    @classmethod
    def from_cost(
        cls, gradient_cost: float, draw_count: int | None = None, *, is_warm: bool = False, sweep_cost: float = 2e5
    ) -> SamplerConfig:
        """Choose the counts from `gradient_cost`, in rows, so that an iteration's steps cost about `sweep_cost` rows.

        With little data the curvature varies widely between draws, so a step size from the warm-up can diverge. Steps
        are then also cheap, and each is divided into up to three. A `draw_count` replaces the budget.
        `is_warm` shortens the warm-up to a quarter.
        """
        budget = int(np.clip(_WORK_BUDGET / gradient_cost, _MIN_DRAW_COUNT, _MAX_DRAW_COUNT))
        step_count, warmup_count = int(np.clip(sweep_cost / gradient_cost, 10, 20)), int(np.clip(budget // 2, 30, 50))
        max_draw_count, divisor = draw_count or budget, float(np.clip(sweep_cost / (40 * gradient_cost), 1, 3))
        return cls(
            chain_count=min(max(get_thread_count(), 2), _MAX_CHAIN_COUNT),
            search_count=0 if is_warm else warmup_count // 2,
            warmup_count=warmup_count // 4 if is_warm else warmup_count,
            min_draw_count=draw_count or min(MIN_ESS, max_draw_count),
            max_draw_count=max_draw_count,
            step_count=round(step_count * divisor),
            max_step_size=0.5 / divisor,
            max_curvature_step_size=1.1 / divisor,
        )
