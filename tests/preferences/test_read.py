import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popl import InputError, Preferences, read_preferences
from popl.preferences import label_components

ROWS = [
    {"annotator": "ann", "chosen": 7, "rejected": 8, "task": 1, "tie": 0, "weight": 1.5, "group": "north"},
    {"annotator": None, "chosen": 9, "rejected": 9, "task": None, "tie": 0, "weight": 1.0, "group": None},
    {"annotator": "bo", "chosen": 8, "rejected": 9, "task": 1, "tie": 1, "weight": 2.0, "group": "south"},
]


def make_writer(method, name, **options):
    def write_rows(directory):
        getattr(pd.DataFrame(ROWS), method)(directory / name, **options)
        return directory / name

    return write_rows


def create_dataset(_):
    from datasets import Dataset

    return Dataset.from_list([ROWS[0], *ROWS]).select([1, 2, 3]).with_format("numpy")


@pytest.mark.parametrize(
    "source",
    [
        lambda _: ROWS,
        lambda _: pd.DataFrame(ROWS).astype({"chosen": float, "group": "category", "task": "Int64"}),
        lambda _: pd.DataFrame(ROWS).set_index("annotator"),
        lambda _: pl.DataFrame(ROWS),
        lambda _: pl.LazyFrame(ROWS),
        lambda _: pl.DataFrame(ROWS).to_dict(as_series=False),
        create_dataset,
        make_writer("to_csv", "a.csv"),
        make_writer("to_csv", "a.tsv.gz", sep="\t", index=False),
        make_writer("to_parquet", "a.parquet"),
        make_writer("to_json", "a.json"),
        make_writer("to_json", "a.json", orient="records", indent=2),
        make_writer("to_json", "a.json", orient="table"),
        make_writer("to_json", "a.jsonl.gz", orient="records", lines=True),
        make_writer("to_excel", "a.xlsx", engine="xlsxwriter"),
    ],
)
def test_every_source_gives_the_same_comparisons(source, tmp_path, format_pairs, list_annotators):
    prefs = read_preferences(source(tmp_path), pd.DataFrame({"item": ["9", "8", "7", "6"], "price": [1, 2, 3, 4]}))
    assert format_pairs(prefs) == ["7>8", "9>9", "8=9"]
    assert list_annotators(prefs) == ["ann", None, "bo"]
    assert prefs.task.tolist() == [0, -1, 0]
    assert prefs.weight.tolist() == [1.5, 1, 2]
    assert prefs.group.to_list() == ["north", None, "south"]
    assert prefs.items.ids.to_list() == ["9", "8", "7", "6"]
    assert any("with itself" in note for note in prefs.reading.notes)


def test_pandas_input_does_not_require_pyarrow():
    code = (
        "import sys; sys.modules['pyarrow'] = None; import pandas as pd, popl;"
        "rows = pd.DataFrame({'chosen': ['a'], 'rejected': ['b'], 'group': pd.Categorical(['x'])});"
        "print(popl.read_preferences(rows, pd.DataFrame({'item': ['b', 'a'], 'kind': ['p', 'q']})).chosen)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[1]\n"


def test_ids_are_preserved_as_strings(write_file, format_pairs, list_annotators):
    prefs = read_preferences(write_file("annotator,chosen,rejected\n01,007,7\n1,NA,1e3\n+1,1000,null\n"))
    assert format_pairs(prefs) == ["007>7", "NA>1e3", "1000>null"]
    assert list_annotators(prefs) == ["01", "1", "+1"]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(["0", "1", "01", "+1", "10", "4999", "-1", " 1", "a", "", None]), min_size=1, max_size=6)
)
def test_annotator_codes_match_stripped_ids(cells):
    prefs = read_preferences([{"chosen": "a", "rejected": "b", "annotator": cell} for cell in cells])
    expected = [(cell or "").strip() or None for cell in cells]
    assert [None if code < 0 else prefs.annotator_ids[int(code)] for code in prefs.annotator] == expected
    assert prefs.annotator_ids.to_list() == [name for name in dict.fromkeys(expected) if name]


