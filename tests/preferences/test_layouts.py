import json

import pytest

from popl import InputError, read_preferences


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("left,right,winner\nx,y,left\nx,z,Right.\ny,z,tie\ny,x,\n", {}),
        ("Option A,Option B,Preference\nx,y,A is better\nx,z,b\ny,z,draw\ny,x,skip\n", {}),
        ("left,right,label\nx,y,x\nx,z,Z\ny,z,tie\ny,x,\n", {}),
        ("item1,item2,choice\nx,y,1\nx,z,2\ny,z,equal\ny,x,\n", {}),
        ("model_a,model_b,winner,prompt\nx,y,model_a,p\nx,z,model_b,p\ny,z,tie (bothbad),p\ny,x,,p\n", {}),
        ("model_a,model_b,winner_model_a,winner_model_b,winner_tie\nx,y,1,0,0\nx,z,0,1,0\ny,z,0,0,1\ny,x,0,0,0\n", {}),
        ("left,right,label,tie\nx,y,0,0\nx,z,1,0\ny,z,0,1\ny,x,,0\n", {"columns": {"right_won": "label"}}),
        ("p,q,r\nx,y,p\nx,z,q\ny,z,both_bad\ny,x,\n", {"columns": {"left": "p", "right": "q", "winner": "r"}}),
    ],
)
def test_sheet_variants_give_the_same_comparisons(write_file, format_pairs, content, options):
    prefs = read_preferences(write_file(content), **options)
    assert format_pairs(prefs) == ["x>y", "z>x", "y=z"]
    assert prefs.items.are_bare_names
    assert (prefs.reading.left_out, prefs.reading.wins_by_position) == ({"rows with no answer": 1}, (1, 1))


def test_winner_matching_item_and_side_requires_layout(write_file, format_pairs, list_annotators):
    path = write_file("worker,left,right,label\nw,a,b,a\nw,b,a,a\n")
    with pytest.raises(InputError, match=r"row 3.*--layout crowd-kit"):
        read_preferences(path)
    assert format_pairs(read_preferences(path, layout="crowd-kit")) == ["a>b", "a>b"]
    assert format_pairs(read_preferences(path, layout="sheet")) == ["a>b", "b>a"]
    prefs = read_preferences(write_file("worker,left,right,label\nw,a,b,a\nv,b,a,a\nw,c,a,c\n"))
    assert prefs.reading.layout == "crowd-kit"
    assert format_pairs(prefs) == ["a>b", "a>b", "c>a"]
    assert list_annotators(prefs) == ["w", "v", "w"]


def test_item_named_tie_is_not_a_tie(write_file, format_pairs):
    path = write_file("left,right,winner\nscarf,tie,tie\nhat,scarf,hat\n")
    assert format_pairs(read_preferences(path)) == ["tie>scarf", "hat>scarf"]


def make_annotation(annotator, side, *, was_cancelled=False):
    result = {"from_name": "pw", "value": {"selected": side}}
    return {"completed_by": annotator, "result": [result], "was_cancelled": was_cancelled}


def make_label_studio_task(data, *annotations):
    return {"data": data, "annotations": list(annotations), "predictions": [make_annotation(None, "left")]}


def test_label_studio_export_uses_submitted_annotations(write_file, format_pairs, list_annotators):
    data = {"prompt": "Hi", "answer1": "x", "answer2": "y"}
    annotations = [make_annotation(1, "left"), make_annotation({"id": 2, "email": "e"}, "right")]
    annotations += [make_annotation(3, "left", was_cancelled=True), make_annotation(4, "none")]
    tasks = [make_label_studio_task(data, *annotations), make_label_studio_task(data)]
    prefs = read_preferences(write_file(json.dumps(tasks), "export.json"))
    assert (format_pairs(prefs), list_annotators(prefs), prefs.items.prompts[0]) == (["x>y", "y>x"], ["1", "2"], "Hi")
    assert prefs.reading.left_out == {
        "cancelled annotations": 1,
        "tasks that nobody annotated": 1,
        "rows with no answer": 1,
    }
    custom_tasks = [make_label_studio_task({"new": "x", "old": "y"}, make_annotation(1, "right"))]
    with pytest.raises(InputError, match="--column left=NAME"):
        read_preferences(custom_tasks)
    assert format_pairs(read_preferences(custom_tasks, columns={"left": "old", "right": "new"})) == ["x>y"]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"answer1": "x", "answer2": "y", "pairwise": [{"selected": "right"}]}, "y>x"),  # Label Studio's JSON-MIN
        ({"response_0": "x", "response_1": "y", "better_response_id": 0}, "x>y"),
    ],
)
def test_winner_may_be_a_nested_selection_or_zero_based_index(format_pairs, record, expected):
    assert format_pairs(read_preferences([record])) == [expected]


