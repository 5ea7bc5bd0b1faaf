"""Migrations of model files from earlier versions. No other module depends on their formats."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from popl.support.model_file import StoredModel

_RENAMED_ARRAYS = {
    "places": "clustering.embedding",
    "crowd_weights": "clustering.weights",
    "belonging": "clustering.responsibilities",
    "coordinates": "members.scores",
    "basis": "members.basis",
    "weights": "members.weights",
    "prior": "members.prior_weights",
    "medians": "normalization.centres",
    "factors": "normalization.factors",
}

type Arrays = dict[str, np.ndarray]


def upgrade_model(stored: StoredModel) -> StoredModel:
    if stored.version == 1:
        stored = _upgrade_version_1(stored)
    return _upgrade_version_2(stored) if stored.version == 2 else stored


def _upgrade_version_1(stored: StoredModel, synthetic_item_count: int = 256) -> StoredModel:
    settings, arrays = dict(stored.settings), dict(stored.arrays)
    if "recipe" in settings:
        # Version 1 had no curves or limits, and an item's coefficient applied only if its attributes matched exactly.
        settings["recipe"] = settings["recipe"] | {"curves": [], "tolerant": False, "conventions": {}, "pooling": None}
        settings["recipe"] |= {"outside": False, "only_votes": False}
    if stored.kind == "policies" and settings["method"] == "popl":
        settings["method"] = "popl 0.1"
    if stored.kind == "population":
        from popl.population import compute_principal_components, normalize_rows

        settings |= {"careless": 0.0, "numbers": [], "training": None}
        arrays["places"] = compute_principal_components(normalize_rows(arrays["coordinates"]))
        arrays["crowd_weights"] = arrays["weights"]
        if "family" in arrays and "recipe.ids" not in arrays:
            # The training items were not stored, so standard normal items replace them.
            shape = synthetic_item_count, len(arrays["recipe.centre"])
            arrays["recipe.dense"] = np.random.default_rng(0).standard_normal(shape, np.float32).astype(np.float16)
            arrays["recipe.indicator_columns"] = np.zeros(0, int)
            arrays["recipe.indicator_starts"] = np.zeros(synthetic_item_count + 1, int)
    return replace(stored, settings=settings, arrays=arrays, version=2)


def _upgrade_version_2(stored: StoredModel) -> StoredModel:
    settings, arrays = dict(stored.settings), dict(stored.arrays)
    if "rewards" in settings:
        rewards = _upgrade_version_2(StoredModel("population", settings["rewards"], stored.select_arrays("rewards.")))
        arrays = {key: array for key, array in arrays.items() if not key.startswith("rewards.")}
        arrays |= {f"rewards.{key}": array for key, array in rewards.arrays.items()}
        settings["rewards"] = rewards.settings
    if "recipe" in settings:
        new_settings = {"interactions": [], "directions": [], "nonlinear_numbers": _find_nonlinear_numbers(stored)}
        settings["recipe"] = settings["recipe"] | new_settings
    if stored.kind == "people":
        arrays["people.profile_codes"] = np.zeros((len(arrays["people.places"]), 0), int)
        arrays |= {"people.directions": arrays["basis"]} if "basis" in arrays else {}
        if settings["verdict"] == "spread":  # its table had one group, where there are now two sides
            settings["count"] = settings["count"] or 1
    if stored.kind in ("population", "people"):
        settings, arrays = _upgrade_population(settings, arrays)
    return replace(stored, settings=settings, arrays=arrays, version=3)


def _upgrade_population(settings: dict[str, Any], old_arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    arrays = {key: array for key, array in old_arrays.items() if key.startswith(("recipe.", "people."))}
    arrays |= {new_key: old_arrays[key] for key, new_key in _RENAMED_ARRAYS.items() if key in old_arrays}
    arrays["answered"] = old_arrays["answered"].ravel()
    if (
        "mean_draws" in old_arrays
    ):  # Version 2's intervals were symmetric, so each draw is also reflected about the mean.
        draws = np.vstack(
            [old_arrays["mean_draws"], 2 * old_arrays["mean_draws"].mean(axis=0) - old_arrays["mean_draws"]]
        )
        arrays |= {"mean_draws.scores": draws, "mean_draws.weights": np.full(len(draws), 1 / len(draws))}
    if "family" in old_arrays:
        arrays = {key: array for key, array in arrays.items() if not key.startswith("normalization.")}
        arrays |= _sample_kernels(old_arrays)
    if "directions" in old_arrays:
        arrays |= _convert_loadings(old_arrays)
        # The prior of a new name's weight, which only a model of bare names can be given.
        item_weights = arrays["loadings.values"][: -1 if settings["recipe"]["outside"] else None]
        arrays["loadings.item_sds"] = item_weights.std(axis=0)
    newcomer_probability = float(old_arrays["prior"][old_arrays["weights"] == 0].sum()) if "prior" in old_arrays else 0
    return settings | {
        "newcomer_probability": max(newcomer_probability, 0.01),
        "disagreement": [],
        "acquiescence_dominates": False,
        "covariates": {},
        "diagnostics": [],
        # Runs of `popl explore` store this, to check that they are resumed with the same crowd.
        "fingerprint": hashlib.sha256(
            old_arrays["coordinates"].tobytes() + old_arrays["weights"].tobytes()
        ).hexdigest()[:12],
    }, arrays


def _sample_kernels(old_arrays: Arrays, pair_count: int = 1000, max_residual_rank: int = 32) -> Arrays:
    """Replace each member's normal kernel by antithetic pairs of samples, which preserve its mean."""
    rng, weights, scale = np.random.default_rng(0), old_arrays["weights"], old_arrays["scale"]
    rank, feature_count = old_arrays["basis"].shape
    pair_counts = np.round(pair_count * (weights + old_arrays.get("prior", weights)) / 2).clip(1).astype(int)
    parents = np.arange(len(weights)).repeat(pair_counts)
    # The variance orthogonal to the basis is concentrated in `residual_rank` random directions.
    residual_rank, axes = min(feature_count - rank, max_residual_rank), old_arrays["basis"] / scale
    vectors = rng.standard_normal((residual_rank, feature_count), np.float32)
    residual_axes = np.linalg.qr((vectors - vectors @ axes.T @ axes).T)[0].T * scale
    noise, families = rng.standard_normal((len(parents), rank + residual_rank)), old_arrays["family"][parents]
    for family, (covariance, variance) in enumerate(zip(old_arrays["inside"], old_arrays["outside"], strict=True)):
        variances, rotation = np.linalg.eigh(covariance)
        noise[families == family, :rank] @= (rotation * np.sqrt(variances.clip(0))).T
        noise[families == family, rank:] *= np.sqrt(variance * (feature_count - rank) / max(residual_rank, 1))
    parents, means = np.tile(parents, 2), np.pad(old_arrays["coordinates"], ((0, 0), (0, residual_rank)))
    arrays = {
        "members.scores": (means[parents] + np.vstack([noise, -noise])).astype(np.float32),
        "members.basis": np.vstack([old_arrays["basis"], residual_axes], dtype=np.float32),
        "members.residual_scale": scale,
        "clustering.member_indices": parents,
    }
    return arrays | {
        _RENAMED_ARRAYS[key]: (old_arrays[key] / pair_counts / 2)[parents]
        for key in ("weights", "prior")
        if key in old_arrays
    }


