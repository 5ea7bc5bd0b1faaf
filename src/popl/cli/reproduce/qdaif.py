"""The QDAIF paper's experiment: `qdaif`."""

import logging
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Option

from popl.cli._options import JsonFlag
from popl.cli._outputs import show_json, show_table, show_text
from popl.support import InputError


def reproduce_qdaif(
    output_directory: Annotated[
        Path, Option("--output", "-o", help="A directory for the runs and curves.png. Run again to resume.")
    ] = Path("qdaif-results"),
    task: Annotated[
        list[str] | None, Option(help="A preset or task file; may be repeated. [default: opinions, stories]")
    ] = None,
    evaluations: Annotated[int, Option(min=1, help="The number of evaluations in each run.")] = 300,
    seeds: Annotated[int, Option(min=1, help="Seeds for QDAIF, fixed few-shot and novelty search.")] = 3,
    other_seeds: Annotated[int, Option(min=0, help="Seeds for the other three baselines, on the first task.")] = 1,
    writer: Annotated[str | None, Option(help="A local model, as for `popl explore`.")] = None,
    judge: Annotated[str | None, Option(help="A local model, as for `popl explore`.")] = None,
    unseen_judge: Annotated[str | None, Option(help="A local model that only scores the final elites.")] = None,
    table_only: Annotated[bool, Option("--table-only", help="Run nothing; show what has finished.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """QDAIF beside five baselines, on equal budgets and identical bins. It takes hours on a CPU."""
    from popl import qd
    from popl.experiments import qdaif

    tasks = task or ["opinions", "stories"]
    for name in tasks:
        qd.read_task(name)
    trials = qdaif.schedule_trials(tasks, seeds=seeds, other_seeds=other_seeds)
    writer, judge, unseen = writer or qd.DEFAULT_WRITER, judge or qd.DEFAULT_JUDGE, unseen_judge or qdaif.UNSEEN_JUDGE
    if unseen in (writer, judge):
        raise InputError(f"--unseen-judge must differ from --writer and --judge, but the search uses {unseen}.")
    if not table_only:
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot create the directory {output_directory}: {error.strerror}.") from error
        logging.getLogger(__name__).info(
            f"{len(trials)} runs of {evaluations} evaluations, stored in {output_directory}."
        )
        models = {name: qd.local_model(name) for name in (writer, judge, unseen)}
        qdaif.run_trials(
            trials,
            output_directory,
            evaluations=evaluations,
            writer=models[writer],
            judge=models[judge],
            unseen=models[unseen],
        )
    results = qdaif.summarize_trials(trials, output_directory, evaluations=evaluations, unseen=unseen)
    if not results:
        raise InputError(f"No run of {evaluations} evaluations has finished in {output_directory}.")
    qdaif.plot_curves(results, output_directory / "curves.png")
    if as_json:
        show_json({"evaluations": evaluations, "unseen_judge": unseen, "results": list(map(asdict, results))})
        return
    show_table(
        [
            "Task",
            "Method",
            "Seeds",
            "QD score",
            "Coverage",
            "Matches fixed few-shot at",
            "Unseen judge",
            "Its question alone",
        ],
        [
            [
                f"{result.task} ({result.cells} cells)",
                result.method,
                len(result.qd_scores),
                _format_mean_and_range(result.qd_scores),
                f"{fmean(result.coverages):.0%}",
                result.evaluations_to_match or "-",
                _format_mean_and_range(result.unseen_qd_scores),
                _format_mean_and_range(result.unseen_answers),
            ]
            for result in results
        ],
    )
    show_text(
        f"\nMeans over seeds, with their range. The unseen judge is {unseen}. Curves: {output_directory / 'curves.png'}"
    )


def _format_mean_and_range(scores: list[float]) -> str:
    return f"{fmean(scores):.2f}" + (f" ({min(scores):.2f} to {max(scores):.2f})" if len(scores) > 1 else "")
