import numpy as np
import pandas as pd
import polars as pl
import pytest

from popl import InputError, read_preferences
from popl.preferences import CONVERSATION, read_items


def read_column(write_file, cells, separator=",", **options):
    rows = "".join(f'{row}{separator}"{cell}"\n' for row, cell in enumerate(cells))
    return read_items(write_file(f"item{separator}x\n{rows}"), **options).attributes["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1", " 2.5 ", "1e3"], ",", [1, 2.5, 1000]),
        (["1,5", "1.250,5", "1.000"], ";", [1.5, 1250.5, 1000]),
        (["1,250", "2"], ";", [1.25, 2]),
        (["1.250", "2"], ";", [1.25, 2]),
        (["1,250.5", "2,000"], ",", [1250.5, 2000]),
        (["1\u00a0250,5", "\u22122"], ";", [1250.5, -2]),
        (["$5", "$1,200.50", "($3)", "4-"], ",", [5, 1200.5, -3, -4]),
        (["$54,000", "$900"], ",", [54000, 900]),
        (["$54,000", "$900"], ";", [54000, 900]),
        (["£1,299", "£900"], ",", [1299, 900]),
        (["54.000 €", "900 €"], ";", [54000, 900]),
        (["1,459 €", "2 €"], ";", [1.459, 2]),
        (["$3.459", "$2.990"], ",", [3.459, 2.99]),
        (["5%", "0", "50 %"], ",", [0.05, 0, 0.5]),
        (["TRUE", "false"], ",", [1, 0]),
        (["007", "7", "7"], ",", ["007", "7", "7"]),
        (["red", "Red.", "red", "NA", ""], ",", ["red", "red", "red", "NA", "(blank)"]),
        (["2", "4", "5+"] * 3, ",", ["2", "4", "5+"] * 3),
    ],
)
def test_formatted_cells_parse_as_numbers_or_categories(write_file, cells, separator, expected):
    assert read_column(write_file, cells, separator) == expected


def test_constant_attributes_are_dropped_only_if_all_are_constant(write_file):
    assert read_items(write_file("item,x,y\na,3,1\nb,3,2\nc,3,3\n")).attributes.columns == ["x", "y"]
    assert read_items(write_file("item,x\na,3\nb,3\nc,3\n")).are_bare_names


def test_transcript_is_parsed_only_without_prompts():
    texts = ["Human: Hi\n\nAssistant: Yes\n\nHuman: So", '[{"role": "user"']
    assert read_items(texts, prompts="Go on").texts.to_list() == texts
    items = read_items(texts[:1])
    assert (items.texts[0], items.prompts.to_list()) == ("Yes\n\nHuman: So", [[{"role": "user", "content": "Hi"}]])


@pytest.mark.parametrize("cell", ["1O", "", "NaN", "inf", "n/a", "#DIV/0!", "about 5", "2,000"])
def test_invalid_cell_in_numeric_column_raises_input_error(write_file, cell):
    with pytest.raises(InputError, match=r"pairs.csv, row 3: x is"):
        read_column(write_file, ["10", cell, "30"])


def test_mixed_units_and_missing_values_raise_input_error(write_file):
    for cells in ["$1", "€2", "$3"], ["1%", "2", "3%"], ["1", "NA", "NA", "NA", "2"]:
        with pytest.raises(InputError, match="row 3: x is"):
            read_column(write_file, cells)


def test_categorical_dtype_makes_numbers_a_category():
    frame = pd.DataFrame({"zone": pd.Categorical([1, 2]), "price": [1, 2]})
    assert read_items(frame).attributes.row(0) == ("1", 1.0)


def test_nan_in_frame_error_names_row():
    with pytest.raises(InputError, match=r"row 1 \(from 0\): price is 'nan'"):
        read_items(pd.DataFrame({"price": [1, np.nan]}))


