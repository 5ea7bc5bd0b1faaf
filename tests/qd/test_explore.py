import math
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from popl import InputError, qd

VERSION_1 = Path(__file__).parent / "data" / "version-1.run"


@pytest.mark.parametrize("mutation", ["near", "replace", "rewrite", "rewrite-to-target"])
@pytest.mark.parametrize("seeded", [True, False])
def test_elites_are_each_cells_best_and_later_texts_descend_from_earlier(run_search, mutation, seeded):
    run = run_search(changes={"mutation": mutation, "aim": 0} | ({} if seeded else {"seeds": ()}))
    assert run.evaluations == 40
    assert run.coverage > 0.5
    for elite in run.elites:
        assert elite.quality == max(text.quality for text in run.texts if text.cell == elite.cell)
    assert run.curve[-1] == (40, run.coverage, pytest.approx(run.qd_score))
    assert all(len(text.parents) == 3 * seeded and max(text.parents, default=-1) < 0 for text in run.texts[:8])
    assert all(0 <= max(text.parents) < text.id for text in run.texts[8:])
    assert all((text.target is not None) == (mutation == "rewrite-to-target") for text in run.texts[8:])


def test_a_rewrite_names_its_parent_and_target(run_search, fake_model_class):
    model = fake_model_class()
    run = run_search(model=model, changes={"mutation": "rewrite-to-target"})
    last, instruction = run.texts[-1], model.prompts[-1].instruction
    assert run.texts[last.parents[0]].text in instruction
    assert f"its mood is {run.axes[0].describe(last.target[0])}" in instruction


def test_functions_replace_the_judge_model(run_search, fake_model_class):
    axes = [
        qd.Axis(name="length", judge=len, bins=3),
        qd.Axis(
            name="opening",
            judge=lambda text: "even" if text[1] in "02468" else "odd",
            labels=("odd", "even"),
            categorical=True,
        ),
        qd.Axis(name="warmth", judge=qd.Batched(lambda texts: [text.count("warm") for text in texts]), edges=(1,)),
    ]
    model, gates = fake_model_class(), {"too dull": lambda text: "dull" not in text}
    quality = lambda text: math.nan if "sour" in text else len(set(text))  # noqa: E731
    run = run_search(model=model, changes={"axes": axes, "quality": quality, "gates": gates})
    assert not model.questions
    assert {text.rejected for text in run.texts} >= {None, "too dull", "no verdict"}
    for elite in run.elites:
        assert (elite.quality, elite.measures[0]) == (len(set(elite.text)), len(elite.text))
        assert elite.cell[1:] == (elite.text[1] in "02468", "warm" in elite.text)
        assert "dull" not in elite.text


@pytest.mark.parametrize("method", ["qdaif", "novelty-search"])
@pytest.mark.parametrize("tokens", [None, 5000])
def test_an_interrupted_run_ends_the_same_and_repeats_no_request(run_search, fake_model_class, method, tokens):
    uninterrupted = fake_model_class()
    options = {"method": method, "tokens": tokens, "evaluations": 28}
    expected = run_search(model=uninterrupted, **options)
    for call in range(1, uninterrupted.calls + 1):
        model = fake_model_class(fail_at=call)
        with pytest.raises(KeyboardInterrupt):
            run_search(f"{call}.run", model=model, **options)
        assert run_search(f"{call}.run", model=model, **options) == expected
        assert (model.prompts, model.questions) == (uninterrupted.prompts, uninterrupted.questions)


def test_budgets_are_totals_and_are_stored(run_search, fake_model_class):
    model = fake_model_class()
    for evaluations in (3, 13, 13, 5, 40):
        run = run_search("a.run", model=model, evaluations=evaluations)
    assert run == run_search()
    assert len(model.prompts) == 40
    assert run.tokens == 42 * len(model.prompts) + 21 * len(model.questions)
    assert run_search("a.run", evaluations=None, batch=None).evaluations == 40


