"""Reference models that share no code with popl: pooled, refitted and latent-class logit.

An item's utility is its row of `features` times a vector of coefficients. The last row is the outside option's.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from _data import Episode, compute_episode_losses, embed_texts
from scipy import optimize, sparse
from scipy.special import expit, log_expit, logsumexp, softmax

import popl
from popl.preferences import Items

RIDGES, CLASS_COUNTS, COMPONENT_COUNT = (0.25, 1, 4, 16), (2, 4, 8), 48


def create_feature_sets(items: Items) -> Iterator[sparse.csr_array]:
    """Standardized attributes. Texts get an indicator each, without and with the embeddings' principal components."""
    if items.texts is None:
        numbers = items.attributes.to_numpy().astype(float)
        candidates = [(numbers - numbers.mean(axis=0)) / numbers.std(axis=0)]
    else:
        embeddings = embed_texts(items)
        left, singular_values, _ = np.linalg.svd(embeddings - embeddings.mean(axis=0), full_matrices=False)
        components = (left * singular_values)[:, :COMPONENT_COUNT]
        components /= np.sqrt(components.var(axis=0).sum())
        candidates = [np.hstack([np.eye(len(items)), scale * components]) for scale in (0, 1, 3)]
    for features in candidates:
        yield sparse.csr_array(np.pad(features, ((0, 1), (0, 0))))


def minimize(objective: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray) -> np.ndarray:
    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 100, "ftol": 1e-6}).x


def fit_classes(
    prefs: popl.Preferences, features: sparse.csr_array, prior_mean: np.ndarray, class_count: int, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """The (features, classes) coefficients and the classes' log weights. One class is the pooled logit.

    They maximize sum_people log sum_classes weight * prod_answers sigmoid(margin), minus ridge / 2 times the squared
    distance of the coefficients from `prior_mean`.
    """
    indicators = sparse.eye_array(features.shape[0], format="csr")
    differences = indicators[prefs.chosen] - indicators[prefs.rejected]
    person_indices = np.unique(prefs.annotator, return_inverse=True)[1]
    by_person = sparse.eye_array(person_indices.max() + 1, format="csr")[person_indices].T

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits, offsets = parameters[:class_count], parameters[class_count:].reshape(-1, class_count)
        probabilities = expit(differences @ (features @ (prior_mean[:, None] + offsets))).clip(1e-300)
        log_joint = by_person @ np.log(probabilities) + logits - logsumexp(logits)
        responsibilities = softmax(log_joint, axis=1)
        residuals = responsibilities[person_indices] * (1 - probabilities)
        logit_gradient = (softmax(logits) - responsibilities).sum(axis=0)
        offset_gradient = ridge * offsets - features.T @ (differences.T @ residuals)
        loss = ridge / 2 * (offsets**2).sum() - logsumexp(log_joint, axis=1).sum()
        return loss, np.append(logit_gradient, offset_gradient)

    start = np.random.default_rng(0).normal(0, 0.01, class_count * (1 + features.shape[1]))
    logits, offsets = np.split(minimize(compute_objective, start), [class_count])
    return prior_mean[:, None] + offsets.reshape(-1, class_count), logits - logsumexp(logits)


def predict_mixture(
    utilities: np.ndarray, log_weights: np.ndarray, prefs: popl.Preferences, episode: Episode
) -> np.ndarray:
    """Weight the columns of `utilities` by Bayes' rule on the episode's answers."""
    answered, predicted = (utilities[prefs.chosen[rows]] - utilities[prefs.rejected[rows]] for rows in episode[1:])
    return expit(predicted) @ softmax(log_weights + log_expit(answered).sum(axis=0))


def predict_refitted(
    features: np.ndarray, pooled: np.ndarray, ridge: float, prefs: popl.Preferences, episode: Episode
) -> np.ndarray:
    """Refit to the episode's answers, with a ridge toward `pooled`. The change lies in the span of those answers."""
    answered, predicted = (features[prefs.chosen[rows]] - features[prefs.rejected[rows]] for rows in episode[1:])
    basis, triangle = np.linalg.qr(answered.T)
    pooled_margins = answered @ pooled

    def compute_objective(offset: np.ndarray) -> tuple[float, np.ndarray]:
        margins = pooled_margins + offset @ triangle
        return ridge / 2 * offset @ offset - log_expit(margins).sum(), ridge * offset - triangle @ expit(-margins)

    return expit(predicted @ (pooled + basis @ minimize(compute_objective, np.zeros(len(triangle)))))


def predict_references(
    training: popl.Preferences, prefs: popl.Preferences, episodes: list[Episode]
) -> dict[str, list[np.ndarray]]:
    """Each reference's probabilities, under the settings with the lowest log loss on `episodes`."""

    def compute_loss(probabilities: list[np.ndarray]) -> float:
        return compute_episode_losses(probabilities).mean()

    def predict_classes(features: sparse.csr_array, coefficients: np.ndarray, log_weights: np.ndarray) -> list:
        utilities = features @ coefficients
        return [predict_mixture(utilities, log_weights, prefs, episode) for episode in episodes]

    pooled_models = [
        (features, *fit_classes(training, features, np.zeros(features.shape[1]), 1, ridge))
        for features, ridge in itertools.product(create_feature_sets(prefs.items), RIDGES)
    ]
    pooled_model = min(pooled_models, key=lambda model: compute_loss(predict_classes(*model)))
    features, pooled = pooled_model[0], pooled_model[1][:, 0]
    dense_features = features.toarray()
    candidates = {
        "Pooled": [predict_classes(*pooled_model)],
        "Refitted": [
            [predict_refitted(dense_features, pooled, ridge, prefs, episode) for episode in episodes]
            for ridge in RIDGES
        ],
        "Latent class": [
            predict_classes(features, *fit_classes(training, features, pooled, class_count, ridge))
            for class_count, ridge in itertools.product(CLASS_COUNTS, RIDGES[:3])
        ],
    }
    return {name: min(predictions, key=compute_loss) for name, predictions in candidates.items()}
