"""Action distributions: a last layer outputs the logits of discrete actions, or the mean of a normal distribution.

Outputs are (observations, outputs, policies) arrays. The policy axis is last, so that sums run over contiguous rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from scipy import sparse

from popl.evolution import resample_indices
from popl.population import compute_quantiles
from popl.support import InputError

Backward = Callable[[np.ndarray], np.ndarray]
"""Maps a gradient with respect to a function's result to the gradient with respect to its input."""

_MIN_LOGIT = -60  # avoids denormal numbers, which are slow


class Aggregation(NamedTuple):
    """How the outputs of several policies are combined into one action."""

    weights: np.ndarray  # (policies,), or (observations, policies) after gating
    temperature: float
    quantile: float | None = None  # selects the paper's per-step rule; None selects the mixture
    clone_share: float = 0  # the clone's mixture weight in each policy, under the per-step rule
    gate_layer: np.ndarray | None = None  # from `Gate.add_priors`; it replaces `weights` for each observation


@dataclass(frozen=True)
class DiscreteActions:
    output_count: int
    start: int = 0

    @property
    def space(self) -> spaces.Discrete:
        return spaces.Discrete(self.output_count, start=self.start)

    def encode(self, actions: np.ndarray, segment_name: str) -> np.ndarray:
        if actions.size != len(actions):
            raise InputError(f"{segment_name} has actions of shape {actions.shape[1:]}; a Discrete action is a scalar.")
        codes = actions.reshape(-1).astype(float) - self.start
        is_valid = (codes >= 0) & (codes < self.output_count) & (codes % 1 == 0)
        _require_valid_actions(is_valid, actions, self.space, segment_name)
        return codes.astype(np.int64)

    def compute_log_probabilities(
        self, outputs: np.ndarray, observation_indices: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, Backward]:
        """Return (steps, policies) log-probabilities. The (observation index, action) pairs must be unique."""
        logits = outputs - outputs.max(axis=1, keepdims=True)
        exponentials = np.exp(np.maximum(logits, _MIN_LOGIT))
        normalizers = exponentials.sum(axis=1)

        def backward(gradients: np.ndarray) -> np.ndarray:
            gradient_sums = _sum_groups(observation_indices, gradients, len(outputs))
            logit_gradients = exponentials * (-gradient_sums / normalizers)[:, None]
            logit_gradients[observation_indices, actions] += gradients
            return logit_gradients

        return logits[observation_indices, actions] - np.log(normalizers)[observation_indices], backward

    def aggregate_probabilities(
        self, outputs: np.ndarray, clone_outputs: np.ndarray, aggregation: Aggregation
    ) -> np.ndarray:
        """Return the (observations, actions) mixture probabilities, or their quantiles normalized to sum to 1."""
        probabilities = compute_softmax(outputs.astype(float) / aggregation.temperature)
        if aggregation.quantile is None:
            scores = np.matvec(probabilities, aggregation.weights)
        else:
            clone_probabilities = compute_softmax(clone_outputs.astype(float) / aggregation.temperature)
            smoothed = (1 - aggregation.clone_share) * probabilities + aggregation.clone_share * clone_probabilities
            scores = _compute_policy_quantiles(smoothed, aggregation.weights, aggregation.quantile)
        scores += np.finfo(float).tiny
        return scores / scores.sum(axis=1, keepdims=True)

    def select_actions(
        self, outputs: np.ndarray, clone_outputs: np.ndarray, aggregation: Aggregation, rng: np.random.Generator | None
    ) -> np.ndarray:
        """Sample an action for each observation, or take the most probable one if `rng` is None."""
        probabilities = self.aggregate_probabilities(outputs, clone_outputs, aggregation)
        return self.start + (probabilities.argmax(axis=1) if rng is None else _sample_categories(probabilities, rng))

    def serialize(self) -> dict[str, Any]:
        return {"size": self.output_count, "start": self.start}


