"""A few hundred synthetic people who reproduce `simulate_market`, for a simulator that runs without popl."""

from typing import Any

import numpy as np

from popl.features import Features, find_attribute
from popl.population._market import generate_rewards
from popl.population._person_sample import PersonSample
from popl.population._product_space import ProductSpace, has_products
from popl.population._rewards import WeightedRewards


def export_market(
    crowd: WeightedRewards, person_count: int = 400, reference_size: int = 2**15
) -> dict[str, Any] | None:
    """The data of a what-if simulator, ready for JSON. None unless the model reads a table of attributes alone.

    The people are drawn from the posterior predictive, and are no respondents. They have equal weights, and are
    selected so that their shares in random markets match those of `simulate_market`, to about a point. The keys:

    - `attributes`: for each, its `name`, `is_number`, `levels` (strings in natural order, or ascending numbers),
      `columns` (for each level, the model's table columns and their values, which matters for a one-hot set) and
      `utilities[level][person]`.
    - `interactions`: for each, `attributes`, two indices into the above, and `utilities[first level][second
      level][person]`.
    - `none`: each person's utility of the outside option, or None if the survey had none.
    - `absent_pairs`: the combinations that the survey never showed, as two [attribute index, level index] each.

    A person's utility for a product is the sum of its levels' and its interactions' utilities. Between two levels of a
    number these may be interpolated linearly. A share is the mean over people of softmax(utilities) over the market.
    """
    if not has_products(recipe := crowd.recipe):
        return None
    space, sample = ProductSpace.from_recipe(recipe), crowd.person_sample.subsample_people(1, reference_size)
    attributes, people = space.attributes, _select_people(space, sample, person_count)

    def compute_utilities(features: Features) -> np.ndarray:
        return sample.members.compute_rewards(features, adds_item_prior=False)[:, people].astype(float)

    def compute_grid(*indices: int) -> np.ndarray:
        """The (*levels, people) utilities of these attributes' combinations, with the others at their first level."""
        shape = [len(attributes[index].labels) for index in indices]
        products = np.zeros((np.prod(shape), len(attributes)), int)
        products[:, indices] = np.indices(shape).reshape(len(shape), -1).T
        return compute_utilities(space.encode_products(products)).reshape(*shape, -1)

    grids = [compute_grid(index) for index in range(len(attributes))]
    pairs = {tuple(sorted(find_attribute(attributes, name) for name in pair)) for pair in recipe.interactions}
    pair_grids = {pair: compute_grid(*pair) for pair in sorted(pairs) if pair[0] != pair[1]}
    return {
        "attributes": [
            {
                "name": attribute.name,
                "is_number": attribute.is_number,
                "levels": attribute.labels,
                "columns": attribute.table.to_dicts(),
                "utilities": _round_utilities(grid - grid[0]),
            }
            for attribute, grid in zip(attributes, grids, strict=True)
        ],
        "interactions": [
            {"attributes": list(pair), "utilities": _round_utilities(grid - grid[:1] - grid[:, :1] + grid[0, 0])}
            for pair, grid in pair_grids.items()
        ],
        "none": _round_utilities(compute_utilities(recipe.origin)[0] - grids[0][0]) if recipe.outside else None,
        "absent_pairs": [[[index, int(mask.argmax())] for index, mask in rule.items()] for rule in space.prohibitions],
    }


def _round_utilities(utilities: np.ndarray) -> list[Any]:
    return (utilities.round(2) + 0.0).tolist()


def _select_people(
    space: ProductSpace,
    sample: PersonSample,
    person_count: int,
    product_count: int = 256,
    market_count: int = 1024,
    max_market_size: int = 5,
    candidate_count: int = 2**11,
) -> np.ndarray:
    """Kernel herding: add the person who brings the shares in random markets closest to those of all of `sample`.

    Each person is then replaced in turn by the best one given the others.
    """
    rng, weights = np.random.default_rng(0), sample.weights.ravel() / sample.weights.sum()
    features = space.encode_products(space.sample_products(product_count, rng))
    rewards = np.concatenate(
        list(generate_rewards(sample, features.with_outside if space.recipe.outside else features))
    )
    odds = np.exp((rewards - rewards.mean(axis=0)).clip(-40, 40))
    candidates = rng.choice(len(weights), candidate_count, p=weights / weights.sum(dtype=float))
    errors = np.empty((market_count, candidate_count), np.float32)
    for index in range(market_count):
        market = rng.choice(product_count, rng.integers(2, max_market_size + 1), replace=False)
        if space.recipe.outside and index % 2:
            market[rng.integers(2)] = product_count
        shares = odds[market[0]] / odds[market].sum(axis=0)
        errors[index] = shares[candidates] - shares @ weights
    gram = errors.T @ errors
    costs, selected = gram.diagonal() / 2, np.zeros(person_count, int)
    for step in range(3 * person_count):
        if step >= person_count:
            costs -= gram[selected[step % person_count]]
        selected[step % person_count] = costs.argmin()
        costs += gram[selected[step % person_count]]
    return candidates[selected]
