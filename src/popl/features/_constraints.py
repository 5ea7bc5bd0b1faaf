"""Monotone constraints on table numbers, as piecewise linear functions of a head."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from popl.features._interactions import InteractionBasis, format_interaction_block
from popl.features._numbers import Curve, format_curve_block

_MAX_SEGMENT_WIDTH = 2  # standard deviations. A wider segment's slope is its whole rise over this width
VIOLATION_SIGNS = {"increasing": -1, "decreasing": 1}


class TableLayout(NamedTuple):
    """The parts of a `Recipe` that define its table columns."""

    numbers: list[str]
    curves: dict[str, Curve]
    interactions: list[tuple[str, str]]
    interaction_bases: dict[str, InteractionBasis]
    blocks: dict[str, np.ndarray]
    factor: np.ndarray  # (table_width,) 1 / standard deviation


class InteractionSlopes(NamedTuple):
    """The contribution of one interaction to the slopes of one constrained number."""

    segment_mask: np.ndarray  # (C,) the unit of each of the number's segments within its training range, else 0
    vertex_slopes: np.ndarray  # (vertices, k): a row for each level, or each end of the range, of the other attribute


@dataclass(frozen=True, eq=False)
class MonotoneConstraints:
    """C constraints `compute_slopes(head[columns]) <= 0`, one for each linear segment of each constrained number.

    A slope is in logits per standard deviation of the number, and is the maximum over the values of the attributes
    that interact with it. Beyond the training range the slope is the number's linear coefficient, or 0 on a side with
    outliers. That coefficient is a convex combination of the segments' average slopes, so it needs no constraint.
    """

    directions: dict[str, str]  # "increasing" or "decreasing", by number
    columns: np.ndarray  # (k,) the dense columns of the numbers, their curves and their interactions
    corrections: np.ndarray  # (C, k): row j raises slope j by 1 and changes no other slope
    average_slopes: np.ndarray  # (C, k): the slopes where every interacting attribute is at its training mean
    interaction_slopes: list[InteractionSlopes]

    @classmethod
    def from_layout(cls, layout: TableLayout, directions: dict[str, str]) -> MonotoneConstraints:
        signs = {name: VIOLATION_SIGNS[direction] for name, direction in directions.items()}
        slopes, corrections, masks = zip(
            *(_build_segments(layout, name, sign) for name, sign in signs.items()), strict=True
        )
        segment_names = np.repeat(list(directions), list(map(len, masks)))
        blocks, terms = [], []
        for name, sign in signs.items():
            blocks += [[layout.numbers.index(name)], layout.blocks.get(format_curve_block(name), [])]
            for pair in layout.interactions:
                if name in pair:
                    blocks.append(layout.blocks[format_interaction_block(*pair)])
                    segment_mask = np.concatenate(masks) * (segment_names == name)
                    terms.append((segment_mask, sign * _build_vertex_slopes(layout, name, pair)))
        columns = np.unique(np.concatenate(blocks)).astype(int)
        return cls(
            dict(directions),
            columns,
            np.vstack(corrections)[:, columns],
            np.vstack(slopes)[:, columns],
            [InteractionSlopes(mask, vertex_slopes[:, columns]) for mask, vertex_slopes in terms],
        )

    def compute_slopes(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the (..., C) worst-case slopes of (..., k) `coefficients`. A positive one is a violation."""
        slopes = coefficients @ self.average_slopes.T
        for segment_mask, vertex_slopes in self.interaction_slopes:
            slopes += (coefficients @ vertex_slopes.T).max(axis=-1, keepdims=True) * segment_mask
        return slopes

    def select_slopes(self, coefficients: np.ndarray) -> np.ndarray:
        """Return the (C, k) matrix `rows` with `rows @ coefficients == compute_slopes(coefficients)`: its Jacobian."""
        rows = self.average_slopes.copy()
        for segment_mask, vertex_slopes in self.interaction_slopes:
            rows += np.outer(segment_mask, vertex_slopes[(vertex_slopes @ coefficients).argmax()])
        return rows


def _build_segments(layout: TableLayout, name: str, sign: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (segments, table_width) signed slopes and corrections, and a mask of the segments between inliers.

    Curve column j is `ramp_j(x) - line_j * x` plus a constant, so correction j is `ramp_j`: that column plus
    `line_j * x`. Between the last regular value and an outlier knot, x is winsorized and only the ramp varies.
    """
    index, factor = layout.numbers.index(name), layout.factor
    curve = layout.curves.get(name)
    slopes, corrections = np.zeros((2, len(curve) if curve else 1, len(factor)))
    if curve is None:
        slopes[0, index] = corrections[0, index] = sign
        return slopes, corrections, np.ones(1)
    columns, widths = layout.blocks[format_curve_block(name)], np.diff(curve.knots)
    mask = curve.inlier_mask.astype(float)
    lines = mask * curve.lines[0] / np.ptp(curve.ends)
    slopes[:, index] = mask
    slopes[:, columns] = (np.diag(1 / widths) - np.outer(mask, lines)) * factor[columns] / factor[index]
    corrections[:, index] = widths * lines
    corrections[:, columns] = np.diag(widths * factor[index] / np.where(factor[columns], factor[columns], np.inf))
    units = np.maximum(widths * factor[index] / _MAX_SEGMENT_WIDTH, 1)
    return sign * slopes * units[:, None], sign * corrections / units[:, None], mask * units


def _build_vertex_slopes(layout: TableLayout, name: str, pair: tuple[str, str]) -> np.ndarray:
    """Return the (vertices, table_width) derivatives of `pair`'s columns with respect to the standardized `name`."""
    vertices = layout.interaction_bases[pair[1] if pair[0] == name else pair[0]].vertices
    columns, factor = layout.blocks[format_interaction_block(*pair)], layout.factor
    slopes = np.zeros((len(vertices), len(factor)))
    slopes[:, columns] = vertices * factor[columns] / factor[layout.numbers.index(name)]
    return slopes
