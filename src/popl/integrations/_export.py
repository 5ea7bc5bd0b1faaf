"""Export a mean reward as a directory that AutoModelForSequenceClassification loads."""

from typing import Any

from safetensors import SafetensorError

from popl.integrations._scoring import unwrap_camp
from popl.population import Population, check_scoring
from popl.support import InputError, PathLike, atomic_directory

_ALTERNATIVES = "Use popl.integrations.reward_function for TRL, or `popl serve` or `popl score` for other programs."


def export(model: Any, folder: PathLike, by: str = "mean") -> None:
    """Write a mean reward as a transformers sequence classifier.

    Args:
        model: A crowd, camp or person, fitted on texts with a reward model or causal language model as its encoder.
        folder: The output directory. It must be new or empty.
        by: Only "mean": a fair score is not a linear head.
    """
    check_scoring(by, 0)
    model = unwrap_camp(model)
    if by == "fair":
        raise InputError(f'by="fair" is a quantile of many rewards, which is not a linear head. {_ALTERNATIVES}')
    if not (hasattr(model, "recipe") and model.recipe.reads_only_texts):
        raise InputError("Only a model fitted on texts alone can be exported. Use `popl score` with this one.")
    encoder = model.recipe.encoder
    if not isinstance(model, Population):
        raise InputError(f"A DPL model outputs a distribution, which is not a linear head. {_ALTERNATIVES}")
    if not encoder.is_exportable:
        raise InputError(
            f"The encoder {encoder.name} is not a sequence classifier. {_ALTERNATIVES} "
            "To export, fit with --encoder set to a reward model or causal language model."
        )
    if not model.recipe.is_exportable:
        raise InputError(
            f"Lexical features and a rubric are not inputs of a classifier's head. {_ALTERNATIVES} "
            "To export, fit without them."
        )
    try:
        with atomic_directory(folder) as temporary_directory:
            encoder.save_with_head(temporary_directory, model.mean_head())
    except SafetensorError as error:
        raise InputError(f"Cannot write {folder}: {error}.") from error
