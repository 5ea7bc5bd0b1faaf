"""Tuning with adapters, which tiny models get here by a lowered size threshold."""

import gc
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import popl
from popl.features.text import TextEncoder, _trainable
from popl.features.text._models import _loading
from popl.features.text._models._base import Model
from popl.language_models.hub import ADAPTER_FILE
from popl.methods.tuning._training import EncoderTrainer

ROWS = np.arange(12)


@pytest.fixture(autouse=True)
def use_adapters(monkeypatch):
    monkeypatch.setattr(_trainable, "_MAX_FULL_TUNING_PARAMETERS", 0)
    monkeypatch.setattr(_trainable, "has_bfloat16", lambda device: True)


@pytest.fixture
def prefs():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("abcde "), 60)) for _ in range(12)]
    return popl.read_preferences({"chosen": texts[:6], "rejected": texts[6:]}, layout="plain")


@pytest.fixture
def create_trainer(tiny_model, prefs):
    def create_encoder_and_trainer(name=None, **options):
        encoder = TextEncoder(name or tiny_model(), cache=False, **options).prepare(prefs.items)
        return encoder, EncoderTrainer(prefs, encoder, np.random.default_rng(0))

    return create_encoder_and_trainer


def randomize_adapters(model, scale=0.05):
    generator = torch.Generator().manual_seed(0)
    model.restore_weights([scale * torch.randn(weight.shape, generator=generator) for weight in model.parameters])


def compute_gradients(model):
    """Return the gradient of a loss that couples all texts, and the peak bytes that autograd has stored."""
    stored_bytes = peak_bytes = 0

    class StoredTensor:
        def __init__(self, tensor):
            nonlocal stored_bytes, peak_bytes
            self.tensor = tensor.detach()
            stored_bytes += tensor.nbytes
            peak_bytes = max(peak_bytes, stored_bytes)

        def __del__(self):
            nonlocal stored_bytes
            stored_bytes -= self.tensor.nbytes

    with torch.autograd.graph.saved_tensors_hooks(StoredTensor, lambda stored: stored.tensor):
        model.backpropagate(ROWS, lambda features: features[:, :5].logsumexp(dim=0).sum())
    return torch.cat([weight.grad.ravel() for weight in model.parameters if weight.grad is not None]), peak_bytes


@pytest.mark.parametrize(("precision", "base_dtype"), [("auto", torch.bfloat16), ("float32", torch.float32)])
def test_only_the_adapters_are_trained_and_they_are_float32(create_trainer, precision, base_dtype):
    module = create_trainer(precision=precision)[1].model._get_model().module
    actual = {("lora_" in name, weight.requires_grad, weight.dtype) for name, weight in module.named_parameters()}
    assert actual == {(True, True, torch.float32), (False, False, base_dtype)}


@pytest.mark.parametrize("kind", ["decoder", "classifier", "sentence"])
def test_checkpointing_and_micro_batches_save_memory_and_keep_the_gradient(
    create_trainer, tiny_model, kind, monkeypatch
):
    name = {"decoder": tiny_model(), "classifier": tiny_model("bert", labels=1), "sentence": tiny_model("bert")}[kind]

    def measure_gradients(**options):
        model = create_trainer(name, precision="float32", **options)[1].model
        randomize_adapters(model)
        return compute_gradients(model)

    (checkpointed, checkpointed_bytes), (split, split_bytes) = measure_gradients(), measure_gradients(batch_tokens=50)
    monkeypatch.setattr(_trainable, "_enable_gradient_checkpointing", lambda module: None)
    expected, plain_bytes = measure_gradients()
    assert expected.norm() > 0.01
    for actual in checkpointed, split:
        assert (actual - expected).norm() < 1e-4 * expected.norm()
    assert checkpointed_bytes < plain_bytes / 4
    assert split_bytes < checkpointed_bytes / 3


def test_training_continues_unchanged_after_saving(create_trainer, prefs, tmp_path):
    uninterrupted, interrupted = create_trainer()[1], create_trainer()[1]
    for trainer in uninterrupted, interrupted:
        trainer.train_epoch(np.arange(len(prefs)))
    interrupted.model.save(tmp_path)
    saved_weights = interrupted.model.copy_weights()
    for trainer in uninterrupted, interrupted:
        trainer.train_epoch(np.arange(len(prefs)))
    assert not all(map(torch.equal, interrupted.model.copy_weights(), saved_weights, strict=True))
    assert all(map(torch.equal, interrupted.model.copy_weights(), uninterrupted.model.copy_weights(), strict=True))


