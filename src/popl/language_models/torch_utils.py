"""Device selection, batching and loading utilities for any transformers model. Imports torch."""

import platform
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from huggingface_hub.utils import are_progress_bars_disabled
from transformers.utils import logging as transformers_logging


def get_default_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` supports bfloat16 in hardware. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def is_out_of_memory(error: BaseException) -> bool:
    message = str(error)
    return (
        isinstance(error, torch.OutOfMemoryError | MemoryError) or "out of memory" in message or "t allocate" in message
    )


def generate_batches(
    lengths: Sequence[int], max_tokens: int, max_padding: float, free_padding: int = 0
) -> Iterator[list[int]]:
    """Yield batches of indices into `lengths`, longest first.

    A batch has at most `max_tokens` padded tokens. Beyond `free_padding` tokens in all, padding is at most the fraction
    `max_padding` of any row.
    """
    batch: list[int] = []
    padding = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        longest = lengths[batch[0]] if batch else 0
        padding += max(longest - lengths[index], 0)
        is_too_short = padding > free_padding and lengths[index] < (1 - max_padding) * longest
        if batch and ((len(batch) + 1) * longest > max_tokens or is_too_short):
            yield batch
            batch, padding = [], 0
        batch.append(index)
    if batch:
        yield batch


def use_onednn(module: torch.nn.Module) -> None:
    """Run the float32 linear layers of `module` with oneDNN on x86 CPUs, by converting their inputs to its layout.

    Eager torch uses MKL, which does not use AVX-512 on AMD CPUs and rounds differently in small batches.
    """
    if platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available():
        for layer in module.modules():
            if type(layer) is torch.nn.Linear and layer.weight.is_cpu and layer.weight.dtype == torch.float32:
                layer.forward = partial(_apply_onednn_linear, layer)  # type: ignore[method-assign]


def _apply_onednn_linear(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.linear(inputs.to_mkldnn(), layer.weight, layer.bias).to_dense()


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Suppress warnings about unused weights, and progress bars unless standard error is a terminal."""
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hide_bars = not are_progress_bars_disabled() and not (sys.stderr and sys.stderr.isatty())
    if hide_bars:
        transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if hide_bars:
            transformers_logging.enable_progress_bar()
