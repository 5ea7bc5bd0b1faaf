"""An encoder that wraps a user's function from texts to embeddings."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, ClassVar

import numpy as np
import polars as pl

from popl.features._prompts import flatten_prompts
from popl.preferences import Items, Matrix, validate_matrix
from popl.support import InputError, PathLike

_BATCH_SIZE = 1024


@dataclass(frozen=True, eq=False)
class FunctionEncoder:
    """`function(texts)` returns a row for each text in a list. It also gets `prompts` if it has that parameter."""

    function: Callable[..., Any] | None  # not stored in a model file
    width: int = 0
    cache: dict[tuple[str, str], np.ndarray] | None = field(default_factory=dict, repr=False)
    name: ClassVar[str] = "your own function"
    head: ClassVar[None] = None
    is_tuned: ClassVar[bool] = False
    is_exportable: ClassVar[bool] = False
    can_encode_prompts: ClassVar[bool] = True
    prompt_width: ClassVar[int] = 0
    format_prompts = staticmethod(flatten_prompts)

    @classmethod
    def from_callable(cls, encoder: Any, width: int = 0) -> FunctionEncoder:
        """Wrap a function, or the `encode` method of an object such as a SentenceTransformer."""
        function = None if isinstance(encoder, str) else getattr(encoder, "encode", encoder)
        if encoder is not None and not callable(function):
            raise InputError(f"encoder must be a function from texts to embeddings here, not {type(encoder).__name__}.")
        return cls(function, width)

    def prepare(self, items: Items) -> FunctionEncoder:
        assert items.texts is not None
        prompts = None if items.prompts is None else items.prompts[:1]
        return replace(self, width=self.encode(items.texts[:1], prompts).shape[1])

    def without_cache(self) -> FunctionEncoder:
        return replace(self, cache=None)

    def save_tuned_weights(self, path: PathLike) -> None:
        """Do nothing: a function is never tuned."""

    @property
    def settings(self) -> dict[str, Any]:
        return {"kind": "function", "width": self.width}

    @property
    def blocks(self) -> dict[str, int]:
        return {"text": self.width}

    def encode(self, texts: pl.Series, prompts: pl.Series | None = None) -> Matrix:
        if self.function is None:
            raise InputError(
                "This model was fitted with a function as its encoder, and a model file stores no code. "
                "Open it in Python with popl.load(path, encoder=that_function)."
            )
        keys, cache = self._build_keys(texts, prompts), {} if self.cache is None else self.cache
        missing_keys = [key for key in dict.fromkeys(keys) if key not in cache]
        for batch_keys in batched(missing_keys, _BATCH_SIZE, strict=False):
            batch_texts, batch_prompts = map(list, zip(*batch_keys, strict=True))
            embeddings = self.function(batch_texts, **{"prompts": batch_prompts} if self._accepts_prompts else {})
            rows = np.array(validate_matrix(embeddings, "The encoder's result")[:], np.float32)
            if rows.shape != (expected_shape := (len(batch_texts), self.width or rows.shape[1])):
                raise InputError(f"The encoder returned the shape {rows.shape}, where {expected_shape} was expected.")
            cache.update(zip(batch_keys, rows, strict=True))
        return np.array([cache[key] for key in keys])

    @property
    def answer_width(self) -> int:
        return self.width

    def encode_prompts(self, prompts: pl.Series) -> np.ndarray:
        """Return the embedding of each prompt, which is passed to the function as a text."""
        return self.encode(flatten_prompts(prompts), prompts)[:]

    def append_prompt_columns(self, answer_columns: np.ndarray, prompt_embeddings: np.ndarray) -> np.ndarray:
        return answer_columns

    def compute_fingerprints(self, texts: pl.Series, prompts: pl.Series | None = None) -> np.ndarray:
        return pl.DataFrame(self._build_keys(texts, prompts), orient="row").hash_rows().to_numpy()

    @property
    def _accepts_prompts(self) -> bool:
        if self.function is None:
            return False
        # FORWARDREF tolerates annotations whose names are imported only under TYPE_CHECKING.
        return "prompts" in inspect.signature(self.function, annotation_format=Format.FORWARDREF).parameters

    def _build_keys(self, texts: pl.Series, prompts: pl.Series | None) -> list[tuple[str, str]]:
        if prompts is None or not self._accepts_prompts:
            return [(text, "") for text in texts]
        return list(zip(texts, flatten_prompts(prompts), strict=True))
