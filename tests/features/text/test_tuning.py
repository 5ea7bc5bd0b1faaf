import shutil

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.features.text import TextEncoder
from popl.integrations import PopulationLoss, export
from popl.methods.tuning._training import EncoderTrainer, generate_pair_batches
from popl.preferences import write_csv


def simulate_letter_preferences(prompt_count=16):
    """The text with more of the letter "z" wins. A random model's last hidden state barely encodes that count."""
    rng, rows = np.random.default_rng(0), []
    for prompt in range(prompt_count):
        texts = ["".join(rng.choice(list("abcdez"), 10)) for _ in range(10)]
        utilities = [text.count("z") for text in texts]
        pairs = [(texts[i], texts[j]) for i, j in np.ndindex(10, 10) if utilities[i] > utilities[j]]
        rows += [{"prompt": f"q {prompt}?", "chosen": first, "rejected": second} for first, second in pairs]
    return rows


@pytest.fixture(autouse=True)
def high_learning_rates(monkeypatch):
    for name in "_ENCODER_LEARNING_RATE", "_ADAPTER_LEARNING_RATE":
        monkeypatch.setattr(f"popl.methods.tuning._training.{name}", 0.01)
    monkeypatch.setattr("popl.methods.tuning._training._HEAD_LEARNING_RATE", 0.02)
    monkeypatch.setattr("popl.methods.tuning._training._MAX_BATCH_TEXTS", 20)


def test_a_tuned_encoder_is_saved_next_to_its_model_and_supports_export_and_warm_start(tiny_model, tmp_path):
    (output_directory := tmp_path / "output").mkdir()
    write_csv(pl.DataFrame(simulate_letter_preferences()), data := tmp_path / "pairs.csv")
    arguments = ["fit", str(data), "--encoder", str(tiny_model()), "--tune", "--generations", "20"]
    arguments += ["-o", str(output_directory / "crowd.popl")]
    assert "Its tuned encoder is in" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    crowd = popl.load(shutil.move(output_directory, tmp_path / "moved") / "crowd.popl")
    texts = ["abcdeabcde", "azcdzabcde", "zzazbzczde"]
    assert np.argsort(scores := crowd.score(texts, prompts="q 99?")).tolist() == [0, 1, 2]
    export(crowd, export_directory := tmp_path / "reward")
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(export_directory),
        AutoTokenizer.from_pretrained(export_directory),
    )
    assert model(**tokenizer("q 99?" + texts[2], return_tensors="pt")).logits.item() == pytest.approx(
        scores[2], abs=0.01
    )
    popl.fit(popl.read_preferences(data), start=crowd, generations=5).save(tmp_path / "moved" / "next.popl")
    assert sorted(path.name[:8] for path in (tmp_path / "moved").iterdir()) == ["crowd.po", "encoder-", "next.pop"]
    assert popl.load(tmp_path / "moved" / "next.popl").recipe.encoder.is_tuned


def test_the_encoder_stays_frozen_without_a_held_out_improvement(tiny_model, monkeypatch):
    monkeypatch.setattr("popl.methods.tuning._training._ENCODER_LEARNING_RATE", 1e-9)
    prefs = popl.read_preferences(simulate_letter_preferences())
    assert not popl.fit(prefs, encoder=tiny_model(), tune=True, generations=20).recipe.encoder.is_tuned


@pytest.mark.parametrize("kind", ["sentence", "classifier", "adapters"])
def test_training_lowers_the_loss_and_the_saved_encoder_reproduces_its_features(
    tiny_model, kind, tmp_path, monkeypatch
):
    if kind == "adapters":
        monkeypatch.setattr("popl.features.text._trainable._MAX_FULL_TUNING_PARAMETERS", 0)
    prefs = popl.read_preferences(simulate_letter_preferences(2))
    name = {"classifier": tiny_model("bert", labels=1), "adapters": tiny_model()}.get(kind)
    monkeypatch.setattr("popl.methods.tuning._training._ENCODER_LEARNING_RATE", 1e-4)
    frozen, rows = TextEncoder(name, precision="float32").prepare(prefs.items), np.arange(len(prefs))
    trainer = EncoderTrainer(prefs, frozen, np.random.default_rng(0))
    initial_loss = trainer.compute_validation_loss(rows)
    for _ in range(4):
        trainer.train_epoch(rows)
    assert trainer.compute_validation_loss(rows) < initial_loss
    assert trainer.model.has_adapters == (kind == "adapters")
    training_features = trainer.model.compute_features(np.arange(3)).detach().numpy()[:, :-1]
    trainer.model.save(tmp_path)
    frozen_features, tuned_features = (
        encoder.encode(prefs.items.texts[:3], prefs.items.prompts[:3])[:]
        for encoder in (frozen, frozen.with_tuned_weights(tmp_path))
    )
    columns = slice(1, 385) if kind == "sentence" else slice(None)
    assert np.corrcoef(tuned_features[0, columns], training_features[0])[0, 1] > 0.9999
    assert not np.allclose(frozen_features, tuned_features, atol=1e-4)


def test_the_loss_preserves_a_feature_with_opposite_coefficients():
    rng, annotators = np.random.default_rng(0), np.arange(600) // 20
    sides = rng.normal(size=(2, 600, 2)).astype(np.float32)
    sides = np.where(((sides[0, :, 0] > sides[1, :, 0]) == annotators % 2)[:, None], sides, sides[::-1])
    loss = PopulationLoss(popl.Preferences.from_arrays(*sides, annotators), 2, members=2)
    optimiser = torch.optim.Adam(loss.parameters(), 0.1)
    for rows in torch.from_numpy(np.concatenate([rng.permutation(600) for _ in range(6)])).split(30):
        optimiser.zero_grad()
        (batch_loss := loss(*torch.from_numpy(sides)[:, rows], rows)).backward()
        optimiser.step()
    disputed_rewards, noise_rewards = loss.rewards(torch.eye(2)).detach()
    assert batch_loss < 0.3 < 0.69 < loss.eval()(*torch.from_numpy(sides), torch.arange(600)) + 0.01
    assert disputed_rewards.min() < -2 < noise_rewards.min() <= noise_rewards.max() < 2 < disputed_rewards.max()


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 999), st.integers(2, 60), st.integers(2, 20))
def test_batches_partition_the_pairs_within_max_text_count(seed, item_count, max_text_count):
    pairs = np.random.default_rng(seed).integers(item_count, size=(2, 100))
    prefs = popl.read_preferences({"chosen": pairs[0], "rejected": pairs[1]})
    batches = list(generate_pair_batches(prefs, np.arange(10, 100), max_text_count))
    assert sorted(np.concatenate(batches)) == list(range(10, 100))
    assert max(len(np.unique(pairs[:, rows])) for rows in batches) <= max_text_count


def test_tuning_without_texts_is_refused():
    with pytest.raises(popl.InputError, match="Tuning needs texts"):
        popl.fit(popl.Preferences.from_arrays(np.eye(2), np.eye(2)[::-1]), tune=True)
