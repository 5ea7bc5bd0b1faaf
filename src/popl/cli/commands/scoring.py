"""The commands `score`, `ranking`, `slate` and `effects`."""

from typing import Annotated

from typer import Option

from popl.cli import _options as options
from popl.cli._file_types import create_grouped_table_type, create_table_type
from popl.cli._inputs import ItemInput, ModelInput, get_camps
from popl.cli._options import split_assignment
from popl.cli._outputs import TableOutput
from popl.support import InputError


def score_items(
    model: ModelInput,
    source: ItemInput,
    by: Annotated[str, Option(help="mean, or fair for the --quantile of people's rewards.")] = "mean",
    quantile: options.Quantile = 0.1,
    *,
    output: TableOutput,
) -> None:
    """Write each item's score as CSV, in input order."""
    import polars as pl

    from popl.population import find_name_column

    table_type = create_table_type("a table of scores", ["score"], "item|row|text|name|connected_set")
    output.validate_path(table_type, model.path, source.items_path)
    reward = model.load_reward_model()
    items = source.read_items(reward.recipe)
    if items.ids is not None:
        table = items.ids.to_frame("item")
    else:
        table = pl.DataFrame({"row": range(1, len(items) + 1)} | ({} if items.texts is None else {"text": items.texts}))
    table = table.with_columns(score=reward.score(items, by=by, quantile=quantile))
    if table.columns == ["row", "score"] and (names := find_name_column(items)) is not None:
        table = table.with_columns(name=names)
    if len(set(set_indices := reward.recipe.connected_sets(items))) > 1:
        table = table.with_columns(connected_set=set_indices)
    output.write_table(table, digit_count=7)  # float32 precision, so that rounding creates no ties


def rank_items(model: ModelInput, source: ItemInput, quantile: options.Quantile = 0.1, *, output: TableOutput) -> None:
    """Write a ranking of the items, with 95% intervals, as CSV.

    The rows are sorted by win rate or, for a model fitted on votes, by approval.
    """
    header = "item", "score", "low", "high", "win_rate", "fair"
    table_type = create_table_type("a ranking", header, "text|approval|connected_set")
    output.validate_path(table_type, model.path, source.items_path)
    crowd = model.load_population()
    table = crowd.ranking(source.read_items(crowd.recipe), quantile=quantile)
    output.write_table(table.drop("row"))


def select_slate(
    model: ModelInput,
    source: ItemInput,
    item_count: Annotated[int, Option("-n", "--count", min=1, help="The number of items to select.")] = 3,
    *,
    output: TableOutput,
) -> None:
    """Write a set of items that covers the crowd as CSV."""
    table_type = create_table_type("a slate", ["item"], "share|reach|text")
    output.validate_path(table_type, model.path, source.items_path)
    crowd = model.load_population()
    table = crowd.slate(source.read_items(crowd.recipe), item_count)
    output.write_table(table.drop("row"))


def write_effects(
    model: ModelInput,
    per: options.PerAttribute = None,
    by_camp: Annotated[bool, Option("--camps", help="Add rows for each camp, or for each side of a spread.")] = False,
    camp_count: options.CampCount = None,
    by: options.GroupBy = None,
    base: Annotated[
        list[str] | None, Option(metavar="NAME=LEVEL", help="The reference level of an attribute. Repeatable.")
    ] = None,
    *,
    output: TableOutput,
) -> None:
    """Write part-worths or willingness to pay as CSV.

    Each row has a 95% interval, the spread between people, and the attribute's importance.
    """
    import polars as pl

    if by is not None and (by_camp or camp_count):
        raise InputError("--by cannot be combined with --camps or --count.")
    crowd = model.load_population()
    header = "attribute", "level", "effect", "low", "high", "spread", "importance"
    table_type = create_grouped_table_type("a table of effects", crowd, header, "spread_low", "spread_high")
    output.validate_path(table_type, model.path)
    base_levels = dict(split_assignment("--base", argument, "brand=Acme") for argument in base or ())
    if (table := crowd.effects(per, by=by, base=base_levels)).is_empty():
        raise InputError(f"{model.path} was fitted on items with no attributes. For item scores, run popl ranking.")
    if by_camp or camp_count:
        camp_table = get_camps(crowd, camp_count).effects(per, base=base_levels)
        table = pl.concat([table.select(pl.lit("everybody").alias("camp"), pl.all()), camp_table])
    output.write_table(table)
