"""Fuzz the readers: any input must give valid Preferences or an InputError. Not part of CI.

pip install atheris && python fuzz/readers.py -max_total_time=600
"""

import json
import logging
import sys
import tempfile
from pathlib import Path

import atheris
import numpy as np
import polars as pl
import pyreadstat

with atheris.instrument_imports(include=["popl"]):
    from popl import InputError
    from popl.preferences import OUTSIDE, read_items, read_preferences, summarize_preferences

MESSAGES = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": [{"type": "text", "text": "Yes"}]}]
ANNOTATION = {"completed_by": {"id": 1}, "result": [{"from_name": "pw", "value": {"selected": "left"}}]}
RESPONSES = {"prompt": "p", "response_1": "x", "response_2": "y", "response_3": "z"}
ORDER = ["response_2", "response_1", "response_3"]
TABLES = [
    "annotator,chosen,rejected,task,tie,weight,group\n1,a,b,1,0,1,x\n2,b,c,1,1,2.5,y\n",
    'prompt,chosen,rejected\n"Hi, you",Hi there.,"Human: a\n\nAssistant: b"\n',
    "annotator,chosen,rejected,item,approved\n1,a,b,,\n1,,,c,yes\n",
    "worker;left;right;label\nw;a;b;left\nw;b;c;tie\n",
    "home,away,home_goals,away_goals\na,b,2,1\nb,c,0,0\n",
    "Answer1,Answer2,BetterAnswer\na,b,1\nb,c,2\n",
    "id,task,alt,choice,price,kind,weights\n1,1,1,1,2.5,x,2\n1,1,2,0,3,y,2\n1,2,1,0,1,x,2\n1,2,2,1,3,x,2\n",
    'id,chose,avail,price,wt_final\n1,1,1,"$2,000",2\n1,0,1,$3,2\n1,0,1,$1,2\n1,1,1,$4,2\n',
    "id,p_car,p_bus,av_bus,choice\n1,2,3,1,bus\n1,4,,0,car\n2,1,2,1,none\n",
    "item1,item2,item3,best,worst\na,b,c,a,c\nb,c,,c,b\n",
    "ResponseId,Status,F-1-1,F-1-1-1,F-1-2-1,Q1\nR_1,0,Pay,1,2,1\nR_2,0,Pay,3,1,2\nR_3,1,Pay,3,1,2\n",
    "1.1_MAXDIFF,1.2_MAXDIFF,C1_1,C1_2\na,b,best,worst\n",
    "voter,item,rank,text\n1,a,1,x\n1,b,2,y\n1,c,2,z\n",
    "voter,item,rank\n1,a,0\n1,b,1\n1,c,0\n1,d,2\n",
    "voter,ranking\n1,a > b = c\n2,c > a\n",
    "voter,ranking\n1,a b c\n2,c a b\n",
    "id,rank1,rank2,rank3\n1,a,b,c\n2,b,a,\n",
    "id,Q[1],Q[2],Q[3]\n1,a,b,c\n2,b,a,c\n",
    "judge,s1Id,s2Id,s1rank,s2rank\nj,a,b,2,1\nj,b,c,1,1\n",
    "id,a,b,c\n1,1,2,3\n",
    "participant,group-id,n-votes,0,1,2\n0,0,3,1,-1,0\n1,,2,-1,,1\n",
    "pid,tid,vote,created\n1,a,-1,5\n1,b,1,6\n2,a,0,7\n",
    "Title\n\nitem;price;kind;text\na;1.200,5;x;one\nb;$2;y;two\nTotal;3;;\n",
    "Paint the bridge\nMore bins, please\nLights\n",
]
RECORDS = [
    {"annotator": 1, "chosen": "a", "rejected": "b", "weight": 2, "tie": False, "group": "g", "task": 1},
    {"chosen": "a", "rejected": ["b", "c"], "score_chosen": 2, "score_rejected": 1},
    {"prompt": MESSAGES[:1], "system": "s", "chosen": MESSAGES, "rejected": MESSAGES[1:]},
    {"input": {"messages": MESSAGES[:1]}, "preferred_output": MESSAGES[1:], "non_preferred_output": MESSAGES[1:]},
    {"conversation_a": MESSAGES, "conversation_b": MESSAGES, "winner": "model_a", "judge": "j"},
    {"data": {"text1": "a", "text2": "b"}, "annotations": [ANNOTATION]},
    {"ranking": ["a", ["b", "c"]], "voter": 1},
    {"ranking": [1, 0], "responses": ["x", "y"]},
    RESPONSES | {"ranking": ORDER},
    RESPONSES | {"score_1": 1, "score_2": 2, "score_3": 2},
    RESPONSES | {"q.responses": [ORDER], "q.responses.users": ["u"], "q.responses.status": ["submitted"]},
    RESPONSES | {"q": [{"user_id": "u", "value": {"rank": [1, 2, 2], "value": ORDER}}]},
    {"fields": RESPONSES, "responses": {"q": [{"user_id": "u", "value": ORDER}]}},
    {"task": 1, "item": "a", "choice": 1, "price": 2, "text": "t", "prompt": "p", "alt": 1, "id": 1},
    {"participant": 1, "n-votes": 2, "0": 1, "1": -1},
]
VALUES = [None, "", " ", "a", "b", "left", 0, 1, -1, 2.5, 1e308, 10**30, float("nan"), True]
VALUES += [[], {}, [[]], [1], MESSAGES, ANNOTATION]
NAMES = "".join(f"# ALTERNATIVE NAME {number}: {name}\n" for number, name in enumerate("abc", 1))
ORDERS = f"# NUMBER VOTERS: 3\n{NAMES}2: 1,{{2,3}}\n1: 3,1\n"
BUDGET = "META\nkey;value\nvote_type;{}\nPROJECTS\nproject_id;name\n1;a\n2;b\nVOTES\nvoter_id;vote;points\nv;2,1;3,1\n"
TEXT_SEEDS = [("csv", text) for text in TABLES] + [("jsonl", json.dumps(record) + "\n") for record in RECORDS]
TEXT_SEEDS += [("toi", ORDERS), ("cat", ORDERS), ("cat", f"# CATEGORY NAME 1: Yes\n# CATEGORY NAME 2: No\n{ORDERS}")]
TEXT_SEEDS += [("pb", BUDGET.format(vote_type)) for vote_type in ("approval", "ordinal", "cumulative")]
TEXT_SEEDS += [("json", json.dumps(RECORDS[:1]))]
TOKENS = [*',;\t"\n\r -.{}[]:>=#', "0", "1", "2", "a", "nan", "é", "chosen", "item", "text", "weight", "task", ""]
ARGUMENTS = [{}] * 8 + [{"items": {"item": ["a", "b", "c"]}}] * 3
ARGUMENTS += [{"layout": name} for name in ("ranking", "rank-grid", "wide", "survey", "sheet", "texts")]
ARGUMENTS += [{"columns": {"code": ["-1:agree", "1:disagree"]}}, {"columns": {"exclude": "a"}}]


