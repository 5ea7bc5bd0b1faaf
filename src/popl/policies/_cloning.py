"""Behaviour cloning, which trains the trunk and the reference policy that initializes and regularizes each member."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from popl.policies._actions import BoxActions, create_actions
from popl.policies._population import PolicyPopulation
from popl.policies._preference_models import LogProbabilityModel
from popl.policies._segments import validate_segments
from popl.policies._steps import concatenate_segments
from popl.policies._trunks import MAX_SAMPLE_SIZE, Trunk, to_tensor
from popl.support import InputError, require_count, track_progress

_MIN_RELATIVE_SCALE = 0.05  # of the actions' standard deviation; keeps a deterministic expert's clone trainable


def clone(
    demonstrations: Iterable[Any],
    action_space: Any,
    *,
    trunk: Any = None,
    train_trunk: bool = True,
    iterations: int = 1000,
    batch_size: int = 64,
    learning_rate: float = 1e-3,
    seed: int = 0,
) -> PolicyPopulation:
    """Behaviour cloning, with the settings of the paper's Appendix C.2.

    Args:
        demonstrations: Whole episodes, as Segments or (observations, actions) pairs.
        action_space: A Gymnasium Discrete, or a Box of floats.
        trunk: Any torch module from a float32 batch of observations to (batch, features). It is copied, never changed.
            The default depends on the observations' shape.
        train_trunk: If false, only the last layer is trained.
        iterations: The number of Adam steps.
        batch_size: The number of observations in a step.
        learning_rate: Adam's learning rate.
        seed: Seeds the initialization and the batches.

    Returns:
        A population of one policy.
    """
    require_count("iterations", iterations)
    require_count("batch_size", batch_size)
    require_count("seed", seed, minimum=0)
    if not 0 < learning_rate < np.inf:
        raise InputError(f"learning_rate must be above 0, not {learning_rate!r}.")
    segments, distribution = validate_segments(demonstrations, "Demonstration"), create_actions(action_space)
    names, shape = [f"Demonstration {index}" for index in range(len(segments))], segments[0].observations.shape[1:]
    observations, actions = concatenate_segments(segments, names, shape, distribution)
    if isinstance(distribution, BoxActions):
        centre, scale = actions.mean(axis=0, dtype=float), actions.std(axis=0, dtype=float)
        scale[scale < 1e-9] = 1e-3
        distribution = distribution.with_standardization(centre, scale)
        actions = ((actions - centre) / scale).astype(np.float32)
    rng = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        trunk = Trunk.from_observations(observations, rng) if trunk is None else Trunk.from_module(trunk, shape)
        head = nn.Linear(trunk.compute_features(observations[:2]).shape[1] - 1, distribution.output_count)
        parameters = [*head.parameters(), *(trunk.module.parameters() if train_trunk else ())]
        optimizer = torch.optim.Adam(parameters, learning_rate, fused=True)
        loss_function = nn.MSELoss() if isinstance(distribution, BoxActions) else nn.CrossEntropyLoss()
        trunk.module.train(train_trunk)
        for _ in track_progress(range(iterations), "Cloning"):
            batch_indices = rng.integers(len(actions), size=batch_size)
            with torch.set_grad_enabled(train_trunk):
                features = trunk.module(to_tensor(observations[batch_indices]))
            loss_function(head(features), torch.from_numpy(actions[batch_indices])).backward()
            optimizer.step()
            optimizer.zero_grad()
        trunk.module.eval()
    layer = torch.column_stack([head.weight, head.bias]).detach().numpy()
    if not np.isfinite(layer).all():
        raise InputError(f"Cloning diverged at learning_rate={learning_rate}. Lower it, or scale the observations.")
    if isinstance(distribution, BoxActions):
        sample_indices = rng.permutation(len(actions))[:MAX_SAMPLE_SIZE]
        residuals = trunk.compute_features(observations[sample_indices]) @ layer.T - actions[sample_indices]
        scale = np.sqrt((residuals**2).mean(axis=0)).clip(min=_MIN_RELATIVE_SCALE)
        distribution = distribution.with_standardization(np.zeros_like(scale, float), scale)
        layer = (layer / scale[:, None]).astype(np.float32)
    model = LogProbabilityModel.from_layers(layer[None], np.ones(1), "cloning", 2)
    return PolicyPopulation(trunk, distribution, layer, layer[None], model, segments)
