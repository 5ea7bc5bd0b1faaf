"""The text encoder: its options, its stored settings, and the columns that it computes."""

import copy
import logging
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from pydantic import ValidationError

from popl.features._prompts import (
    detect_prompt_style,
    drop_system_messages,
    flatten_prompts,
    has_varying_system_messages,
)
from popl.features.text._cache import resolve_root
from popl.features.text._columns import SentenceColumns, get_sentence_blocks
from popl.features.text._function import FunctionEncoder
from popl.features.text._inference import encode_with_cache, load_metadata
from popl.features.text._settings import PRECISIONS, Checkpoint, Job, Settings
from popl.language_models.hub import get_model_directory, resolve_revision
from popl.preferences import Items, Matrix
from popl.support import InputError, PathLike, create_temporary_directory, require_count, require_extra

if TYPE_CHECKING:
    from popl.features.text._trainable import Trainable

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_DEFAULT_MAX_LENGTH = 4096
_E5_PATTERN = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")  # trained with a prefix
_RUNTIME_OPTIONS = {"trust_remote_code", "ray", "precision", "device", "batch_tokens", "cache"}

_log = logging.getLogger(__name__)


class TextEncoder:
    """A sentence-transformers model, reward model or causal language model, as `fit`'s `encoder`.

    Args:
        name: Its Hub name or directory. The default is MiniLM.
        trust_remote_code: Allow code from the model's repository, and weights that are not safetensors.
        ray: The address of a Ray cluster to encode on.
        revision: A branch, tag or commit. The default is the downloaded copy, or else main.
        max_length: In tokens. The default is the model's limit, at most 4,096.
        precision: "float32", "bfloat16", or "auto": bfloat16 on CUDA GPUs that have it, and for sentence models on CPUs
            that have it.
        device: A torch device. The default is a GPU if there is one.
        batch_tokens: The maximum tokens in one forward pass: by default 16,384 on a GPU, and on a CPU 1,024, or 2,048
            for a sentence model. A batch that runs out of memory is halved.
        cache: A directory, True for the user's cache directory, or False.
        prefix: A string that a sentence model prepends to each text. The default is "query: " for e5 models, and
            otherwise the model's default prompt.
    """

    def __init__(
        self,
        name: PathLike | None = None,
        *,
        trust_remote_code: bool = False,
        ray: str | None = None,
        revision: str | None = None,
        max_length: int | None = None,
        precision: str = "auto",
        device: str | None = None,
        batch_tokens: int | None = None,
        cache: PathLike | bool = True,
        prefix: str | None = None,
    ) -> None:
        if precision not in PRECISIONS:
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
        if max_length is not None:
            require_count("max_length", max_length, minimum=16, maximum=1 << 20)
        if batch_tokens is not None:
            require_count("batch_tokens", batch_tokens)
        self.name = DEFAULT_MODEL if name is None else os.path.expanduser(name)
        self._checkpoint = Checkpoint(self.name, revision or "", trust_remote_code, precision, device)
        self._ray, self._max_length, self._batch_tokens, self._cache = ray, max_length, batch_tokens, cache
        self._prefix = prefix
        self._settings: Settings | None = None

    def __repr__(self) -> str:
        return f"TextEncoder({self.name!r})"

    def prepare(self, items: Items) -> TextEncoder:
        """Return a copy with the model's revision pinned, and the prompt settings detected from `items`."""
        require_extra("text", "Learning from texts, unless they are bare names (--layout names),")
        prepared = copy.copy(self)
        if self._settings is None:
            name, revision = resolve_revision(self.name, self._checkpoint.revision or None)
            prepared._checkpoint = replace(self._checkpoint, name=name, revision=revision)
        metadata, style = prepared._load_metadata(), detect_prompt_style(items.prompts)
        is_sentence_model = metadata["kind"] == "sentence"
        if is_sentence_model and items.prompts is not None and items.prompts.n_unique() == 1:
            style = "none"  # products with a constant prompt only rescale the text's columns
        skips_system_messages = is_sentence_model and not has_varying_system_messages(items.prompts)
        prompt_settings: dict[str, Any] = {"prompts": style, "skips_system_messages": skips_system_messages}
        if self._settings is not None:
            prepared._settings = self._settings.model_copy(update=prompt_settings)
            return prepared
        if self._prefix and not is_sentence_model:
            raise InputError(f"prefix requires a sentence model, and {self.name} is not one. Add it to the prompts.")
        is_e5 = is_sentence_model and _E5_PATTERN.fullmatch(Path(self.name).name)
        prepared._settings = Settings(
            prefix=("query: " if is_e5 else "") if self._prefix is None else self._prefix,
            name=prepared._checkpoint.name,
            revision=prepared._checkpoint.revision,
            kind=metadata["kind"],
            width=metadata["width"],
            max_length=min(int(self._max_length or _DEFAULT_MAX_LENGTH), metadata["max_length"]),
            **prompt_settings,
        )
        return prepared

    @classmethod
    def from_settings(
        cls, settings: dict[str, Any], *, directory: Path = Path(), encoder: PathLike | None = None, **options: Any
    ) -> TextEncoder:
        """Restore the encoder of a model file in `directory`. `encoder` is the new path of a model that has moved."""
        if unknown_options := options.keys() - _RUNTIME_OPTIONS:
            raise InputError(f"A saved text model has no option {min(unknown_options)!r}.")
        try:
            stored = Settings.model_validate(settings)
        except ValidationError as error:
            raise InputError(
                "This model's encoder settings are damaged or come from a newer popl. Upgrade popl, or fit again."
            ) from error
        if encoder is not None and not stored.tuned:
            stored = stored.model_copy(update={"name": os.path.abspath(encoder)})
        name = os.path.abspath(encoder or directory / stored.tuned_directory_name) if stored.tuned else stored.name
        restored = cls(name, revision=stored.revision, **options)
        restored._settings = stored
        return restored

    def create_trainable(self, texts: pl.Series, prompts: pl.Series | None) -> Trainable:
        """Return a copy of the model to train on `texts`. A sentence model is trained on the texts alone."""
        from popl.features.text._trainable import Trainable

        settings = self._job.settings
        if prompts is None or settings.prompts == "none" or settings.kind == "sentence":
            return Trainable(self._job, texts.to_list(), [""] * len(texts))
        return Trainable(self._job, texts.to_list(), settings.serialize_prompts(prompts).to_list())

    def with_tuned_weights(self, directory: Path) -> TextEncoder:
        """Return a copy that uses the weights in `directory`, which `save_tuned_weights` will copy."""
        tuned, (name, revision) = copy.copy(self), resolve_revision(str(directory), None)
        tuned._checkpoint, tuned._ray = replace(self._checkpoint, name=name, revision=revision), None
        tuned._settings = self._job.settings.model_copy(update={"revision": revision, "tuned": True})
        return tuned

    def save_tuned_weights(self, path: PathLike) -> None:
        """Copy a tuned encoder's directory next to `path`, unless it exists. Its name is a digest of its content."""
        target = Path(path).parent / self.tuned_directory_name
        if self.is_tuned and not target.exists():
            try:
                with create_temporary_directory(target.parent) as temporary_directory:
                    checkpoint = self._checkpoint
                    source = get_model_directory(
                        checkpoint.name, checkpoint.revision, trust_remote_code=checkpoint.trust_remote_code
                    )
                    shutil.copytree(source, temporary_directory / "encoder").rename(target)
            except OSError as error:
                raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error

    def without_cache(self) -> TextEncoder:
        """Return a copy that neither reads nor writes the feature cache."""
        uncached = copy.copy(self)
        uncached._cache = False
        return uncached

    @property
    def settings(self) -> dict[str, Any]:
        return self._job.settings.serialize()

    @property
    def blocks(self) -> dict[str, int]:
        """The name and width of each block of columns, in order."""
        settings = self._job.settings
        if settings.kind == "sentence":
            return get_sentence_blocks(settings.width, has_prompts=settings.prompts != "none")
        return {"hidden state": settings.width}

    @property
    def head(self) -> np.ndarray | None:
        """A reward model's trained weights over the columns."""
        weights = None if self._job.settings.kind == "sentence" else self._load_metadata()["head"]
        return None if weights is None else np.array(weights)

    @property
    def is_tuned(self) -> bool:
        return self._settings is not None and self._settings.tuned

    @property
    def tuned_directory_name(self) -> str:
        return self._job.settings.tuned_directory_name

    def get_base_encoder(self) -> TextEncoder:
        """Return the encoder before tuning, which is `self` if it is not tuned."""
        settings = self._settings
        if settings is None or not settings.tuned:
            return self
        options = {name: getattr(self._checkpoint, name) for name in ("trust_remote_code", "precision", "device")}
        return TextEncoder(
            settings.name, max_length=settings.max_length, prefix=settings.prefix, cache=self._cache, **options
        )

    @property
    def is_exportable(self) -> bool:
        """Whether the columns are exactly the input of the last layer of AutoModelForSequenceClassification."""
        return self._job.settings.kind != "sentence"

    def encode(self, texts: pl.Series, prompts: pl.Series | None = None) -> Matrix:
        """Return a lazy matrix with one float32 row for each text."""
        parts = [vectors for vectors, _ in self._encode_parts(texts, prompts)]
        if self._job.settings.kind != "sentence":
            return parts[0]
        return SentenceColumns(texts.str.len_chars().to_numpy(), parts[0], parts[1] if len(parts) > 1 else None)

    @property
    def can_encode_prompts(self) -> bool:
        return self._job.settings.prompts != "none"

    @property
    def prompt_width(self) -> int:
        """The width of the prompts' embeddings in the result of `encode`, which only a sentence model has."""
        return self.blocks.get("text x prompt", 0)

    @property
    def answer_width(self) -> int:
        """The count of leading columns that are not products with the prompt's embedding."""
        return self._job.settings.width + self.blocks.get("length", 0)

    def format_prompts(self, prompts: pl.Series) -> pl.Series:
        """Return each prompt as plain text, without the messages that the model skips."""
        skips_system_messages = self._job.settings.skips_system_messages
        return flatten_prompts(drop_system_messages(prompts) if skips_system_messages else prompts)

    def encode_prompts(self, prompts: pl.Series) -> np.ndarray:
        """Return the embedding of each prompt. A sentence model reads it from the cache entry that `encode` uses."""
        settings, empty_strings = self._job.settings, pl.repeat("", len(prompts), dtype=pl.String, eager=True)
        if settings.kind == "sentence":
            embeddings, _ = self._encode_with_cache(empty_strings, settings.serialize_prompts(prompts))
        else:
            embeddings = self.encode(flatten_prompts(prompts), empty_strings)
        return embeddings[:].astype(np.float32)

    def append_prompt_columns(self, answer_columns: np.ndarray, prompt_embeddings: np.ndarray) -> np.ndarray:
        """Return all the columns of `encode`, from the first `answer_width` and the result of `encode_prompts`."""
        if self._job.settings.kind != "sentence":
            return answer_columns
        lengths = np.expm1(answer_columns[:, 0].astype(float))
        return SentenceColumns(lengths, answer_columns[:, 1:], prompt_embeddings)[:]

    def compute_fingerprints(self, texts: pl.Series, prompts: pl.Series | None = None) -> np.ndarray:
        """Return a 64-bit hash of each item's tokens after truncation."""
        combined = np.zeros(len(texts), np.uint64)
        for _, fingerprints in self._encode_parts(texts, prompts):
            combined = combined * np.uint64(0x9E3779B97F4A7C15) + fingerprints.view(np.uint64)
        return combined

    def save_with_head(self, directory: Path, weights: np.ndarray) -> None:
        """Write the model, as a transformers sequence classifier whose one logit is `columns @ weights`."""
        from popl.features.text._export import save_with_head

        save_with_head(self._job, directory, weights)

    @property
    def _job(self) -> Job:
        if self._settings is None:
            raise InputError("This encoder is not prepared yet. Pass it to popl.fit, or call prepare(items).")
        return Job(self._checkpoint, self._settings, self._batch_tokens)

    def _load_metadata(self) -> dict[str, Any]:
        return load_metadata(self._checkpoint, resolve_root(self._cache), self._ray)

    def _encode_parts(self, texts: pl.Series, prompts: pl.Series | None) -> list[tuple[Matrix, np.ndarray]]:
        settings = self._job.settings
        empty_strings = pl.repeat("", len(texts), dtype=pl.String, eager=True)
        if settings.prompts == "none":
            return [self._encode_with_cache(texts, empty_strings)]
        if prompts is None:
            _log.warning("This model was fitted on texts with prompts, but none were given, so empty prompts are used.")
        elif len(prompts) != len(texts):
            raise InputError(f"There are {len(texts):,} texts but {len(prompts):,} prompts. Give one for each text.")
        prompts = settings.serialize_prompts(empty_strings if prompts is None else prompts)
        if settings.kind == "sentence":
            return [self._encode_with_cache(texts, empty_strings), self._encode_with_cache(empty_strings, prompts)]
        return [self._encode_with_cache(texts, prompts)]

    def _encode_with_cache(self, texts: pl.Series, prompts: pl.Series) -> tuple[Matrix, np.ndarray]:
        return encode_with_cache(self._job, texts, prompts, resolve_root(self._cache), self._ray)


Encoder = TextEncoder | FunctionEncoder


def resolve_encoder(encoder: Any) -> Encoder:
    """Convert the `encoder` option: an encoder, a model's name or directory, a function, or None for the default."""
    if isinstance(encoder, Encoder):
        return encoder
    if isinstance(encoder, str | os.PathLike | None):
        return TextEncoder(encoder)
    return FunctionEncoder.from_callable(encoder)


def deserialize_encoder(settings: dict[str, Any], directory: Path, **options: Any) -> Encoder:
    """Restore an encoder from the `settings` of a model file in `directory`."""
    if settings["kind"] == "function":
        return FunctionEncoder.from_callable(options.get("encoder"), int(settings["width"]))
    return TextEncoder.from_settings(settings, directory=directory, **options)
