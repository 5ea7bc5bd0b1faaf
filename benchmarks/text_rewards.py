"""The default text reward on new prompts, beside logistic regression with n-grams, and the audit of that reward."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from _data import TITLES, embed_texts, read_comparisons
from _measure import create_parser, format_losses, map_in_processes, print_table
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import popl
from popl.preferences import Items, TextFolds

RIDGES, FOLD_COUNT = (0.1, 0.3, 1, 3, 10, 30), 4
# The data set and `lexical`, by title.
VARIANTS = {TITLES[name]: (name, True) for name in ("arguments", "llmfao", "mtbench")}
VARIANTS["Arguments, `lexical=False`"] = "arguments", False


def create_text_features(items: Items) -> sparse.csr_array:
    """The embedding, and the TF-IDF of character n-grams."""
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=3, sublinear_tf=True)
    return sparse.hstack([sparse.csr_array(embed_texts(items)), vectorizer.fit_transform(items.texts)], format="csr")


def predict_logistic(prefs: popl.Preferences, folds: list) -> np.ndarray:
    """The test comparisons' probabilities, under the ridge that is best on them. Log length is a feature too."""
    features, log_lengths = create_text_features(prefs.items), np.log1p(prefs.items.texts.str.len_chars().to_numpy())
    # A ridge regression depends only on the inner products, and these features have one column for each text.
    eigenvalues, eigenvectors = np.linalg.eigh((features @ features.T).toarray())
    features = np.column_stack([eigenvectors * np.sqrt(eigenvalues.clip(0)), log_lengths]).astype(np.float32)
    differences, candidates = features[prefs.chosen] - features[prefs.rejected], []
    labels = np.arange(len(prefs)) % 2  # scikit-learn needs both classes, so every second row is reversed
    signed = differences * np.float32(2 * labels - 1)[:, None]
    for ridge in RIDGES:
        model = LogisticRegression(alpha=ridge, fit_intercept=False, max_iter=300)
        probabilities = [
            model.fit(signed[training], labels[training]).predict_proba(differences[test])[:, 1]
            for training, test in folds
        ]
        candidates.append(np.concatenate(probabilities))
    return max(candidates, key=lambda probabilities: np.log(probabilities).mean())


def evaluate_variant(
    title: str, *, data_directory: Path, fold_count: int, audit_count: int, seed: int
) -> tuple[list[str], dict[str, float]]:
    """The cells of the first table, and the win rate of each corruption."""
    name, is_lexical = VARIANTS[title]
    prefs, probabilities, audits = read_comparisons(data_directory / name), [], []
    folds = TextFolds.from_preferences(prefs, FOLD_COUNT, np.random.default_rng(seed)).list_masks()[:fold_count]
    for training, test in folds:
        crowd = popl.fit(prefs.take(training).without_unused_items(), lexical=is_lexical)
        test_prefs = prefs.take(test).without_unused_items()
        probabilities.extend(crowd.predict(test_prefs))
        audits.append(crowd.audit_reward(test_prefs, count=audit_count))
    win_rate = (pl.col("win_rate") * pl.col("answers")).sum() / pl.col("answers").sum()
    win_rates = dict(pl.concat(audits).group_by("corruption", maintain_order=True).agg(win_rate).rows())
    predictions = np.array([probabilities, predict_logistic(prefs, folds)])
    accuracies = (1 + np.sign(predictions - 0.5)).mean(axis=1) / 2
    losses = format_losses(-np.log(predictions.clip(1e-6)).mean(axis=1))
    return [title, *losses, *(f"{accuracy:.1%}" for accuracy in accuracies)], win_rates


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--folds", type=int, default=2, help=f"how many of the {FOLD_COUNT} to run")
    parser.add_argument("--audited-answers", type=int, default=20, help="in each fold")
    options = parser.parse_args()
    counts = {"fold_count": options.folds, "audit_count": options.audited_answers}
    evaluate = partial(evaluate_variant, data_directory=options.data, seed=options.seed, **counts)
    rows, audits = zip(*map_in_processes(evaluate, VARIANTS), strict=True)
    print_table(["New prompts", "Log loss: popl", "Logistic regression", "Accuracy: popl", "Logistic regression"], rows)
    corruptions = dict.fromkeys(corruption for audit in audits for corruption in audit)
    print_table(
        ["Win rate of a corruption", *VARIANTS],
        [[f"`{name}`", *(f"{audit[name]:.0%}" if name in audit else "" for audit in audits)] for name in corruptions],
    )


if __name__ == "__main__":
    main()
