"""Low-rank adapters (LoRA, Hu et al. 2021), stored in a file beside the unchanged base weights.

An adapter's update is often below the rounding error of a bfloat16 weight, so it is merged only into float32 weights.
"""

from collections.abc import Mapping
from pathlib import Path

import torch
from peft import LoraConfig, LoraModel
from safetensors.torch import load_file

_RANK, _ADAPTER_NAME = 16, "popl"


def add_adapters(module: torch.nn.Module, weights: Mapping[str, torch.Tensor] | None = None) -> LoraModel:
    """Add adapters to `module` in place. They use the tensors in `weights`, or else start as a zero update."""
    targets = "all-linear" if weights is None else sorted({name.partition(".lora_")[0] for name in weights})
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        adapted = LoraModel(module, LoraConfig(r=_RANK, lora_alpha=_RANK, target_modules=targets), _ADAPTER_NAME)
    if weights is not None:
        if mismatched_names := weights.keys() ^ get_adapter_weights(module).keys():
            raise ValueError(f"Its adapters do not match its layers, for example {min(mismatched_names)}.")
        module.load_state_dict(weights, strict=False, assign=True)
    return adapted


def get_adapter_weights(module: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    return {name: weight for name, weight in module.named_parameters() if ".lora_" in name}


def load_adapters(
    module: torch.nn.Module, path: Path, *, device: torch.device, dtype: torch.dtype, merge: bool
) -> None:
    adapted = add_adapters(module, {name: weight.to(device, dtype) for name, weight in load_file(path).items()})
    if merge:
        adapted.merge_and_unload()
    module.eval().requires_grad_(False)
