from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popl import qd
from popl.qd._archive import Archive
from popl.qd._keywords import optimize_keywords
from popl.qd._map_elites import OperatorBandit
from popl.qd._prompts import build_prompt


def create_text(text_id, bin_index, quality, measure=0.5, **fields):
    return qd.Text(text_id, **{"text": ""} | fields, cell=(bin_index,), quality=quality, measures=(measure,))


def sample_plans(task, texts, count, method="qdaif", **changes):
    emitter, rng = qd.METHODS[method](task.model_copy(update={"aim": 0} | changes)), np.random.default_rng(0)
    for text in texts:
        emitter.observe(text)
    return [emitter.create_plan(1000, rng) for _ in range(count)]


def get_parent_ids(plan):
    return tuple(parent.id for parent in plan.parents)


def sample_parent_ids(*arguments, **options):
    return list(map(get_parent_ids, sample_plans(*arguments, **options)))


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-3, 3))), st.integers(1, 4))
def test_each_cell_holds_its_best_texts_and_ties_favour_the_earlier(entries, depth):
    archive, texts = Archive(depth), [create_text(index, *entry) for index, entry in enumerate(entries)]
    for text in texts:
        would_improve = archive.would_improve_cell(text)
        archive.add(text)
        assert would_improve == (archive.cells[text.cell][0] is text)
    for cell, cell_texts in archive.cells.items():
        assert (
            cell_texts == sorted((text for text in texts if text.cell == cell), key=lambda text: -text.quality)[:depth]
        )


def test_near_weights_elites_by_the_cube_of_their_distance(task):
    texts = [create_text(index, bin_index, 1) for index, bin_index in enumerate([0, 1, 5])]
    counts = Counter(sample_parent_ids(task, texts, 3000, examples=1))
    weights = 1 / (1 + np.abs(np.subtract.outer([0, 1, 5], [0, 1, 5])) ** 3)
    expected = (weights / weights.sum(axis=1, keepdims=True)).mean(axis=0)
    assert [counts[(index,)] / 3000 for index in range(3)] == pytest.approx(expected, abs=0.025)
    clusters = [create_text(index, bin_index, 1) for index, bin_index in enumerate([0, 1, 50, 51])]
    assert sum(sum(parents) not in (1, 5) for parents in sample_parent_ids(task, clusters, 200, examples=2)) <= 1


def test_replace_swaps_one_example_for_a_seed_or_one_of_a_cells_best_three(task):
    texts = [create_text(index, 0, index, parents=(-1, -2, -3)) for index in range(6)]
    samples = sample_parent_ids(task, texts, 100, mutation="replace")
    assert all(sum(parent < 0 for parent in parents) == 2 for parents in samples)
    assert {max(parents) for parents in samples} == {3, 4, 5}


def test_focus_uses_the_best_texts_regardless_of_their_cells(task):
    texts = [create_text(index, min(index, 5), index) for index in range(20)]
    assert set().union(*sample_parent_ids(task, texts, 50, focus=1)) == set(range(14, 20))


def test_each_baseline_samples_from_its_pool(task):
    texts = [create_text(index, 0, index, measure=0.9 if index == 9 else 0.5) for index in range(110)]
    samples = {method: sample_parent_ids(task, texts, 600, method) for method in qd.METHODS}
    pools = {method: set().union(*samples[method]) for method in samples}
    assert pools["fixed-few-shot"] == pools["shuffled-few-shot"] == {-1, -2, -3}
    assert (len(set(samples["fixed-few-shot"])), len(set(samples["shuffled-few-shot"]))) == (1, 6)
    assert pools["random-search"] == set(range(-3, 110))
    assert pools["quality-only"] == set(range(10, 110))
    assert {-1, 0, 9} <= pools["novelty-search"]
    assert not pools["novelty-search"] & set(range(1, 9))


def test_aim_favours_the_empty_cell_and_shows_its_nearest_elite_last(task):
    plans = sample_plans(task, [create_text(index, index, 1) for index in range(5)], 600, aim=1)
    last_parent_ids = [plan.parents[-1].id for plan in plans if plan.target == (5,)]
    assert len(last_parent_ids) / 600 == pytest.approx(1 - (5 / 6) ** 3, abs=0.06)
    assert Counter(last_parent_ids).most_common(1)[0][0] == 4


