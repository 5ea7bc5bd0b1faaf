"""The centred updates change the parametrization, and no person's margins."""

import numpy as np
import pytest

import popl
from popl.methods import TextOptions
from popl.methods._encoding import EncodedPreferences
from popl.methods.mixture import _gibbs
from popl.methods.mixture._design import Design
from popl.methods.mixture._log_density import compute_gradient
from popl.methods.mixture._model import MixtureModel

# For each update, a replacement with the same signature that changes nothing.
NO_OP_UPDATES = {
    "_resample_components": lambda state, people, rng: (state.parameters.latents[people], state.assignments[people]),
    "_resample_means": lambda model, state, counts, sums, rng: np.zeros_like(sums),
    "_resample_scales": lambda scales, *_: np.ones_like(scales),
    "_resample_overlap": lambda *_: None,
}


def create_model(variant, rng):
    items = {"item": np.arange(40), "a": rng.normal(size=40), "b": rng.normal(size=40), "kind": list("xy") * 20}
    first, second = rng.integers(20, size=(2, 600)) + 20 * rng.integers(2, size=600)  # two unconnected sets
    answers = {"item": first, "approved": second % 2} if variant == "votes" else {"chosen": first, "rejected": second}
    options = {"constraints": {"a": "decreasing"}} if "constraint" in variant else {}
    options |= {"interactions": [("a", "kind")]} if "interaction" in variant else {}
    prefs = popl.read_preferences(answers | {"annotator": np.arange(600) // 20}, items=items)
    problem = EncodedPreferences.from_preferences(
        prefs, TextOptions(), curved=bool(options), by_pairs=False, **options
    ).problem
    positions = rng.integers(2, size=(2, len(prefs))) if variant == "positions" else prefs.positions
    covariate_rows = np.float32(np.eye(2)[np.arange(30) % 2] - 0.5)[:, : 2 * (variant == "covariates")]
    return MixtureModel(Design.from_problem(problem, positions, rng), covariate_rows, problem.recipe.constraints)


def compute_margins(model, state):
    _gibbs.refresh_state(model, state)
    compute_gradient(model.data, state.parameters, state.assignments, state.buffers, model.allocate_parameters())
    return state.buffers.margins[: len(model.design.winners)].copy()


@pytest.fixture(
    scope="module", params=["pairs", "votes", "positions", "covariates", "constraint", "constraint and interaction"]
)
def model(request):
    return create_model(request.param, np.random.default_rng(0))


@pytest.mark.parametrize("update_name", [*NO_OP_UPDATES, "all"])
def test_an_update_leaves_every_margin_unchanged(model, update_name, monkeypatch):
    for name in NO_OP_UPDATES.keys() - {update_name} if update_name != "all" else ():
        monkeypatch.setattr(_gibbs, name, NO_OP_UPDATES[name])
    state = model.initialize_state(rng := np.random.default_rng(1))
    state.parameters.loadings[:, 0] = rng.standard_normal(len(state.parameters.loadings))
    state.parameters.covariate_effects[:] = rng.standard_normal(state.parameters.covariate_effects.shape)
    state.parameters.component_means[:] *= 0.2  # overlapping components, so that assignments change
    expected, initial_table = compute_margins(model, state), state.parameters.table.copy()
    for _ in range(5):
        _gibbs.update_centred_parameters(model, state, rng, overlap_probability=1)
        np.testing.assert_allclose(compute_margins(model, state), expected, atol=1e-3)
    assert abs(state.parameters.table - initial_table).max() > 0.1


@pytest.mark.parametrize("variant", ["pairs", "votes"])
def test_attribute_weights_that_item_offsets_cancel_return_to_the_prior(variant):
    model = create_model(variant, rng := np.random.default_rng(0))
    design, state = model.design, model.initialize_state(rng)
    axis_count, columns, loadings = design.dense.shape[1], design.overlap.columns, state.buffers.natural.loadings
    state.parameters.loadings[:axis_count, 0] = 30
    _gibbs.refresh_state(model, state)
    state.parameters.loadings[columns, 0] = -design.overlap.features @ loadings[:axis_count, 0] / design.units[columns]
    expected, initial_size = compute_margins(model, state), abs(loadings[:axis_count, 0]).max()
    for _ in range(10):
        _gibbs.update_centred_parameters(model, state, rng, overlap_probability=1)
        np.testing.assert_allclose(compute_margins(model, state), expected, atol=1e-3)
    assert abs(loadings[:axis_count, 0]).max() < initial_size / 10
