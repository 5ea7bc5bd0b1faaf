"""The models that score segments. Each has a `Population` of rewards, and assigns one policy to each member."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from popl.features import Features, Recipe, Scaling
from popl.policies._fairness import compute_fair_weights, find_protected_groups
from popl.policies._features import SegmentFeatures
from popl.policies._preferences import SegmentPreferences
from popl.policies._steps import Network
from popl.population import Clustering, Members, Population, compute_quantiles, is_established
from popl.preferences import Preferences
from popl.support.arrays import subsample_indices
from popl.support.model_file import StoredModel

_MIN_GAIN = 0.2  # logits over the clone
_GROUP_Z = 3  # standard errors in a group's lower bound; over 1.96, since the best of many policies is selected
_PERSON_QUANTILE, _MIN_RELATIVE_SHARE = 0.25, 0.25
_AXIS_FIELDS = {"states": "state_axes", "contexts": "context_axes", "actions": "action_axes"}  # by stored key


@dataclass(frozen=True, eq=False)
class RewardModel:
    """The default. A policy is an item with features, and a member follows the one that maximizes its reward."""

    population: Population
    features: SegmentFeatures
    policy_features: np.ndarray  # (policies, features), relative to the clone, which is the first
    auxiliary_count: int  # the last policies, which no member selects: the compromises and the clone's modes

    def encode_preferences(
        self, network: Network, preferences: SegmentPreferences, *, subtracts_clone: bool = False
    ) -> Preferences:
        steps = network.encode_steps(preferences).with_baseline(network.clone_layer)
        return preferences.with_features(steps.pooling @ self.features.transform_steps(steps))

    def compute_shares(self) -> np.ndarray:
        """Return the mixture weights. A member selects their best policy with an established gain for their group.

        The group is their camp or side, or else the whole population. A member's individual gain is not evidence:
        without groups, members may differ by the prior alone. Careless people select the clone.
        """
        members, policy_count = self.population.members, len(self.policy_features)
        slate = Features.from_array(self.policy_features[: policy_count - self.auxiliary_count])
        gains = members.compute_rewards(slate, adds_item_prior=False)
        if is_person := not self.population.mean_draws:  # whose members are draws of one posterior
            lower_bounds = compute_quantiles(gains.copy(), _PERSON_QUANTILE, members.weights)[:, None]
        else:
            groups = self.population.camps().sides()
            group_bounds = np.column_stack([_compute_lower_bounds(group.population, slate) for group in groups])
            lower_bounds = group_bounds[:, groups.responsibilities.argmax(axis=1)]
        is_eligible = is_established(lower_bounds, _MIN_GAIN) & (gains > _MIN_GAIN)
        shares = np.bincount((gains * is_eligible).argmax(axis=0), members.weights, policy_count)
        shares *= 1 - members.careless_probability
        shares[0] += members.careless_probability
        if is_person:  # sampling from improbable policies would only add noise to the most probable one
            shares[shares < _MIN_RELATIVE_SHARE * shares.max()] = 0
        return shares / shares.sum()

    def compute_fair_shares(self, quantile: float) -> np.ndarray:
        """Return the fair mixture weights. The options are each protected group's mixture and the auxiliaries."""
        groups = [group.population for group in find_protected_groups(self.population, quantile)]
        options = np.array([replace(self, population=group).compute_shares() for group in groups])
        if len(groups) > 1:
            policy_count = len(self.policy_features)
            options = np.vstack([options, np.eye(policy_count)[policy_count - self.auxiliary_count :]])
        features = Features.from_array(options @ self.policy_features)
        rewards = [group.members.compute_rewards(features, adds_item_prior=False) @ group.weights for group in groups]
        return compute_fair_weights(np.array(rewards)) @ options

    def serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        rewards = self.population.serialize()
        arrays = {f"rewards.{name}": array for name, array in rewards.arrays.items()}
        arrays |= {key: getattr(self.features, name) for key, name in _AXIS_FIELDS.items()}
        settings = {"rewards": rewards.settings, "auxiliary_count": self.auxiliary_count}
        return settings, arrays | {"offers": self.policy_features}

    @classmethod
    def deserialize(cls, stored: StoredModel) -> RewardModel:
        arrays, auxiliary_count = stored.arrays, int(stored.settings.get("auxiliary_count", 0))
        population = Population.deserialize(
            StoredModel("population", stored.settings["rewards"], stored.select_arrays("rewards."))
        )
        features = SegmentFeatures(**{name: arrays[key] for key, name in _AXIS_FIELDS.items()})
        policy_count, output_count, input_count = arrays["layers"].shape
        actual = (*arrays["offers"].shape, *(len(arrays[key]) for key in _AXIS_FIELDS))
        product_count = features.context_axes.shape[1] * output_count
        if actual != (expected := (policy_count, features.feature_count, input_count, input_count, product_count)):
            raise ValueError(f"its reward features have the dimensions {actual}, not {expected}")
        if not 0 <= auxiliary_count < policy_count:
            raise ValueError(f"its auxiliary_count is {auxiliary_count}, with {policy_count} policies")
        return cls(population, features, arrays["offers"], auxiliary_count)


