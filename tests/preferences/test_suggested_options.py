"""The options that an InputError suggests produce the expected comparisons."""

import pytest

from popl import InputError, read_preferences

PAIRS = ["x>y", "z>x", "y=z"]
RANKING = ["y>x", "y>z", "x>z", "z>y", "z>x", "y>x"]
CHOICES = ["y>x", "x>z", "z>y"]


@pytest.mark.parametrize(
    ("content", "layout", "option_count", "expected"),
    [
        ("left,right,verdict\nx,y,left\nx,z,right\ny,z,tie\n", "sheet", 1, PAIRS),
        ("text_a,text_b,score_a,score_b,verdict\nx,y,0,1,A\nx,z,1,0,B\ny,z,1,0,tie\n", "sheet", 1, PAIRS),
        ("HomeTeam,AwayTeam,FTHG,FTAG,FTR\nx,y,1,0,H\nx,z,0,1,A\ny,z,1,1,D\n", "sheet", 1, PAIRS),
        ("player1,player2,sets1,sets2\nx,y,3,1\nx,z,0,3\ny,z,2,2\n", "sheet", 2, PAIRS),
        ("red corner,blue corner,winner\nx,y,x\nx,z,z\ny,z,draw\n", "sheet", 2, PAIRS),
        ("id,my list\n1,y;x;z\n2,z;y;x\n", "ranking", 1, RANKING),
        ("id,Q1[1],Q1[2],Q1[3],Q2[1],Q2[2],Q2[3]\n1,y,x,z,p,q,r\n2,z,y,x,q,p,r\n", "ranking", 3, RANKING),
        ("voter,item,standing\n1,x,2\n1,y,1\n1,z,3\n2,x,3\n2,y,2\n2,z,1\n", "survey", 1, RANKING),
        ("id,item,y\n1,x,0\n1,y,1\n1,x,1\n1,z,0\n2,z,1\n2,y,0\n", "survey", 1, CHOICES),
        ("id,task,item,Q5\n1,1,x,0\n1,1,y,1\n1,2,x,1\n1,2,z,0\n2,1,z,1\n2,1,y,0\n", "survey", 1, CHOICES),
        ("id,option1,option2,Q5\n1,x,y,2\n1,x,z,1\n2,z,y,1\n", "wide", 1, CHOICES),
        ("voter,item,stance\n1,x,agree\n1,y,agree\n2,x,disagree\n", "votes", 1, ["x>none", "y>none", "none>x"]),
    ],
)
def test_unrecognized_table_suggests_closest_layout(
    write_file, format_pairs, read_with_suggestions, content, layout, option_count, expected
):
    with pytest.raises(InputError, match=f"The closest is {layout}"):
        read_preferences(write_file(content))
    assert format_pairs(read_with_suggestions(write_file(content), option_count)) == expected


@pytest.mark.parametrize(
    ("content", "skip", "option_count", "expected"),
    [
        ("home,away,result\nx,y,1\nx,z,-1\ny,z,0\n", 0, 1, PAIRS),
        ("left,right,winner\nx,y,left\nx,z,right\ny,z,too close\n", 0, 1, PAIRS),
        ("item1,item2,winner\nx,y,1\nx,z,2\ny,z,0\n", 2, 1, PAIRS),
        (
            "a_text,b_text,left,right,better one,best one\n,,x,y,left,right\n,,x,z,right,left\n,,y,z,tie,tie\n",
            0,
            1,
            PAIRS,
        ),
        ("voter,item,vote\n1,x,1\n1,y,0\n1,z,maybe\n", 0, 1, ["x>none", "none>y"]),
        ("pid,tid,vote\n1,x,-1\n1,y,1\n1,z,0\n", 0, 2, ["x>none", "none>y"]),
    ],
)
def test_ambiguous_outcome_values_suggest_options(
    write_file, format_pairs, read_with_suggestions, content, skip, option_count, expected
):
    assert format_pairs(read_with_suggestions(write_file(content), option_count, skip=skip)) == expected


@pytest.mark.parametrize(
    ("content", "skip", "expected_prices"),
    [
        ('task,choice,price\n1,1,"1,250"\n1,0,2\n', 0, [1250]),
        ('task,choice,price\n1,1,"1,250"\n1,0,2\n', 1, [1.25]),
        ("price_a,price_b,size_a,size_b,winner\n1,2,3,4,b\n5,6,7,8,a\n", 2, [2, 5]),
        ("price_1,price_2,size_1,size_2,Q5\n1,2,3,4,2\n5,6,7,8,1\n", 0, [2, 5]),
        ("id,task,choice,price,wt_a,wt_b\n1,1,1,5,2,3\n1,1,0,6,2,3\n", 0, [5]),
    ],
)
def test_ambiguous_conjoint_columns_suggest_options(write_file, read_with_suggestions, content, skip, expected_prices):
    prefs = read_with_suggestions(write_file(content), skip=skip)
    assert prefs.items.attributes["price"][prefs.chosen].to_list() == expected_prices


def test_polis_statements_error_names_votes_file(write_file):
    with pytest.raises(InputError, match=r"participants-votes\.csv"):
        read_preferences(
            write_file("comment-id,author-id,moderated,comment-body\n0,0,1,More trees\n1,0,-1,Fewer cars\n")
        )
