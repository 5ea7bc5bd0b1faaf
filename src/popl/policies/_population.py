"""Policies as last layers on one frozen trunk, with their mixture weights."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtrit

from popl.policies._actions import Aggregation, DiscreteActions, compute_softmax, deserialize_actions
from popl.policies._fairness import DEFAULT_QUANTILE
from popl.policies._gating import Gate
from popl.policies._preference_models import LogProbabilityModel, RewardModel
from popl.policies._preferences import SegmentPreferences
from popl.policies._segments import Segment, rollouts, to_numeric_array
from popl.policies._steps import Network, compute_outputs
from popl.policies._trunks import Trunk
from popl.population import Camps, Population, check_scoring
from popl.support import InputError, PathLike, require_count
from popl.support.model_file import StoredModel, write_model

_log = logging.getLogger(__name__)
_TRUNK_PREFIX = "trunk."
_DEFAULT_TEMPERATURE = 0.5  # below 1, because the policies model demonstrations of mixed skill
_DEFAULT_CLONE_SHARE = 0.25  # without it, the per-step rule selects a no-op where every action has a low quantile


@dataclass(frozen=True, eq=False)
class PolicyCamp:
    name: str
    share: float
    population: PolicyPopulation


class PolicyCamps(list[PolicyCamp]):
    """The camps in descending order of `share`, with the reward population's `verdict` and `summary`."""

    def __init__(self, policies: PolicyPopulation, camps: Camps) -> None:
        super().__init__(PolicyCamp(camp.name, camp.share, policies._with_rewards(camp.population)) for camp in camps)
        self._policies, self._camps, self.verdict, self.summary = policies, camps, camps.verdict, camps.summary

    def sides(self) -> PolicyCamps:
        """The two ends of a spread, as in `Camps.sides`. If the verdict is not "spread", the camps."""
        return PolicyCamps(self._policies, self._camps.sides())


