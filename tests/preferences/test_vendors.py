"""Simulated rows in the export formats of survey and annotation tools."""

import json

import polars as pl
import pytest

from popl import InputError, read_preferences
from popl.preferences import read_items, summarize_preferences


def list_attribute_pairs(prefs):
    rows = [*prefs.items.attributes.rows(), None]
    return [(rows[first], rows[second]) for first, second in zip(prefs.chosen, prefs.rejected, strict=True)]


@pytest.mark.parametrize(
    "losers",
    [["No, never.", "It's [sic] bad."], '["No, never.", "It\'s [sic] bad."]', "['No, never.'\n \"It's [sic] bad.\"]"],
)
def test_list_of_rejected_items_is_one_choice(format_pairs, losers):
    prefs = read_preferences([{"prompt": "Well?", "chosen": "Yes.", "rejected": losers}] * 2)
    assert format_pairs(prefs) == ["Yes.>No, never.", "Yes.>It's [sic] bad."] * 2
    assert prefs.to_choices().choice_starts.tolist() == [0, 2, 4]


def test_serialized_lists_of_ids_and_single_texts_are_unpacked(write_file, format_pairs):
    prefs = read_preferences(write_file('winner,losers\n1,"[2, 3]"\n2,[]\n3,[1]\n'))
    assert (format_pairs(prefs), prefs.reading.left_out) == (["1>2", "1>3", "3>1"], {"rows with no loser": 1})
    assert format_pairs(read_preferences(write_file("prompt,chosen,rejected\nHi,['Hello'],['Go']\n"))) == ["Hello>Go"]


def test_list_valued_replies_remain_texts(format_pairs):
    row = {"prompt": "Two primes, as JSON", "chosen": "[2, 3]", "rejected": "[4, 6]"}
    assert format_pairs(read_preferences([row])) == ["[2, 3]>[4, 6]"]


def test_lists_of_turns_are_conversations(write_file, format_pairs):
    row = {"prompt": ["Hi", "Sky?"], "response_a": ["Yo", "Red \ud83d"], "response_b": [None, "Blue/green"]}
    frame = pl.DataFrame([{name: json.dumps(turns) for name, turns in row.items()} | {"winner": "b"}])
    prefs = read_preferences(write_file(frame.write_csv().replace("/", "\\/")))
    assert format_pairs(prefs) == ["Blue/green>Red ?"]
    assert [turn["content"] for turn in prefs.items.prompts[int(prefs.rejected[0])]] == ["Hi", "Yo", "Sky?"]
    with pytest.raises(InputError, match="1 replies to 2 prompts"):
        read_preferences([row | {"response_a": ["Yo"], "winner": "b"}])


@pytest.mark.parametrize("prompt", [17, "q-17", "17.0"])
def test_prompt_id_column_does_not_imply_texts(prompt):
    assert read_preferences(
        [{"prompt": prompt, "left": "Big Bot", "right": "Wee Bot", "winner": "left"}]
    ).items.are_bare_names


def test_all_our_ideas_export_has_texts_sessions_and_positions(write_file, format_pairs, list_annotators):
    header = "Vote ID,Session ID,Winner ID,Winner Text,Loser ID,Loser Text,Left Choice ID,Right Choice ID,Valid\n"
    rows = "1,7,4,Parks,5,Buses,4,5,TRUE\n2,8,5,Buses,6,Pools,6,5,TRUE\n3,9,6,Pools,4,Parks,6,4,FALSE\n"
    prefs = read_preferences(write_file(header + rows))
    assert format_pairs(prefs) == ["Parks>Buses", "Buses>Pools"]
    assert list_annotators(prefs) == ["7", "8"]
    assert prefs.side.tolist() == [0, 1]
    assert (prefs.items.ids.to_list(), prefs.reading.left_out) == (["4", "5", "6"], {"rows where Valid is false": 1})


PREAMBLE = "Name,Town\nTitle,Town\nParticipant Count,2\n,\n"


