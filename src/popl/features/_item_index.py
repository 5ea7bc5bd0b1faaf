"""The training items by id, and the matching of other items to them so that they get their offsets."""

import json
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np

from popl.features._features import Features
from popl.preferences import Items


def compute_digest(*parts: object) -> str:
    """Return an 80-bit BLAKE2b digest, which replaces a training text in a model file."""
    return blake2b(ascii(parts).encode(), digest_size=10).hexdigest()


@dataclass(frozen=True, eq=False)
class KeyIndex:
    """A mapping from distinct keys to their indices."""

    keys: list[str]

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        return {key: index for index, key in enumerate(self.keys)}

    def find_indices(self, keys: list[str]) -> np.ndarray:
        """Return the index of each key, or -1 if it is missing."""
        return np.fromiter((self._index_by_key.get(key, -1) for key in keys), int, len(keys))

    def to_array(self) -> np.ndarray:
        return np.frombuffer(json.dumps(self.keys).encode(), np.uint8)

    @classmethod
    def from_array(cls, array: np.ndarray) -> KeyIndex:
        return cls([str(key) for key in json.loads(array.tobytes())])


@dataclass(frozen=True, eq=False)
class ItemIndex:
    ids: KeyIndex  # digests of the ids where items have texts, since an id may be the text itself
    features: Features
    connected_set: np.ndarray  # each item's component in the comparison graph


def compute_text_keys(items: Items, *, tolerant: bool) -> list[str]:
    """Return a digest of each text and its prompt. With `tolerant`, whitespace is normalized first."""

    def normalize_whitespace(part: Any) -> Any:
        if isinstance(part, list):
            return [message | {"content": normalize_whitespace(message["content"])} for message in part]
        return " ".join(part.split()) if isinstance(part, str) and tolerant else part

    assert items.texts is not None
    prompts = [None] * len(items) if items.prompts is None else items.prompts.to_list()
    return [
        compute_digest(normalize_whitespace(text), normalize_whitespace(prompt))
        for text, prompt in zip(items.texts, prompts, strict=True)
    ]


def match_offset_columns(
    training_items: Features,
    numbers: np.ndarray,
    level_columns: np.ndarray,
    is_constrained: np.ndarray,
    *,
    tolerant: bool,
    tolerance: float = 0.05,
) -> np.ndarray:
    """Return each training item's offset column, or -1 where the attributes show that another item reuses its id.

    `tolerant` allows differences within `tolerance` standard deviations, and any change to one of three or more
    attributes. Numbers in the mask `is_constrained` are ignored: an offset that depended on them would not be monotone.
    """
    # A training item has one indicator for each category, followed by that of its offset.
    columns = training_items.indicators.sorted_indices().indices.reshape(
        len(training_items), level_columns.shape[1] + 1
    )
    has_moved = abs(training_items.dense[:][:, : numbers.shape[1]] - numbers) > tolerance * tolerant
    has_changed = np.hstack([has_moved[:, ~is_constrained], columns[:, :-1] != level_columns])
    return np.where(has_changed.sum(axis=1) <= (tolerant and has_changed.shape[1] > 2), columns[:, -1], -1)
