import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import popl
from popl import InputError, read_preferences


def list_attribute_pairs(prefs):
    """Return the attribute rows of each comparison's chosen and rejected item."""
    rows = prefs.items.attributes.rows()
    return [(rows[first], rows[second]) for first, second in zip(prefs.chosen, prefs.rejected, strict=True)]


@pytest.mark.parametrize(
    "content",
    [
        "id,price_1,price_2,brand_1,brand_2,choice\n7,1.5,2,x,y,2\n7,3,4,y,x,1\n",
        "ID;Price A;Brand A;price B;Brand B;Choice\n7;1,5;x;2;y;b\n7;3;y;4;x;Option A\n",
        "respondent,alt1.price,alt1.brand,alt2.price,alt2.brand,chosen\n7,1.5,x,2,y,2.0\n7,3,y,4,x,1\n",
        "My survey\n\nperson,question,age,priceA,priceB,brandA,brandB,choice\n7,1,40,1.5,2,x,y,B\n\n7,2,40,3,4,y,x,A\n",
        "id,price1,price2,brand1,brand2,choice\n7,1.5,2,x,y,alt2\n7,9,9,x,x,skip\n7,3,4,y,x,alt1\n7,9,9,x,x,\n",
    ],
)
def test_column_naming_patterns_give_the_same_choices(write_file, list_annotators, content):
    prefs = read_preferences(write_file(content))
    assert (prefs.reading.layout, list_annotators(prefs)) == ("wide", ["7", "7"])
    assert list_attribute_pairs(prefs) == [((2, "y"), (1.5, "x")), ((3, "y"), (4, "x"))]
    assert prefs.reading.left_out == ({"questions with nothing chosen": 2} if "skip" in content else {})
    assert prefs.reading.unused == (("question", "age") if "age" in content else ())


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.integers(2, 5), st.integers(0, 1000))
def test_wide_table_equals_its_long_form(alternative_count, seed):
    rng = np.random.default_rng(seed)
    costs, kinds = rng.integers(99, size=(12, alternative_count)), rng.choice(["p", "q"], (12, alternative_count))
    chosen_indices = np.arange(12) % alternative_count
    person, weight = np.arange(12) // 3, 1 + np.arange(12) // 3
    wide = {"respondent": person, "weights": weight, "choice": chosen_indices + 1}
    wide |= {
        f"{name}_{alt + 1}": values[:, alt]
        for name, values in [("cost", costs), ("kind", kinds)]
        for alt in range(alternative_count)
    }
    row, alt = np.divmod(np.arange(12 * alternative_count), alternative_count)
    long = {"respondent": person[row], "weights": weight[row], "question": row}
    long |= {"choice": 1 * (alt == chosen_indices[row]), "cost": costs.ravel(), "kind": kinds.ravel()}
    wide_prefs, long_prefs = read_preferences(wide), read_preferences(long)
    assert list_attribute_pairs(wide_prefs) == list_attribute_pairs(long_prefs)
    for name in "annotator", "task", "weight":
        assert getattr(wide_prefs, name).tolist() == getattr(long_prefs, name).tolist()


def test_labelled_alternatives_have_specific_attributes_and_availability(write_file):
    content = "time_car,time_bus,time_air,wait_bus,wait_air,av_air,choice\n10,20,5,3,9,1,Bus\n11,21,,4,,0,car\n"
    prefs = read_preferences(write_file(content))
    assert prefs.items.attributes.columns == ["time", "wait", "alt"]
    bus, car = (20, 3, "bus"), (10, 0, "car")
    assert list_attribute_pairs(prefs) == [(bus, car), (bus, (5, 9, "air")), ((11, 0, "car"), (21, 4, "bus"))]
    assert prefs.reading.left_out == {"alternatives that were not offered": 1}
    with pytest.raises(InputError, match="row 3: the chosen alternative has av of 0"):
        read_preferences(write_file(content.replace("0,car", "0,air")))


def test_three_named_items_are_not_a_sheet(write_file, format_pairs):
    prefs = read_preferences(write_file("item_1,item_2,item_3,choice\nx,y,z,3\nx,y,w,1\nz,y,w,2\n"))
    assert format_pairs(prefs) == ["z>x", "z>y", "x>y", "x>w", "y>z", "y>w"]


def test_long_table_with_numbered_columns_is_not_wide(write_file):
    prefs = read_preferences(write_file("id,question,size_0,size_1,choice\n1,1,0,1,1\n1,1,1,0,0\n"))
    assert (prefs.reading.layout, prefs.items.attributes.columns) == ("survey", ["size_0", "size_1"])
    wide = read_preferences(write_file("id,size_0,size_1,choice\n1,3,4,1\n1,5,6,0\n"), layout="wide")
    assert list_attribute_pairs(wide) == [((4,), (3,)), ((5,), (6,))]


def test_roles_may_name_an_attribute_or_a_column(write_file, list_annotators):
    path = write_file("who,size_1,size_2,cost_1,cost_2,pick\nk,1,2,5,6,2\nk,3,1,7,8,1\n")
    prefs = read_preferences(path, columns={"annotator": "who", "choice": "pick", "category": "size", "ignore": "cost"})
    assert (list_annotators(prefs), list_attribute_pairs(prefs)) == (["k", "k"], [(("2",), ("1",)), (("3",), ("1",))])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,p_1,p_2,choice\n1,3,4,2\n1,3,4,5\n", "row 3: choice is '5', and the alternatives with columns are 1, 2"),
        ("id,p_1,p_2,choice\n1,3,4,2\n1,3,,1\n", "row 3: p is empty"),
        ("id,p_car,p_bus,choice\n1,3,4,2\n1,3,4,1\n", r"values of choice \(2, 1\) must name alternatives"),
    ],
)
def test_invalid_wide_table_raises_input_error(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_preferences(write_file(content), layout="wide")


def test_model_fitted_on_wide_survey_scores_item_table():
    rng = np.random.default_rng(0)
    prices = rng.random((200, 3))
    wide = pl.from_numpy(prices, ["price_a", "price_b", "price_c"])
    prefs = read_preferences(wide.with_columns(choice=np.array(list("ABC"))[prices.argmin(axis=1)]))
    low_price_score, high_price_score = popl.fit(prefs, "bradley-terry").score({"price": [0.1, 0.9]})
    assert low_price_score > high_price_score + 3
