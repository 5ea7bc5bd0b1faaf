"""Loading a transformers model, with the dtype and layers that are fastest on this device."""

from typing import Any

import torch
import transformers
from transformers.activations import NewGELUActivation

from popl.language_models.hub import create_remote_code_error, get_model_directory
from popl.language_models.torch_utils import get_default_device, has_bfloat16, silence_transformers, use_onednn
from popl.support import InputError


def load_model(name: str, revision: str, *, exact: bool, trust_remote_code: bool) -> tuple[Any, Any]:
    """Return the model and its tokenizer."""
    device = get_default_device()
    dtype = torch.bfloat16 if has_bfloat16(device) and not exact else torch.float32
    with silence_transformers():
        directory = get_model_directory(name, revision, trust_remote_code=trust_remote_code, role="judge")
        try:
            config = transformers.AutoConfig.from_pretrained(directory, trust_remote_code=trust_remote_code)
            model_class = (
                transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
            )
            model = model_class.from_pretrained(
                directory,
                dtype=dtype,
                use_safetensors=None if trust_remote_code else True,
                trust_remote_code=trust_remote_code,
            )
            tokenizer = transformers.AutoTokenizer.from_pretrained(directory, trust_remote_code=trust_remote_code)
        except (OSError, ValueError) as error:
            if "trust_remote_code" in str(error):
                raise create_remote_code_error(name) from error
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"Cannot load {name} as a language model: {reason}") from error
    model = model.to(device).eval().requires_grad_(False)
    use_onednn(model)
    for path, layer in list(model.named_modules()):
        if isinstance(layer, NewGELUActivation):  # the same function in one pass instead of eight
            model.set_submodule(path, torch.nn.GELU(approximate="tanh"))
    return model, tokenizer