def test_id_label_and_weight_columns_are_excluded_with_warning(caplog):
    excluded_columns = {
        name: [1, 2, 3] for name in ("Unnamed: 0", "shopID", "brand_id", "weights", "wins", "label", "group")
    }
    frame = pd.DataFrame(
        {"item": list("abc"), "name": list("xyz"), "paid": [1, 1, 2], "weight": [3, 1, 2], **excluded_columns}
    )
    assert read_items(frame).attributes.columns == ["paid", "weight"]
    assert all(name in caplog.text for name in [*excluded_columns, "name (free text"])
    attributes = read_items(frame, columns={"category": "brand_id", "ignore": ["paid", "weight"]}).attributes
    assert attributes.to_dict(as_series=False) == {"brand_id": ["1", "2", "3"]}


def test_attributes_argument_determines_columns_and_kinds(write_file):
    kinds = {"Doors": "category", "score": "number", "size": "number"}
    path = write_file("item;doors;score;size;other\na;2;1,5;1.000;1\nb;4;2;2.000;2\n", "items.csv")
    parsed_items = read_preferences([{"chosen": "a", "rejected": "b"}], path).items.take(np.array([0]))
    for source in path, parsed_items:
        attributes = read_items(source, attributes=kinds).attributes
        assert attributes.row(0, named=True) == {"Doors": "2", "score": 1.5, "size": 1000}
    with pytest.raises(InputError, match=r"no column 'price'.*fitted on it"):
        read_items(path, attributes={"price": "number"})
    assert read_items({"item": ["a"], "score": [1]}, attributes={"price": "number"}).are_bare_names


def test_sequences_become_ids_and_arrays_become_vectors():
    assert read_items([7, "7", 7.0, " b"]).ids.to_list() == ["7", "7", "7", "b"]
    assert read_items(pd.Series(["b", "a"], index=[5, 3])).ids.to_list() == ["b", "a"]
    assert read_items([[1, 2], [3, 4]]).vectors.shape == (2, 2)
    array = np.ones((2, 3), np.float32)
    assert read_items(array).vectors is array
    items = read_items(pl.DataFrame({"text": ["n/a"]}))
    assert read_items(items) is items
    assert items.texts.to_list() == ["n/a"]


def test_prompts_are_broadcast_to_texts():
    items = read_items(["yes", " no"], prompts="Well?")
    assert (items.texts.to_list(), items.prompts.to_list()) == (["yes", " no"], ["Well?"] * 2)
    question = [{"role": "user", "content": "Well?"}]
    for prompts in question, [question, question], "\n\nHuman: Well?\n\nAssistant:":
        items = read_items([[{"role": "assistant", "content": "yes"}], "no"], prompts=prompts)
        assert items.prompts.dtype == CONVERSATION
        assert (items.texts.to_list(), items.prompts.to_list()) == (["yes", "no"], [question] * 2)


@pytest.mark.parametrize(
    ("source", "prompts", "message"),
    [
        ([], None, "no items"),
        (["a", None], None, r"entry 1 \(from 0\)"),
        (["a", "b"], ["p"] * 3, "3 prompts for 2 texts"),
        (np.array([[1, np.nan]]), None, r"items\[0, 1\] is nan"),
        (np.ones((2, 2, 2)), None, "has shape"),
        (np.ones((2, 2)), "p", "prompts requires texts"),
        (5, None, "of type int"),
        ("nowhere.csv", None, "Cannot read nowhere.csv"),
    ],
)
def test_invalid_items_raise_input_error(source, prompts, message):
    with pytest.raises(InputError, match=message):
        read_items(source, prompts=prompts)


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["5 kg", "5 kg", "10 kg", "10 kg"], "remove the unit"), (range(1, 21), "x is a row counter")],
)
def test_suspicious_attribute_logs_warning(write_file, caplog, cells, message):
    assert len(read_column(write_file, cells)) == len(cells)
    assert message in caplog.text


