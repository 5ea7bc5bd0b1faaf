"""The commands `inspect` and `means`, which describe answers without a fit."""

from collections.abc import Iterator
from typing import Annotated, Any

from typer import Option

from popl.cli import _options as options
from popl.cli._file_types import create_table_type
from popl.cli._inputs import AnswerInput, parse_column_roles
from popl.cli._outputs import TableOutput, show_json, show_text
from popl.support import format_count


def inspect_answers(answers: AnswerInput, as_json: options.JsonFlag = False) -> None:
    """Show how a file of comparisons or votes is parsed.

    Lists the layout, column roles, people, items, features and excluded rows, and the accuracy of simple rules such as
    "the longer text wins".
    """
    from popl.preferences import read_preferences, summarize_preferences

    columns = parse_column_roles(answers.columns)
    prefs = read_preferences(answers.data_paths, answers.items_path, columns=columns, layout=answers.layout)
    summary = summarize_preferences(prefs)
    if as_json:
        show_json(summary)
        return
    for heading, *lines in _generate_sections(summary):
        for index, line in enumerate(lines):
            show_text(f"{'' if index else heading:<13}{line}".replace("\n", "\\n"))


def write_marginal_means(
    answers: AnswerInput,
    by: Annotated[
        str | None, Option(metavar="NAME", help="Compute rows for each value of this profile column.")
    ] = None,
    *,
    output: TableOutput,
) -> None:
    """Write each level's marginal mean as CSV, without a fit.

    The marginal mean is the rate at which alternatives with that level are chosen.
    """
    from popl.population import compute_marginal_means

    header = "attribute", "level", "marginal_mean", "low", "high"
    table_type = create_table_type("a table of marginal means", header, "(?s).*")
    output.validate_path(table_type, *answers.list_paths())
    answers.add_profile_columns([by] if by else [])
    prefs = answers.read_preferences(output_path=output.output_path)
    output.write_table(compute_marginal_means(prefs, by=by))


def _generate_sections(summary: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """Yield each section as its heading followed by its lines."""
    from popl.preferences import format_list

    features, choice_counts = summary["features"], summary["choices_per_person"]
    names_by_role: dict[str, list[str]] = {}
    for name, role in summary["columns"].items():
        names_by_role.setdefault(role, []).append(name)
    roles = [
        role if names == [role] else f"{format_list(names, 3)} as {role}"
        for role, names in names_by_role.items()
        if role not in ("number", "category")
    ]
    yield "Layout", summary["layout"]
    yield "Columns", "; ".join(roles)
    if summary["unused_columns"]:
        yield "Not used", format_list(summary["unused_columns"], 30)
    comparisons = f"{summary['comparisons']:,}"
    if summary["choices"] != summary["comparisons"]:
        comparisons += f", which count as {format_count(summary['choices'], 'choice')}"
    yield "Comparisons", comparisons
    yield "Ties", f"{summary['ties']:,}"
    if (outside_option := summary["outside_option"])["offered"]:
        yield "No or none", f"{outside_option['chosen']:,} of the {outside_option['offered']:,} answers that allowed it"
    if choice_counts:
        count_range = "{least:,} to {most:,} choices each (median {median:.0f})".format_map(choice_counts)
        yield "People", f"{summary['people']:,}, with {count_range}"
    else:
        yield "People", "not named. If a column has annotator ids, add --column annotator=NAME"
    if summary["groups"]:
        groups = format_list(f"{name} ({count:,})" for name, count in summary["groups"].items())
        yield "Groups", f"{groups}; for evaluation only"
    uncompared_count = summary["items_never_compared"]
    yield "Items", f"{summary['items']:,}" + f", of which {uncompared_count:,} never compared" * bool(uncompared_count)
    yield "Features", features["summary"]
    if features["numbers"]:
        yield "", f"numbers: {format_list(features['numbers'], 60)}"
    if categories := [f"{name} ({format_count(count, 'level')})" for name, count in features["categories"].items()]:
        yield "", f"categories: {format_list(categories, 60)}"
    repeats = (
        f"{format_count(summary['repeats'], 'pair')} judged again by {'the same person' if choice_counts else 'anyone'}"
    )
    yield "Repeats", f"{repeats}, {summary['repeats_reversed']:,} the other way"
    yield "Connected", _describe_connectivity(summary)
    yield "Left out", *([f"{reason}: {count:,}" for reason, count in summary["left_out"].items()] or ["nothing"])
    shortcuts = [
        '"{rule}" is right {accuracy:.1%} of the time (guessing: {chance:.1%})'.format_map(shortcut)
        for shortcut in summary["shortcuts"].values()
        if shortcut
    ]
    if not summary["shortcuts"]["position"]:
        shortcuts.append("the file does not record the order shown")
    yield "Shortcuts", *shortcuts
    yield "Notes", *summary["notes"]


def _describe_connectivity(summary: dict[str, Any]) -> str:
    set_count, outside_count = summary["connected_sets"], summary["items_outside_largest_set"]
    if set_count <= 1:
        return "chains of comparisons join all the items that were compared"
    has_features = summary["features"]["summary"] != "bare names"
    consequence = "only their features relate them" if has_features else "scores from different sets cannot be compared"
    return f"{set_count:,} unconnected sets, with {outside_count:,} items outside the largest; {consequence}"