def test_an_update_below_bfloat16_rounding_is_preserved_on_load(create_trainer, prefs, tmp_path):
    encoder, trainer = create_trainer(precision="bfloat16")
    randomize_adapters(trainer.model, scale=0.003)  # an update of 4e-5, on weights of 0.2 that are spaced by 1e-3
    trainer.model.save(tmp_path)
    saved = load_file(tmp_path / ADAPTER_FILE)
    layer = (
        _loading.get_cached_model(encoder.with_tuned_weights(tmp_path)._checkpoint).module.model.layers[0].mlp.up_proj
    )
    expected = (
        saved["model.layers.0.mlp.up_proj.lora_B.popl.weight"]
        @ (saved["model.layers.0.mlp.up_proj.lora_A.popl.weight"])
    )
    assert (layer.get_delta_weight("popl").float() - expected).norm() < 0.01 * expected.norm()
    merged_update = (layer.weight + expected).bfloat16().float() - layer.weight
    assert (merged_update - expected).norm() > 0.5 * expected.norm()


def test_a_saved_encoder_is_self_contained_and_can_be_exported_and_tuned_again(
    create_trainer, tiny_model, prefs, tmp_path
):
    base = shutil.copytree(tiny_model(), tmp_path / "base")
    encoder, trainer = create_trainer(base, precision="float32")
    randomize_adapters(trainer.model)
    expected = trainer.model.compute_features(ROWS).detach()
    (directory := tmp_path / "tuned").mkdir()
    trainer.model.save(directory)
    tuned = encoder.with_tuned_weights(directory)
    tuned.save_tuned_weights(tmp_path / "crowd.popl")
    shutil.rmtree(base)
    restored = TextEncoder.from_settings(tuned.settings, directory=tmp_path, cache=False)
    features = restored.encode(prefs.items.texts)[:]
    normalized = torch.nn.functional.layer_norm(torch.tensor(features), features.shape[1:])
    torch.testing.assert_close(normalized, expected[:, :-1], atol=1e-4, rtol=0)

    restored.save_with_head(exported := tmp_path / "reward", np.eye(32)[0])
    inputs = AutoTokenizer.from_pretrained(exported)(prefs.items.texts[0], return_tensors="pt")
    logits = AutoModelForSequenceClassification.from_pretrained(exported)(**inputs).logits
    assert logits.item() == pytest.approx(features[0, 0], abs=1e-4)

    retrainer = create_trainer(tmp_path / tuned.tuned_directory_name, precision="float32")[1]
    torch.testing.assert_close(retrainer.model.compute_features(ROWS), expected, atol=1e-4, rtol=0)


def test_adapters_that_do_not_match_the_model_are_refused(create_trainer, prefs, tmp_path):
    encoder, trainer = create_trainer()
    trainer.model.save(tmp_path)
    save_file(dict(list(load_file(tmp_path / ADAPTER_FILE).items())[1:]), tmp_path / ADAPTER_FILE)
    with pytest.raises(popl.InputError, match="adapters do not match"):
        encoder.with_tuned_weights(tmp_path).encode(prefs.items.texts)


@pytest.mark.parametrize("min_improvement", [-np.inf, np.inf], ids=["tuned", "frozen"])
def test_a_fit_loads_one_copy_of_the_model_at_a_time(tiny_model, monkeypatch, min_improvement):
    def count_models():
        return sum(issubclass(type(value), Model) for value in gc.get_objects())

    def record_model_count(model, *arguments):
        model_counts.append(count_models() - initial_count)
        initialize(model, *arguments)

    prefs = popl.read_preferences(
        [{"prompt": f"Question {index}?", "chosen": f"yes {index}", "rejected": f"no {index}"} for index in range(24)]
    )
    _loading.unload_models()
    initial_count, model_counts, initialize = count_models(), [], Model.__init__
    monkeypatch.setattr(Model, "__init__", record_model_count)
    monkeypatch.setattr("popl.methods.tuning._tune._MIN_LOG_LOSS_IMPROVEMENT", min_improvement)
    crowd = popl.fit(prefs, encoder=TextEncoder(tiny_model(), cache=False), tune=True, generations=20)
    assert crowd.recipe.encoder.is_tuned == (min_improvement < 0)
    assert set(model_counts) == {1}
