"""The contents of a people file: each person's head, camp probabilities and answers, in low-rank form.

An answer's dense features are projected on the crowd's directions and on one more, the person's residual. Their head
lies in that span, so the projected answers lead to nearly the same head, and further answers can join them.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from popl.features import Features, Recipe, generate_row_slices
from popl.likelihood import Choices
from popl.population._answers import Answers
from popl.population._members import Members, densify_features, is_narrow
from popl.population._personalization import Personalizer, PersonPosteriors

_SPARSE_PARTS = "data", "indices", "indptr"


@dataclass(frozen=True, eq=False)
class PersonHeads:
    """A person's head is their `coordinates @ directions`, plus their row of `residuals`."""

    coordinates: np.ndarray
    directions: np.ndarray | None  # (rank, features); None if the coordinates are on the features themselves
    residuals: Features

    @classmethod
    def from_answers(
        cls,
        personalizer: Personalizer,
        answers: Answers,
        recipe: Recipe,
        directions: np.ndarray | None,
        values: np.ndarray,
    ) -> tuple[PersonHeads, np.ndarray]:
        """Also returns each person's expectation of the members' `values`, then their probability of carelessness."""
        members, constraints = personalizer.members, recipe.constraints
        if (prior := members.residual_prior) is None:
            member_coordinates = members.get_heads(np.arange(len(members)))
        else:
            directions = _find_directions(members, recipe) if directions is None else directions
            member_coordinates = _project_heads(members, directions / prior.scale**2, recipe)

        def summarize_batch(batch: PersonPosteriors) -> tuple[PersonHeads, np.ndarray]:
            heads = cls(batch.coefficients @ member_coordinates, directions, batch.compute_residuals(members))
            if constraints and directions is not None:
                dense = heads.residuals.dense[:]
                coefficients = heads.coordinates @ directions[:, constraints.columns] + dense[:, constraints.columns]
                dense[:, constraints.columns] -= (
                    constraints.compute_slopes(coefficients).clip(0) @ constraints.corrections
                )
            return heads, np.column_stack([batch.weights @ values, batch.careless_probabilities])

        heads, expectations = zip(*personalizer.map_batches(answers, summarize_batch), strict=True)
        return heads[0].concatenate(*heads[1:]), np.vstack(expectations)

    def concatenate(self, *others: PersonHeads) -> PersonHeads:
        coordinates = np.vstack([heads.coordinates for heads in (self, *others)], dtype=np.float32)
        return PersonHeads(
            coordinates, self.directions, self.residuals.concatenate(*(heads.residuals for heads in others))
        )

    def select_people(self, indices: np.ndarray) -> PersonHeads:
        return replace(self, coordinates=self.coordinates[indices], residuals=self.residuals.take(indices))

    def compute_heads(self) -> np.ndarray:
        heads = self.coordinates if self.directions is None else self.coordinates @ self.directions
        return heads + densify_features(self.residuals)

    def compute_rewards(self, features: Features, origin: Features) -> np.ndarray:
        """(people, items), less the reward of `origin`. The directions and the dense residuals share one product."""
        if is_narrow(features):
            return self.compute_heads() @ (densify_features(features) - densify_features(origin)).T
        if self.directions is None:
            return (features.compute_rewards(self.coordinates) - origin.compute_rewards(self.coordinates)).T
        projections = features.compute_rewards(self.directions) - origin.compute_rewards(self.directions)
        rewards = np.empty((len(self.coordinates), len(features)), np.float32)
        for rows in generate_row_slices(len(features), self._dense_weights.shape[1]):
            inputs = np.hstack([projections[rows], features.dense[rows] - origin.dense[:]])
            np.matmul(self._dense_weights, inputs.T, out=rewards[:, rows])
        if (indicators := self.residuals.indicators).nnz:
            products = sparse.coo_array(indicators @ features.indicators.T)
            rewards[products.row, products.col] += products.data
            rewards -= (indicators @ origin.indicators.T).toarray()
        return rewards

    @cached_property
    def _dense_weights(self) -> np.ndarray:
        return np.hstack([self.coordinates, self.residuals.dense[:]])


