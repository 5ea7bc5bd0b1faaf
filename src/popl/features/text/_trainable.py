"""A trainable copy of an encoder's model, with bounded memory use. Imports torch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from popl.features.text._models import load_model, unload_models
from popl.features.text._models._adapters import add_adapters, get_adapter_weights
from popl.features.text._models._base import Model
from popl.features.text._settings import Job
from popl.language_models.hub import ADAPTER_FILE, link_model_files
from popl.language_models.torch_utils import get_default_device, has_bfloat16, is_out_of_memory, silence_transformers
from popl.support import InputError

_MAX_FULL_TUNING_PARAMETERS = 200_000_000  # a larger model gets adapters and gradient checkpointing
_MAX_SMALL_MODEL_PARAMETERS = 50_000_000
# Tokens whose activations are stored at once. The lower limit is for fully tuned models that are not small.
_MICRO_BATCH_TOKENS, _FULL_TUNING_MICRO_BATCH_TOKENS = 16384, 4096
_LENGTH_SCALE = 5  # without it, the single length column would be learned slowly beside hundreds of others


class Trainable:
    """Differentiable features of `texts`, by index. Each column has about unit scale."""

    def __init__(self, job: Job, texts: list[str], prompts: list[str]) -> None:
        self._job, self._texts, self._prompts = job, texts, prompts
        self.device = torch.device(job.checkpoint.device or get_default_device())
        self._use_bfloat16 = job.checkpoint.precision != "float32" and has_bfloat16(self.device)
        model = self._load_model(bfloat16=self._use_bfloat16)
        parameter_count = sum(weight.numel() for weight in model.module.parameters())
        self.has_adapters = parameter_count > _MAX_FULL_TUNING_PARAMETERS or bool(get_adapter_weights(model.module))
        if self.has_adapters:
            self._trained_weights = _prepare_adapter_training(model, None)
        else:
            model = self._load_model(bfloat16=False) if self._use_bfloat16 else model
            self._trained_weights = _prepare_full_training(model)
        self._model: Model | None = model
        self.parameters, self.width = list(self._trained_weights.values()), model.width + 1

        is_compact = self.has_adapters or parameter_count <= _MAX_SMALL_MODEL_PARAMETERS
        self._max_tokens = job.batch_tokens or (_MICRO_BATCH_TOKENS if is_compact else _FULL_TUNING_MICRO_BATCH_TOKENS)
        byte_counts = np.array([len((prompt + text).encode()) for text, prompt in zip(texts, prompts, strict=True)])
        # An estimate of 3 bytes per token; English has about 4.
        self._token_counts = np.minimum(byte_counts // 3 + 1, job.settings.max_length)
        log_lengths = np.log1p([len(text) for text in texts], dtype=np.float32)
        self._length_column = torch.from_numpy(_LENGTH_SCALE * (log_lengths - log_lengths.mean())[:, None])

    def compute_features(self, rows: np.ndarray) -> torch.Tensor:
        model = self._get_model()
        texts, prompts = [self._texts[row] for row in rows], [self._prompts[row] for row in rows]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._use_bfloat16):
            vectors = model.compute_vectors(texts, prompts, self._job)[0]
        vectors = torch.nn.functional.layer_norm(vectors, vectors.shape[1:])
        return torch.column_stack([vectors, self._length_column[torch.from_numpy(rows)].to(self.device)])

    def backpropagate(self, rows: np.ndarray, compute_loss: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """Accumulate the gradients of `compute_loss(features of rows)`, which is called once.

        A batch with too many tokens uses gradient caching (Gao et al. 2021): the loss is differentiated with respect to
        the features, and each micro-batch is then encoded again and backpropagated separately.
        """
        micro_batches = self._split_batch(rows)
        try:
            if len(micro_batches) == 1:
                compute_loss(self.compute_features(rows)).backward()
                return
            with torch.no_grad():
                features = torch.cat([self.compute_features(rows[indices]) for indices in micro_batches])
            compute_loss(features.requires_grad_()).backward()
            assert features.grad is not None
            for indices in micro_batches:
                self.compute_features(rows[indices]).backward(features.grad[indices])
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise InputError(
                f"Tuning {self._job.checkpoint.name} ran out of memory on {self.device}. Give a TextEncoder with "
                f"batch_tokens below {self._max_tokens:,}, or with a lower max_length."
            ) from None

    def copy_weights(self) -> list[torch.Tensor]:
        """Return CPU copies of the trained parameters."""
        return [weight.detach().to("cpu", copy=True) for weight in self.parameters]

    def restore_weights(self, weights: list[torch.Tensor]) -> None:
        for parameter, weight in zip(self.parameters, weights, strict=True):
            parameter.data.copy_(weight)

    def save(self, directory: Path) -> None:
        """Write a directory that loads as the tuned encoder. With adapters, it has links to the base model's files."""
        if self.has_adapters:
            link_model_files(self._get_model().directory, directory)
            save_file(dict(zip(self._trained_weights, self.copy_weights(), strict=True)), directory / ADAPTER_FILE)
            self.release_memory()  # the caller loads the saved encoder next
        else:
            with silence_transformers():
                self._get_model().save(directory)

    def release_memory(self) -> None:
        """With adapters, unload the base model and all cached encoders. Further training loads the base model again."""
        if self.has_adapters:
            self._model = None
            unload_models()

    def _get_model(self) -> Model:
        if self._model is None:
            self._model = self._load_model(bfloat16=self._use_bfloat16)
            _prepare_adapter_training(self._model, self._trained_weights)
        return self._model

    def _load_model(self, *, bfloat16: bool) -> Model:
        unload_models()  # the frozen encoder may be cached on the same device
        precision = "bfloat16" if bfloat16 else "float32"
        return load_model(replace(self._job.checkpoint, precision=precision), merge_adapters=False)

    def _split_batch(self, rows: np.ndarray) -> list[slice]:
        """Split `rows` into consecutive slices of at most `_max_tokens` estimated tokens, or of one text."""
        starts, total_tokens = [0], 0
        for index, token_count in enumerate(self._token_counts[rows]):
            if total_tokens and total_tokens + token_count > self._max_tokens:
                starts.append(index)
                total_tokens = 0
            total_tokens += token_count
        return [slice(*bounds) for bounds in pairwise([*starts, len(rows)])]


