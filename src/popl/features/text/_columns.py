"""The columns made from a sentence model's embeddings."""

from dataclasses import dataclass

import numpy as np

from popl.features._features import generate_row_slices
from popl.preferences import Matrix


def get_sentence_blocks(embedding_width: int, *, has_prompts: bool) -> dict[str, int]:
    # A prompt's embedding would cancel in every comparison, so it enters only through products with the text's.
    prompt_blocks = {"relevance": 1, "text x prompt": embedding_width} if has_prompts else {}
    return {"length": 1, "text": embedding_width} | prompt_blocks


@dataclass(frozen=True)
class SentenceColumns:
    """A lazy matrix, whose rows are assembled on access from embeddings on disk."""

    lengths: np.ndarray
    texts: Matrix
    prompts: Matrix | None

    @property
    def shape(self) -> tuple[int, ...]:
        blocks = get_sentence_blocks(self.texts.shape[1], has_prompts=self.prompts is not None)
        return len(self.lengths), sum(blocks.values())

    def compute_cosines(self) -> np.ndarray:
        """Return the cosine similarity of each text's embedding with its prompt's."""
        assert self.prompts is not None
        cosines = np.zeros(len(self.lengths), np.float32)
        for rows in generate_row_slices(*self.texts.shape):
            texts, prompts = self.texts[rows], self.prompts[rows]
            cosines[rows] = np.vecdot(texts, prompts) / np.sqrt(
                np.vecdot(texts, texts) * np.vecdot(prompts, prompts) + 1e-30
            )
        return cosines

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray:
        texts = self.texts[rows]
        columns = [np.log1p(self.lengths[rows])[:, None], texts]
        if self.prompts is not None:
            products = texts * self.prompts[rows]
            columns += [products.sum(axis=1, keepdims=True), products]
        return np.concatenate(columns, axis=1, dtype=np.float32)
