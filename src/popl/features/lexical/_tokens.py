"""Texts as arrays of hashed tokens. A token is a word, an ideograph, a line break or any other visible character."""

import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise, starmap

import numpy as np

from popl.kernels import inlined, kernel
from popl.support.arrays import find_run_starts

# The shapes of tokens, of which those up to NUMBER are words. A character has one of them, or SPACE.
LOWERCASE, CAPITALIZED, UPPERCASE, IDEOGRAPH, NUMBER, PUNCTUATION, SYMBOL, LINE_BREAK, SPACE = range(9)
HASH_SEED = np.uint64(0xCBF29CE484222325)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_TABLE_SIZE = 0x20000  # the code points from here on are ideographs, or are not assigned
_IDEOGRAPH_RANGES = (0x0E00, 0x0F00), (0x3040, 0x3100), (0x3400, 0xA000)  # scripts without spaces: Thai, Lao and CJK
_APOSTROPHE, _RIGHT_QUOTE = 0x27, 0x2019
_BATCH_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class Tokens:
    """The arrays after `text_starts` have an entry for each token. Hashes ignore case; model files hold them."""

    characters: np.ndarray  # the lowercase code points of all the texts
    text_starts: np.ndarray  # (texts + 1,) token indices
    hashes: np.ndarray
    shapes: np.ndarray
    starts: np.ndarray  # indices into `characters`
    lengths: np.ndarray

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> Tokens:
        code_points = np.frombuffer(bytearray("".join(texts), "utf-32-le", "replace"), np.uint32)
        return cls(*_tokenize(code_points, np.cumsum([0, *map(len, texts)]), *_get_character_tables()))

    @property
    def text_count(self) -> int:
        return len(self.text_starts) - 1

    @cached_property
    def text_indices(self) -> np.ndarray:
        return np.repeat(np.arange(self.text_count), np.diff(self.text_starts))

    @cached_property
    def words(self) -> Tokens:
        return self.select(self.shapes <= NUMBER)

    def select(self, mask: np.ndarray) -> Tokens:
        indices = np.flatnonzero(mask)
        columns = (column[indices] for column in (self.hashes, self.shapes, self.starts, self.lengths))
        return Tokens(self.characters, np.searchsorted(indices, self.text_starts), *columns)

    def select_texts(self, mask: np.ndarray) -> Tokens:
        tokens = self.select(mask[self.text_indices])
        return replace(tokens, text_starts=tokens.text_starts[np.append(mask, True)])

    def sum_by_text(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.text_indices, values, self.text_count)

    def hash_texts(self) -> np.ndarray:
        """Return a hash of each text, which ignores case, spacing and the order of the tokens."""
        return np.diff(np.append(np.uint64(0), self.hashes.cumsum())[self.text_starts])


def iterate_batches(byte_counts: np.ndarray) -> Iterator[slice]:
    """Return slices of a few megabytes of texts, which bound the memory of their tokens."""
    starts = find_run_starts(np.cumsum(byte_counts + 256, dtype=np.int64) // _BATCH_BYTES)
    return starmap(slice, pairwise(starts.tolist()))


def find_hashes(sorted_hashes: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return the index of each of `hashes` in `sorted_hashes`, or `len(sorted_hashes)` if it is absent."""
    indices = np.searchsorted(sorted_hashes, hashes)
    is_present = sorted_hashes.take(indices, mode="clip") == hashes if len(sorted_hashes) else False
    return np.where(is_present, indices, len(sorted_hashes))


@inlined
def extend_hash(prefix_hash: np.uint64, value: np.uint64) -> np.uint64:
    """One step of a multiplicative hash with an xorshift."""
    product = (prefix_hash ^ np.uint64(value)) * _HASH_MULTIPLIER
    return product ^ (product >> np.uint64(32))


@cache
def _get_character_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return the shape and the lowercase form of each code point."""
    characters = np.arange(_TABLE_SIZE, dtype=np.uint32).view("U1").tolist()
    by_category = {"Lu": UPPERCASE, "Lt": UPPERCASE, "So": SYMBOL, "L": LOWERCASE, "M": LOWERCASE, "N": NUMBER}
    by_category |= {"Z": SPACE, "Cc": SPACE, "Cf": SPACE}
    categories = [unicodedata.category(character or " ") for character in characters]
    lookup = {name: by_category.get(name, by_category.get(name[0], PUNCTUATION)) for name in set(categories)}
    shapes, lowercase = np.array([lookup[name] for name in categories], np.uint8), np.arange(_TABLE_SIZE, dtype="u4")
    for start, stop in _IDEOGRAPH_RANGES:
        shapes[start:stop] = IDEOGRAPH
    shapes[0xFE00:0xFE10], shapes[ord("\n")], lowercase[_RIGHT_QUOTE] = SPACE, LINE_BREAK, _APOSTROPHE
    for code_point in np.flatnonzero(shapes == UPPERCASE):
        lowercase[code_point] = ord(characters[code_point].lower()[0])
    return shapes, lowercase


@inlined
def _is_alphanumeric(shape: int) -> bool:
    return shape in (LOWERCASE, UPPERCASE, NUMBER)


@kernel
def _tokenize(
    characters: np.ndarray, offsets: np.ndarray, shape_table: np.ndarray, lowercase_table: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the fields of `Tokens`. `offsets` delimit the texts in `characters`, which is lowercased in place."""
    character_count, token_count = len(characters), 0
    character_shapes, text_starts = np.full(character_count, IDEOGRAPH, np.uint8), np.zeros(len(offsets), np.int64)
    hashes, shapes = np.empty(character_count, np.uint64), np.empty(character_count, np.uint8)
    starts, lengths = np.empty(character_count, np.int64), np.empty(character_count, np.int64)
    for index, character in enumerate(characters):
        if character < len(shape_table):
            character_shapes[index], characters[index] = shape_table[character], lowercase_table[character]
    for text in range(len(offsets) - 1):
        start, stop = offsets[text], offsets[text + 1]
        while start < stop:
            end, shape = start + 1, int(character_shapes[start])
            if _is_alphanumeric(shape):
                shape = CAPITALIZED if shape == UPPERCASE else shape
                while end < stop and (
                    _is_alphanumeric(character_shapes[end])
                    or (characters[end] == _APOSTROPHE and end + 1 < stop and character_shapes[end + 1] <= UPPERCASE)
                ):
                    if character_shapes[end] == NUMBER:
                        shape = NUMBER
                    elif end == start + 1 and shape == CAPITALIZED and character_shapes[end] == UPPERCASE:
                        shape = UPPERCASE
                    end += 1
            if shape != SPACE:
                hashes[token_count], shapes[token_count] = HASH_SEED, shape
                starts[token_count], lengths[token_count] = start, end - start
                for index in range(start, end):
                    hashes[token_count] = extend_hash(hashes[token_count], characters[index])
                token_count += 1
            start = end
        text_starts[text + 1] = token_count
    indices = np.arange(token_count)  # copies, which free the unused capacity
    return characters, text_starts, hashes[indices], shapes[indices], starts[indices], lengths[indices]
