"""The table of part-worths: each attribute's effect, in its natural units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from popl.features import (
    AttributeLevels,
    Features,
    Recipe,
    compute_level_contrasts,
    find_attribute,
    format_curve_block,
    format_interaction_block,
    generate_row_slices,
)
from popl.population._members import Members
from popl.population._person_sample import PersonSample, compute_half_widths
from popl.population._posterior import Z_95
from popl.preferences import format_list
from popl.support import InputError

_DEFAULT_RANGE = 4  # standard deviations, for a model without reference items
_SCHEMA = pl.Schema(
    {"attribute": pl.String, "level": pl.String}
    | dict.fromkeys(("effect", "low", "high", "spread", "importance", "spread_low", "spread_high"), pl.Float64)
)


class _Term(NamedTuple):
    """An attribute, a set of dummy columns or an interaction. Its matrices have a column for each of `columns`."""

    labels: Sequence[tuple[str, str | None]]  # the attribute and the level of each row of `contrasts`
    columns: np.ndarray
    contrasts: np.ndarray
    levels: np.ndarray  # the features at each real level; none for an interaction
    error_factor: float = 0  # of a named text feature; see `NamedDirections`
    column_names: Sequence[str] = ()  # of a one-hot set: the table column of each row


@dataclass(frozen=True, eq=False)
class Contrasts:
    """The rows of the effects table, as rows of features. They depend on the recipe alone, and never on the seed."""

    terms: list[_Term]
    features: Features
    level_features: Features

    @classmethod
    def from_recipe(cls, recipe: Recipe, base: Mapping[str, Any] | None = None) -> Contrasts:
        terms = list(_generate_terms(recipe, _resolve_base_levels(recipe, base or {})))
        contrasts = _stack_rows(recipe, [(term.columns, term.contrasts) for term in terms])
        return cls(terms, contrasts, _stack_rows(recipe, [(term.columns, term.levels) for term in terms]))

    @property
    def labels(self) -> list[tuple[str, str | None]]:
        return [label for term in self.terms for label in term.labels]

    @property
    def names(self) -> list[str]:
        return [
            name
            for term in self.terms
            for name in term.column_names
            or (name if level is None else f"{name} = {level}" for name, level in term.labels)
        ]


def create_effects_table(
    contrasts: Contrasts,
    recipe: Recipe,
    members: Members,
    mean_draws: Members | None,
    per: str | None,
    sample: PersonSample,
) -> pl.DataFrame:
    """Without `mean_draws` there are no intervals."""
    if not contrasts.terms and per is None:
        return pl.DataFrame(schema=_SCHEMA)
    unit_row = None if per is None else _create_unit_row(recipe, per, members.mean_head)
    unit = 1.0 if unit_row is None else unit_row.compute_rewards(members.mean_head[None]).item()
    effects = contrasts.features.compute_rewards(members.mean_head[None])[:, 0].astype(float)
    member_effects = members.compute_rewards(contrasts.features, adds_item_prior=False)
    low = high = np.full(len(effects), np.nan)
    if mean_draws:
        draws = mean_draws.compute_rewards(contrasts.features, adds_item_prior=False)
        unit_draws = 0 * draws[:1] if unit_row is None else mean_draws.compute_rewards(unit_row, adds_item_prior=False)
        low, high = _compute_fieller_interval(effects, draws, unit, unit_draws, mean_draws)
        # The skewness is that of Fieller's pivot, which is the effect itself without `per`.
        shifts = _compute_skew_shifts(draws - effects[:, None] / unit * unit_draws, mean_draws.weights) / unit
        low, high = low + shifts, high + shifts
        if (errors := _compute_text_errors(contrasts, recipe, members.mean_head) / unit).any():
            centres, half_widths = (low + high) / 2, np.hypot((high - low) / 2, Z_95 * errors)
            low, high = centres - half_widths, centres + half_widths
    spreads = np.sqrt(members.compute_covariance(member_effects, member_effects)) / unit
    spread_ends = np.full((2, len(effects)), np.nan)
    if sample.has_draws:
        ends = _compute_spread_interval(contrasts.features, sample, unit_row)
        spread_ends = np.where(np.isnan(low), np.nan, [np.minimum(ends[0], spreads), np.maximum(ends[1], spreads)])
    importances = _compute_importances(contrasts, members)
    columns = effects / unit, low, high, spreads, importances, *spread_ends
    series = [*map(list, zip(*contrasts.labels, strict=True)), *(column.tolist() for column in columns)]
    return pl.DataFrame(series, _SCHEMA, orient="col").fill_nan(None)


def _compute_spread_interval(rows: Features, sample: PersonSample, unit_row: Features | None) -> np.ndarray:
    """The (2, rows) 95% intervals of the standard deviations between people, which are normal in their square roots."""
    sample, spreads = sample.subsample_people(len(rows)), []
    for indices in generate_row_slices(len(rows), len(sample.members)):
        values = sample.members.compute_rewards(rows.take(np.r_[indices]), adds_item_prior=False)
        values -= values.mean(axis=1, keepdims=True)
        spreads.append(np.sqrt((sample.compute_means(np.square(values)) - sample.compute_means(values) ** 2).clip(0)))
    ratios = np.concatenate(spreads)
    if unit_row is not None:
        ratios /= abs(sample.compute_means(sample.members.compute_rewards(unit_row, adds_item_prior=False)))
    roots = np.sqrt(ratios)
    return np.square((roots.mean(axis=(1, 2)) + np.outer([-1, 1], compute_half_widths(roots))).clip(0))


def _compute_text_errors(contrasts: Contrasts, recipe: Recipe, head: np.ndarray) -> np.ndarray:
    """Each row's standard error from the sample of texts, where content correlates with a named feature by chance."""
    factors = np.array([term.error_factor for term in contrasts.terms for _ in term.labels])
    if recipe.named_directions is None or recipe.reference_items is None:
        return factors
    columns, slopes = recipe.reference_items.dense[:][:, recipe.text_start :], recipe.named_directions.slopes
    text_head = head[recipe.text_start : recipe.reference_items.dense_width]
    return factors * np.std(columns @ text_head - columns[:, : len(slopes)] @ (slopes @ text_head))


