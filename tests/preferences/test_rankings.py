"""The tabular layouts of rankings."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popl import InputError, read_preferences
from popl.preferences import summarize_preferences

NAMES = np.array(["tea", "milk", "juice", "cola", "water"])
TEXTS = ["Boil some water first.", "Ask a friend for help.", "I do not know, sorry."]


def make_ranking_tables(orders):
    """Return the rankings `orders`, best first, in every tabular layout."""
    id_column, names, ranks = {"respondent": np.arange(len(orders))}, NAMES[orders], orders.argsort(axis=1) + 1
    indices = range(orders.shape[1])
    long_columns = {"respondent": id_column["respondent"].repeat(len(indices)), "item": names.ravel()}
    tables = [long_columns | {"rank": np.tile(indices, len(orders)) + start} for start in (0, 1)]
    tables += [id_column | {"ranking": [separator.join(row) for row in names]} for separator in (" > ", ";", ", ", " ")]
    tables += [
        id_column | {pattern.format(i + 1): names[:, i] for i in indices} for pattern in ("rank{}", "Q7[{}]", "Q2_{}")
    ]
    tables += [
        id_column
        | {NAMES[i]: ranks[:, i] for i in indices}
        | {"age": 20 + id_column["respondent"], "town": ["x"] * len(orders)}
    ]
    for item, rank in (
        ("item{}", "rank{}"),
        ("system{}Id", "system{}rank"),
        ("Model {}", "Rank {}"),
        ("drink_{}", "rank_{}"),
    ):
        columns = {item.format(i + 1): [NAMES[i]] * len(orders) for i in indices}
        tables.append(id_column | columns | {rank.format(i + 1): ranks[:, i] for i in indices})
    return tables


@settings(derandomize=True, max_examples=8, deadline=None, database=None)
@given(st.integers(3, 5), st.integers(0, 1000))
def test_every_ranking_layout_gives_the_same_comparisons(item_count, seed):
    orders = np.random.default_rng(seed).permuted(np.tile(np.arange(item_count), (12, 1)), axis=1)
    expected = [(row[i], row[j]) for row in NAMES[orders] for i in range(item_count) for j in range(i + 1, item_count)]
    for table in make_ranking_tables(orders):
        prefs = read_preferences(table)
        assert list(zip(prefs.items.ids[prefs.chosen], prefs.items.ids[prefs.rejected], strict=True)) == expected
        assert (prefs.people, summarize_preferences(prefs)["choices"]) == (12, 12 * (item_count - 1))


def make_long_table(*rankings):
    return [
        {"voter": voter, "item": item, "rank": rank}
        for voter, ranks in enumerate(rankings)
        for item, rank in zip("wxyz", ranks, strict=True)
    ]


@pytest.mark.parametrize("code", ["0", "-1", "99", "-99", "NA", "", "not ranked"])
def test_missing_value_codes_mean_unranked(format_pairs, code):
    rankings = [code, "2", "1", code], ["1", code, code, "2"]
    prefs = read_preferences(make_long_table(*rankings))
    assert (format_pairs(prefs), prefs.reading.left_out) == (["y>x", "w>z"], {"items that were not ranked": 4})
    if code != "not ranked":
        prefs = read_preferences([dict(zip("wxyz", ranks, strict=True)) for ranks in rankings])
        assert format_pairs(prefs) == ["y>x", "w>z"]


@pytest.mark.parametrize(
    ("rankings", "first_pair", "pair_count"),
    [
        ([[0, 1, 2, 3], [3, 2, 1, 0]], "w>x", 12),
        ([[0, 0, 2, 3], [3, 2, 1, 0]], "w=x", 12),
        ([[0, 0, 1, 2], [2, 1, 1, 0]], "w=x", 12),
        ([[0, 1, 2, 3], [4, 2, 1, 3]], "x>y", 9),
        ([[-3, -2, -1, 5], [-1, -2, -3, -4]], "w>x", 12),
    ],
)
def test_zero_is_a_rank_only_where_ranks_count_from_it(format_pairs, rankings, first_pair, pair_count):
    result = format_pairs(read_preferences(make_long_table(*rankings)))
    assert (result[0], len(result)) == (first_pair, pair_count)


def test_ambiguous_zero_rank_requires_a_code(format_pairs, read_with_suggestions):
    rows = make_long_table([0, 0, 1, 2], [0, 1, 2, 3], [3, 2, 1, 0])
    assert format_pairs(read_with_suggestions(rows))[:2] == ["y>z", "x>y"]
    assert format_pairs(read_with_suggestions(rows, skip=1))[:2] == ["w=x", "w>y"]


def test_system_id_and_rank_columns_are_a_ranking(write_file, format_pairs, list_annotators):
    header = (
        "judgeId," + ",".join(f"system{i}Number,system{i}Id" for i in "123") + ",system1rank,system2rank,system3rank\n"
    )
    prefs = read_preferences(write_file(header + "j,5,x,6,y,7,z,2,1,2\nk,7,z,5,x,-1,NULL,1,2,-1\n"))
    assert (format_pairs(prefs), list_annotators(prefs)) == (["y>x", "y>z", "x=z", "z>x"], list("jjjk"))
    assert prefs.items.are_bare_names


def test_ranks_may_exceed_the_item_count(write_file, format_pairs):
    prefs = read_preferences(write_file("system1Id,system1rank,system2Id,system2rank\nx,5,y,4\n"))
    assert format_pairs(prefs) == ["y>x"]


def test_skipped_positions_are_not_items(write_file, format_pairs):
    prefs = read_preferences(write_file("rank1,rank2,rank3\nx,overvote,y\ny,undervote,undervote\n"))
    assert (format_pairs(prefs), sorted(prefs.reading.left_out.values())) == (["x>y"], [1, 3])


def test_attribute_families_are_stacked_with_ranks(write_file):
    prefs = read_preferences(write_file("price_a,price_b,size_a,size_b,rank_a,rank_b\n5,6,1,2,2,1\n7,5,3,1,1,2\n"))
    assert prefs.items.attributes[prefs.chosen].rows() == [(6, 2), (7, 3)]


RESPONSES = {"prompt": "How do I make tea?"} | {f"response_{index}": text for index, text in enumerate(TEXTS, 1)}
LETTERED_RESPONSES = {"question": "How do I make tea?"} | {
    f"answer_{index}": text for index, text in zip("abc", TEXTS, strict=True)
}
EXPECTED = [f"{TEXTS[1]}>{TEXTS[2]}", f"{TEXTS[1]}>{TEXTS[0]}", f"{TEXTS[2]}>{TEXTS[0]}"]


@pytest.mark.parametrize(
    "row",
    [
        RESPONSES | {"ranking": ["response_2", "response_3", "response_1"]},
        RESPONSES | {"ranking": "Response 2 > Response 3 > Response 1"},
        RESPONSES | {"ranking": "2>3>1"},
        RESPONSES | {"rank_1": 3, "rank_2": 1, "rank_3": 2},
        RESPONSES | {"rank1": "response_2", "rank2": "response_3", "rank3": "response_1"},
        RESPONSES | {"score_1": 0.5, "score_2": 9, "score_3": 4},
        LETTERED_RESPONSES | {"ranking": "B > C > A"},
    ],
)
def test_column_references_resolve_to_texts(format_pairs, row):
    prefs = read_preferences([row])
    assert (format_pairs(prefs), set(prefs.items.prompts)) == (EXPECTED, {"How do I make tea?"})


@pytest.mark.parametrize(("row", "start"), [(RESPONSES, 1), ({"prompt": "Tea?", "responses": TEXTS}, 0)])
def test_list_of_numbers_is_an_order_or_ranks_by_layout(format_pairs, read_with_suggestions, row, start):
    assert format_pairs(read_with_suggestions([row | {"ranking": [start + 1, start + 2, start]}])) == EXPECTED
    assert format_pairs(read_with_suggestions([row | {"ranking": [start + 2, start, start + 1]}], skip=1)) == EXPECTED


def test_pairs_of_column_names_compare_their_texts(format_pairs):
    for chosen, rejected in ("response_2", "response_3"), (2, 3):
        assert format_pairs(read_preferences([RESPONSES | {"chosen": chosen, "rejected": rejected}])) == EXPECTED[:1]


def test_space_separated_multiword_names_raise_input_error():
    orders = np.random.default_rng(0).permuted(np.tile(["iced tea", "milk", "juice", "cola"], (12, 1)), axis=1)
    with pytest.raises(InputError, match="'iced tea' may be one item or two"):
        read_preferences({"ranking": [" ".join(row) for row in orders]})


@pytest.mark.parametrize(
    "content",
    [
        "id,item1,item2,item3\n1,x,y,z\n2,y,z,x\n",
        "id,Q1_1,Q1_2,Q1_3\n1,Agree,Agree,Neutral\n2,Neutral,Agree,Neutral\n",
        "id,Q1_1,Q1_2,Q1_3\n1,tea,milk,\n2,tea,,cola\n",
        "id,Q1_1,Q1_2,Q1_3,Q2\n1,x,y,z,y\n2,y,z,x,x\n",
    ],
)
def test_other_numbered_columns_are_not_rankings(write_file, content):
    with pytest.raises(InputError, match="no known layout"):
        read_preferences(write_file(content))


FIELDS = {"prompt": "How do I make tea?"} | {f"response-{index}": text for index, text in enumerate(TEXTS, 1)}
ORDER = ["response-2", "response-3", "response-1"]
ARGILLA_RECORDS = [
    FIELDS
    | {"best.responses": [ORDER, ORDER[::-1]], "best.responses.users": ["u", "v"]}
    | {"best.responses.status": ["submitted", "discarded"], "best.suggestion": ORDER[::-1]},
    {"id": "1", "fields": FIELDS, "responses": {"best": [{"value": ORDER, "user_id": "u"}]}, "status": "completed"},
    FIELDS | {"best": [{"user_id": "u", "value": {"rank": [3, 1, 2], "value": sorted(ORDER)}, "status": "submitted"}]},
    FIELDS | {"best": [{"user_id": "u", "value": [{"rank": i, "value": name} for i, name in enumerate(ORDER, 1)]}]},
]


@pytest.mark.parametrize("record", ARGILLA_RECORDS)
def test_argilla_export_formats_give_the_same_ranking(write_file, tmp_path, format_pairs, list_annotators, record):
    pl.DataFrame([record]).write_parquet(tmp_path / "export.parquet")
    for path in write_file(json.dumps([record]), "export.json"), tmp_path / "export.parquet":
        prefs = read_preferences(path)
        assert (prefs.reading.layout, format_pairs(prefs), list_annotators(prefs)) == ("argilla", EXPECTED, ["u"] * 3)
        assert sum(prefs.reading.left_out.values()) == ("best.responses" in record)


def test_two_argilla_questions_require_ranking_option(format_pairs, read_with_suggestions):
    responses = {name: [{"value": order, "user_id": "u"}] for name, order in [("best", ORDER), ("kind", ORDER[::-1])]}
    assert format_pairs(read_with_suggestions([{"fields": FIELDS, "responses": responses}])) == EXPECTED


def test_non_breaking_spaces_separate_ranked_items(format_pairs):
    prefs = read_preferences({"voter": [1, 2], "ranking": ["a\u00a0b\u00a0c", "c  a"]})
    assert format_pairs(prefs) == ["a>b", "a>c", "b>c", "c>a"]


def test_single_row_task_does_not_affect_zero_based_ranks(format_pairs):
    prefs = read_preferences({"voter": [1, 1, 2, 2, 3], "item": list("abbab"), "rank": [0, 1, 0, 1, 1]})
    assert format_pairs(prefs) == ["a>b", "b>a"]
