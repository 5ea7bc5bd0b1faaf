import gzip
import tracemalloc
import zipfile

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from popl import InputError, read_preferences
from popl.preferences import read_items, write_csv
from popl.preferences.io import delimited

CLEAN_CSV = 'item,price,text\n007,1.5,"Café, €2"\nNA,1200.25,n/a\n'
EXPECTED_ROWS = [("007", 1.5, "Café, €2"), ("NA", 1200.25, "n/a")]


def read_rows(path):
    items = read_items(path)
    return list(zip(items.ids, items.attributes.to_series(), items.texts, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        CLEAN_CSV.encode("utf-8-sig"),
        CLEAN_CSV.encode("utf-16"),
        CLEAN_CSV.encode("cp1252"),
        gzip.compress(CLEAN_CSV.encode("utf-16")),
        CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        CLEAN_CSV.replace("\n", "\r", 1),
        CLEAN_CSV.replace("\n", "\n\n  \n,,\n"),
        CLEAN_CSV.replace("\n", ",\n"),
        CLEAN_CSV.replace("item,price,text", " Item ,PRICE,Text"),
        CLEAN_CSV + "item,price,text\n",
        f"```csv\n{CLEAN_CSV}```\n",
        CLEAN_CSV + "Total,1201.75,\n",
        "Menu, spring\n\n" + CLEAN_CSV,
        "# Exported today\n# by the till\nDetails,Values,\n" + CLEAN_CSV,
        "sep=;\nitem;price;text\n007;1,5;Café, €2\nNA;1.200,25;n/a\n",
        "item\tprice\ttext\n007\t1.5\tCafé, €2\nNA\t1200.25\tn/a",
        'item, price, text\n007, 1.5, "Café, €2"\nNA, 1200.25, n/a\n',
    ],
)
def test_csv_dialects_and_encodings_give_the_same_items(write_file, content):
    assert read_rows(write_file(content)) == EXPECTED_ROWS


def test_quote_in_unquoted_cell_is_literal(write_file):
    assert read_items(write_file('item,size\na,5" wide\nb,6" wide\n')).cells["size"].to_list() == ['5" wide', '6" wide']


def test_data_cell_equal_to_role_name_is_not_header(write_file):
    assert read_items(write_file("kind,price\nimage,1\ntext,2\n")).attributes["price"].to_list() == [1, 2]


def test_workbook_preserves_strings_and_float_precision(write_workbook):
    path = write_workbook(
        Notes=[["Read me"]], Data=[["Menu"], [], ["item", "price", "text"], ["007", 1.25e-12, "NA"], [7, 2, "x"]]
    )
    assert read_rows(path) == [("007", 1.25e-12, "NA"), ("7", 2, "x")]


