"""The wall time of public functions on a small and a large simulated input, each beside a floor.

tables.py times the analyst's tables and the report, commands.py `evaluate`, and scaling.py the default fit.
"""

import tomllib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from _jobs import (
    SIZES,
    InstantWriter,
    Measurement,
    Size,
    print_measurements,
    run_instant_search,
    write_conjoint_study,
    write_text_survey,
)
from _measure import create_parser, measure_seconds

import popl
from popl import design, qd
from popl.language_models import Prompt
from popl.methods import METHODS, refit
from popl.preferences import read_items
from popl.report import write_run_report

type Job = Callable[[], object]


def time_job(job: Job) -> float:
    """A call that takes under a second is timed again, so that its time excludes imports and loading kernels."""
    seconds = measure_seconds(job)
    return min(seconds, measure_seconds(job)) if seconds < 1 else seconds


def measure_jobs(floor_name: str, floor: Job, jobs: dict[str, Job]) -> list[Measurement]:
    floor_seconds = time_job(floor)
    return [Measurement(name, floor_name, time_job(job), floor_seconds) for name, job in jobs.items()]


def run_passes(row_count: int, pass_count: int = 1) -> None:
    """A pass is the product of `row_count` rows of 16 features with 1,000 members, and a tanh."""
    rows, members = np.full((256, 16), 0.01, np.float32), np.ones((16, 1000), np.float32)
    for start in [*range(0, row_count, len(rows))] * pass_count:
        np.tanh(rows[: row_count - start] @ members)


def measure_survey_functions(size: Size, rng: np.random.Generator) -> Iterator[Measurement]:
    """`replace` copies a population without its cached results."""
    write_conjoint_study(size, rng)
    study = design.read_specification("study.toml")
    table, prefs = design.generate_design(study), popl.read_preferences("survey.csv")
    crowd, pooled = popl.fit(prefs), popl.fit(prefs, "bradley-terry")
    items, answers, market = read_items("items.csv"), popl.read_preferences("person.csv"), pl.read_csv("market.csv")
    people, camps = crowd.people(prefs), crowd.camps(2)
    about = {"annotator": prefs.annotator_ids, "age": rng.choice(["young", "old"], prefs.people)}
    annotators = np.resize(prefs.annotator_ids.to_numpy(), len(items)).tolist()
    responses = pl.read_csv("survey.csv").filter(choice=1).select("annotator", "version", "task", best="alternative")
    crowd.save("crowd.popl")
    people.save("people.popl")
    jobs = {
        "`read_preferences`": partial(popl.read_preferences, "survey.csv"),
        "`create_answer_table`": partial(design.create_answer_table, study, table, responses),
    }
    yield from measure_jobs("parse", partial(pl.read_csv, "survey.csv"), jobs)
    jobs = {"`read_items`": partial(read_items, "items.csv")}
    yield from measure_jobs("parse", partial(pl.read_csv, "items.csv"), jobs)
    jobs = {"`read_specification`": partial(design.read_specification, "study.toml")}
    yield from measure_jobs("parse", lambda: tomllib.loads(Path("study.toml").read_text()), jobs)
    jobs = {
        "`generate_design`": partial(design.generate_design, study),
        "`compute_d_error`": partial(design.compute_d_error, study, table),
        "`predict_standard_errors`": partial(design.predict_standard_errors, study, table),
        "`rewards`": lambda: replace(crowd).rewards(items),
        "`score`": lambda: replace(crowd).score(items),
        '`score(by="fair")`': lambda: replace(crowd).score(items, "fair"),
        "`approval`": lambda: replace(crowd).approval(items),
        "`next_question`": lambda: replace(crowd).next_question(items),
        "`next_vote`": lambda: replace(crowd).next_vote(items),
        "`find_fair_pick`": lambda: replace(crowd).find_fair_pick(items),
        "`sweep_attribute`": lambda: replace(crowd).sweep_attribute(market, "0", "price"),
        "`optimize_product`": lambda: replace(crowd).optimize_product(market),
        "`heads`, `mean_head`": lambda: (replace(crowd).heads(), replace(crowd).mean_head()),
        "`Camps.effects`, `attributes`": lambda: (camps.effects(), camps.attributes()),
        "`Camps.standings`": partial(camps.standings, items),
        "`Camps.common_ground`": partial(camps.common_ground, items),
        "`Camps.dividing`": partial(camps.dividing, items),
        "`Camps.representative`": partial(camps.representative, items),
        "`People.score`": partial(people.score, items),
        "`People.score_each`": partial(people.score_each, items, annotators),
        "`People.heads`": people.heads,
    }
    yield from measure_jobs("item pass", partial(run_passes, len(items)), jobs)
    jobs = {
        "`Preferences.take`": partial(prefs.take, rng.permutation(len(prefs))),
        "`predict`": lambda: replace(crowd).predict(prefs),
        "`evaluate_holdouts`": lambda: replace(crowd).evaluate_holdouts(prefs),
        "`Camps.membership`": lambda: replace(crowd).camps(2).membership(prefs),
        "`Camps.positions`": lambda: replace(crowd).camps(2).positions(prefs),
        "`Camps.profile`": lambda: replace(crowd).camps(2).profile(prefs, pl.DataFrame(about)),
        "`Camps.comparisons`": lambda: replace(crowd).camps(2).comparisons(prefs),
    }
    jobs |= {f"`fit`, `{method}`": partial(popl.fit, prefs, method) for method in METHODS if method != "popl"}
    yield from measure_jobs("answer pass", partial(run_passes, len(prefs)), jobs)
    jobs = {
        "`personalize`": lambda: replace(crowd).personalize(answers),
        "`cater`": lambda: replace(crowd).cater(answers),
        "`refit`": partial(refit, pooled, answers, pull=1),
        "`People.update`, one person": partial(people.update, answers),
    }
    yield from measure_jobs("30 passes of one person", partial(run_passes, len(answers), 30), jobs)
    for name, model, path in ("Population", crowd, Path("crowd.popl")), ("People", people, Path("people.popl")):
        jobs = {f"`{name}.save`": partial(model.save, path), f"`load` of `{name}`": partial(popl.load, path)}
        yield from measure_jobs("copy the file", partial(path.copy, "copy.popl"), jobs)


