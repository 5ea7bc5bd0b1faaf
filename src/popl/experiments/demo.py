"""The demo: a simulated canteen with three hidden camps, fitted with popl and with one pooled reward."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from popl.evaluation import FOLD_COUNT, POOLED, Evaluation, evaluate
from popl.methods import fit
from popl.population import Population
from popl.preferences import Preferences, read_preferences

_MAINS = "beef", "chicken", "salmon", "halloumi", "tofu"
_DISHES = "burger", "curry", "noodles", "salad", "wrap"
_HEATS = "mild", "spicy"
# Each hidden camp's mixture weight, its utility of each main and dish, and its heat and price coefficients, in logits.
_CAMPS = {
    "meat lovers": (0.55, (3.2, 1.8, 0.0, -0.2, -2.4), (1.2, 0.0, 0.0, -1.2, 0.4), -0.8, -0.1),
    "chilli fans": (0.27, (0.4, 0.8, -0.8, 0.4, -0.4), (-1.0, 1.4, 1.0, -1.2, 0.2), 3.0, -0.3),
    "vegetarians": (0.18, (-3.2, -2.4, -1.0, 2.4, 2.4), (-0.4, 0.2, 0.2, 0.8, 0.6), -0.4, -0.3),
}
_RESPONDENT_COUNT, _ANSWERS_PER_RESPONDENT = 300, 20


@dataclass(frozen=True, eq=False)
class Canteen:
    pairs: pl.DataFrame  # its `group` is each person's hidden camp, which the fits do not use
    items: pl.DataFrame
    utilities: dict[str, np.ndarray]  # each hidden camp's true utility of each item

    def describe_item(self, index: int) -> dict[str, Any]:
        """The item's name, and its rank by each hidden camp's utilities, from 1 for the highest."""
        ranks = {camp: 1 + int((utilities > utilities[index]).sum()) for camp, utilities in self.utilities.items()}
        return {"item": self.items["item"][index], "true_ranks": ranks}


@dataclass(frozen=True, eq=False)
class Demo:
    canteen: Canteen
    prefs: Preferences
    crowd: Population
    pooled: Population
    evaluation: Evaluation

    @classmethod
    def from_seed(cls, seed: int) -> Demo:
        canteen = simulate_canteen(seed)
        prefs = read_preferences(canteen.pairs, items=canteen.items)
        evaluation = evaluate(prefs, baselines=[POOLED], answers=[5], people=_RESPONDENT_COUNT // FOLD_COUNT, seed=seed)
        return cls(canteen, prefs, fit(prefs, seed=seed), fit(prefs, POOLED, seed=seed), evaluation)

    def match_camps(self) -> list[dict[str, Any]]:
        """Match each fitted camp to the most frequent hidden camp among its respondents."""
        camps, hidden_groups = self.crowd.camps(), self.canteen.pairs.select("annotator", "group").unique()
        memberships = camps.membership(self.prefs).join(hidden_groups, on="annotator")
        rows = []
        for camp in camps:
            hidden_camp = min(memberships.filter(camp=camp.name)["group"].mode(), default=None)
            hidden_share = hidden_groups["group"].eq_missing(hidden_camp).mean()
            favourite = self.canteen.items["item"][int(camp.population.score(self.prefs.items).argmax())]
            row = {"camp": camp.name, "share": camp.share, "favourite": favourite}
            rows.append(row | {"hidden_camp": hidden_camp, "hidden_share": hidden_share})
        return rows

    def select_best_items(self) -> dict[str, dict[str, Any]]:
        """The highest-scoring item by the pooled and by the fair score, with its true rank in each hidden camp."""
        items = self.prefs.items
        scores = {"pooled": self.pooled.score(items), "fair": self.crowd.score(items, by="fair")}
        return {by: self.canteen.describe_item(int(item_scores.argmax())) for by, item_scores in scores.items()}


def simulate_canteen(seed: int = 0) -> Canteen:
    rng = np.random.default_rng(seed)
    main, dish, is_spicy = np.array(list(product(range(len(_MAINS)), range(len(_DISHES)), range(2)))).T
    price = rng.integers(12, 25, len(main)) / 2
    levels = {"main": np.take(_MAINS, main), "dish": np.take(_DISHES, dish), "heat": np.take(_HEATS, is_spicy)}
    name = pl.format("{} {} {}", pl.col("heat").str.to_titlecase(), "main", "dish")
    items = pl.DataFrame(levels | {"price": price}).select(name.alias("item"), pl.all())
    utilities = {
        camp: np.take(main_utilities, main)
        + np.take(dish_utilities, dish)
        + heat_coefficient * is_spicy
        + price_coefficient * price
        for camp, (_, main_utilities, dish_utilities, heat_coefficient, price_coefficient) in _CAMPS.items()
    }
    camp_sizes = [round(fraction * _RESPONDENT_COUNT) for fraction, *_ in _CAMPS.values()]
    annotators = np.repeat(np.arange(sum(camp_sizes)), _ANSWERS_PER_RESPONDENT)
    camp = rng.permutation(np.repeat(np.arange(len(camp_sizes)), camp_sizes))[annotators]
    first = rng.integers(len(items), size=len(annotators))
    second = (first + rng.integers(1, len(items), size=len(annotators))) % len(items)
    true_utilities = np.array(list(utilities.values()))
    first_wins = true_utilities[camp, first] - true_utilities[camp, second] + rng.logistic(size=len(annotators)) > 0
    pairs = {
        "annotator": [f"diner-{index + 1}" for index in annotators],
        "chosen": items["item"].gather(np.where(first_wins, first, second)),
        "rejected": items["item"].gather(np.where(first_wins, second, first)),
        "group": np.take(list(_CAMPS), camp),
    }
    return Canteen(pl.DataFrame(pairs), items, utilities)