def test_single_word_above_phrases_is_a_heading(write_file):
    assert read_items(write_file("Wishes\nMore bins\nNew lights\n")).ids.to_list() == ["More bins", "New lights"]


IDEAS = ["Paint the bridge", "More bins, and bigger ones", "Keep the library open", "Lights"]


@pytest.mark.parametrize("heading", [None, "idea", "Suggestions", "Project name", "What should we do?", "plans"])
@pytest.mark.parametrize("start", range(3))
def test_single_column_list_parses_with_or_without_heading(write_file, write_workbook, heading, start):
    ideas = IDEAS[start:] + IDEAS[:start]
    lines = [heading] * bool(heading) + ideas
    for template in "{}\n", '"{}"\r\n', "{},\n":
        assert read_items(write_file("".join(map(template.format, lines)))).ids.to_list() == ideas
    assert read_items(write_file("\n".join(["", "# Exported today", *lines]))).ids.to_list() == ideas
    assert read_items(write_workbook(Ideas=[[line] for line in lines])).ids.to_list() == ideas


def test_ambiguous_first_line_requires_item_option(write_file):
    with pytest.raises(InputError, match="--column item=Flavour"):
        read_items(path := write_file("Flavour\nMint\nLime\n"))
    assert read_items(path, columns={"item": "Flavour"}).ids.to_list() == ["Mint", "Lime"]
    assert len(read_items(write_file("Plan A\nPlan B\nPlan C\n"))) == 3


@pytest.mark.parametrize("heading", [None, "idea", "item"])
@pytest.mark.parametrize("title", ["Town survey", "Survey"])
def test_title_above_list_is_dropped_with_warning(write_file, write_workbook, caplog, title, heading):
    lines = [title, "", *[heading] * bool(heading), *IDEAS]
    sources = [write_file("\n".join(lines), name) for name in ("ideas.csv", "ideas.txt")]
    for source in *sources, write_workbook(Ideas=[[line] for line in lines]):
        caplog.clear()
        assert read_items(source).ids.to_list() == IDEAS
        assert heading == "item" or f"title or heading: {title!r}" in caplog.text


@pytest.mark.parametrize("name", ["ideas.csv", "ideas.txt"])
def test_empty_lines_between_items_do_not_make_a_title(write_file, name):
    assert read_items(write_file("\n\n".join(IDEAS), name)).ids.to_list() == IDEAS
    assert read_items(write_file("\n".join([*IDEAS[:2], "", *IDEAS[2:]]), name)).ids.to_list() == IDEAS


@pytest.mark.parametrize("name", ["ideas.csv", "ideas.txt"])
def test_a_question_above_a_list_is_its_heading_unless_items_are_questions_too(write_file, name):
    assert read_items(write_file("\n".join(["Which do you like best?", *IDEAS]), name)).ids.to_list() == IDEAS
    questions = ["Should we plant trees?", "Should we close the bridge?", "Open the pool on Sundays"]
    assert read_items(write_file("\n".join(questions), name)).ids.to_list() == questions


def test_excel_separator_line_above_a_list_is_skipped(write_file):
    assert read_items(write_file("sep=,\nidea\nMint\nLime\n")).ids.to_list() == ["Mint", "Lime"]


def test_header_resembling_an_item_logs_warning(write_file, caplog):
    assert read_items(write_file("Name of the plan,Remarks\nMore bins,checked\nLights,checked\n")).ids.len() == 2
    assert "read as the header" not in caplog.text
    assert read_items(write_file("Paint the bridge,Remarks\nMore bins,checked\nLights,checked\n")).ids.len() == 2
    assert "The row of 'Paint the bridge' is read as the header" in caplog.text
    with pytest.raises(InputError, match=r"row 2: 3 cells, but the header has 2\. Quote each cell"):
        read_items(write_file("Paint the bridge,Remarks\nMore bins, please,checked\nLights,checked\n"))
