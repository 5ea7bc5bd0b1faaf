"""The columns that precede a text's embedding: named styles, a rubric's answers and a pooled reward."""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from popl.features._features import Features
from popl.features._prompts import drop_system_messages, flatten_prompts
from popl.features.lexical import STYLES, LexicalColumns, LexicalFeatures, PromptedTexts, Style
from popl.preferences import Items, Matrix, Preferences
from popl.support import InputError
from popl.support.model_file import StoredModel

if TYPE_CHECKING:
    from popl.features.text import Encoder, Rubric

_log = logging.getLogger(__name__)

STYLE, RUBRIC, POOLED_REWARD = "style", "rubric", "pooled"
_BLOCK_SDS = {"length": 0.3, "relevance": 0.3, "text x prompt": 0.5}  # relative to the embedding and to the n-grams
_DIRECTION_RIDGE = 0.02  # per text; collinear features then share their effect
_MIN_TEXT_COUNT = 5  # on each side of a feature's mean, so that a direction is no single text's embedding


class EncodedTexts(NamedTuple):
    parts: list[Matrix]  # unstandardized: any columns of `TextFeatures`, then the encoder's
    penalties: np.ndarray | None = None  # in units of `TextFeatures.penalty_scale`


@dataclass(frozen=True, eq=False)
class TextFeatures:
    lexical: LexicalFeatures | None
    rubric: Rubric | None
    has_prompts: bool  # in training
    style_names: list[str]  # those of STYLES, after "text " where a table or the rubric has the same name
    penalty_scale: float = 1.0  # in logits; a fit sets it to the standard deviation of its rewards

    @classmethod
    def fit(
        cls, prefs: Preferences, encoder: Encoder, rubric: Rubric | None, *, is_lexical: bool
    ) -> tuple[TextFeatures, EncodedTexts]:
        """Return the fitted features, and the result of their `encode` for `prefs.items`."""
        items = prefs.items
        assert items.texts is not None
        attribute_names = [] if items.attributes is None else items.attributes.columns
        if names := [name for name in rubric.names if name in attribute_names] if rubric else []:
            raise InputError(f"The rubric name {names[0]!r} is also a column of {items.source}. Rename one of them.")
        has_prompts = items.prompts is not None and bool((flatten_prompts(items.prompts) != "").any())
        other_names = {name.casefold() for name in attribute_names + (rubric.names if rubric else [])}
        style_names = [f"text {name}" if name in other_names else name for name in STYLES]
        features = cls(None, rubric and rubric.prepare(), has_prompts, style_names)
        if not is_lexical:
            return features, features.encode(items, encoder)
        inputs = features._create_inputs(items, encoder, encoder.encode(items.texts, items.prompts))
        sds = [np.full(width, _BLOCK_SDS.get(name, 1) / width**0.5) for name, width in encoder.blocks.items()]
        lexical, columns = LexicalFeatures.fit(prefs, inputs, np.concatenate(sds))
        return replace(features, lexical=lexical), features._assemble_parts(items, inputs.embeddings, columns)

    @property
    def names(self) -> list[str]:
        """The names of the leading columns, which are all but the pooled reward."""
        return [*(self.style_names if self.lexical else ()), *(self.rubric.names if self.rubric else ())]

    @property
    def blocks(self) -> dict[str, int]:
        style_count = len(STYLES) * bool(self.lexical)
        return {STYLE: style_count, RUBRIC: len(self.names) - style_count, POOLED_REWARD: int(bool(self.lexical))}

    def describe_change(self, name: str, direction: float) -> str:
        """Return a phrase for an increase of the feature `name` if `direction` is positive, else for a decrease."""
        styles = dict(zip(self.style_names, STYLES.values(), strict=True))
        style = styles.get(name, Style(f"more {name}", f"less {name}"))
        return style.more if direction > 0 else style.less

    def encode(self, items: Items, encoder: Encoder) -> EncodedTexts:
        assert items.texts is not None
        embeddings = encoder.encode(items.texts, items.prompts)
        columns = self.lexical.encode(self._create_inputs(items, encoder, embeddings)) if self.lexical else None
        return self._assemble_parts(items, embeddings, columns)

    def without_cache(self) -> TextFeatures:
        return replace(self, rubric=self.rubric and self.rubric.without_cache())

    def serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        lexical, arrays = self.lexical.serialize() if self.lexical else (None, {})
        settings = {"lexical": lexical, "rubric": self.rubric and self.rubric.serialize()}
        settings |= {name: getattr(self, name) for name in ("has_prompts", "style_names", "penalty_scale")}
        return settings, arrays

    @classmethod
    def deserialize(cls, stored: StoredModel, encoder: Encoder, **rubric_options: Any) -> TextFeatures:
        from popl.features.text import Rubric

        settings, widths = stored.settings, (sum(encoder.blocks.values()), encoder.prompt_width)
        lexical = settings["lexical"] and LexicalFeatures.deserialize(
            replace(stored, settings=settings["lexical"]), *widths
        )
        rubric = settings["rubric"] and Rubric.deserialize(settings["rubric"], **rubric_options)
        if not 0 < (penalty_scale := float(settings["penalty_scale"])) < np.inf:
            raise ValueError(f"its penalty scale is {penalty_scale}")
        style_names = [str(name) for name, _ in zip(settings["style_names"], STYLES, strict=True)]
        return cls(lexical, rubric, bool(settings["has_prompts"]), style_names, penalty_scale)

    def _assemble_parts(self, items: Items, embeddings: Matrix, columns: LexicalColumns | None) -> EncodedTexts:
        """Compute the rubric's columns, and order them with the lexical `columns` and the `embeddings`."""
        assert items.texts is not None
        log_odds = np.zeros((len(items), 0), np.float32)
        if self.rubric:
            if self.has_prompts and items.prompts is None:
                _log.warning("The rubric's judge read prompts in training, but none were given.")
            log_odds = self.rubric.encode(items.texts, items.prompts if self.has_prompts else None)
        if columns is None:
            return EncodedTexts([log_odds, embeddings])
        leading_columns = np.column_stack([columns.styles, log_odds, columns.pooled_rewards])
        return EncodedTexts([leading_columns, embeddings], columns.penalties)

    def _create_inputs(self, items: Items, encoder: Encoder, embeddings: Any) -> PromptedTexts:
        assert items.texts is not None
        text_count = len(items)
        prompts = pl.repeat("", text_count, dtype=pl.String, eager=True)
        if self.has_prompts and items.prompts is not None:
            prompts = flatten_prompts(drop_system_messages(items.prompts))
        if not encoder.prompt_width:
            return PromptedTexts(
                items.texts, prompts, embeddings, np.zeros((text_count, 0), np.float32), np.ones(text_count)
            )
        relevances = np.where((prompts == "").to_numpy(), 1, embeddings.compute_cosines())
        return PromptedTexts(items.texts, prompts, embeddings, embeddings.prompts, relevances)


