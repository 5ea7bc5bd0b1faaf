"""`popl serve` in its own process, with real clients."""

import asyncio
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import aiohttp
import cohere
import numpy as np
import pytest
from typer.testing import CliRunner

import popl
from popl.cli import app

API_KEY = "test-key-8f3a"
POLICY = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def server(model_files, tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    command = [sys.executable, "-m", "popl", "serve", model_files.people_path, "--port", "0", "--by", "fair"]
    environment = os.environ | {"POPL_API_KEY": API_KEY, "POPL_CACHE_DIR": str(directory / "cache")}
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            first_line = process.stdout.readline()
            assert first_line.startswith("Serving on http://127.0.0.1:"), (directory / "log").read_text()
            yield SimpleNamespace(url=first_line.split()[-1])
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert API_KEY not in (directory / "log").read_text()
    assert not (directory / "cache").exists()


def fetch_rewards(url, queries, prompts):
    """Like OpenRLHF: one concurrent aiohttp session for each sample, with the key in the URL."""

    async def fetch_reward(query, prompt):
        payload = {"query": [query], "prompts": [prompt], "labels": [""]}
        address = url.replace("//", f"//popl:{API_KEY}@") + "/get_reward"
        async with (
            aiohttp.ClientSession(raise_for_status=True) as session,
            session.post(address, json=payload) as reply,
        ):
            return (await reply.json())["rewards"][0]

    async def gather_rewards():
        return await asyncio.gather(*map(fetch_reward, queries, prompts, strict=True))

    return asyncio.run(gather_rewards())


def test_cohere_v1_and_v2_clients_get_scores_and_errors(server, model_files):
    people, replies, prompt = model_files.people, model_files.replies, model_files.prompt
    client = cohere.Client(API_KEY, base_url=server.url)
    results = client.rerank(query=prompt, documents=[{"text": reply} for reply in replies], top_n=2).results
    scores = people.crowd.score(replies, "fair", prompts=prompt)
    assert [result.document.text for result in results] == [replies[index] for index in (-scores).argsort()[:2]]
    assert [result.relevance_score for result in results] == pytest.approx(sorted(scores)[:0:-1], abs=1e-3)
    client = cohere.ClientV2(API_KEY, base_url=server.url)
    best = [client.rerank(model=f"user:user{user}", query=prompt, documents=replies).results[0] for user in (0, 1)]
    assert [result.index for result in best] == [0, 1]
    with pytest.raises(cohere.NotFoundError, match="There is no reward 'rerank-v4'"):
        client.rerank(model="rerank-v4", query=prompt, documents=replies)
    with pytest.raises(cohere.UnauthorizedError):
        cohere.Client("wrong", base_url=server.url).rerank(query=prompt, documents=replies)


def test_concurrent_samples_are_batched_and_score_as_they_do_alone(server, model_files, send_request):
    def get_batch_count():
        return send_request(f"{server.url}/health", Authorization=f"Bearer {API_KEY}").body["batch_count"]

    prompts = [f"How do I learn about topic {index % 5}?" for index in range(64)]
    replies = [model_files.replies[index % 3] + " Really." * (index // 3) for index in range(64)]
    initial_count = get_batch_count()
    rewards = fetch_rewards(server.url, [*map(str.__add__, prompts, replies, strict=True)], prompts)
    assert get_batch_count() - initial_count <= 32
    crowd = model_files.people.crowd
    expected = [crowd.score([reply], "fair", prompts=prompt)[0] for reply, prompt in zip(replies, prompts, strict=True)]
    assert rewards == pytest.approx(expected, abs=1e-3)


def test_grpo_trains_through_the_server(server, model_files, tmp_path):
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, set_seed
    from trl import GRPOConfig, GRPOTrainer

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(POLICY)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    policy = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **sizes))
    initial_weights = policy.lm_head.weight.detach().clone()

    def fetch_remote_rewards(prompts, completions, completion_ids, **columns):
        rendered = tokenizer.apply_chat_template(prompts, tokenize=False, add_generation_prompt=True)
        queries = [prompt + tokenizer.decode(ids) for prompt, ids in zip(rendered, completion_ids, strict=True)]
        rewards = fetch_rewards(server.url, queries, rendered)
        replies = [completion[0]["content"] for completion in completions]
        expected = model_files.people.crowd.score(replies, "fair", prompts=prompts)
        assert rewards == pytest.approx(expected.tolist(), abs=1e-3)
        return rewards

    prompt = [{"role": "system", "content": "Be kind."}, {"role": "user", "content": model_files.prompt}]
    options = {"per_device_train_batch_size": 4, "num_generations": 4, "max_completion_length": 6, "logging_steps": 1}
    trainer = GRPOTrainer(
        policy,
        fetch_remote_rewards,
        GRPOConfig(tmp_path, max_steps=3, save_strategy="no", report_to="none", use_cpu=True, bf16=False, **options),
        Dataset.from_dict({"prompt": [prompt] * 3}),
        processing_class=tokenizer,
    )
    trainer.train()
    steps = [step for step in trainer.state.log_history if "reward" in step]
    assert [step["reward_std"] > 0 and 0 < step["grad_norm"] < np.inf for step in steps] == [True] * 3
    assert not policy.lm_head.weight.equal(initial_weights)


@pytest.mark.parametrize(
    ("options", "api_key", "message"),
    [
        (["--host", "0.0.0.0"], None, "needs an API key"),
        ([], "", "printable ASCII"),
        (["--by", "best"], None, 'by must be "mean" or "fair"'),
        (["--precision", "int8"], None, "precision must be one of"),
    ],
)
def test_invalid_options_stop_the_command(model_files, options, api_key, message):
    arguments = ["serve", str(model_files.crowd_path), "--port", "0", *options]
    error = CliRunner().invoke(app, arguments, env={"POPL_API_KEY": api_key}).exception
    assert isinstance(error, popl.InputError)
    assert message in str(error)


@pytest.mark.parametrize(
    ("path", "message"), [("policies/version_1.popl", "holds policies"), ("population/version_1_table.popl", "texts")]
)
def test_a_model_without_texts_is_refused(request, path, message):
    error = CliRunner().invoke(app, ["serve", str(request.config.rootpath / "tests" / path), "--port", "0"]).exception
    assert isinstance(error, popl.InputError)
    assert message in str(error)


def test_the_server_imports_no_torch():
    code = "import sys, popl.server; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