def _prepare_full_training(model: Model) -> dict[str, torch.nn.Parameter]:
    """Unfreeze and return all parameters but the embedding tables, whose dense gradients would dominate the time."""
    for layer in model.module.requires_grad_(True).modules():
        if isinstance(layer, torch.nn.Embedding):
            layer.requires_grad_(False)
    return {name: weight for name, weight in model.module.named_parameters() if weight.requires_grad}


def _prepare_adapter_training(
    model: Model, weights: dict[str, torch.nn.Parameter] | None
) -> dict[str, torch.nn.Parameter]:
    """Enable gradient checkpointing, and return the adapters' float32 parameters, which are `weights` if given."""
    module = model.module.requires_grad_(False)
    if not get_adapter_weights(module):
        add_adapters(module)
    if weights is not None:
        module.load_state_dict(weights, strict=False, assign=True)  # the optimizer refers to these objects
    for weight in get_adapter_weights(module).values():
        weight.data = weight.data.float()
        weight.requires_grad_(True)
    for layer in module.modules():
        if isinstance(layer, PreTrainedModel):
            layer.config.use_cache = False  # recomputation would append to the key-value cache twice
        if hasattr(layer, "cast_input_dtype_enabled"):
            layer.cast_input_dtype_enabled = False  # under autocast, peft's float32 copy of each input is unused
    _enable_gradient_checkpointing(module)
    return get_adapter_weights(module)


def _enable_gradient_checkpointing(module: torch.nn.Module) -> None:
    """Checkpoint the layers of each outermost `ModuleList`. transformers' option needs train mode, and so dropout."""
    for child in module.children():
        if isinstance(module, torch.nn.ModuleList):
            child.forward = partial(checkpoint, child.forward, use_reentrant=False, preserve_rng_state=False)
        else:
            _enable_gradient_checkpointing(child)
