"""The command `explore`."""

import logging
import re
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from popl.cli._file_types import SHEET, FileType, create_table_type, validate_output
from popl.cli._inputs import ModelInput
from popl.cli._model_options import Concurrency, RequestFields, Timeout, parse_request_fields
from popl.cli._options import ForceFlag, JsonFlag
from popl.cli._outputs import show_json, show_table, show_text
from popl.support import InputError, validate_output_path

if TYPE_CHECKING:
    from popl.qd import Run, Text

_KEY_HELP = "The environment variable that holds the key for"
_ELITE_TABLE = FileType("a table of a run's elites", re.compile(rb'item,text\r?\n(?:text-|$)|\{"item":"text-').match)
_TEXT_TABLE = create_table_type(
    "a table of a run's texts",
    ["id", "text", "quality", "cell", "elite", "parents"],
    r"rejected|operator|feedback|\w+_tokens|measure_.*",
)


def run_search(
    task: Annotated[
        str,
        Argument(metavar="TASK", help="A TOML file, or opinions, story-genre, story-ending, stories or poetry."),
    ] = "opinions",
    output: Annotated[
        Path | None, Option("--output", "-o", help="The run file. Run again to resume. [default: TASK.run]")
    ] = None,
    evaluations: Annotated[
        int | None, Option(min=1, help="The number of texts in the whole run. [default: 200]")
    ] = None,
    tokens: Annotated[int | None, Option(min=1, help="The limit on input and output tokens in the whole run.")] = None,
    evaluator: Annotated[
        Path | None,
        Option(metavar="FILE", help="A Python file whose evaluate(text) returns quality, measures and feedback."),
    ] = None,
    writer: Annotated[str | None, Option(help="A Hugging Face model, a directory, or a model on the server.")] = None,
    judge: Annotated[str | None, Option(help="As for --writer. [default with --server: the writer]")] = None,
    server: Annotated[
        str | None,
        Option(metavar="URL", help='An OpenAI-compatible server, or "openai". [default: local models]'),
    ] = None,
    key_variable: Annotated[str | None, Option(metavar="NAME", help=f"{_KEY_HELP} --server.")] = None,
    judge_server: Annotated[str | None, Option(metavar="URL", help='Another server for the judge, or "local".')] = None,
    judge_key_variable: Annotated[str | None, Option(metavar="NAME", help=f"{_KEY_HELP} --judge-server.")] = None,
    concurrency: Concurrency = 8,
    timeout: Timeout = 120,
    batch: Annotated[
        int | None,
        Option(min=1, max=1024, help="Texts generated together. [default: 20, or --concurrency if more]"),
    ] = None,
    crowd: Annotated[
        Path | None, Option(metavar="MODEL", help="A model fitted on texts. Its predicted reward is the quality.")
    ] = None,
    by: Annotated[str | None, Option(help="With --crowd: fair or mean. [default: fair]")] = None,
    task_axes: Annotated[
        bool, Option("--task-axes", help="With --crowd: map by the task's axes, not by the camps' rewards.")
    ] = False,
    items: Annotated[
        Path | None, Option(metavar="FILE", help="Write the elites as items for `popl ask` (.csv or .jsonl).")
    ] = None,
    export: Annotated[
        Path | None, Option(metavar="FILE", help="Write every text with its scores (.csv or .jsonl).")
    ] = None,
    pairs: Annotated[
        Path | None, Option(metavar="FILE", help="Write pairs of elites to be labelled (.csv or .jsonl).")
    ] = None,
    exact: Annotated[bool, Option("--exact", help="Run local models in float32.")] = False,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Let the models run code from their repositories.")
    ] = False,
    request_field: RequestFields = None,
    seed: Annotated[int | None, Option(min=0, help="The same seed gives the same run. [default: 0]")] = None,
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Fill a map with diverse, good texts or programs that a language model writes.

    Given a run file in place of TASK, show and export it or, with --evaluations or --tokens, resume it.
    """
    from popl import qd

    is_run = qd.is_run_file(task)
    path = Path(task) if is_run else output or Path(f"{Path(task).stem}.run")
    export_options = [
        (items, _ELITE_TABLE, qd.items_table),
        (export, _TEXT_TABLE, qd.create_text_table),
        (pairs, SHEET, qd.create_pair_table),
    ]
    exports = [
        (export_path, file_type, create_table) for export_path, file_type, create_table in export_options if export_path
    ]
    for export_path, file_type, _ in exports:
        qd.validate_export_path(export_path)
        validate_output(export_path, file_type, task, crowd, path, force=force)
    if len({path.resolve(), *(export_path.resolve() for export_path, _, _ in exports)}) <= len(exports):
        raise InputError("The run file and the exports must all have different names.")

    if is_run and output:
        raise InputError(f"{task} is a run file, which is resumed in place. Omit -o.")
    if is_run and not (evaluations or tokens):
        run = qd.open_run(path)
    else:
        validate_output_path(path, None if is_run else task, crowd)
        state, fields = qd.ResumeState.from_file(path), parse_request_fields(request_field)
        evaluate = _load_evaluator(evaluator) if evaluator else None
        search_task = state.restore_task(evaluate) if is_run else qd.read_task(task, evaluator=evaluate)

        def create_model(role: str, name: str | None, url: str | None, key: str | None) -> qd.LanguageModel:
            if url is None or url == "local":
                if key:
                    raise InputError("A key is for a server: give --server with --key-variable, or --judge-server too.")
                name = name or state.get_local_model_name(
                    role, qd.DEFAULT_WRITER if role == "writer" else qd.DEFAULT_JUDGE
                )
                return state.resolve_model(role, name, exact=exact, trust_remote_code=trust_remote_code)
            options: dict[str, Any] = {"concurrency": concurrency, "timeout": timeout, "fields": fields}
            return qd.server_model(name or state.get_model_name(role), url, key_variable=key, **options)

        writer_model = create_model("writer", writer, server, key_variable)
        if state.get_model_name("judge") and not (judge or judge_server or state.uses_server("judge")):
            judge_server = "local" if server else None
        if not judge and (server or judge_server or not state.uses_server("judge")):
            judge = state.get_model_name("judge")
        if judge_server or judge_key_variable:
            judge_model = create_model("judge", judge, judge_server, judge_key_variable)
        elif judge == writer_model.name or (judge is None and not writer_model.is_local):
            judge_model = writer_model
        else:
            judge_model = create_model("judge", judge, server, key_variable)
        if batch is None and not writer_model.is_local and not path.exists():
            batch = max(concurrency, qd.DEFAULT_BATCH)
        run = qd.explore(
            search_task,
            path,
            evaluations=evaluations,
            tokens=tokens,
            writer=writer_model,
            judge=judge_model,
            crowd=None if crowd is None else ModelInput(crowd, trust_remote_code).load_population(),
            by=by,
            camp_axes=False if task_axes else None,
            batch=batch,
            seed=seed,
        )

    for export_path, _, create_table in exports:
        qd.write_table(create_table(run), export_path)
        logging.getLogger(__name__).info(f"Wrote {export_path}.")
    picks = qd.crowd_picks(run)
    if as_json:
        show_json(_summarize_run(run, picks))
    else:
        _show_elites(run, picks, path)


def _load_evaluator(path: Path) -> Callable[[str], Any]:
    """Run the Python file at `path` and return its `evaluate`. As for a script, it can import its sibling modules."""
    if not path.is_file():
        raise InputError(f"--evaluator {path} is not a file.")
    sys.path.insert(0, str(path.resolve().parent))
    if not callable(evaluate := runpy.run_path(str(path), run_name=path.stem).get("evaluate")):
        raise InputError(f"--evaluator {path} must define a function evaluate(text).")
    return evaluate


def _summarize_run(run: Run, picks: dict[str, Text]) -> dict[str, Any]:
    def summarize_text(text: Text) -> dict[str, Any]:
        return {name: getattr(text, name) for name in ("id", "text", "quality", "cell", "measures", "feedback")}

    return {
        "evaluations": run.evaluations,
        "coverage": run.coverage,
        "qd_score": run.qd_score,
        "tokens": run.tokens,
        "rejected": run.rejections,
        "axes": [
            {"name": axis.name, "bins": axis.count, "labels": axis.labels, "edges": axis.edges} for axis in run.axes
        ],
        "elites": list(map(summarize_text, run.elites)),
    } | ({"predicted_best": {name: summarize_text(text) for name, text in picks.items()}} if picks else {})


def _show_elites(run: Run, picks: dict[str, Text], path: Path, max_row_count: int = 50) -> None:
    """With an evaluator, the texts are usually programs, so the table has their ids and only the best is printed."""
    best_elites = sorted(run.elites, key=lambda elite: -(elite.quality or 0))[:max_row_count]
    has_evaluator = bool(run.task.get("evaluator"))

    def format_row(elite: Text) -> list[str]:
        if has_evaluator:
            measures = (measure if isinstance(measure, str) else f"{measure:.4g}" for measure in elite.measures)
            return [*measures, f"{elite.quality:.4g}", str(elite.id)]
        labels = (axis.describe(index) for axis, index in zip(run.axes, elite.cell or (), strict=True))
        return [*labels, f"{elite.quality:.2f}", elite.text]

    if best_elites:
        rows = [format_row(elite) for elite in run.elites if elite in best_elites]
        header = [*(axis.name for axis in run.axes), "predicted quality" if picks else "quality"]
        show_table([*header, "id" if has_evaluator else "text"], rows)
        is_partial = len(best_elites) < len(run.elites)
        show_text(f"These are the best {len(best_elites)} of {len(run.elites):,} elites.\n" if is_partial else "")
        if has_evaluator:
            show_text(f"The best is text {best_elites[0].id}:\n\n{best_elites[0].text}\n")
    for name, text in picks.items():
        show_text(f"Predicted {'best for ' * name[-1].isdigit()}{name}: {text.text}")
    if picks:
        show_text("These are predictions. To test them, export the texts with --items and give them to `popl ask`.\n")
    show_text(
        f"{len(run.elites):,} of {run.cell_count:,} cells filled ({run.coverage:.0%}), QD score {run.qd_score:.2f}, "
        f"after {run.evaluations:,} evaluations and {run.tokens:,} tokens."
    )
    if reasons := run.rejections:
        show_text(f"Rejected: {', '.join(f'{count:,} {reason}' for reason, count in reasons.most_common())}.")
    show_text(f"To see the map: popl report {path} -o map.html")
