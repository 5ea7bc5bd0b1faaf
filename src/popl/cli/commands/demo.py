"""The command `demo`."""

import logging
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from popl.cli import _options as options
from popl.cli._outputs import show_json, show_table, show_text
from popl.support import InputError, validate_output_path

if TYPE_CHECKING:
    from popl.experiments.demo import Demo

_log = logging.getLogger(__name__)


def run_demo(
    output_directory: Annotated[
        Path | None, Option("-o", "--output", help="A new or empty directory for the files. Default: popl-demo.")
    ] = None,
    seed: options.Seed = 0,
    as_json: options.JsonFlag = False,
) -> None:
    """Fit a simulated crowd and write its report.

    It also writes the data and the model, and downloads nothing.
    """
    validate_output_path(output_directory)
    if (
        output_directory
        and output_directory.exists()
        and (not output_directory.is_dir() or any(output_directory.iterdir()))
    ):
        raise InputError(f"{output_directory} already exists, and the demo overwrites nothing. Use a new directory.")
    _log.info("Simulating a crowd and fitting it. The first run also compiles the numba kernels.")

    from popl.experiments.demo import Demo
    from popl.methods import suppress_fit_logs
    from popl.preferences import write_csv
    from popl.report import write_report

    with suppress_fit_logs():
        demo = Demo.from_seed(seed)
    output_directory = output_directory or _create_numbered_directory("popl-demo")
    output_directory.mkdir(exist_ok=True)
    write_csv(demo.canteen.pairs, output_directory / "pairs.csv")
    write_csv(demo.canteen.items, output_directory / "items.csv")
    demo.crowd.save(output_directory / "crowd.popl")
    report_path = (output_directory / "report.html").absolute()
    write_report(demo.crowd, demo.prefs, report_path, title="A simulated canteen", evaluation=demo.evaluation)
    if as_json:
        result = {"camps": demo.match_camps(), "picks": demo.select_best_items()}
        show_json(result | {"evaluation": demo.evaluation.to_dict(), "report": str(report_path)})
    else:
        _show_results(demo)
        show_text(f"\nThe data and the model are in {output_directory}. Open the report in a browser:\n{report_path}")


def _create_numbered_directory(name: str) -> Path:
    """Create the first of `name`, `name-2`, ... that does not exist. `mkdir` is atomic, so concurrent runs differ."""
    for number in count(1):
        with suppress(FileExistsError):
            (directory := Path(name if number == 1 else f"{name}-{number}")).mkdir()
            break
    return directory


def _show_results(demo: Demo) -> None:
    from popl.evaluation import POOLED

    prefs, evaluation, true_camps = demo.prefs, demo.evaluation, list(demo.canteen.utilities)
    show_text(f"{prefs.people} simulated diners made {len(prefs):,} choices between two of {len(prefs.items)} lunches.")
    show_table(
        ["popl finds", "share", "favourite", "hidden truth"],
        [
            [row["camp"], f"{row['share']:.0%}", row["favourite"], f"{row['hidden_camp']}, {row['hidden_share']:.0%}"]
            for row in demo.match_camps()
        ],
        title=f"popl is told neither who is in which of {len(true_camps)} hidden camps, nor how many there are.\n",
    )
    show_text()
    show_table(
        ["One lunch for all: its true rank", *true_camps],
        [
            [f"{name}: {pick['item']}", *(f"#{rank}" for rank in pick["true_ranks"].values())]
            for name, pick in zip(["pooled", "popl, fair"], demo.select_best_items().values(), strict=True)
        ],
    )
    show_text()
    rows = []
    for label, method in [("one pooled reward", POOLED), ("popl", evaluation.method)]:
        group_rows = evaluation.groups.filter(method=method, answers=evaluation.headline)
        accuracy_by_camp = dict(group_rows.select("group", "accuracy").rows())
        accuracies = [evaluation.row(method)["accuracy"], *map(accuracy_by_camp.get, true_camps)]
        rows.append([label, *("" if accuracy is None else f"{accuracy:.0%}" for accuracy in accuracies)])
    show_table([f"Right, after {evaluation.headline} answers", "new diners", *true_camps], rows)
