"""A local search for D-efficient tasks that keeps levels balanced.

A swap exchanges one attribute's levels between two tasks of a version, at some of the positions, so it preserves the
count of each level at each position. Prohibitions can rule out exact balance, so their attributes may also have one
level replaced, at a penalty. All versions advance together, each by the best of a batch of random moves.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from popl.design._information import (
    compute_information,
    compute_task_d_error,
    create_contrasts,
    encode_products,
    stack_codings,
)
from popl.design._products import ProductSpace

_WINDOW_LENGTH, _MIN_WINDOW_GAIN = 20, 5e-4  # a search ends once these steps raise the D-efficiency by less


def search_tasks(
    space: ProductSpace,
    shape: tuple[int, int, int],
    excluded_tasks: np.ndarray,
    rng: np.random.Generator,
    *,
    group_size: int = 50,
    restart_count: int = 8,
    max_step_count: int = 300,
) -> np.ndarray:
    """Return (versions, tasks, alternatives, attributes) level indices, none of which is in `excluded_tasks`.

    Up to `group_size` versions are searched together. A design with one version is the best of `restart_count` runs.
    """
    version_count, task_count, alternative_count = shape
    if version_count == 1:
        groups = [np.concatenate([_create_balanced_tasks(space, shape, rng) for _ in range(restart_count)])]
    else:
        groups = np.array_split(_create_balanced_tasks(space, shape, rng), -(-version_count // group_size))
    ridge = 1e-4 if version_count == 1 else 0.02  # approximates the information from other versions
    # A large design gains little from each version's efficiency, and gets fewer steps.
    effect_count = sum(space.level_counts) - len(space.level_counts)
    constrained_attributes = [index for component in space.components for index in component.attribute_indices]
    relative_cost = len(groups) * max(1, alternative_count * effect_count / 300)
    step_count = max(round(max_step_count / relative_cost), 40 if constrained_attributes else 20)
    information = np.zeros(())
    for tasks, total_count in zip(groups, accumulate(map(len, groups)), strict=True):
        search = _Search(space, tasks, excluded_tasks, ridge, rng)
        if version_count == 1:  # among several versions, the total information does not gain from this
            search.anneal_versions(2 * step_count // 3)
        search.optimize_versions(step_count, constrained_attributes)
        # With few tasks or products, exact balance can force a violation, or leave an effect unidentified.
        selected_tasks = search.select_tasks(version_count)
        is_singular = compute_task_d_error(space.level_counts, selected_tasks) == np.inf
        is_identifiable = len(selected_tasks) * task_count * (alternative_count - 1) >= effect_count
        if search.find_invalid_tasks().any() or (is_singular and is_identifiable):
            _replace_invalid_tasks(space, tasks, excluded_tasks, rng)
            search = _Search(space, tasks, excluded_tasks, ridge, rng)
            search.optimize_versions(step_count // 2, range(len(space.level_counts)))
        if version_count == 1:
            return search.select_tasks(1)
        information = search.optimize_total(step_count // 2, information, total_count)
    return np.concatenate(groups)


class _Moves(NamedTuple):
    """Each array starts with the axes (versions, moves)."""

    task_indices: np.ndarray  # (2,); a replacement leaves the second task unchanged
    products: np.ndarray  # (2, alternatives, attributes): the two tasks after the move
    factors: np.ndarray  # the rows of B and then D, where the information changes by B'D + D'B
    penalties: np.ndarray


class _Search:
    """Modifies `tasks` in place."""

    def __init__(
        self, space: ProductSpace, tasks: np.ndarray, excluded_tasks: np.ndarray, ridge: float, rng: np.random.Generator
    ) -> None:
        self.space, self.tasks, self.rng = space, tasks, rng
        self.codings = stack_codings([create_contrasts(count) * count**0.5 for count in space.level_counts])
        self.contrasts = create_contrasts(tasks.shape[2]).T / tasks.shape[2] ** 0.5
        features = encode_products(tasks, self.codings)
        self.features = self.contrasts @ features  # a task's information is the Gram matrix of these rows
        self.prior = ridge * tasks.shape[1] * np.eye(features.shape[-1])
        self.inverses = np.linalg.inv(compute_information(features) + self.prior)
        self.hash_weights = rng.integers(2**64, size=tasks.shape[-1], dtype=np.uint64)
        self.excluded_hashes = self._hash_tasks(excluded_tasks)[1]
        self.hashes, self.violations = self._describe_tasks(tasks)

    def anneal_versions(self, max_step_count: int) -> None:
        """Leave local optima by threshold accepting (Dueck and Scheuer, 1990), with 4 steps per pair of tasks."""
        pair_count = self.tasks.shape[1] ** 2
        for threshold in np.linspace(2, 0, min(max_step_count, 4 * pair_count)) / pair_count:
            self._take_step((), threshold)

    def optimize_versions(self, step_count: int, replaceable_attributes: Sequence[int]) -> None:
        """Maximize each version's log det(information). A move with no gain is accepted, to cross plateaus.

        Up to a quarter of the steps are only swaps, so that a violation costs balance only if no swap removes it.
        """
        for attributes, max_count in ((), step_count // 4), (replaceable_attributes, step_count - step_count // 4):
            step_gains: list[float] = []
            while len(step_gains) < max_count and not self._has_converged(step_gains):
                step_gains.append(self._take_step(attributes, 1e-9))

    def optimize_total(self, step_count: int, earlier_information: np.ndarray, version_count: int) -> np.ndarray:
        """Balance the co-occurrence of levels over these and earlier versions, and return their total information.

        The weight of `version_count` ^ 2 gives the total's log determinant the same curvature as that of one version.
        """

        def compute_total() -> np.ndarray:
            rows = self.features.reshape(-1, self.features.shape[-1])
            return earlier_information + rows.T @ rows

        inverse = np.linalg.inv(compute_total() + 1e-3 * self.prior)[None]
        step_gains: list[float] = []
        while len(step_gains) < step_count and not self._has_converged(step_gains):
            moves = self._propose_moves(())
            version_gains = np.where(moves.penalties > 0, -np.inf, _compute_log_ratios(moves.factors, self.inverses))
            gains = version_gains + version_count**2 * _compute_log_ratios(moves.factors, inverse)
            indices, is_accepted = gains.argmax(axis=1), gains.max(axis=1) > 0
            for version in np.flatnonzero(is_accepted):  # each swap changes the gains of the following ones
                factors = moves.factors[None, version, indices[version]]
                gain = version_count**2 * _compute_log_ratios(factors[None], inverse).item()
                is_accepted[version] = gain + version_gains[version, indices[version]] > 0
                inverse = _update_inverses(inverse, factors) if is_accepted[version] else inverse
            self._apply_moves(moves, np.flatnonzero(is_accepted), indices[is_accepted])
            step_gains.append(gains[is_accepted].max(axis=1).sum())
        return compute_total()

    def select_tasks(self, version_count: int) -> np.ndarray:
        """Return the tasks of the `version_count` most informative versions."""
        return self.tasks[np.linalg.slogdet(self.inverses).logabsdet.argsort()[:version_count]]

    def find_invalid_tasks(self) -> np.ndarray:
        return (self.violations > 0) | ((self.hashes[..., None] == self.hashes[:, None]).sum(axis=-1) > 1)

    def _take_step(self, replaceable_attributes: Sequence[int], max_loss: float) -> float:
        """Apply each version's best move unless it loses `max_loss` or more. Returns the total gain."""
        moves = self._propose_moves(replaceable_attributes)
        gains = _compute_log_ratios(moves.factors, self.inverses) - moves.penalties
        versions = np.flatnonzero(gains.max(axis=1) > -max_loss)
        self._apply_moves(moves, versions, gains[versions].argmax(axis=1))
        return gains[versions].max(axis=1).sum()

    def _has_converged(self, step_gains: list[float]) -> bool:
        """`step_gains` are sums over versions of log determinants, whose mean over effects is log(D-efficiency)."""
        window_gain = sum(step_gains[-_WINDOW_LENGTH:]) / (len(self.tasks) * len(self.prior))
        return len(step_gains) >= _WINDOW_LENGTH and window_gain < _MIN_WINDOW_GAIN

    def _hash_tasks(self, tasks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a hash of each product, and one of each task that ignores the order of its products."""
        hashes = (tasks + 1).astype(np.uint64) @ self.hash_weights
        return hashes, ((hashes ^ hashes >> 31) * (hashes | 1)).sum(axis=-1)

    def _describe_tasks(self, tasks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each task's hash, and its count of equal products, prohibited products and equal excluded tasks."""
        product_hashes, hashes = self._hash_tasks(tasks)
        counts = (product_hashes[..., None] == product_hashes[..., None, :]).sum(axis=(-2, -1)) - tasks.shape[-2]
        counts += self.space.count_violations(tasks).sum(axis=-1)
        return hashes, counts + (hashes[..., None] == self.excluded_hashes).sum(axis=-1)

    def _propose_moves(
        self, replaceable_attributes: Sequence[int], move_count: int = 400, violation_penalty: float = 1e3
    ) -> _Moves:
        rng, (version_count, task_count, alternative_count, attribute_count) = self.rng, self.tasks.shape
        shape = version_count, move_count // version_count
        versions, moves = np.indices(shape)
        first_tasks = rng.integers(task_count, size=shape)
        task_indices = np.stack(
            [first_tasks, (first_tasks + rng.integers(1, max(task_count, 2), shape)) % task_count], axis=-1
        )
        attributes, positions = rng.integers(attribute_count, size=shape), rng.integers(alternative_count, size=shape)
        is_swap = ~(np.isin(attributes, replaceable_attributes) & (rng.random(shape) < 0.25)) & (task_count > 1)
        # One position, all positions, or a random subset.
        is_moved = rng.random((*shape, alternative_count)) < (rng.choice([0, 0.5, 1], shape) * is_swap)[..., None]
        is_moved[versions, moves, positions] = True
        products = self.tasks[versions[..., None], task_indices]
        old_cells = products[versions, moves, :, :, attributes]
        levels = rng.integers(np.array(self.space.level_counts)[attributes])
        new_cells = np.where(is_moved[:, :, None], old_cells[:, :, ::-1], old_cells)
        new_cells[~is_swap, 0] = np.where(is_moved, levels[..., None], old_cells[:, :, 0])[~is_swap]
        new_cells[~is_swap, 1] = old_cells[~is_swap, 1]
        products[versions, moves, :, :, attributes] = new_cells

        codings = (
            self.codings[attributes[..., None], new_cells[:, :, 0]]
            - self.codings[attributes[..., None], old_cells[:, :, 0]]
        )
        changes = self.contrasts @ codings
        second_rows = is_swap[..., None, None] * (self.features[versions, task_indices[..., 1]] - changes / 2)
        factors = np.concatenate([self.features[versions, first_tasks] + changes / 2 - second_rows, changes], axis=-2)

        penalties = violation_penalty * self._count_added_violations(task_indices, products)
        if not is_swap.all():
            old_levels = old_cells[versions, moves, 0, positions]
            penalties += ~is_swap * self._compute_imbalance_changes(positions, attributes, old_levels, levels)
        penalties[(new_cells == old_cells).all(axis=(-2, -1))] = np.inf
        return _Moves(task_indices, products, factors, penalties)

    def _count_added_violations(self, task_indices: np.ndarray, products: np.ndarray) -> np.ndarray:
        versions = np.arange(len(self.tasks))[:, None, None]
        is_other = (np.arange(self.tasks.shape[1]) != task_indices[..., None]).all(axis=-2, keepdims=True)

        def count_violations(hashes: np.ndarray, violations: np.ndarray) -> np.ndarray:
            repeats = ((hashes[..., None] == self.hashes[:, None, None]) & is_other).sum(axis=-1)
            is_same = (hashes[..., 0] == hashes[..., 1]) & (task_indices[..., 0] != task_indices[..., 1])
            return (violations + repeats).sum(axis=-1) + is_same

        old_counts = count_violations(self.hashes[versions, task_indices], self.violations[versions, task_indices])
        return count_violations(*self._describe_tasks(products)) - old_counts

    def _compute_imbalance_changes(
        self, positions: np.ndarray, attributes: np.ndarray, old_levels: np.ndarray, new_levels: np.ndarray
    ) -> np.ndarray:
        """The change in the sum of squared level counts, in the version and at the position, from a replacement."""
        by_position = (self.tasks[..., None] == np.arange(self.codings.shape[1])).sum(axis=1)
        versions, counts = np.arange(len(self.tasks))[:, None], by_position.sum(axis=1)
        differences = counts[versions, attributes, new_levels] - counts[versions, attributes, old_levels]
        totals = counts.sum(axis=0)
        tie_breakers = (totals[attributes, new_levels] - totals[attributes, old_levels] + 1).clip(-2, 2) / 4
        position_counts = by_position[versions, positions, attributes]
        position_differences = np.diff(np.take_along_axis(position_counts, np.stack([old_levels, new_levels], -1), -1))
        return 2 * (differences + 1 + tie_breakers + (position_differences[..., 0] + 1) / 2) / self.tasks.shape[1]

    def _apply_moves(self, moves: _Moves, versions: np.ndarray, indices: np.ndarray) -> None:
        # The first task is written last, since both indices are equal in a version of one task.
        cells = versions[:, None], moves.task_indices[versions, indices, ::-1]
        products = moves.products[versions, indices, ::-1]
        self.tasks[cells] = products
        self.features[cells] = self.contrasts @ encode_products(products, self.codings)
        self.hashes[cells], self.violations[cells] = self._describe_tasks(products)
        self.inverses[versions] = _update_inverses(self.inverses[versions], moves.factors[versions, indices])


def _compute_capacitances(factors: np.ndarray, products: np.ndarray) -> np.ndarray:
    """S + U M^-1 U', for the update U' S U with U = [B; D] and S = [[0, I], [I, 0]]. `products` is U M^-1."""
    return np.roll(np.eye(rank := factors.shape[-2]), rank // 2, axis=0) + products @ factors.mT


def _compute_log_ratios(factors: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """log det(M + U' S U) - log det(M) for each of the (versions, moves) `factors`, by the determinant lemma."""
    products = (factors.reshape(len(factors), -1, factors.shape[-1]) @ inverses).reshape(factors.shape)
    return np.linalg.slogdet(_compute_capacitances(factors, products)).logabsdet


def _update_inverses(inverses: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """(M + U' S U)^-1, by the Woodbury identity. Any asymmetry from rounding would grow with each update."""
    products = factors @ inverses
    updated = inverses - products.mT @ np.linalg.solve(_compute_capacitances(factors, products), products)
    return (updated + updated.mT) / 2


def _create_balanced_tasks(space: ProductSpace, shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Return (versions, tasks, alternatives, attributes) level indices, which ignore the prohibitions."""
    return np.stack([_create_balanced_column(count, shape, rng) for count in space.level_counts], axis=-1)


def _create_balanced_column(level_count: int, shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Cyclic blocks of `level_count` tasks, in which each level has each position once, with minimal overlap.

    The evenly spaced offsets balance a version's last, incomplete block. The next version continues that block.
    """
    version_count, task_count, alternative_count = shape
    block_count, remainder = divmod(task_count, level_count)
    offsets, versions = np.arange(alternative_count) * level_count // alternative_count, np.arange(version_count)
    labels = rng.random((version_count, block_count + 1, level_count)).argsort()
    labels[:, -1] = labels[versions - versions % level_count, -1]
    tasks = np.arange(task_count)[:, None]
    indices = (versions[:, None, None] * remainder + tasks + offsets) % level_count
    column = labels[versions[:, None, None], tasks // level_count, indices]
    return np.take_along_axis(column, rng.random((version_count, task_count, 1)).argsort(axis=1), axis=1)


def _replace_invalid_tasks(
    space: ProductSpace, tasks: np.ndarray, excluded_tasks: np.ndarray, rng: np.random.Generator
) -> None:
    """Redraw each task that has a prohibited product or equal alternatives, or is a repeat or in `excluded_tasks`."""
    for version in tasks:
        seen_tasks = {frozenset(map(bytes, task)) for task in excluded_tasks}
        for task in version:
            if (is_prohibited := space.count_violations(task) > 0).any():
                task[is_prohibited] = space.sample_products((int(is_prohibited.sum()),), rng)
            while len(key := frozenset(map(bytes, task))) < len(task) or key in seen_tasks:
                task[rng.integers(len(task))] = space.sample_products((), rng)
            seen_tasks.add(key)
