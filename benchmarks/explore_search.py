"""QDAIF beside the paper's baselines on symbolic regression, whose evaluator is exact.

A text is a Python expression in x and y. Its quality is its squared correlation with a target function that the writer
never sees, and its cell is the number of times that it uses each variable, from 0 to 5 or more.
"""

import argparse
import ast
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched

import numpy as np
from _measure import print_table

from popl import qd

OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power}
FUNCTIONS = {"abs": np.abs, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "exp": np.exp, "log": np.log}
POINTS = dict(zip("xy", np.random.default_rng(0).uniform(-2, 2, (2, 200)), strict=True))
SEEDS = "x * y + 1", "2 * x - y", "(x + y) * (x - 3)"
# Each setting is a method and changes to the task. The last is the QDAIF paper's algorithm.
SETTINGS = {
    "QDAIF": ("qdaif", {}),
    "Novelty search": ("novelty-search", {}),
    "Random search": ("random-search", {}),
    "Quality only": ("quality-only", {}),
    "Shuffled few-shot": ("shuffled-few-shot", {}),
    "Fixed few-shot": ("fixed-few-shot", {}),
    "QDAIF with LMX-Near alone": ("qdaif", {"mutation": "near", "aim": 0}),
}


def evaluate_node(node: ast.expr) -> np.ndarray:
    """Interpret an expression without running it as Python."""
    match node:
        case ast.Constant(value=int() | float() as value):
            return np.full_like(POINTS["x"], value)
        case ast.Name(id=name) if name in POINTS:
            return POINTS[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -evaluate_node(operand)
        case ast.BinOp(left=left, op=operator, right=right) if type(operator) in OPERATORS:
            return OPERATORS[type(operator)](evaluate_node(left), evaluate_node(right))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in FUNCTIONS:
            return FUNCTIONS[name](evaluate_node(argument))
    raise ValueError(f"{ast.unparse(node)} is not allowed")


def create_task(seed: int, **changes: object) -> qd.Task:
    """The target is a polynomial of degree 3 in x and y, with standard normal coefficients drawn from `seed`."""
    powers = [(i, j) for i in range(4) for j in range(4 - i)]
    terms = np.array([POINTS["x"] ** i * POINTS["y"] ** j for i, j in powers])
    target = np.random.default_rng(seed).normal(size=len(terms)) @ terms

    def evaluate(formula: str) -> qd.Evaluation:
        tree = ast.parse(formula.strip(), mode="eval").body
        names = [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]
        with np.errstate(all="raise"):
            values = evaluate_node(tree)
            quality = np.corrcoef(values, target)[0, 1] ** 2 if values.std() > 1e-9 else 0
        return qd.Evaluation(quality, {f"{name} count": names.count(name) for name in POINTS})

    axes = [qd.Axis(name=f"{name} count", edges=range(1, 6)) for name in POINTS]
    options = {"format": "python", "multiline": False, "max_tokens": 32} | changes
    return qd.Task(write="a formula", evaluator=evaluate, axes=axes, seeds=SEEDS, **options)


class SimulatedWriter:
    """Genetic programming on a prompt's examples: it replaces a random subtree of one, and ignores all instructions."""

    name, is_local = "simulated", True

    def write(self, prompts: Sequence[qd.Prompt]) -> Iterator[dict[int, qd.Reply]]:
        yield {index: self._create_reply(prompt) for index, prompt in enumerate(prompts)}

    def _create_reply(self, prompt: qd.Prompt) -> qd.Reply:
        rng = np.random.default_rng(prompt.seed)
        examples = re.findall(r"Example.*:\n```python\n(.*)\n```", prompt.instruction)

        def sample_subtree() -> tuple[str, ast.expr]:
            formula = examples[rng.integers(len(examples))]
            nodes = [node for node in ast.walk(ast.parse(formula)) if isinstance(node, ast.expr)]
            return formula, nodes[rng.integers(len(nodes))]

        try:
            (formula, node), (_, donor) = sample_subtree(), sample_subtree()
        except SyntaxError:
            return qd.Reply("")
        insertion = ast.unparse(donor) if rng.random() < 0.5 else rng.choice([*"xyxy123"])
        if rng.random() < 0.5:
            insertion = f"{ast.unparse(node)} {rng.choice([*'+-*'])} ({insertion})"
        child = ast.unparse(ast.parse(f"{formula[: node.col_offset]}({insertion}){formula[node.end_col_offset :]}"))
        return qd.Reply(child, cut_off=len(child) > 2.5 * prompt.max_tokens)


class SharedWriter:
    """Merges the batches of `run_count` concurrent runs, since a CPU decodes large batches much more efficiently."""

    is_local = True

    def __init__(self, model: qd.LanguageModel, run_count: int) -> None:
        self.name, self._model = model.name, model
        self._prompts: list[qd.Prompt] = []
        self._replies: dict[qd.Prompt, qd.Reply] = {}
        self.barrier = threading.Barrier(run_count, self._generate)

    def write(self, prompts: Sequence[qd.Prompt]) -> Iterator[dict[int, qd.Reply]]:
        self._prompts.extend(prompts)
        self.barrier.wait()
        yield {index: self._replies[prompt] for index, prompt in enumerate(prompts)}

    def _generate(self) -> None:
        prompts = sorted(
            set(self._prompts), key=lambda prompt: (prompt.document or f"~{prompt.instruction}", prompt.seed)
        )
        self._prompts = []
        for batch in batched(prompts, 300, strict=False):
            for replies in self._model.write(batch):
                self._replies |= {batch[index]: reply for index, reply in replies.items()}


def run_searches(writer_name: str, settings: dict, seeds: range, evaluation_count: int) -> dict[str, list[qd.Run]]:
    trials = [(name, seed) for name in settings for seed in seeds]
    is_simulated = writer_name == SimulatedWriter.name
    writer = SimulatedWriter() if is_simulated else SharedWriter(qd.local_model(writer_name), len(trials))

    def run_trial(name: str, seed: int) -> qd.Run:
        method, changes = settings[name]
        explore = partial(qd.explore, writer=writer, judge=writer, evaluations=evaluation_count)
        try:
            return explore(create_task(seed, **changes), method=method, seed=seed)
        except BaseException:
            if not is_simulated:
                writer.barrier.abort()
            raise

    with ThreadPoolExecutor(1 if is_simulated else len(trials)) as pool:
        runs = list(pool.map(run_trial, *zip(*trials, strict=True)))
    return dict(zip(settings, map(list, batched(runs, len(seeds), strict=True)), strict=True))


def print_comparison(writer_name: str, runs: dict[str, list[qd.Run]]) -> None:
    """Intervals are 95% percentile intervals from a paired bootstrap over seeds."""
    curves = {name: np.array([[point.qd_score for point in run.curve] for run in runs[name]]) for name in runs}
    seed_count, evaluation_count = next(iter(curves.values())).shape
    # The first resample is the data itself.
    samples = np.vstack([np.arange(seed_count), np.random.default_rng(0).integers(seed_count, size=(2000, seed_count))])
    means = {name: curve[samples].mean(axis=1) for name, curve in curves.items()}
    baselines = [name for name in runs if runs[name][0].settings["method"] != "qdaif"]
    best_baseline_scores = np.max([means[name][:, -1] for name in baselines], axis=0)

    def format_interval(values: np.ndarray, number_format: str) -> str:
        bounds = values[0], *np.quantile(values[1:], [0.025, 0.975], method="nearest")
        return "{} ({} to {})".format(
            *(format(bound, number_format) if bound < np.inf else "never" for bound in bounds)
        )

    rows = []
    for name, mean in means.items():
        has_reached = mean >= best_baseline_scores[:, None]
        counts = np.where(has_reached.any(axis=1), has_reached.argmax(axis=1) + 1, np.inf)
        rejected_fraction = np.mean([run.rejections.total() / evaluation_count for run in runs[name]])
        rows.append(
            [
                name,
                format_interval(mean[:, -1], ".2f"),
                f"{np.mean([run.coverage for run in runs[name]]):.0%}",
                f"{rejected_fraction:.0%}",
                "" if name in baselines else format_interval(counts, ",.0f"),
            ]
        )
    title = f"{writer_name.rpartition('/')[2]} writer, {evaluation_count:,} evaluations, {seed_count} seeds"
    print_table([title, "QD score", "Coverage", "Rejected", "Evaluations to reach the best baseline's score"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help='A model, or "simulated".')
    parser.add_argument("--evaluations", type=int, default=200, help="A multiple of 20.")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=7000, help="The first seed.")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.seeds)
    print_comparison(options.writer, run_searches(options.writer, SETTINGS, seeds, options.evaluations))


if __name__ == "__main__":
    main()
