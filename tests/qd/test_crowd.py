import json
from itertools import product

import numpy as np
import polars as pl
import pytest

import popl
from popl import InputError, qd
from popl.language_models import Reply

VERBS = ["We need more", "The council should pay for", "Please add", "This town deserves better"]
TOPICS = {  # the utilities of drivers and of cyclists
    "parking for cars": (3, -3),
    "wide roads for drivers": (3, -3),
    "bike lanes": (-2, 3),
    "paths for cyclists": (-2, 3),
    "trees": (1.5, 1.5),
    "taxes": (-2, -2),
    "statues": (0, 0),
}
LOCATIONS = ["in the centre.", "near the station.", "by the river."]
COMPARED = [" ".join(parts) for parts in product(VERBS, TOPICS, LOCATIONS)]
NEW = [text.replace(".", "!") for text in COMPARED]
CANDIDATES = [
    "We need more parking for drivers in town.",
    "Please add lanes for cyclists near the river.",
    "This town deserves more trees by the station.",
    "The council should add taxes in the town centre.",
    "Mitochondria synthesise adenosine triphosphate.",
    "Please pay for bronze statues in the centre.",
]
TASK = qd.Task(write="a proposal", quality=lambda text: "bronze" not in text)


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    utilities = np.array([TOPICS[topic] for _, topic, _ in product(VERBS, TOPICS, LOCATIONS)])
    rng, annotators = np.random.default_rng(0), np.repeat(np.arange(200), 20)
    camps = (annotators >= 140).astype(int)
    first = rng.integers(len(COMPARED), size=len(annotators))
    second = (first + rng.integers(1, len(COMPARED), size=len(annotators))) % len(COMPARED)
    first_wins = utilities[first, camps] - utilities[second, camps] > rng.logistic(size=len(annotators))
    chosen, rejected = np.where(first_wins, [first, second], [second, first])
    pairs = pl.DataFrame({"annotator": annotators, "chosen": chosen, "rejected": rejected})
    items = pl.DataFrame({"item": range(len(COMPARED)), "text": COMPARED})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POPL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield popl.fit(popl.read_preferences(pairs, items=items))


@pytest.fixture
def writer(fake_model_class):
    model = fake_model_class()
    model.write = lambda prompts: [dict(enumerate(map(Reply, CANDIDATES)))]
    return model


def test_picks_are_each_camps_favourite_and_the_common_ground(crowd, writer):
    run = qd.explore(TASK, "a.run", crowd=crowd, writer=writer, evaluations=6, batch=6)
    picks = {name: text.id for name, text in qd.crowd_picks(run).items()}
    assert picks == {"camp 1": 0, "camp 2": 1, "common ground": 2}
    assert [text.rejected for text in run.texts[4:]] == ["unlike the compared texts", "off topic"]
    expected = 1 / (1 + np.exp(-crowd.score(CANDIDATES, by="fair")))
    assert [text.quality for text in run.texts] == pytest.approx(expected, abs=0.02)

    qd.write_table(qd.items_table(run), "items.csv")
    assert set(crowd.next_question("items.csv")) <= set(qd.items_table(run)["item"])
    with pytest.raises(InputError, match=r"crowd\.fingerprint was"):
        qd.explore(TASK, "a.run", crowd=crowd.camps()[1].population, writer=writer)


def test_focused_prompts_ask_for_words_that_the_whole_crowd_likes(crowd, fake_model_class):
    model, requests = fake_model_class(), []

    def write(prompts):
        requests.extend(prompt.instruction.partition("Use the words")[2] for prompt in prompts)
        return [{index: Reply(NEW[prompt.seed % len(NEW)]) for index, prompt in enumerate(prompts)}]

    model.write = write
    qd.explore(TASK.model_copy(update={"focus": 1}), crowd=crowd, writer=model, evaluations=40)
    assert not any(requests[:20])
    assert sum("trees" in words for words in requests[20:]) > 15


def test_the_reward_penalizes_degenerate_texts_and_compared_texts_are_rejected(crowd, writer):
    degenerate_texts = [
        "We need more trees, more trees, more trees, more trees, more trees by the river.",
        "More trees.",
    ]
    texts = [CANDIDATES[2], COMPARED[0], *degenerate_texts]
    writer.write = lambda prompts: [dict(enumerate(map(Reply, texts)))]
    good, compared, *degenerate = qd.explore(TASK, crowd=crowd, writer=writer, evaluations=4, batch=4).texts
    assert (good.rejected, compared.rejected) == (None, "already compared")
    assert good.quality > 0.5
    assert all(text.quality < 0.1 for text in degenerate)


def test_a_crowd_cannot_replace_an_evaluator(crowd, writer):
    with pytest.raises(InputError, match="cannot have an evaluator"):
        qd.explore(qd.Task(write="a proposal", evaluator=len), crowd=crowd, writer=writer)


def test_a_single_camp_has_length_as_its_axis(crowd, writer):
    run = qd.explore(TASK, crowd=crowd.camps()[1].population, by="mean", writer=writer, evaluations=6, batch=6)
    assert [axis.name for axis in run.axes] == ["length"]
    assert qd.crowd_picks(run)["best on average"].id == 1


def test_the_command_labels_its_scores_as_predictions(crowd, run_popl, mock_server, task_file):
    crowd.save("crowd.popl")
    task_file.write_text(task_file.read_text().replace("diary entry?", "proposal?"))

    def override(index, path, body):
        if "seed" in body:
            return 200, {"choices": [{"message": {"content": NEW[body["seed"] % len(NEW)]}}]}
        return None

    mock_server.override = override
    command = "explore", task_file, "--server", mock_server.url, "--crowd", "crowd.popl", "--evaluations", 12
    assert "Predicted common ground: " in run_popl(*command)
    assert set(json.loads(run_popl(*command, "--json"))["predicted_best"]) == {"common ground", "camp 1", "camp 2"}


def test_a_crowd_without_text_features_is_refused(writer):
    chosen, rejected = np.random.default_rng(0).normal(size=(2, 30, 3))
    numbers = popl.fit(popl.Preferences.from_arrays(chosen + 1, rejected), "bradley-terry")
    with pytest.raises(InputError, match="fitted on texts"):
        qd.explore(TASK, crowd=numbers, writer=writer)


def test_the_items_include_a_camps_favourite_that_is_not_an_elite():
    axes = (qd.Bins("camp 1", 2, ("disliked", "liked")),)
    texts = [
        qd.Text(0, "fair", quality=0.9, measures=(1,), cell=(1,)),
        qd.Text(1, "favourite", quality=0.1, measures=(2,), cell=(1,)),
    ]
    run = qd.Run({}, {"crowd": {"by": "fair"}}, axes, texts)
    assert qd.items_table(run)["text"].to_list() == ["fair", "favourite"]
