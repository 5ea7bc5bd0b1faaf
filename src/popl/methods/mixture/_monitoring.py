"""Running the chains until the reported quantities have converged, or the budget is spent."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from popl.features import Features, Recipe
from popl.kernels import map_parallel
from popl.methods.mixture._config import MAX_R_HAT, MIN_ESS, SamplerConfig
from popl.methods.mixture._diagnostics import MIN_DRAW_COUNT, compute_ess, compute_r_hat
from popl.methods.mixture._predictive import PosteriorBuilder
from popl.methods.mixture._sampling import Draw
from popl.population import Contrasts, GroupClassifier, compute_fair_draws
from popl.support import show_progress
from popl.support.arrays import subsample_indices

_log = logging.getLogger(__name__)

_MAX_KEPT_VALUE_COUNT = 2**24  # of the loadings, in each chain
_MAX_EFFECT_COUNT, _ITEM_COUNT = 64, 5
_PERSON_COUNT = 128  # in each draw

type DiagnosticRows = tuple[tuple[str, float, float], ...]


@dataclass(eq=False)
class ChainTrace:
    """The draws that one chain has kept, and the reported quantities of each."""

    chain: Iterator[Draw | None]
    draws: list[Draw] = field(default_factory=list)
    draw_count: int = 0  # including the draws that thinning dropped
    quantities: dict[str, np.ndarray] = field(default_factory=dict)
    head_sum: np.ndarray | float = 0  # of the kept draws' mean heads


class Monitor:
    """Computes the quantities that popl reports, in each draw. None of them depends on the components' labels."""

    def __init__(self, recipe: Recipe, builder: PosteriorBuilder, probe: Features) -> None:
        assert recipe.reference_items is not None
        self._recipe, self._builder, contrasts = recipe, builder, Contrasts.from_recipe(recipe)
        self._probe = probe.take(subsample_indices(len(probe), _MAX_EFFECT_COUNT))
        self._items = recipe.reference_items.take(subsample_indices(len(recipe.reference_items), _ITEM_COUNT))
        rows = np.flatnonzero(contrasts.features.compute_squared_norms(np.ones(recipe.width)))
        rows = rows[subsample_indices(len(rows), _MAX_EFFECT_COUNT)]
        self._effect_names, self._effects = np.array(contrasts.names)[rows], contrasts.features.take(rows)

    def update(self, trace: ChainTrace, fair_quantile: float = 0.1) -> None:
        """Append the quantities of the draws that were added to `trace` since the last call."""
        if not (draws := trace.draws[len(next(iter(trace.quantities.values()), ())) :]):
            return
        posterior = self._builder.create_posterior(draws)
        means = posterior.compute_mean_draws(
            people := posterior.sample_by_draw(_PERSON_COUNT, np.random.default_rng(trace.draw_count))
        )
        effects = means.compute_rewards(self._effects, adds_item_prior=False)
        scores = means.compute_rewards(self._items) - means.compute_rewards(self._recipe.origin, adds_item_prior=False)
        fair_scores = compute_fair_draws(people, self._recipe, self._items, fair_quantile).T
        deviations = people.scores_by_draw - people.scores_by_draw.mean(axis=1, keepdims=True)
        projections = people.project_features(self._probe, adds_item_prior=False)
        variances = np.vecdot(projections @ (deviations.mT @ deviations), projections).mean(axis=1) / _PERSON_COUNT
        quantities = {f"effect of {name}": row for name, row in zip(self._effect_names, effects, strict=True)}
        quantities["between-person variance"] = variances
        for kind, rows in ("score", scores), ("fair score", fair_scores):
            quantities |= {f"{kind} of sample item {number}": row for number, row in enumerate(rows, 1)}
        trace.quantities = {name: np.append(trace.quantities.get(name, []), row) for name, row in quantities.items()}
        trace.head_sum += len(draws) * means.mean_head.astype(float)

    def compute_shares(self, trace: ChainTrace, classifier: GroupClassifier) -> np.ndarray:
        """The (groups, draws) shares."""
        people = self._builder.create_posterior(trace.draws).sample_by_draw(2 * _PERSON_COUNT)
        return classifier.classify_people(people).mean(axis=2).T


def advance_chains(
    traces: list[ChainTrace], draw_count: int, config: SamplerConfig, monitor: Monitor, report_interval: int = 10
) -> None:
    """Run every chain to `draw_count` draws after its warm-up. Reports progress every `report_interval` iterations."""

    def advance(trace: ChainTrace, iteration_count: int) -> None:
        for draw in filter(None, islice(trace.chain, iteration_count)):
            if trace.draw_count % -(-config.max_draw_count * draw.loadings.size // _MAX_KEPT_VALUE_COUNT) == 0:
                trace.draws.append(draw)
            trace.draw_count += 1

    remaining = draw_count - traces[0].draw_count + (0 if traces[0].draws else config.warmup_count)
    with show_progress("Sampling", remaining) as report:
        while count := min(remaining, report_interval):
            map_parallel(lambda trace: advance(trace, count), traces)
            remaining -= count
            report(count)
    map_parallel(monitor.update, traces)


def compute_diagnostics(quantities: list[dict[str, np.ndarray]]) -> DiagnosticRows:
    """Each quantity's name, R-hat and effective sample size, from its draws in each chain. Constants are left out."""
    names = [name for name in quantities[0] if np.ptp([chain[name] for chain in quantities])]
    draws = np.array([[chain[name] for chain in quantities] for name in names])
    if not names or draws.shape[2] < MIN_DRAW_COUNT:
        return ()
    return tuple(zip(names, compute_r_hat(draws).tolist(), compute_ess(draws).tolist(), strict=True))


def has_converged(rows: DiagnosticRows) -> bool:
    return bool(rows) and all(r_hat <= MAX_R_HAT and ess >= MIN_ESS for _, r_hat, ess in rows)


def plan_draw_count(rows: DiagnosticRows, draw_count: int, config: SamplerConfig) -> int:
    """The draws that should bring the minimum effective sample size to MIN_ESS, with a margin."""
    growth = np.clip(1.2 * MIN_ESS / min((ess for *_, ess in rows), default=1), 1.3, 3)
    return min(int(growth * draw_count) + 1, config.max_draw_count)


def report_convergence(rows: DiagnosticRows, draw_count: int, config: SamplerConfig) -> None:
    subject = f"{config.chain_count} chains of {draw_count:,} draws"
    if has_converged(rows):
        _log.info(
            f"Sampling converged after {subject}: every R-hat is at most {MAX_R_HAT} and every ESS at least {MIN_ESS}."
        )
        return
    details = "That is too few to diagnose."
    if rows:
        r_hat_name, r_hat, _ = max(rows, key=lambda row: row[1])
        ess_name, _, ess = min(rows, key=lambda row: row[2])
        details = f"The greatest R-hat is {r_hat:.2f} ({r_hat_name}), and the least ESS is {ess:.0f} ({ess_name})."
    _log.warning(
        f"Sampling ended at its budget of {subject}, before reaching R-hat {MAX_R_HAT} and ESS {MIN_ESS}. {details} "
        "Such figures may change with the seed. See `diagnostics`, or raise `generations`."
    )
