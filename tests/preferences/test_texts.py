import json

import pandas as pd
import pytest

from popl import InputError, read_preferences


def make_user_message(content):
    return {"role": "user", "content": content}


def make_reply(content):
    return {"role": "assistant", "content": content}


def list_exchanges(prefs):
    items = prefs.items
    prompts = [None] * len(items) if items.prompts is None else items.prompts.to_list()
    return [
        (prompts[row], items.texts[int(row)]) for pair in zip(prefs.chosen, prefs.rejected, strict=True) for row in pair
    ]


HISTORY = [make_user_message("Hi"), make_reply("Hello"), make_user_message("Sky?")]
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Sky?\n\nAssistant:"
SHAREGPT_HISTORY = [
    {"from": "human" if message["role"] == "user" else "gpt", "value": message["content"]} for message in HISTORY
]
BLUE, RED = make_reply("Blue"), make_reply("Red")
CONVERSATIONS = [
    ("trl", {"prompt": HISTORY, "chosen": [BLUE], "rejected": [RED]}),
    ("trl", {"prompt": HISTORY, "chosen": "Blue", "rejected": RED}),
    ("trl", {"chosen": [*HISTORY, BLUE], "rejected": [*HISTORY, RED]}),
    ("trl", {"prompt": HISTORY, "chosen": [*HISTORY, BLUE], "rejected": [*HISTORY, RED]}),
    ("trl", {"prompt": "Sky?", "chosen": [*HISTORY, BLUE], "rejected": [*HISTORY, RED]}),
    ("trl", {"prompt": HISTORY[:1], "chosen": [*HISTORY[1:], BLUE], "rejected": [*HISTORY[1:], RED]}),
    ("trl", {"conversations": SHAREGPT_HISTORY, "chosen": {"from": "gpt", "value": "Blue"}, "rejected": RED}),
    ("trl", {"prompt": TRANSCRIPT, "chosen": " Blue", "rejected": " Red"}),
    ("hh-rlhf", {"chosen": TRANSCRIPT + " Blue", "rejected": TRANSCRIPT + " Red", "objective": "helpful"}),
    ("openai-dpo", {"input": {"messages": HISTORY}, "preferred_output": [BLUE], "non_preferred_output": [RED]}),
    ("openai-dpo", {"input": HISTORY, "preferred_output": [BLUE], "non_preferred_output": [RED]}),
    (
        "arena",
        {
            "conversation_a": [*HISTORY, make_reply([{"type": "text", "text": "Red"}])],
            "conversation_b": [*HISTORY, make_reply([{"type": "text", "text": "Blue"}])],
            "winner": "model_b",
        },
    ),
]


@pytest.mark.parametrize(("layout", "row"), CONVERSATIONS)
def test_every_chat_layout_gives_the_same_conversation(write_file, layout, row):
    for source in [row], write_file([row]), write_file(pd.DataFrame([row]).to_csv(index=False)):
        prefs = read_preferences(source)
        assert list_exchanges(prefs) == [(HISTORY, "Blue"), (HISTORY, "Red")]
        assert (prefs.reading.layout, prefs.people) == (layout, 0)


def test_conversations_round_trip_through_parquet_and_pandas(tmp_path):
    pd.DataFrame([CONVERSATIONS[2][1]]).to_parquet(tmp_path / "a.parquet")
    for source in tmp_path / "a.parquet", pd.read_parquet(tmp_path / "a.parquet"):
        assert list_exchanges(read_preferences(source)) == [(HISTORY, "Blue"), (HISTORY, "Red")]


@pytest.mark.parametrize(
    ("row", "prompt", "texts"),
    [
        ({"prompt": "The sky is", "chosen": " blue.", "rejected": " black."}, "The sky is", [" blue.", " black."]),
        ({"chosen": "The sky is blue.", "rejected": "The sky is black."}, "The sky is", [" blue.", " black."]),
        ({"chosen": "The sky is blue", "rejected": "The sky is blue today."}, "The sky is", [" blue", " blue today."]),
        ({"prompt": "Sky?", "chosen": "Sky? Blue", "rejected": "Sky? Red"}, "Sky?", [" Blue", " Red"]),
        ({"prompt": "A", "chosen": "Apple", "rejected": "Ant"}, "A", ["Apple", "Ant"]),
        ({"prompt": "Sum?", "chosen": 4, "rejected": "n/a"}, "Sum?", ["4", "n/a"]),
        (
            {"chosen": "Tax the rich more.", "rejected": "Tax them less."},
            None,
            ["Tax the rich more.", "Tax them less."],
        ),
        (
            {"system": "Be brief", "question": "Sky?", "chosen": "It is blue.", "rejected": "It is red."},
            [{"role": "system", "content": "Be brief"}, make_user_message("Sky?")],
            ["It is blue.", "It is red."],
        ),
    ],
)
def test_string_pairs_split_into_prompt_and_replies(row, prompt, texts):
    assert list_exchanges(read_preferences([row])) == [(prompt, text) for text in texts]