def test_remesh_votes_resolve_in_verbatim_map(write_file, format_pairs):
    votes = ["Thought A", "Thought B", "I disagree with both", "I\u2019m not sure"]
    rows = "".join(f"q,p,x,y,{vote}\n" for vote in votes)
    path = write_file(PREAMBLE + "Question ID,Participant ID,Thought A ID,Thought B ID,Vote\n" + rows)
    thoughts = write_file(
        PREAMBLE + "Question ID,Participant ID,Thought ID,Thought Text\nq,p,x,Less\nq,r,y,More\n", "map.csv"
    )
    prefs = read_preferences(path, thoughts)
    assert (format_pairs(prefs), prefs.items.attributes) == (["Less>More", "More>Less", "Less=More"], None)
    assert prefs.reading.left_out == {"rows with no answer": 1}


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("response_a,response_b,winner\nx,y,Answer A\nx,z,Answer B\ny,z,Both are good\n", {}),
        ("pairText1,pairText2,label\nx,y,pairText1\nx,z,pairText2\ny,z,tie\n", {}),
        ("left,right,vote\nx,y,A is much better\nx,z,B is slightly better\ny,z,About the same\n", {}),
        ("home,away,result\nx,y,1\nx,z,-1\ny,z,0\n", {"left_won": "result"}),
        ("home_team,away_team,result\nx,y,H\nx,z,A\ny,z,D\n", {"code": {"H": "home_team", "A": "right", "D": "tie"}}),
        ("response1,response2,grade\nx,y,-3\nx,z,2\ny,z,0\n", {"right_won": "grade"}),
        ("white,black,result\nx,y,1\nx,z,0\ny,z,0.5\n", {"left_won": "result"}),
        ("dish_chosen,dish_not_chosen,tie\nx,y,0\nz,x,0\ny,z,1\n", {}),
        ("text_chosen,score_chosen,text_rejected,score_rejected,tie\nx,9,y,1,0\nz,9,x,1,0\ny,5,z,5,1\n", {}),
    ],
)
def test_winner_encodings_give_the_same_comparisons(write_file, format_pairs, content, columns):
    assert format_pairs(read_preferences(write_file(content), columns=columns)) == ["x>y", "z>x", "y=z"]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("home,away,result\nx,y,1\nx,z,-1\n", {}, "left_won=result"),
        ("left,right,grade\nx,y,1\nx,z,7\n", {"left_won": "grade"}, "goes up to 7.*code=1:left"),
        ("ID,BUS_TT,CAR_TT,CHOICE\n1,5,6,1\n1,7,4,2\n", {}, "code=1:train"),
        ("ID,BUS_TT,CAR_TT,CHOICE\n1,5,6,1\n", {"code": "bus"}, "VALUE:MEANING"),
        ("task,item,best,worst\n1,x,1,1\n1,y,0,0\n", {}, "both the best and the worst"),
        ("item1,item2,item3,best,worst\nx,y,z,x,w\n", {}, "worst is 'w'"),
    ],
)
def test_ambiguous_input_error_names_option(write_file, content, columns, message):
    with pytest.raises(InputError, match=message):
        read_preferences(write_file(content), columns=columns)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("ID,CAR_TT,BUS_TT,CHOICE\n1,5,6,1\n1,7,4,2\n1,1,1,0\n", {"code": ["1:bus", "2:car"]}),
        ("id,TT1,TT2,choice\n1,6,5,choice1\n1,4,7,choice2\n", {}),
        ("id,TT_chosen,TT_not_chosen\n1,6,5\n1,7,4\n", {}),
    ],
)
def test_wide_choice_encodings_give_the_same_comparisons(write_file, content, columns):
    prefs = read_preferences(write_file(content), columns=columns)
    assert [(chosen[0], rejected[0]) for chosen, rejected in list_attribute_pairs(prefs)] == [(6, 5), (7, 4)]
    assert sum(prefs.reading.left_out.values()) == bool(columns)


MAXDIFF_HEADER = "ResponseId,1.1_MAXDIFF,1.2_MAXDIFF,1.3_MAXDIFF,1.4_MAXDIFF,C1_1,C1_2,C1_3,C1_4\n"


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("task,item,best,worst\n1,w,0,0\n1,x,0,1\n1,y,1,0\n1,z,0,0\n", {}),
        ("task,item,best,worst\n1,w,,\n1,x,,1\n1,y,1,\n1,z,,\n", {"choice": "best"}),
        ("task,item,most,least\n1,w,y,x\n1,x,y,x\n1,y,y,x\n1,z,y,x\n", {}),
        ("Item1,Item2,Item3,Item4,Item5,BestItem,WorstItem\nw,x,y,z,,y,x\n", {}),
        ("item_1,item_2,item_3,item_4,best,worst\nw,x,y,z,3,2\n", {}),
        (MAXDIFF_HEADER + "R_1,w,x,y,z,,Least important,Most important,\n", {}),
        (MAXDIFF_HEADER + "R_1,w,x,y,z,,1,2,\nR_2,,,,,,,,\n", {"code": {1: "worst", 2: "best"}}),
    ],
)
def test_best_worst_layouts_give_the_same_comparisons(write_file, format_pairs, content, columns):
    prefs = read_preferences(write_file(content), columns=columns)
    assert format_pairs(prefs) == ["y>w", "y>z", "y>x", "w>x", "z>x"]
    assert summarize_preferences(prefs)["choices"] == 2


