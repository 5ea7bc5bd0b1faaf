"""A population as the settings and arrays of a model file. The keys are part of the format."""

from typing import Any, get_args

import numpy as np

from popl.features import Recipe, deserialize_recipe, serialize_recipe
from popl.kernels.lanes import LANES
from popl.population._clustering import Clustering, Verdict
from popl.population._covariates import Covariates
from popl.population._fairness import RewardNormalization
from popl.population._members import Loadings, Members, ResidualPrior
from popl.population._posterior import Posterior
from popl.support.model_file import StoredModel

# The named dimensions of each array, which must agree throughout a file.
_SHAPES = {
    "loadings.values": "reduced draws factors",
    "loadings.axes": "axes dense",
    "loadings.item_sds": "draws factors",
    "loadings.noise_axes": "noise_rank described",
    "members.scores": "members scores",
    "members.basis": "rank features",
    "members.weights": "members",
    "members.prior_weights": "members",
    "members.position_effects": "positions",
    "members.residual_scale": "features",
    "mean_draws.scores": "mean_draws mean_scores",
    "mean_draws.basis": "mean_rank features",
    "mean_draws.weights": "mean_draws",
    "posterior.component_means": "draws components factors",
    "posterior.component_sds": "draws components factors",
    "posterior.component_weights": "draws components",
    "posterior.covariate_effects": "draws levels factors",
    "posterior.residual_sds": "draws residuals",
    "posterior.residual_heads": "residuals features",
    "posterior.is_newcomer": "draws",
    "posterior.mean_correction": "features",
    "clustering.embedding": "crowd_members embedding",
    "clustering.weights": "crowd_members",
    "clustering.responsibilities": "crowd_members camps",
    "clustering.answer_counts": "groups items",
    "clustering.member_indices": "members",
    "normalization.centres": "members",
    "normalization.factors": "members",
    "answered": "answered",
}


def serialize_fields(population: Any) -> StoredModel:
    """The members, the posterior and the mean draws of a Population share one `Loadings`, where they have any."""
    members, posterior, clustering = population.members, population.posterior, population.clustering
    prior = members.residual_prior
    owners = filter(None, (posterior, members, population.mean_draws))
    sources = vars(population) | {"loadings": next((owner.loadings for owner in owners if owner.loadings), None)}
    arrays = {key: getattr(sources.get(key.partition(".")[0]), key.partition(".")[2], None) for key in _SHAPES}
    arrays |= {"members.residual_scale": prior and prior.scale, "answered": population.answered}
    settings = {
        "method": population.method,
        "slip": members.lapse_rate,
        "careless": members.careless_probability,
        "newcomer_probability": prior and prior.newcomer_probability,
        "verdict": clustering.verdict,
        "people": clustering.person_count,
        "evidence": clustering.evidence,
        "numbers": clustering.camp_numbers,
        "disagreement": clustering.disagreement,
        "acquiescence_dominates": clustering.acquiescence_dominates,
        "may_lack_camp": clustering.may_lack_camp,
        "covariates": posterior.covariates.serialize() if posterior else {},
        "diagnostics": population.diagnostic_rows,
        "training": population.training_summary,
        "fingerprint": population.stored_fingerprint,
    }
    stored_arrays = {key: array for key, array in arrays.items() if array is not None}
    return serialize_recipe(StoredModel("population", settings, stored_arrays), population.recipe)