def test_many_distinct_ids_get_distinct_codes():
    names = [f"person {number % 30_000}" for number in range(40_000)]
    prefs = read_preferences(pl.DataFrame({"annotator": names, "chosen": "a", "rejected": "b"}))
    assert prefs.annotator_ids.gather(prefs.annotator).to_list() == names
    assert len(prefs.annotator_ids) == 30_000


def test_large_csv_and_jsonl_files_round_trip(tmp_path):
    ids = np.random.default_rng(0).integers(0, 500, (3, 120_000))
    ids[0].sort()
    frame = pl.DataFrame({"annotator": "p" + pl.Series(ids[0]).cast(pl.String), "chosen": ids[1], "rejected": ids[2]})
    frame.write_csv(tmp_path / "a.csv")
    frame.write_ndjson(tmp_path / "a.jsonl")
    for name in "a.csv", "a.jsonl":
        prefs = read_preferences(tmp_path / name, {"item": range(500)})
        assert (prefs.chosen == ids[1]).all()
        assert (prefs.rejected == ids[2]).all()
        assert (prefs.annotator_ids.gather(prefs.annotator) == frame["annotator"]).all()


@pytest.mark.parametrize("last_id", ["7", "007", "+7", " 7", "7.0", "x", "99999999999"])
def test_final_non_canonical_id_in_numeric_column_is_preserved(write_file, last_id):
    prefs = read_preferences(
        write_file("chosen,rejected,note\r\n" + f"7,10,{'.' * 500}\r\n" * 2200 + f"{last_id},10,.\r\n")
    )
    assert prefs.items.ids.gather(prefs.chosen[-2:]).to_list() == ["7", last_id.strip()]


def test_key_present_only_in_last_record_is_read(write_file):
    lines = [{"chosen": "a", "rejected": "b"}] * 200 + [{"chosen": "a", "rejected": "b", "tie": True}]
    assert read_preferences(write_file(lines)).tie.sum() == 1


def test_id_matches_after_normalization_only_if_unique(write_file, format_pairs):
    prefs = read_preferences(write_file("chosen,rejected\nAPPLE,7.0\n"), {"item": ["apple", "7"]})
    assert format_pairs(prefs) == ["apple>7"]
    with pytest.raises(InputError, match="'APPLE' is not among"):
        read_preferences(write_file("chosen,rejected\nAPPLE,apple\n"), {"item": ["apple", "Apple"]})


def test_ids_equal_after_normalization_log_warning(write_file):
    warnings = read_preferences(write_file("annotator,chosen,rejected\nAnn,pear,fig\nann,Pear.,fig\n")).reading.warnings
    assert [warning.split(" are")[0] for warning in warnings] == ["'pear' and 'Pear.'", "'Ann' and 'ann'"]


def test_explicit_roles_override_column_names(write_file, format_pairs, list_annotators):
    path = write_file("id,Best One,worse,weight,rater\n1,a,b,5,x\n")
    columns = {"annotator": "id", "chosen": "best one", "rejected": "worse", "ignore": "weight"}
    prefs = read_preferences(path, {"id": ["b", "a"]}, columns=columns)
    assert (format_pairs(prefs), list_annotators(prefs), prefs.weight.tolist()) == (["a>b"], ["1"], [1])
    assert prefs.reading.unused == ("rater",)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("chosen,rejected\n", {}, "has no rows"),
        ("chosen", {}, "has no rows"),
        ("annotator,chosen,rejectd\n1,a,b\n", {}, "no column 'rejected'.*--column rejected=NAME"),
        ("x,y\n1,2\n", {}, "it has x, y.*--column chosen=NAME"),
        ("chosen,rejected\na,b\n\nc,\n", {}, "row 4: rejected is empty"),
        ("chosen,rejected\na,b\na,b,c\n", {}, "row 3: 3 cells, but"),
        ('chosen,rejected\na,b\n"a,b\n', {}, "row 3: a quoted cell"),
        ("chosen,rejected,chosen\na,b,c\n", {}, "two columns named 'chosen'"),
        ("chosen,rejected\na,b\nb,c\n", {"items": {"item": ["a", "b"]}}, "row 3: 'c' is not among"),
        ("chosen,rejected\na,b\n", {"items": {"item": ["a", "b", "a"]}}, r"row 2 .*'a' is also in row 0"),
        ("chosen,rejected\na,b\n", {"items": {"price": [1, 2]}}, "--column item=NAME"),
        ("chosen,rejected,tie\na,b,maybe\n", {}, "row 2: tie is 'maybe'"),
        ("chosen,rejected,weight\na,b,-1\n", {}, "row 2: weight is '-1'"),
        ("chosen,rejected,weight\na,b,inf\n", {}, "row 2: weight is 'inf'"),
        ("chosen,rejected,weight\na,b,0\n", {}, "weight is 0 in every row"),
        ("chosen,rejected,rater,worker\na,b,1,2\n", {}, "--column annotator=worker"),
        ("chosen,rejected\na,b\n", {"columns": {"group": "team"}}, "no column 'team'"),
        ("chosen,rejected\na,b\n", {"columns": {"team": "group"}}, "no column role 'team'"),
        ("chosen,rejected,x\na,b,1\n", {"columns": {"number": "x"}}, "number=x does not apply"),
        ("chosen,rejected\na,b\n", {"layout": "odd"}, "no layout 'odd'"),
    ],
)
def test_invalid_input_error_names_location_and_option(write_file, content, options, message):
    with pytest.raises(InputError, match=message):
        read_preferences(write_file(content), **options)


