"""A fitted DPL model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from popl.features import Features, Recipe, deserialize_recipe, serialize_recipe
from popl.methods.dpl._distributions import DISTRIBUTIONS
from popl.population import check_scoring, encode_compared_items
from popl.preferences import Preferences
from popl.support import PathLike
from popl.support.model_file import StoredModel, write_model


@dataclass(frozen=True, eq=False, repr=False)
class DistributionalReward:
    """A distribution of rewards for each item. It has no members, so it cannot be personalized."""

    recipe: Recipe
    kind: str
    heads: np.ndarray  # (outputs, features)
    bias: np.ndarray
    sharpness: float  # the logit scale that calibrates the log odds; the name is a stored key

    def __repr__(self) -> str:
        return f"DistributionalReward({self.kind}, on {self.recipe.describe()})"

    @property
    def method(self) -> str:
        return f"dpl-{self.kind}"

    def score(self, items: Any, by: str = "mean", *, quantile: float = 0.1, prompts: Any = None) -> np.ndarray:
        """Return one score for each item.

        Args:
            items: In the same form as the training items: an array, a table or its path, ids, or texts.
            by: "mean" for the mean of the item's reward distribution, or "fair" for its `quantile`.
            quantile: The quantile of the fair score.
            prompts: One prompt for all the texts, or one for each.

        Returns:
            An array in the items' order.
        """
        check_scoring(by, quantile)
        distribution = DISTRIBUTIONS[self.kind]
        outputs = self._compute_outputs(self.recipe.encode(items, prompts=prompts))
        return distribution.compute_mean(outputs) if by == "mean" else distribution.compute_quantile(outputs, quantile)

    def predict(self, prefs: Preferences) -> np.ndarray:
        """Predict comparisons.

        Args:
            prefs: The comparisons.

        Returns:
            For each, the probability that `chosen` wins.
        """
        prefs, features = encode_compared_items(self.recipe, prefs)
        outputs = self._compute_outputs(features)
        log_odds = DISTRIBUTIONS[self.kind].compute_log_odds(outputs[prefs.chosen], outputs[prefs.rejected])
        return special.expit(self.sharpness * log_odds)

    def save(self, path: PathLike) -> None:
        """Write one file that `popl.load` opens.

        Args:
            path: The file to write.
        """
        settings = {"distribution": self.kind, "sharpness": self.sharpness}
        stored = StoredModel("dpl", settings, {"heads": self.heads, "bias": self.bias})
        write_model(path, serialize_recipe(stored, self.recipe))

    @classmethod
    def deserialize(cls, stored: StoredModel, **encoder_options: Any) -> DistributionalReward:
        recipe, kind = deserialize_recipe(stored, **encoder_options), stored.settings["distribution"]
        heads, bias, sharpness = stored.arrays["heads"], stored.arrays["bias"], float(stored.settings["sharpness"])
        output_count = DISTRIBUTIONS[kind].output_count
        if heads.shape != (output_count, recipe.width) or bias.shape != (output_count,) or not 0 < sharpness < np.inf:
            raise ValueError(
                f"expected heads of shape {(output_count, recipe.width)}, bias of shape {(output_count,)} and a finite "
                f"sharpness above 0; got {heads.shape}, {bias.shape} and {sharpness}"
            )
        return cls(recipe, kind, heads, bias, sharpness)

    def _compute_outputs(self, features: Features) -> np.ndarray:
        return features.compute_rewards(self.heads) + self.bias.astype(float)
