"""Columns and codes that affect how answers are interpreted: availability, weights, scores and status."""

import numpy as np
import polars as pl
import pyreadstat
import pytest

from popl import InputError, read_preferences
from popl.preferences import read_items, summarize_preferences


def make_survey(alternative_count=2):
    """Return a long survey of 6 respondents with 4 tasks each."""
    row = np.arange(24 * alternative_count)
    task, rng = row // alternative_count, np.random.default_rng(0)
    columns = {"id": task // 4, "task": task % 4, "alt": row % alternative_count + 1}
    columns["choice"] = 1 * (row % alternative_count == rng.integers(alternative_count, size=24)[task])
    return pl.DataFrame(columns | {"price": rng.integers(10, 20, len(row)), "brand": rng.choice(["p", "q"], len(row))})


def list_comparisons(prefs):
    attributes = prefs.items.attributes
    return list(zip(prefs.annotator, attributes[prefs.chosen].rows(), attributes[prefs.rejected].rows(), strict=True))


@pytest.mark.parametrize("name", ["avail", "AV", "is_available", "offered"])
def test_unavailable_alternatives_are_dropped_and_counted(name):
    is_offered = (pl.col("choice") == 1) | (pl.col("alt") != 3)
    prefs = read_preferences(make_survey(3).with_columns(is_offered.cast(int).alias(name)))
    assert list_comparisons(prefs) == list_comparisons(read_preferences(offered := make_survey(3).filter(is_offered)))
    assert prefs.reading.left_out == {"alternatives that were not offered": 72 - len(offered)}


def test_availability_is_an_attribute_if_false_for_chosen_items():
    prefs = read_preferences(make_survey().with_columns(availability=pl.col("price") % 2))
    assert "availability" in prefs.items.attributes


@pytest.mark.parametrize("name", ["weight_final", "FinalWeight", "pweight", "wt_w2", "WGT", "rake.weights"])
def test_survey_weight_synonyms_apply_in_every_layout(name):
    weights = {"respondent": [1, 1, 2, 2], name: [1, 1, 3, 3]}
    for columns in (
        {"task": [1] * 4, "item": list("xyxy"), "choice": [1, 0, 0, 1]},
        {"price_1": [1, 2, 3, 4], "price_2": [5] * 4, "choice": [1, 2, 1, 2]},
        {"chosen": list("xyxy"), "rejected": list("yzyz")},
        {"item": list("xyxy"), "approved": [1, 0, 0, 1]},
        {"ranking": ["x > y"] * 4},
    ):
        prefs = read_preferences(weights | columns)
        assert (prefs.weighs_people, sorted(set(prefs.weight))) == (True, [0.5, 1.5])


@pytest.mark.parametrize("cell", [None, "n/a", "7"])
def test_invalid_survey_weight_raises_input_error(cell):
    survey = make_survey().with_columns(weight_final=(pl.col("id") + 1).cast(str))
    survey[3, "weight_final"] = cell
    with pytest.raises(InputError, match=r"row 3 .*weight_final"):
        read_preferences(survey)


@pytest.mark.parametrize("column", [(pl.col("id") + 60).alias("body_weight"), pl.col("price").alias("net_weight")])
def test_mass_columns_are_not_survey_weights(column):
    assert not read_preferences(make_survey().with_columns(column)).weighs_people


@pytest.mark.parametrize("alternative_count", [2, 3])
@pytest.mark.parametrize("dropped", [["task"], ["task", "alt"], ["task", "alt", "id"]])
@pytest.mark.parametrize("name", ["choice", "chose_plan", "is_chosen"])
def test_tasks_are_inferred_from_consecutive_rows(alternative_count, dropped, name):
    prefs = read_preferences(make_survey(alternative_count).drop(dropped).rename({"choice": name}))
    expected = list_comparisons(read_preferences(make_survey(alternative_count)))
    assert [entry[1:] for entry in list_comparisons(prefs)] == [entry[1:] for entry in expected]
    assert (summarize_preferences(prefs)["choices"], prefs.people) == (24, 0 if "id" in dropped else 6)


def test_tasks_are_inferred_from_a_column_of_any_name():
    survey = make_survey().sort("alt", "id", "task")
    assert list_comparisons(read_preferences(survey.rename({"task": "card"}))) == list_comparisons(
        read_preferences(survey)
    )


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_stata_and_spss_files_read_as_their_labels(tmp_path, write):
    path = tmp_path / f"survey.{write.__name__[-3:]}"
    labels = {"brand": {1: "p", 2: "q"}, "choice": {0: "Not chosen", 1: "Chosen"}}
    write(
        make_survey().with_columns(pl.col("brand").replace_strict({"p": 1, "q": 2})), path, variable_value_labels=labels
    )
    assert list_comparisons(read_preferences(path)) == list_comparisons(read_preferences(make_survey()))
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="not a valid"):
        read_preferences(path)


