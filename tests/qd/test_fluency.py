import pytest
import torch

from popl import qd
from popl.language_models import Passage, Reply
from popl.qd._scoring import compute_fluencies
from popl.qd._store import ResponseCache

FLUENT = "The spy broke into the senator's office and found the missing letters."
SCRAMBLED = "The senator's spy office the broke letters missing and into found the."
REPETITIVE = "The spy was a spy, and the senator was a senator, and the spy was a spy."


def add_likelihoods(model):
    """Add `read` to a fake model: each word has a log-probability of -1, and "grim" has -5."""

    def read(passages):
        yield {
            index: Reply(
                tokens=list(range(len(words))), log_probs=[-1 - 4 * (word == "grim") for word in words], prompt_tokens=7
            )
            for index, words in enumerate(passage.text.split() for passage in passages)
        }

    model.read = read
    return model


def test_a_real_model_ranks_a_fluent_text_above_scrambled_and_repetitive_ones(small_writer):
    fluent, scrambled, repetitive = compute_fluencies(
        dict(enumerate([FLUENT, SCRAMBLED, REPETITIVE])), small_writer, ResponseCache()
    ).values()
    assert fluent > max(scrambled, repetitive) + 0.5


def test_batched_log_probabilities_match_the_loss_of_transformers(small_writer):
    model, tokenizer = small_writer._loaded
    texts = [FLUENT, FLUENT[:-17], REPETITIVE]
    replies = next(small_writer.read(list(map(Passage, texts))))
    for index, text in enumerate(texts):
        tokens = torch.tensor([tokenizer(f"\n{text}\n").input_ids])
        with torch.inference_mode():
            loss = model(tokens, labels=tokens).loss.item()
        assert -sum(replies[index].log_probs) / len(replies[index].tokens) == pytest.approx(loss, abs=0.06)


def test_fluency_scales_quality_and_does_not_change_cells(run_search, fake_model_class):
    plain = run_search(model=add_likelihoods(fake_model_class()), evaluations=8)
    fluent = run_search(model=add_likelihoods(fake_model_class()), changes={"fluency": True}, evaluations=8)
    assert [text.cell for text in fluent.texts] == [text.cell for text in plain.texts]
    pairs = [(text, other) for text, other in zip(fluent.texts, plain.texts, strict=True) if text.cell]
    factors = {text.text.count("grim"): text.quality / other.quality for text, other in pairs}
    assert 1 > factors[0] > factors[1] > 0
    assert fluent.tokens == plain.tokens + 7 * (len(pairs) + 3)


def test_a_resumed_run_keeps_its_scale(run_search, fake_model_class):
    options = {"changes": {"fluency": True}, "model": add_likelihoods(fake_model_class())}
    run_search("a.run", evaluations=11, **options)
    assert run_search("a.run", **options) == run_search(**options)


def test_a_writer_with_no_likelihoods_is_judged_by_the_question_alone(run_search):
    assert run_search(changes={"fluency": True}).texts == run_search().texts


def test_second_opinions_by_the_same_model_equal_the_qualities(run_search, task, fake_model_class):
    model, task = add_likelihoods(fake_model_class()), task.model_copy(update={"fluency": True})
    elites = run_search(model=model, changes={"fluency": True}).elites
    qualities, answers = zip(*qd.second_opinions(task, [elite.text for elite in elites], model), strict=True)
    assert list(qualities) == pytest.approx([elite.quality for elite in elites])
    assert all(answer > quality for quality, answer in zip(qualities, answers, strict=True))