def make_survey(person_count=12, **columns):
    """Return 2 questions of 3 alternatives per person. `columns` are functions of (person, question, alt)."""
    return [
        {"id": person, "question": question, "alt": alt + 1}
        | {"choice": int(alt == person % 3), "price": 10 + alt + question}
        | {name: compute_value(person, question, alt) for name, compute_value in columns.items()}
        for person in range(person_count)
        for question in range(2)
        for alt in range(3)
    ]


def test_survey_task_is_one_choice_and_non_attributes_are_excluded():
    prefs = read_preferences(
        make_survey(
            age=lambda person, *_: 20 + person,
            won=lambda person, _, alt: "yes" if alt == person % 3 else "no",
            weight=lambda _, __, alt: 2 * alt,
            row_id=lambda person, question, alt: 6 * person + 3 * question + alt,
        )
    )
    assert (prefs.reading.layout, len(prefs), prefs.people) == ("survey", 48, 12)
    assert prefs.items.attributes.columns == ["price", "weight"]
    assert prefs.items.attributes["price"].gather(prefs.chosen[:5]).to_list() == [10, 10, 11, 11, 11]
    assert prefs.to_choices().choice_weights.tolist() == [1] * 24
    assert prefs.reading.wins_by_position == (8, 8, 8)
    assert all(name in prefs.reading.warnings[0] for name in ("age", "won", "row_id"))


def test_survey_weights_scale_people_and_not_choices():
    prefs = read_preferences(make_survey(2, weights=lambda person, *_: [10, 30][person]))
    choices = prefs.to_choices()
    assert (choices.person_weights.tolist(), set(choices.choice_weights)) == ([0.4, 1.2], {1})  # Kish: 1.6 people
    assert set(prefs.take(prefs.annotator == 1).to_choices().as_one_person().choice_weights) == {1}
    assert sorted(prefs.without_ids().to_choices().person_weights) == [0.4, 0.4, 1.2, 1.2]
    counts = read_preferences(make_survey(2, weight=lambda _, question, __: 1 + question)).to_choices()
    assert counts.choice_weights.tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    "content",
    [
        "task,item,chosen\n1,x,no\n1,y,yes\n1,z,no\n2,x,no\n2,y,no\n3,x,yes\n",
        "task,alt,choice\n1,xx,yy\n1,yy,yy\n1,zz,yy\n2,xx,\n2,yy,\n3,xx,xx\n",
    ],
)
def test_tasks_without_a_choice_are_dropped_and_counted(write_file, format_pairs, content):
    prefs = read_preferences(write_file(content))
    assert [pair[0] + pair[-1] for pair in format_pairs(prefs)] == ["yx", "yz"]
    assert prefs.reading.left_out == {"rows of questions with nothing chosen": 2, "rows alone in their question": 1}


def test_choice_of_minus_one_marks_worst(write_file, format_pairs):
    prefs = read_preferences(write_file("task,item,choice\n1,w,0\n1,x,-1\n1,y,1\n1,z,0\n"))
    assert format_pairs(prefs) == ["y>w", "y>z", "y>x", "w>x", "z>x"]


def test_item_id_with_varying_attributes_is_a_category(write_file):
    items = read_preferences(write_file("task,item,choice,price\n1,x,1,1\n1,y,0,2\n2,x,0,3\n2,y,1,2\n")).items
    assert (items.ids, items.attributes.rows()) == (None, [(1, "x"), (2, "y"), (3, "x")])


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("voter,item,rank\n1,x,1\n1,y,2\n1,z,2\n1,w,4\n1,v,\n", "a.csv"),
        ("voter,ranking\n1,x > y = z > w\n", "a.csv"),
        ('{"ranking": ["x", ["y", "z"], "w"]}\n', "a.jsonl"),
        ("".join(f"# ALTERNATIVE NAME {n}: {name}\n" for n, name in enumerate("wxyzv", 1)) + "1: 2,{3,4},1\n", "a.toi"),
    ],
)
def test_tied_ranks_become_tie_pairs(write_file, format_pairs, content, name):
    prefs = read_preferences(write_file(content, name))
    assert format_pairs(prefs) == ["x>y", "x>z", "x>w", "y=z", "y>w", "z>w"]
    assert (prefs.people, len(set(prefs.task))) == (1, 1)