def measure_text_functions(size: Size, rng: np.random.Generator) -> Iterator[Measurement]:
    import torch
    from sentence_transformers import SentenceTransformer

    from popl.features.text import DEFAULT_MODEL
    from popl.integrations import PopulationLoss, compute_score, reward_function

    write_text_survey(size, rng)
    prefs = popl.read_preferences("pairs.csv", items="texts.csv")
    popl.fit(prefs).save("crowd.popl")
    crowd, uncached = popl.load("crowd.popl"), popl.load("crowd.popl", cache=False)
    prompt, texts = "What does the town need?", prefs.items.texts.to_list()[:256]
    encoder, reward = SentenceTransformer(DEFAULT_MODEL), reward_function(uncached, by="fair")
    jobs = {
        "`reward_function`, up to 256 texts": partial(reward, prompts=[prompt] * len(texts), completions=texts),
        "`novelty`, up to 256 texts": partial(uncached.novelty, texts, prompts=prompt),
    }
    yield from measure_jobs("encode", partial(encoder.encode, texts), jobs)
    options = {"extra_info": {"prompt": prompt}, "model": str(Path("crowd.popl").resolve())}
    compute_score("", "A bridge.", **options)  # loads the model
    jobs = {"`compute_score`, one text": lambda: compute_score("", f"{rng.integers(10**6)} new parks.", **options)}
    yield from measure_jobs("encode", partial(encoder.encode, "12345 new parks."), jobs)
    jobs = {"`Camps.split_preferences`": lambda: replace(crowd).camps(2).split_preferences(prefs)}
    yield from measure_jobs("answer pass", partial(run_passes, len(prefs)), jobs)
    loss, head, (chosen, rejected) = PopulationLoss(prefs, 384), torch.nn.Linear(384, 1), torch.randn(2, 64, 384)
    jobs = {"`PopulationLoss`, 64 pairs": lambda: loss(chosen, rejected, torch.arange(64)).backward()}
    yield from measure_jobs(
        "Bradley-Terry loss",
        lambda: torch.nn.functional.softplus(head(rejected) - head(chosen)).mean().backward(),
        jobs,
    )
    prompts = [Prompt("", seed=seed) for seed in range(size.evaluation_count)]
    jobs = {"`explore`, with instant models": partial(run_instant_search, size.evaluation_count)}
    yield from measure_jobs("write the texts", partial(InstantWriter().write, prompts), jobs)
    run = run_instant_search(size.evaluation_count, "search.run")
    jobs = {
        "`open_run`, `elites`": lambda: qd.open_run("search.run").elites,
        "`write_run_report`": partial(write_run_report, run, "map.html"),
    }
    yield from measure_jobs("copy the file", partial(Path("search.run").copy, "copy.run"), jobs)


