"""The commands `evaluate`, `holdouts` and `audit`."""

import logging
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from popl.cli import _options as options
from popl.cli._file_types import create_table_type
from popl.cli._inputs import AnswerInput, ModelInput
from popl.cli._model_options import ModelOptions
from popl.cli._outputs import TableOutput, show_json, show_table, show_text
from popl.support import InputError, format_count

if TYPE_CHECKING:
    from popl.evaluation import Evaluation

_log = logging.getLogger(__name__)


def evaluate_method(
    answers: AnswerInput,
    method: Annotated[str, Option(help="The method to evaluate, as for `popl fit`.")] = "popl",
    baselines: Annotated[
        list[str] | None,
        Option("--baseline", help="A baseline method to add to bradley-terry, refit and paper. Repeatable."),
    ] = None,
    count_list: Annotated[
        str | None,
        Option(
            "--answers",
            metavar="N,N,...",
            help="The numbers of a held-out person's answers to condition on. Default: 0,1,5,20.",
        ),
    ] = None,
    person_count: Annotated[int, Option("--people", help="The approximate number of people to hold out.")] = 300,
    *,
    model_options: ModelOptions,
    as_json: options.JsonFlag = False,
) -> None:
    """Compare a method with baselines on held-out people."""
    from popl.evaluation import BASELINES, evaluate

    try:
        counts = None if count_list is None else [int(count) for count in count_list.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"--answers must be integers, as in --answers 0,5,20, not {count_list!r}.") from None
    arguments = model_options.parse_arguments()
    arguments["baselines"] = [*BASELINES, *(baselines or ())]
    answers.add_profile_columns(model_options.covariates or ())
    result = evaluate(answers.read_preferences(), method, answers=counts, people=person_count, **arguments)
    show_json(result.to_dict()) if as_json else _show_evaluation(result)


def evaluate_holdouts(model: ModelInput, answers: AnswerInput, output: TableOutput) -> None:
    """Write observed and predicted shares of holdout tasks as CSV."""
    header = "task", "alternative", "item", "answers", "observed", "share", "low", "high", "error", "expected_error"
    table_type = create_table_type("a table of holdout tasks", header)
    output.validate_path(table_type, model.path, *answers.list_paths())
    crowd = model.load_population()
    prefs = answers.read_preferences(crowd.recipe, output.output_path)
    table = crowd.evaluate_holdouts(prefs)
    output.write_table(table)
    error, expected_error = 100 * abs(table.select("error", "expected_error").to_numpy()).mean(axis=0)
    _log.info(f"The mean absolute error is {error:.1f} percentage points. Sampling alone gives {expected_error:.1f}.")


def audit_reward(
    model: ModelInput,
    answers: AnswerInput,
    by: Annotated[Literal["mean", "fair"], Option(help="The score to audit.")] = "mean",
    quantile: options.Quantile = 0.1,
    answer_count: Annotated[int, Option("--count", min=1, help="The number of answers to corrupt.")] = 100,
    seed: options.Seed = 0,
    *,
    output: TableOutput,
) -> None:
    """Write the win rates of corrupted answers as CSV.

    A win rate is the fraction of degenerate, off-topic or padded texts that score higher than the original answer.
    """
    table_type = create_table_type("an audit table", ["corruption", "win_rate"], "low|high|answers")
    output.validate_path(table_type, model.path, *answers.list_paths())
    crowd = model.load_population()
    prefs = answers.read_preferences(crowd.recipe, output.output_path)
    output.write_table(crowd.audit_reward(prefs, by, quantile=quantile, count=answer_count, seed=seed))


def _show_evaluation(result: Evaluation) -> None:
    if result.new_texts is not None:
        text_rows = result.new_texts.to_dicts()
        rows = [
            [row["method"], _format_metric(row, "accuracy", ".1%"), _format_metric(row, "log_loss", ".3f")]
            for row in text_rows
        ]
        title = f"On new {text_rows[0]['unit']} ({text_rows[0]['held_out']:,} held out)"
        show_table(["method", "accuracy", "log loss"], rows, title=title)
        show_text()
    if result.audit is not None:
        rows = [[name, f"{rate:.0%} ({low:.0%} to {high:.0%})"] for name, rate, low, high, _ in result.audit.rows()]
        show_table(["corruption", "win rate"], rows, title="How often a corrupted answer outscores the real one")
        show_text()
    gains = {(gain["baseline"], gain["answers"]): gain for gain in result.gains.to_dicts()}
    has_groups = result.table["worst_group"].is_not_null().any()
    header = ["method", "accuracy", "log loss", f"{result.method}'s gain", "calibration", *["worst group"] * has_groups]
    for (answer_count, person_count), table in result.table.group_by("answers", "people", maintain_order=True):
        rows = [
            [
                row["method"],
                _format_metric(row, "accuracy", ".1%"),
                _format_metric(row, "log_loss", ".3f"),
                _format_metric(gains.get((row["method"], answer_count), {}), "log_loss_gain", ".3f"),
                _format_metric(row, "calibration_error", ".1%"),
                *[f"{_format_metric(row, 'worst_group_accuracy', '.1%')} {row['worst_group'] or ''}"] * has_groups,
            ]
            for row in table.to_dicts()
        ]
        show_table(header, rows, title=f"After {format_count(answer_count, 'answer')} ({person_count:,} {result.unit})")
        show_text()
    show_text(
        "± is a 95% interval. The gain is in log loss, paired by person. Calibration is an error: lower is better."
    )
    show_text("bradley-terry is one pooled reward; refit is that reward fitted again to each person's answers.")
    show_text("\n".join([*result.notes, "", result.summary]))


def _format_metric(row: dict[str, Any], name: str, format_spec: str) -> str:
    if (value := row.get(name)) is None:
        return ""
    if row[f"{name}_low"] is None:
        return f"{value:{format_spec}}"
    half_width = max(value - row[f"{name}_low"], row[f"{name}_high"] - value)
    return f"{value:{format_spec}} ±{half_width:{format_spec}}".removesuffix("%")
