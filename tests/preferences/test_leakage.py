"""Private text and leaked labels must not become features. A model file stores its reading conventions."""

import numpy as np
import polars as pl
import pytest

import popl
from popl import InputError, read_preferences


def make_survey(person_count, task_count, make_contact):
    rng = np.random.default_rng(0)
    return [
        {"respondent": person, "task": task, "price": rng.integers(9), "brand": "pq"[side]}
        | {"choice": side == (person + task) % 2}
        | {"contact": make_contact(f"secret{person}@example.org", task, side)}
        for person in range(person_count)
        for task in range(task_count)
        for side in range(2)
    ]


def fit_and_save(prefs, tmp_path):
    (model := popl.fit(prefs, "bradley-terry")).save(tmp_path / "model.popl")
    return model, (tmp_path / "model.popl").read_bytes()


@pytest.mark.parametrize(("person_count", "task_count"), [(1, 18), (6, 3), (30, 1), (30, 4)])
@pytest.mark.parametrize(
    "make_contact",
    [
        lambda text, task, side: text,
        lambda text, task, side: None if task or side else text,
        lambda text, task, side: f"{text} thinks {task} {side}",
    ],
)
def test_personal_text_is_not_stored_in_model_file(tmp_path, person_count, task_count, make_contact):
    model, content = fit_and_save(read_preferences(make_survey(person_count, task_count, make_contact)), tmp_path)
    assert b"secret" not in content
    assert model.recipe.attributes.kinds == {"price": "number", "brand": "category"}


def read_chain_of_pairs(items, **options):
    ids = range(len(items["price"]))
    return read_preferences({"chosen": ids[1:], "rejected": ids[:-1]}, {"item": ids} | items, **options)


@pytest.mark.parametrize("item_count", [5, 40])
def test_mostly_unique_text_is_not_a_category(tmp_path, item_count):
    items = {"price": np.arange(item_count) % 3, "about": [f"secret {max(row, 1)}" for row in range(item_count)]}
    assert b"secret" not in fit_and_save(read_chain_of_pairs(items), tmp_path)[1]
    assert b"secret 2" in fit_and_save(read_chain_of_pairs(items, columns={"category": "about"}), tmp_path)[1]


def test_rare_levels_are_merged_and_unseen_levels_are_rejected(tmp_path):
    items = {"price": np.arange(8) % 3, "maker": [*"ppqqpq", "secret one", "secret two"]}
    assert b"secret" not in fit_and_save(read_chain_of_pairs(items), tmp_path)[1]
    model = popl.load(tmp_path / "model.popl")
    first_rare, second_rare, common = model.score({"price": [1, 1, 1], "maker": ["Secret One", "secret two", "p"]})
    assert first_rare == second_rare != common
    with pytest.raises(InputError, match="never seen"):
        model.score({"price": [1], "maker": ["pp"]})


def test_small_answer_table_retains_model_attributes():
    model = popl.fit(read_preferences(make_survey(6, 4, lambda *_: None)), size=20, generations=2)
    answers = read_preferences({"task": [1, 1], "price": [3, 3], "brand": ["p", "q"], "choice": [1, 0]})
    assert model.personalize(answers).predict(answers) > model.predict(answers)


@pytest.mark.parametrize(
    "make_leaked_value",
    [
        lambda chosen, noise: ["no", "never", "yes"][2 if chosen else int(noise > 0.5)],
        lambda chosen, noise: 5 * chosen + noise,
    ],
)
def test_column_that_leaks_label_logs_warning(make_leaked_value):
    rows, rng = make_survey(5, 8, lambda *_: None), np.random.default_rng(1)
    warnings = read_preferences(
        [row | {"liked": make_leaked_value(row["choice"], rng.random())} for row in rows]
    ).reading.warnings
    assert [warning.split()[0] for warning in warnings if "predicts the winner" in warning] == ["liked"]


def read_cheapest_choices(task_count, *, person_count=None, rejected_count=1, noise_column_count=0):
    """Read tasks in which the cheapest item is always chosen."""
    tasks = np.arange(task_count).repeat(rejected_count)
    item_count = task_count + len(tasks)
    pairs = {"task": tasks, "chosen": tasks, "rejected": np.arange(task_count, item_count)}
    if person_count:
        pairs["annotator"] = tasks % person_count
    noise = np.random.default_rng(0).normal(size=(noise_column_count, item_count))
    items = {"item": np.arange(item_count), "price": 10 + np.arange(item_count)}
    return read_preferences(pairs, items | {f"noise{index}": column for index, column in enumerate(noise)})


