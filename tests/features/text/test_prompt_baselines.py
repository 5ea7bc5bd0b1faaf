"""The expected features of an answer to a prompt."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import popl
from popl.features import deserialize_recipe, serialize_recipe
from popl.features._prompt_baselines import fit_reduced_rank_ridge
from popl.methods import TextOptions
from popl.methods._encoding import EncodedPreferences
from popl.preferences import Items
from popl.support.model_file import StoredModel

TOPICS = np.random.default_rng(0).normal(size=(300, 8))


def embed_texts(texts):
    """The prompt "t" is topic t. The answer "a t" is a linear function of it, plus noise with the seed (t, a)."""
    rows = []
    for *answer, topic in (list(map(int, text.split())) for text in texts):
        noise = np.random.default_rng([topic, *answer]).normal(size=8)
        rows.append(0.5 * TOPICS[topic] + np.roll(TOPICS[topic], 1) + 0.5 * noise if answer else TOPICS[topic])
    return rows


def create_items(topics, answer_count):
    rows = [(f"{answer + 1000} {topic}", str(topic)) for topic in topics for answer in range(answer_count)]
    texts, prompts = map(pl.Series, zip(*rows, strict=True))
    return Items(texts=texts, prompts=prompts)


def learn_recipe(items, encoder=embed_texts, curved=True):
    table = pl.DataFrame({"chosen": items.texts[::2], "rejected": items.texts[1::2], "prompt": items.prompts[::2]})
    prefs = popl.read_preferences(table, layout="texts")
    return EncodedPreferences.from_preferences(
        prefs, TextOptions(encoder), curved=curved, by_pairs=False
    ).problem.recipe


@pytest.fixture(scope="module")
def recipe():
    return learn_recipe(create_items(range(200), 2))


def test_baselines_generalize_to_new_prompts(recipe):
    items = create_items(range(200, 300), 20)
    features, baselines = recipe.encode(items), recipe.encode_prompt_baselines(items)
    assert (baselines.width, baselines.indicators.nnz) == (features.width, 0)
    residual_means = (features.dense[:] - baselines.dense[:]).reshape(100, 20, -1).mean(axis=1)
    assert np.square(residual_means).mean() < 0.05


def test_a_baseline_depends_only_on_the_prompt(recipe):
    items = create_items([3, 250, 7], 2)
    single = Items(texts=pl.Series(["9 9"]), prompts=pl.Series(["250"]))
    expected = recipe.encode_prompt_baselines(items).dense[2:3]
    assert recipe.encode_prompt_baselines(single).dense[:] == pytest.approx(expected, abs=1e-5)


def test_only_means_of_five_answers_and_one_axis_for_five_prompts_are_stored():
    assert len(learn_recipe(create_items(range(4), 4)).prompt_baselines.means) == 0
    recipe = learn_recipe(items := create_items(range(9), 6))
    assert recipe.prompt_baselines.input_axes.shape == (8, 1)
    expected = recipe.encode(items).dense[:].reshape(9, 6, -1).mean(axis=1)
    assert recipe.encode_prompt_baselines(items).dense[::6] == pytest.approx(expected, abs=1e-5)


def test_there_is_no_baseline_without_several_prompts(recipe):
    items = create_items(range(4), 2)
    assert recipe.encode_prompt_baselines(Items(texts=items.texts)) is None
    assert learn_recipe(create_items([0], 8)).encode_prompt_baselines(items) is None
    assert learn_recipe(items, curved=False).encode_prompt_baselines(items) is None


def test_a_function_that_rejects_prompts_still_fits():
    items = create_items(range(4), 2)
    embeddings = dict(zip(items.texts, embed_texts(items.texts), strict=True))
    assert learn_recipe(items, lambda texts: [embeddings[text] for text in texts]).prompt_baselines is None


def test_baselines_are_preserved_by_serialization_and_rescaling(recipe):
    items, model = create_items([3, 250], 1), serialize_recipe(StoredModel("test", {}, {}), recipe)
    expected = recipe.encode_prompt_baselines(items).dense[:]
    assert np.array_equal(
        deserialize_recipe(model, encoder=embed_texts).encode_prompt_baselines(items).dense[:], expected
    )
    rescaled = recipe.rescale(0.5 * recipe.scaling.factor)
    assert rescaled.encode_prompt_baselines(items).dense[:] == pytest.approx(0.5 * expected, abs=1e-6)
    with pytest.raises(ValueError, match="prompt baselines"):
        deserialize_recipe(replace(model, arrays=model.arrays | {"recipe.prompt_baselines.intercept": np.zeros(3)}))


def test_ridge_recovers_a_low_rank_map():
    rng = np.random.default_rng(0)
    inputs, expected = rng.normal(size=(20, 6)), rng.normal(size=(6, 2)) @ rng.normal(size=(2, 9))
    inputs -= inputs.mean(axis=0)
    input_axes, output_axes = fit_reduced_rank_ridge(inputs, inputs @ expected)
    assert input_axes @ output_axes == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("kind", ["sentence", "decoder", "function"])
def test_conversations_get_the_mean_of_their_answers(chat_items, tiny_model, encoded_texts, kind):
    items = chat_items.take(np.array([0, 1, 2, 5, 3, 4, 6, 7]))
    encoder = {"sentence": None, "decoder": tiny_model(), "function": lambda texts: [[len(text)] for text in texts]}[
        kind
    ]
    recipe = learn_recipe(items, encoder)
    expected = recipe.encode(items).dense[:5].mean(axis=0)
    encoded_texts.clear()
    baselines = recipe.encode_prompt_baselines(items).dense[:]
    assert not encoded_texts
    assert baselines[0] == pytest.approx(expected, abs=1e-3)
    assert np.isfinite(recipe.encode_prompt_baselines(chat_items).dense[:]).all()