def test_worksheet_is_selected_by_columns_or_option(write_workbook, format_pairs):
    first, second = [["chosen", "rejected"], ["a", "b"]], [["chosen", "rejected"], ["b", "a"]]
    path = write_workbook(Items=[["item", "price"], ["a", 1], ["b", 2]], May=first, June=second)
    with pytest.raises(InputError, match="--column sheet=May"):
        read_preferences(path)
    prefs = read_preferences(path, path, columns={"sheet": "june"})
    assert (format_pairs(prefs), prefs.items.attributes.columns) == (["b>a"], ["price"])
    with pytest.raises(InputError, match="row 4: rejected is empty"):
        read_preferences(write_workbook(Data=[[], *first, ["c"]]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"chosen": "a", "rejected": "b"}\n\n{"chosen": "a", "rej', "line 3 is not valid JSON"),
        ("a.jsonl", '{"chosen": "a", "rejected": "b"}\n7\n', "line 2: '7' is not a record"),
        ("a.json", '[{"chosen": "\\ud800"}]', "not valid JSON"),
        ("a.csv.gz", gzip.compress(CLEAN_CSV.encode())[:-9], "truncated"),
        ("a.parquet", b"PAR1\x15\x04", "not a valid Parquet"),
        ("a.xlsx", b"PK\x03\x04junk", "not a valid .xlsx"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(600), "not text"),
    ],
)
def test_corrupt_file_raises_input_error(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_preferences(write_file(content, name))


def write_sparse_file(path):
    with path.open("wb") as file:
        file.truncate(5 * 2**30)


def write_compressed_sheet(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(65 * 2**20))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", write_sparse_file, "over the limit of 4 GB"),
        ("a.csv.gz", lambda: gzip.compress(bytes(2**22)) * 50, "expands to over"),
        ("a.xlsx", write_compressed_sheet, "expands to over"),
        ("a.csv", lambda: b"chosen,rejected\n" + b"a" * 2**25, "line longer than the limit of 16 MB"),
        ("a.csv", lambda: b"a," * 60_000, "60,001 columns"),
        ("a.csv", lambda: b"a," * 40_000 + b"\n" * 10_000, "200,000,000 cells"),
        ("a.json", lambda: b"[" * 100_000, "nested over 200"),
        ("a.jsonl", lambda: b'{"a": 1}\n' + b'{"a":' * 100_000, "nested over 200"),
        ("a.soc", lambda: b"999999999999: 1,2\n", "implies 999,999,999,999 pairs"),
        ("a.soc", lambda: b"1: " + b",".join(b"%d" % item for item in range(7000)), "implies 24,496,500 pairs"),
        ("a.csv", lambda: b"task,item,rank\n" + b"".join(b"1,%d,%d\n" % (n, n) for n in range(7000)), "implies"),
    ],
)
def test_input_over_a_limit_is_rejected_in_bounded_memory(tmp_path, name, content, message):
    path = tmp_path / name
    content(path) if content in (write_sparse_file, write_compressed_sheet) else path.write_bytes(content())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            read_preferences(path)
        assert tracemalloc.get_traced_memory()[1] < 150 * 2**20
    finally:
        tracemalloc.stop()


def test_worksheet_with_distant_cell_exceeds_cell_limit(write_workbook):
    with pytest.raises(InputError, match="1,000,001 rows by 16,001 columns"):
        read_preferences(write_workbook(Data={0: ["chosen", "rejected"], 10**6: [None] * 16_000 + ["x"]}))


def test_write_csv_escapes_formulas(tmp_path):
    texts = ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "\uff1da", "'=a"]
    write_csv(pl.DataFrame({"=text": [*texts, "-3", "'tis"], "score": -1.5}), tmp_path / "a.csv")
    frame = pl.read_csv(tmp_path / "a.csv")
    assert frame["'=text"].to_list() == ["'" + text for text in texts] + ["-3", "'tis"]
    assert set(frame["score"]) == {-1.5}


@settings(max_examples=50, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text("'=-+@1a é;,|#\t\"\r\n", max_size=5), min_size=1, max_size=4), st.floats(-1e300, 1e300))
def test_write_csv_round_trips(tmp_path, texts, number):
    write_csv(pl.DataFrame({"text": texts, "-x": number}), tmp_path / "a.csv")
    items = read_items(tmp_path / "a.csv")
    assert items.texts.to_list() == texts
    assert items.attributes["-x"].to_list() == [number] * len(texts)


def test_write_csv_escapes_control_codes_on_stdout(capsys):
    write_csv(pl.DataFrame({"text": ["=\x1b[2Jhi"]}).cast(pl.Categorical("texts")))
    assert capsys.readouterr().out == "text\n'=\\x1b[2Jhi\n"


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from([*'a ,,\n\n"#', "\r\n", '""', '"x\ny"', '","']), max_size=14), st.sampled_from([0, 1, 2])
)
def test_both_csv_parsers_agree(fragments, title_count):
    data = ('"a\ntitle"\n' * title_count + "x,y\n" + "".join(fragments)).encode()
    dialect = delimited._Dialect((), ",", title_count, 2, False, False)
    if (columns := delimited._parse_standard_csv(data, dialect)) is not None:
        expected = delimited._parse_irregular_csv("a.csv", data, dialect)
        assert [column.to_list() for column in columns] == [column.to_list() for column in expected]