@pytest.mark.parametrize("names", [("score_chosen", "score_rejected"), ("chosen-rating", "rejected-rating")])
def test_equal_scores_are_ties_if_scores_decide(names):
    columns = {"chosen": list("xyz"), "rejected": list("yzx"), names[0]: [8, 5, 7]}
    assert read_preferences(columns | {names[1]: [3, 5, None]}).tie.tolist() == [False, True, False]
    assert not read_preferences(columns | {names[1]: [3, 5, 9]}).tie.any()
    assert not read_preferences(columns | {names[1]: [3, 5, 1]}, columns={"ignore": names}).tie.any()


@pytest.mark.parametrize(
    "content",
    [
        "home_team,away_team,home_score,away_score\nx,y,2,0\nx,z,9,10\ny,z,1,1\nz,y,NA,NA\n",
        "Date,Home,Away,Home Goals,Away Goals\n1,x,y,2,0\n2,x,z,0,1\n3,y,z,1,1\n4,z,y,,\n",
        "team1,team2,score1,score2\nx,y,2,0\nx,z,0,1\ny,z,1,1\nz,y,,\n",
        "White,Black,Result\nx,y,1-0\nx,z,0-1\ny,z,1/2-1/2\nz,y,\n",
        "home,away,result\nx,y,H\nx,z,A\ny,z,D\nz,y,\n",
        "home_team,away_team,home_score,away_score,country\nx,y,2,0,x\nx,z,0,1,x\ny,z,1,1,z\nz,y,,,y\n",
        "home,away,score\nx,y,2-0\nx,z,0:1\ny,z,1-1\nz,y,\n",
        "Answer1,Answer2,BetterAnswer\nx,y,1\nx,z,2\ny,z,same\nz,y,\n",
        "AnswerA,AnswerB,preferred_answer\nx,y,x\nx,z,z\ny,z,tie\nz,y,\n",
        "Thought A ID,Thought B ID,Vote\nx,y,Thought A\nx,z,Thought B\ny,z,These are similar\nz,y,\n",
    ],
)
def test_sheet_outcomes_parse_from_scores_and_labels(write_file, format_pairs, content):
    prefs = read_preferences(write_file(content))
    assert (format_pairs(prefs), prefs.reading.left_out) == (["x>y", "z>x", "y=z"], {"rows with no answer": 1})


@pytest.mark.parametrize(
    "content",
    [
        "chosen,rejected,chosen_text,rejected_text\n1,2,It is so.,It is not so.\n",
        "task,item,answer,rank\n1,A,It is so.,1\n1,B,It is not so.,2\n",
        "answer_1,answer_2,answer_3,choice\nIt is not so.,It is so.,It may be so.,2\n",
    ],
)
def test_text_columns_take_priority_over_ids(write_file, format_pairs, content):
    assert format_pairs(read_preferences(write_file(content)))[0] == "It is so.>It is not so."


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("n,ranking\n5,x>y\n2,y>x\n", [5, 2]),
        ("n,ranking\n1,x>y\n2,y>x\n", [1, 1]),
        ("x,y,z,freq\n1,2,3,4\n2,1,3,2\n", [4, 4, 4, 2, 2, 2]),
        ("winner_name,loser_name,Frequency\nx,y,3\ny,x,1\n", [3, 1]),
    ],
)
def test_count_synonyms_are_frequency_weights(write_file, content, expected):
    assert read_preferences(write_file(content)).weight.tolist() == expected