@dataclass(frozen=True, eq=False)
class PolicyPopulation(Network):
    """A weighted set of policies for a crowd, a camp or one person. Created by `clone` and `fit_policies`."""

    preference_model: RewardModel | LogProbabilityModel
    demonstrations: list[Segment] = field(default_factory=list)  # set by `clone`; never saved
    gate: Gate | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def __repr__(self) -> str:
        return f"PolicyPopulation({len(self):,} members, {self.method}, {self.actions.space})"

    @property
    def method(self) -> str:
        return self._rewards.method

    @property
    def weights(self) -> np.ndarray:
        """Each member's share of the population; they sum to 1."""
        return self._rewards.weights

    @property
    def diagnostics(self) -> pl.DataFrame:
        """As `Population.diagnostics`, for the reward model that selects the policies."""
        return self._rewards.diagnostics

    @cached_property
    def shares(self) -> np.ndarray:
        """The share of the population that follows each of `layers`. By default the first is the clone."""
        return self.preference_model.compute_shares()

    def with_members(self, layers: np.ndarray, weights: np.ndarray, method: str, beta: float) -> PolicyPopulation:
        """Replace the last layers. Each scores a segment by `beta` times its log-probability."""
        model = LogProbabilityModel.from_layers(layers, weights, method, beta)
        return replace(self, layers=layers, preference_model=model, gate=None)

    def policy(
        self,
        *,
        by: str = "mean",
        quantile: float = DEFAULT_QUANTILE,
        temperature: float = _DEFAULT_TEMPERATURE,
        clone_share: float | None = None,
        deterministic: bool | None = None,
        seed: int = 0,
    ) -> Policy:
        """Create a callable policy. It has no episode state, so it needs no reset.

        Args:
            by: "mean" mixes the policies by their `shares`. "fair" follows a compromise if the demonstrations contain
                one, and otherwise mixes the groups' behaviours with equal weights.
            quantile: For "fair", the minimum fraction of people in a protected group.
            temperature: Values below 1 sharpen each policy's action distribution.
            clone_share: For "fair", a number selects the paper's per-step rule (section 6.2), and is the clone's weight
                in each policy. Populations without a gate, such as the other methods', use that rule with 0.25.
            deterministic: Take the most probable action instead of sampling. The default is true only under the
                per-step rule.
            seed: Seeds the sampling of actions.

        Returns:
            A function from an observation, or a batch of them, to an action.
        """
        require_count("seed", seed, minimum=0)
        aggregation = self._create_aggregation(by, quantile, temperature, clone_share)
        is_unconfirmed_crowd = self._rewards.posterior and self._rewards.clustering.verdict == "unconfirmed"
        if by == "fair" and is_unconfirmed_crowd and aggregation.weights[0] < 0.5:  # the clone favours no group
            _log.warning(
                'The comparisons confirm no camps, so by="fair" may serve only a majority. See camps().summary.'
            )
        if deterministic is None:
            deterministic = aggregation.quantile is not None
        return Policy(self, aggregation, deterministic, np.random.default_rng(seed))

    def probabilities(
        self,
        observations: Any,
        *,
        by: str = "mean",
        quantile: float = DEFAULT_QUANTILE,
        temperature: float = _DEFAULT_TEMPERATURE,
        clone_share: float | None = None,
    ) -> np.ndarray:
        """Compute the probability of each discrete action.

        Args:
            observations: One observation, or a batch.
            by: As in `policy`.
            quantile: As in `policy`.
            temperature: As in `policy`.
            clone_share: As in `policy`.

        Returns:
            The probabilities or, under the per-step rule, their quantiles normalized to sum to 1.
        """
        if not isinstance(self.actions, DiscreteActions):
            raise InputError(f"probabilities() needs a Discrete action space, not {self.actions.space}. Use policy().")
        batch, is_single = self._validate_observations(observations)
        aggregation = self._create_aggregation(by, quantile, temperature, clone_share)
        probabilities = self.actions.aggregate_probabilities(*self._run_network(batch, aggregation))
        return probabilities[0] if is_single else probabilities

    def margins(self, preferences: SegmentPreferences) -> np.ndarray:
        """Compute each member's reward difference for comparisons.

        Args:
            preferences: The comparisons.

        Returns:
            The (comparisons, members) log-odds that the chosen segment wins.
        """
        segments = self.preference_model.encode_preferences(self, preferences).items
        return np.subtract(*np.split(self._rewards.rewards(segments), 2))

    def predict(self, preferences: SegmentPreferences) -> np.ndarray:
        """Predict comparisons.

        Args:
            preferences: The comparisons.

        Returns:
            For each, the probability that the chosen segment wins.
        """
        return self._rewards.predict(self.preference_model.encode_preferences(self, preferences))

    def personalize(self, answers: SegmentPreferences) -> PolicyPopulation:
        """Infer one person's reward, which selects their policy.

        Args:
            answers: All are attributed to that person.

        Returns:
            That person's `PolicyPopulation`, which can be personalized again with further answers.
        """
        comparisons = self.preference_model.encode_preferences(self, answers, subtracts_clone=True)
        return self._with_rewards(self._rewards.personalize(comparisons))

    def cater(self, answers: SegmentPreferences, *, best: int = 10) -> PolicyPopulation:
        """Select members for one person by the paper's catering.

        Args:
            answers: That person's comparisons.
            best: The number of members to keep.

        Returns:
            The members that agree with the most answers.
        """
        comparisons = self.preference_model.encode_preferences(self, answers)
        return self._with_rewards(self._rewards.cater(comparisons, best=best))

    def camps(self, count: int | None = None) -> PolicyCamps:
        """Cluster the people by their preferences.

        Args:
            count: The number of groups. The default is the number of camps that the fit found.

        Returns:
            A list of camps, each with its `name`, `share` and `population`. It has a `verdict`, a `summary` and
            `sides()`, as `Camps` does.
        """
        return PolicyCamps(self, self._rewards.camps(count))

    def compare(self, env: Any, *, episodes: int = 20, seed: int = 0) -> pl.DataFrame:
        """Roll out the clone, the mean and the fair policy, and each camp's, from the same initial states.

        Args:
            env: A Gymnasium environment whose episodes end.
            episodes: The number of episodes for each policy.
            seed: Seeds the resets and the policies.

        Returns:
            Each `policy`, its mean `steps` and `return`, and its `gain` in return over the clone, with a 95% interval
            from `low` to `high`. `preferred` is the predicted probability that its own people prefer its episode to the
            clone's.
        """
        require_count("episodes", episodes, minimum=2)
        cloned, camps = self.with_members(self.clone_layer[None], np.ones(1), "cloning", 1), self.camps()
        policies = {"clone": cloned.policy(seed=seed)} | {by: self.policy(by=by, seed=seed) for by in ("mean", "fair")}
        policies |= {camp.name: camp.population.policy(seed=seed) for camp in camps if len(camps) > 1}
        rows, reference = [], None
        for name, policy in policies.items():  # all use the same reset seeds, so the interval is a paired t interval
            segments = [rollouts(env, policy, episodes=1, seed=seed + index)[0] for index in range(episodes)]
            returns = np.array([np.sum(segment.rewards) for segment in segments])  # type: ignore[arg-type]
            clone_segments, clone_returns = reference = reference or (segments, returns)
            gain = (gains := returns - clone_returns).mean()
            half_width = stdtrit(episodes - 1, 0.975) * gains.std(ddof=1) / episodes**0.5
            preferred = policy.population.predict(SegmentPreferences.from_pairs(segments, clone_segments)).mean()
            step_count = np.mean(list(map(len, segments)))
            rows.append((name, step_count, returns.mean(), gain, gain - half_width, gain + half_width, preferred))
        return pl.DataFrame(rows, ["policy", "steps", "return", "gain", "low", "high", "preferred"], orient="row")

    def save(self, path: PathLike) -> None:
        """Write one file that `popl.load` opens. It holds the trunk's weights, and no code, segments or answers.

        Args:
            path: The file to write.
        """
        write_model(path, self.serialize())

    def serialize(self) -> StoredModel:
        (trunk_settings, trunk_arrays), (settings, arrays) = self.trunk.serialize(), self.preference_model.serialize()
        settings |= {"trunk": trunk_settings, "actions": self.actions.serialize()}
        arrays |= {_TRUNK_PREFIX + name: array for name, array in trunk_arrays.items()}
        if self.gate is not None:
            arrays |= {"gate": self.gate.layer, "clone_weights": self.gate.clone_weights}
        return StoredModel("policies", settings, arrays | {"origin": self.clone_layer, "layers": self.layers})

    @classmethod
    def deserialize(cls, stored: StoredModel, *, trunk: Any = None) -> PolicyPopulation:
        """If the policies were built on a custom trunk, `trunk` is a module with the same architecture."""
        settings, clone_layer, layers = stored.settings, stored.arrays["origin"], stored.arrays["layers"]
        actions, gate = deserialize_actions(settings["actions"]), None
        if not layers.shape[1:] == clone_layer.shape == (actions.output_count, clone_layer.shape[1]):
            raise ValueError(f"its last layers have the shape {layers.shape}, for the actions {actions.space}")
        if "gate" in stored.arrays:
            gate = Gate(stored.arrays["gate"], stored.arrays["clone_weights"])
            if gate.layer.shape != layers[:, 0].shape or gate.clone_weights.shape != layers.shape[:1]:
                raise ValueError(f"its gate does not match last layers of the shape {layers.shape}")
        model = (RewardModel if "rewards" in settings else LogProbabilityModel).deserialize(stored)
        trunk = Trunk.deserialize(settings["trunk"], stored.select_arrays(_TRUNK_PREFIX), trunk)
        return cls(trunk, actions, clone_layer, layers, model, gate=gate)

    @property
    def _rewards(self) -> Population:
        return self.preference_model.population

    def _with_rewards(self, population: Population) -> PolicyPopulation:
        """Substitute the rewards of one person or camp.

        Discrete actions then use no gate: the policies have one objective, so averaging them cancels their errors.
        """
        gate = None if isinstance(self.actions, DiscreteActions) else self.gate
        return replace(self, preference_model=replace(self.preference_model, population=population), gate=gate)

    def _create_aggregation(
        self, by: str, quantile: float, temperature: float, clone_share: float | None
    ) -> Aggregation:
        check_scoring(by, quantile)
        if not 0 < temperature < np.inf:
            raise InputError(f"temperature must be above 0, not {temperature!r}. For no noise, use deterministic=True.")
        if clone_share is not None and not 0 <= clone_share <= 1:
            raise InputError(f"clone_share must be from 0 to 1, not {clone_share!r}.")
        if by == "mean":
            shares = self.shares
        elif clone_share is None and self.gate is not None and isinstance(self.preference_model, RewardModel):
            shares = self.preference_model.compute_fair_shares(quantile)
        else:
            clone_share = _DEFAULT_CLONE_SHARE if clone_share is None else clone_share
            return Aggregation(self.shares, temperature, quantile, clone_share)
        return Aggregation(shares, temperature, gate_layer=self.gate.add_priors(shares) if self.gate else None)

    def _validate_observations(self, observations: Any) -> tuple[np.ndarray, bool]:
        """Return `observations` as a batch, and whether it was a single observation."""
        batch, shape = to_numeric_array(observations, "The observations"), self.trunk.shape
        if is_single := batch.shape == shape:
            batch = batch[None]
        if batch.shape[1:] != shape or not batch.ndim or not len(batch):
            raise InputError(f"Expected an observation of shape {shape} or a batch of them, not {batch.shape}.")
        return batch, is_single

    def _run_network(self, batch: np.ndarray, aggregation: Aggregation) -> tuple[np.ndarray, np.ndarray, Aggregation]:
        """Return the policies' outputs, the clone's outputs, and `aggregation` with gated mixture weights."""
        features = self.trunk.compute_features(batch)
        if aggregation.gate_layer is not None:
            aggregation = aggregation._replace(weights=compute_softmax(features @ aggregation.gate_layer.T))
        return compute_outputs(self.layers, features), compute_outputs(self.clone_layer[None], features), aggregation


@dataclass(frozen=True, eq=False)
class Policy:
    """A callable from observations to actions, with the `predict` method that stable-baselines3 expects."""

    population: PolicyPopulation
    aggregation: Aggregation
    deterministic: bool
    rng: np.random.Generator

    def __call__(self, observation: Any) -> Any:
        population, rng = self.population, None if self.deterministic else self.rng
        batch, is_single = population._validate_observations(observation)
        actions = population.actions.select_actions(*population._run_network(batch, self.aggregation), rng)
        return actions[0] if is_single else actions

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool | None = None
    ) -> tuple[Any, None]:
        """`deterministic` is ignored: `evaluate_policy` sets it by default, and would then score a different policy."""
        return self(observation), None
