"""Text encoders: sentence models, reward models, causal language models or a function. This imports no torch."""

from popl.features.text._encoder import DEFAULT_MODEL, Encoder, TextEncoder, deserialize_encoder, resolve_encoder
from popl.features.text._function import FunctionEncoder
from popl.features.text._rubric import Rubric

__all__ = [
    "DEFAULT_MODEL",
    "Encoder",
    "FunctionEncoder",
    "Rubric",
    "TextEncoder",
    "deserialize_encoder",
    "resolve_encoder",
]
