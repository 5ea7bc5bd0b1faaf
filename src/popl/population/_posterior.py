"""Posterior draws of a crowd. Every member, interval and camp of the default model is computed from these."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, ndtri

from popl.features import Features, MonotoneConstraints
from popl.likelihood import transform_rows
from popl.population._covariates import Covariates
from popl.population._members import Loadings, Members

Z_95 = 1.96  # standard errors in a 95% interval
PEOPLE_PER_DRAW = 256
MIXTURE_FIELDS = (
    "component_means",
    "component_sds",
    "component_weights",
    "covariate_effects",
    "residual_sds",
    "is_newcomer",
)


@dataclass(frozen=True, eq=False)
class Posterior:
    """In each draw, a person's latents are normal within a component, and shifted by their covariates' effects.

    A newcomer draw is not from the posterior: its loadings are the crowd's mean and random directions.
    """

    loadings: Loadings
    component_means: np.ndarray  # (draws, components, factors)
    component_sds: np.ndarray
    component_weights: np.ndarray  # (draws, components)
    covariate_effects: np.ndarray  # (draws, covariate levels, factors)
    residual_sds: np.ndarray  # (draws, residual heads): of a person's independent scores on `residual_heads`
    is_newcomer: np.ndarray  # (draws,)
    residual_heads: np.ndarray  # (residual heads, features)
    mean_correction: np.ndarray  # (features,): the mean head of all draws, less that of the draws that are kept here
    covariates: Covariates
    constraints: MonotoneConstraints | None = None

    def __len__(self) -> int:
        return len(self.is_newcomer)

    def select_draws(self, indices: np.ndarray) -> Posterior:
        arrays = {name: getattr(self, name)[indices] for name in MIXTURE_FIELDS}
        return replace(self, loadings=self.loadings.select_draws(indices), **arrays)

    def sample_by_draw(self, person_count: int = PEOPLE_PER_DRAW, rng: np.random.Generator | None = None) -> Members:
        """`person_count` people from each draw. Without `rng`, the draws share their random numbers."""
        scores = self._sample_scores(person_count, len(self) if rng else 1, rng or np.random.default_rng(0))
        return self._create_members(scores, self.mean_correction)

    def transform_uniforms(self, uniforms: np.ndarray) -> Members:
        """A person for each row of the (draws, people, 2 + factors + residual heads) `uniforms`, by inversion."""
        scores = self._compute_scores(uniforms[..., 0], uniforms[..., 1], ndtri(uniforms[..., 2:]))
        return self._create_members(scores, self.mean_correction)

    def sample_members(self, member_count: int, rng: np.random.Generator, mean_head: np.ndarray) -> Members:
        """People from the posterior predictive, shifted by their Monte Carlo error to the mean `mean_head`."""
        scores = self._sample_scores(-(-member_count // len(self)), len(self), rng)
        shift = self.mean_correction
        for _ in range(3 if self.constraints else 1):  # the excess slopes depend on the shift
            shift = shift + mean_head - self._create_members(scores, shift, member_count).mean_head
        return self._create_members(scores, shift, member_count)

    def compute_mean_draws(self, people: Members | None = None) -> Members:
        """Each draw's mean person. E[exp(t)] = exp(mean + sd^2 / 2); the excess slopes are averaged over `people`."""
        means, sds = self.component_means, self.component_sds
        scales = self.component_weights * np.exp(means[..., 0] + sds[..., 0] ** 2 / 2)
        scores = (scales[:, None] @ means)[:, 0]
        scores += scales.sum(axis=1, keepdims=True) * (self.covariates.mean_row @ self.covariate_effects)
        scores[:, 0] = scales.sum(axis=1)
        if not self.constraints:
            scores = np.hstack([scores, 0 * self.residual_sds])
            return self._create_members(scores[:, None], self.mean_correction)
        people = people or self.sample_by_draw()
        scores = np.hstack([scores, people.scores_by_draw[..., scores.shape[1] :].mean(axis=1)], dtype=np.float32)
        return replace(people, scores=scores).with_weights(1.0 * ~self.is_newcomer)

    def compute_profile_ratios(
        self, members: Members, codes: np.ndarray, max_pattern_count: int = 256, bandwidth: float = 0.1
    ) -> np.ndarray:
        """The (profiles, members) ratios p(latents | profile) / p(latents), for the crowd's `members`."""
        frequent_indices = np.argsort(-self.covariates.pattern_weights)[:max_pattern_count]
        rows = self.covariates.encode_rows(np.vstack([codes, self.covariates.patterns[frequent_indices]]))
        scores = members.scores_by_draw[..., : self.loadings.factor_count].astype(float)
        log_densities = np.empty((len(rows), *scores.shape[:2]))
        for draw, draw_scores in enumerate(scores):
            latents = draw_scores[:, 1:] / draw_scores[:, :1].clip(1e-30)
            shifts = rows @ self.covariate_effects[draw, :, 1:]
            variances = self.component_sds[draw, :, 1:] ** 2 + bandwidth**2 * shifts.var(axis=0) + 1e-12
            deviations = (latents - self.component_means[draw, :, None, 1:]) / variances[:, None] ** 0.5
            scaled_shifts = shifts / variances[:, None] ** 0.5
            terms = scaled_shifts @ deviations.mT - np.square(scaled_shifts).sum(axis=2)[..., None] / 2
            terms -= (np.square(deviations).sum(axis=2) + np.log(variances).sum(axis=1)[:, None])[:, None] / 2
            log_densities[:, draw] = logsumexp(terms, axis=0, b=self.component_weights[draw, :, None, None] + 1e-30)
        profile_densities, pattern_densities = np.split(
            log_densities.reshape(len(rows), -1)[:, : len(members)], [len(codes)]
        )
        marginal = logsumexp(pattern_densities, axis=0, b=self.covariates.pattern_weights[frequent_indices, None])
        return np.exp((profile_densities - marginal).clip(-5, 5))

    def _sample_scores(self, person_count: int, stream_count: int, rng: np.random.Generator) -> np.ndarray:
        """(draws, person_count, scores), stratified by component and pattern, with antithetic normal variates."""
        factor_count = self.loadings.factor_count
        shape = stream_count, -(-person_count // 2), factor_count + len(self.residual_heads)
        noise = rng.standard_normal(shape, np.float32)
        noise = np.stack([noise, -noise], axis=2).reshape(stream_count, -1, shape[2])[:, :person_count]
        quantiles = (np.arange(person_count) + rng.random((stream_count, 1))) / person_count
        pattern_quantiles = rng.permuted(quantiles, axis=1) if self.covariates.names else quantiles
        return self._compute_scores(quantiles, pattern_quantiles, noise)

    def _compute_scores(self, quantiles: np.ndarray, pattern_quantiles: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The scores of people with these quantiles of the components and the patterns, and these normal variates."""
        factor_count = self.loadings.factor_count
        boundaries = self.component_weights.cumsum(axis=1)[:, :-1]
        indices = np.arange(len(self))[:, None], (boundaries[..., None] < quantiles[:, None]).sum(axis=1)
        latents = self.component_means[indices] + self.component_sds[indices] * noise[..., :factor_count]
        if self.covariates.names:
            patterns = np.searchsorted(self.covariates.pattern_weights.cumsum()[:-1], pattern_quantiles)
            latents += self.covariates.encode_rows(self.covariates.patterns)[patterns] @ self.covariate_effects
        residuals = self.residual_sds[:, None] * noise[..., factor_count:]
        return np.concatenate([transform_rows(latents, are_slopes=False), residuals], axis=2)

    def _create_members(self, scores: np.ndarray, shift: np.ndarray, member_count: int | None = None) -> Members:
        weights = np.repeat(1.0 * ~self.is_newcomer, scores.shape[1])[:member_count]
        scores = scores.reshape(-1, scores.shape[2])[:member_count].astype(np.float32)
        members = Members(scores, self.residual_heads, weights / weights.sum(), self.loadings).add_heads(
            np.ones(1), shift[None]
        )
        return apply_constraints(members, self.constraints, self.loadings.axes.shape[1], is_smooth=True)


def apply_constraints(
    members: Members, constraints: MonotoneConstraints | None, dense_width: int, *, is_smooth: bool
) -> Members:
    """Lower each member's constrained slopes by their excess: the model's softplus if `is_smooth`, else max(h, 0)."""
    if constraints is None:
        return members
    assert members.basis is not None
    selector = np.asarray(constraints.columns[:, None] == np.arange(members.basis.shape[1]), np.float32)
    rows = Features(selector[:, :dense_width], selector[:, dense_width:])
    slopes = constraints.compute_slopes(members.compute_rewards(rows, adds_item_prior=False).T)
    excess = transform_rows(slopes, are_slopes=True) if is_smooth else slopes.clip(0)
    return members.add_heads(excess, -constraints.corrections @ selector)