def test_numeric_maxdiff_picks_require_codes(write_file):
    with pytest.raises(InputError, match="code=1:best"):
        read_preferences(write_file(MAXDIFF_HEADER + "R_1,w,x,y,z,,1,2,\n"))


DESIGN_HEADER = "F-1-1,F-1-2,F-1-1-1,F-1-1-2,F-1-2-1,F-1-2-2,F-2-1,F-2-2,F-2-1-1,F-2-1-2,F-2-2-1,F-2-2-2"
DESIGN_TOOL_LINES = [
    f"ResponseId,Email,Q7,Q9,{DESIGN_HEADER}",
    "R_1,a@example.org,Job 2,Job 1,Pay,Town,10,Hull,20,York,Pay,Town,30,Hull,10,York",
    "R_2,b@example.org,Job 1,,Town,Pay,York,20,Hull,10,Town,Pay,Hull,10,York,30",
]
LABEL_LINES = [
    f"Response ID,Your address,Which job?,Which job?,{DESIGN_HEADER}",
    ",".join(['"{""ImportId"":""x""}"'] * 16),
]
NATIVE_LINES = [
    "ResponseId,C1,C2,"
    + ",".join(
        f"{name}.{task}.{position}_CBCONJOINT" for task in "12" for position in "12" for name in ("Pay", "Town")
    ),
    "R_1,2,1,10,Hull,20,York,30,Hull,10,York",
    "R_2,1,,20,York,10,Hull,10,Hull,30,York",
]


@pytest.mark.parametrize(
    "lines",
    [
        DESIGN_TOOL_LINES,
        [DESIGN_TOOL_LINES[0], LABEL_LINES[0], *DESIGN_TOOL_LINES[1:]],
        [DESIGN_TOOL_LINES[0], *LABEL_LINES, *DESIGN_TOOL_LINES[1:]],
        NATIVE_LINES,
    ],
)
def test_qualtrics_conjoint_formats_give_the_same_choices(write_file, list_annotators, lines):
    prefs = read_preferences(
        write_file("\n".join(lines)), columns={} if lines is NATIVE_LINES else {"choice": ["Q7", "Q9"]}
    )
    assert list_attribute_pairs(prefs) == [
        ((20, "York"), (10, "Hull")),
        ((30, "Hull"), (10, "York")),
        ((20, "York"), (10, "Hull")),
    ]
    assert list_annotators(prefs) == ["R_1", "R_1", "R_2"]
    assert prefs.reading.left_out["questions with nothing chosen"] == 1


def test_qualtrics_answer_columns_are_inferred_with_warning(write_file):
    lines = [*DESIGN_TOOL_LINES, DESIGN_TOOL_LINES[1].replace("R_1", "R_3").replace("Job 2,Job 1", "Job 1,Job 2")]
    prefs = read_preferences(path := write_file("\n".join(lines)))
    expected = read_preferences(path, columns={"choice": ["Q7", "Q9"]})
    assert list_attribute_pairs(prefs) == list_attribute_pairs(expected)
    assert "Q7, Q9 are read as the answers" in prefs.reading.warnings[0]


def test_qualtrics_conjoint_requires_one_answer_column_per_task(write_file):
    with pytest.raises(InputError, match="has 2 tasks"):
        read_preferences(write_file("\n".join(DESIGN_TOOL_LINES)), columns={"choice": "Q7"})


def test_sawtooth_level_codes_are_categories_and_zeros_are_none(write_file):
    rows = "1,1,1,1,2,1\n1,1,2,2,0,0\n1,1,3,0,0,0\n1,2,1,3,1,0\n1,2,2,1,2,0\n1,2,3,0,0,1\n"
    prefs = read_preferences(write_file("sys_RespNum,Task,Concept,Att 1 - Brand,Att 2 - Size,Response\n" + rows))
    assert list_attribute_pairs(prefs) == [
        (("1", "2"), ("2", "0")),
        (("1", "2"), None),
        (None, ("3", "1")),
        (None, ("1", "2")),
    ]
    assert prefs.people == 1


def test_header_is_found_below_metadata_rows(write_file):
    assert read_items(write_file("Name,Menu\nID,7\n\nitem,price,size\na,1,2\n")).attributes.columns == ["price", "size"]
