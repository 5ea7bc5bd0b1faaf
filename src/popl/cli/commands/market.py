"""The choice simulator's commands: `shares`, `simulate`, `sweep`, `optimize`, `turf` and `maxdiff`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from popl.cli import _options as options
from popl.cli._file_types import FileType, create_grouped_table_type, create_table_type, validate_output
from popl.cli._inputs import ItemInput, ModelInput, OptionalAnswerInput
from popl.cli._options import split_assignment
from popl.cli._outputs import TableOutput
from popl.support import InputError


def write_shares(model: ModelInput, source: ItemInput, none: options.NoneFlag = False, *, output: TableOutput) -> None:
    """Write each item's choice share among ITEMS as CSV."""
    import polars as pl

    table_type = create_table_type("a table of shares", ["item", "share"], "text")
    output.validate_path(table_type, model.path, source.items_path)
    crowd = model.load_population()
    items = source.read_items(crowd.recipe)
    none_row = pl.DataFrame({"item": ["(none)"]}).head(none)
    table = pl.concat([pl.DataFrame(items.get_name_columns()), none_row], how="diagonal")
    output.write_table(table.with_columns(share=crowd.shares(items, none=none)))


def simulate_market(
    model: ModelInput,
    source: ItemInput,
    none: options.NoneFlag = False,
    by: options.GroupBy = None,
    *,
    output: TableOutput,
) -> None:
    """Write market shares with 95% intervals as CSV."""
    crowd = model.load_population()
    table_type = create_grouped_table_type("a table of shares", crowd, ["item", "share"], "low", "high")
    output.validate_path(table_type, model.path, source.items_path)
    output.write_table(crowd.simulate_market(source.read_items(crowd.recipe), none, by=by))


def sweep_attribute(
    model: ModelInput,
    items_path: Annotated[Path, Argument(metavar="ITEMS", help="A table of the products in the market.")],
    item_name: Annotated[str, Argument(metavar="ITEM", help="The name of the product to vary.")],
    attribute: Annotated[str, Argument(metavar="ATTRIBUTE", help="The attribute to vary, such as price.")],
    values: Annotated[
        list[str] | None, Argument(metavar="[VALUES]...", help="The attribute's values. Default: the tested levels.")
    ] = None,
    plot_path: Annotated[
        Path | None, Option("--plot", metavar="FILE", help="Plot the curve in this .png, .svg or .pdf file.")
    ] = None,
    none: options.NoneFlag = False,
    by: options.GroupBy = None,
    columns: options.ColumnRoles = None,
    *,
    output: TableOutput,
) -> None:
    """Write a product's demand curve as CSV.

    Each row has the market share of ITEM at one value of ATTRIBUTE, with a 95% interval.
    """
    from popl.population import FIGURE_CREATOR

    crowd = model.load_population()
    table_type = create_grouped_table_type("a demand curve", crowd, ["value", "share", "low", "high"])
    plot_type = FileType("a plot of a demand curve", lambda prefix: FIGURE_CREATOR.encode() in prefix)
    output.validate_path(table_type, model.path, items_path)
    validate_output(plot_path, plot_type, model.path, items_path, force=output.force)
    if output.output_path and plot_path and output.output_path.resolve() == plot_path.resolve():
        raise InputError(f"--output and --plot are both {plot_path}. Use different paths.")
    items = ItemInput(items_path, columns).read_items(crowd.recipe)
    table = crowd.sweep_attribute(items, item_name, attribute, values or None, none=none, by=by, plot=plot_path)
    output.write_table(table)


def optimize_product(
    model: ModelInput,
    competitors_path: Annotated[
        Path | None, Argument(metavar="[COMPETITORS]", help="A table of the products in the market.")
    ] = None,
    objective: Annotated[str, Option(help="The quantity to maximize: share, revenue or profit.")] = "revenue",
    product_count: Annotated[int, Option("-n", "--count", min=1, help="The number of products to list.")] = 5,
    allowed_levels: Annotated[
        list[str] | None,
        Option(
            "--allow", metavar="NAME=LEVEL", help="Restrict an attribute to this level. Repeat it to allow several."
        ),
    ] = None,
    prohibited_rules: Annotated[
        list[str] | None,
        Option("--prohibit", metavar="RULE", help='Exclude a combination, as in "brand=Acme; price=10". Repeatable.'),
    ] = None,
    design_path: Annotated[
        Path | None, Option("--design", metavar="FILE", help="Exclude the combinations that this study file prohibits.")
    ] = None,
    price: Annotated[str | None, Option(metavar="NAME", help="The name of the price attribute.")] = None,
    unit_cost: Annotated[float, Option(help="The base cost of one unit of any product.")] = 0,
    costs: Annotated[
        list[str] | None,
        Option(
            "--cost",
            metavar="NAME=[LEVEL:]COST",
            help="The added cost of a level, or of one unit of a numeric attribute. Repeatable.",
        ),
    ] = None,
    none: Annotated[
        bool | None, Option("--none/--no-none", help='Include "none of these". Default: on if the survey offered it.')
    ] = None,
    by: options.GroupBy = None,
    columns: options.ColumnRoles = None,
    *,
    output: TableOutput,
) -> None:
    """Write the products that maximize an objective as CSV.

    The search covers only the tested levels.
    """
    table_type = create_table_type("a table of best products", ["share", "low", "high", "penalty"], "(?s).*")
    output.validate_path(table_type, model.path, competitors_path, design_path)
    prohibitions: list[Any] = [_parse_levels("--prohibit", rule.split(";")) for rule in prohibited_rules or ()]
    if design_path:
        from popl.design import read_specification

        prohibitions += read_specification(design_path).prohibitions
    crowd = model.load_population()
    table = crowd.optimize_product(
        competitors_path and ItemInput(competitors_path, columns).read_items(crowd.recipe),
        objective,
        count=product_count,
        allowed=_parse_levels("--allow", allowed_levels or []),
        prohibited=prohibitions,
        price=price,
        unit_cost=unit_cost,
        costs=_parse_costs(costs or []),
        none=none,
        by=by,
    )
    output.write_table(table)


