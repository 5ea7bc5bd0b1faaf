"""The expected text features of an answer to a prompt, as a function of the prompt alone."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from popl.features._features import Features
from popl.features._item_index import KeyIndex, compute_digest
from popl.features._prompts import flatten_prompts
from popl.features._scaling import Scaling
from popl.preferences import Items

if TYPE_CHECKING:
    from popl.features.text import Encoder

_log = logging.getLogger(__name__)

_MAX_STORED_MEANS = 256
_MIN_GROUP_SIZE = 5  # answers for each stored mean, and prompts for each stored axis
_RELATIVE_PENALTIES = np.logspace(-3, 3, 13)  # of the mean eigenvalue of the embeddings' Gram matrix


@dataclass(frozen=True, eq=False)
class PromptBaselines:
    """The mean answer columns of a prompt with embedding p, in the encoder's unstandardized units.

    A frequent training prompt has a stored mean. Any other gets `intercept + slope * p + p @ input_axes @ output_axes`,
    where `slope * p` applies to the answer's embedding. Products with the prompt are computed from p and not stored.
    A mean covers at least five distinct answers and there is at most one axis for five prompts, so the arrays hold no
    single text's or prompt's embedding.
    """

    prompt_keys: KeyIndex  # digests of the prompts in `means`
    means: np.ndarray  # (prompts, answer columns)
    intercept: np.ndarray  # (answer columns,)
    slope: np.ndarray  # (1,)
    input_axes: np.ndarray  # (embedding width, rank)
    output_axes: np.ndarray  # (rank, answer columns)

    @classmethod
    def fit(
        cls, encoder: Encoder, start: int, scaling: Scaling, items: Items, features: Features, compared: np.ndarray
    ) -> PromptBaselines | None:
        """Return None unless the `compared` items have at least two prompts.

        `features` are those of `items`, and their text columns begin at `start`.
        """
        if items.prompts is None or items.texts is None or not encoder.can_encode_prompts:
            return None
        groups = _sample_answers(items.texts.gather(compared), items.prompts.gather(compared))
        if len(groups) < 2:
            return None
        answer_indices = [compared[indices] for indices in groups["index"].to_list()]
        prompts = items.prompts.gather([indices[0] for indices in answer_indices])
        try:
            embeddings = encoder.encode_prompts(prompts).astype(float)
        except Exception as error:
            if encoder.settings["kind"] != "function":
                raise
            # A user's function may accept only answers, as a lookup of precomputed embeddings does.
            _log.info(f"Rewards are not centred by prompt: the encoder raised {error!r} for a prompt given as a text.")
            return None
        columns = slice(start, features.dense_width - sum(encoder.blocks.values()) + encoder.answer_width)
        factor = scaling.factor[columns]
        scale = np.divide(1, factor, out=np.zeros(len(factor)), where=factor != 0)
        means = np.array([features.dense[indices][:, columns].mean(axis=0) for indices in answer_indices], float)
        centred = embeddings - embeddings.mean(axis=0)
        predictor = _pad_embeddings(centred, len(factor)) * factor
        slope = np.sum(predictor * means) / (np.square(predictor).sum() or 1)
        input_axes, output_axes = fit_reduced_rank_ridge(centred, means - means.mean(axis=0) - slope * predictor)
        means, output_axes = means * scale + scaling.centre[columns], output_axes * scale
        predictions = slope * _pad_embeddings(embeddings, len(factor)) + embeddings @ input_axes @ output_axes
        frequent_indices = np.flatnonzero(groups["index"].list.len() >= _MIN_GROUP_SIZE)[:_MAX_STORED_MEANS]
        arrays = means[frequent_indices], (means - predictions).mean(axis=0), np.array([slope]), input_axes, output_axes
        keys = KeyIndex(_digest_prompts(encoder.format_prompts(prompts.gather(frequent_indices))))
        return cls(keys, *(array.astype(np.float32) for array in arrays))

    def predict(self, encoder: Encoder, prompts: pl.Series) -> np.ndarray:
        """Return the expected text columns for each prompt. Equal prompts are encoded once."""
        keys = _digest_prompts(encoder.format_prompts(prompts))
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        embeddings = encoder.encode_prompts(prompts.gather(first_indices))
        columns = self.intercept + self.slope * _pad_embeddings(embeddings, len(self.intercept))
        columns += embeddings @ self.input_axes @ self.output_axes
        indices = self.prompt_keys.find_indices([keys[index] for index in first_indices])
        columns[indices >= 0] = self.means[indices[indices >= 0]]
        leading, encoder_columns = np.hsplit(columns, [-encoder.answer_width])
        return np.hstack([leading, encoder.append_prompt_columns(encoder_columns, embeddings)])[inverse]

    def serialize(self) -> dict[str, np.ndarray]:
        return vars(self) | {"prompt_keys": self.prompt_keys.to_array()}

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], encoder: Encoder | None, leading_width: int) -> PromptBaselines:
        """Raises ValueError or KeyError if the arrays do not match `encoder` and the text columns before its own."""
        if encoder is None or not encoder.can_encode_prompts:
            raise ValueError("its prompt baselines do not match its encoder")
        keys, rank = KeyIndex.from_array(arrays["prompt_keys"]), len(arrays["output_axes"])
        column_count = leading_width + encoder.answer_width
        shapes = {
            "means": (len(keys), column_count),
            "intercept": (column_count,),
            "slope": (1,),
            "input_axes": (encoder.answer_width - encoder.blocks.get("length", 0), rank),
            "output_axes": (rank, column_count),
        }
        if not all(arrays[name].shape == shape and np.isfinite(arrays[name]).all() for name, shape in shapes.items()):
            raise ValueError("its prompt baselines do not match its encoder")
        return cls(keys, **{name: arrays[name] for name in shapes})


def fit_reduced_rank_ridge(
    inputs: np.ndarray, targets: np.ndarray, *, max_rank: int = 32
) -> tuple[np.ndarray, np.ndarray]:
    """Return factors of `(X'X + penalty I)^-1 X'Y V V'` for centred X and Y; V has the fitted values' leading axes.

    The penalty minimizes the leave-one-out error `|(Y - HY) / (1 - diag(H))|^2` of the full-rank hat matrix H
    with an intercept.
    """
    rank = min(max_rank, len(inputs) // _MIN_GROUP_SIZE, inputs.shape[1], targets.shape[1])
    eigenvalues, axes = np.linalg.eigh(inputs @ inputs.T)
    if not rank or eigenvalues[-1] <= 0:
        return np.zeros((inputs.shape[1], 0)), np.zeros((0, targets.shape[1]))
    eigenvalues, rotated = eigenvalues.clip(0), axes.T @ targets
    gram = rotated @ rotated.T

    def compute_error(penalty: float) -> float:
        residual_axes = axes * (penalty / (eigenvalues + penalty))
        complements = np.sum(residual_axes * axes, axis=1) - 1 / len(inputs)
        return np.sum(np.sum(residual_axes @ gram * residual_axes, axis=1) / np.square(complements))

    penalty = min(_RELATIVE_PENALTIES * eigenvalues.mean(), key=compute_error)
    shrinkage = eigenvalues / (eigenvalues + penalty)
    leading = np.linalg.eigh(gram * np.outer(shrinkage, shrinkage))[1][:, -rank:]
    output_axes = np.linalg.qr(rotated.T @ (leading * shrinkage[:, None]))[0]
    return inputs.T @ (axes / (eigenvalues + penalty) @ (rotated @ output_axes)), output_axes.T


def _pad_embeddings(embeddings: np.ndarray, column_count: int) -> np.ndarray:
    """Return `embeddings` with leading zeros for the answer columns that precede the embedding."""
    return np.pad(embeddings, [(0, 0), (column_count - embeddings.shape[1], 0)])


def _sample_answers(
    texts: pl.Series, prompts: pl.Series, *, max_prompt_count: int = 512, max_answer_count: int = 8192
) -> pl.DataFrame:
    """Return a row for each of the most answered prompts, with a list `index` of a sample of its answers.

    Hashes break ties, so the sample does not depend on row order.
    """
    table = pl.DataFrame({"prompt": flatten_prompts(prompts).hash(), "text": texts.hash()}).with_row_index("index")
    table = table.unique(["prompt", "text"], keep="first").sort("text")
    groups = table.group_by("prompt").agg("index").sort(pl.col("index").list.len(), "prompt", descending=True)
    groups = groups.head(max_prompt_count)
    return groups.with_columns(pl.col("index").list.head(max_answer_count // len(groups)))


def _digest_prompts(prompts: pl.Series) -> list[str]:
    digests = {prompt: compute_digest(prompt) for prompt in prompts.unique()}
    return [digests[prompt] for prompt in prompts]
