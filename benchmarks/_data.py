"""The real data sets, and the split into training people and new people."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import popl
from popl.preferences import Items

TITLES = {
    "camera": "Cameras",
    "cars": "Cars",
    "electricity": "Electricity",
    "swiss_route": "Rail routes",
    "swissmetro": "Swissmetro",
    "polis_brexit": "Polis, Brexit",
    "polis_bowling_green": "Polis, Bowling Green",
    "polis_biodiversity": "Polis, biodiversity",
    "polis_seattle": "Polis, Seattle",
    "remesh_campus": "Remesh",
    "arguments": "Arguments",
    "llmfao": "LLMFAO",
    "mtbench": "MT-Bench",
}
CONVERSATIONS = [name for name in TITLES if name.startswith("polis")]
ANSWERED_TASK_COUNT = 5


class Episode(NamedTuple):
    """The row indices that one new person answers, and those of theirs that are then predicted."""

    person: int
    answered: np.ndarray
    predicted: np.ndarray


def read_comparisons(directory: Path) -> popl.Preferences:
    return popl.read_preferences(directory / "pairs.csv", items=directory / "items.csv")


def read_votes(directory: Path) -> popl.Preferences:
    return popl.read_preferences(directory / "as_published")


def embed_texts(items: Items) -> np.ndarray:
    """MiniLM's embedding of each text. It shares the disk cache of popl's fits."""
    from popl.features.text import TextEncoder

    return TextEncoder().prepare(items).encode(items.texts, items.prompts)[:][:, 1:385].astype(float)


def split_people(prefs: popl.Preferences, episode_count: int, seed: int) -> tuple[popl.Preferences, list[Episode]]:
    """Hold out a quarter of the people. The episodes cycle through those of them who have eight tasks or more.

    The comparisons of one task share their winner, so they are all answered or all predicted.
    """
    rng = np.random.default_rng(seed)
    held_out = rng.permutation(np.unique(prefs.annotator))[: prefs.people // 4]
    tasks = np.where(prefs.task < 0, -1 - np.arange(len(prefs)), prefs.task)
    rows = {person: np.flatnonzero(prefs.annotator == person) for person in held_out}
    eligible = [person for person in held_out if len(np.unique(tasks[rows[person]])) >= ANSWERED_TASK_COUNT + 3]
    episodes = []
    for person in np.resize(eligible, episode_count):
        person_tasks = tasks[rows[person]]
        is_answered = np.isin(person_tasks, rng.choice(np.unique(person_tasks), ANSWERED_TASK_COUNT, replace=False))
        episodes.append(Episode(person, rows[person][is_answered], rows[person][~is_answered]))
    return prefs.take(~np.isin(prefs.annotator, held_out)), episodes


def predict_episodes(crowd: popl.Population, prefs: popl.Preferences, episodes: list[Episode]) -> list[np.ndarray]:
    """For each episode, the probability of each predicted comparison under the personalized model."""
    features = crowd.recipe.encode(prefs.items)
    return [
        crowd.personalize(prefs.take(answered), features=features).predict(prefs.take(predicted), features=features)
        for _, answered, predicted in episodes
    ]


def compute_episode_losses(probabilities: list[np.ndarray]) -> np.ndarray:
    return np.array([-np.log(values.clip(1e-6)).mean() for values in probabilities])


def compute_standard_error(values: np.ndarray, episodes: list[Episode]) -> float:
    """Of the mean of `values`, clustered by person."""
    sums = np.bincount([episode.person for episode in episodes], values - values.mean())
    return np.linalg.norm(sums) / len(values)
