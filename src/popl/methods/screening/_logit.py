"""A pooled multinomial logit, with variances that allow for repeated people and repeated items."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from popl.features import multiply_columns
from popl.methods.screening._data import ScreeningData

_PRIOR_PRECISION = 0.1  # of a standardized coefficient
_RELATIVE_RIDGE = 1e-9  # of the total weight; keeps collinear columns solvable at any weight
_TOLERANCE = 0.25  # a squared Newton decrement
_MIN_RESIDUAL_FRACTION = 0.02  # of a direction's information; below it, the direction is collinear with the model


class BlockEstimate(NamedTuple):
    """Coefficients in a basis in which their Euclidean norm is the block's root mean square utility, in logits."""

    coefficients: np.ndarray
    covariance: np.ndarray

    @property
    def effect_size(self) -> float:
        """`sqrt(|coefficients|^2 - trace(covariance))`, which corrects the norm for sampling error."""
        return float(np.sqrt(max(self.coefficients @ self.coefficients - np.trace(self.covariance), 0)))

    def compute_log_bayes_factor(self, slab_scale: float) -> float:
        """`log N(b; 0, V + slab_scale^2 I / len(b)) - log N(b; 0, V)` (Wakefield 2009's approximate Bayes factor)."""
        variances, axes = np.linalg.eigh(self.covariance)
        variances = variances.clip(1e-30)
        ratios = slab_scale**2 / max(len(variances), 1) / variances
        return float(
            (np.square(self.coefficients @ axes) / variances * ratios / (1 + ratios) - np.log1p(ratios)).sum() / 2
        )


