"""The command `design`."""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import popl
from popl.cli._file_types import create_table_type, validate_output
from popl.cli._outputs import TableOutput, show_json, show_table, show_text
from popl.support import InputError, format_count

if TYPE_CHECKING:
    import polars as pl

    from popl.design import StudySpecification


def design_study(
    study_path: Annotated[
        Path, Argument(metavar="STUDY", help="A .toml file of attributes and levels, or a list of MaxDiff items.")
    ],
    task_count: Annotated[
        int | None, Option("--tasks", help="The number of tasks in each version, excluding holdout tasks.")
    ] = None,
    alternative_count: Annotated[
        int | None, Option("--alternatives", help="The number of alternatives in each task, or of items in each set.")
    ] = None,
    version_count: Annotated[int | None, Option("--versions", help="The number of questionnaire versions.")] = None,
    holdout_count: Annotated[
        int | None, Option("--holdouts", help="The number of tasks that all versions share and a fit excludes.")
    ] = None,
    none: Annotated[bool | None, Option("--none/--no-none", help='Include the alternative "none of these".')] = None,
    seed: Annotated[int | None, Option(help="The random seed.")] = None,
    sample_sizes: Annotated[
        list[int] | None,
        Option("--respondents", metavar="N", help="A sample size for the expected standard errors. Repeatable."),
    ] = None,
    effect_size: Annotated[
        float, Option(help="The assumed root mean square difference between two levels, in logits.")
    ] = 0.75,
    spread: Annotated[float, Option(help="The assumed standard deviation of that difference between people.")] = 0.5,
    errors_path: Annotated[
        Path | None, Option("--errors", metavar="FILE", help="The CSV file to write the standard errors to.")
    ] = None,
    *,
    output: TableOutput,
) -> None:
    """Generate a conjoint or MaxDiff design as CSV.

    It also shows the expected standard errors. Options override the settings in STUDY.
    """
    counts = {"tasks": task_count, "alternatives": alternative_count, "versions": version_count}
    study = popl.design.read_specification(study_path, **counts, holdouts=holdout_count, none=none, seed=seed)
    column_pattern = f"offers_none|(?:{'|'.join(map(re.escape, study.levels))})(?:_level_number)?"
    header = "version", "task", "alternative", "holdout"
    design_type = create_table_type("an unanswered design of this study", header, column_pattern)
    errors_type = create_table_type(
        "a table of standard errors", ["respondents", "attribute", "level", "standard_error"]
    )
    output.validate_path(design_type, study_path)
    validate_output(errors_path, errors_type, study_path, force=output.force)
    if (output_path := output.output_path) and errors_path and output_path.resolve() == errors_path.resolve():
        raise InputError(f"--output and --errors are both {output_path}. Use different paths.")
    design = popl.design.mark_none_option(study, popl.design.generate_design(study))
    sample_sizes = sorted(set(sample_sizes or popl.design.SAMPLE_SIZES))
    assumptions = {"effect_size": effect_size, "spread": spread}
    standard_errors = popl.design.predict_standard_errors(study, design, sample_sizes=sample_sizes, **assumptions)
    d_error = popl.design.compute_d_error(study, design)
    if output_path or not output.as_json:
        TableOutput(output_path).write_table(design)
    if errors_path:
        TableOutput(errors_path).write_table(standard_errors)
    if output.as_json:
        result = {"study": study.model_dump(mode="json"), "d_error": d_error, **assumptions}
        result["standard_errors"] = standard_errors.to_dicts()
        show_json(result | {"design": str(output_path) if output_path else design.to_dicts()})
        return
    with redirect_stdout(sys.stdout if output_path else sys.stderr):
        show_text(f"{f'Wrote {output_path}: ' * bool(output_path)}{_describe_study(study)} D-error: {d_error:.4g}.")
        _show_standard_errors(standard_errors, **assumptions)


def _describe_study(study: StudySpecification) -> str:
    holdouts = f" and {format_count(study.holdout_count, 'holdout task')}" * bool(study.holdout_count)
    alternatives = format_count(study.alternative_count, "item" if study.is_maxdiff else "alternative")
    tasks = f"{format_count(study.version_count, 'version')} of {format_count(study.task_count, 'task')}{holdouts}"
    return f"{tasks}, each with {alternatives}{' and none' * bool(study.none_label)}."


def _show_standard_errors(table: pl.DataFrame, effect_size: float, spread: float) -> None:
    partitions = table.partition_by("respondents")
    rows = (
        [*label, *(f"{partition['standard_error'][index]:#.2g}" for partition in partitions)]
        for index, label in enumerate(partitions[0].select("attribute", "level").fill_null("(per unit)").rows())
    )
    header = ["attribute", "level", *(f"n = {partition['respondents'][0]:,}" for partition in partitions)]
    show_table(header, rows, title="\nExpected standard errors in logits, by number of respondents:")
    show_text(f"They assume --effect-size {effect_size:g} and --spread {spread:g}. A 95% interval is ±1.96 of them.")
