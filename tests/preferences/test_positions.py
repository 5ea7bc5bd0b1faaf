"""The display positions of chosen and rejected items, in each layout that records them."""

import numpy as np
import polars as pl
import pytest

import popl
from popl import read_preferences
from popl.preferences import OUTSIDE, UNKNOWN

SHEET = {"left": list("abc"), "right": list("bca"), "winner": ["left", "right", "tie"]}


def get_positions(prefs):
    return list(zip(prefs.side.tolist(), prefs.rejected_side.tolist(), strict=True))


def make_survey(labels=("1", "2", "3"), column_name="alt", *, shuffle=True):
    """Return a long survey in which `size` is the index of the alternative's label."""
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {"task": task, column_name: labels[index], "size": index, "price": rng.random(), "choice": index == task % 3}
        for task in range(30)
        for index in (rng.permutation(3).tolist() if shuffle else range(3))
    )


def assert_positions_equal_sizes(prefs):
    sizes = np.append(prefs.items.attributes["size"], UNKNOWN)
    np.testing.assert_array_equal(prefs.side, sizes[prefs.chosen])
    np.testing.assert_array_equal(prefs.rejected_side, sizes[prefs.rejected])


def test_sheet_positions_are_preserved_by_take_and_concatenation():
    prefs = read_preferences(SHEET)
    assert get_positions(prefs) == [(0, 1), (1, 0), (UNKNOWN, UNKNOWN)]
    assert get_positions(prefs.take([1, 0])) == [(1, 0), (0, 1)]
    plain = read_preferences({"chosen": ["a"], "rejected": ["b"]})
    assert plain.take([0]).rejected_side is None
    assert get_positions(read_preferences([plain, prefs])) == [(UNKNOWN, UNKNOWN), *get_positions(prefs)]


def test_left_choice_id_determines_positions():
    prefs = read_preferences({"chosen": list("abc"), "rejected": list("bca"), "left choice id": ["a", "c", None]})
    assert get_positions(prefs) == [(0, 1), (1, 0), (UNKNOWN, UNKNOWN)]


def test_positions_are_dropped_if_winners_are_listed_first():
    for source in SHEET | {"winner": ["left"] * 3}, make_survey().drop("alt").sort("task", ~pl.col("choice")):
        prefs = read_preferences(source)
        assert prefs.side is prefs.rejected_side is None


@pytest.mark.parametrize("labels", [("1", "2", "3"), ("9", "10", "11"), "ABC", ("Alt 1", "Alt 2", "Alt 3")])
def test_long_survey_positions_follow_the_alternative_number(labels):
    assert_positions_equal_sizes(read_preferences(make_survey(labels).sort("task", ~pl.col("choice"))))


def test_explicit_alternative_column_may_hold_position_words():
    prefs = read_preferences(make_survey(("left", "middle", "right"), "slot"), columns={"alternative": "slot"})
    assert_positions_equal_sizes(prefs)
    assert prefs.items.attributes.columns == ["size", "price"]


def test_long_survey_positions_default_to_row_order():
    assert_positions_equal_sizes(read_preferences(make_survey(shuffle=False).drop("alt")))


def test_alternative_numbers_apply_with_an_item_table():
    survey = make_survey().with_row_index("item")
    assert_positions_equal_sizes(read_preferences(survey.drop("size", "price"), survey["item", "size", "price"]))


@pytest.mark.parametrize(
    ("column_name", "columns"), [("alt", None), ("alt_id", None), ("mode", None), ("mode", {"alternative": "mode"})]
)
def test_alternative_labels_are_a_category_without_position_constants(column_name, columns):
    survey = make_survey(("train", "car", "bus"), column_name, shuffle=False).drop("size")
    prefs = read_preferences(survey, columns=columns)
    assert (prefs.rejected_side == UNKNOWN).all()
    model = popl.fit(prefs, "bradley-terry")
    assert model.recipe.attributes.kinds == {column_name: "category", "price": "number"}
    assert model.predict(model.recipe.read_preferences(survey)) == pytest.approx(model.predict(prefs))
    assert model.score({column_name: ["car"], "price": [0.5]}).shape == (1,)


def test_shuffled_labels_have_positions():
    assert (read_preferences(make_survey(("train", "car", "bus"))).rejected_side != UNKNOWN).all()


def test_wide_survey_gives_the_outside_option_no_position():
    columns = {"size_2": [1] * 3, "size_1": [0] * 3, "price_1": [3, 4, 5], "price_2": [6, 7, 8]}
    prefs = read_preferences(columns | {"choice": ["1", "2", "none"]})
    assert OUTSIDE in prefs.chosen
    assert_positions_equal_sizes(prefs)


def test_best_worst_has_positions_for_the_best_pick_only():
    picks = {"best": [0, 1, 0, 0, 1, 0, 0, 0], "worst": [0, 0, 0, 1, 0, 0, 1, 0]}
    prefs = read_preferences({"task": [1] * 4 + [2] * 4, "item": list("abcdbcde")} | picks)
    assert get_positions(prefs)[:5] == [(1, 0), (1, 2), (1, 3), (UNKNOWN, UNKNOWN), (UNKNOWN, UNKNOWN)]


def test_task_with_a_blank_alternative_label_uses_row_order():
    columns = {"task": [1, 1, 2, 2], "alt": [1, 2, None, 2], "choice": [1, 0, 0, 1], "price": [1, 2, 3, 4]}
    assert read_preferences(columns).positions.tolist() == [[0, 1], [1, 0]]
