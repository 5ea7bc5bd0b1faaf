"""Up to 5% of invalid answers are dropped and reported by row. More raise InputError."""

import polars as pl
import pytest

from popl import InputError, read_preferences

# A header, a valid answer and an invalid one. {0} is the answer's index.
TEMPLATES = [
    ("item1,item2,item3,best,worst", "x,y,z,x,z", "x,y,z,x,x"),
    ("item1,item2,item3,best,worst", "x,y,z,x,z", "x,y,z,w,z"),
    ("item1,item2,item3,best,worst", "x,y,z,x,z", "x,y,z,w,w"),
    ("p_1,p_2,choice", "{0},50,2", "1,2,7"),
    ("p_1,p_2,av_1,av_2,choice", "{0},50,1,1,2", "1,2,1,0,2"),
    ("task,item,choice", "{0},x,1\n{0},y,0", "{0},x,1\n{0},y,1"),
    ("task,item,choice", "{0},x,1\n{0},y,0", "{0},x,7\n{0},y,0"),
    ("task,item,choice,available", "{0},x,1,1\n{0},y,0,1", "{0},x,1,0\n{0},y,0,1"),
    ("voter,item,rank", "{0},x,1\n{0},y,2", "{0},x,1\n{0},x,2"),
    ("voter,item,rank", "{0},x,1\n{0},y,2", "{0},x,1\n{0},y,two-ish"),
    ("voter,ranking", "{0},x > y", "{0},x > y > x"),
    ("left,right,winner", "x,y,left", "x,y,lfet"),
    ("left,right,winner", "x,y,y", "x,y,z"),
    ("item1,item2,winner", "x,y,2", "x,y,0"),
    ("home,away,home_goals,away_goals", "x,y,2,1", "x,y,2,abandoned"),
    ("chosen,rejected", "x,y", "x,"),
    ("item,approved", "x,yes", "x,7"),
    ("item,approved", "x,yes", ",yes"),
    ("voter,item,rank", "{0},x,1\n{0},y,2", "{0},x,1\n{0},,2"),
    ("C1,p.1.1_CBCONJOINT,p.1.2_CBCONJOINT", "2,{0},50", "7,1,2"),
]


def make_content(header, valid, invalid, invalid_count):
    answers = [valid] * (40 - invalid_count) + [invalid] * invalid_count
    return "\n".join([header, *(answer.format(index) for index, answer in enumerate(answers))])


@pytest.mark.parametrize(("header", "valid", "invalid"), TEMPLATES)
def test_rare_invalid_answer_is_dropped_and_located(write_file, header, valid, invalid):
    expected = read_preferences(write_file(make_content(header, valid, "", 1)))
    prefs = read_preferences(write_file(make_content(header, valid, invalid, 1)))
    assert (prefs.chosen.tolist(), prefs.rejected.tolist()) == (expected.chosen.tolist(), expected.rejected.tolist())
    assert list(prefs.reading.left_out.values()) == [1]
    first_row = 2 + 39 * len(valid.splitlines())
    assert any(f"(1 of 40), in row {row}." in prefs.reading.warnings[0] for row in (first_row, first_row + 1))


@pytest.mark.parametrize(("header", "valid", "invalid"), [entry for entry in TEMPLATES if "available" not in entry[0]])
def test_frequent_invalid_answers_raise_input_error(write_file, header, valid, invalid):
    with pytest.raises(InputError, match=r"row \d+: .* 4 of 40"):
        read_preferences(write_file(make_content(header, valid, invalid, 4)))


def test_invalid_fraction_limit_sums_over_reasons(write_file):
    with pytest.raises(InputError, match="5% in total"):
        read_preferences(write_file("item1,item2,item3,best,worst\n" + "x,y,z,x,z\n" * 28 + "x,y,z,x,x\nx,y,z,w,z\n"))


@pytest.mark.parametrize("is_records", [False, True])
def test_empty_reply_is_a_text_and_null_is_invalid(is_records):
    columns = {"prompt": ["Why?"] * 40, "chosen": [f"Reason {index}." for index in range(40)]}
    table = pl.DataFrame(columns | {"rejected": ["", " ", None, *["No idea."] * 37]})
    prefs = read_preferences(table.to_dicts() if is_records else table)
    assert len(prefs) == 39
    assert prefs.items.texts.gather(prefs.rejected[:3]).to_list() == ["", " ", "No idea."]


@pytest.mark.parametrize(
    ("record", "expected_text"),
    [
        ({"chosen": "The sky is blue today.", "rejected": ""}, "The sky is blue today."),
        ({"chosen": "\n\nHuman: Sky?\n\nAssistant: Blue", "rejected": ""}, "Blue"),
        ({"prompt": "Colour?", "chosen": "Blue", "rejected": ""}, "Blue"),
        ({"response_a": "Blue", "response_b": "", "winner": "a"}, "Blue"),
    ],
)
def test_empty_text_is_not_a_missing_item(write_file, format_pairs, record, expected_text):
    records = [record, {name: value or "It is not red." for name, value in record.items()}]
    for source in records, write_file(pl.DataFrame(records).write_csv()):
        prefs = read_preferences(source)
        assert (format_pairs(prefs)[0], prefs.reading.left_out) == (f"{expected_text}>", {})


def test_blank_name_is_invalid_among_multiword_names(write_file):
    prefs = read_preferences(write_file("chosen,rejected\n" + "New York,San Jose\n" * 30 + "New York,\n"))
    assert (len(prefs), prefs.reading.left_out) == (30, {"answers with an invalid rejected": 1})


def test_null_is_an_empty_reply_among_turn_lists(format_pairs):
    record = {"prompt": '["Colour?"]', "response_a": '["Blue"]', "response_b": '["Red"]', "winner": "a"}
    prefs = read_preferences([record, record, record | {"response_b": None}])
    assert format_pairs(prefs) == ["Blue>Red"] * 2 + ["Blue>"]
