"""The three kinds of encoder model, in torch."""

from popl.features.text._models._loading import get_cached_model, load_model, unload_models

__all__ = ["get_cached_model", "load_model", "unload_models"]
