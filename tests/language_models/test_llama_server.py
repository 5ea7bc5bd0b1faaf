"""Against a real llama-server, which serves the small writer's own weights."""

import json

import pytest

from popl import qd
from popl.language_models import Question


def test_log_probabilities_agree_with_transformers(llama_server_url, small_writer):
    text, labels = "Is snow hot? Answer yes or no.", ("no", "yes")
    model, tokenizer = qd.local_model(small_writer.name, exact=True)._loaded
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, return_tensors="pt"
    )
    log_probs = model(**prompt).logits[0, -1].float().log_softmax(0)
    expected = [log_probs[tokens].logsumexp(0).item() for tokens in small_writer._find_first_tokens(labels)]
    replies = next(qd.server_model(None, llama_server_url).weigh([Question(text, labels)]))
    assert replies[0].log_probs == pytest.approx(expected, abs=0.4)


def test_a_complete_run(llama_server_url, run_popl, task_file, caplog):
    task_file.write_text(
        task_file.read_text().replace('"sad", "glad"', '"negative", "positive"').replace("= 24", "= 32")
    )
    output = json.loads(run_popl("explore", task_file, "--server", llama_server_url, "--evaluations", 12, "--json"))
    assert "ratings" not in caplog.text
    assert output["evaluations"] == 12
    assert output["elites"], output["rejected"]
    assert all(0 < elite["quality"] < 1 for elite in output["elites"])