def measure_policy_functions(size: Size, rng: np.random.Generator) -> Iterator[Measurement]:
    import gymnasium
    import torch

    from popl.policies import LearnedReward, SegmentPreferences, clone, cut, fit_policies, rollouts

    env, pair_count, segment_length = gymnasium.make("CartPole-v1"), size.segment_pair_count, 8
    layers = torch.nn.Linear(4, 128), torch.nn.Tanh(), torch.nn.Linear(128, 128), torch.nn.Tanh()
    network = torch.nn.Sequential(*layers, torch.nn.Linear(128, 2))
    optimizer = torch.optim.Adam(network.parameters())

    def run_steps(env: gymnasium.Env, step_count: int) -> None:
        env.reset(seed=0)
        for step in range(step_count):
            if any(env.step(step % 2)[2:4]):
                env.reset()

    def train_network() -> None:
        for _ in range(1000):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(torch.ones(64, 4)), torch.ones(64, dtype=torch.long)).backward()
            optimizer.step()

    @torch.inference_mode()
    def run_network(row_count: int) -> None:
        network(torch.ones(row_count, 4))

    roll_out = partial(rollouts, env, lambda _: int(rng.random() < 0.5), episodes=size.episode_count)
    episodes, annotators = roll_out(), np.arange(pair_count) // 10
    cut_segments = partial(cut, episodes, length=segment_length, count=2 * pair_count)
    segments = cut_segments()
    # Every second person prefers the left action.
    pairs = zip(annotators % 2 * 2 - 1, segments[::2], segments[1::2], strict=True)
    ranked = (sorted(pair, key=lambda segment: sign * segment.actions.mean()) for sign, *pair in pairs)
    sides = list(map(list, zip(*ranked, strict=True)))
    prefs, cloned = SegmentPreferences.from_pairs(*sides, annotator=annotators), clone(episodes, env.action_space)
    step_count, crowds = sum(len(episode.actions) for episode in episodes), []
    yield from measure_jobs("step", partial(run_steps, env, step_count), {"`rollouts`": roll_out})
    jobs = {"`cut`": cut_segments, "`from_pairs`": partial(SegmentPreferences.from_pairs, *sides)}
    jobs["`for_rewards`"] = prefs.for_rewards
    yield from measure_jobs(
        "stack", lambda: np.stack([segment.observations[:segment_length] for segment in segments]), jobs
    )
    jobs = {"`clone`": partial(clone, episodes, env.action_space)}
    jobs["`fit_policies`"] = lambda: crowds.append(fit_policies(prefs, cloned))
    yield from measure_jobs("1,000 Adam steps", train_network, jobs)
    crowd, answers, observation = crowds[0], prefs.take(range(10)), episodes[0].observations[0]
    observations = np.concatenate([episode.observations for episode in episodes])
    for row_count, jobs in (
        (2 * segment_length * pair_count, {"`predict`": partial(crowd.predict, prefs)}),
        (
            20 * segment_length,
            {f"`{name}`": partial(getattr(crowd, name), answers) for name in ("personalize", "margins")},
        ),
        (len(observations), {"`probabilities`": partial(crowd.probabilities, observations)}),
        (1, {f"An action of the {by} policy": partial(crowd.policy(by=by), observation) for by in ("mean", "fair")}),
    ):
        yield from measure_jobs("forward", partial(run_network, row_count), jobs)
    reward_env = LearnedReward(env, popl.fit(prefs.for_rewards(), "bradley-terry"))
    jobs = {"`LearnedReward`, 1,000 steps": partial(run_steps, reward_env, 1000)}
    yield from measure_jobs("step", partial(run_steps, env, 1000), jobs)
    crowd.save(path := Path("crowd.popl"))
    jobs = {"`save`": partial(crowd.save, path), "`load`": partial(popl.load, path)}
    yield from measure_jobs("copy the file", partial(path.copy, "copy.popl"), jobs)


GROUPS = {
    "surveys": ("Surveys", measure_survey_functions),
    "texts": ("Texts and runs", measure_text_functions),
    "policies": ("Policies", measure_policy_functions),
}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    print_measurements(*GROUPS[options.group], options.sizes, options.seed)


if __name__ == "__main__":
    main()
