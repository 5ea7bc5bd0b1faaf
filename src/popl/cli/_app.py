"""The command table, and the entry point, which reports an `InputError` as one line with exit status 2."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Callable

import typer

from popl.cli._options import expand_option_groups
from popl.cli.commands import (
    ask,
    camps,
    demo,
    design,
    evaluation,
    explore,
    fitting,
    inspect,
    market,
    report,
    scoring,
    serving,
)
from popl.cli.reproduce import popl_paper, qdaif
from popl.support import InputError, escape_controls

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "design": design.design_study,
    "ask": ask.run_study,
    "inspect": inspect.inspect_answers,
    "means": inspect.write_marginal_means,
    "fit": fitting.fit_model,
    "diagnostics": fitting.write_diagnostics,
    "personalize": fitting.personalize_model,
    "evaluate": evaluation.evaluate_method,
    "holdouts": evaluation.evaluate_holdouts,
    "audit": evaluation.audit_reward,
    "report": report.generate_report,
    "score": scoring.score_items,
    "ranking": scoring.rank_items,
    "slate": scoring.select_slate,
    "effects": scoring.write_effects,
    "camps": camps.write_camps,
    "people": camps.write_people,
    "approval": camps.write_approvals,
    "split": camps.split_preferences,
    "shares": market.write_shares,
    "simulate": market.simulate_market,
    "sweep": market.sweep_attribute,
    "optimize": market.optimize_product,
    "turf": market.write_turf,
    "maxdiff": market.write_maxdiff_scores,
    "serve": serving.serve_model,
    "export": serving.export_model,
    "explore": explore.run_search,
}
_EXPERIMENTS: dict[str, Callable[..., None]] = {
    "synthetic": popl_paper.reproduce_synthetic,
    "minigrid": popl_paper.reproduce_minigrid,
    "llm": popl_paper.reproduce_llm,
    "qdaif": qdaif.reproduce_qdaif,
}


def _create_group(commands: dict[str, Callable[..., None]], description: str) -> typer.Typer:
    group = typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, function in commands.items():
        group.command(name)(expand_option_groups(function))
    return group


app = _create_group(_COMMANDS, "Learn a population of rewards from comparisons and votes. Start with: popl demo")
app.add_typer(_create_group(_EXPERIMENTS, "Run an experiment from the POPL or QDAIF paper."), name="reproduce")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + escape_controls(record.getMessage()), file=sys.stderr)


def _defer_garbage_collection() -> None:
    """Skip the collections during the imports and at exit, which free little and take a quarter of a short command.

    The imports allocate about 300,000 objects. The first collection restores the default thresholds.
    """
    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda *_: gc.set_threshold(*thresholds))
    gc.set_threshold(400_000)
    atexit.register(gc.freeze)


def main() -> None:
    _defer_garbage_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("popl")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    try:
        try:
            app(prog_name="popl")
        finally:
            sys.stdout.flush()
    except InputError as error:
        print(f"Error: {escape_controls(error)}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:  # such as standard output redirected to a full disk
        if not isinstance(error, BrokenPipeError):
            subject = escape_controls(error.filename or "Cannot write")
            print(f"Error: {subject}: {error.strerror or error}.", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # otherwise the flush at interpreter exit raises again
        sys.exit(2)
