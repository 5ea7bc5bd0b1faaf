"""One ranking per row: as a list, as a column per position, as a column per item, or as ranks beside items."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import chain, pairwise

import numpy as np
import polars as pl

from popl.preferences._annotators import COUNT_NAMES, assign_row_annotators, is_weight_name
from popl.preferences._lists import parse_lists, to_list
from popl.preferences._preferences import Preferences
from popl.preferences.formats import resolver as resolving
from popl.preferences.formats.alternatives import find_label_columns
from popl.preferences.formats.answers import ORDINALS, parse_ranks
from popl.preferences.formats.reshape import RANK, TASK, expand_rows, find_families, gather_cells, stack_columns
from popl.preferences.formats.resolver import ITEM_STEMS, NAME_STEMS, TEXT_STEMS, Resolver
from popl.preferences.formats.survey import read_survey
from popl.preferences.io.cells import factorize, format_list, normalize_name, quote, to_strings
from popl.preferences.io.frames import convert_column
from popl.preferences.io.numbers import parse_numbers
from popl.preferences.io.roles import ROLE_NAMES, format_options
from popl.preferences.io.table import Table
from popl.support import InputError

_SLOT_NAME = r"(?:rank|ranking|choice|place|pref|preference)(\d{1,4})|(\d{1,4})(?:st|nd|rd|th)(?:choice|place)?"
_CANDIDATE_LISTS = "responses", "completions", "answers", "generations", "outputs", "candidates", "options"
_OFFER_STEMS = *TEXT_STEMS, *ITEM_STEMS, *NAME_STEMS, "alt", "concept"
_AMBIGUITY = "Add --layout ranking for the first, or --layout rank-grid for the second."


def matches_layout(table: Table) -> bool:
    return bool(_find_list_column(table) or _find_named_slots(table))


def resembles_layout(table: Table) -> bool:
    return bool(_find_ranked_families(table) or len(_find_slot_families(table)) == 1 or _find_grid(table))


def suggest_options(table: Table) -> str | None:
    candidates, sample = _find_slot_families(table, min_size=2), table.take_sample()
    for name in sample.columns:
        cells = sample.factorize(name).levels
        items = cells.str.extract_all(r"[^>;|,\s][^>;|,]*").explode().str.strip_chars()
        candidates += [[name]] * (len(cells) > 1 and len(items) >= 2 * max(len(cells), items.n_unique()))
    return next((f"for items from best to worst, add {format_options(ranking=names)}" for names in candidates), None)


def read_rankings(table: Table, resolver: Resolver) -> Preferences:
    explicit_names, is_grid, layout = table.claim_user_columns("ranking"), resolver.layout == "rank-grid", "ranking"
    if len(explicit_names) < 2 and (name := _find_list_column(table)):
        long_table = _explode_lists(table, resolver, name)
    elif not explicit_names and (families := _find_ranked_families(table)):
        long_table = _stack_ranked_families(table, resolver, families)
    elif not is_grid and (slots := explicit_names or _find_named_slots(table) or [*_find_slot_families(table), []][0]):
        if resolver.layout is None and not explicit_names and _has_ranks(_sample_ranks(table), slots):
            raise InputError(f"{table.source}: {format_list(slots, 3)} may contain items, or ranks. {_AMBIGUITY}")
        long_table, positions = _stack_families(table, {"item": slots}, "item")
        long_table.set_column(RANK, pl.Series(positions), "rank")
        _claim_items(table, long_table, resolver, "item")
    elif table.find_candidates("rank") or not (names := _find_grid(table, is_certain=is_grid)):
        return read_survey(table, resolver)
    else:
        (long_table, positions), layout = _stack_families(table, {"rank": names}, "rank"), "rank-grid"
        long_table.set_column("item", pl.Series(names).gather(positions), "item")
        long_table.roles["rank"] = "rank"
    long_table.layout = table.layout or layout
    sizes = np.bincount(tasks := long_table.get_series(TASK).to_numpy(), minlength=len(table))
    table.count_exclusions("rankings of fewer than two items", (sizes < 2).sum())
    long_table.drop_rows(sizes[tasks] < 2)
    return read_survey(long_table, resolver)


def _stack_families(table: Table, families: dict[str, list[str]], key: str) -> tuple[Table, np.ndarray]:
    table.roles |= {name: f"{stem} in a ranking" for stem, names in families.items() for name in names}
    assign_row_annotators(table)
    return stack_columns(table, families, key=key)


def _claim_items(table: Table, long_table: Table, resolver: Resolver, name: str, stem: str = "") -> None:
    """Claim the column `name` of `long_table` as ids, or as texts with their prompts. `stem` is its name in `table`."""
    if not long_table.is_nested(name):  # as in the cast vote records of ranked-choice elections
        column = long_table.factorize(name)
        is_mark = column.broadcast(column.normalized_levels.is_in(["skipped", "undervote", "overvote"]), False)
        long_table.drop_rows(is_mark, "positions that were skipped or overvoted", allow_empty=True)
    rows, long_table.roles[name] = long_table.get_series(TASK).to_numpy(), "item"
    if resolver.catalog is not None or resolver.layout == "names":
        return
    if not stem and (names := resolving.find_referenced_columns(table, long_table.factorize(name).levels)):
        long_table.set_column(name, gather_cells(table, names, rows, long_table.factorize(name).codes))
        stem = names[0]
    has_texts = (stem or resolving.has_prompt(table)) and resolving.has_sentences(long_table, [name])
    if has_texts or resolver.layout == "texts" or any(word in stem.lower() for word in TEXT_STEMS):
        long_table.roles[name] = "text"
        if prompt_name := resolving.claim_prompt(table):
            long_table.set_column(prompt_name, table.columns[prompt_name][rows], "prompt")


def _find_list_column(table: Table) -> str | None:
    for name in table.find_candidates("ranking", (*ROLE_NAMES["ranking"], "rank", "ranks", "rankings")):
        if table.is_nested(name) or table.get_user_columns("ranking"):
            return name
        cells, allows_spaces = table.factorize(name).levels, "ranking" in name.lower() and not find_label_columns(table)
        if cells.str.contains(r">|[,;|].*[^0-9]|[,;|].*[,;|]" + r"|\S\s\S" * allows_spaces).any():
            return name
    return None


def _split_strings(table: Table, cells: pl.Series) -> tuple[pl.DataFrame, str]:
    """Return the `row`, `rank` and `item` of each entry in the non-null `cells`, and their separator."""
    separator = next((mark for mark in ">;|,\n" if cells.str.contains(mark, literal=True).any()), " ")
    phrases = [cell.split() for cell in cells.drop_nulls().unique(maintain_order=True) if separator == " "]
    word_counts = Counter(chain.from_iterable(phrases))
    for words, count in Counter(chain.from_iterable(map(pairwise, phrases))).items():
        if count >= 5 and count == min(map(word_counts.__getitem__, words)):  # one word never occurs without the other
            raise InputError(f"{table.source}: {quote(' '.join(words))} may be one item or two. Separate items with >.")
    item, is_list = pl.col("item"), pl.col("is_list")
    text = pl.when(is_list).then(item.str.slice(1).str.head(-1)).otherwise(item).str.replace_all(r"\s=\s", "=")
    entries = (
        pl.LazyFrame({"row": np.arange(len(cells)), "item": cells})
        .drop_nulls()
        .with_columns(is_list=item.str.starts_with("[") & item.str.ends_with("]"))
        .with_columns(item=text.str.extract_all(r"\S+") if separator == " " else text.str.split(separator))
        .with_columns(rank=pl.int_ranges(item.list.len()))
        .explode("rank", "item")
        .with_columns(item.str.split("="))
        .explode("item")
        .select("row", "rank", item=pl.when(is_list).then(item.str.strip_chars(" '\"")).otherwise(item))
    )
    return entries.collect(), separator


def _split_lists(table: Table, name: str) -> tuple[pl.DataFrame, str]:
    """Like `_split_strings`, for a column that also has lists of items and of lists of tied items."""
    cells = table.get_objects(name)
    strings = convert_column([cell if isinstance(cell, str) else None for cell in cells])
    string_entries, separator = _split_strings(table, pl.Series(strings))
    rankings = ((row, to_list(cell, [cell])) for row, cell in enumerate(cells) if not isinstance(cell, str))
    levels = ((row, *level) for row, ranking in rankings for level in enumerate(ranking))
    entries = [(row, rank, item) for row, rank, level in levels for item in to_list(level, [level])]
    if isinstance(items := convert_column([item for _, _, item in entries]), np.ndarray):
        row, _, item = next(entry for entry in entries if not isinstance(entry[2], str | int | float | None))
        raise table.make_error(row, f"{name} contains {quote(item)}. Write a list of items, best first.")
    rows, ranks = np.array([entry[:2] for entry in entries], int).reshape(-1, 2).T
    list_entries = pl.DataFrame({"row": rows, "rank": ranks, "item": to_strings(items)})
    return pl.concat([string_entries, list_entries]).sort("row", maintain_order=True), separator


def _explode_lists(table: Table, resolver: Resolver, name: str) -> Table:
    """Reshape cells such as ["a", ["b", "c"], "d"], "a > b = c > d", "a, b, c" or "a b c"."""
    cells, table.roles[name] = None if table.is_nested(name) else table.factorize(name).to_series(), "ranking"
    entries, separator = _split_lists(table, name) if cells is None else _split_strings(table, cells)
    indices = np.flatnonzero(~(items := factorize(entries["item"])).is_blank)
    rows, ranks = entries.select("row", "rank")[indices].to_numpy().T
    assign_row_annotators(table)
    long_table = expand_rows(table, rows)
    long_table.set_column("item", items := items.take(indices))
    long_table.set_column(RANK, pl.Series(ranks), "rank")
    if resolver.catalog is None and len(rows) and items.levels.str.contains(r"^[0-9]{1,2}$").all():
        numbers = items.levels.cast(int).to_numpy()[items.codes]
        for list_name in table.find_columns(_CANDIDATE_LISTS)[:1]:
            lists, table.roles[list_name] = parse_lists(table, list_name) or [], "item"
            for index in range(min(max(map(len, lists), default=0), 100)):
                column = convert_column([next(iter(cell[index:]), None) for cell in lists])
                table.set_column(f"(response {index + (numbers.min() > 0)})", column)
        names = resolving.find_referenced_columns(table, items.levels, claim=False)
        if names and resolver.layout == "rank-grid":  # each number is the rank of the item at its position
            long_table.set_column("item", pl.Series(ranks + min(numbers.min(), 1)))
            long_table.set_column(RANK, pl.Series(numbers), "rank")
        elif names and len(names) > 2 and separator != ">" and resolver.layout not in ("ranking", "names"):
            raise InputError(f"{table.source}: {name} may list items' numbers, best first, or ranks. {_AMBIGUITY}")
    _claim_items(table, long_table, resolver, "item")
    return long_table


def _find_named_slots(table: Table) -> list[str]:
    """Return columns such as rank1, 2nd choice and third, in order."""
    positions = {}
    for name in table.list_unused_columns():
        if match := re.fullmatch(_SLOT_NAME, normalize_name(name)):
            positions[name] = int(match[1] or match[2])
        elif (word := normalize_name(name).removesuffix("choice").removesuffix("place")) in ORDINALS:
            positions[name] = ORDINALS.index(word) + 1
    return sorted(positions, key=positions.__getitem__) * (len(positions) > 1)


def _find_slot_families(table: Table, min_size: int = 3) -> list[list[str]]:
    """Return the numbered families, such as Q1[1] and Q1[2], whose rows are distinct names from a common set.

    Columns named like items are offers in display order, and so are those beside a column that picks one of them.
    """
    sample, families = table.take_sample(), []
    for stem, family in find_families(sample).items():
        if len(family) >= min_size and all(map(str.isdecimal, family)) and not stem.endswith(_OFFER_STEMS):
            frame = pl.DataFrame({name: sample.factorize(name).to_series() for name in family.values()})
            rows, values = [list(filter(None, row)) for row in frame.rows()], pl.concat(frame).drop_nulls()
            has_names = values.str.contains(r"\pL").any() or frame.columns[0].endswith("]")
            is_shared = values.n_unique() < sum(column.drop_nulls().n_unique() for column in frame)
            if has_names and is_shared and np.mean([len(set(row)) == len(row) for row in rows]) >= 0.8:
                others = (sample.factorize(name).to_series() for name in sample.columns if name not in frame.columns)
                has_pick = any(all(map(list.__contains__, rows, cells, strict=True)) for cells in others)
                families += [] if has_pick else [frame.columns]
    return families


def _find_ranked_families(table: Table) -> dict[str, list[str]]:
    """Return a family of ranks or scores, followed by the families that describe the items beside them."""
    families = find_families(table)
    for pattern, min_size in (r"rank|^place", 2), (r"^(?:score|rating|points|reward)s?$", 3):
        for stem, family in ((stem, family) for stem, family in families.items() if re.search(pattern, stem)):
            partners = {key: list(other.values()) for key, other in families.items() if other.keys() == family.keys()}
            if len(partners) > 1 and len(family) >= min_size and not any(map(table.is_nested, family.values())):
                values = np.concatenate([parse_numbers(table, name) for name in family.values()])
                if (values <= (max(len(family), 10) if min_size == 2 else np.inf)).mean() > 0.3:
                    return {stem: partners[stem]} | partners
    return {}


def _stack_ranked_families(table: Table, resolver: Resolver, families: dict[str, list[str]]) -> Table:
    rank_stem, *stems = families
    text_stems = [stem for stem in stems if stem.endswith(TEXT_STEMS) and resolver.catalog is None]
    item_stems = text_stems + [stem for stem in stems if stem.endswith(_OFFER_STEMS)]
    if not item_stems and len(stems) == 1 and not table.is_nested(name := families[stems[0]][0]):
        item_stems = stems * bool(np.isnan(parse_numbers(table, name)).any())
    # Further ids and texts of the same items are not attributes.
    stems = item_stems[:1] + [stem for stem in stems if stem not in item_stems and not stem.endswith("number")]
    key_stem = [*item_stems, rank_stem][0]
    long_table, _ = _stack_families(table, {stem: families[stem] for stem in (rank_stem, *stems)}, key_stem)
    long_table.roles[rank_stem] = "rank" if re.search(r"rank|^place", rank_stem) else "score"
    if long_table.roles[rank_stem] == "score":
        table.notes.append(f"The highest {rank_stem} is the best, and equal ones are ties.")
        long_table.set_column(RANK, pl.Series(-parse_numbers(long_table, rank_stem)), "rank")
    if item_stems:
        _claim_items(table, long_table, resolver, item_stems[0], item_stems[0])
    long_table.claim_user_columns("ignore")
    return long_table


def _find_grid(table: Table, *, is_certain: bool = False) -> list[str]:
    """Return the columns that each hold one item's rank: all candidates, those of small numbers, or one family."""
    excluded = table.find_columns(("id", "responseid", "timestamp", "unnamed0", *COUNT_NAMES))
    excluded += [name for role in ("annotator", "task", "weight", "group") for name in table.find_candidates(role)]
    ranks = _sample_ranks(table)
    names = [name for name in ranks if name not in excluded and not is_weight_name(name)]
    small_names = [name for name in names if np.isfinite(ranks[name]).any() and not (ranks[name] > len(names)).any()]
    families = [[*family.values()] for family in find_families(table).values() if _has_ranks(ranks, family.values())]
    grids = (grid for grid in (names, small_names, *families[: len(families) == 1]) if _has_ranks(ranks, grid))
    return next(grids, names * is_certain)


def _sample_ranks(table: Table) -> dict[str, np.ndarray]:
    """Parse the first rows of each unclaimed column as ranks."""
    if not (names := list((sample := table.take_sample(max_columns=None)).columns)):
        return {}
    ranks = parse_ranks(stack_columns(sample, {"rank": names})[0], "rank")
    return dict(zip(names, ranks.reshape(-1, len(names)).T, strict=True))


def _has_ranks(sample: dict[str, np.ndarray], names: Collection[str]) -> bool:
    """Return whether 90% of the rows assign the ranks 1 to k, with the other cells blank, 99 or not positive."""
    if len(names) < 3 or not {*names} <= sample.keys():
        return False
    ranks = np.column_stack([sample[name] for name in names])
    ranks = np.sort(np.where((ranks <= 0) | (ranks == 99) & (len(names) < 99), np.nan, ranks), axis=1)
    is_ranking = ((ranks == np.arange(1, len(names) + 1)) | np.isnan(ranks)).all(axis=1)
    return is_ranking.mean() >= 0.9 and 2 * np.isfinite(ranks[:, 1]).sum() > np.isfinite(ranks[:, 0]).sum()
