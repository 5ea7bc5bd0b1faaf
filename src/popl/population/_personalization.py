"""Each person's posterior given their answers. `personalize`, `people`, `membership` and `ask` all use this.

The members are a sample from a new person's prior, so weighting them by the exact likelihood L is exact inference.
Where those weights degenerate, the members are weighted by L^p, with the largest power p that keeps enough effective
members. They then give a normal prior, which the rest of the likelihood, L^(1 - p), updates by Laplace's method (after
the ensemble Kalman particle filter of Frei and Kuensch 2013).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise

import numpy as np
import polars as pl
import scipy
from scipy import sparse
from scipy.special import expit, logit

from popl.evolution import resample_indices
from popl.features import Features, MonotoneConstraints
from popl.kernels import kernel, limit_blas_threads, map_parallel
from popl.kernels.lanes import LANES, load, store
from popl.likelihood import (
    ChoiceLayout,
    Choices,
    Curvature,
    compute_careless_log_likelihoods,
    compute_lane_log_likelihoods,
    compute_log_likelihoods,
    compute_posteriors,
)
from popl.population._answers import Answers
from popl.population._members import Loadings, Members, densify_features
from popl.population._mode_search import find_modes
from popl.population._posterior import Posterior, apply_constraints

ENSEMBLE_SIZE = 128
_MIN_EFFECTIVE_COUNT = 48
_MAX_REWARD_COUNT = 2**23  # in one (items, members) array
_BATCH_ROW_COUNT = 2048
_MIN_REFINED_CARELESS_PROBABILITY = 0.01
_MEMBER_COUNT = 1280
_NEWCOMER_COUNT, _NEWCOMER_RANK, _NEWCOMER_SD = 256, 32, 2.0
_NEWCOMER_ODDS, _NEWCOMER_PROBABILITY_RANGE = 20, (0.02, 0.3)

# By range of choice indices, a function that returns the leading arguments of this module's kernels for their rows.
type _RowBlocks = dict[tuple[int, int], Callable[[], tuple]]


@dataclass(frozen=True, eq=False)
class PersonPosteriors:
    """A row for each person of `answers`. A mean head is `coefficients` of the members' heads, plus a residual."""

    answers: Answers
    weights: np.ndarray  # (people, members), under the whole likelihood
    tempered_weights: np.ndarray
    powers: np.ndarray
    careless_probabilities: np.ndarray
    coefficients: np.ndarray  # (people, members)
    ensembles: np.ndarray  # (people, ENSEMBLE_SIZE) member indices, resampled from the tempered weights
    residual_variances: np.ndarray
    duals: np.ndarray  # for each row: the gradient of the remaining log-likelihood along its signed margin

    def compute_mean_heads(self, members: Members) -> np.ndarray:
        return members.combine_heads(self.coefficients) + densify_features(self.compute_residuals(members))

    def compute_residuals(self, members: Members) -> Features:
        """Each person's variance * scale^2 * X' duals, where X has their rows' signed differences."""
        choices, split = self.answers.choices, self.answers.features.dense_width
        if members.residual_prior is None or not self.duals.any():
            return self.answers.features.create_zeros(choices.person_count)
        values = self.duals * choices.signs * self.residual_variances[choices.row_person_indices]
        sums = sparse.csr_array((values, np.arange(len(values)), choices.row_starts), dtype=np.float32)
        differences, variances = self.answers.compute_differences(), members.residual_prior.scale**2
        indicators = sums @ sparse.csr_array(differences.indicators)
        indicators.data *= variances[split + indicators.indices]
        return Features(sums @ differences.dense[:] * variances[:split], indicators)


