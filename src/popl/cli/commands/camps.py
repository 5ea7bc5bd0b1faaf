"""The commands `camps`, `people`, `approval` and `split`."""

import logging
from typing import Annotated, Literal

from typer import Option

from popl.cli import _options as options
from popl.cli._file_types import create_table_type
from popl.cli._inputs import AnswerInput, ModelInput, OptionalAnswerInput, get_camps
from popl.cli._outputs import TableOutput, show_json, show_text
from popl.support import InputError, format_count

_log = logging.getLogger(__name__)


def write_camps(
    model: ModelInput,
    answers: OptionalAnswerInput,
    camp_count: options.CampCount = None,
    people_path: options.PeoplePath = None,
    *,
    output: TableOutput,
) -> None:
    """Write each camp's share of the crowd as CSV.

    With DATA and --column profile=NAME, cross-tabulate the camps with that column instead.
    """
    import polars as pl

    column_pattern = r"camp|share|wants|column|value|people|(?:camp|side) \d+(?: share)?"
    table_type = create_table_type("a table of camps", [], column_pattern)
    output.validate_path(table_type, model.path, *answers.list_paths(), people_path)
    if people_path and not answers.data_paths:
        raise InputError("--people requires DATA: popl camps MODEL DATA --people FILE")
    crowd = model.load_population()
    camps = get_camps(crowd, camp_count)
    _log.info(camps.summary)
    if answers.data_paths:
        profiles = answers.read_profiles(people_path)
        prefs = answers.read_preferences(crowd.recipe, output.output_path)
        table = camps.profile(prefs, profiles)
    else:
        table = pl.DataFrame({"camp": [camp.name for camp in camps], "share": [camp.share for camp in camps]})
        if crowd.recipe.text_features:
            table = table.with_columns(wants=pl.Series(list(camps.describe_styles().values())))
    output.write_table(table)


def write_people(
    model: ModelInput, answers: AnswerInput, camp_count: options.CampCount = None, *, output: TableOutput
) -> None:
    """Write each respondent's camp and utilities as CSV.

    The table also has the probability that the respondent is careless. It contains annotator ids, so keep it private.
    """
    table_type = create_table_type(
        "a table of people", ["annotator", "answers", "camp", "careless"], "(?s)utility of .*"
    )
    output.validate_path(table_type, model.path, *answers.list_paths())
    crowd = model.load_population()
    prefs = answers.read_preferences(crowd.recipe, output.output_path)
    output.write_table(crowd.people(prefs, count=camp_count).utilities(), private=True)


def write_approvals(
    model: ModelInput,
    answers: AnswerInput,
    only: Annotated[
        Literal["common", "dividing", "representative"] | None, Option(help="List only the statements of this class.")
    ] = None,
    camp_count: options.CampCount = None,
    private: Annotated[
        bool, Option("--private", help="Include groups of under five people. Do not publish that table.")
    ] = False,
    *,
    output: TableOutput,
) -> None:
    """Write each camp's approval of each item as CSV.

    Approval is the probability of a yes vote. The table also has 95% intervals and vote counts.
    """
    column_pattern = r"text|gap|enough_votes|common|camp|lead|(?:camp|side) \d+(?: \w+)?"
    table_type = create_table_type("a table of approvals", ["item", "lowest"], column_pattern)
    output.validate_path(table_type, model.path, *answers.list_paths())
    crowd = model.load_population()
    prefs = answers.read_preferences(crowd.recipe, output.output_path)
    camps = get_camps(crowd, camp_count)
    camps = camps if private else camps.exclude_small_groups(prefs)
    methods = {"common": camps.common_ground, "dividing": camps.dividing, "representative": camps.representative}
    output.write_table((methods[only] if only else camps.approvals)(prefs).drop("row"), private=private)


def split_preferences(
    model: ModelInput,
    answers: AnswerInput,
    output_directory: options.OutputDirectory,
    camp_count: options.CampCount = None,
    min_probability: Annotated[
        float, Option(min=0, max=1, help="Omit people whose highest camp membership probability is below this value.")
    ] = 0.5,
    conversational: Annotated[
        bool, Option("--conversational", help="Write plain prompts as user messages, for a chat model.")
    ] = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Write each camp's comparisons for TRL's DPOTrainer.

    Each camp gets one JSON Lines file in the output directory.
    """
    crowd = model.load_population()
    camps = get_camps(crowd, camp_count)
    _log.info(camps.summary)
    prefs = answers.read_preferences(crowd.recipe)
    split = camps.split_preferences(prefs, min_probability=min_probability, conversational=conversational)
    paths = split.save(output_directory)
    if as_json:
        files = [{"camp": name, "path": str(path), "row_count": len(split[name])} for name, path in paths.items()]
        show_json({"files": files, "left_out": split.left_out})
    else:
        for name, path in paths.items():
            show_text(f"Wrote {format_count(len(split[name]), 'row')} of {name} to {path}.")
