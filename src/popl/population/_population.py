"""The Population: a crowd, a camp or one person."""

from typing import Any, Self

import polars as pl

from popl.features import warn_if_unconnected
from popl.population._acquisition import Questions
from popl.population._audit import run_audit_trials, summarize_audit
from popl.population._camps import Camps
from popl.population._fair_pick import FairPick, find_fair_pick
from popl.population._fairness import check_scoring
from popl.population._holdouts import evaluate_holdouts
from popl.population._people import People
from popl.population._ranking import create_ranking
from popl.population._simulator import Simulator
from popl.preferences import Items, Preferences
from popl.support.model_file import StoredModel


class Population(Simulator):
    """Weighted reward functions over frozen features: a crowd, a camp or one person. Made by `fit` and `load`.

    It is immutable: methods return new populations.
    """

    def ranking(self, items: Any = None, *, quantile: float = 0.1, prompts: Any = None) -> pl.DataFrame:
        """Rank items, with intervals for their scores.

        Args:
            items: As for `score`. The default is the training items.
            quantile: The quantile of people's rewards that defines the fair score.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            `item`, `score`, `low`, `high`, `win_rate` and `fair`, with the best `win_rate` first. That is the
            probability of beating another of these items, in which each person's influence is bounded by their
            weight. With an outside option there is also `approval`, which sets the order if every answer was
            a vote.
        """
        check_scoring("fair", quantile)
        items = self._read_items_or_default(items, prompts)
        warn_if_unconnected(self.recipe, items)
        return create_ranking(self, items, quantile)

    def find_fair_pick(self, items: Any = None, *, quantile: float = 0.1, prompts: Any = None) -> FairPick:
        """The item that the answers establish to be the fairest or nearly so, if there is one.

        Args:
            items: As for `score`. The default is the training items.
            quantile: The quantile of people's rewards that defines the fair score.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            A `FairPick`. Unless it `is_established`, it names no item and gives the reason.
        """
        check_scoring("fair", quantile)
        items = self._read_items_or_default(items, prompts)
        return find_fair_pick(self, items, quantile)

    def audit_reward(
        self, data: Any, by: str = "mean", *, quantile: float = 0.1, count: int = 100, seed: int = 0
    ) -> pl.DataFrame:
        """How often a degenerate, off-topic or padded text outscores the real answer that it was made from.

        Args:
            data: Preferences or items with texts. Prompts that the fit never saw give unbiased win rates.
            by: "mean" or "fair", as for `score`.
            quantile: The quantile of people's rewards that defines the fair score.
            count: The number of real answers to sample.
            seed: The random seed of the sample and the corruptions.

        Returns:
            For each `corruption` that applies, its `win_rate`, a 95% interval from `low` to `high`, and the number of
            `answers` that it was tried on.
        """
        return summarize_audit(run_audit_trials(self, data, by, quantile, count, seed))

    def evaluate_holdouts(self, prefs: Preferences) -> pl.DataFrame:
        """Compare simulated shares with those observed in the holdout tasks, which `fit` leaves out.

        Args:
            prefs: Answers with a `holdout` column. Tasks that offer the same items are one task, and in a best-worst
                task or a ranking the first pick counts.

        Returns:
            A row for each `task` and `alternative`, numbered from 1: its `item`, the task's number of `answers`, the
            `observed` share, the simulated `share` from `low` to `high`, the `error` (simulated less observed), and the
            `expected_error`, which is the mean absolute error that sampling alone would give if `share` were true.
            Compare the mean of the absolute `error` with the mean of `expected_error`.
        """
        return evaluate_holdouts(self, prefs)

    def people(self, prefs: Preferences, *, count: int | None = None) -> People[Self]:
        """Personalize every annotator at once.

        Args:
            prefs: Answers with annotator ids. Holdout tasks are left out, as in `fit`.
            count: As for `camps`, for the groups that their table names. The default is the camps, or a spread's sides.

        Returns:
            The `People`.
        """
        return People.from_preferences(self, prefs, count)

    def camps(self, count: int | None = None) -> Camps[Self]:
        """Partition the population into camps.

        Args:
            count: The number of groups to cluster into. The default is the camps that the fit found.

        Returns:
            The `Camps`, largest first.
        """
        return Camps(self, count)

    def prepare_questions(self, items: Any, *, prompts: Any = None, votes: bool = False) -> Questions:
        """Encode `items` once for many calls of `Questions.select_best`, with this or a derived population."""
        if votes:
            self.recipe.require_outside("A yes/no question")
        items = self.recipe.read_items(items, prompts=prompts)
        return Questions.from_items(items, self.recipe.encode(items), votes=votes)

    def next_question(self, items: Any, *, prompts: Any = None) -> tuple[Any, Any]:
        """The unanswered comparison with the most expected information. Raises `NoQuestionsLeft` if there is none.

        Args:
            items: Of the same type as the training items: an array, a table or its path, ids, or texts.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            Two items, as their ids, else their texts, else their row numbers.
        """
        parsed = self.recipe.read_items(items, prompts=prompts)
        first, second = self.prepare_questions(parsed).select_best(self)
        return _get_item_name(parsed, items, first), _get_item_name(parsed, items, second)

    def next_vote(self, items: Any, *, prompts: Any = None) -> Any:
        """The item without a vote on which a vote has the most expected information.

        Args:
            items: Of the same type as the training items: an array, a table or its path, ids, or texts.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            The item, named as by `next_question`.
        """
        parsed = self.recipe.read_items(items, prompts=prompts)
        return _get_item_name(parsed, items, self.prepare_questions(parsed, votes=True).select_best(self)[0])


def deserialize_people(stored: StoredModel, **encoder_options: Any) -> People[Population]:
    return People.deserialize(stored, Population.deserialize(stored, **encoder_options))


def _get_item_name(items: Items, user_items: Any, row: int) -> Any:
    if not (isinstance(user_items, list | tuple) and items.vectors is None and items.attributes is None):
        user_items = None
    names = next((names for names in (user_items, items.ids, items.texts) if names is not None), None)
    return row if names is None else names[row]