def _convert_loadings(old_arrays: Arrays) -> Arrays:
    """Convert the draws' loadings from the members' basis to the feature space, preserving each draw's mean."""
    directions, means, sds, weights = (
        old_arrays[key].astype(np.float32) for key in ("directions", "centres", "sds", "shares")
    )
    weights /= weights.sum(axis=1, keepdims=True)
    scales, loadings = weights * np.exp(means[..., 0] + sds[..., 0] ** 2 / 2), directions @ old_arrays["basis"]
    factor_terms = ((scales[:, None] @ means[..., 1:]) @ loadings[:, 1:])[:, 0]
    loadings[:, 0] = (old_arrays["mean_draws"] - factor_terms) / scales.sum(axis=1, keepdims=True)
    return {
        "loadings.values": np.ascontiguousarray(loadings.transpose(2, 0, 1)),
        "loadings.axes": np.eye(len(old_arrays["recipe.centre"]), dtype=np.float32),
        "posterior.component_means": means,
        "posterior.component_sds": abs(sds),
        "posterior.component_weights": weights,
        "posterior.covariate_effects": means[:, :0],
        "posterior.residual_sds": means[:, 0, :0],
        "posterior.residual_heads": loadings[0, :0],
        "posterior.is_newcomer": np.zeros(len(means), bool),
        "posterior.mean_correction": np.zeros(loadings.shape[2], np.float32),
    }


def _find_nonlinear_numbers(stored: StoredModel) -> list[str]:
    """The numbers that version 2 showed as curves: those that deviate from a line by 2.5 standard errors."""
    from popl.features import Curve

    arrays, recipe, names = stored.arrays, stored.settings["recipe"], []
    start = len(recipe["attributes"]["numbers"])
    for index, name in enumerate(recipe["curves"]):
        curve = Curve(*(arrays[f"recipe.{part}.{index}"] for part in ("knots", "ends", "lines")))
        columns = slice(start, start := start + len(curve))
        ramps = (
            curve.encode(curve.knots[curve.knots == curve.knots.clip(*curve.ends)]) * arrays["recipe.factor"][columns]
        )
        ramps -= ramps.mean(axis=0)
        variance = (
            (arrays["mean_draws"][:, columns] @ ramps.T).var(axis=0).mean() if "mean_draws" in arrays else 0.05**2
        )
        deviations = ramps @ (arrays["weights"] @ arrays["coordinates"] @ arrays["basis"][:, columns])
        names += [name] * bool(np.square(deviations).mean() > 2.5**2 * variance + 1e-6)
    return names
