import runpy
from pathlib import Path

import pytest


def run_example(name, *arguments):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))["main"](*arguments)


def test_two_styles_example_reaches_each_target_speed():
    speeds = run_example("two_styles.py")
    assert speeds["gentle"] == pytest.approx(0.3, abs=0.12)
    assert speeds["brisk"] == pytest.approx(0.8, abs=0.12)
    assert speeds["gentle"] + 0.05 < speeds["fair"] < speeds["brisk"] - 0.05


def test_own_environment_example_personalizes_policy_and_ppo_reward():
    positions = run_example("own_environment.py")
    assert positions["the crowd's policy"] <= -0.4  # 70% of people prefer -1, and 30% prefer 1
    assert positions["my policy"] > 0.5
    assert positions["PPO on my reward"] > 0.5


def test_clip_study_example_personalizes_minority_policy(tmp_path):
    positions = run_example("clip_study.py", [str(tmp_path), "--simulate"])
    assert positions["my policy"] > max(positions["the clone"], 0.7)