def create_seeds(directory: Path) -> list[tuple[str, bytes]]:
    seeds = [(suffix, text.encode()) for suffix, text in TEXT_SEEDS]
    for suffix, write in ("dta", pyreadstat.write_dta), ("sav", pyreadstat.write_sav):
        frame, path = pl.DataFrame({"chosen": [1, 2], "rejected": ["b", "c"]}), directory / f"seed.{suffix}"
        write(frame, path, variable_value_labels={"chosen": {1: "a"}})
        seeds.append((suffix, path.read_bytes()))
    return seeds


def mutate_bytes(data: bytes, provider: atheris.FuzzedDataProvider) -> bytes:
    for _ in range(provider.ConsumeIntInRange(0, 5)):
        start = provider.ConsumeIntInRange(0, len(data))
        token = provider.PickValueInList(TOKENS).encode() if provider.ConsumeBool() else provider.ConsumeBytes(2)
        data = data[:start] + token + data[start + provider.PickValueInList([0, 1, 1, 2, 3, 10, 99]) :]
    return data


def mutate_value(value: object, provider: atheris.FuzzedDataProvider) -> object:
    if provider.ConsumeIntInRange(0, 11) == 1:
        return provider.PickValueInList(VALUES)
    if isinstance(value, dict):
        return {name: mutate_value(child, provider) for name, child in value.items()}
    return [mutate_value(child, provider) for child in value] if isinstance(value, list) else value


def check_input(data: bytes) -> None:
    provider = atheris.FuzzedDataProvider(data)
    (suffix, seed), arguments = provider.PickValueInList(seeds), provider.PickValueInList(ARGUMENTS)
    path = Path(directory, f"input.{suffix}")
    if suffix == "jsonl" and provider.ConsumeBool():
        path.write_text("".join(json.dumps(mutate_value(json.loads(seed), provider)) + "\n" for _ in range(2)))
    else:
        path.write_bytes(mutate_bytes(seed, provider))
    for check in check_preferences, check_items:
        try:
            check(path, arguments)
        except InputError:
            pass
        except BaseException:
            print(path.name, path.read_bytes(), arguments, file=sys.stderr)
            raise


def check_preferences(path: Path, arguments: dict) -> None:
    prefs = read_preferences(path, **arguments)
    assert len(set(map(len, (prefs.chosen, prefs.rejected, prefs.annotator, prefs.task, prefs.weight)))) == 1
    assert np.isin([prefs.chosen, prefs.rejected], np.arange(OUTSIDE, len(prefs.items))).all()
    assert np.isfinite(prefs.weight).all()
    json.dumps(summarize_preferences(prefs), allow_nan=False)


def check_items(path: Path, _: dict) -> None:
    items = read_items(path)
    parts = [items.ids, items.texts, items.prompts, *(() if items.attributes is None else items.attributes)]
    for part in (part for part in parts if part is not None):
        assert (len(part), part.null_count()) == (len(items), 0)
        assert not part.dtype.is_float() or part.is_finite().all()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as directory:
        seeds = create_seeds(Path(directory))
        atheris.Setup([sys.argv[0], "-len_control=0", "-max_len=96", *sys.argv[1:]], check_input)
        atheris.Fuzz()
