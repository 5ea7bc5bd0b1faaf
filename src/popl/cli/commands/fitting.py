"""The commands `fit`, `diagnostics` and `personalize`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from popl.cli import _options as options
from popl.cli._file_types import MODEL, create_table_type, validate_output
from popl.cli._inputs import AnswerInput, ModelInput
from popl.cli._model_options import ModelOptions, RayAddress
from popl.cli._outputs import TableOutput, show_json, show_text
from popl.support import InputError

_OutputModelPath = Annotated[Path, Option("-o", "--output", help="The model file to write.")]


def fit_model(
    answers: AnswerInput,
    output_path: _OutputModelPath,
    model_options: ModelOptions,
    method: Annotated[
        str, Option(help="The method: popl, paper, bradley-terry, b-rex, dpl-mean-variance or dpl-categorical.")
    ] = "popl",
    tune: Annotated[
        bool, Option("--tune", help="Fine-tune the encoder, if that improves predictions on held-out prompts.")
    ] = False,
    start_path: Annotated[
        Path | None, Option("--start", metavar="MODEL", help="Warm-start from this model, and keep its camp names.")
    ] = None,
    prefix: Annotated[str | None, Option(help="A string that a sentence encoder prepends to each text.")] = None,
    member_count: Annotated[int | None, Option("--size", help="The number of members in the population.")] = None,
    generations: Annotated[
        int | None,
        Option(
            help="A fixed number of draws per chain. Default: sample until convergence. For --method paper, the "
            "number of generations; for b-rex, of Metropolis steps."
        ),
    ] = None,
    ray_address: RayAddress = None,
    force: options.ForceFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Fit a population of rewards to comparisons or votes."""
    from popl.features.text import TextEncoder
    from popl.methods import fit, has_converged
    from popl.population import Population

    validate_output(output_path, MODEL, *answers.list_paths(), force=force)
    arguments = model_options.parse_arguments(ray=ray_address, prefix=prefix)
    answers.add_profile_columns(model_options.covariates or ())
    prefs = answers.read_preferences(output_path=output_path)
    arguments["start"] = start_path and ModelInput(start_path, model_options.trust_remote_code).load_population()
    model = fit(prefs, method, tune=tune, size=member_count, generations=generations, **arguments)
    model.save(output_path)
    result = {"model": str(output_path), "method": method, "comparisons": len(prefs), "people": prefs.people}
    lines = [f"Wrote {output_path}, fitted on {model.recipe.describe()}."]
    if isinstance(model, Population):
        camps = model.camps()
        result |= {"members": len(model.weights), "verdict": camps.verdict, "shares": [camp.share for camp in camps]}
        result["converged"] = has_converged(model.diagnostic_rows) if method == "popl" else None
        lines.append(camps.summary)
    if isinstance(model.recipe.encoder, TextEncoder) and model.recipe.encoder.is_tuned:
        result["encoder"] = str(output_path.parent / model.recipe.encoder.tuned_directory_name)
        lines.append(f"Its tuned encoder is in {result['encoder']}. Keep both in the same directory.")
    show_json(result) if as_json else show_text("\n".join(lines))


def write_diagnostics(model: ModelInput, output: TableOutput) -> None:
    """Write R-hat and effective sample sizes as CSV."""
    table_type = create_table_type("a table of diagnostics", ["quantity", "r_hat", "ess"])
    output.validate_path(table_type, model.path)
    if (table := model.load_population().diagnostics).is_empty():
        raise InputError(
            f"{model.path} has no sampling diagnostics. Personalized models, other methods, older files and fits with "
            "very few --generations have none. Run popl fit with the default --method and --generations."
        )
    output.write_table(table)


def personalize_model(
    model: ModelInput,
    answers: AnswerInput,
    output_path: _OutputModelPath,
    force: options.ForceFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Condition a model on one person's answers.

    DATA has that person's comparisons or votes. It may refer to the model's training items by name. Other items
    require --items.
    """
    validate_output(output_path, MODEL, model.path, *answers.list_paths(), force=force)
    crowd = model.load_population()
    person = crowd.personalize(prefs := answers.read_preferences(crowd.recipe, output_path))
    person.save(output_path)
    probabilities = {camp.name: camp.share for camp in person.camps()}
    if as_json:
        show_json({"model": str(output_path), "answers": len(prefs), "camps": probabilities})
        return
    show_text(f"Wrote {output_path}.")
    if len(probabilities) > 1:
        show_text(
            "Membership probability of " + ", ".join(f"{name}: {value:.0%}" for name, value in probabilities.items())
        )