def deserialize_fields(stored: StoredModel, **encoder_options: Any) -> dict[str, Any]:
    """The fields of a Population. Raises ValueError, TypeError or KeyError if the arrays are inconsistent."""
    recipe, settings = deserialize_recipe(stored, **encoder_options), stored.settings
    covariates = Covariates.deserialize(settings["covariates"])
    _validate_arrays(stored.arrays, recipe, covariates)
    if settings["verdict"] not in get_args(Verdict) or not all(0 <= settings[key] <= 1 for key in ("slip", "careless")):
        raise ValueError("its verdict, slip or careless setting is out of range")
    loadings = Loadings(**arrays) if (arrays := stored.select_arrays("loadings.")) else None
    arrays = stored.select_arrays("members.")
    scale = arrays.pop("residual_scale", None)
    members = _create_members(
        arrays,
        loadings,
        residual_prior=None if scale is None else ResidualPrior(scale, float(settings["newcomer_probability"])),
        lapse_rate=settings["slip"],
        careless_probability=settings["careless"],
    )
    posterior = None
    if (arrays := stored.select_arrays("posterior.")) and loadings:
        posterior = Posterior(loadings, covariates=covariates, constraints=recipe.constraints, **arrays)
    clustering = Clustering(
        verdict=settings["verdict"],
        person_count=int(settings["people"]),
        evidence={int(count): (float(gain), float(error)) for count, (gain, error) in settings["evidence"].items()},
        camp_numbers=tuple(map(int, settings["numbers"])),
        disagreement=tuple(map(float, settings["disagreement"])),
        acquiescence_dominates=bool(settings["acquiescence_dominates"]),
        may_lack_camp=bool(settings.get("may_lack_camp")),
        **stored.select_arrays("clustering."),
    )
    normalization = stored.select_arrays("normalization.")
    return {
        "recipe": recipe,
        "members": members,
        "method": str(settings["method"]),
        "clustering": clustering,
        "normalization": RewardNormalization(**normalization) if normalization or not recipe.reference_items else None,
        "posterior": posterior,
        "mean_draws": _create_members(arrays, loadings) if (arrays := stored.select_arrays("mean_draws.")) else None,
        "diagnostic_rows": tuple((str(name), float(r_hat), float(ess)) for name, r_hat, ess in settings["diagnostics"]),
        "answered": stored.arrays["answered"].astype(np.uint64),
        "training_summary": (int(training[0]), float(training[1])) if (training := settings["training"]) else None,
        "stored_fingerprint": settings["fingerprint"],
    }


def _create_members(arrays: dict[str, Any], loadings: Loadings | None, **options: Any) -> Members:
    """The members use `loadings` if they have more scores than their basis has rows."""
    basis = arrays.get("basis")
    factor_count = 0 if basis is None else arrays["scores"].shape[1] - len(basis)
    if factor_count not in (0, loadings and loadings.factor_count):
        raise ValueError("its members' scores do not match their basis")
    options |= arrays | {"basis": basis}
    return Members(loadings=loadings if factor_count else None, **options)


def _validate_arrays(arrays: dict[str, np.ndarray], recipe: Recipe, covariates: Covariates) -> None:
    dense_width, item_count = recipe.origin.dense_width, len(recipe.offsets)
    sizes = {"features": recipe.width, "dense": dense_width, "items": item_count, "factors": LANES}
    sizes |= {"described": recipe.width - item_count - recipe.outside, "levels": len(covariates.mean_row)}
    sizes |= {"reduced": len(arrays.get("loadings.axes", ())) + recipe.width - dense_width}
    sizes |= {} if "members.basis" in arrays else {"scores": recipe.width}
    sizes |= {} if "mean_draws.basis" in arrays else {"mean_scores": recipe.width}
    sizes |= {} if "clustering.member_indices" in arrays else {"crowd_members": len(arrays["members.weights"])}
    for key in _SHAPES.keys() & arrays.keys():
        for dimension, size in zip(_SHAPES[key].split(), arrays[key].shape, strict=True):
            if sizes.setdefault(dimension, size) != size:
                raise ValueError(f"its {key} have the wrong shape")
        if key.endswith("weights") and ((arrays[key] < 0).any() or not np.allclose(arrays[key].sum(-1), 1, 1e-3)):
            raise ValueError(f"its {key} do not sum to 1")
    if (arrays.get("members.residual_scale", np.ones(1)) <= 0).any():
        raise ValueError("its residual scale is not positive")
    if not np.isin(arrays.get("clustering.member_indices", 0), np.arange(sizes["crowd_members"])).all():
        raise ValueError("its clustering.member_indices are out of range")
