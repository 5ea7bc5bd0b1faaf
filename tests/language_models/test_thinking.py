"""Servers of reasoning models, each mocked according to its documentation or error messages."""

import pytest

from popl import InputError, qd

REASONING = "Okay, the user wants something.\n\nLet me see"


def create_response(content, finish="stop", **message):
    return 200, {"choices": [{"message": {"content": content, **message}, "finish_reason": finish}]}


def create_error(message, status=400, **more):
    return status, {"error": {"message": message, **more}}


def get_token_limit(body):
    return body.get("max_tokens") or body["max_completion_tokens"]


def respond_as_vllm(body):
    if body.get("reasoning_effort"):
        return create_error("Input should be 'low', 'medium' or 'high'")
    return body.get("chat_template_kwargs", {}).get("enable_thinking", True) and create_response(
        f"<think>\n{REASONING}", "length"
    )


def respond_without_opening_tag(body):
    return body.get("chat_template_kwargs", {}).get("enable_thinking", True) and create_response(REASONING, "length")


def respond_as_ollama(body):
    return body.get("reasoning_effort") != "none" and create_response("", "length", reasoning=REASONING)


def respond_as_gateway(body):
    if "max_tokens" in body:
        return create_error("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if "temperature" in body and body["temperature"] != 1:
        return create_error("Unsupported value: 'temperature' does not support 0.8 with this model.")
    if body.get("reasoning_effort") == "none" or "chat_template_kwargs" in body:
        return create_error("Unsupported value")
    out_of_tokens = "Could not finish the message because max_tokens or model output limit was reached."
    return body.get("reasoning_effort") != "minimal" and create_error(out_of_tokens)


@pytest.mark.parametrize(
    "server", [respond_as_vllm, respond_without_opening_tag, respond_as_ollama, respond_as_gateway]
)
def test_thinking_is_turned_off_and_the_run_is_that_of_a_plain_model(run_search, mock_server, server):
    expected = run_search(model=qd.server_model("mock", mock_server.url), evaluations=16)
    mock_server.override = lambda index, path, body: server(body)
    assert run_search(model=qd.server_model("mock", mock_server.url), evaluations=16) == expected


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_mandatory_reasoning_gets_extra_tokens_and_is_removed_from_texts(run_search, mock_server, caplog, opening):
    def respond_with_reasoning(index, path, body):
        if get_token_limit(body) < 1000:
            return create_response(opening + REASONING, "length")
        answer = mock_server.RequestHandlerClass.create_completion(None, body | {"logprobs": False})
        return create_response(f"{opening}{REASONING} 3.</think>\n\n{answer['choices'][0]['message']['content']}")

    mock_server.override = respond_with_reasoning
    run = run_search(model=qd.server_model("mock", mock_server.url), evaluations=16)
    assert "Reasoning cannot be disabled" in caplog.text
    assert run.coverage >= 0.5
    assert not any("Okay" in text.text for text in run.texts)


def test_a_refusal_and_a_403_report_the_servers_reason_without_the_key(run_search, mock_server, monkeypatch, caplog):
    monkeypatch.setenv("MY_KEY", "made-up-key")
    mock_server.override = lambda index, path, body: (
        "seed" in body and create_response(None, refusal="I cannot write diaries.")
    )
    assert run_search(model=qd.server_model("mock", mock_server.url)).rejections == {"refused": 40}
    assert "Most texts were rejected (refused: 40). The last error was: I cannot write diaries" in caplog.text
    mock_server.override = lambda *_: create_error("made-up-key is not served in this region", 403)
    with pytest.raises(InputError, match=r"answered 403: \*\*\* is not served in this region"):
        run_search(model=qd.server_model("mock", mock_server.url, key_variable="MY_KEY"))


def test_request_fields_reach_every_request_and_override_the_defaults(run_popl, mock_server, task_file):
    fields = "--request-field", "top_p=0.5", "--request-field", "effort=low", "--request-field", 'more={"a": [1]}'
    run_popl("explore", task_file, "--server", mock_server.url, "--evaluations", 4, *fields)
    assert all((body["top_p"], body["effort"], body["more"]) == (0.5, "low", {"a": [1]}) for body in mock_server.bodies)
    with pytest.raises(InputError, match="not valid JSON"):
        run_popl("explore", task_file, "--server", mock_server.url, "--request-field", "more={a: 1}")