def _compute_lower_bounds(group: Population, policies: Features) -> np.ndarray:
    """For each policy, the lower bound on the group's mean gain, in logits.

    The interval is taken on the probability scale. Consistent answers leave a large gain's size uncertain, so a
    symmetric interval in logits could include 0 although no draw is near it.
    """
    draws = group.mean_draws or group.members
    probabilities = expit(draws.compute_rewards(policies, adds_item_prior=False))
    errors = np.sqrt(draws.compute_covariance(probabilities, probabilities))
    return logit((probabilities @ draws.weights - _GROUP_Z * errors).clip(0, 1))


class _IdentityMembers(Members):
    """Member i's reward is column i of the features."""

    def compute_rewards(self, features: Features, *, adds_item_prior: bool = True) -> np.ndarray:
        return features.dense[:]


@dataclass(frozen=True, eq=False)
class LogProbabilityModel:
    """As in the paper. Each member is a policy, and its reward for a segment is `beta` times its log-probability."""

    population: Population
    beta: float

    @classmethod
    def from_layers(
        cls, layers: np.ndarray, weights: np.ndarray, method: str, beta: float, max_dimension: int = 128
    ) -> LogProbabilityModel:
        """Camps are clusters of up to `max_dimension` of each layer's parameters."""
        member_count, parameters = len(layers), layers.reshape(len(layers), -1)
        recipe = Recipe(member_count, scaling=Scaling(np.zeros(member_count), np.ones(member_count)))
        members = _IdentityMembers(np.zeros((member_count, 0), np.float32), None, weights)
        embedding = parameters[:, subsample_indices(parameters.shape[1], max_dimension)]
        return cls(Population(recipe, members, method, Clustering.from_points(embedding, weights)), beta)

    def encode_preferences(
        self, network: Network, preferences: SegmentPreferences, *, subtracts_clone: bool = False
    ) -> Preferences:
        """`subtracts_clone` subtracts the clone's margins, so that ties do not select the least skilled member."""
        steps = network.encode_steps(preferences, summed=self.population.method == "paper")
        layers = np.concatenate([network.clone_layer[None], network.layers])
        margins = self.beta * steps.compute_margins(layers, np.arange(steps.comparison_count))
        margins = margins[:, 1:] - subtracts_clone * margins[:, :1]
        return preferences.with_features(np.concatenate([margins, np.zeros_like(margins)]))

    def compute_shares(self) -> np.ndarray:
        return self.population.weights

    def serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"method": self.population.method, "beta": self.beta}, {"weights": self.population.weights}

    @classmethod
    def deserialize(cls, stored: StoredModel) -> LogProbabilityModel:
        layers, weights = stored.arrays["layers"], stored.arrays["weights"]
        if weights.shape != layers.shape[:1] or weights.min() < 0 or abs(weights.sum() - 1) > 1e-8:
            raise ValueError(f"its weights are not a probability distribution over {len(layers)} policies")
        return cls.from_layers(layers, weights, str(stored.settings["method"]), float(stored.settings["beta"]))
