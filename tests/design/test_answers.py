import numpy as np
import polars as pl
import pytest

from popl import InputError, compute_marginal_means, fit, load, read_preferences
from popl.design import (
    create_answer_table,
    generate_design,
    mark_none_option,
    predict_standard_errors,
    read_specification,
)
from popl.preferences import OUTSIDE, write_csv


@pytest.fixture
def write_and_read(tmp_path, simulate_responses):
    def read_answers(study, responses=None):
        design = generate_design(study)
        responses = simulate_responses(study, design) if responses is None else responses
        write_csv(create_answer_table(study, design, responses), tmp_path / "answers.csv")
        return read_preferences(tmp_path / "answers.csv")

    return read_answers


def test_conjoint_answers_are_read_with_no_options(write_and_read, simulate_responses):
    attributes = {"brand": ["A", "none", "=C"], "size": [1, 2, 3], "wifi": [False, True], "seats": [2, 4, "5+"]}
    study = read_specification({"attributes": attributes, "none": True, "holdouts": 2, "versions": 3})
    responses = simulate_responses(study, generate_design(study))
    responses = responses.with_columns(
        age=pl.when(pl.col("version") == 1).then(pl.lit("young")).otherwise(pl.lit("old"))
    )
    prefs = write_and_read(study, responses)
    kinds = {"brand": pl.String, "size": pl.Float64, "wifi": pl.Float64, "seats": pl.String}
    assert dict(prefs.items.attributes.schema) == kinds
    assert set(prefs.items.attributes["brand"]) == {"A", "none", "=C"}
    assert not prefs.reading.warnings
    assert not prefs.reading.left_out
    assert len(prefs) == 3 * len(responses)
    assert np.where(prefs.chosen == OUTSIDE, 0, prefs.side + 1)[::3].tolist() == responses["best"].to_list()
    assert prefs.holdout[::3].tolist() == responses["task"].is_in([5, 9]).to_list()
    assert prefs.get_profiles()["age"].to_list()[:3] == ["young", "old", "old"]


def test_maxdiff_answers_are_read_with_no_options(write_and_read):
    study = read_specification(["Tea", "Coffee", "None of the above", "Water", "Juice", "7"], holdouts=1)
    prefs = write_and_read(study)
    assert set(prefs.items.ids) == set(study.items)
    assert len(prefs) == 3 * 20 * 7
    assert not prefs.with_outside.any()
    assert not prefs.reading.warnings


AMBIGUOUS_NAMES = (
    "weight group type model size time rating name id text count rank score label status left right winner chosen "
    "rejected available valid prompt question option position profile none n tie worker response candidate url index "
    "block price_1 system order"
)


@pytest.mark.parametrize(("levels", "is_joined"), [([0, 1], True), (["Spam", "It is a long sentence."], False)])
def test_any_attribute_name_is_an_attribute(simulate_responses, levels, is_joined):
    study = read_specification({"attributes": {"a": levels, "price": [1, 2, 3]}, "versions": 2, "tasks": 4})
    responses = simulate_responses(study, design := generate_design(study))
    for name in AMBIGUOUS_NAMES.split():
        renamed = read_specification({"attributes": {name: levels, "price": [1, 2, 3]}}), design.rename({"a": name})
        prefs = read_preferences([renamed[1], responses] if is_joined else create_answer_table(*renamed, responses))
        assert prefs.items.attributes.columns == [name, "price"]
        assert (len(prefs), prefs.people, len(prefs.items)) == (160, 20, 6), name
        assert (prefs.weight == 1).all()


def test_any_accepted_profile_name_is_a_profile_column(simulate_responses):
    study = read_specification({"attributes": {"a": [0, 1], "price": [1, 2, 3]}, "versions": 2, "tasks": 4})
    table = create_answer_table(study, design := generate_design(study), simulate_responses(study, design))
    for name in AMBIGUOUS_NAMES.split():
        if name in ("weight", "count"):
            with pytest.raises(InputError, match=f"profile.{name}"):
                read_specification(study, profile={name: [0, 1]})
            continue
        for columns in None, {"profile": name}:
            prefs = read_preferences(table.with_columns((pl.col("version") - 1).alias(name)), columns=columns)
            assert prefs.get_profiles()[name].to_list() == ["0", "1"] * 10
            assert (len(prefs), prefs.items.attributes.columns) == (160, ["a", "price"])