def _compute_importances(contrasts: Contrasts, members: Members) -> np.ndarray:
    """For each row, its attribute's range over the sum of all ranges, averaged over people."""
    rewards = members.compute_rewards(contrasts.level_features, adds_item_prior=False)
    by_term = np.split(rewards, np.cumsum([len(term.levels) for term in contrasts.terms])[:-1])
    ranges = np.array([np.ptp(rows, axis=0) if len(rows) else np.zeros(len(members)) for rows in by_term])
    shares = (ranges / (ranges.sum(axis=0) + 1e-30)) @ members.weights
    shares[[not len(term.levels) for term in contrasts.terms]] = np.nan
    return np.repeat(shares, [len(term.labels) for term in contrasts.terms])


def _compute_skew_shifts(draws: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The Cornish-Fisher shift of both ends of a 95% interval, (z^2 - 1) / 6 * skewness * sd, for each row."""
    deviations = draws - (draws @ weights)[:, None]
    variances = np.square(deviations) @ weights + 1e-30
    skewness = (deviations**3 @ weights / variances**1.5).clip(-2, 2)
    return (Z_95**2 - 1) / 6 * skewness * np.sqrt(variances)


def _get_number_names(recipe: Recipe) -> list[str]:
    return list(recipe.get_named_columns())[: recipe.vector_width + len(recipe.attributes.numbers)]


def _create_unit_row(recipe: Recipe, per: str, mean_head: np.ndarray) -> Features:
    """The features whose reward is the size of the average slope of the number `per`."""
    names = _get_number_names(recipe)
    columns = [column for column, name in enumerate(names) if name.casefold() == str(per).casefold()][:1]
    if not columns or not (factor := recipe.scaling.factor[columns[0]] * np.sign(mean_head[columns[0]])):
        raise InputError(
            f"per must name a number that varies, not {per!r}. The numbers are: {format_list(names) or 'none'}."
        )
    return _stack_rows(recipe, [(np.array(columns), np.array([[factor]]))])


def _compute_fieller_interval(
    effects: np.ndarray, draws: np.ndarray, unit: float, unit_draws: np.ndarray, mean_draws: Members
) -> tuple[np.ndarray, np.ndarray]:
    """The ratios r at which `effects - r * unit` is within Z_95 standard errors of 0 (Fieller's theorem).

    They are NaN if the unit itself may be 0.
    """
    pairs = (unit_draws, unit_draws), (unit_draws, draws), (draws, draws)
    unit_variance, covariances, variances = (Z_95**2 * mean_draws.compute_covariance(*pair) for pair in pairs)
    if not (leading := unit**2 - unit_variance.item()) > 0:
        return np.full_like(effects, np.nan), np.full_like(effects, np.nan)
    centres = (effects * unit - covariances) / leading
    half_widths = np.sqrt((centres**2 - (effects**2 - variances) / leading).clip(0))
    return centres - half_widths, centres + half_widths


def _stack_rows(recipe: Recipe, blocks: list[tuple[np.ndarray, np.ndarray]]) -> Features:
    """From pairs of column indices and a matrix on those columns."""
    identity = sparse.eye_array(recipe.width, dtype=np.float32, format="csr")
    matrices = [identity[:0], *(sparse.csr_array(matrix) @ identity[columns] for columns, matrix in blocks)]
    rows, split = sparse.vstack(matrices, format="csr", dtype=np.float32), len(recipe.scaling.factor)
    return Features(rows[:, :split].toarray(), rows[:, split:])


def _resolve_base_levels(recipe: Recipe, base: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with the model's spelling of each attribute and level."""
    if not isinstance(base, Mapping):
        raise InputError(f"base must map attributes to levels, as in {{'brand': 'Sony'}}, not {base!r}.")
    base_levels = {}
    for name, level in base.items():
        attribute = recipe.tested_levels[find_attribute(recipe.tested_levels, name)]
        is_one_hot = attribute.table.columns in recipe.attributes.dummies
        if not (is_one_hot or attribute.name in (*recipe.attributes.categories, *recipe.nonlinear_numbers)):
            raise InputError(f"base names {name!r}, whose effect is a slope for one unit and has no base level.")
        base_levels[attribute.name] = attribute.labels[attribute.find_level(level)]
    return base_levels


def _generate_terms(recipe: Recipe, base_levels: Mapping[str, Any]) -> Iterator[_Term]:
    factors, named_columns = recipe.scaling.factor, recipe.get_named_columns()
    ranges = (
        np.ptp(recipe.reference_items.dense[:], axis=0)
        if recipe.reference_items
        else np.full(len(factors), _DEFAULT_RANGE)
    )
    if recipe.ranges is not None:
        ends = recipe.ranges if recipe.limits is None else recipe.ranges.clip(*recipe.limits)
        ranges = np.ptp(ends, axis=0) * factors[: ends.shape[1]]
    for column, name in enumerate(_get_number_names(recipe)):
        if dummies := next((names for names in recipe.attributes.dummies if name in names), None):
            if name == dummies[0]:
                attribute, columns = (
                    AttributeLevels.from_indicators(dummies),
                    np.array([named_columns[key] for key in dummies]),
                )
                levels, base_level = attribute.table.to_numpy() * factors[columns], base_levels.get(attribute.name)
                levels -= levels.mean(axis=0) if base_level is None else levels[attribute.find_level(base_level)].copy()
                labels = [(attribute.name, label) for label in attribute.labels]
                column_names = [dummies[index] for index in attribute.table.to_numpy().argmax(axis=1)]
                yield _Term(labels, columns, levels, levels, column_names=column_names)
        elif name in recipe.nonlinear_numbers:
            curve, curve_columns = recipe.curves[name], recipe.blocks[format_curve_block(name)]
            knots = curve.knots[curve.knots == curve.knots.clip(*curve.ends)]
            values = np.append(knots, base_levels.get(name, knots[0]))
            levels = np.column_stack([values * factors[column], curve.encode(values) * factors[curve_columns]])
            labels, levels = [(name, f"{knot:.6g}") for knot in knots], levels[:-1] - levels[-1]
            yield _Term(labels, np.append(column, curve_columns), levels, levels)
        else:
            yield _Term([(name, None)], np.array([column]), factors[[[column]]], np.array([[0], [ranges[column]]]))
    for name, level_names in recipe.attributes.categories.items():
        columns = np.array([named_columns[f"{name} = {level}"] for level in level_names])
        sorted_names, levels = compute_level_contrasts(recipe.attributes, name, base_levels.get(name))
        yield _Term([(name, level) for level in sorted_names], columns, levels, levels)
    for pair in recipe.interactions:
        interaction_labels, contrasts = recipe.get_interaction_contrasts(pair, base_levels)
        columns = recipe.blocks[format_interaction_block(*pair)]
        yield _Term([(" x ".join(pair), label) for label in interaction_labels], columns, contrasts, contrasts[:0])
    yield from _generate_text_terms(recipe)


def _generate_text_terms(recipe: Recipe) -> Iterator[_Term]:
    """A named text feature's levels lie two standard deviations on each side of its mean."""
    if recipe.text_features is None or (directions := recipe.named_directions) is None:
        return
    columns, factors = np.arange(recipe.text_start, len(recipe.scaling.factor)), recipe.scaling.factor
    for index in np.flatnonzero(directions.error_factors):
        slopes, factor = directions.slopes[[index]], factors[columns[index]]
        labels, levels = [(recipe.text_features.names[index], None)], np.array([[0], [_DEFAULT_RANGE]]) * slopes
        yield _Term(labels, columns, slopes * factor, levels, directions.error_factors[index] * factor)
