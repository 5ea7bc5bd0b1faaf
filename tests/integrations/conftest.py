from types import SimpleNamespace

import numpy as np
import pytest

import popl

TOPICS = ["bread", "knots", "tides", "chess", "compost", "violins"]
STYLES = ["Gladly! I would love to help with {}.", "Read a book on {}.", "Nobody cares about {}."]


def count_letters(texts):
    """A fast encoder, which rejects one text."""
    if "invalid" in texts:
        raise popl.InputError("The encoder rejects the text 'invalid'.")
    return [[text.count("a") / 2, text.count("b") / 2] for text in texts]


@pytest.fixture(scope="session")
def two_camps():
    """Every third simulated user prefers the letter b, and the others the letter a."""
    rng, rows = np.random.default_rng(0), []
    for user in range(45):
        for counts in rng.integers(1, 12, (20, 2, 2)):
            utilities = counts[:, int(user % 3 == 0)] + rng.gumbel(size=2)
            chosen, rejected = ("a" * a_count + "b" * b_count for a_count, b_count in counts[np.argsort(-utilities)])
            rows.append({"annotator": f"user{user}", "prompt": "Q?", "chosen": chosen, "rejected": rejected})
    prefs = popl.read_preferences(rows)
    crowd = popl.fit(prefs, encoder=count_letters)
    return SimpleNamespace(rows=rows, prefs=prefs, crowd=crowd, people=crowd.people(prefs))


@pytest.fixture(scope="session")
def model_files(tmp_path_factory):
    """A crowd on MiniLM and its people, saved. Odd users prefer the brief style, and even users the warm one."""
    rows = [
        {
            "annotator": f"user{user}",
            "prompt": f"How do I learn about {topic}?",
            "chosen": STYLES[chosen_index].format(topic),
            "rejected": STYLES[rejected_index].format(topic),
        }
        for user in range(12)
        for topic in TOPICS
        for chosen_index, rejected_index in [(user % 2, 1 - user % 2), (0, 2), (1, 2)]
    ]
    directory, prefs = tmp_path_factory.mktemp("models"), popl.read_preferences(rows)
    (crowd := popl.fit(prefs)).save(directory / "crowd.popl")
    crowd.people(prefs).save(directory / "people.popl")
    return SimpleNamespace(
        crowd_path=directory / "crowd.popl",
        people_path=directory / "people.popl",
        people=popl.load(directory / "people.popl", precision="float32"),
        prompt="How do I learn about owls?",
        replies=[style.format("owls") for style in STYLES],
    )