def list_comparisons(prefs):
    """Each comparison's items, positions and holdout flag."""
    labels = [*(prefs.items.ids if prefs.items.attributes is None else prefs.items.attributes.rows()), None]
    sides = ([labels[index] for index in side] for side in (prefs.chosen, prefs.rejected))
    return list(zip(prefs.annotator, *sides, *prefs.positions, prefs.holdout, strict=True))


@pytest.fixture(scope="module")
def conjoint(simulate_responses):
    attributes = {"brand": ["A", "B", "C"], "price": [1, 2, 3]}
    study = read_specification({"attributes": attributes, "none": True, "holdouts": 1, "versions": 3, "tasks": 4})
    responses = simulate_responses(study, design := generate_design(study))
    expected = list_comparisons(read_preferences(create_answer_table(study, design, responses)))
    return mark_none_option(study, design), responses.drop("worst").rename({"annotator": "Respondent"}), expected


BEST, IS_CHOSEN = pl.col("best"), pl.col("best") == pl.col("alternative")
LABELS = {
    "number": BEST,
    "none last": BEST.replace(0, 4),
    "letter": BEST.replace_strict({0: "None of these", 1: "A", 2: "b", 3: "C"}),
    "phrase": pl.when(BEST > 0).then(pl.format("Option {}", BEST)).otherwise(pl.lit("I would buy none")),
}
CELLS = LABELS | {
    "flag": IS_CHOSEN.cast(int),
    "boolean": IS_CHOSEN,
    "mark": pl.when(IS_CHOSEN).then(pl.lit("1")).when(BEST == 0).then(pl.lit("none")),
    "first row": pl.when(pl.col("alternative") == 1).then(BEST),
}


@pytest.mark.parametrize("form", CELLS)
def test_design_with_an_added_choice_column_is_read(conjoint, tmp_path, form):
    design, responses, expected = conjoint
    table = responses.join(design, ["version", "task"], maintain_order="left_right")
    write_csv(table.with_columns(Choice=CELLS[form]).drop("best"), tmp_path / "filled.csv")
    prefs = read_preferences(tmp_path / "filled.csv")
    assert list_comparisons(prefs) == expected
    assert not prefs.reading.warnings


@pytest.mark.parametrize(
    ("form", "template"),
    [("number", None), ("number", "{}"), ("none last", "choice_{}"), ("letter", "Q{}"), ("phrase", "Task {} answer")],
)
def test_design_is_joined_to_a_separate_answer_table(conjoint, tmp_path, form, template):
    design, responses, expected = conjoint
    answers = responses.with_columns(choice=LABELS[form], age=pl.col("version") * 10).drop("best")
    if template:
        answers = answers.with_columns(task=pl.format(template, "task"))
        answers = answers.pivot("task", index=["Respondent", "version", "age"], values="choice")
    write_csv(design, tmp_path / "design.csv")
    write_csv(answers, tmp_path / "answers.csv")
    paths = tmp_path / "answers.csv", tmp_path / "design.csv"
    for prefs in read_preferences(paths), read_preferences(paths[::-1]), read_preferences(*paths):
        assert list_comparisons(prefs) == expected
        assert prefs.get_profiles()["age"].to_list()[:3] == ["10", "20", "30"]
        assert not prefs.reading.warnings
        assert not prefs.reading.unused


def test_row_with_empty_attributes_is_read_as_none(conjoint):
    design, responses, expected = conjoint
    none_rows = design.filter(alternative=1).with_columns(alternative=4, brand=None, price=None)
    design = pl.concat([design, none_rows], how="vertical_relaxed").drop("offers_none")
    assert (
        list_comparisons(read_preferences([design, responses.with_columns(BEST.replace(0, 4), worst=None)])) == expected
    )