@pytest.mark.parametrize(
    ("task_count", "options", "expected"),
    [
        (5, {"rejected_count": 4}, False),
        (5, {"rejected_count": 40, "person_count": 5}, False),
        (500, {"person_count": 1}, False),
        (22, {}, True),
        (22, {"noise_column_count": 30}, False),
        (40, {"noise_column_count": 30, "rejected_count": 4, "person_count": 10}, True),
    ],
)
def test_leak_warning_requires_statistical_significance(task_count, options, expected):
    warnings = read_cheapest_choices(task_count, **options).reading.warnings
    assert any("predicts the winner" in warning for warning in warnings) == expected


@pytest.mark.parametrize(
    "add_marker", [lambda text: f"<{text}>", lambda text: " " + text, lambda text: "Answer: " + text, None]
)
def test_text_formatting_that_leaks_label_logs_warning(add_marker):
    words = np.random.default_rng(0).choice(["red", "green", "tall", "old", "cats", "trees"], (30, 2, 5))
    rows = [
        {"prompt": "Say", "chosen": " ".join(chosen), "rejected": (add_marker or str)(" ".join(rejected))}
        for chosen, rejected in words
    ]
    assert any("predicts the winner" in warning for warning in read_preferences(rows).reading.warnings) == bool(
        add_marker
    )


@pytest.mark.parametrize(
    ("training_csv", "scoring_csv"),
    [
        ("item;price;size\na;900;1,5\nb;1.250;2\n", "item;price;size\nx;900;2\ny;2.400;2\n"),
        ("item;price;size\na;900;1,5\nb;1.250;2\n", "item,price,size\nx,900,2\ny,2.400,2\n"),
        ("item;price;size\na;900;1,5\nb;1.250;2\n", "item,price,size\nx,900.0,2\ny,2400.000,2.0\n"),
        ('item,price,size\na,900,1.5\nb,"1,250",2\n', 'item,price,size\nx,900,2\ny,"2,400",2\n'),
    ],
)
def test_model_file_stores_decimal_mark(write_file, tmp_path, training_csv, scoring_csv):
    fit_and_save(read_preferences({"chosen": ["a"] * 5, "rejected": ["b"] * 5}, write_file(training_csv)), tmp_path)
    model, expected = popl.load(tmp_path / "model.popl"), pl.DataFrame({"price": [900, 2400], "size": [2, 2]})
    assert model.score(write_file(scoring_csv)) == pytest.approx(model.score(expected))


def test_parsed_answers_are_reparsed_with_model_decimal_mark(write_file):
    training_prefs = read_preferences(
        {"chosen": ["a"] * 5, "rejected": ["b"] * 5}, write_file("item;price\na;9,5\nb;1.250\n")
    )
    model = popl.fit(training_prefs, "bradley-terry")
    answers = read_preferences({"chosen": ["x"], "rejected": ["y"]}, write_file("item;price\nx;900\ny;2.400\n"))
    assert model.predict(answers) > 0.5


def test_stored_roles_apply_only_to_files_with_those_columns(write_file, tmp_path, format_pairs, list_annotators):
    path, items = write_file("who,one,two,pick\nk,a,b,a\nk,b,a,a\n"), {"sku": ["a", "b"], "price": [1, 2]}
    columns = {"annotator": "who", "left": "one", "right": "two", "winner": "pick", "item": "sku"}
    fit_and_save(read_preferences(path, items, columns=columns, layout="crowd-kit"), tmp_path)
    recipe = popl.load(tmp_path / "model.popl").recipe
    reread_prefs = recipe.read_preferences(path, items)
    assert (format_pairs(reread_prefs), list_annotators(reread_prefs)) == (["a>b", "a>b"], ["k", "k"])
    assert format_pairs(recipe.read_preferences([{"chosen": "b", "rejected": "a"}])) == ["b>a"]
    assert recipe.read_preferences(path, columns={"annotator": None}).people == 0


def test_column_equal_to_choice_is_excluded_with_declined_tasks():
    records = [
        {"id": task // 3, "task": task, "price": (task // 2 + position) % 5, "won": int(is_chosen and task > 0)}
        | {"choice": str(int(is_chosen)) if task else "none"}
        for task in range(30)
        for position in range(2)
        for is_chosen in [position == task % 2]
    ]
    assert read_preferences(records).items.attributes.columns == ["price"]
