import json
import runpy

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import popl
from popl.cli import app


def create_row(chosen="aaaa", rejected="ab", **columns):
    return {"annotator": "user1", "prompt": "Q?", "chosen": chosen, "rejected": rejected} | columns


def test_each_camp_gets_its_members_rows_in_order(two_camps):
    split = two_camps.crowd.camps().split_preferences(two_camps.prefs)
    rows = pl.DataFrame(two_camps.rows).filter(pl.col("chosen") != pl.col("rejected"))
    is_minority = pl.col("annotator").str.strip_prefix("user").cast(int) % 3 == 0
    assert list(split) == ["camp 1", "camp 2"]
    assert split["camp 1"].equals(rows.filter(~is_minority).drop("annotator"))
    assert split["camp 2"].equals(rows.filter(is_minority).drop("annotator"))
    assert split.left_out == {"identical texts": len(two_camps.rows) - len(rows)}


def test_every_excluded_row_is_counted_once(two_camps, caplog):
    rng = np.random.default_rng(0)
    valid_rows = [create_row("a" * 9 + "b" * length, "a" + "b" * 9) for length in range(1, 7)]
    letter_counts = rng.integers(1, 12, (100, 2, 2))
    texts = [["a" * a_count + "b" * b_count for a_count, b_count in pair] for pair in letter_counts]
    random_rows = [create_row(first, second, annotator="guesser") for first, second in texts if first != second]
    other_rows = [create_row(annotator=None), create_row("ab", "ab"), create_row("aab", "aabb", annotator="new")]
    special_rows = [create_row(tie=True), create_row(weight=0), create_row()]
    prefs = popl.read_preferences(
        [{"tie": False, "weight": 1} | row for row in [*valid_rows, *random_rows, *other_rows, *special_rows]]
    )
    prefs.rejected[-1] = popl.preferences.OUTSIDE
    split = two_camps.crowd.camps().split_preferences(prefs, min_probability=0.9)
    reasons = ["votes", "ties", "zero weight", "identical texts", "unnamed annotator", "uncertain camp"]
    assert split.left_out == dict.fromkeys(reasons, 1) | {"careless annotator": len(random_rows)}
    assert [len(table) for table in split.values()] == [len(valid_rows), 0]
    assert f"Left out {len(prefs) - 6} of {len(prefs)} comparisons" in caplog.text
    assert "no rows for camp 2" in caplog.text


def test_one_camp_keeps_unnamed_annotators_and_repeats_counts(two_camps, caplog):
    camps = two_camps.crowd.camps(1)
    rows = [{"chosen": "aaa", "rejected": "b", "weight": 3}, {"chosen": "aa", "rejected": "bb", "weight": 1}]
    table = camps.split_preferences(popl.read_preferences(rows, layout="texts"))["camp 1"]
    assert table.rows() == [("", "aaa", "b")] * 3 + [("", "aa", "bb")]
    rows[0]["weight"] = 0.5
    assert len(camps.split_preferences(popl.read_preferences(rows, layout="texts"))["camp 1"]) == 2
    assert "each row appears once" in caplog.text


def test_conversations_stay_conversations_and_need_one_prompt(two_camps):
    def create_conversation(question, reply):
        return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]

    chosen, rejected = create_conversation("Q?", "aaaa"), create_conversation("Q?", "ab")
    rows = [{"chosen": chosen, "rejected": other} for other in (rejected, create_conversation("Other?", "ab"))]
    camps = two_camps.crowd.camps(1)
    split = camps.split_preferences(popl.read_preferences(rows))
    expected = [{"prompt": chosen[:1], "chosen": chosen[1:], "rejected": rejected[1:]}]
    assert (split["camp 1"].to_dicts(), split.left_out) == (expected, {"different prompts": 1})
    converted = camps.split_preferences(popl.read_preferences([create_row()]), conversational=True)
    assert converted["camp 1"].to_dicts() == expected


def test_invalid_input_raises_input_error(two_camps):
    camps = two_camps.crowd.camps()
    with pytest.raises(popl.InputError, match="names no annotators"):
        camps.split_preferences(two_camps.prefs.without_ids())
    with pytest.raises(popl.InputError, match="have no text"):
        camps.split_preferences(popl.Preferences.from_arrays(np.eye(2), -np.eye(2)))
    with pytest.raises(popl.InputError, match="min_probability must be from 0 to 1"):
        camps.split_preferences(two_camps.prefs, min_probability=80)


@pytest.mark.parametrize("options", [[], ["--conversational"]])
def test_the_command_writes_files_that_dpo_trainer_tokenizes(model_files, tmp_path, options):
    from datasets import load_dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig
    from trl import DPOConfig, DPOTrainer

    replies, data_path = model_files.replies, tmp_path / "pairs.csv"
    rows = [
        create_row(replies[user], replies[1 - user], annotator=f"user{user}", prompt=model_files.prompt)
        for user in (0, 1)
    ]
    pl.DataFrame(rows).write_csv(data_path)
    arguments = [
        "split",
        str(model_files.crowd_path),
        str(data_path),
        "-o",
        str(tmp_path / "camps"),
        "--json",
        *options,
    ]
    files = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)["files"]
    assert "already exists" in str(CliRunner().invoke(app, arguments).exception)
    tokenizer, completions = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"), []
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(
        tmp_path / "policy"
    )
    for file in files:
        trainer = DPOTrainer(
            str(tmp_path / "policy"),
            args=DPOConfig(tmp_path / "run", report_to="none", use_cpu=True, bf16=False),
            train_dataset=load_dataset("json", data_files=file["path"], split="train", cache_dir=tmp_path / "cache"),
            processing_class=tokenizer,
        )
        completions += tokenizer.decode(list(trainer.train_dataset["chosen_ids"]), skip_special_tokens=True)
    assert sorted(map(str.strip, completions)) == sorted(replies[:2])


def test_the_example_trains_policies_with_opposite_preferences(request):
    margins = runpy.run_path(request.config.rootpath / "examples" / "camp_policies.py")["margins"]
    assert margins["camp 1"] > 0 > margins["camp 2"]
