"""The market simulator's public methods."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from popl.features import warn_if_extrapolating, warn_if_unconnected
from popl.population._camps import Camps
from popl.population._market import (
    NONE_LABEL,
    compute_entry_shares,
    create_estimate_columns,
    create_variants,
    encode_market,
    estimate_scores,
    estimate_shares,
    find_products,
    get_product_names,
    resolve_set_size,
)
from popl.population._product_search import ProductSearch, UnitValues
from popl.population._product_space import ProductSpace
from popl.population._ranking import MIN_PERSON_COUNT
from popl.population._rewards import MAX_GROUP_COUNT, WeightedRewards
from popl.population._subsets import select_slate
from popl.population._sweep_plot import check_plot_path, save_sweep_plot
from popl.population._turf import MAX_ITEM_COUNT, compute_reach
from popl.preferences import Items
from popl.support import InputError, PathLike, require_count

_MAX_SLATE_REWARD_COUNT, _MAX_PRODUCT_COUNT = 2**20, 1000


class Simulator(WeightedRewards):
    """The part of a `Population` that simulates choices among items."""

    def simulate_market(
        self, items: Any, none: bool = False, *, by: str | None = None, prompts: Any = None
    ) -> pl.DataFrame:
        """Simulate a market in which people are offered just these items.

        Args:
            items: As for `score`. A column such as `item`, `name` or `product` names them.
            none: Also offer the outside option, in a last row named "(none)".
            by: "camp" or one of the fit's `covariates`, to give each group's rows, after a column of that name.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            Each `item`, the `share` of people who choose it, and a 95% interval from `low` to `high`.
        """
        items = self._read_items(items, prompts)
        features = encode_market(self.recipe, items, none=none)
        names = pl.concat([get_product_names(items), pl.Series([NONE_LABEL]).head(int(none))])
        return self._tabulate_by(
            by,
            lambda group: pl.DataFrame(
                [names, *create_estimate_columns("share", estimate_shares(group.person_sample, features))]
            ),
        )

    def shares(self, items: Any, *, none: bool = False, prompts: Any = None) -> np.ndarray:
        """The shares of `simulate_market`, as an array.

        Args:
            items: Of the same type as the training items: an array, a table or its path, ids, or texts.
            none: Also offer the outside option.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            The share of people who choose each, with the outside option last.
        """
        return self.simulate_market(items, none, prompts=prompts)["share"].to_numpy(writable=True)

    def sweep_attribute(
        self,
        items: Any,
        item: Any,
        attribute: str,
        values: Any = None,
        *,
        none: bool = False,
        by: str | None = None,
        plot: PathLike | None = None,
    ) -> pl.DataFrame:
        """A demand curve: one product's share as one of its attributes changes, while its competitors stay the same.

        Args:
            items: The market, as for `simulate_market`.
            item: The name of the product to change.
            attribute: A number, a category or a one-hot set.
            values: The values to try. The default is the tested levels.
            none: Also offer the outside option.
            by: As for `simulate_market`.
            plot: A .png, .svg or .pdf file to draw the curve in.

        Returns:
            Each `value`, the product's `share` at it, and a 95% interval from `low` to `high`.
        """
        if plot is not None:
            check_plot_path(plot)
        items = self._read_items(items, None)
        market, [row] = encode_market(self.recipe, items, none=none), find_products(items, str(item))
        if len(market) < 2:
            raise InputError(
                f"{items.source} has only {item!r}, whose share is always 1. Add competitors, or offer none."
            )
        labels, variants = create_variants(self.recipe, items.take(np.array([row])), attribute, values)
        warn_if_extrapolating(self.recipe, variants)
        entrants = encode_market(self.recipe, variants, none=False)
        competitors = market.take(np.delete(np.arange(len(market)), row))

        def create_table(group: Self) -> pl.DataFrame:
            sample = group.person_sample.subsample_people(len(market))
            shares = sample.estimate_fractions(compute_entry_shares(sample, entrants, competitors))
            return pl.DataFrame([labels.alias("value"), *create_estimate_columns("share", shares)])

        table = self._tabulate_by(by, create_table)
        if plot is not None:
            save_sweep_plot(table, get_product_names(items)[row], attribute, plot)
        return table

    def optimize_product(
        self,
        competitors: Any = None,
        objective: str = "revenue",
        *,
        count: int = 5,
        allowed: Mapping[str, Any] | None = None,
        prohibited: Sequence[Mapping[str, Any]] = (),
        price: str | None = None,
        unit_cost: float = 0,
        costs: Mapping[str, Any] | None = None,
        none: bool | None = None,
        by: str | None = None,
    ) -> pl.DataFrame:
        """The best products within the tested levels, each as the only one that is added to a market.

        Args:
            competitors: The market, as for `simulate_market`. Without it, the only alternative is the outside option.
            objective: "share", "revenue" (share times price) or "profit" (share times price less costs).
            count: The number of products to return.
            allowed: The level or levels that an attribute may take, as in {"brand": "Acme", "price": [10, 15]}.
            prohibited: Combinations to skip. Each maps attributes to a level or levels, and excludes the products that
                match all of them.
            price: The attribute that is the price, if its name does not identify it.
            unit_cost: The fixed cost of each unit.
            costs: Further costs by attribute: for each level, as in {"size": {"large": 2}}, or for each unit of a
                number, as in {"wifi": 3}.
            none: Offer the outside option. The default is to offer it if the survey did.
            by: As for `simulate_market`.

        Returns:
            The attributes and `share`, `low` and `high`, best first. Revenue or profit, for each person in the market,
            follows with its own interval, as in `revenue_low`. `penalty` is 0 unless the utility is uncertain: the
            product is then ranked as if its utility were lower by `penalty` logits.
        """
        require_count("count", count, maximum=_MAX_PRODUCT_COUNT)
        space = ProductSpace.from_recipe(self.recipe, allowed, prohibited)
        unit_values = UnitValues.from_objective(space.attributes, objective, price, unit_cost, costs)
        none = self.recipe.outside if none is None else none
        if competitors is not None:
            market = encode_market(self.recipe, self._read_items(competitors, None), none=none)
        elif none and self.recipe.outside:
            market = self.recipe.origin
        else:
            raise InputError("With no competitors and no outside option, every share is 1. Give competitors.")
        return self._tabulate_by(
            by, lambda group: ProductSearch(group, space, market, unit_values).find_best(count, objective)
        )

    def compute_turf(
        self,
        items: Any = None,
        count: int = 3,
        *,
        threshold: float | None = None,
        top: int | None = None,
        include: Any = (),
        exclude: Any = (),
        by: str | None = None,
        prompts: Any = None,
    ) -> pl.DataFrame:
        """TURF: the set of items with the greatest reach, the fraction of people who accept at least one of them.

        By default a person accepts the items that they prefer to the outside option. If the survey had none, they
        accept their top 3 items, or their top quarter if that is fewer.

        Args:
            items: As for `score`. The default is the training items.
            count: The size of the set.
            threshold: Instead, accept an item whose probability of being chosen is over this: against the outside
                option or, without one, against the person's average item.
            top: Instead, accept each person's `top` best of `items`.
            include: The names of items that must be in the set.
            exclude: The names of items that must not be.
            by: As for `simulate_market`. Each group gets its own set.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            Each `item` of the set, the `cumulative_reach` of the rows up to it, and its 95% interval, `low` to `high`.
        """
        items = self._read_items_or_default(items, prompts)
        require_count("The number of items", len(items), maximum=MAX_ITEM_COUNT)
        included, excluded = (list(dict.fromkeys(find_products(items, names))) for names in (include, exclude))
        names, features = get_product_names(items), encode_market(self.recipe, items, none=False)
        if conflicts := set(included) & set(excluded):
            raise InputError(f"{names[min(conflicts)]!r} is in both include and exclude.")
        max_count = min(len(items) - len(excluded), MAX_GROUP_COUNT)
        require_count("count", count, minimum=max(len(included), 1), maximum=max_count)

        def create_table(group: Self) -> pl.DataFrame:
            sample = group.person_sample
            rows, reach = compute_reach(sample, self.recipe, features, count, threshold, top, included, excluded)
            return pl.DataFrame([names[rows], *create_estimate_columns("cumulative_reach", reach)])

        return self._tabulate_by(by, create_table)

    def compute_maxdiff_scores(
        self, items: Any = None, *, set_size: int | None = None, by: str | None = None, prompts: Any = None
    ) -> pl.DataFrame:
        """Scores that sum to 100, on a ratio scale.

        Each person's score is their probability of picking the item as the best on a screen of otherwise average items,
        scaled to sum to 100. These are averaged over people.

        Args:
            items: As for `score`. The default is the training items.
            set_size: The number of items on that screen. The default is the survey's.
            by: As for `simulate_market`.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            Each `item`, its `score` and a 95% interval from `low` to `high`, with the best first.
        """
        items, set_size = self._read_items_or_default(items, prompts), resolve_set_size(self.recipe, set_size)
        warn_if_unconnected(self.recipe, items)
        names, features = get_product_names(items), encode_market(self.recipe, items, none=False)

        def create_table(group: Self) -> pl.DataFrame:
            columns = create_estimate_columns("score", estimate_scores(group.person_sample, features, set_size))
            return pl.DataFrame([names, *columns]).sort("score", descending=True, maintain_order=True)

        return self._tabulate_by(by, create_table)

    def slate(self, items: Any = None, count: int = 3, *, prompts: Any = None) -> pl.DataFrame:
        """The set of items that maximizes the mean, over people, of the best item's normalized reward.

        Args:
            items: As for `score`. The default is the training items.
            count: The size of the set.
            prompts: One prompt for all texts, or one prompt for each text.

        Returns:
            Each `item`, the `share` of people who take it, and its `row` among the items.
        """
        items = self._read_items_or_default(items, prompts)
        require_count("count", count, maximum=min(len(items), MAX_GROUP_COUNT))
        scorer = self.fair_scorer.subsample_people(max(_MAX_SLATE_REWARD_COUNT // len(items), MIN_PERSON_COUNT))
        rows, shares = select_slate(scorer.compute_rewards(self.recipe.encode(items)), count)
        return pl.DataFrame(items.get_name_columns())[rows].with_columns(share=shares, row=rows)

    def _read_items_or_default(self, items: Any, prompts: Any) -> Items:
        return self.recipe.get_training_items() if items is None else self._read_items(items, prompts)

    def _split_by(self, by: str) -> dict[str, Self]:
        if str(by).casefold() == "camp" and "camp" not in map(str.casefold, self.covariates.names):
            return {camp.name: camp.population for camp in Camps(self).sides()}
        return super()._split_by(by)