@dataclass(frozen=True, eq=False)
class NamedDirections:
    """The ridge regression of the standardized text columns Y on the named ones X, within prompts.

    An embedding also encodes style, so a named feature's coefficient is only its partial effect. A head's
    product with a row of `slopes` is the total effect: the slope of its rewards' regression on that feature.
    """

    slopes: np.ndarray  # (named, text columns): (X'X + ridge)^-1 X'Y; 0 for a feature that is nearly constant
    error_factors: np.ndarray  # (named,): a slope's standard error over texts, for residuals of variance 1

    @classmethod
    def fit(cls, features: Features, text_columns: slice, named_count: int, items: Items) -> NamedDirections:
        """`features` are those of `items`, and their `text_columns` begin with the named ones."""
        rows, prompt_codes = _sample_prompts(items)
        columns = features.dense[rows][:, text_columns]
        membership = sparse.eye_array(prompt_codes.max() + 1, format="csr")[prompt_codes]
        means = (membership.T @ columns) / membership.sum(axis=0).clip(1)[:, None]
        has_shared_prompts = len(np.unique(prompt_codes)) <= 0.75 * len(columns)  # votes may have one text per prompt
        targets = columns - (membership @ means if has_shared_prompts else columns.mean(axis=0))
        named = targets[:, :named_count]
        is_varying = np.minimum((named > 1e-4).sum(axis=0), (named < -1e-4).sum(axis=0)) >= _MIN_TEXT_COUNT
        named = named * is_varying
        ridges = _DIRECTION_RIDGE * np.square(named).sum(axis=0) + ~is_varying
        projector = np.linalg.solve(named.T @ named + np.diag(ridges), named.T)
        return cls((projector @ targets).astype(np.float32), np.linalg.norm(projector, axis=1).astype(np.float32))


def _sample_prompts(items: Items, max_sample_size: int = 4096) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of a sample of `items`, drawn by whole prompts, and the code of each one's prompt."""
    rng = np.random.default_rng(0)
    codes = np.zeros(len(items), int)
    if items.prompts is not None:
        codes = flatten_prompts(items.prompts).rank("dense").to_numpy()
    rows = np.lexsort((rng.random(len(codes)), rng.permutation(codes.max() + 1)[codes]))[:max_sample_size]
    return rows, np.unique(codes[rows], return_inverse=True)[1]