def test_array_items_are_indexed_by_row_number():
    prefs = read_preferences([{"chosen": 2, "rejected": 0}], np.eye(3))
    assert (prefs.chosen[0], prefs.rejected[0]) == (2, 0)


def test_arrays_are_not_copied(tmp_path, list_annotators):
    np.save(tmp_path / "a.npy", np.arange(12, dtype=np.float32).reshape(4, 3))
    memory_map = np.load(tmp_path / "a.npy", mmap_mode="r")
    prefs = Preferences.from_arrays(
        memory_map[:2], memory_map[2:], annotator=[7.0, np.nan], tie=[False, True], weight=[2, 1]
    )
    assert np.shares_memory(prefs.items.vectors[:2], memory_map)
    assert prefs.items.vectors[prefs.rejected].tolist() == memory_map[2:].tolist()
    assert (list_annotators(prefs), prefs.tie.tolist(), prefs.weight.tolist()) == (["7", None], [False, True], [2, 1])


@pytest.mark.parametrize(
    ("rejected", "columns", "message"),
    [
        ([[0, 1], [np.inf, 1]], {}, r"rejected\[1, 0\] is inf"),
        (np.ones((2, 3)), {}, r"\(2, 2\) and rejected \(2, 3\)"),
        ([1, 2], {}, r"must be \(rows, features\)"),
        ([["a", "b"]] * 2, {}, "array of numbers"),
        ([[1], [1, 2]], {}, "rows of one length"),
        (np.ones((2, 2)), {"annotator": [1]}, "one entry for each of the 2"),
        (np.ones((2, 2)), {"weights": [1, 1]}, "has no parameter weights"),
    ],
)
def test_invalid_arrays_raise_input_error(rejected, columns, message):
    with pytest.raises(InputError, match=message):
        Preferences.from_arrays(np.ones((2, 2)), rejected, **columns)


def test_components_are_labelled_in_descending_size(write_file):
    prefs = read_preferences(
        write_file("chosen,rejected,weight\na,b,1\nc,d,1\ne,d,1\nb,c,0\n"), {"item": list("abcdef")}
    )
    assert label_components(prefs).tolist() == [1, 1, 0, 0, 0, 2]


@pytest.mark.parametrize("rows", [[3], [-4], [0.5], ["a"], [True], [[0, 1]], [[0], [0, 1]], 1, None, "ab", slice("a")])
def test_take_rejects_invalid_rows(rows):
    prefs = read_preferences({"chosen": list("abc"), "rejected": list("bca")})
    with pytest.raises(InputError, match="rows must be a slice, a mask of length 3"):
        prefs.take(rows)


@pytest.mark.parametrize("rows", [[0, 2], (0, -1), range(0, 3, 2), slice(0, 3, 2), pl.Series([True, False, True])])
def test_take_selects_rows(rows):
    prefs = read_preferences({"chosen": list("abc"), "rejected": list("bca")})
    assert prefs.items.ids[prefs.take(rows).chosen].to_list() == ["a", "c"]
    assert len(prefs.take([])) == 0