@pytest.mark.parametrize(
    ("contents", "expected_ids"),
    [
        ("abcdef", (5, 4, 2)),
        (["a", "b", "I like it here", "c", "i LIKE it there", "d"], (3, 5, 2)),
        (["I like it"] * 6, (5, 4, 2)),
    ],
)
def test_aim_at_a_filled_cell_shows_the_best_neighbours_with_distinct_openings(task, contents, expected_ids):
    texts = [
        create_text(index, index, quality, text=contents[index]) for index, quality in enumerate([1, 2, 6, 3, 5, 4])
    ]
    plans = sample_plans(task, texts, 100, aim=1)
    assert {get_parent_ids(plan) for plan in plans if plan.target == (0,)} == {expected_ids}


def test_an_aimed_prompt_names_the_cell_of_each_example_and_of_the_new_text(run_search, fake_model_class):
    model = fake_model_class()
    run = run_search(model=model, changes={"aim": 1})
    describe = run.axes[0].describe
    assert any(min(text.parents) < 0 for text in run.texts[8:]), "seeds have cells, and can be examples"
    for text, prompt in zip(run.texts[8:], model.prompts[8:], strict=True):
        assert prompt.document.endswith(f"(mood: {describe(text.target[0])}):\n")
        assert f"its mood is {describe(text.target[0])}" in prompt.instruction
        for parent in (run.texts[index] for index in text.parents if index >= 0):
            assert f"(mood: {describe(parent.cell[0])}):\n{parent.text}\n" in prompt.document


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_bandit_follows_recent_gains_against_its_prior_at_any_scale(scale):
    bandit, rng = OperatorBandit(), np.random.default_rng(0)
    for best_operator in "b", "a":
        choices = []
        for _ in range(400):
            choices.append(operator := bandit.choose_operator({"a": 3, "b": 0.5}, rng))
            bandit.update(operator, scale * (rng.random() < (0.4 if operator == best_operator else 0.05)))
        assert choices[-100:].count(best_operator) > 80


def test_a_splice_keeps_at_least_half_of_its_source_and_hides_the_rest(task):
    task = task.model_copy(update={"format": "python", "multiline": True})
    texts = [
        create_text(index, index, index, text=f"def f{index}(x):\n    y = x + {index}\n    return y * y")
        for index in range(6)
    ]
    plans = [plan for plan in sample_plans(task, texts, 100) if plan.operator == "splice"]
    assert len(plans) > 50
    for plan in plans:
        source, prompt = plan.parents[-1].text, build_prompt(task, plan, (), 0)
        assert source.startswith(plan.prefix)
        assert len(source) / 2 <= len(plan.prefix) < len(source)
        assert source not in prompt.document
        assert prompt.document.endswith(prompt.prefill)
        assert prompt.instruction.endswith(f"{prompt.prefill}\n```")
        assert prompt.prefill == f"```python\n{plan.prefix}"


def test_adaptive_parents_favour_high_quality_and_few_offspring(task):
    task = task.model_copy(update={"axes": (qd.Axis(name="a", judge=len, bins=2),), "format": "python", "examples": 1})
    texts = [create_text(0, 0, 1), create_text(1, 1, 2)]
    assert sample_parent_ids(task, texts, 200).count((1,)) > 120
    offspring = [qd.Text(index, "", (1,), rejected="duplicate") for index in range(2, 22)]
    assert sample_parent_ids(task, [*texts, *offspring], 200).count((1,)) < 60


def test_keyword_search_combines_words_from_different_texts():
    best_texts = ["quiet green square with benches", "wider roads through town", "shady market stalls"]
    other_texts = ["fountain beside library", "higher parking charges"]

    def score_sets(word_sets):
        return [len({"green", "shady", "fountain"} & set(words.split())) for words in word_sets]

    rng = np.random.default_rng(0)
    assert optimize_keywords(best_texts, other_texts, score_sets, rng)[0] == ("fountain", "green", "shady")
    assert optimize_keywords(["a b c"], other_texts, score_sets, rng) == []