@dataclass(frozen=True, eq=False)
class PooledLogit:
    """The chosen item has probability `1 / (1 + sum(exp(design @ coefficients)))`, summed over the choice's rows."""

    data: ScreeningData
    design: np.ndarray  # (rows, columns): the rejected item minus the chosen one
    coefficients: np.ndarray
    has_item_effects: bool

    @classmethod
    def fit(
        cls,
        data: ScreeningData,
        design: np.ndarray,
        initial_coefficients: np.ndarray,
        *,
        has_item_effects: bool,
        max_iterations: int = 25,
        max_halvings: int = 20,
    ) -> PooledLogit:
        """Newton's method with step halving. Coefficients beyond `initial_coefficients` start at 0."""
        coefficients = np.pad(initial_coefficients, (0, design.shape[1] - len(initial_coefficients)))
        model = cls(data, design, coefficients, has_item_effects)
        for _ in range(max_iterations):
            gradient = -data.total_weights @ model.design_means - model.ridge * model.coefficients
            step = model.inverse_information @ gradient
            if step @ gradient < _TOLERANCE:
                break
            for halving_count in range(max_halvings):
                proposal = cls(data, design, model.coefficients + step / 2**halving_count, has_item_effects)
                if proposal.loss <= model.loss:
                    model = proposal
                    break
            else:
                break
        return model

    def add_columns(self, differences: np.ndarray) -> PooledLogit:
        design = np.hstack([self.design, differences])
        return self.fit(self.data, design, self.coefficients, has_item_effects=self.has_item_effects)

    @cached_property
    def ridge(self) -> float:
        return _PRIOR_PRECISION + _RELATIVE_RIDGE * float(self.data.total_weights.sum())

    @cached_property
    def _odds(self) -> tuple[np.ndarray, np.ndarray]:
        """The odds of each rejected item against the chosen one, and their sum in each choice."""
        odds = np.exp((self.design @ self.coefficients).clip(-300, 300))
        return odds, np.bincount(self.data.choice_indices, odds)

    @cached_property
    def loss(self) -> float:
        return self.data.total_weights @ np.log1p(self._odds[1]) + self.ridge * np.square(self.coefficients).sum() / 2

    @cached_property
    def probabilities(self) -> np.ndarray:
        """The probability of each row's rejected item."""
        return self._odds[0] / (1 + self._odds[1])[self.data.choice_indices]

    @cached_property
    def expectation(self) -> sparse.csr_array:
        """The (choices, rows) matrix whose product with differences is their mean: minus the choice's score."""
        return self.data.build_choice_sums(self.probabilities)

    @cached_property
    def row_weights(self) -> np.ndarray:
        return self.probabilities * self.data.total_weights[self.data.choice_indices]

    def apply_information(self, differences: np.ndarray) -> np.ndarray:
        """`W @ differences`, where W has the block `weight * (diag(p) - p p')` for each choice."""
        weighted = (self.expectation @ differences).take(self.data.choice_indices, axis=0)
        np.subtract(differences, weighted, out=weighted)
        weighted *= self.row_weights[:, None]
        return weighted

    @cached_property
    def design_means(self) -> np.ndarray:
        return self.expectation @ self.design

    @cached_property
    def inverse_information(self) -> np.ndarray:
        rows = self.design * np.sqrt(self.row_weights)[:, None]
        means = self.design_means * np.sqrt(self.data.total_weights)[:, None]
        return np.linalg.inv(rows.T @ rows - means.T @ means + self.ridge * np.eye(self.design.shape[1]))

    @cached_property
    def unit_information(self) -> float:
        """The information about a feature that is independent noise of variance 1: `sum(weight * (1 - sum(p^2)))`."""
        squares = self.expectation @ self.probabilities + (1 + self._odds[1]) ** -2.0
        return float(self.data.total_weights @ (1 - squares))

    @cached_property
    def item_variance(self) -> float:
        """The moment estimate `(u'u - trace(H)) / trace(H^2)` of the variance of the items' random effects.

        u is the score of the item indicators, and H their information after projecting out the design (Lin 1997).
        """
        if not self.has_item_effects:
            return 0.0
        incidence, means = self.data.incidence, self.expectation @ self.data.incidence
        information = incidence.T @ (incidence * self.row_weights[:, None])
        information -= means.T @ (means * self.data.total_weights[:, None])
        scores, cross = incidence.T @ self.row_weights, incidence.T @ self.apply_information(self.design)
        explained = self.inverse_information @ (cross.T @ cross)
        total = np.square(information.data).sum()
        squares = total - 2 * np.sum(self.inverse_information * (cross.T @ (information @ cross)))
        squares += np.sum(explained * explained.T)
        excess = scores @ scores - information.trace() + np.trace(explained)
        return max(excess, 0) / squares if squares > 1e-6 * total else 0.0

    def compute_person_scores(self, differences: np.ndarray) -> np.ndarray:
        """(people, columns) scores times the root of the person's weight, each minus its fraction of their sum."""
        data = self.data
        scores, sizes = -(data.person_sums @ (self.expectation @ differences)), data.person_sums.sum(axis=1)
        scores -= np.outer(sizes, data.person_weights @ scores / (data.person_weights @ sizes))
        return scores * np.sqrt(data.person_weights)[:, None]

    def compute_standard_errors(self, contrasts: np.ndarray) -> np.ndarray:
        """Return sqrt(max(model-based, clustered variance) + item variance) of `contrasts @ coefficients[:k]`."""
        influence = self.inverse_information[:, : contrasts.shape[1]] @ contrasts.T
        model_based = np.sum(influence[: contrasts.shape[1]] * contrasts.T, axis=0)
        # Contrasts of a curve are many, but span only a few directions.
        left, values, right = np.linalg.svd(influence, full_matrices=False)
        rank = np.count_nonzero(values > 1e-10 * values[0])
        basis, weights = left[:, :rank], values[:rank, None] * right[:rank]
        directions = self.design @ basis
        clustered = np.square(self.compute_person_scores(directions) @ weights).sum(axis=0)
        item_loadings = self.data.incidence.T @ self.apply_information(directions) @ weights
        return np.sqrt(np.maximum(model_based, clustered) + self.item_variance * np.square(item_loadings).sum(axis=0))

    def compute_heterogeneity_bounds(self, differences: np.ndarray) -> np.ndarray:
        """For each column, the between-person variance of its coefficient plus one standard error.

        The estimate is `sum(s_a s_b) / sum(h_a h_b)` over pairs of choices by one person, with scores s and
        information h. Without such pairs the bound is practically infinite.
        """
        means, sums = self.expectation @ differences, self.data.person_sums
        information = self.expectation @ np.square(differences) - np.square(means)
        numerator, denominator = (
            self.data.person_weights @ (np.square(sums @ values) - sums.power(2) @ np.square(values))
            for values in (means, information)
        )
        denominator = denominator.clip(1e-6)
        return (numerator / denominator).clip(0, 1e3) + np.sqrt(2 / denominator)

    def estimate_block(self, candidate: np.ndarray, first: np.ndarray, second: np.ndarray) -> BlockEstimate:
        """The one-step estimate of the columns `candidate`, a function of the attributes `first` and `second`.

        All three are (rows, columns) differences. A covariance between people's coefficients on two attributes acts
        in a pooled logit as the product of their deviations from the choice's mean (McFadden and Train 2000, section
        3). Those products are nuisance columns here, with a normal prior scaled by the measured heterogeneity.
        The covariance is inflated by the mean design effect of people (Rao and Scott 1981), and by the items' effects.
        """
        means = [(self.expectation @ side).take(self.data.choice_indices, axis=0) for side in (first, second)]
        nuisance = multiply_columns(first - means[0], second - means[1]) - multiply_columns(*means)
        prior_variances = 4 * np.outer(*map(self.compute_heterogeneity_bounds, (first, second))).ravel()
        columns, width = np.hstack([candidate, nuisance]), candidate.shape[1]
        weighted = self.apply_information(columns)
        raw_information, design_cross = columns.T @ weighted, self.design.T @ weighted
        regression = self.inverse_information @ design_cross
        information = raw_information - design_cross.T @ regression - self.ridge * regression.T @ regression
        basis = _find_independent_directions(information[:width, :width], raw_information[:width, :width])
        if not (rank := basis.shape[1]):
            return BlockEstimate(np.zeros(0), np.zeros((0, 0)))
        cross = information[width:, :width] @ basis
        penalized = information[width:, width:] + np.diag(1 / prior_variances + self.ridge)
        projection = np.linalg.solve(penalized, cross)
        efficient = np.vstack([basis, -projection])
        inverse = np.linalg.inv((1 + 1e-9) * np.eye(rank) - cross.T @ projection)
        residuals = columns @ efficient - self.design @ (regression @ efficient)
        person_scores = self.compute_person_scores(residuals)
        design_effect = np.sum(np.square(person_scores)) / np.trace(efficient.T @ information @ efficient)
        covariance = max(design_effect, 1) * inverse
        if self.item_variance:
            item_loadings = self.data.incidence.T @ self.apply_information(residuals) @ inverse
            covariance += self.item_variance * item_loadings.T @ item_loadings
        coefficients = -self.row_weights @ residuals @ inverse
        return BlockEstimate(coefficients / np.sqrt(self.unit_information), covariance / self.unit_information)


def _find_independent_directions(residual: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """The generalized eigenvectors B of two information matrices that are not collinear, with `B' residual B = I`."""
    values, axes = np.linalg.eigh(raw)
    is_varying = values > max(1e-8 * values[-1], 1e-8)
    whitening = axes[:, is_varying] / np.sqrt(values[is_varying])
    fractions, axes = np.linalg.eigh(whitening.T @ residual @ whitening)
    is_independent = fractions > _MIN_RESIDUAL_FRACTION
    return whitening @ axes[:, is_independent] / np.sqrt(fractions[is_independent])
