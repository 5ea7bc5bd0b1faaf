"""Trunks: the built-in torch modules, feature extraction and serialization."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from popl.support import InputError

MAX_SAMPLE_SIZE = 4096  # the number of steps from which means and variances are estimated
_FEATURE_COUNT = 128


class _Standardization(nn.Module):
    """Attribute names in these modules are keys in stored files."""

    def __init__(self, input_count: int) -> None:
        super().__init__()
        self.mean: torch.Tensor = nn.Buffer(torch.zeros(input_count))
        self.spread: torch.Tensor = nn.Buffer(torch.ones(input_count))

    def fit_statistics(self, inputs: torch.Tensor) -> None:
        standard_deviation, self.mean = torch.std_mean(inputs.reshape(-1, len(self.mean)), dim=0, correction=0)
        self.spread = torch.where(standard_deviation > 1e-6, standard_deviation, 1)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return (inputs - self.mean) / self.spread


class _VectorTrunk(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.standardise = _Standardization(math.prod(shape))
        self.layers = nn.Sequential(
            nn.Linear(math.prod(shape), _FEATURE_COUNT), nn.Tanh(), nn.Linear(_FEATURE_COUNT, _FEATURE_COUNT), nn.Tanh()
        )

    def fit_statistics(self, observations: torch.Tensor) -> None:
        self.standardise.fit_statistics(observations)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(self.standardise(observations.reshape(len(observations), -1)))


class _ImageTrunk(nn.Module):
    """Strided convolutions down to at most 12 pixels, then two convolutions and a linear layer (Appendix C.2)."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.channel_axis = 3 if shape[2] <= shape[0] else 1
        channels, height, width = (shape[2], *shape[:2]) if self.channel_axis == 3 else shape
        self.standardise = _Standardization(channels)
        layers: list[nn.Module] = []
        while min(height, width) > 12:
            layers += nn.Conv2d(channels, 16, 4, stride=2), nn.ReLU()
            channels, height, width = 16, height // 2 - 1, width // 2 - 1
        layers += nn.Conv2d(channels, 16, 2), nn.ReLU(), nn.Conv2d(16, 16, 2), nn.ReLU(), nn.Flatten()
        self.layers = nn.Sequential(*layers, nn.Linear(16 * (height - 2) * (width - 2), _FEATURE_COUNT), nn.Tanh())

    def fit_statistics(self, observations: torch.Tensor) -> None:
        self.standardise.fit_statistics(observations.movedim(self.channel_axis, 3))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(self.standardise(observations.movedim(self.channel_axis, 3)).movedim(3, 1))


class _EmbeddingTrunk(nn.Module):
    """For a Discrete observation space. Values absent from the demonstrations share one embedding."""

    def __init__(self, category_count: int) -> None:
        super().__init__()
        self.values = nn.Buffer(torch.zeros(category_count))
        self.embeddings = nn.Parameter(torch.randn(category_count + 1, _FEATURE_COUNT))

    def fit_statistics(self, observations: torch.Tensor) -> None:
        self.values = observations.unique()

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        indices = torch.searchsorted(self.values, observations).clamp(max=len(self.values) - 1)
        return self.embeddings[torch.where(self.values[indices] == observations, indices, -1)].tanh()


def _create_module(shape: tuple[int, ...], category_count: int = 0) -> Any:
    if category_count:
        return _EmbeddingTrunk(category_count)
    is_image = len(shape) == 3 and min(shape[1], max(shape[0], shape[2])) >= 3
    return _ImageTrunk(shape) if is_image else _VectorTrunk(shape)


@dataclass(frozen=True)
class Trunk:
    """A module from a float32 batch of observations to (batch, features)."""

    module: nn.Module
    shape: tuple[int, ...]  # of one observation
    is_built_in: bool
    category_count: int = 0

    @classmethod
    def from_observations(cls, observations: np.ndarray, rng: np.random.Generator) -> Trunk:
        """Create an untrained built-in trunk."""
        shape, category_count = observations.shape[1:], 0
        if not shape and observations.dtype.kind != "f":
            observations = np.unique(observations.astype(np.float32))
            category_count = len(observations)
        elif len(observations) > MAX_SAMPLE_SIZE:
            observations = observations[rng.integers(len(observations), size=MAX_SAMPLE_SIZE)]
        module = _create_module(shape, category_count)
        module.fit_statistics(to_tensor(observations))
        return cls(module, shape, True, category_count)

    @classmethod
    def from_module(cls, module: Any, shape: tuple[int, ...]) -> Trunk:
        """Copy `module`, so that training and the caller's later changes do not affect each other."""
        if not isinstance(module, nn.Module):
            raise InputError(f"trunk must be a torch.nn.Module, not {type(module).__name__}.")
        return cls(copy.deepcopy(module).to("cpu").float().eval(), shape, False)

    def compute_features(self, observations: np.ndarray, max_batch_values: int = 2**19) -> np.ndarray:
        """Run the module in batches, and append a column of ones that serves as the last layer's bias input."""
        batch_size = max(max_batch_values // max(math.prod(self.shape), _FEATURE_COUNT), 1)
        starts = range(0, len(observations), batch_size)
        return np.concatenate([self._compute_batch(observations[start : start + batch_size]) for start in starts])

    def _compute_batch(self, observations: np.ndarray) -> np.ndarray:
        try:
            with torch.no_grad():
                features = self.module(to_tensor(observations))
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"The trunk fails on a float32 batch of shape {observations.shape}: {error}") from error
        if not isinstance(features, torch.Tensor) or features.ndim != 2 or len(features) != len(observations):
            actual = tuple(features.shape) if isinstance(features, torch.Tensor) else type(features).__name__
            raise InputError(f"The trunk must return a tensor of shape (observations, features), not {actual}.")
        padded = np.ones((len(features), features.shape[1] + 1), np.float32)
        padded[:, :-1] = features.numpy()
        if not np.isfinite(padded).all():
            raise InputError("The trunk returns NaN or infinity. Check its weights and the observations' scale.")
        return padded

    def serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings = {"shape": self.shape, "built_in": self.is_built_in, "categories": self.category_count}
        return settings, {name: tensor.numpy() for name, tensor in self.module.state_dict().items()}

    @classmethod
    def deserialize(cls, settings: dict[str, Any], arrays: dict[str, np.ndarray], module: Any) -> Trunk:
        shape = tuple(map(int, settings["shape"]))
        weights = {name: torch.tensor(array) for name, array in arrays.items()}
        if settings["built_in"]:
            if module is not None:
                raise InputError("These policies have a built-in trunk. Load them without trunk=.")
            try:
                with torch.device("meta"):  # allocates no memory for the file's unvalidated sizes
                    module = _create_module(shape, int(settings["categories"]))
                module.load_state_dict(weights, assign=True)
            except RuntimeError as error:
                raise ValueError(f"its trunk weights do not match the observation shape {shape}") from error
            return cls(module.eval(), shape, True, int(settings["categories"]))
        if module is None:
            raise InputError(
                "These policies have a custom trunk, and the file stores only its weights. "
                "Load them with popl.load(path, trunk=YourModule())."
            )
        trunk = cls.from_module(module, shape)
        try:
            trunk.module.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"trunk does not match the stored weights. {error}") from error
        return trunk


def to_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32, order="C"))
