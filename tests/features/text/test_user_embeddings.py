"""Embeddings that the user supplies, as a function or as a column."""

import pickle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import polars as pl
import pytest

import popl
from popl.integrations import reward_function

if TYPE_CHECKING:
    from collections.abc import Sequence

WORDS = ["a" * a_count + "b" * b_count for a_count in range(1, 7) for b_count in range(1, 7)]
PAIRS = [(first, second) for first in WORDS[::2] for second in WORDS[1::3] if first.count("a") > second.count("a")]
CHOSEN, REJECTED = map(list, zip(*PAIRS, strict=True))


def embed_texts(texts):
    return [[text.count("a") / 2, text.count("b") / 2] for text in texts]


def has_expected_ranking(reward):
    return np.argsort(reward(["q"] * 3, ["aaaaab", "ab", "aaab"])).tolist() == [1, 2, 0]


def test_a_function_encoder_must_be_passed_again_on_load(tmp_path):
    prefs = popl.read_preferences({"chosen": CHOSEN, "rejected": REJECTED}, layout="texts")
    (crowd := popl.fit(prefs, encoder=embed_texts)).save(path := tmp_path / "crowd.popl")
    assert has_expected_ranking(pickle.loads(pickle.dumps(reward_function(crowd))))
    assert np.array_equal(popl.load(path, encoder=embed_texts).score(WORDS), crowd.score(WORDS))
    with pytest.raises(popl.InputError, match="encoder=that_function"):
        popl.load(path).score(WORDS, prompts="")
    with pytest.raises(popl.InputError, match=r"returned the shape \(36, 3\)"):
        popl.load(path, encoder=lambda texts: np.ones((len(texts), 3))).score(WORDS, prompts="")


def test_a_function_with_a_prompts_parameter_receives_each_pair_once():
    encoded_pairs = []

    def embed_with_prompts(texts, prompts):
        encoded_pairs.extend(zip(texts, prompts, strict=True))
        return [[text.count(prompt[-1])] for text, prompt in zip(texts, prompts, strict=True)]

    crowd = popl.fit(
        popl.read_preferences({"chosen": CHOSEN, "rejected": REJECTED, "prompt": ["more a"] * len(PAIRS)}),
        encoder=embed_with_prompts,
    )
    assert len(encoded_pairs) == len(set(encoded_pairs))
    assert crowd.score(["aaab", "abbb"], prompts="more b").argmax() == 1


def test_encoder_annotations_may_name_types_that_are_not_imported():
    def count_prompt_letter(texts: Sequence[str], prompts: Sequence[str]):
        return [[text.count(prompt[-1])] for text, prompt in zip(texts, prompts, strict=True)]

    prefs = popl.read_preferences({"chosen": CHOSEN, "rejected": REJECTED, "prompt": ["more a"] * len(PAIRS)})
    model = popl.fit(prefs, "bradley-terry", encoder=count_prompt_letter)
    assert model.score(["aaab", "abbb"], prompts="more b").argmax() == 1


@pytest.mark.parametrize("data_format", ["list", "array", "pandas", "pairs", "bare pairs"])
def test_an_embedding_column_is_used_as_the_features(data_format, tmp_path):
    items = pl.DataFrame({"item": WORDS, "text": WORDS, "embedding": embed_texts(WORDS)})
    pairs, path = {"chosen": CHOSEN, "rejected": REJECTED}, tmp_path / "items.parquet"
    items.cast({"embedding": pl.Array(pl.Float32, 2)} if data_format == "array" else {}).write_parquet(path)
    if data_format.endswith("pairs"):
        names = ["chosen", "rejected"] if data_format == "bare pairs" else ["chosen_embedding", "rejected_embedding"]
        pl.DataFrame(pairs | dict(zip(names, map(embed_texts, (CHOSEN, REJECTED)), strict=True))).write_parquet(
            tmp_path / "pairs.parquet"
        )
        prefs = popl.read_preferences(tmp_path / "pairs.parquet")
    else:
        prefs = popl.read_preferences(
            pairs, items=pd.DataFrame(items.to_dict(as_series=False)) if data_format == "pandas" else path
        )
    crowd = popl.fit(prefs, generations=20)
    assert (crowd.recipe.vector_width, crowd.recipe.encoder) == (2, None)
    assert has_expected_ranking(reward_function(crowd, encoder=embed_texts))
    assert np.corrcoef(crowd.score(path), np.array(embed_texts(WORDS))[:, 0])[0, 1] > 0.9
    with pytest.raises(popl.InputError, match="needs encoder="):
        reward_function(crowd)


def test_a_text_model_ignores_an_embedding_column():
    crowd = popl.fit(
        popl.read_preferences({"chosen": CHOSEN, "rejected": REJECTED}, layout="texts"),
        "bradley-terry",
        encoder=embed_texts,
    )
    assert np.array_equal(crowd.score({"text": WORDS, "embedding": [[0.5]] * len(WORDS)}), crowd.score(WORDS))


def test_embeddings_of_unequal_lengths_are_refused_by_row():
    items = pl.DataFrame({"item": ["x", "y"], "embedding": [[0.5, 1.0], [0.5]]})
    with pytest.raises(popl.InputError, match="has 1 numbers, but the first row has 2"):
        popl.read_preferences({"chosen": ["x"], "rejected": ["y"]}, items=items)


def test_the_reward_function_reads_each_user_id_from_a_column():
    annotators = np.arange(len(PAIRS)) % 8
    sides = np.where(annotators % 2, [REJECTED, CHOSEN], [CHOSEN, REJECTED])
    prefs = popl.read_preferences({"chosen": sides[0], "rejected": sides[1], "annotator": annotators}, layout="texts")
    reward = pickle.loads(
        pickle.dumps(reward_function(popl.fit(prefs, encoder=embed_texts).people(prefs), user="user"))
    )
    scores = reward(["q"] * 4, ["aaaaab", "ab"] * 2, user=[0, 0, 1, 1])
    assert (scores[0] > scores[1], scores[2] > scores[3]) == (True, False)
    with pytest.raises(popl.InputError, match="no column 'user'"):
        reward(["q"], ["ab"], name=[0])


@pytest.mark.parametrize("prompt_count", [12, 1])
def test_evaluation_reports_unseen_texts_first_and_excludes_memorized_offsets(prompt_count):
    rng, rows = np.random.default_rng(0), []
    utilities = rng.normal(0, 3, (prompt_count, 120 // prompt_count))
    for person in np.arange(40).repeat(60):
        prompt, pair = rng.integers(prompt_count), rng.choice(utilities.shape[1], 2, replace=False)
        chosen, rejected = (
            f"Text {prompt} {index} {'.' * index}" for index in pair[np.argsort(-utilities[prompt, pair])]
        )
        rows.append({"prompt": f"Ask {prompt}?", "chosen": chosen, "rejected": rejected, "annotator": person})
    result = popl.evaluate(
        popl.read_preferences(rows),
        baselines=[],
        answers=[0],
        encoder=lambda texts: rng.normal(size=(len(texts), 3)),
        generations=30,
    )
    table = result.new_texts
    assert table["method"].to_list() == ["popl", "bradley-terry", "longer answer"]
    assert table["accuracy"][0] < 0.62 < 0.9 < result.row("popl")["accuracy"]
    assert result.summary.startswith(f"On new {'prompts' if prompt_count > 1 else 'texts'}, popl is right")
