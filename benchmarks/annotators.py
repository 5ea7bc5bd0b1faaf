"""Known annotators' yes/no votes on new texts of ConvAbuse: popl beside scikit-learn's logistic regression."""

import numpy as np
import polars as pl
from _data import embed_texts
from _measure import create_parser, format_losses, print_table
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from text_rewards import create_text_features

import popl
from popl.preferences import Items

RIDGES = 0.1, 0.3, 1


def evaluate_logistic(features: sparse.csr_array, votes: pl.DataFrame) -> list[float]:
    """The lowest test log loss over the ridges, without and with an intercept for each annotator."""
    is_test, labels = votes["test"].to_numpy() == 1, votes["approved"].to_numpy()
    rows, annotators = features[votes["item"].to_numpy()], votes["annotator"].to_dummies().to_numpy()
    losses = []
    for design in rows, sparse.hstack([rows, sparse.csr_array(annotators)], format="csr"):
        models = (LogisticRegression(alpha=ridge, max_iter=300) for ridge in RIDGES)
        predictions = (model.fit(design[~is_test], labels[~is_test]).predict_proba(design[is_test]) for model in models)
        losses.append(min(log_loss(labels[is_test], probabilities) for probabilities in predictions))
    return losses


def evaluate_popl(items: pl.DataFrame, votes: pl.DataFrame, *, tune: bool, seed: int) -> list[float]:
    training, test = (votes.filter(test=is_test).drop("test") for is_test in (0, 1))
    prefs = popl.read_preferences(training, items=items.join(training, "item", "semi", maintain_order="left"))
    crowd, texts = popl.fit(prefs, tune=tune, seed=seed), items.select("text")[test["item"]]
    people, probabilities = crowd.people(prefs), crowd.approval(texts)
    personal_probabilities = probabilities.copy()
    for annotator in np.intersect1d(training["annotator"], test["annotator"]):
        mask = test["annotator"] == annotator
        personal_probabilities[mask.to_numpy()] = people[str(annotator)].approval(texts.filter(mask))
    return [log_loss(test["approved"], values) for values in (probabilities, personal_probabilities)]


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--tune", action="store_true", help="add a fit with tune=True")
    options = parser.parse_args()
    items, votes = (pl.read_csv(options.data / "convabuse" / name) for name in ("items.csv", "votes.csv"))
    texts = Items(texts=items["text"])  # an item's id is its row index
    losses = {
        "Logistic regression on the embedding": evaluate_logistic(sparse.csr_array(embed_texts(texts)), votes),
        "The same, with character n-grams": evaluate_logistic(create_text_features(texts), votes),
        "popl": evaluate_popl(items, votes, tune=False, seed=options.seed),
    }
    if options.tune:
        losses["popl with `tune=True`"] = evaluate_popl(items, votes, tune=True, seed=options.seed)
    columns = map(format_losses, zip(*losses.values(), strict=True))
    print_table(["Log loss", "Without the annotator's id", "With it"], zip(losses, *columns, strict=True))


if __name__ == "__main__":
    main()