@pytest.mark.parametrize(
    "content",
    [
        "Rank 2,Rank 1,Rank 3\nx,z,y\n",
        "first,second,third,fourth\nz,x,y,\n",
        'ranking\n"z, x, y"\n',
        "id,x,y,z\n1,2,3,1\n",
    ],
)
def test_ranking_of_three_items_is_two_choices(write_file, format_pairs, content):
    prefs = read_preferences(write_file(content))
    assert format_pairs(prefs) == ["z>x", "z>y", "x>y"]
    assert (prefs.to_choices().choice_weights * prefs.to_choices().pick_counts).sum() == 2


def test_ties_among_five_items_have_total_weight_four(write_file):
    prefs = read_preferences(write_file("1: {1,2,3,4,5}\n", "a.toc"))
    assert prefs.tie.all()
    assert prefs.weight.sum() == pytest.approx(4)


def test_numeric_rank_columns_require_layout(write_file, format_pairs):
    path = write_file("rank1,rank2,rank3\n2,3,1\n")
    with pytest.raises(InputError, match="--layout rank-grid"):
        read_preferences(path)
    assert format_pairs(read_preferences(path, layout="ranking"))[0] == "2>3"
    assert format_pairs(read_preferences(path, layout="rank-grid"))[0] == "rank3>rank1"


def test_preflib_count_is_number_of_voters(write_file, format_pairs, list_annotators):
    path = write_file(
        "# NUMBER VOTERS: 7\n# ALTERNATIVE NAME 1: x\n# ALTERNATIVE NAME 2: y\n2: 1,2\n3: 1\n1: 2,1\n1: 1,2\n", "a.soi"
    )
    prefs = read_preferences(path)
    assert (format_pairs(prefs), list_annotators(prefs)) == (["x>y", "x>y", "y>x", "x>y"], ["1", "2", "3", "4"])
    assert prefs.reading.left_out == {"voters who compared nothing": 3}
    assert format_pairs(read_preferences(path, {"item": [2, 1]}))[0] == "1>2"
    assert format_pairs(read_preferences(write_file("1: {1,2},{},3\n", "a.cat"))) == ["1>3", "2>3"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "left,right,winner\nx,y,1\nx,y,0\n", "--column left_won=winner"),
        ("a.csv", "left,right,winner\nx,y,left\nx,y,lfet\n", "row 3: winner is 'lfet'"),
        ("a.csv", "left,right\nx,y\n", "--column winner=NAME"),
        ("a.csv", "task,item,choice\n1,x,1\n1,y,1\n", "row 3: a second row is chosen.*--column annotator=NAME"),
        ("a.csv", "task,price,choice\n1,5,1\n1,6,2\n", "row 3: choice is '2'"),
        ("a.csv", "task,price,choice\n1,5,0\n1,6,0\n", "no rows that can be used.*nothing chosen"),
        ("a.csv", "task,price,choice\n1,5,1\n,6,0\n", "row 3: task is empty"),
        ("a.csv", "voter,item,rank\n1,x,1\n1,y,2\n1,x,3\n", "row 4: 'x' is ranked twice"),
        ("a.csv", "voter,price,rank\n1,5,1\n1,6,2\n1,7,2\n1,8,1\n", "row 4: every rank occurs at least twice"),
        ("a.csv", "ranking\nx > y > x\n", "row 2: 'x' is ranked twice"),
        ("a.csv", "participant,n-votes,0,1\n0,2,1,7\n", "row 2: a vote is '7'"),
        ("a.soc", "# TITLE: t\n1: 1,2\n1: a,b\n", "line 3: '1: a,b' is not a PrefLib order"),
        ("a.soc", "# NUMBER VOTERS: 5\n1: 1,2\n", "5 voters, but its lines count 1"),
        ("a.soc", "# ALTERNATIVE NAME 1: x\n1: 1,0\n", "alternative 0 has no ALTERNATIVE NAME"),
        ("a.json", '[{"data": {}, "annotations": [7]}]', "record 1: the annotations are not"),
    ],
)
def test_invalid_or_ambiguous_layout_raises_input_error(write_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_preferences(write_file(content, name))


@pytest.mark.parametrize("attribute_kinds", [None, {"price": "number"}])
def test_person_and_row_id_columns_do_not_create_items(attribute_kinds):
    rows = [
        {"person": task // 5, "task": task, "age": 20 + task // 5}
        | {"row_id": 2 * task + side, "price": price, "choice": side}
        for task in range(30)
        for side, price in enumerate([task % 3, 3])
    ]
    assert len(read_preferences(rows, attributes=attribute_kinds).items) == 4