def test_a_profile_column_does_not_multiply_the_items(conjoint):
    design, responses, _ = conjoint
    prefs = read_preferences([design, responses.with_columns(Age="version")], columns={"profile": "age"})
    assert len(prefs.items) == 9


def test_maxdiff_answers_by_position_or_by_item(simulate_responses):
    study = read_specification(["Tea", "Coffee", "None of the above", "Water", "A", "2"], versions=2, holdouts=1)
    responses = simulate_responses(study, design := generate_design(study))
    expected = list_comparisons(read_preferences(table := create_answer_table(study, design, responses)))
    picks = {name: pl.col("item").filter(pl.col(name) == 1).first() for name in ("best", "worst")}
    by_item = table.group_by("annotator", "version", "task", maintain_order=True).agg(**picks)
    for answers in responses, by_item, by_item.pivot("task", index=["annotator", "version"]):
        assert list_comparisons(read_preferences([design, answers])) == expected


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("best", 7, "answers with an invalid best"),
        ("best", None, "rows of unanswered tasks"),
        ("task", 9, "answers to tasks that are not in the design"),
        ("task", 1, "repeated answers"),
    ],
)
def test_invalid_answer_is_counted_and_excluded(conjoint, column, value, reason):
    design, responses, expected = conjoint
    responses = responses.clone()
    responses[1, column] = value
    prefs = read_preferences([design, responses])
    assert list(prefs.reading.left_out) == [reason]
    assert list_comparisons(prefs) == expected[:3] + expected[6:]


def test_errors_name_missing_columns_and_tasks(conjoint):
    design, responses, expected = conjoint
    for source, message in [
        (design, "has no answers"),
        ([design, responses.drop("version")], "no column 'version'"),
        ([design, responses.drop("task")], "choice_1 to choice_5"),
        ([design, responses.with_columns(version=4)], "row 0.*no version 4 with a task 1"),
        ([design.drop("offers_none"), responses], "best is '0'.*code=VALUE:none"),
        (responses.join(design, ["version", "task"]).drop("Respondent"), "no column 'respondent'"),
    ]:
        with pytest.raises(InputError, match=message):
            read_preferences(source)
    renamed = responses.rename({"Respondent": "who", "best": "pick", "version": "form"})
    columns = {"code": "0:none", "annotator": "who", "choice": "pick", "version": "form"}
    assert list_comparisons(read_preferences([design.drop("offers_none"), renamed], columns=columns)) == expected


@pytest.mark.parametrize("is_joined", [False, True])
def test_a_fit_keeps_the_listed_order_of_levels(tmp_path, simulate_responses, is_joined):
    attributes = {"plan": ["Starter", "Plus", "Max"], "speed": ["slow", "fast"], "price": [30, 10, 20]}
    study = read_specification({"attributes": attributes, "versions": 2, "tasks": 6})
    responses = simulate_responses(study, design := generate_design(study), 40, {"plan": [-2, 0, 2]}).drop("worst")
    assert design.columns[4:] == [*attributes, "plan_level_number"]
    tables = [design, responses] if is_joined else [create_answer_table(study, design, responses)]
    for index, table in enumerate(tables):
        write_csv(table, tmp_path / f"{index}.csv")
    prefs = read_preferences(sorted(tmp_path.iterdir()))
    assert prefs.items.attributes.columns == list(attributes)
    assert not prefs.reading.warnings
    fit(prefs, "bradley-terry").save(tmp_path / "model.popl")
    effects = load(tmp_path / "model.popl").effects().filter(attribute="plan")
    assert effects["level"].to_list() == compute_marginal_means(prefs).filter(attribute="plan")["level"].to_list()
    assert effects["level"].to_list() == attributes["plan"]
    assert effects["effect"].to_list() == pytest.approx([0, 2, 4], abs=1)
    errors = predict_standard_errors(study, design, sample_sizes=[100])
    assert errors.filter(attribute="plan")["level"].to_list() == ["Plus", "Max"]
