"""A prefix tree of token sequences, flattened into one row so that a causal model processes a shared prefix once.

The row is in depth-first order. A token keeps its position in its sequences and attends only to its ancestors, so its
hidden state equals the one from a separate forward pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass
class Tree:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    members: list[int] = field(default_factory=list)  # the indices of its sequences
    paths: list[list[int]] = field(default_factory=list)  # for each sequence, its indices in `tokens`

    def add(self, member: int, sequence: Sequence[int], prefix_length: int) -> None:
        """Add a sequence whose first `prefix_length` tokens equal those of the previous sequence."""
        start = len(self.tokens)
        self.tokens += sequence[prefix_length:]
        self.positions += range(prefix_length, len(sequence))
        self.paths.append([*(self.paths[-1][:prefix_length] if prefix_length else ()), *range(start, len(self.tokens))])
        self.members.append(member)

    def visible(self, size: int) -> np.ndarray:
        """(size, size) attention mask: whether the row's token attends to the column's. Padding attends to itself."""
        indices = np.arange(size)
        last_descendant = indices.copy()
        for path in self.paths:
            last_descendant[path] = np.maximum(last_descendant[path], path[-1])
        return (indices <= indices[:, None]) & (indices[:, None] <= last_descendant)


def get_common_prefix_length(first: Sequence[int], second: Sequence[int]) -> int:
    mismatches = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(mismatches, min(len(first), len(second)))