def test_layout_overrides_inference_of_names_or_texts():
    titles = [{"chosen": "The Third Man", "rejected": "Up"}]
    sentences = [{"chosen": "I do like tea.", "rejected": "I do not."}]
    assert read_preferences(titles).items.are_bare_names
    assert read_preferences(titles, layout="texts").items.texts.to_list() == ["The Third Man", "Up"]
    assert read_preferences(sentences, layout="names").items.are_bare_names
    assert read_preferences(sentences, layout="texts").items.prompts is None


def test_unique_phrases_are_texts():
    rows = [{"chosen": f"good {number}", "rejected": f"bad {number}"} for number in range(30)]
    assert read_preferences(rows).items.texts is not None


def test_single_transcript_like_reply_is_not_parsed():
    rows = [{"prompt": "Write", "chosen": text, "rejected": "No"} for text in (TRANSCRIPT + " Blue", "One", "Two")]
    assert list_exchanges(read_preferences(rows))[0] == ("Write", TRANSCRIPT + " Blue")


def test_empty_and_diverging_transcripts_are_retained_and_reported():
    diverging_transcript = "\n\nHuman: Hi\n\nAssistant: Go away"
    rows = [
        {"chosen": TRANSCRIPT + " Blue", "rejected": TRANSCRIPT, "objective": "helpful"},
        {"chosen": TRANSCRIPT + " Blue", "rejected": diverging_transcript, "objective": "harmless"},
    ]
    prefs = read_preferences(rows, columns={"group": "objective"})
    assert list_exchanges(prefs) == [(HISTORY, "Blue"), (HISTORY, ""), (HISTORY, "Blue"), (HISTORY[:1], "Go away")]
    assert (len(prefs.items), prefs.group.to_list()) == (3, ["helpful", "harmless"])
    assert "empty text" in prefs.reading.warnings[0]
    assert "differ before the last reply" in prefs.reading.notes[0]


def test_comparison_prompts_apply_to_items_table_texts():
    rows = [{"prompt": prompt, "chosen": "a", "rejected": "b"} for prompt in "pqp"]
    prefs = read_preferences(rows, {"item": ["b", "a"], "text": ["B", "A"]})
    assert list_exchanges(prefs) == [(prompt, text) for prompt in "pqp" for text in "AB"]
    assert prefs.items.ids.to_list()[:2] == ["b", "a"]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (None, "is empty"),
        ([make_user_message("Hi")], "does not end with a message from the assistant"),
        ([], "does not end with"),
        ([1, 2], "is not a message"),
        ([make_reply(None)], "with no content"),
        ("[{'role': 'user', 'content': 'a'}\n {'role': 'assistant'", "not valid JSON or Python"),
    ],
)
def test_invalid_conversation_error_names_line(write_file, chosen, message):
    valid_record = {
        "chosen": [make_user_message("Hi"), make_reply("Yes")],
        "rejected": [make_user_message("Hi"), make_reply("No")],
    }
    with pytest.raises(InputError, match=f"line 2: chosen .*{message}"):
        read_preferences(write_file([valid_record, valid_record | {"chosen": chosen}]))


@pytest.mark.parametrize("serialize", [list, json.dumps, repr])
def test_unpaired_surrogate_in_conversation_is_replaced(serialize):
    replies = {"chosen": "Yes \U0001f600 \ud83d", "rejected": "No"}
    record = {name: serialize([*HISTORY, make_reply(text)]) for name, text in replies.items()}
    assert read_preferences([record]).items.list_labels() == ["Yes \U0001f600 ?", "No"]


@pytest.mark.parametrize("role", ["assistant", "gpt", "model"])
def test_reply_with_tool_calls_accepts_role_synonyms(role):
    reply = {"role": role, "content": None, "tool_calls": [{"name": "search"}]}
    prefs = read_preferences(
        [{"chosen": [make_user_message("Hi"), reply], "rejected": [make_user_message("Hi"), make_reply("Hello")]}]
    )
    assert prefs.items.list_labels() == ['[{"name": "search"}]', "Hello"]