def test_the_token_budget_is_never_exceeded(run_search):
    runs = [run_search(tokens=tokens, evaluations=1000) for tokens in (10, 3000, 6000)]
    assert runs[0].tokens == 0
    assert 2000 < runs[1].tokens <= 3000 < runs[2].tokens <= 6000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"changes": {"quality": "Is it short?"}}, r"quality was 'Is it a diary entry\?' and is now 'Is it short\?'"),
        ({"changes": {"seeds": ("One.",)}}, "seeds had 3 entries and now has 1"),
        ({"changes": {"axes": [{"name": "mood", "judge": len, "bins": 6}]}}, r"axes\[1\].question was"),
        ({"seed": 1}, "seed was 0 and is now 1"),
    ],
)
def test_a_changed_task_is_refused_by_name(run_search, options, message):
    run_search("a.run", evaluations=8)
    before = Path("a.run").read_bytes()
    with pytest.raises(InputError, match=message):
        run_search("a.run", **options)
    assert Path("a.run").read_bytes() == before


def test_an_empty_run_accepts_other_options(run_search, fake_model_class):
    with pytest.raises(KeyboardInterrupt):
        run_search("a.run", model=fake_model_class(fail_at=1))
    assert run_search("a.run", seed=1) == run_search(seed=1)


def test_bins_from_another_run_are_not_recalibrated(run_search):
    axes = run_search(seed=5).axes
    assert run_search().axes != axes == run_search(bins=axes).axes


def test_a_run_is_one_private_file_with_one_writer(run_search, tmp_path):
    def quality(text):
        assert qd.open_run("a.run").evaluations == 0
        with pytest.raises(InputError, match="Another process"):
            run_search("a.run")
        return 1

    run_search("a.run", evaluations=1, batch=1, changes={"quality": quality})
    assert {path.name for path in tmp_path.iterdir()} == {"a.run", "moods.toml"}
    assert stat.S_IMODE(Path("a.run").stat().st_mode) == 0o600


def test_a_file_of_another_type_is_not_overwritten(run_search):
    Path("notes.txt").write_text("my notes")
    with pytest.raises(InputError, match="not a run file"):
        run_search("notes.txt")
    assert Path("notes.txt").read_text() == "my notes"


def test_version_1_opens_without_torch():
    code = f"import sys, popl.qd; print(popl.qd.open_run({str(VERSION_1)!r}), {{'torch', 'openai'}} & set(sys.modules))"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output == "Run(8 evaluations, coverage 75%, QD score 2.32) set()\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 3", "version 3, newer"),
        ("UPDATE texts SET cell = '[99]'", "damaged"),
        ("UPDATE texts SET parents = '[500]'", "damaged"),
        ("UPDATE facts SET value = 'null' WHERE name = 'axes'", "damaged"),
        ("DROP TABLE texts", "no such table"),
        ("CREATE VIEW loop AS SELECT 1", "views"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(change, message):
    Path("a.run").write_bytes(VERSION_1.read_bytes())
    with closing(sqlite3.connect("a.run", isolation_level=None)) as database:
        database.execute(change)
    with pytest.raises(InputError, match=message):
        qd.open_run("a.run")


def test_missing_task_keys_keep_their_implied_values(run_search, fake_model_class):
    model = fake_model_class()
    model.read = lambda passages: pytest.fail("a run must keep its scale of quality")
    expected = run_search("a.run", evaluations=8, changes={"mutation": "near"})
    with closing(sqlite3.connect("a.run", isolation_level=None)) as database:
        database.execute("UPDATE facts SET value = json_remove(value, '$.fluency', '$.aim') WHERE name = 'task'")
        database.execute("DELETE FROM facts WHERE name IN ('fluency', 'placed_seeds')")
    resumed = run_search("a.run", model=model, changes={"fluency": True, "mutation": "near"}, evaluations=40)
    assert resumed.texts[:8] == expected.texts
    assert resumed == run_search(changes={"aim": 0, "mutation": "near"})
