"""The camps of a crowd, and the tables that compare them."""

import logging
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from popl.features import Features, generate_row_slices
from popl.population._covariates import MIN_GROUP_SIZE, tabulate_profiles
from popl.population._descriptions import describe_text_effects, describe_verdict, standardize_text_effects
from popl.population._evidence import MAX_ERROR_PROBABILITY, MIN_CAMP_SHARE, is_established
from popl.population._fairness import compute_fair_draws, compute_quantiles
from popl.population._groups import (
    Approvals,
    GroupClassifier,
    GroupDraws,
    compute_approvals,
    count_votes,
    is_large_group,
)
from popl.population._preference_split import PreferenceSplit, split_preferences
from popl.population._rewards import MAX_GROUP_COUNT, WeightedRewards
from popl.preferences import UNKNOWN, Items, Preferences, read_people
from popl.support import InputError, require_count
from popl.support.arrays import subsample_indices

_log = logging.getLogger(__name__)

_MAX_BASELINE_COUNT, _QUANTILE_SAMPLE_SIZE, _VALUES_PER_ITEM = 512, 64, 2**13


@dataclass(frozen=True, eq=False)
class Camp[Crowd: WeightedRewards]:
    name: str
    share: float
    population: Crowd


class Camps[Crowd: WeightedRewards](list[Camp[Crowd]]):
    """The crowd's camps, largest first. For one person's model, a share is the probability that they are in that camp.

    `verdict` is "camps", "spread" (people differ smoothly), "one" (differences are small) or "unconfirmed".
    """

    def __init__(self, crowd: Crowd, count: int | None = None, noun: str = "camp") -> None:
        if count is not None:
            require_count("count", count, maximum=MAX_GROUP_COUNT)
        self._crowd, self._is_verdict, clustering = crowd, count is None, crowd.clustering
        self._is_default = count is None or noun == "side"
        self.verdict, self.evidence = clustering.verdict, clustering.evidence
        self._crowd_responsibilities = clustering.compute_responsibilities(count or clustering.camp_count)
        self.responsibilities = clustering.select_members(self._crowd_responsibilities)  # (members, camps)
        numbers, self._draws = clustering.get_camp_numbers(self.responsibilities.shape[1]), None
        mean_draws: list[Any] = [crowd.mean_draws if len(numbers) == 1 else None] * len(numbers)
        if crowd.posterior and crowd.recipe.reference_items:
            classifier = GroupClassifier(crowd.members, self.responsibilities, crowd.recipe.reference_items)
            self._draws = GroupDraws(crowd.posterior, classifier)
            mean_draws = self._draws.mean_draws
        for index, (number, column) in enumerate(zip(numbers, self.responsibilities.T, strict=True)):
            sample_group = partial(self._draws.sample_group, index) if self._draws else None
            population = crowd.select_group(column, mean_draws[index], sample_group)
            self.append(Camp(f"{noun} {number}", float(crowd.weights @ column), population))
        self._all_names = [camp.name for camp in self]  # including the groups that `exclude_small_groups` removes
        self._excluded_ids = pl.Series(dtype=pl.String)
        self._last_people: tuple[Preferences, pl.DataFrame] | None = None

    def sides(self) -> Camps[Crowd]:
        """The two ends of a spread. They are not separate camps.

        Returns:
            The best partition into two groups. If the verdict is not "spread", the camps.
        """
        if self.verdict == "spread":
            return Camps(self._crowd, 2, "side")
        return self if self._is_verdict else Camps(self._crowd)

    def exclude_small_groups(self, prefs: Preferences) -> Camps[Crowd]:
        """The groups that are large enough to publish, by the report's rule of five people.

        Args:
            prefs: The answers that the tables will be computed from. Without annotator ids, nothing is excluded.

        Returns:
            Those groups. Their vote counts omit careless people and the members of small camps, whatever the `count`.
        """
        if not prefs.people:
            return self
        people = (camps := copy(self._get_default_groups()))._infer_people(prefs)
        members = _select_large_groups(people)
        if len(camps) != self._crowd.clustering.default_group_count:
            default_members = _select_large_groups(Camps(self._crowd).sides()._infer_people(prefs))
            if len(default_members):
                members = _select_large_groups(people.join(default_members, "annotator", "semi"))
        if members.is_empty():
            raise InputError(
                f"No group has {MIN_GROUP_SIZE} attentive people, so the table would disclose their votes. Use a "
                "lower --count, or add --private for a table that is not for publication."
            )
        camps[:] = [camp for camp in camps if camp.name in members["camp"]]
        camps._excluded_ids = people.join(members, "annotator", "anti")["annotator"]
        if len(camps._excluded_ids) or len(camps) < len(camps._all_names):
            _log.warning(
                f"The counts leave out {len(camps._excluded_ids):,} of {len(people):,} people, who seem careless or "
                f"are in a group of under {MIN_GROUP_SIZE}. The table ignores such a group; --private includes it."
            )
        return camps

    @property
    def summary(self) -> str:
        """The verdict as a sentence."""
        clustering = self._crowd.clustering
        responsibilities = clustering.select_members(clustering.compute_responsibilities(clustering.camp_count))
        return describe_verdict(clustering, self._crowd.method, self._crowd.weights @ responsibilities)

    def effects(self, per: str | None = None, *, base: Mapping[str, Any] | None = None) -> pl.DataFrame:
        """Each camp's part-worths.

        Args:
            per: A number's name, such as price, to give the figures in its units: the willingness to pay.
            base: As for `Population.effects`.

        Returns:
            `camp`, and the columns of `Population.effects`.
        """
        return pl.concat(
            camp.population.effects(per, base=base).select(pl.lit(camp.name).alias("camp"), pl.all()) for camp in self
        )

    def profile(self, prefs: Preferences, about: Any = None) -> pl.DataFrame:
        """Cross-tabulate the camps with profile columns.

        Args:
            prefs: The people's answers, with the columns that were read as `group` or `profile`.
            about: Instead of those columns, a table or its path with a row for each annotator's id.

        Returns:
            For each `value` of each `column`: the number of `people`, and its count and share in each camp.
        """
        people = self.membership(prefs).filter(pl.col("careless") <= 0.5).select("annotator", "camp")
        return tabulate_profiles(
            people, prefs.get_profiles() if about is None else read_people(about), [camp.name for camp in self]
        )

    def attributes(self) -> pl.DataFrame:
        """Each camp's standardized coefficient for each attribute.

        Returns:
            A row for each attribute, by descending `gap`. In logits: for one standard deviation of a number, or
            for a category's level over its average level. Named text features also have each camp's 95% interval,
            from `low` to `high`.
        """
        recipe = self._crowd.recipe
        columns = recipe.get_named_columns()
        heads = np.array([camp.population.members.mean_head for camp in self])
        for name, levels in recipe.attributes.categories.items():
            indices = [columns[f"{name} = {level}"] for level in levels]
            heads[:, indices] -= heads[:, indices].mean(axis=1, keepdims=True)
        coefficients = heads[:, list(columns.values())]
        table = self._create_table(
            {"attribute": pl.Series(list(columns), dtype=pl.String)}, coefficients, gap=np.ptp(coefficients, axis=0)
        )
        if recipe.text_features:
            table = pl.concat([table, self._tabulate_text_effects()], how="diagonal_relaxed")
        return table.sort("gap", descending=True, maintain_order=True)

    def describe_styles(self) -> dict[str, str]:
        """Each camp's established preferences among the style and rubric features.

        Returns:
            By camp name, up to three phrases such as "longer, more formal". Empty where no effect is established.
        """
        recipe = self._crowd.recipe
        return {camp.name: ", ".join(describe_text_effects(camp.population.effects(), recipe)) for camp in self}

    def comparisons(self, data: Any, *, count: int = 10, prompts: Any = None) -> pl.DataFrame:
        """The pairs of items on which the camps disagree most.

        Args:
            data: Preferences, to choose among the pairs that were compared, or items, among all their pairs.
            count: The number of rows to return.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            `first`, `second`, each camp's probability of choosing the first, and the `gap` between those probabilities.
        """
        pairs = np.zeros((0, 2), int)
        if isinstance(data, Preferences):
            data = data.without_unused_items()
            pairs = np.column_stack([data.chosen, data.rejected])[~data.with_outside]
        items = self._read_items(data, prompts)
        features = self._crowd.recipe.encode(items)
        pairs = pairs if len(pairs) else self._find_contested_pairs(features)
        pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
        means = self._compute_mean_rewards(features)
        gaps = np.ptp(np.tanh((means[pairs[:, 0]] - means[pairs[:, 1]]) / 2), axis=1)
        pairs = pairs[np.argsort(-gaps, kind="stable")[: 20 * count]]
        probabilities = np.array(
            [camp.population.members.compute_win_probabilities(features, *pairs.T) for camp in self]
        )
        names = {"first": _get_labels(items, pairs[:, 0]), "second": _get_labels(items, pairs[:, 1])}
        gaps = np.ptp(probabilities, axis=0)
        table = self._create_table(names, probabilities, gap=gaps, first_row=pairs[:, 0], second_row=pairs[:, 1])
        return table.sort("gap", descending=True, maintain_order=True).head(count)

    def standings(self, items: Any, *, prompts: Any = None) -> pl.DataFrame:
        """Each item's percentile rank in each camp.

        Args:
            items: Of the same type as the training items: an array, a table or its path, ids, or texts.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            For each item and camp, the fraction of `items` that the camp ranks below it. `lowest` is the minimum.
        """
        items = self._crowd.recipe.read_items(items, prompts=prompts)
        rewards = self._compute_mean_rewards(self._crowd.recipe.encode(items)).T
        ranks = np.array([np.searchsorted(np.sort(row), row) for row in rewards]) / max(len(items) - 1, 1)
        rows = np.arange(len(items))
        return self._create_table({"item": _get_labels(items, rows)}, ranks, lowest=ranks.min(axis=0), row=rows)

    def approvals(self, data: Any, *, prompts: Any = None, strict: bool = False) -> pl.DataFrame:
        """Each camp's probability of a yes.

        Args:
            data: Items, or else Preferences, which add each camp's counts of `agree`, `disagree` and `pass`.
            prompts: One prompt for all texts, or one prompt for each text.
            strict: As for `common_ground`.

        Returns:
            For each item, each camp's probability with its 95% interval. `lowest` is the minimum of the low ends, and
            `enough_votes` says whether every camp gave enough answers on the item to support a claim. `common` says
            whether the item is common ground among these groups.
        """
        crowd, names = self._crowd, [camp.name for camp in self]
        if isinstance(data, pl.DataFrame) and {"lowest", "gap", "common", "row", *names} <= set(data.columns):
            return data  # an earlier result of this method
        crowd.recipe.require_outside("approval")
        items = self._read_items(data, prompts)
        features = crowd.recipe.encode(items)
        approvals = compute_approvals(crowd.members, self.responsibilities, self._draws, features, crowd.recipe.origin)
        approvals = Approvals(*(values[self._group_indices] for values in approvals))
        counts = self._count_votes(data) if isinstance(data, Preferences) else {}
        has_votes = bool(counts) and data.are_votes.any()
        answer_counts = counts["agree"] + counts["disagree"] if has_votes else self._get_answer_counts(features)
        is_accepted = is_established(lowest := approvals.low.min(axis=0), 0.5, answer_counts)
        parts = {"low": approvals.low, "high": approvals.high} | counts
        return self._create_table(
            items.get_name_columns(),
            approvals.probability,
            lowest=lowest,
            gap=np.ptp(approvals.probability, axis=0),
            **{f"{name} {part}": rows[index] for index, name in enumerate(names) for part, rows in parts.items()},
            enough_votes=is_established(np.ones(len(items)), 0, answer_counts),
            common=self._confirm_common_ground(is_accepted, features, crowd.recipe.origin, strict),
            row=np.arange(len(items)),
        )

    def common_ground(self, data: Any, *, prompts: Any = None, strict: bool = False) -> pl.DataFrame:
        """The items for which every camp's approval is established to be over a half. A spread uses its two sides.

        Args:
            data: Items, or else Preferences, which add each camp's counts of `agree`, `disagree` and `pass`.
            prompts: One prompt for all texts, or one prompt for each text.
            strict: Also require that nine people in ten accept the item, so that no camp of a fifth within these
                groups rejects it. This always applies while the answers are too few to show every camp.

        Returns:
            Those rows of `approvals`, by descending `lowest`. Without an outside option, the rows of `standings` that
            are established to be in every camp's upper half. Every camp must have answered on the item.
        """
        camps, recipe = self._get_default_groups(), self._crowd.recipe
        if recipe.outside:
            table = camps.approvals(data, prompts=prompts, strict=strict).filter("common")
        else:
            features = recipe.encode(items := self._read_items(data, prompts))
            table, baselines = camps.standings(items), features.take(subsample_indices(len(items), _MAX_BASELINE_COUNT))
            is_upper_half = is_established(table["lowest"], 0.5, camps._get_answer_counts(features))
            table = table.filter(camps._confirm_common_ground(is_upper_half, features, baselines, strict))
        return table.sort("lowest", descending=True, maintain_order=True)

    def dividing(self, data: Any, *, prompts: Any = None) -> pl.DataFrame:
        """The items on which two camps' approval intervals do not overlap.

        Args:
            data: Items, or else Preferences, which add each camp's counts of `agree`, `disagree` and `pass`.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            Those rows of `approvals`, by descending `gap`.
        """
        table = (camps := self._get_default_groups()).approvals(data, prompts=prompts).filter("enough_votes")
        low, high = (table.select(f"{camp.name} {end}" for camp in camps).to_numpy() for end in ("low", "high"))
        is_dividing = is_established(low.max(axis=1) - high.min(axis=1), 0)
        return table.filter(is_dividing).sort("gap", descending=True, maintain_order=True)

    def representative(self, data: Any, *, count: int = 5, prompts: Any = None) -> pl.DataFrame:
        """The items on which a camp's approval is established to be over a half and over that of the other camps.

        Args:
            data: Items, or else Preferences, which add each camp's counts of `agree`, `disagree` and `pass`.
            count: The maximum number of items for each camp.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            `camp`, the columns of `approvals`, and `lead`: the camp's low end minus the others' approval, descending.
        """
        camps, parts = self._get_default_groups(), []
        table = camps.approvals(data, prompts=prompts).filter("enough_votes")
        for camp in camps:
            others = [pl.col(other.name) * other.share for other in camps if other is not camp]
            other_share = sum(other.share for other in camps) - camp.share
            rest = pl.sum_horizontal(others) / other_share if others else pl.lit(0.0)
            part = table.select(pl.lit(camp.name).alias("camp"), pl.all(), lead=pl.col(f"{camp.name} low") - rest)
            part = part.filter(is_established(part[f"{camp.name} low"], 0.5) & is_established(part["lead"], 0))
            parts.append(part.sort("lead", descending=True, maintain_order=True).head(count))
        return pl.concat(parts)

    def membership(self, prefs: Preferences) -> pl.DataFrame:
        """Each person's posterior probability of each camp.

        Args:
            prefs: Answers with annotator ids.

        Returns:
            Each `annotator`, the most probable `camp`, the probability of each if attentive, and of being `careless`.
        """
        return self._infer_people(prefs).select("annotator", "camp", *self._all_names, "careless")

    def positions(self, prefs: Preferences) -> pl.DataFrame:
        """Each person's coordinates on a two-dimensional map.

        Args:
            prefs: Answers with annotator ids.

        Returns:
            Each `annotator`, and their `x` and `y` on the first two principal components of people's preferences.
        """
        return self._infer_people(prefs).select("annotator", "x", "y")

    def split_preferences(
        self, prefs: Preferences, *, min_probability: float = 0.5, conversational: bool = False
    ) -> PreferenceSplit:
        """Each camp's comparisons, as rows that TRL's DPOTrainer takes.

        Args:
            prefs: Comparisons of texts. Each person's rows go to their most probable camp.
            min_probability: Leave out the people whose most probable camp has a lower probability.
            conversational: Write plain prompts as user messages. Conversations always stay conversations.

        Returns:
            A `PreferenceSplit`: for each camp's name, a table of `prompt`, `chosen` and `rejected`.
        """
        return split_preferences(prefs, [camp.name for camp in self], self.membership, min_probability, conversational)

    @property
    def _group_indices(self) -> list[int]:
        """Of these groups, among the columns of `responsibilities`."""
        return [self._all_names.index(camp.name) for camp in self]

    def _infer_people(self, prefs: Preferences) -> pl.DataFrame:
        """The columns of `membership` and `positions`, and each `answer_count`. The last result is cached."""
        if (last := self._last_people) is not None and last[0] is prefs:
            return last[1]
        (annotators, answers, _), clustering = self._crowd.encode_people(prefs), self._crowd.clustering
        embedding = clustering.select_members(clustering.embedding)[:, :2][:, [0, -1]]
        values = np.hstack([self.responsibilities, embedding])
        means, careless = self._crowd.personalizer.compute_expectations(answers, values)
        people = pl.DataFrame(means, [*self._all_names, "x", "y"], orient="row").with_columns(
            annotator=annotators,
            camp=pl.Series(self._all_names).gather(means[:, :-2].argmax(axis=1)),
            careless=careless,
            answer_count=answers.choices.answer_counts,
        )
        self._last_people = prefs, people
        return people

    def _read_items(self, data: Any, prompts: Any) -> Items:
        if isinstance(data, Preferences) and prompts is not None:
            raise InputError("prompts applies to texts, but data is Preferences, which hold their prompts. Omit it.")
        return self._crowd.recipe.read_items(data.items if isinstance(data, Preferences) else data, prompts=prompts)

    def _get_default_groups(self) -> Camps[Crowd]:
        """The two sides of a spread, unless a `count` was given; otherwise these groups."""
        return self.sides() if self._is_verdict else self

    def _confirm_common_ground(
        self, is_candidate: np.ndarray, features: Features, baselines: Features, strict: bool
    ) -> np.ndarray:
        rows, is_common = np.flatnonzero(is_candidate), np.zeros(len(features), bool)
        for batch in generate_row_slices(len(rows), _VALUES_PER_ITEM):
            is_common[rows[batch]] = self._is_above_baseline(features.take(rows[batch]), baselines, strict)
        return is_common

    def _is_above_baseline(self, features: Features, baselines: Features, strict: bool) -> np.ndarray:
        """Whether the draws establish that every group prefers each item to the median of `baselines`.

        A camp that the groups lack has no posterior draws, so a quantile of all people bounds its median.
        """
        crowd, is_above = self._crowd, np.ones(len(features), bool)
        may_lack_camp = self._is_default and (self.verdict == "unconfirmed" or crowd.clustering.may_lack_camp)
        if crowd.posterior and (strict or may_lack_camp):
            people = crowd.posterior.sample_by_draw(_QUANTILE_SAMPLE_SIZE)
            scores = compute_fair_draws(people, crowd.recipe, features, MIN_CAMP_SHARE / 2, baselines)
            lower_bounds = np.quantile(scores, MAX_ERROR_PROBABILITY, axis=0)
            is_above = is_established(lower_bounds, 0, person_count=crowd.clustering.person_count or None)
        for camp in self:
            if not crowd.recipe.outside and (draws := camp.population.mean_draws):
                leads = features.penalize(draws.compute_rewards(features))
                leads -= np.median(baselines.penalize(draws.compute_rewards(baselines)), axis=0)
                is_above &= is_established(compute_quantiles(leads, MAX_ERROR_PROBABILITY, draws.weights), 0)
        return is_above

    def _tabulate_text_effects(self) -> pl.DataFrame:
        tables = {camp.name: standardize_text_effects(camp.population.effects(), self._crowd.recipe) for camp in self}
        effects = np.array([table["effect"] for table in tables.values()])
        ends = {f"{name} {end}": table[end] for name, table in tables.items() for end in ("low", "high")}
        return self._create_table(
            {"attribute": tables[self[0].name]["attribute"]}, effects, gap=np.ptp(effects, axis=0), **ends
        )

    def _count_votes(self, prefs: Preferences) -> dict[str, np.ndarray]:
        groups = np.zeros(len(prefs.annotator_ids) + 1, int)  # the last is for rows without an id
        if len(self._all_names) > 1:
            if not prefs.people:
                return {}
            people = self.membership(prefs).filter(pl.col("careless") <= 0.5)
            indices = people["camp"].replace_strict([camp.name for camp in self], range(len(self)), default=UNKNOWN)
            groups = np.append(
                prefs.annotator_ids.replace_strict(people["annotator"], indices, default=UNKNOWN), UNKNOWN
            )
        groups[:-1][prefs.annotator_ids.is_in(self._excluded_ids.implode()).to_numpy()] = UNKNOWN
        return count_votes(prefs, groups, len(self))

    def _get_answer_counts(self, features: Features) -> np.ndarray | None:
        """The (camps, items) numbers of training answers, or None where the model tells items apart by attributes only.

        The fit counted them for the default groups. Other groups get those counts in proportion to their overlap.
        """
        clustering = self._crowd.clustering
        if (counts := self._crowd.count_answers(features)) is None:
            return None
        default = clustering.compute_responsibilities(len(counts)).T * clustering.weights
        fractions = default @ self._crowd_responsibilities / default.sum(axis=1, keepdims=True)
        return (fractions.T @ counts).round(6)[self._group_indices]

    def _compute_mean_rewards(self, features: Features) -> np.ndarray:
        return features.penalize(
            features.compute_rewards(np.array([camp.population.members.mean_head for camp in self]))
        )

    def _find_contested_pairs(self, features: Features) -> np.ndarray:
        """All pairs among the items whose reward in some camp is furthest above or below the camps' mean."""
        rewards = self._compute_mean_rewards(features)
        order = np.argsort(rewards - rewards.mean(axis=1, keepdims=True), axis=0)
        extremes = np.unique([order[:20], order[-20:]])
        return extremes[np.column_stack(np.triu_indices(len(extremes), 1))]

    def _create_table(self, before: dict[str, Any], by_camp: np.ndarray, **after: Any) -> pl.DataFrame:
        return pl.DataFrame(before | {camp.name: row for camp, row in zip(self, by_camp, strict=True)} | after)


def _select_large_groups(people: pl.DataFrame) -> pl.DataFrame:
    """The rows of `Camps._infer_people` for the attentive members of large groups."""
    groups = people.filter(pl.col("careless") <= 0.5).partition_by("camp")
    return pl.concat([people.clear(), *(rows for rows in groups if is_large_group(rows["answer_count"].to_numpy()))])


def _get_labels(items: Items, rows: np.ndarray) -> pl.Series:
    return pl.Series(items.list_labels(), dtype=pl.String).gather(rows)
