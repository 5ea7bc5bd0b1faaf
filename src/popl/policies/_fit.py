"""Fit a population of policies from comparisons and a cloned policy."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from popl.kernels import limit_blas_threads
from popl.policies._baselines import TrustRegion, evolve_layers, fit_cpl
from popl.policies._default_method import fit_filtered_bc
from popl.policies._population import PolicyPopulation
from popl.policies._preferences import SegmentPreferences
from popl.policies._segments import validate_segments
from popl.policies._settings import create_settings
from popl.support import InputError, require_count


def fit_policies(
    preferences: SegmentPreferences,
    cloned: PolicyPopulation,
    *,
    method: str = "popl",
    demonstrations: Iterable[Any] | None = None,
    seed: int = 0,
    watch: Callable[[PolicyPopulation, float], object] | None = None,
    **options: Any,
) -> PolicyPopulation:
    """Learn a population of policies, as last layers on a clone's trunk.

    Args:
        preferences: Comparisons of segments.
        cloned: The result of `clone`.
        method: "popl", "paper", "cpl" or "multi-cpl".
        demonstrations: The episodes that the default method imitates. Required if `cloned` was loaded from a file.
        seed: Seeds the fit.
        watch: Called with the population and the elapsed CPU seconds: at the end and, under the other methods,
            after each generation.
        options: The method's options, which docs/policies.md lists.

    Returns:
        The crowd's `PolicyPopulation`.
    """
    settings = create_settings(method, options)
    require_count("seed", seed, minimum=0)
    if not isinstance(cloned, PolicyPopulation):
        raise InputError(f"cloned must be the result of popl.policies.clone, not {type(cloned).__name__}.")
    start_time = time.process_time()

    def get_cpu_seconds() -> float:
        return time.process_time() - start_time

    def notify_watcher(policies: PolicyPopulation) -> PolicyPopulation:
        nonlocal start_time
        if watch:
            watch(policies, seconds := get_cpu_seconds())
            start_time = time.process_time() - seconds  # excludes the callback's time
        return policies

    if method == "popl":
        if demonstrations is None and not cloned.demonstrations:
            raise InputError("cloned was loaded or fitted, so it has no episodes. Pass them as demonstrations=.")
        episodes = cloned.demonstrations
        if demonstrations is not None:
            episodes = validate_segments(demonstrations, "Demonstration")
        return notify_watcher(fit_filtered_bc(preferences, cloned, episodes, settings, seed))
    steps = cloned.encode_steps(preferences, summed=method == "paper")
    choices, rng = preferences.pairs.to_choices(), np.random.default_rng(seed)
    if not choices.person_count:
        raise InputError("preferences has no comparison with a weight above 0.")
    region = None
    if method != "paper":
        region = TrustRegion.from_clone(cloned.clone_layer, steps, choices.as_single_choices(), radius=settings.radius)

    def create_population(members: np.ndarray) -> PolicyPopulation:
        layers, weights = region.compute_layers(members) if region else members, np.full(len(members), 1 / len(members))
        return cloned.with_members(layers, weights, method, float(settings.beta))

    def report_generation(members: np.ndarray) -> None:
        if watch:
            notify_watcher(create_population(members))

    with limit_blas_threads():
        if region is None:
            beta = options.get("beta")
            members = evolve_layers(cloned.clone_layer, steps, choices, settings, rng, report_generation, beta=beta)
        else:
            members = fit_cpl(region, settings, rng, report_generation, get_cpu_seconds)
    return notify_watcher(create_population(members))
