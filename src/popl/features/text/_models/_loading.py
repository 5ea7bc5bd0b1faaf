"""Detecting a model's kind from its files, loading it, and caching loaded models."""

import gc
import json
from functools import lru_cache
from pathlib import Path

import torch
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from popl.features.text._models._base import Model
from popl.features.text._settings import Checkpoint
from popl.language_models.hub import ADAPTER_FILE, create_remote_code_error, get_model_directory
from popl.language_models.torch_utils import is_out_of_memory, silence_transformers, use_onednn
from popl.support import InputError


@lru_cache(maxsize=2)
def get_cached_model(checkpoint: Checkpoint) -> Model:
    """Return the model for inference, from a process-wide cache."""
    model = load_model(checkpoint)
    use_onednn(model.module)
    return model


def unload_models() -> None:
    """Free the memory of cached and of unreferenced models."""
    get_cached_model.cache_clear()
    gc.collect()  # a layer whose `forward` was replaced is in a reference cycle


def load_model(checkpoint: Checkpoint, *, merge_adapters: bool = True) -> Model:
    """Load a separate copy of the model. Its adapters, if any, are merged only into float32 weights."""
    with silence_transformers():
        directory = get_model_directory(
            checkpoint.name, checkpoint.revision, trust_remote_code=checkpoint.trust_remote_code
        )
        try:
            # Initializing a new head must not advance the caller's random generator.
            with torch.random.fork_rng(devices=[]):
                model = _detect_model_class(directory)(directory, checkpoint)
            if (directory / ADAPTER_FILE).exists():
                from popl.features.text._models._adapters import load_adapters

                merge = merge_adapters and model.dtype == torch.float32
                load_adapters(
                    model.module, directory / ADAPTER_FILE, device=model.device, dtype=model.dtype, merge=merge
                )
            return model
        except InputError:
            raise
        except Exception as error:  # each library raises different exceptions for invalid files
            if is_out_of_memory(error):
                raise InputError(
                    f"{checkpoint.name} does not fit in memory. Free memory, or use a smaller model or another device."
                ) from error
            if "trust_remote_code" in str(error):
                raise create_remote_code_error(checkpoint.name) from error
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load {checkpoint.name} as an encoder: {reason}") from error


def _detect_model_class(directory: Path) -> type[Model]:
    config_path = directory / "config.json"
    config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
    class_names = " ".join([*(config.get("architectures") or []), *config.get("auto_map", {})])
    model_type = config.get("model_type")
    is_causal = model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES and (
        model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or "ForCausalLM" in class_names
    )
    has_trained_head = "ForSequenceClassification" in class_names
    if not has_trained_head and ((directory / "modules.json").exists() or not is_causal):
        from popl.features.text._models._sentence import SentenceModel

        return SentenceModel
    from popl.features.text._models._decoder import Decoder
    from popl.features.text._models._transformer import Classifier

    return Decoder if is_causal and not config.get("is_encoder_decoder") else Classifier
