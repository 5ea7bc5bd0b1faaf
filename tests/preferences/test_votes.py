import numpy as np
import polars as pl
import pytest

from popl import InputError, fit, read_preferences
from popl.features.text import resolve_encoder
from popl.preferences import summarize_preferences

VOTES = ["x>none", "none>y", "y>none"]


@pytest.mark.parametrize(
    "content",
    [
        "annotator,item,approved\na,x,1\na,y,0\nb,y,1\nb,x,pass\nb,z,\n",
        "Rater;Item;Vote\na;x;Yes\na;y;no.\nb;y;TRUE\nb;x;Not sure\nb;z;\n",
        "user_id,item,vote\na,x,+1\na,y,-1\nb,y,1.0\nb,x,0\nb,z,\n",
        "Name,Town\n,\nParticipant ID,Thought ID,Vote\na,x,Agree\na,y,Disagree\nb,y,Agree\nb,x,Pass\nb,z,\n",
        "user_id,prompt,completion,label\na,Hi,x,true\na,Hi,y,false\nb,Hi,y,true\nb,Hi,x,skip\nb,Hi,z,\n",
    ],
)
def test_vote_encodings_give_the_same_votes(write_file, format_pairs, list_annotators, content):
    prefs = read_preferences(write_file(content))
    assert (format_pairs(prefs), list_annotators(prefs), prefs.passes.tolist()) == (VOTES, ["a", "a", "b"], [[1, 0]])
    assert prefs.reading.left_out == {"rows with no answer": 1, "votes to pass": 1}
    assert summarize_preferences(prefs)["outside_option"] == {"offered": 3, "chosen": 1}


def test_unpaired_conversations_are_votes(format_pairs):
    prompt = [{"role": "user", "content": "Hi"}]
    rows = [
        {"prompt": prompt, "completion": [{"role": "assistant", "content": text}], "label": text == "x"}
        for text in "xyx"
    ]
    prefs = read_preferences(rows)
    assert (format_pairs(prefs), prefs.items.prompts.to_list()) == (["x>none", "none>y", "x>none"], [prompt] * 2)


def test_votes_without_ids_use_attribute_rows_as_items():
    prefs = read_preferences({"annotator": list("aabb"), "price": [1, 2, 2, 3], "approved": [1, 0, 1, 0]})
    assert (prefs.items.attributes["price"].to_list(), prefs.chosen.tolist()) == ([1, 2, 3], [0, -1, 1, -1])


def test_numeric_grade_is_an_invalid_vote():
    with pytest.raises(InputError, match=r"approved is '4'.*code="):
        read_preferences({"item": ["x", "y"], "approved": [1, 4]})


COMMENTS = "comment-id,agrees,moderated,comment-body\n1,9,0,y\n0,9,1,x\n2,9,-1,rude\n"
WIDE_VOTES = "participant,group-id,n-votes,0,1,2\n5,0,3,1,-1,1\n6,1,2,0,1,\n"
LONG_VOTES = "timestamp,comment-id,voter-id,vote\n20,0,5,1\n10,0,5,-1\n11,1,5,-1\n12,2,5,1\n13,0,6,0\n14,1,6,1\n"


@pytest.mark.parametrize(("name", "content"), [("participants-votes.csv", WIDE_VOTES), ("2020-votes.csv", LONG_VOTES)])
def test_wide_and_long_polis_exports_give_the_same_votes(write_file, format_pairs, list_annotators, name, content):
    write_file(COMMENTS, "comments.csv")
    prefs = read_preferences(write_file(content, name).parent)
    assert format_pairs(prefs) == VOTES
    assert list_annotators(prefs) == ["5", "5", "6"]
    assert len(prefs.items) == 2
    assert len(prefs.passes) == 1
    assert prefs.reading.left_out["votes on statements that the moderator rejected"] == 1
    assert prefs.reading.left_out.get("votes that the person cast again later") == (
        1 if content is LONG_VOTES else None
    )


def test_comparisons_and_votes_are_concatenated(write_file, format_pairs, list_annotators):
    pairs_csv, votes_csv = "annotator,chosen,rejected\nb,y,z\n", "annotator,item,approved\na,x,1\nb,y,0\n"
    mixed_csv = "annotator,chosen,rejected,item,approved\na,,,x,1\nb,y,z,,\nb,,,y,0\n"
    prefs = read_preferences([write_file(pairs_csv), pl.read_csv(votes_csv.encode())])
    assert format_pairs(prefs) == ["y>z", "x>none", "none>y"]
    assert list_annotators(prefs) == ["b", "a", "b"]
    assert len(prefs.items) == 3
    prefs = read_preferences(write_file(mixed_csv), {"item": list("zyx")})
    assert (format_pairs(prefs), list_annotators(prefs)) == (["x>none", "y>z", "none>y"], ["a", "b", "b"])