def _project_heads(members: Members, vectors: np.ndarray, recipe: Recipe) -> np.ndarray:
    """The (members, vectors) inner products of the heads with (vectors, features) `vectors`."""
    dense, indicators = np.split(vectors.astype(np.float32), [recipe.origin.dense_width], axis=1)
    return members.compute_rewards(Features(dense, indicators), adds_item_prior=False).T


def _find_directions(members: Members, recipe: Recipe, rank: int = 48) -> np.ndarray:
    """The mean head and the members' principal axes, orthonormal in units of the residual prior's scale.

    They are found by subspace iteration (Halko and others 2011).
    """
    assert members.residual_prior is not None
    scale, weights = members.residual_prior.scale, members.new_person_weights
    axes = np.random.default_rng(0).standard_normal((min(rank, len(scale)), len(scale)), np.float32)
    for _ in range(3):
        heads = members.combine_heads(_project_heads(members, axes / scale, recipe).T * weights)
        axes = np.linalg.qr((np.vstack([members.mean_head, heads[:-1]]) / scale).T)[0].T
    return (axes * scale).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Records:
    choices: Choices  # whose rows are indices into `rows` and `offsets`
    rows: Features  # the differences, whose dense part is along the axes and then the person's residual
    offsets: np.ndarray
    heads: PersonHeads
    memberships: np.ndarray  # (people, camps + 1): the probability of each camp, and then of being careless
    profile_codes: np.ndarray
    scale: np.ndarray  # the units of the dense features
    axes: np.ndarray  # (dense features, axes), orthonormal in those units

    @classmethod
    def from_answers(
        cls,
        answers: Answers,
        heads: PersonHeads,
        memberships: np.ndarray,
        scale: np.ndarray,
        batch_row_count: int = 4096,
    ) -> Records:
        choices, axes, batches = answers.choices, _compute_axes(heads.directions, scale), []
        for bounds in pairwise(choices.split_people(batch_row_count)):
            differences = (batch := answers.select_people(np.arange(*bounds))).compute_differences()
            directions = _normalize_residuals(heads.residuals.dense[slice(*bounds)] / scale, axes)
            scaled = differences.dense[:] * scale
            projected = np.column_stack(
                [scaled @ axes, np.vecdot(scaled, directions[batch.choices.row_person_indices])]
            )
            batches.append(Features(_convert_to_float16(projected), sparse.csr_array(differences.indicators)))
        rows, offsets = batches[0].concatenate(*batches[1:]), answers.offsets[choices.rows]
        return cls(choices.renumber_rows(), rows, offsets, heads, memberships, answers.profile_codes, scale, axes)

    def select_people(self, indices: np.ndarray) -> Records:
        choices = self.choices.select_people(indices)
        return replace(
            self,
            choices=choices.renumber_rows(),
            rows=self.rows.take(choices.rows),
            offsets=self.offsets[choices.rows],
            heads=self.heads.select_people(indices),
            memberships=self.memberships[indices],
            profile_codes=self.profile_codes[indices],
        )

    def concatenate(self, other: Records) -> Records:
        names = "offsets", "memberships", "profile_codes"
        return replace(
            self,
            choices=self.choices.concatenate(other.choices),
            rows=self.rows.concatenate(other.rows),
            heads=self.heads.concatenate(other.heads),
            **{name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in names},
        )

    def restore_answers(self) -> Answers:
        """The projected rows, as the crowd's features again."""
        rows = self.rows.dense[:].astype(np.float32)
        directions = _normalize_residuals(self.heads.residuals.dense[:] / self.scale, self.axes)
        dense = rows[:, :-1] @ self.axes.T + rows[:, -1:] * directions[self.choices.row_person_indices]
        differences = Features(dense / self.scale, self.rows.indicators)
        return Answers.from_differences(differences, self.choices, self.offsets, self.profile_codes)

    def serialize(self) -> dict[str, np.ndarray]:
        heads = self.heads
        arrays = {"coordinates": heads.coordinates, "places": self.memberships}
        arrays |= {"offsets": _convert_to_float16(self.offsets)} if self.offsets.any() else {}
        arrays |= {} if heads.directions is None else {"directions": heads.directions}
        arrays |= {name: _narrow_dtype(values) for name, values in vars(self.choices).items() if name != "rows"}
        arrays["signs"] = self.choices.signs.astype(np.int8)
        arrays |= {
            "rows": _convert_to_float16(self.rows.dense[:]),
            "beyond": _convert_to_float16(heads.residuals.dense[:] / self.scale),
        }
        for name, features in ("rows", self.rows), ("beyond", heads.residuals):
            arrays |= {f"{name}.{part}": _narrow_dtype(getattr(features.indicators, part)) for part in _SPARSE_PARTS}
        return arrays | {"profile_codes": _narrow_dtype(self.profile_codes)}

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], origin: Features, scale: np.ndarray) -> Records:
        """`origin` has the crowd's columns. Raises ValueError or KeyError if the arrays are inconsistent."""

        def read_indicators(name: str) -> sparse.csr_array:
            parts = tuple(_widen_dtype(arrays[f"{name}.{part}"]) for part in _SPARSE_PARTS)
            matrix = sparse.csr_array(parts, shape=(len(arrays[name]), origin.indicators.shape[1]), dtype=np.float32)
            matrix.check_format(full_check=True)
            return matrix

        directions, row_count, person_count = arrays.get("directions"), len(arrays["rows"]), len(arrays["places"])
        rank, axes = origin.width if directions is None else len(directions), _compute_axes(directions, scale)
        choices = Choices(np.arange(row_count), *(_widen_dtype(arrays[part.name]) for part in fields(Choices)[1:]))
        choices = replace(choices, signs=choices.signs.astype(np.float32))
        shapes = {
            "rows": (row_count, axes.shape[1] + 1),
            "offsets": (row_count,),
            "beyond": (person_count, origin.dense_width),
            "coordinates": (person_count, rank),
            "directions": (rank, origin.width),
        }
        is_valid = all(arrays[name].shape == shapes[name] for name in shapes.keys() & arrays.keys())
        if not (is_valid and choices.person_count == person_count and choices.is_consistent):
            raise ValueError("its people's arrays do not match its crowd")
        heads = PersonHeads(
            arrays["coordinates"], directions, Features(arrays["beyond"] * scale, read_indicators("beyond"))
        )
        rows, codes = Features(arrays["rows"], read_indicators("rows")), _widen_dtype(arrays["profile_codes"])
        offsets = arrays.get("offsets", np.zeros(row_count, np.float32))
        return cls(choices, rows, offsets, heads, arrays["places"], codes, scale, axes)


def _compute_axes(directions: np.ndarray | None, scale: np.ndarray) -> np.ndarray:
    if directions is None:
        return np.eye(len(scale), dtype=np.float32)
    return np.linalg.qr((directions[:, : len(scale)] / scale).T)[0]


def _normalize_residuals(residuals: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Unit vectors along the parts of `residuals` that are orthogonal to `axes`, or 0 where that is rounding error."""
    orthogonal = residuals - residuals @ axes @ axes.T
    norms = np.linalg.norm(orthogonal, axis=1, keepdims=True)
    return np.where(norms > 1e-3 * np.linalg.norm(residuals, axis=1, keepdims=True), orthogonal / (norms + 1e-30), 0)


def _convert_to_float16(values: np.ndarray) -> np.ndarray:
    limits = np.finfo(np.float16)
    return values.clip(limits.min, limits.max).astype(np.float16)


def _narrow_dtype(values: np.ndarray) -> np.ndarray:
    is_integer = values.dtype.kind != "f"
    return values.astype(np.min_scalar_type(-1 - abs(values).max(initial=0)) if is_integer else np.float32)


def _widen_dtype(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "f" else values.astype(np.int64)
