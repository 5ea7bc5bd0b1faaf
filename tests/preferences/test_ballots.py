"""PrefLib categories and Pabulib files."""

import pytest

from popl import InputError, read_preferences


def make_preflib_header(*names):
    lines = [f"# CATEGORY NAME {number}: {name}\n" for number, name in enumerate(names, 1)]
    return "".join(lines + [f"# ALTERNATIVE NAME {number}: {name}\n" for number, name in enumerate("xyz", 1)])


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (make_preflib_header("Yes", "No") + "2: 1,{2,3}\n1: {},{1,2,3}\n", {}),
        (make_preflib_header("Approved") + "2: 1\n1: {}\n", {}),
        (make_preflib_header("Oui", "Non") + "2: 1,{2,3}\n1: {},{1,2,3}\n", {"code": ["oui:yes", "Non:no"]}),
    ],
)
def test_approval_categories_are_votes(write_file, format_pairs, list_annotators, content, options):
    prefs = read_preferences(write_file(content, "a.cat"), columns=options)
    assert format_pairs(prefs) == ["x>none", "none>y", "none>z"] * 2 + ["none>x", "none>y", "none>z"]
    assert list_annotators(prefs) == list("111222333")


def test_graded_categories_are_a_ranking(write_file, format_pairs):
    path = write_file(make_preflib_header("Yes", "Maybe", "No") + "1: {},2,{1,3}\n", "a.cat")
    assert format_pairs(read_preferences(path)) == ["y>x", "y>z"]
    path = write_file(make_preflib_header("Yes", "No") + "1: 2,{1,3}\n", "a.cat")
    assert format_pairs(read_preferences(path, layout="ranking")) == ["y>x", "y>z"]


def make_pabulib_text(vote_type, *votes):
    projects = 'project_id;cost;votes;name\n7;100;1;Park\n8;50;2;"Pool; heated"\n9;70;0;Road\n'
    header = f"META\nkey;value\nvote_type;{vote_type}\nPROJECTS\n{projects}VOTES\nvoter_id;age;vote;points\n"
    return header + "\n".join(votes)


@pytest.mark.parametrize(
    ("vote_type", "vote", "expected"),
    [
        ("approval", "9,7", ["Road>none", "Park>none", "none>Pool; heated"]),
        ("choose-1", "9", ["Road>Park", "Road>Pool; heated"]),
        ("ordinal", "9,7", ["Road>Park"]),
        ("cumulative", "9,7;1,4", ["Park>Road", "Park>Pool; heated", "Road>Pool; heated"]),
        ("scoring", "9,7;-1,4", ["Park>Pool; heated", "Park>Road", "Pool; heated>Road"]),
    ],
)
def test_pabulib_vote_types_produce_expected_pairs(
    write_file, format_pairs, list_annotators, vote_type, vote, expected
):
    content = make_pabulib_text(vote_type, f"v1;30;{vote}").replace("\n", "\r\n")
    prefs = read_preferences(write_file(content, "a.pb"), columns={"profile": "age"})
    assert (format_pairs(prefs), set(list_annotators(prefs)), prefs.about.rows()) == (expected, {"v1"}, [("30",)])


def test_pabulib_projects_resolve_in_items_table(write_file):
    prefs = read_preferences(
        write_file(make_pabulib_text("ordinal", "v;30;9,7"), "a.pb"), {"item": [7, 8, 9], "cost": [1, 2, 3]}
    )
    assert (prefs.chosen.tolist(), prefs.rejected.tolist()) == ([2], [0])


@pytest.mark.parametrize(
    ("vote", "message"), [("9,5;1,1", "not in PROJECTS"), ("9,9;1,1", "twice"), ("9,7;1", "one number")]
)
def test_invalid_pabulib_votes_are_counted_or_rejected(write_file, vote, message):
    votes = [f"v{index};30;9,7;2,1" for index in range(30)]
    prefs = read_preferences(write_file(make_pabulib_text("cumulative", f"w;30;{vote}", *votes), "a.pb"))
    assert (prefs.people, sum(prefs.reading.left_out.values())) == (30, 1)
    with pytest.raises(InputError, match=f"line 11: .*{message}"):
        read_preferences(write_file(make_pabulib_text("cumulative", f"w;30;{vote}"), "a.pb"))


@pytest.mark.parametrize(
    ("content", "message"),
    [("META\nkey;value\na;b\n", "section PROJECTS"), (make_pabulib_text("odd", "v;1;7"), "vote_type is 'odd'")],
)
def test_malformed_pabulib_file_raises_input_error(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_preferences(write_file(content, "a.pb"))