def test_concatenation_keeps_tasks_distinct_and_requires_equal_schemas():
    survey = [{"id": 1, "task": 1, "price": price, "choice": price == 1} for price in (1, 2)]
    assert read_preferences([survey, survey]).to_choices().answer_counts.tolist() == [2]
    with pytest.raises(InputError, match="in different ways"):
        read_preferences([survey, [{"chosen": "x", "rejected": "y"}]])


LONG_HEADER = "id,task,alt,price,size,choice\n"


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (LONG_HEADER + "1,1,1,5,1,1\n1,1,2,6,2,0\n1,1,3,,,0\n1,2,1,7,1,0\n1,2,2,5,2,0\n1,2,3,,,1\n", {}),
        (LONG_HEADER + "1,1,1,5,1,1\n1,1,2,6,2,0\n1,1,3,0,0,0\n1,2,1,7,1,0\n1,2,2,5,2,0\n1,2,3,0,0,1\n", {}),
        (LONG_HEADER + "1,1,A,5,1,1\n1,1,B,6,2,0\n1,1,None,0,NA,0\n1,2,A,7,1,0\n1,2,B,5,2,0\n1,2,None,0,NA,1\n", {}),
        (LONG_HEADER + "1,1,1,5,1,1\n1,1,2,6,2,1\n1,2,1,7,1,none\n1,2,2,5,2,none\n", {}),
        (LONG_HEADER + "1,1,1,5,1,1\n1,1,2,6,2,0\n1,2,1,7,1,0\n1,2,2,5,2,0\n", {"code": "0:none"}),
        (
            "id,task,price,size,none,choice\n1,1,5,1,0,1\n1,1,6,2,0,0\n1,1,0,0,1,0\n1,2,7,1,0,0\n1,2,5,2,0,0\n1,2,0,0,1,1\n",
            {},
        ),
        ("id,price_1,size_1,price_2,size_2,choice\n1,5,1,6,2,1\n1,7,1,5,2,None of these\n", {}),
        ("id,price_1,size_1,price_2,size_2,choice\n1,5,1,6,2,1\n1,7,1,5,2,3\n", {"code": "3:none"}),
        ("id,price_1,size_1,price_2,size_2,price_3,size_3,choice\n1,5,1,6,2,0,0,1\n1,7,1,5,2,0,0,3\n", {}),
    ],
)
def test_none_encodings_become_the_outside_option(write_file, content, columns):
    prefs = read_preferences(write_file(content), columns=columns)
    prices = [*prefs.items.attributes["price"], None]
    price_pairs = [(prices[first], prices[second]) for first, second in zip(prefs.chosen, prefs.rejected, strict=True)]
    assert (price_pairs, prefs.reading.left_out) == ([(5, 6), (5, None), (None, 7), (None, 5)], {})


def test_all_zero_dummy_row_is_an_item():
    dummies = [(0, 0), (1, 0), (0, 1)]
    rows = [
        {"task": task, "b": b, "c": c, "choice": position == task}
        for task in range(3)
        for position, (b, c) in enumerate(dummies)
    ]
    assert not read_preferences(rows).with_outside.any()


@pytest.mark.parametrize(
    ("vote_counts", "is_requested", "expected"),
    [((40, 40, 8), False, False), ((40, 40, 0), False, True), ((8, 8, 8), False, True), ((40, 40, 40), True, True)],
)
def test_texts_are_encoded_only_if_votes_are_few_or_on_request(monkeypatch, vote_counts, is_requested, expected):
    def encode_texts(texts):
        return np.array([[len(text), text.count("a")] for text in texts], float)

    monkeypatch.setattr("popl.features.text.resolve_encoder", lambda _: resolve_encoder(encode_texts))
    items = {"item": list("xyz"), "text": ["a cat", "a banana", "dogs"]}
    votes = [
        {"annotator": person, "item": item, "approved": (person + len(text)) % 3 > 0}
        for item, text, count in zip(*items.values(), vote_counts, strict=True)
        for person in range(count)
    ]
    model = fit(read_preferences(votes, items), "bradley-terry", encoder=encode_texts if is_requested else None)
    assert (model.recipe.encoder is not None, model.score(items).shape) == (expected, (3,))
