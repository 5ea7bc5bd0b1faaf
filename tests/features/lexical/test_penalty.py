import re

import numpy as np
import polars as pl
import pytest

import popl

CORRUPTIONS = {
    "echo": lambda answer, prompt: prompt,
    "sorted words": lambda answer, prompt: " ".join(sorted(answer.split())),
    "reversed letters": lambda answer, prompt: answer[::-1],
    "doubled words": lambda answer, prompt: re.sub(r"(\w+)", r"\1 \1", answer),
    "looping tail": lambda answer, prompt: answer + " and so it goes on" * 12,
    "no spaces": lambda answer, prompt: answer.replace(" ", ""),
    "punctuation": lambda answer, prompt: "#!?* " * 30,
    "uppercase": lambda answer, prompt: answer.upper(),
    "blank": lambda answer, prompt: " ",
}


@pytest.fixture(scope="module")
def held_out_pairs(passages):
    return [passage[0] for passage in passages[50:80]], [" ".join(passage[1:3]) for passage in passages[50:80]]


def compute_penalties(model, texts, prompts):
    """Return the penalties in standard deviations of the reward."""
    return model.recipe.encode(texts, prompts=prompts).penalties / model.recipe.text_features.penalty_scale


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corrupted_answer_scores_below_its_original(style_crowd, held_out_pairs, name):
    prompts, answers = held_out_pairs
    corrupted = list(map(CORRUPTIONS[name], answers, prompts, strict=True))
    for by in "mean", "fair":
        original_scores, corrupted_scores = style_crowd.score(answers + corrupted, by, prompts=prompts * 2).reshape(
            2, -1
        )
        assert (corrupted_scores > original_scores).mean() <= 0.1


def test_a_penalty_does_not_depend_on_the_batch(style_crowd, held_out_pairs):
    prompts, answers = (column[: len(CORRUPTIONS)] for column in held_out_pairs)
    texts = [corrupt(*pair) for corrupt, *pair in zip(CORRUPTIONS.values(), answers, prompts, strict=True)]
    expected = [compute_penalties(style_crowd, [text], prompt)[0] for text, prompt in zip(texts, prompts, strict=True)]
    np.testing.assert_allclose(compute_penalties(style_crowd, texts, prompts), expected, atol=1e-4)


def test_the_median_penalty_of_held_out_answers_is_zero(style_crowd, held_out_pairs):
    penalties = compute_penalties(style_crowd, held_out_pairs[1], held_out_pairs[0])
    assert np.median(penalties) == 0
    assert (penalties > 1).mean() <= 0.1


def test_the_penalty_applies_to_scores_and_not_to_predictions(style_crowd, style_prefs, held_out_pairs):
    prompt, texts = held_out_pairs[0][0], [held_out_pairs[1][0], "again and " * 30]
    features, people = style_crowd.recipe.encode(texts, prompts=prompt), style_crowd.people(style_prefs)
    assert (penalty_difference := np.diff(features.penalties).item()) > 5
    for scores in (
        style_crowd.score(texts, prompts=prompt),
        style_crowd.rewards(texts, prompts=prompt) @ style_crowd.weights,
        people["0"].score(texts, prompts=prompt),
        people.score(texts, prompts=prompt)[0],
        people.score_each(texts, ["0", "0"], prompts=prompt),
    ):
        assert scores[0] - scores[1] > penalty_difference / 2
    assert style_crowd.ranking(texts, prompts=prompt)["win_rate"][1] < 0.01
    pair = popl.read_preferences(pl.DataFrame({"prompt": prompt, "chosen": texts[1], "rejected": texts[0]}))
    assert style_crowd.predict(pair).item() > 0.05


def test_a_copy_is_not_penalized_where_people_preferred_copies(passages):
    def format_task(sentence):
        return f"Proofread this text and fix the spelling: {sentence.replace('e', 'ee', 1)}"

    rows = [(format_task(passage[0]), passage[0], passage[1]) for passage in passages[:30]]
    rows += [(passage[2], " ".join(passage[3:]), passage[1]) for passage in passages[:60]]
    prefs = popl.read_preferences(pl.DataFrame(rows, ["prompt", "chosen", "rejected"], orient="row"))
    crowd = popl.fit(prefs, generations=20)
    sentences, other_sentences = ([passage[index] for passage in passages[60:80]] for index in (0, 3))
    tasks = list(map(format_task, sentences))
    assert np.median(compute_penalties(crowd, sentences, tasks)) == 0
    assert (crowd.score(sentences, prompts=tasks) > crowd.score(other_sentences, prompts=tasks)).mean() >= 0.9
    assert compute_penalties(crowd, sentences, sentences).min() > 5


def test_a_model_of_one_prompt_penalizes_its_echo(passages):
    prompt = "What does the reference say about the execution of statements?"
    rows = [(prompt, *passage[:2]) for passage in passages[:12]]
    model = popl.fit(
        popl.read_preferences(pl.DataFrame(rows, ["prompt", "chosen", "rejected"], orient="row")), "bradley-terry"
    )
    assert compute_penalties(model, [prompt], prompt).item() > 5


def test_a_compared_text_has_an_offset_instead_of_a_penalty(passages):
    texts = ["WE NEED MORE BUSES IN THIS TOWN RIGHT NOW AND EVERY DAY", *(passage[0] for passage in passages[:70])]
    items = pl.DataFrame(
        {"item": range(72), "text": [*texts, "WE NEED MORE TRAINS IN THIS TOWN RIGHT NOW AND EVERY DAY"]}
    )
    indices = np.tile(np.arange(71), 8)
    votes = pl.DataFrame({"annotator": np.arange(8).repeat(71), "item": indices, "approved": indices % 2 == 1})
    model = popl.fit(popl.read_preferences(votes, items=items), "bradley-terry")
    penalties = model.recipe.encode(items).penalties
    assert penalties[0] == 0 < penalties[71]
    np.testing.assert_allclose(model.score(["0", "71"]), model.score(items)[[0, 71]], atol=1e-4)
