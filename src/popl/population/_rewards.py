"""Weighted reward functions: their scores, predictions, effects, personalization and serialization."""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from popl.evolution import select_top_members
from popl.features import (
    Features,
    Recipe,
    add_item_names,
    merge_connected_sets,
    warn_if_extrapolating,
    warn_if_unconnected,
)
from popl.kernels import limit_blas_threads
from popl.population._answers import Answers, encode_compared_items, encode_named_people
from popl.population._clustering import Clustering
from popl.population._covariates import Covariates
from popl.population._effects import Contrasts, create_effects_table
from popl.population._fairness import FairScorer, RewardNormalization, check_scoring
from popl.population._members import Members
from popl.population._person_sample import PersonSample
from popl.population._personalization import Personalizer, create_personal_members
from popl.population._posterior import Posterior
from popl.population._serialization import deserialize_fields, serialize_fields
from popl.preferences import OUTSIDE, Items, Preferences
from popl.support import InputError, PathLike, require_count
from popl.support.model_file import StoredModel, write_model

_log = logging.getLogger(__name__)

MAX_GROUP_COUNT = 50
_GROUP_MEMBER_COUNT = 4000
_DIAGNOSTICS_SCHEMA = pl.Schema({"quantity": pl.String, "r_hat": pl.Float64, "ess": pl.Float64})


