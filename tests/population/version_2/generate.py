"""Write the version 2 fixtures and `expected.json`. Run it with the last release that writes format version 2."""

import json
from pathlib import Path

import numpy as np
import polars as pl

import popl
from popl.support.model_file import FORMAT_VERSION

OUTPUT_DIRECTORY = Path(__file__).parent


def simulate_answers(utilities, answer_count, rng):
    annotators = np.arange(len(utilities)).repeat(answer_count)
    pairs = np.array([rng.permutation(utilities.shape[1])[:2] for _ in annotators]).T
    is_first = np.subtract(*utilities[annotators, pairs]) > rng.logistic(size=len(annotators))
    chosen, rejected = np.where(is_first, pairs, pairs[::-1])
    return pl.DataFrame({"annotator": annotators, "chosen": chosen, "rejected": rejected})


def summarize_model(model, items, prefs):
    if not isinstance(model, popl.Population):
        return {"scores": model.score(items).tolist(), "table": model.table.to_dict(as_series=False)}
    return {
        "scores": model.score(items).tolist(),
        "fair_scores": model.score(items, by="fair").tolist(),
        "predictions": model.predict(prefs).tolist(),
        "verdict": model.camps().verdict,
        "shares": [camp.share for camp in model.camps()],
        "effects": model.effects().to_dict(as_series=False),
        "camp_effects": model.camps().effects().to_dict(as_series=False),
    }


def main():
    assert FORMAT_VERSION == 2
    rng = np.random.default_rng(0)
    sweetness, strength = np.indices((4, 2)).reshape(2, -1)
    items = pl.DataFrame({"item": range(8), "sweetness": sweetness, "strength": strength})
    curve = np.take([0, 2, 2, -1], sweetness)
    answers = simulate_answers(curve + np.outer(np.where(np.arange(90) % 3, 3, -3), strength), 20, rng)
    spread_answers = simulate_answers(curve + np.outer(rng.normal(0, 2, 150), strength), 20, rng)
    prefs, sample, spread_prefs, spread_sample = (
        popl.read_preferences(rows, items) for rows in (answers, answers[:80], spread_answers, spread_answers[:80])
    )
    crowd, spread_crowd = popl.fit(prefs, size=24, generations=8), popl.fit(spread_prefs, size=24, generations=8)
    assert (crowd.camps().verdict, spread_crowd.camps().verdict) == ("camps", "spread")
    models = {
        "crowd": crowd,
        "camp": crowd.camps()[1].population,
        "person": crowd.personalize(sample.take(range(20))),
        "paper": popl.fit(prefs, "paper", size=20, generations=20),
        "people": crowd.people(sample),
        "spread_people": spread_crowd.people(spread_sample),
    }
    expected = {"items": items.to_dict(as_series=False), "answers": answers[:80].to_dict(as_series=False)}
    for name, model in models.items():
        model.save(path := OUTPUT_DIRECTORY / f"{name}.popl")
        path.chmod(0o644)
        expected[name] = summarize_model(popl.load(path), items, sample.take(range(20)))
    popl.fit(popl.read_preferences(answers), size=24, generations=8).save(OUTPUT_DIRECTORY / "names.popl")
    rounded = json.loads(json.dumps(expected), parse_float=lambda text: round(float(text), 5))
    (OUTPUT_DIRECTORY / "expected.json").write_text(json.dumps(rounded) + "\n")


if __name__ == "__main__":
    main()
