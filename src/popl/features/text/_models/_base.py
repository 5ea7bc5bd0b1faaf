"""The base class of encoder models: device and precision, batching by length, and out-of-memory recovery."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from popl.features.text._settings import Checkpoint, Job
from popl.language_models.torch_utils import generate_batches, get_default_device, has_bfloat16, is_out_of_memory
from popl.support import InputError

UNLIMITED_LENGTH = 1 << 20
_GPU_BATCH_TOKENS = 16384
_GPU_MAX_PADDING = 0.15


class Model(ABC):
    kind: ClassVar[str]
    uses_bfloat16_on_cpu: ClassVar[bool] = False
    cpu_batch_tokens: ClassVar[int] = 1024  # the activations fit in the CPU cache
    free_padding_tokens: ClassVar[int] = 0  # tokens that take as long as a further forward pass's overhead
    module: Any
    width: int
    max_length: int
    head: list[float] | None = None

    def __init__(self, directory: Path, checkpoint: Checkpoint) -> None:
        self.name, self.directory = checkpoint.name, directory
        self.device = torch.device(checkpoint.device or get_default_device())
        if checkpoint.precision != "auto":
            self.dtype = getattr(torch, checkpoint.precision)
        else:
            use_bfloat16 = has_bfloat16(self.device) and (self.uses_bfloat16_on_cpu or self.device.type != "cpu")
            self.dtype = torch.bfloat16 if use_bfloat16 else torch.float32
        self._lock = threading.Lock()  # a tokenizer's truncation settings are mutable state

    def encode_texts(self, texts: list[str], prompts: list[str], job: Job) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's vector and a fingerprint of its tokens."""
        settings = job.settings
        if (settings.kind, settings.width) != (self.kind, self.width) or settings.max_length > self.max_length:
            raise InputError(f"The saved encoder settings do not match {self.name}. Fit the model again.")
        with self._lock, torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            device_vectors, tokens = self.compute_vectors(texts, prompts, job)
        vectors = device_vectors.cpu().numpy()
        if not np.isfinite(vectors).all():
            raise InputError(f'{self.name} returned non-finite features. Try precision="float32".')
        digests = b"".join(hashlib.blake2b(np.array(ids, "<i4").data, digest_size=8).digest() for ids in tokens)
        return vectors, np.frombuffer(digests, "<i8")

    @abstractmethod
    def compute_vectors(
        self, texts: list[str], prompts: list[str], job: Job
    ) -> tuple[torch.Tensor, Sequence[Sequence[int]]]:
        """Return each text's float32 vector and its input tokens."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write a directory that loads as the same kind of model."""

    def _run_batches(
        self, lengths: Sequence[int], run_batch: Callable[[list[int]], None], job: Job, *, max_cpu_padding: float = 0
    ) -> None:
        """Call `run_batch` on indices with similar `lengths`, halving a batch that runs out of memory.

        Padding changes the rounding, and large batches gain little on a CPU, where `max_cpu_padding` limits it.
        """
        on_cpu = self.device.type == "cpu"
        max_tokens = job.batch_tokens or (self.cpu_batch_tokens if on_cpu else _GPU_BATCH_TOKENS)
        max_padding = max_cpu_padding if on_cpu and not torch.is_grad_enabled() else _GPU_MAX_PADDING
        pending_batches = list(generate_batches(lengths, max_tokens, max_padding, self.free_padding_tokens))[::-1]
        while pending_batches:
            batch = pending_batches.pop()
            try:
                run_batch(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise InputError(
                        f"{self.name} ran out of memory on {self.device} with {lengths[batch[0]]:,} tokens. Encoded "
                        "texts remain cached. Free memory and run again, or lower max_length."
                    ) from None
                pending_batches += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]


def truncate_texts(
    tokenizer: Any, texts: list[str], max_tokens: int, *, keeps_start: bool
) -> tuple[list[str], list[list[int]]]:
    """Return `texts` truncated to `max_tokens`, and their token ids.

    A text keeps its last tokens. With `keeps_start`, three quarters of `max_tokens` are its first tokens instead.
    """
    start_count = max_tokens * 3 // 4 if keeps_start else 0
    end_count = max_tokens - start_count
    encoding = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=tokenizer.is_fast, verbose=False)
    texts, tokens = list(texts), encoding["input_ids"]
    for row, token_ids in enumerate(tokens):
        if len(token_ids) > max_tokens:
            tokens[row] = token_ids[:start_count] + token_ids[-end_count:]
            if tokenizer.is_fast:
                offsets, text = encoding["offset_mapping"][row], texts[row]
                start_text = text[: offsets[start_count - 1][1]] + " " if start_count else ""
                texts[row] = start_text + text[offsets[-end_count][0] :]
            else:
                texts[row] = tokenizer.decode(tokens[row])
    return texts, tokens