def test_status_column_marks_ties(write_file, format_pairs):
    prefs = read_preferences(write_file("chosen,rejected,status\nx,y,tie\ny,z,unchanged\n"))
    assert format_pairs(prefs) == ["x=y", "y>z"]


def test_never_chosen_item_column_is_an_alternative(write_file, format_pairs):
    content = "item_1,item_2,item_3,winner\nx,y,z,1\nx,y,w,2\n"
    assert format_pairs(read_preferences(write_file(content))) == ["x>y", "x>z", "y>x", "y>w"]


@pytest.mark.parametrize(
    "statuses", [["IP Address", "Survey Preview", "Spam", "Imported"], [0, 1, 8, 4], [16, 2, 17, 0]]
)
def test_qualtrics_test_responses_are_dropped_in_any_layout(list_annotators, statuses):
    columns = {"ResponseId": ["R_1", "R_2", "R_3", "R_4"], "Status": statuses, "ranking": ["x > y"] * 4}
    prefs = read_preferences(columns)
    assert (list_annotators(prefs), prefs.reading.left_out) == (["R_1", "R_4"], {"preview, test or spam responses": 2})
    assert read_preferences(columns, columns={"ignore": "Status"}).people == 4


def test_non_qualtrics_status_column_drops_no_rows():
    columns = {"response_id": [1, 2], "status": [1, 2], "chosen": ["x"] * 2, "rejected": ["y"] * 2}
    assert len(read_preferences(columns)) == 2


def test_zero_vote_requires_a_code_if_no_is_coded():
    with pytest.raises(InputError, match="code=0:pass"):
        read_preferences({"item": list("xyz"), "vote": [1, 2, 0]}, columns={"code": {1: "yes", 2: "no"}})


def test_polis_database_votes_use_explicit_codes(write_file, format_pairs, list_annotators):
    write_file("tid,pid,txt,mod,is_meta\n0,1,x,1,false\n1,1,y,1,false\n2,1,I live here,1,true\n", "comments.csv")
    path = write_file("pid,tid,vote,created\n1,0,-1,9\n1,0,1,5\n1,1,1,6\n2,1,0,7\n2,2,-1,8\n", "votes.csv")
    prefs = read_preferences(path, columns={"code": {-1: "agree", 1: "disagree"}})
    assert (format_pairs(prefs), list_annotators(prefs)) == (["x>none", "none>y"], ["1", "1"])
    assert (len(prefs.passes), len(prefs.items)) == (1, 2)


def test_excluded_unmoderated_and_meta_statements_are_dropped(write_file, format_pairs):
    rows = "0,2,0,1,False,x\n1,1,1,0,False,y\n2,1,0,0,False,unseen\n3,1,1,1,True,meta\n4,2,0,1,False,z\n"
    comments = write_file("comment-id,agrees,disagrees,moderated,is-meta,comment-body\n" + rows, "comments.csv")
    path = write_file("participant,n-votes,0,1,2,3,4\n5,5,1,-1,1,1,1\n6,4,1,1,,-1,1\n", "participants-votes.csv")
    prefs = read_preferences(path, columns={"exclude": 4})
    assert (format_pairs(prefs), prefs.items.texts.to_list()) == (["x>none", "none>y", "x>none", "y>none"], ["x", "y"])
    assert prefs.reading.left_out == {
        "votes on statements that were excluded": 2,
        "votes on statements that were never shown": 1,
        "votes on meta statements": 2,
    }
    assert read_items(comments, conventions=prefs.reading.conventions).texts.to_list() == ["x", "y"]
    assert len(read_items(comments, columns={"ignore": ["moderated", "is-meta"]})) == 5
    with pytest.raises(InputError, match="no item '9' to exclude"):
        read_preferences(path, columns={"exclude": 9})