@dataclass(frozen=True, eq=False)
class BoxActions:
    """An action is centre + scale * (output + standard normal noise), clipped to the box."""

    space: spaces.Box
    centre: np.ndarray
    scale: np.ndarray

    @property
    def output_count(self) -> int:
        return len(self.centre)

    def encode(self, actions: np.ndarray, segment_name: str) -> np.ndarray:
        if actions.shape[1:] != self.space.shape and not (self.output_count == 1 and actions.size == len(actions)):
            raise InputError(f"{segment_name} has actions of shape {actions.shape[1:]}, not {self.space.shape}.")
        vectors = actions.reshape(len(actions), -1).astype(self.space.dtype)
        is_in_bounds = (vectors >= self.space.low.ravel()) & (vectors <= self.space.high.ravel())
        _require_valid_actions(np.asarray(is_in_bounds.all(axis=1)), actions, self.space, segment_name)
        return ((vectors - self.centre) / self.scale).astype(np.float32)

    def with_standardization(self, centre: np.ndarray, scale: np.ndarray) -> BoxActions:
        """Compose the encoding with a further `centre` and `scale`, given in encoded units."""
        return replace(self, centre=self.centre + self.scale * centre, scale=self.scale * scale)

    def compute_log_probabilities(
        self, outputs: np.ndarray, observation_indices: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, Backward]:
        """Return (steps, policies) log densities, without the normalizing constant that all policies share."""
        residuals = actions[:, :, None] - outputs[observation_indices]

        def backward(gradients: np.ndarray) -> np.ndarray:
            step_gradients = (residuals * gradients[:, None]).reshape(len(observation_indices), -1)
            return _sum_groups(observation_indices, step_gradients, len(outputs)).reshape(outputs.shape)

        return np.einsum("skm,skm->sm", residuals, residuals) * np.float32(-0.5), backward

    def select_actions(
        self, outputs: np.ndarray, clone_outputs: np.ndarray, aggregation: Aggregation, rng: np.random.Generator | None
    ) -> np.ndarray:
        """Sample an action for each observation, or add no noise if `rng` is None. `clone_share` does not apply."""
        weights, rows = aggregation.weights, np.arange(len(outputs))
        if aggregation.quantile is not None:
            encoded = np.array([_find_fair_action(means.T, weights, aggregation.quantile) for means in outputs])
        elif rng is not None:
            encoded = outputs[rows, :, _sample_categories(np.broadcast_to(weights, outputs[:, 0].shape), rng)]
        elif weights.ndim == 2:  # the mean of a gated mixture can lie between its modes
            encoded = outputs[rows, :, weights.argmax(axis=1)]
        else:
            encoded = outputs @ weights
        if rng is not None:
            encoded = encoded + math.sqrt(aggregation.temperature) * rng.standard_normal(encoded.shape)
        actions = (self.centre + self.scale * encoded).reshape(-1, *self.space.shape)
        return actions.astype(self.space.dtype).clip(self.space.low, self.space.high)

    def serialize(self) -> dict[str, Any]:
        # Bounds are strings, because JSON cannot represent infinity.
        bounds = {name: getattr(self.space, name).astype(float).astype(str).tolist() for name in ("low", "high")}
        return bounds | {"dtype": self.space.dtype.name, "centre": self.centre.tolist(), "spread": self.scale.tolist()}


Actions = DiscreteActions | BoxActions


def create_actions(space: Any) -> Actions:
    if isinstance(space, spaces.Discrete):
        return DiscreteActions(int(space.n), int(space.start))
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        output_count = math.prod(space.shape)
        return BoxActions(space, np.zeros(output_count), np.ones(output_count))
    raise InputError(f"action_space must be a Gymnasium Discrete, or a Box of floats, not {space!r}.")


def deserialize_actions(settings: dict[str, Any]) -> Actions:
    if "size" in settings:
        return DiscreteActions(int(settings["size"]), int(settings["start"]))
    low, high = (np.array(settings[name], float).astype(settings["dtype"]) for name in ("low", "high"))
    centre, scale = (np.array(settings[name], float).reshape(low.size) for name in ("centre", "spread"))
    return BoxActions(spaces.Box(low, high, dtype=low.dtype.type), centre, scale)


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """`scipy.special.softmax` over axis 1, whose dispatch would double the time for one observation."""
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def _sample_categories(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample a column index for each row of `probabilities`."""
    return (rng.random((len(probabilities), 1)) >= probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


def _find_fair_action(means: np.ndarray, weights: np.ndarray, quantile: float, max_endpoints: int = 32) -> np.ndarray:
    """Approximate the centre of the smallest ball that contains 1 - `quantile` of the weight of `means`.

    That maximizes the quantile of density, since all policies share one variance. In one dimension it is the midpoint
    of two means, so the candidates are the weighted mean and the midpoints of up to `max_endpoints` means.
    """
    endpoints = means
    if len(means) > max_endpoints:
        endpoints = means[resample_indices(weights, max_endpoints, np.random.default_rng(0))]
    first, second = np.triu_indices(len(endpoints))
    candidates = np.vstack([weights @ means, (endpoints[first] + endpoints[second]) / 2])
    log_densities = 2 * candidates @ means.T - (candidates**2).sum(axis=1)[:, None] - (means**2).sum(axis=1)
    return candidates[_compute_policy_quantiles(log_densities, weights, quantile).argmax()]


def _compute_policy_quantiles(values: np.ndarray, weights: np.ndarray, quantile: float) -> np.ndarray:
    return compute_quantiles(values.reshape(-1, len(weights)).copy(), quantile, weights).reshape(values.shape[:-1])


def _sum_groups(group_indices: np.ndarray, rows: np.ndarray, group_count: int) -> np.ndarray:
    ones = np.ones(len(rows), rows.dtype)
    return sparse.csc_array((ones, group_indices, np.arange(len(rows) + 1)), (group_count, len(rows))) @ rows


def _require_valid_actions(is_valid: np.ndarray, actions: np.ndarray, space: spaces.Space, segment_name: str) -> None:
    if not is_valid.all():
        step = int(is_valid.argmin())
        raise InputError(f"{segment_name} has the action {actions[step].tolist()} at step {step}, outside {space}.")
