"""The options of a fit that concern texts, and their defaults."""

import logging
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from popl.features import EncodedTexts, Recipe, TextFeatures, convert_names_to_texts
from popl.preferences import Preferences
from popl.support import InputError, has_extra

if TYPE_CHECKING:
    from popl.features.text import Encoder

_log = logging.getLogger(__name__)

_MIN_VOTES, _MIN_MEDIAN_VOTES = 5, 30  # per item, for a fit without the default encoder


@dataclass(frozen=True)
class TextOptions:
    """The fields are `fit`'s arguments."""

    encoder: Any = None
    rubric: Any = None
    lexical: bool | None = None

    @property
    def requires_texts(self) -> bool:
        return self.encoder is not None or self.rubric is not None or bool(self.lexical)

    def with_defaults(self, recipe: Recipe) -> TextOptions:
        """Return a copy in which the options that are None are taken from a previous model's `recipe`."""
        features, encoder = recipe.text_features, recipe.encoder if self.encoder is None else self.encoder
        rubric = features.rubric if features and self.rubric is None else self.rubric
        lexical = bool(features and features.lexical) if self.lexical is None and recipe.encoder else self.lexical
        return TextOptions(encoder, rubric, lexical)

    def select_inputs(self, prefs: Preferences) -> Preferences:
        """Read names as texts if an option needs texts. Otherwise drop the texts of votes where possible."""
        items = prefs.items
        if self.requires_texts:
            return replace(prefs, items=convert_names_to_texts(items)) if items.are_bare_names else prefs
        if items.texts is None or items.ids is None or items.prompts is not None or not prefs.are_votes.all():
            return prefs
        vote_counts = np.bincount(np.maximum(prefs.chosen, prefs.rejected)[prefs.informative], minlength=len(items))
        has_many_votes = vote_counts.min() >= _MIN_VOTES and np.median(vote_counts) >= _MIN_MEDIAN_VOTES
        if not has_many_votes and has_extra("text"):
            return prefs
        reason = "Every item has many votes" if has_many_votes else "The text extra is not installed"
        _log.info(f"{reason}, so the texts are not encoded. To score new texts, fit with an encoder.")
        return replace(prefs, items=replace(items, texts=None))

    def prepare(
        self, prefs: Preferences
    ) -> tuple[Preferences, Encoder | None, TextFeatures | None, EncodedTexts | None]:
        """Return `prefs` without unused columns and items, the encoder, and the results of `TextFeatures.fit`."""
        if not len(prefs):
            raise InputError(f"{prefs.reading.source} has no comparisons to learn from.")
        prefs = self.select_inputs(replace(prefs, group=None, about=None))
        if prefs.items.ids is None:
            prefs = prefs.without_unused_items()
        if (items := prefs.items).texts is None:
            if self.requires_texts:
                raise InputError(
                    f"An encoder, a rubric or lexical features read texts, but {items.source} has no `text` column. "
                    "Add one, or drop the option."
                )
            prefs.require_informative()
            return prefs, None, None, None
        from popl.features.text import Rubric, TextEncoder, resolve_encoder  # slow to import

        rubric = None if self.rubric is None else Rubric.from_option(self.rubric)
        encoder = resolve_encoder(self.encoder).prepare(items)
        # By default, a reward on any other encoder remains a linear head on its output, which can be exported.
        is_sentence_model = isinstance(encoder, TextEncoder) and not encoder.is_exportable
        is_lexical = is_sentence_model if self.lexical is None else self.lexical
        if is_lexical or rubric:
            prefs.require_informative()
            return prefs, encoder, *TextFeatures.fit(prefs, encoder, rubric, is_lexical=is_lexical)
        prefs = _exclude_equal_texts(prefs, encoder)
        prefs.require_informative()
        return prefs, encoder, None, None


def _exclude_equal_texts(prefs: Preferences, encoder: Encoder) -> Preferences:
    items = prefs.items
    assert items.texts is not None
    hashes = encoder.compute_fingerprints(items.texts, items.prompts)
    is_equal = (hashes[prefs.chosen] == hashes[prefs.rejected]) & (prefs.chosen != prefs.rejected) & ~prefs.with_outside
    if items.attributes is not None or not is_equal.any():
        return prefs
    _log.warning(f"Left out {is_equal.sum():,} comparisons whose two texts have the same tokens after truncation.")
    return replace(prefs, weight=prefs.weight * ~is_equal)