@dataclass(frozen=True, eq=False, repr=False)
class WeightedRewards:
    """The part of a `Population` that needs no camps, people or questions."""

    recipe: Recipe
    members: Members
    method: str
    clustering: Clustering
    normalization: RewardNormalization | None = None  # unless it is measured on the recipe's reference items
    posterior: Posterior | None = None  # of a whole crowd
    mean_draws: Members | None = None  # of a crowd or a camp
    diagnostic_rows: tuple[tuple[str, float, float], ...] = ()
    answered: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # pairs' fingerprints, not winners
    training_summary: tuple[int, float] | None = None  # `summarize_answers` of the training data
    stored_fingerprint: str | None = None  # of a migrated file, whose members were converted
    sample_group: Callable[[], PersonSample] | None = None  # of a camp, from its crowd's posterior. It is not stored

    def __repr__(self) -> str:
        return f"Population({len(self.members):,} members by {self.method}, on {self.recipe.describe()})"

    @property
    def diagnostics(self) -> pl.DataFrame:
        """Each reported `quantity`, with its rank-normalized split `r_hat` and its bulk effective sample size, `ess`.

        Only a crowd from the default method has rows.
        """
        return pl.DataFrame(self.diagnostic_rows, _DIAGNOSTICS_SCHEMA, orient="row")

    @property
    def fingerprint(self) -> str:
        """A hash of the members, which identifies the population."""
        content = self.members.scores.tobytes() + self.members.weights.tobytes()
        return self.stored_fingerprint or hashlib.sha256(content).hexdigest()[:12]

    @property
    def weights(self) -> np.ndarray:
        """Each member's share of the population; they sum to 1."""
        return self.members.weights.copy()

    def rewards(self, items: Any, *, prompts: Any = None) -> np.ndarray:
        """Every member's reward for every item.

        Args:
            items: Of the same type as the training items: an array, a table or its path, ids, or texts.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            An (items, members) array, in logits.
        """
        features = self.recipe.encode(self._read_items(items, prompts))
        origin_rewards = self.members.compute_rewards(self.recipe.origin, adds_item_prior=False)
        return features.penalize(self.members.compute_rewards(features) - origin_rewards)

    def score(self, items: Any, by: str = "mean", *, quantile: float = 0.1, prompts: Any = None) -> np.ndarray:
        """Score each item by the mean or a low quantile of the rewards.

        Args:
            items: Of the same type as the training items: an array, a table or its path, ids, or texts.
            by: "mean" is the members' mean reward. "fair" is their low quantile, which protects only groups whose share
                is over `quantile`.
            quantile: The quantile of people's rewards that defines the fair score.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            An array in the items' order, in logits.
        """
        check_scoring(by, quantile)
        items = self._read_items(items, prompts)
        features = self.recipe.encode(items)
        warn_if_unconnected(self.recipe, items)
        return (
            self.compute_mean_scores(features) if by == "mean" else self.compute_fair_scores(items, features, quantile)
        )

    def compute_mean_scores(self, features: Features) -> np.ndarray:
        rewards, origin_reward = map(self.members.compute_mean_rewards, (features, self.recipe.origin))
        return features.penalize(np.subtract(rewards, origin_reward, dtype=float))

    def compute_fair_scores(self, items: Items, features: Features, quantile: float) -> np.ndarray:
        baselines = None if self.recipe.outside else self.recipe.encode_prompt_baselines(items)
        return self.fair_scorer.compute_scores(features, quantile, baselines)

    @cached_property
    def fair_scorer(self) -> FairScorer:
        return FairScorer.from_members(self.members, self.recipe, self.normalization)

    def count_answers(self, features: Features) -> np.ndarray | None:
        """The (default groups, items) numbers of training answers, or None if items have no per-item weights."""
        if (counts := self.clustering.answer_counts) is None:
            return None
        stop = features.indicators.shape[1] - self.recipe.outside
        return counts @ features.indicators[:, stop - len(self.recipe.offsets) : stop].T

    def approval(self, items: Any, *, prompts: Any = None) -> np.ndarray:
        """The probability of a yes. The model must have seen yes/no or "none of these" answers.

        Args:
            items: Of the same type as the training items: an array, a table or its path, ids, or texts.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            A probability for each item.
        """
        self.recipe.require_outside("approval")
        return self.compute_approvals(self.recipe.encode(self._read_items(items, prompts)))

    def compute_approvals(self, features: Features) -> np.ndarray:
        indices = np.arange(len(features))
        return self.members.compute_win_probabilities(features.with_outside, indices, np.full_like(indices, OUTSIDE))

    def effects(
        self,
        per: str | None = None,
        *,
        by: str | None = None,
        base: Mapping[str, Any] | None = None,
        like: WeightedRewards | None = None,
    ) -> pl.DataFrame:
        """Each attribute's part-worth.

        Args:
            per: A number's name, such as price, to give the figures in its units: the willingness to pay.
            by: "camp" or one of the fit's `covariates`, to give each group's rows, after a column of that name.
            base: The reference level of each attribute, as in {"brand": "Sony"}.
            like: A crowd whose rows the table should have. A camp has its crowd's rows without it.

        Returns:
            `attribute`, `level`, `effect`, `low`, `high`, `spread`, `importance`, `spread_low` and `spread_high`.
            `effect` is in logits, for one unit of a number or for a level against the base level. That is the first in
            natural order or, for a one-hot set, the average. A curved number has a row for each of a few values.
            `low` and `high` are a 95% interval for the crowd's mean. `spread` is the standard deviation between people,
            with its own interval. `importance` is the attribute's share of a person's ranges, averaged over people.
        """
        contrasts = Contrasts.from_recipe(self.recipe, base) if base else (like or self).contrasts
        return self._tabulate_by(
            by,
            lambda group: create_effects_table(
                contrasts, self.recipe, group.members, group.mean_draws, per, group.person_sample
            ),
        )

    def _tabulate_by(self, by: str | None, create_table: Callable[[Self], pl.DataFrame]) -> pl.DataFrame:
        """This population's table or, with `by`, each subgroup's after a column of that name."""
        if by is None:
            return create_table(self)
        tables = {name: create_table(group) for name, group in self._split_by(by).items()}
        return pl.concat(
            table.select(pl.lit(name).alias("group" if by in table.columns else by), pl.all())
            for name, table in tables.items()
        )

    def _split_by(self, by: str) -> dict[str, Self]:
        """For each level of the covariate `by`, its people. Their `clustering` is not valid."""
        groups = {}
        for level, covariates in self.covariates.split_by(by).items():
            assert self.posterior is not None
            mean_draws = (posterior := replace(self.posterior, covariates=covariates)).compute_mean_draws()
            members = posterior.sample_members(_GROUP_MEMBER_COUNT, np.random.default_rng(0), mean_draws.mean_head)
            groups[level] = replace(self, members=members, posterior=posterior, mean_draws=mean_draws)
        return groups

    @cached_property
    def person_sample(self) -> PersonSample:
        if self.posterior:
            return PersonSample.from_posterior(self.posterior)
        return self.sample_group() if self.sample_group else PersonSample.from_members(self.members)

    @cached_property
    def contrasts(self) -> Contrasts:
        return Contrasts.from_recipe(self.recipe)

    @property
    def covariates(self) -> Covariates:
        return self.posterior.covariates if self.posterior else Covariates()

    def select_group(
        self, responsibilities: np.ndarray, mean_draws: Members | None, sample_group: Callable[[], PersonSample] | None
    ) -> Self:
        """The group that has each member with these probabilities. It has no camps, and `careless_probability` is 0."""
        prior = (self.members.new_person_weights + 1e-300) * responsibilities + 1e-305
        members = self.members.with_weights((self.members.weights + 1e-300) * responsibilities + 1e-305)
        members = replace(members, careless_probability=0.0, prior_weights=prior / prior.sum())
        clustering = Clustering(self.clustering.select_members(self.clustering.embedding), members.weights)
        return replace(
            self.with_members(members), clustering=clustering, mean_draws=mean_draws, sample_group=sample_group
        )

    def with_members(self, members: Members, parent_indices: np.ndarray | None = None) -> Self:
        """A person or a group. `parent_indices` index each new member's parent, if the members are resampled."""
        clustering = self.clustering
        if parent_indices is not None:
            indices = clustering.select_members(np.arange(len(clustering.weights)))[parent_indices]
            clustering = replace(clustering, member_indices=indices)
        return replace(
            self,
            members=members,
            clustering=clustering,
            posterior=None,
            mean_draws=None,
            diagnostic_rows=(),
            stored_fingerprint=None,
            sample_group=None,
        )

    def predict(self, prefs: Preferences, *, features: Features | None = None) -> np.ndarray:
        """Predict comparisons from their two items alone.

        Args:
            prefs: The comparisons.
            features: The result of `recipe.encode` for their items, if it is already computed.

        Returns:
            For each, the probability that `chosen` wins.
        """
        prefs, features = encode_compared_items(self.recipe, prefs, features)
        return self.members.compute_win_probabilities(features, prefs.chosen, prefs.rejected)

    def summarize_answers(self, prefs: Preferences, *, features: Features | None = None) -> tuple[int, float]:
        """The row count and the mean tanh of the mean reward's margins: a checksum of `prefs` that ignores order."""
        prefs, features = encode_compared_items(self.recipe, prefs.without_holdouts(), features)
        rewards = features.compute_rewards(self.members.mean_head[None])[:, 0].astype(float)
        return len(prefs), float(np.mean(np.tanh(rewards[prefs.chosen] - rewards[prefs.rejected]) * ~prefs.tie))

    def personalize(self, answers: Preferences, *, features: Features | None = None) -> Self:
        """Condition the population on one person's answers.

        Args:
            answers: Comparisons or votes. All rows are attributed to that person.
            features: The result of `recipe.encode` for their items, if it is already computed.

        Returns:
            Their population, which can be personalized again with further answers.
        """
        answers, features = encode_compared_items(self.recipe, answers, features)
        if not len(answers):
            return replace(self)
        if answers.people > 1:
            _log.warning(f"{answers.reading.source} names {answers.people:,} annotators; all are taken as one person.")
        if self.method == "bradley-terry":
            _log.warning("A bradley-terry model is one reward for everybody, so answers do not change it.")
        person, choices = self, answers.to_choices()
        if choices.person_count:
            codes = self.covariates.encode_people(answers, choices.annotators[:1])
            effects = self.members.position_effects
            person = self.learn_person(
                Answers.from_preferences(answers, features, choices.as_one_person(), effects, codes)
            )
        fingerprints = features.take(np.append(answers.chosen, answers.rejected)).compute_fingerprints()
        pairs = fingerprints.reshape(2, -1).sum(axis=0)
        return replace(
            person, recipe=merge_connected_sets(self.recipe, answers), answered=np.union1d(self.answered, pairs)
        )

    @property
    def personalizer(self) -> Personalizer:
        return Personalizer(self.members, self.posterior)

    def learn_person(self, answers: Answers) -> Self:
        """The population of the one person in `answers`."""
        with limit_blas_threads():
            person = self.personalizer.infer_posteriors(answers)
            return self.with_members(*create_personal_members(self.members, person, self.recipe.constraints))

    def encode_people(self, prefs: Preferences) -> tuple[pl.Series, Answers, Preferences]:
        return encode_named_people(self.recipe, prefs, self.members.position_effects, self.covariates)

    def with_names(self, names: list[str]) -> Self:
        """A population fitted on names alone, with more `names`. Their weights are draws from the prior."""
        index, count, posterior = self.recipe.width - self.recipe.outside, len(names), self.posterior
        source = posterior or self.members
        loadings = source.loadings and source.loadings.insert_items(index, count)
        if posterior and loadings:
            correction = np.insert(posterior.mean_correction, [index] * count, 0)
            heads = np.insert(posterior.residual_heads, [index] * count, 0, axis=1)
            posterior = replace(posterior, loadings=loadings, mean_correction=correction, residual_heads=heads)
        members = self.members.insert_features(index, count, loadings)
        mean_draws = self.mean_draws and self.mean_draws.insert_features(index, count, loadings)
        if members.residual_prior and not members.loadings:
            members = _sample_new_weights(members, index, count)
            mean_draws = mean_draws and _sample_new_weights(mean_draws, index, count)
        counts = self.clustering.answer_counts
        return replace(
            self,
            recipe=add_item_names(self.recipe, names),
            members=members,
            clustering=replace(
                self.clustering, answer_counts=counts if counts is None else np.pad(counts, ((0, 0), (0, count)))
            ),
            posterior=posterior,
            mean_draws=mean_draws,
            sample_group=None,
        )

    def cater(self, answers: Preferences, *, best: int = 1) -> Self:
        """The paper's catering. `personalize` predicts better.

        Args:
            answers: One person's comparisons.
            best: The number of members to keep.

        Returns:
            The members that pass most of the answers.
        """
        require_count("best", best)
        answers, features = encode_compared_items(self.recipe, answers)
        decided_rows = np.flatnonzero(~answers.tie & answers.informative)
        if not len(decided_rows):
            return replace(self)
        margins = self.members.compute_margins(features, answers.chosen[decided_rows], answers.rejected[decided_rows])
        weights = np.zeros(len(self.members))
        weights[select_top_members(margins, answers.weight[decided_rows], best)] = 1
        return self.with_members(replace(self.members.with_weights(weights), careless_probability=0.0))

    def novelty(self, items: Any, *, prompts: Any = None) -> np.ndarray:
        """The distance of each text from the training texts.

        Args:
            items: Texts.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            A relative distance for each text: about 1 within the training distribution, and greater outside it.
        """
        if self.recipe.centroids is None:
            raise InputError("novelty needs a model that was fitted on texts.")
        return self.recipe.centroids.compute_novelty(self.recipe.encode(items, prompts=prompts).dense[:])

    def mean_head(self) -> np.ndarray:
        """The mean reward as the weights of a linear layer.

        Returns:
            Its weights on the dense features in natural units: an array's columns or the numbers, their curves and
            interactions, and then a text's features. Categories and item weights are left out.
        """
        factor = self.recipe.scaling.factor
        return self.members.mean_head[: len(factor)] * factor

    def heads(self) -> np.ndarray:
        """Each member's reward as the weights of a linear layer.

        Returns:
            A (members, features) array, with the columns of `mean_head`.
        """
        factor = self.recipe.scaling.factor
        return self.members.get_heads(np.arange(len(self.members)))[:, : len(factor)] * factor

    def save(self, path: PathLike) -> None:
        """Write one file that `popl.load` opens. It holds no annotator ids, answers or training texts.

        Args:
            path: The file to write. A tuned encoder goes into a directory beside it.
        """
        write_model(path, self.prepare_file(path))

    def prepare_file(self, path: PathLike) -> StoredModel:
        """Copy a tuned encoder next to `path`, and return what to write there."""
        if self.recipe.encoder:
            self.recipe.encoder.save_tuned_weights(path)
        return self.serialize()

    def serialize(self) -> StoredModel:
        return serialize_fields(self)

    @classmethod
    def deserialize(cls, stored: StoredModel, **encoder_options: Any) -> Self:
        return cls(**deserialize_fields(stored, **encoder_options))

    def _read_items(self, items: Any, prompts: Any) -> Items:
        items = self.recipe.read_items(items, prompts=prompts)
        warn_if_extrapolating(self.recipe, items)
        return items


def _sample_new_weights(members: Members, index: int, count: int, sample_size: int = 64) -> Members:
    """Sample the `count` item weights from `index` on, with mean 0 and the variance of the earlier items' weights.

    This replaces the item prior of `Loadings`, which the members of a migrated file lack.
    """
    rng = np.random.default_rng(index)
    heads = members.sample_heads(sample_size, rng)
    weights = rng.standard_normal((len(members), count)) * heads[:, :index].var(axis=1).mean() ** 0.5
    return members.add_heads(weights - members.weights @ weights, np.eye(count, heads.shape[1], index))