def write_turf(
    model: ModelInput,
    source: ItemInput,
    item_count: Annotated[int, Option("-n", "--count", min=1, help="The number of items in the set.")] = 3,
    threshold: Annotated[
        float | None,
        Option(help="A person accepts an item if its choice probability against none, or the mean item, exceeds this."),
    ] = None,
    top_count: Annotated[
        int | None, Option("--top", min=1, help="A person accepts this number of their highest-ranked items.")
    ] = None,
    include: Annotated[
        list[str] | None, Option(metavar="ITEM", help="An item that the set must have. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="ITEM", help="An item to omit from the set. Repeatable.")
    ] = None,
    by: options.GroupBy = None,
    *,
    output: TableOutput,
) -> None:
    """Write the set of items with the highest reach (TURF) as CSV.

    Reach is the fraction of people who accept at least one item in the set.
    """
    crowd = model.load_population()
    table_type = create_grouped_table_type("a TURF table", crowd, ["item", "cumulative_reach", "low", "high"])
    output.validate_path(table_type, model.path, source.items_path)
    items = source.read_items(crowd.recipe)
    table = crowd.compute_turf(
        items, item_count, threshold=threshold, top=top_count, include=include or (), exclude=exclude or (), by=by
    )
    output.write_table(table)


def write_maxdiff_scores(
    model: ModelInput,
    answers: OptionalAnswerInput,
    set_size: Annotated[int | None, Option(min=2, help="The number of items in a set. Default: the survey's.")] = None,
    by: options.GroupBy = None,
    *,
    output: TableOutput,
) -> None:
    """Write MaxDiff scores, which sum to 100, as CSV.

    With DATA, write a row for each respondent. That table contains annotator ids, so keep it private.
    """
    if answers.data_paths and by is not None:
        raise InputError("--by cannot be combined with DATA, which gives a row for each respondent.")
    crowd = model.load_population()
    if answers.data_paths:
        header = "annotator", "answers", "camp", "careless"
        table_type = create_table_type("a table of people's scores", header, "(?s)score of .*")
        output.validate_path(table_type, model.path, *answers.list_paths())
        prefs = answers.read_preferences(crowd.recipe, output.output_path)
        table = crowd.people(prefs).compute_maxdiff_scores(answers.items_path and prefs.items, set_size=set_size)
    else:
        table_type = create_grouped_table_type("a table of MaxDiff scores", crowd, ["item", "score", "low", "high"])
        output.validate_path(table_type, model.path, answers.items_path)
        items = ItemInput(answers.items_path, answers.columns).read_items(crowd.recipe)
        table = crowd.compute_maxdiff_scores(items, set_size=set_size, by=by)
    output.write_table(table, private=bool(answers.data_paths))


def _parse_levels(option: str, arguments: list[str], example: str = "brand=Acme") -> dict[str, list[str]]:
    levels: dict[str, list[str]] = {}
    for name, level in (split_assignment(option, argument, example) for argument in arguments):
        levels.setdefault(name.casefold(), []).append(level)
    return levels


def _parse_costs(arguments: list[str]) -> dict[str, Any]:
    costs: dict[str, Any] = {}
    for name, entries in _parse_levels("--cost", arguments, "size=large:2").items():
        try:
            level_costs = {level: float(cost) for level, _, cost in (entry.rpartition(":") for entry in entries)}
        except ValueError:
            raise InputError(
                f"--cost {name} must end in a number, as in size=large:2 or wifi=3, not {entries}."
            ) from None
        if len(level_costs) < len(entries) or ("" in level_costs and len(level_costs) > 1):
            raise InputError(f"--cost gives {name} two costs for one level: {entries}. Give one.")
        costs[name] = level_costs.get("", level_costs)
    return costs
