"""Policies from people's comparisons of video clips: record, ask, fit and personalize.

    python examples/clip_study.py study              # you and other people answer in a browser
    python examples/clip_study.py study --simulate   # simulated respondents answer

A robot wanders between a blue wall and an orange one. People say which of two clips they prefer. Run the script again
with the same directory to collect more answers.
"""

import argparse
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import polars as pl

from popl import InputError
from popl.policies import SegmentPreferences, clone, fit_policies, record_segments, rollouts

MAX_POSITION = 5


class Corridor(gymnasium.Env):
    """The observation is the position, from -1 to 1. The actions are left, stay and right. There is no reward."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(3)
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(-2, 3))
        return np.float32([self.position / MAX_POSITION]), {}

    def step(self, action):
        self.position = min(max(self.position + int(action) - 1, -MAX_POSITION), MAX_POSITION)
        return np.float32([self.position / MAX_POSITION]), 0.0, False, False, {}

    def render(self):
        frame = np.full((5, 2 * MAX_POSITION + 3, 3), 235, np.uint8)
        frame[:, 0], frame[:, -1] = (60, 140, 230), (240, 150, 40)
        frame[2, self.position + MAX_POSITION + 1] = 0
        return frame


def create_env():
    return gymnasium.wrappers.TimeLimit(Corridor(), 16)


def describe_segment(segment):
    """The alternative text, for people who cannot see the clip."""
    moves = ", ".join(("left", "stay", "right")[action] for action in segment.actions)
    return f"From position {segment.observations[0, 0] * MAX_POSITION:+.0f}, the robot moves: {moves}"


def record_clips(env, output_directory, clip_count=60):
    rng = np.random.default_rng(0)
    return record_segments(
        env,
        lambda observation: rng.integers(3),
        output_directory,
        length=6,
        count=clip_count,
        describe=describe_segment,
    )


def collect_answers(recording, answers_directory):
    """Run `popl ask` until Ctrl-C, at which it exports the answers."""
    print("In the link, replace ID with me. Other people use other names. Press Ctrl-C when all are done.")
    command = [sys.executable, "-m", "popl", "ask", recording.items_path, "--web", "--answers", answers_directory]
    command += ["-n", "20", "--question", "Which robot do you prefer?", "--respondent-parameter", "name"]
    with subprocess.Popen(command) as server:
        previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C stops only the server
        server.wait()
        signal.signal(signal.SIGINT, previous_handler)
    if server.returncode:
        sys.exit(server.returncode)
    return answers_directory


def simulate_answers(recording):
    """A table like `answers.csv`. Two thirds of the respondents prefer moves to the left, and "me" to the right."""
    rng, segments, rows = np.random.default_rng(1), recording.segments, []
    directions = {f"simulated-{index}": -1 if index % 3 else 1 for index in range(45)} | {"me": 1}
    for annotator, direction in directions.items():
        for _ in range(20):
            pair = [segments[index] for index in rng.choice(len(segments), 2, replace=False)]
            utilities = [direction * segment.actions.sum() + rng.gumbel() for segment in pair]
            rows.append((annotator, *(pair[index].id for index in np.argsort(utilities))))
    return pl.DataFrame(rows, schema=["annotator", "rejected", "chosen"], orient="row")


def compute_final_position(env, policy):
    return float(np.mean([episode.observations[-1] for episode in rollouts(env, policy, episodes=20)]))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help="for the recording, the answers and your policy")
    parser.add_argument("--simulate", action="store_true", help="use simulated respondents")
    options = parser.parse_args(arguments)
    options.directory.mkdir(parents=True, exist_ok=True)

    env = create_env()
    recording = record_clips(env, options.directory / "recording")
    if options.simulate:
        answers = simulate_answers(recording)
    else:
        answers = collect_answers(recording, options.directory / "answers")

    my_answers = SegmentPreferences.from_answers(answers, recording, annotator="me")
    cloned = clone(recording.episodes, env.action_space, iterations=200)
    crowd = fit_policies(SegmentPreferences.from_answers(answers, recording), cloned)
    me = crowd.personalize(my_answers)
    me.save(options.directory / ("simulated.popl" if options.simulate else "me.popl"))

    print(crowd.camps().summary)
    policies = {"the clone": cloned.policy(), "my policy": me.policy()}
    positions = {name: compute_final_position(env, policy) for name, policy in policies.items()}
    for name, position in positions.items():
        print(f"With {name} the robot ends at {position:+.2f} (-1 is the blue wall, +1 the orange one)")
    return positions


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