@dataclass(frozen=True, eq=False)
class Personalizer:
    """`posterior` is that of `members`, and is needed to condition the prior weights on covariates."""

    members: Members
    posterior: Posterior | None = None

    def map_batches[Result](
        self, answers: Answers, summarize_batch: Callable[[PersonPosteriors], Result]
    ) -> list[Result]:
        """`summarize_batch` of the posteriors of each batch of people, in order."""
        is_small = len(answers.features) * len(self.members) <= _MAX_REWARD_COUNT
        with limit_blas_threads():
            rewards = self._compute_rewards(answers, answers.features) if is_small else None
            factors = None if rewards is None else self._factorize_log_likelihoods(answers, rewards)

            def process_batch(bounds: tuple[int, int]) -> Result:
                batch = answers.select_people(np.arange(*bounds))
                log_likelihoods = factors and factors[0][slice(*bounds)] @ factors[1]
                return summarize_batch(self.infer_posteriors(batch, rewards, log_likelihoods))

            return map_parallel(process_batch, list(pairwise(answers.choices.split_people(_BATCH_ROW_COUNT))))

    def compute_expectations(self, answers: Answers, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each person's expectation of the members' `values` if attentive, and their probability of being careless.

        Laplace's method can only lower that probability, so it is applied only to people who may be careless.
        """

        def summarize_batch(batch: PersonPosteriors) -> np.ndarray:
            is_doubtful = batch.careless_probabilities > _MIN_REFINED_CARELESS_PROBABILITY
            is_doubtful[is_doubtful] = _compute_effective_counts(batch.weights[is_doubtful]) < _MIN_EFFECTIVE_COUNT
            return np.column_stack([batch.weights @ values, batch.careless_probabilities, is_doubtful])

        values, unrefined = values.astype(np.float32), replace(self, members=replace(self.members, residual_prior=None))
        table = np.vstack(unrefined.map_batches(answers, summarize_batch))
        if len(indices := np.flatnonzero(table[:, -1])):
            table[indices] = np.vstack(self.map_batches(answers.select_people(indices), summarize_batch))
        return table[:, :-2], table[:, -2]

    def infer_posteriors(
        self, answers: Answers, rewards: np.ndarray | None = None, log_likelihoods: np.ndarray | None = None
    ) -> PersonPosteriors:
        """The members' `rewards` for `answers.features`, and the (people, members) `log_likelihoods`, may be given."""
        members, choices = self.members, answers.choices
        blocks = self._split_rows(answers, rewards)
        if log_likelihoods is None:
            log_likelihoods = self._compute_log_likelihoods(choices, blocks)
        prior = self._compute_prior_weights(answers)
        weights, log_evidence = compute_posteriors(log_likelihoods, prior)
        careless_log_odds = self._compute_careless_log_odds(choices)
        careless = _compute_careless_probabilities(careless_log_odds, log_evidence)
        powers, ensembles = np.ones(len(weights)), np.zeros((len(weights), ENSEMBLE_SIZE), int)
        variances, duals = np.zeros(len(weights), np.float32), np.zeros(len(choices.rows), np.float32)
        if (
            members.residual_prior is None
            or not (is_refined := _compute_effective_counts(weights) < _MIN_EFFECTIVE_COUNT).any()
        ):
            return PersonPosteriors(answers, weights, weights, powers, careless, weights, ensembles, variances, duals)
        prior, tempered = np.broadcast_to(prior, weights.shape)[is_refined], weights.copy()
        powers[is_refined], tempered[is_refined], tempered_evidence = _temper_likelihoods(
            log_likelihoods[is_refined], prior
        )
        ensembles[is_refined] = _resample_rows(tempered[is_refined])
        deviations, margins = np.zeros((len(duals), ENSEMBLE_SIZE), np.float32), np.zeros(len(duals), np.float32)
        outputs = choices.row_person_indices, is_refined, tempered, ensembles, deviations, margins
        for get_rows in blocks.values():
            _gather_ensembles(*get_rows(), *outputs)
        duals, variances, gains = find_modes(answers, members, deviations, margins, 1 - powers)
        # Both estimates of the evidence are biased downwards.
        log_evidence[is_refined] = np.maximum(log_evidence[is_refined], tempered_evidence + gains[is_refined])
        coefficients = tempered.copy()
        changes = sparse.csr_array((duals, np.arange(len(duals)), choices.row_starts)) @ deviations / ENSEMBLE_SIZE**0.5
        np.add.at(coefficients, (np.arange(len(weights))[:, None], ensembles), changes)
        careless = _compute_careless_probabilities(careless_log_odds, log_evidence)
        return PersonPosteriors(answers, weights, tempered, powers, careless, coefficients, ensembles, variances, duals)

    def _split_rows(self, answers: Answers, rewards: np.ndarray | None) -> _RowBlocks:
        """One person may have more rows than fit in memory beside every member's rewards."""
        starts = answers.choices.choice_starts
        bounds = list(pairwise(answers.choices.as_single_choices().split_people(2 * _BATCH_ROW_COUNT)))
        blocks = {(a, b): partial(self._get_row_rewards, answers, rewards, starts[a], starts[b]) for a, b in bounds}
        return {key: cache(get_rows) if len(blocks) == 1 else get_rows for key, get_rows in blocks.items()}

    def _compute_log_likelihoods(self, choices: Choices, blocks: _RowBlocks) -> np.ndarray:
        layout, member_count = ChoiceLayout.from_choices(choices), len(self.members)
        totals = np.zeros((choices.person_count, -(-member_count // LANES) * LANES), np.float32)
        for (start, stop), get_rows in blocks.items():
            clipped = layout._replace(person_starts=choices.person_starts.clip(start, stop).astype(np.uint64))
            _add_log_likelihoods(*get_rows(), clipped, self.members.lapse_rate, totals)
        return totals[:, :member_count]

    def _factorize_log_likelihoods(
        self, answers: Answers, rewards: np.ndarray
    ) -> tuple[sparse.csr_array, np.ndarray] | None:
        """The (people, distinct choices) weights and the (distinct choices, members) log-likelihoods of those choices.

        Many people cast the same vote, so each is evaluated once. The result is None if too few choices repeat.
        """
        choices = answers.choices
        columns = [values[choices.rows] for values in (answers.chosen, answers.rejected, answers.offsets)]
        row_hashes = pl.DataFrame([*columns, choices.signs, choices.beaten], orient="col").hash_rows().to_numpy()
        hashes = np.add.reduceat(row_hashes, choices.choice_starts[:-1])
        _, first_indices, codes = np.unique(hashes, return_index=True, return_inverse=True)
        if len(first_indices) > min(len(codes) // 2, _MAX_REWARD_COUNT // len(self.members)):
            return None
        distinct = replace(answers, choices=choices.as_single_choices().select_people(first_indices))
        log_likelihoods = self._compute_log_likelihoods(distinct.choices, self._split_rows(distinct, rewards))
        weights = sparse.csr_array((choices.choice_weights, codes, choices.person_starts), dtype=np.float32)
        return weights, np.ascontiguousarray(log_likelihoods)

    def _compute_rewards(self, answers: Answers, features: Features) -> np.ndarray:
        rewards = self.members.compute_rewards(features, adds_item_prior=answers.are_items)
        padding = -len(self.members) % LANES
        return np.ascontiguousarray(np.pad(rewards, ((0, 0), (0, padding))) if padding else rewards, np.float32)

    def _get_row_rewards(self, answers: Answers, rewards: np.ndarray | None, start: int, stop: int) -> tuple:
        rows = answers.choices.rows[start:stop]
        items = np.array([answers.chosen[rows], answers.rejected[rows]], np.int64) % len(answers.features)
        if rewards is None:
            used_items, items = np.unique(items, return_inverse=True)
            rewards = self._compute_rewards(answers, answers.features.take(used_items))
        signs = answers.choices.signs[start:stop].astype(np.float32)
        return rewards, items, signs, answers.offsets[rows].astype(np.float32), int(start)

    def _compute_prior_weights(self, answers: Answers) -> np.ndarray:
        weights = self.members.new_person_weights
        if self.posterior is None or not (answers.profile_codes >= 0).any():
            return weights
        profiles, indices = np.unique(answers.profile_codes, axis=0, return_inverse=True)
        ratios = self.posterior.compute_profile_ratios(self.members, profiles)
        weights = weights * np.where((profiles >= 0).any(axis=1, keepdims=True), ratios, 1)
        return (weights / weights.sum(axis=1, keepdims=True))[indices]

    def _compute_careless_log_odds(self, choices: Choices) -> np.ndarray | None:
        """The prior log odds of being careless, plus the log evidence if careless. None if the prior is 0."""
        if not (probability := self.members.careless_probability):
            return None
        return logit(probability) + compute_posteriors(compute_careless_log_likelihoods(choices).T)[1]


def _compute_careless_probabilities(
    careless_log_odds: np.ndarray | None, log_evidence: np.ndarray, max_log_odds: int = 30
) -> np.ndarray:
    """`max_log_odds` keeps them away from 0 and 1, so that later answers can still change them."""
    if careless_log_odds is None:
        return np.zeros(len(log_evidence))
    return expit((careless_log_odds - log_evidence).clip(-max_log_odds, max_log_odds))


def _compute_effective_counts(weights: np.ndarray) -> np.ndarray:
    """Kish's 1 / sum(w^2), for each row. The offset avoids denormal squares, which are slow."""
    weights = weights + np.float32(1e-15)
    return 1 / np.vecdot(weights, weights)


def _temper_likelihoods(
    log_likelihoods: np.ndarray, prior: np.ndarray, bisection_count: int = 8, min_log_power: float = -14.0
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The largest powers that keep enough effective members, with their weights and log evidence, by bisection."""
    log_prior = np.log(prior + 1e-300).astype(np.float32)
    log_powers, step = np.full((len(prior), 1), min_log_power, np.float32), -min_log_power
    for _ in range(bisection_count):
        step /= 2
        weights = compute_posteriors(log_likelihoods * np.exp(log_powers + step) + log_prior, np.ones(1))[0]
        log_powers += step * (_compute_effective_counts(weights) >= _MIN_EFFECTIVE_COUNT)[:, None]
    powers = np.exp(log_powers)
    return powers[:, 0], *compute_posteriors(log_likelihoods * powers + log_prior, np.ones(1))


def _resample_rows(weights: np.ndarray) -> np.ndarray:
    """Systematic resampling of ENSEMBLE_SIZE indices from each row of `weights`."""
    quantiles = (np.arange(ENSEMBLE_SIZE) + 0.5) / ENSEMBLE_SIZE
    return np.array([np.searchsorted(row, quantiles * row[-1]) for row in weights.cumsum(axis=1)])


@kernel
def _add_log_likelihoods(
    rewards: np.ndarray,
    items: np.ndarray,
    signs: np.ndarray,
    offsets: np.ndarray,
    first_row: int,
    layout: ChoiceLayout,
    lapse_rate: float,
    totals: np.ndarray,
) -> None:
    margins, flat_rewards, flat_totals = np.empty((len(signs), LANES), np.float32), rewards.ravel(), totals.ravel()
    member_count = rewards.shape[1]
    for person in range(len(totals)):
        start = np.intp(layout.choice_starts[layout.person_starts[person]])
        stop = np.intp(layout.choice_starts[layout.person_starts[person + 1]])
        for member in range(0, member_count, LANES):
            for row in range(np.uint64(start - first_row), np.uint64(stop - first_row)):
                chosen = load(flat_rewards, items[0, row] * member_count + member)
                rejected = load(flat_rewards, items[1, row] * member_count + member)
                store(margins, np.intp(row) + first_row - start, (chosen - rejected + offsets[row]) * signs[row])
            values = compute_lane_log_likelihoods(margins, start, layout, person, lapse_rate)
            store(
                flat_totals, person * member_count + member, load(flat_totals, person * member_count + member) + values
            )


@kernel
def _gather_ensembles(
    rewards: np.ndarray,
    items: np.ndarray,
    signs: np.ndarray,
    offsets: np.ndarray,
    first_row: int,
    person_indices: np.ndarray,
    is_refined: np.ndarray,
    weights: np.ndarray,
    ensembles: np.ndarray,
    deviations: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Each row's weighted mean margin, and a square root of its covariance: the ensemble's deviations."""
    for index in range(len(signs)):
        row, chosen, rejected = first_row + index, rewards[items[0, index]], rewards[items[1, index]]
        person = person_indices[row]
        if not is_refined[person]:
            continue
        mean, ensemble_sum = np.float32(0), np.float32(0)
        for member in range(weights.shape[1]):
            mean += weights[person, member] * (chosen[member] - rejected[member])
        margins[row] = (mean + offsets[index]) * signs[index]
        for ensemble_index in range(ENSEMBLE_SIZE):
            deviations[row, ensemble_index] = (
                chosen[ensembles[person, ensemble_index]] - rejected[ensembles[person, ensemble_index]]
            )
            ensemble_sum += deviations[row, ensemble_index]
        for ensemble_index in range(ENSEMBLE_SIZE):
            deviations[row, ensemble_index] -= ensemble_sum / np.float32(ENSEMBLE_SIZE)
            deviations[row, ensemble_index] *= signs[index] * np.float32(ENSEMBLE_SIZE**-0.5)


def create_personal_members(
    members: Members, person: PersonPosteriors, constraints: MonotoneConstraints | None
) -> tuple[Members, np.ndarray | None]:
    """The members and, unless they are only reweighted, the index of the earlier member that each descends from."""
    members = replace(members, careless_probability=float(person.careless_probabilities[0]))
    if person.powers[0] == 1:
        return members.with_weights(person.weights[0].astype(float)), None
    rng, mean = np.random.default_rng(0), person.compute_mean_heads(members)
    # Copies of the ensemble are mixed as far as the posterior is normal (Liu and West 2001).
    ensemble_indices = np.arange(_MEMBER_COUNT) % ENSEMBLE_SIZE
    noise = rng.standard_normal((_MEMBER_COUNT, ENSEMBLE_SIZE)) * ((1 - person.powers[0]) / ENSEMBLE_SIZE) ** 0.5
    mixing = np.eye(ENSEMBLE_SIZE)[ensemble_indices] * person.powers[0] ** 0.5 + noise
    mixing -= mixing[:-_NEWCOMER_COUNT].mean(axis=0)
    # The last members are newcomers, a wide component that covers later answers if this posterior is too narrow.
    assert members.residual_prior is not None
    scale, is_newcomer = members.residual_prior.scale, np.arange(_MEMBER_COUNT) >= _MEMBER_COUNT - _NEWCOMER_COUNT
    directions = (
        rng.standard_normal((_NEWCOMER_RANK, len(scale)), np.float32) * scale * _NEWCOMER_SD / _NEWCOMER_RANK**0.5
    )
    newcomer_scores = rng.standard_normal((_MEMBER_COUNT, _NEWCOMER_RANK)) * is_newcomer[:, None]
    scores, loadings = np.column_stack([np.ones(_MEMBER_COUNT), mixing, newcomer_scores]), None
    if members.loadings and members.loadings.item_sds is not None:
        loadings = _keep_item_prior(members.loadings)
        scores = np.hstack([members.scores[person.ensembles[0, ensemble_indices], : loadings.factor_count], scores])
    basis = np.vstack([mean, _sample_deviations(members, person, mean, rng), directions], dtype=np.float32)
    weights = ~is_newcomer / (_MEMBER_COUNT - _NEWCOMER_COUNT)
    # A person outside this posterior also gives answers that look careless.
    probability = float(np.clip(_NEWCOMER_ODDS * members.careless_probability, *_NEWCOMER_PROBABILITY_RANGE))
    prior = (1 - probability) * weights + probability * is_newcomer / _NEWCOMER_COUNT
    personal = replace(members, scores=scores.astype(np.float32), basis=basis, weights=weights, prior_weights=prior)
    personal = apply_constraints(
        replace(personal, loadings=loadings), constraints, person.answers.features.dense_width, is_smooth=False
    )
    return personal, np.resize(resample_indices(person.weights[0], _MEMBER_COUNT - _NEWCOMER_COUNT, rng), _MEMBER_COUNT)


def _keep_item_prior(loadings: Loadings) -> Loadings:
    """One draw without weights, which still gives unseen items their prior variance."""
    assert loadings.item_sds is not None
    values = np.zeros((len(loadings.values) - len(loadings.axes), 1, loadings.factor_count), np.float32)
    item_sds = np.sqrt(np.square(loadings.item_sds).mean(axis=0, keepdims=True))
    return replace(loadings, values=values, axes=loadings.axes[:0], item_sds=item_sds)


def _sample_deviations(
    members: Members, person: PersonPosteriors, mean: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """ENSEMBLE_SIZE heads from the Laplace posterior, less its mean, by Matheron's rule.

    A prior sample x with covariance C becomes x - C X'(X C X' + I)^-1 (X x + noise), where X'X is the curvature.
    """
    assert members.residual_prior is not None
    ensemble = members.get_heads(person.ensembles[0])
    ensemble -= ensemble.mean(axis=0)
    scale = members.residual_prior.scale * person.residual_variances[0] ** 0.5
    samples = ensemble + scale * rng.standard_normal(ensemble.shape, np.float32)
    rows = _compute_curvature_root(members, person, mean, rng)
    factors, split = rows.compute_rewards(ensemble).astype(float) / ENSEMBLE_SIZE**0.5, rows.dense_width
    dense, indicators = rows.dense[:] * scale[:split].astype(float), rows.indicators * scale[split:].astype(float)
    gram = factors @ factors.T + dense @ dense.T + (indicators @ indicators.T).toarray()
    gram[np.diag_indices_from(gram)] += 1 + 1e-12 * np.trace(gram)
    innovations = rows.compute_rewards(samples) + rng.standard_normal((len(rows), ENSEMBLE_SIZE))
    duals = scipy.linalg.solve(gram, innovations, assume_a="pos")
    samples -= duals.T @ factors @ ensemble / ENSEMBLE_SIZE**0.5
    return samples - np.hstack([duals.T @ dense, (indicators.T @ duals).T]) * scale


def _compute_curvature_root(
    members: Members, person: PersonPosteriors, mean: np.ndarray, rng: np.random.Generator, max_row_count: int = 1024
) -> Features:
    """Rows X for which X'X is the remaining likelihood's curvature at `mean`, sketched to `max_row_count`."""
    choices, differences = person.answers.choices, person.answers.compute_differences()
    residuals = compute_log_likelihoods(differences.compute_rewards(mean), choices, members.lapse_rate)[1][:, 0]
    curvature = Curvature.from_residuals(residuals, choices)
    row_count, lengths = len(residuals), np.diff(choices.choice_starts)
    # diag(p) - p f' = U'U for U = diag(sqrt(p)) (I - c 1 f'), with c = 1 / (1 + sqrt(1 - sum(f))), in each choice.
    fractions = sparse.csr_array((curvature.fractions, np.arange(row_count), choices.choice_starts))
    factors = 1 / (1 + np.sqrt((1 - fractions.sum(axis=1)).clip(0)))
    row_factors = sparse.csr_array((factors.repeat(lengths), np.arange(row_count), choices.choice_starts)).T
    weights = np.sqrt(curvature.probabilities.clip(0) * choices.row_weights * (1 - person.powers[0]))
    entries = weights * rng.choice([-1, 1], row_count), (rng.permutation(row_count) % max_row_count, range(row_count))
    sketch, signs = sparse.csr_array(entries), sparse.diags_array(choices.signs)
    root = (sketch - sketch @ row_factors @ fractions) @ signs
    return Features(
        np.asarray(root @ differences.dense[:], np.float32), sparse.csr_array(root @ differences.indicators)
    )
