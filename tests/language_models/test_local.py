import subprocess
import sys
import time

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from popl import InputError, qd
from popl.language_models import Prompt, Question
from popl.language_models._local import LocalModel, _compact_rows
from popl.language_models._prefix_tree import build_trees, compute_next_logits, supports_trees
from popl.qd._scoring import TaskScorer
from popl.qd._store import ResponseCache

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TINY = {
    "llama": (transformers.LlamaConfig, SIZES | {"num_key_value_heads": 2}, True),
    "gpt2": (transformers.GPT2Config, {"n_embd": 32, "n_layer": 2, "n_head": 4}, True),
    "sliding": (transformers.MistralConfig, SIZES | {"num_key_value_heads": 2, "sliding_window": 4}, False),
}


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), max_size=12), st.integers(1, 100))
def test_trees_contain_every_prompt_and_each_shared_prefix_once(prompts, max_tokens):
    trees = list(build_trees(prompts, max_tokens))
    sequences = {}
    for tree in trees:
        sequences |= {
            row: [tree.tokens[node] for node in path] for row, path in zip(tree.members, tree.paths, strict=True)
        }
        starts = {tuple(prompts[row][: end + 1]) for row in tree.members for end in range(len(prompts[row]))}
        assert len(tree.tokens) == len(starts)
    assert sequences == dict(enumerate(prompts))


def test_compaction_moves_only_the_last_rows():
    assert _compact_rows([True, False, True, False, True, True]) == [0, 4, 2, 5]


@pytest.mark.parametrize("family", TINY)
def test_batches_shared_prefixes_and_dropped_rows_change_nothing(small_writer, family):
    config, sizes, has_trees = TINY[family]
    torch.manual_seed(0)
    tokenizer = small_writer._loaded[1]
    config = config(vocab_size=len(tokenizer), initializer_range=0.5, bos_token_id=1, eos_token_id=2, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    assert supports_trees(model) == has_trees
    local = LocalModel("tiny")
    local._loaded = model, tokenizer
    documents = ["one two three", "one two three four five six", "one two", "one two three", "seven"]
    prompts = [
        Prompt("", text, max_tokens=2 + 2 * row, temperature=1e-6, stop="\0") for row, text in enumerate(documents)
    ]
    (replies,) = local.write(prompts)
    encoded = tokenizer(documents).input_ids
    for row, (prompt, tokens) in enumerate(zip(prompts, encoded, strict=True)):
        expected_tokens = model.generate(torch.tensor([tokens]), max_new_tokens=prompt.max_tokens, do_sample=False)
        assert replies[row].text == tokenizer.decode(expected_tokens[0, len(tokens) :], skip_special_tokens=True)
    for rows, logits in compute_next_logits(model, encoded):
        for row, row_logits in zip(rows, logits, strict=True):
            torch.testing.assert_close(
                row_logits, model(torch.tensor([encoded[row]])).logits[0, -1], atol=1e-3, rtol=1e-3
            )


def test_the_default_dtype_agrees_with_float32(small_judge):
    questions = [Question(f"{seed}\n\nIs this a love story?", ("no", "yes")) for seed in qd.read_task("stories").seeds]
    (fast,), (exact,) = small_judge.weigh(questions), qd.local_model(small_judge.name, exact=True).weigh(questions)
    for row, reply in exact.items():
        assert fast[row].log_probs == pytest.approx(reply.log_probs, abs=0.25)


def test_a_real_judge_classifies_sentiment(small_judge):
    texts = {0: "I hate vegetables, and they ruin every meal.", 1: "I love vegetables!"}
    hate, love = TaskScorer(qd.read_task("opinions"), small_judge).score(texts, ResponseCache()).values()
    assert hate.measures[0] < 0.2 < 0.8 < love.measures[0]
    with pytest.raises(InputError, match="can judge but not write"):
        next(small_judge.write([Prompt("Go")]))


def test_a_chat_models_spellings_are_summed(small_writer):
    (replies,) = small_writer.weigh([Question("Is snow cold? Answer yes or no.", ("no", "yes"))])
    assert sum(torch.tensor(replies[0].log_probs).exp()) > 0.5  # nearly all of it is on " Yes"
    assert small_writer.tells_apart(["horror", "romance"])
    assert not small_writer.tells_apart(["very sad", "very glad"])
    with pytest.raises(InputError, match="takes 8192"):
        next(small_writer.write([Prompt("Go", max_tokens=8192)]))


def test_after_kill_9_a_real_run_ends_as_an_uninterrupted_one(small_writer, small_judge, task_file):
    options = {"writer": small_writer, "judge": small_judge, "evaluations": 14, "batch": 4}
    arguments = [f"--{name}={getattr(value, 'name', value)}" for name, value in options.items()]
    with subprocess.Popen([sys.executable, "-m", "popl", "explore", task_file, *arguments]) as child:
        while child.poll() is None and not (qd.is_run_file("moods.run") and qd.open_run("moods.run").evaluations):
            time.sleep(0.02)
        child.kill()
    assert 0 < qd.open_run("moods.run").evaluations < 14
    resumed = qd.explore(task_file, "moods.run", **options)
    assert resumed == qd.explore(task_file, **options)
    assert len(resumed.elites) > 1


def test_a_prompt_beyond_the_context_length_is_refused_alone(small_writer):
    (replies,) = small_writer.write([Prompt("", "word " * 9000, max_tokens=2), Prompt("", "1, 2, 3,", max_tokens=2)])
    assert "takes 8192" in replies[0].refusal
    assert (replies[1].refusal, replies[1].new_tokens) == ("", 2)


def test_a_real_model_writes_programs_that_repeat_the_signature(small_writer):
    seeds = [f"def priority(item, free, capacity=100):\n    return {body}" for body in ("0", "item - free", "free / 2")]
    axes = [qd.Axis(name="length", judge=len)]
    task = qd.Task(write="a function", evaluator=len, format="python", axes=axes, seeds=seeds, max_tokens=32)
    elites = qd.explore(task, writer=small_writer, evaluations=6, batch=6).elites
    assert any(elite.text.startswith(seeds[0].partition("\n")[0]) for elite in elites)
    assert not any("```" in elite.text for elite in elites)
