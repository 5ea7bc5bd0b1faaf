"""The default fit beside xlogit's mixed logit and NumPyro's NUTS on the camera survey.

Both peers fit a multinomial logit whose coefficients are normal between people: independent in xlogit, and with a full
covariance in NumPyro. The tables have time, new people's log loss, effective sample size and willingness to pay.
"""

from functools import partial
from typing import NamedTuple

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import polars as pl
from _data import (
    Episode,
    compute_episode_losses,
    compute_standard_error,
    predict_episodes,
    read_comparisons,
    split_people,
)
from _measure import Timing, create_parser, format_losses, format_number, print_table, time_call
from numpyro import distributions
from numpyro.infer import NUTS, init_to_median
from scipy.special import expit, softmax
from xlogit import MixedLogit

import popl

CHAIN_COUNT, BRAND_COUNT, PERSON_SAMPLE_COUNT = 2, 4, 10_000


class PeerFit(NamedTuple):
    people: np.ndarray  # (people, features) coefficients of new people
    means: np.ndarray  # (chains, draws, features) population means
    timing: Timing


def build_choice_arrays(prefs: popl.Preferences, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The padded (people, tasks, rejected items, features) differences, chosen minus rejected, and their mask."""
    indices = pl.DataFrame({"person": prefs.annotator, "task": prefs.task}).select(
        pl.col("person").rank("dense") - 1,
        pl.col("task").rank("dense").over("person") - 1,
        alternative=pl.int_range(pl.len()).over("person", "task"),
    )
    indices = tuple(indices.to_numpy().T)
    mask = np.zeros([axis.max() + 1 for axis in indices], bool)
    differences = np.zeros((*mask.shape, features.shape[1]), np.float32)
    mask[indices], differences[indices] = True, features[prefs.chosen] - features[prefs.rejected]
    return differences, mask


def fit_xlogit(differences: np.ndarray, mask: np.ndarray, draw_count: int, seed: int) -> PeerFit:
    """Each task's first alternative is the chosen one, and the features are relative to it."""
    has_task, feature_count = mask.any(axis=2), differences.shape[-1]
    features = np.pad(-differences[has_task], ((0, 0), (1, 0), (0, 0))).astype(float)
    is_available = np.pad(mask[has_task], ((0, 0), (1, 0)), constant_values=True)
    tasks, alternatives = np.indices(is_available.shape).reshape(2, -1)
    model, names = MixedLogit(), [f"x{index}" for index in range(feature_count)]
    data = features.reshape(-1, feature_count), (alternatives == 0) * 1, names, alternatives, tasks
    options = {"panels": has_task.nonzero()[0][tasks], "avail": is_available.ravel() * 1, "n_draws": draw_count}
    randomness = {"randvars": dict.fromkeys(names, "n"), "random_state": seed}
    timing = time_call(partial(model.fit, *data, **options, **randomness, skip_std_errs=True, verbose=0))[1]
    means, deviations = model.coeff_.reshape(2, -1)
    people = means + deviations * np.random.default_rng(seed).standard_normal((PERSON_SAMPLE_COUNT, feature_count))
    return PeerFit(people, means[None, None], timing)


def fit_nuts(differences: np.ndarray, mask: np.ndarray, warmup_count: int, draw_count: int, seed: int) -> PeerFit:
    person_count, feature_count = len(differences), differences.shape[-1]

    def define_model() -> None:
        mean = numpyro.sample("mean", distributions.Normal(0, 5).expand([feature_count]))
        scales = numpyro.sample("scales", distributions.HalfNormal(2.5).expand([feature_count]))
        correlation_root = numpyro.sample("correlation_root", distributions.LKJCholesky(feature_count, 2))
        latents = numpyro.sample("latents", distributions.Normal().expand([person_count, feature_count]))
        coefficients = mean + latents @ correlation_root.T * scales
        logits = jnp.where(mask, -jnp.einsum("ptaf,pf->pta", differences, coefficients), -jnp.inf)
        numpyro.factor("choices", -jax.nn.logsumexp(jnp.pad(logits, ((0, 0), (0, 0), (1, 0))), axis=-1).sum())

    def advance_chain(state, _):
        state = kernel.sample(state, (), {})
        root = distributions.transforms.CorrCholeskyTransform()(state.z["correlation_root"])
        return state, (state.z["mean"], jnp.exp(state.z["scales"])[:, None] * root)  # `z` is unconstrained

    kernel = NUTS(define_model, init_strategy=init_to_median)
    keys = jax.random.split(jax.random.key(seed), CHAIN_COUNT)
    states = [kernel.init(key, warmup_count, model_args=(), model_kwargs={}) for key in keys]
    # `numpyro.infer.MCMC` would compile inside the timed call.
    run_chain = jax.jit(partial(jax.lax.scan, advance_chain, length=warmup_count + draw_count))
    run_chain = run_chain.lower(states[0]).compile()
    traces, timing = time_call(lambda: jax.block_until_ready([run_chain(state)[1] for state in states]))
    means, roots = (np.array(parts, float)[:, warmup_count:] for parts in zip(*traces, strict=True))
    shape = PERSON_SAMPLE_COUNT // (CHAIN_COUNT * draw_count), *means.shape
    people = means + np.matvec(roots, np.random.default_rng(seed).standard_normal(shape))
    return PeerFit(people.reshape(-1, feature_count), means, timing)


def predict_peer(utilities: np.ndarray, prefs: popl.Preferences, episode: Episode) -> np.ndarray:
    """Weight the columns of `utilities` by the multinomial likelihood of the episode's answers."""
    answered, predicted = (utilities[prefs.chosen[rows]] - utilities[prefs.rejected[rows]] for rows in episode[1:])
    tasks = prefs.task[episode.answered]
    return expit(predicted) @ softmax(-np.log1p((np.unique(tasks)[:, None] == tasks) @ np.exp(-answered)).sum(axis=0))


def compute_effects(means: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Population means in natural units, with the brands against their average, as `effects` has them."""
    effects = np.insert(means / scales, 0, 0, axis=-1)
    effects[..., :BRAND_COUNT] -= effects[..., :BRAND_COUNT].mean(axis=-1, keepdims=True)
    return effects


def print_efficiency(sample_sizes: dict[str, np.ndarray], timings: dict[str, Timing]) -> None:
    rows = []
    for name, values in sample_sizes.items():
        summary = np.array([values.min(), np.median(values)])
        rows.append([name, *map(format_number, [*summary, *summary / timings[name].cpu_seconds])])
    print_table(["Effective sample size", "Minimum", "Median", "Minimum per CPU second", "Median per CPU second"], rows)


def print_willingness_to_pay(crowd: popl.Population, names: list[str], peer_effects: dict[str, np.ndarray]) -> None:
    """Price is the last of `names`."""
    table = crowd.effects(per="price").with_columns(name=pl.coalesce("level", "attribute"))
    estimates = {row["name"]: row for row in table.iter_rows(named=True)}
    means = [effects.mean(axis=(0, 1)) for effects in peer_effects.values()]
    rows = [
        [name, "{effect:.2f} ({low:.2f} to {high:.2f})".format(**estimates[name])]
        + [f"{-mean[index] / mean[-1]:.2f}" for mean in means]
        for index, name in enumerate(names[:-1])
    ]
    print_table(["Willingness to pay", "popl (95% interval)", *peer_effects], rows)


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--warmup", type=int, default=200, help="NUTS warm-up iterations for each chain")
    parser.add_argument("--draws", type=int, default=300, help="NUTS draws for each chain")
    parser.add_argument("--halton-draws", type=int, default=1000, help="xlogit's draws; this is its default")
    options = parser.parse_args()
    prefs = read_comparisons(options.data / "camera")
    training, episodes = split_people(prefs, 300, options.seed)
    names, numbers = prefs.items.attributes.columns, prefs.items.attributes.to_numpy().astype(float)
    scales = numbers[:, 1:].std(axis=0)  # the first brand is the base level
    features = numbers[:, 1:] / scales
    popl.fit(training, generations=4)  # compiles or loads the kernels
    crowd, timing = time_call(partial(popl.fit, training))
    arrays = build_choice_arrays(training, features)
    peers = {
        "xlogit": fit_xlogit(*arrays, options.halton_draws, options.seed),
        "NumPyro": fit_nuts(*arrays, options.warmup, options.draws, options.seed),
    }
    timings = {"popl": timing} | {name: peer.timing for name, peer in peers.items()}
    losses = {"popl": compute_episode_losses(predict_episodes(crowd, prefs, episodes))}
    for name, peer in peers.items():
        predict = partial(predict_peer, features @ peer.people.T, prefs)
        losses[name] = compute_episode_losses(list(map(predict, episodes)))
    rows = []
    for name, loss in zip(losses, format_losses([values.mean() for values in losses.values()]), strict=True):
        differences = losses[name] - losses["popl"]
        difference = f"{differences.mean():+.3f} ± {compute_standard_error(differences, episodes):.3f}"
        times = *timings[name], timings[name].wall_seconds / timing.wall_seconds
        rows.append([name, loss, "" if name == "popl" else difference, *map(format_number, times)])
    print_table(["Fit", "Log loss", "Minus popl's", "CPU seconds", "Wall seconds", "Wall time over popl's"], rows)
    effects = {name: compute_effects(peer.means, scales) for name, peer in peers.items()}
    sample_sizes = {
        "popl": crowd.diagnostics.filter(pl.col("quantity").str.starts_with("effect of "))["ess"].to_numpy(),
        "NumPyro": np.array([arviz.ess(draws) for draws in effects["NumPyro"].transpose(2, 0, 1)]),
    }
    print_efficiency(sample_sizes, timings)
    print_willingness_to_pay(crowd, names, effects)


if __name__ == "__main__":
    main()
