"""The baselines: the paper's Algorithm 1, and Contrastive Preference Learning (Hejna et al. 2024) in a trust region."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
from scipy.special import expit

from popl.evolution import LexicaseSelection, evolve_members, mutate_members, resample_indices
from popl.likelihood import Choices
from popl.policies._settings import Settings
from popl.policies._steps import StepTable
from popl.support import show_progress

_MAX_BATCH_OBSERVATION_COUNT, _MIN_BATCH_SIZE = 4096, 32

GenerationCallback = Callable[[np.ndarray], None]  # called with the members after each generation


def evolve_layers(
    clone_layer: np.ndarray,
    steps: StepTable,
    choices: Choices,
    settings: Settings,
    rng: np.random.Generator,
    callback: GenerationCallback,
    *,
    beta: float | None,
) -> np.ndarray:
    """Alternate lexicase selection and Gaussian mutation of the last layer.

    A member passes a comparison if its margin is positive or, with `beta`, with the comparison's likelihood.
    """

    def mutate_parents(parents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        callback(parents)
        return mutate_members(parents, rng, step=settings.step)

    members = mutate_members(np.broadcast_to(clone_layer, (settings.size, *clone_layer.shape)), rng, step=settings.step)
    selection = LexicaseSelection(steps.compute_margins, choices, cases=settings.batch_size, beta=beta)
    return evolve_members(members, select=selection, vary=mutate_parents, generations=settings.generations, rng=rng)


def fit_cpl(
    region: TrustRegion,
    settings: Settings,
    rng: np.random.Generator,
    callback: GenerationCallback,
    get_cpu_seconds: Callable[[], float],
    steps_per_generation: int = 5,
    max_pool_size: int = 1024,
) -> np.ndarray:
    """Each member minimizes softplus(-beta * (chosen score - bias * rejected score)) on its own batches.

    Batches are sampled from a shared pool of up to `max_pool_size` comparisons. The step size decays linearly from
    `settings.step` to a tenth of it.
    """
    members = region.sample_members(settings.size, rng, norm=settings.spread)
    pool_size = max(min(settings.batch_size * settings.size, max_pool_size), settings.batch_size)
    with show_progress("Fitting CPL", None if settings.seconds else settings.generations) as advance:
        for generation in count():
            progress = get_cpu_seconds() / settings.seconds if settings.seconds else generation / settings.generations
            if progress >= 1:
                break
            step_size = settings.step * (1 - 0.9 * progress)
            for _ in range(steps_per_generation):
                choices, steps = region.sample_batch(pool_size, rng)
                (chosen, rejected), backward = steps.compute_scores(members)
                residuals = settings.beta * expit(settings.beta * (settings.bias * rejected - chosen))
                batch_fraction = settings.batch_size / min(pool_size, steps.comparison_count)
                is_in_batch = rng.random(chosen.shape, np.float32) < batch_fraction
                gradients = np.stack([residuals + settings.imitation, -settings.bias * residuals])
                gradients *= is_in_batch * choices.row_weights[:, None].astype(np.float32)
                members = region.apply_gradient_step(members, backward(gradients), step_size=step_size)
            callback(members)
            advance()
    return members


@dataclass(frozen=True)
class TrustRegion:
    """A member is an (outputs, rank) offset from the clone with a norm of at most `radius` (Definition 5).

    That norm bounds the root mean square, over the compared steps, of the change in the vector of outputs.
    """

    steps: StepTable  # in whitened coordinates
    choices: Choices
    clone_layer: np.ndarray
    axes: np.ndarray  # (features, rank)
    radius: float

    @classmethod
    def from_clone(
        cls,
        clone_layer: np.ndarray,
        steps: StepTable,
        choices: Choices,
        *,
        radius: float,
        relative_damping: float = 1e-4,
    ) -> TrustRegion:
        """Whiten the trunk's features, so that the norm of an update equals its change to the outputs."""
        visit_counts = np.bincount(steps.observation_indices, steps.pooling.sum(axis=0), len(steps.features))
        weighted_features = steps.features * np.sqrt(visit_counts / visit_counts.sum())[:, None]
        eigenvalues, eigenvectors = np.linalg.eigh(weighted_features.T @ weighted_features)
        damping = relative_damping * eigenvalues[-1]
        is_retained = eigenvalues > damping / 100
        axes = (eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained] + damping)).astype(np.float32)
        whitened_steps = replace(steps, features=steps.features @ axes, baseline=steps.features @ clone_layer.T)
        return cls(whitened_steps, choices, clone_layer, axes, radius)

    def sample_members(self, member_count: int, rng: np.random.Generator, *, norm: float) -> np.ndarray:
        """Sample Gaussian offsets with an expected norm of about `norm`."""
        zeros = np.zeros((member_count, len(self.clone_layer), self.axes.shape[1]), np.float32)
        return self._project_members(mutate_members(zeros, rng, step=norm / zeros[0].size ** 0.5))

    def apply_gradient_step(self, members: np.ndarray, gradients: np.ndarray, *, step_size: float) -> np.ndarray:
        """Take a normalized gradient ascent step for each member."""
        step_sizes = step_size / (_compute_norms(gradients) + np.float32(1e-20))
        return self._project_members(members + gradients * step_sizes)

    def compute_layers(self, members: np.ndarray) -> np.ndarray:
        return self.clone_layer + members @ self.axes.T

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> tuple[Choices, StepTable]:
        """Sample people with about `batch_size` comparisons in total, or fewer if the segments are long."""
        choices = self.choices
        if len(self.steps.features) > _MAX_BATCH_OBSERVATION_COUNT:
            max_batch_size = _MAX_BATCH_OBSERVATION_COUNT * self.steps.comparison_count // self.steps.pooling.nnz
            batch_size = min(batch_size, max(max_batch_size, _MIN_BATCH_SIZE))
        person_count = -(-batch_size * choices.person_count // len(choices.rows))
        if person_count < choices.person_count:
            order = rng.permutation(choices.person_count)
            choices = choices.select_people(order[resample_indices(choices.person_weights[order], person_count, rng)])
            choices = replace(choices, person_weights=np.ones(person_count))
        return choices, self.steps.select_comparisons(choices.rows, choices.signs)

    def _project_members(self, members: np.ndarray) -> np.ndarray:
        members *= self.radius / np.maximum(_compute_norms(members), self.radius)
        return members


def _compute_norms(members: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("mkr,mkr->m", members, members))[:, None, None]
