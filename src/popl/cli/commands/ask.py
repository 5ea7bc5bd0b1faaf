"""The command `ask`: its options and their validation. `popl.cli._study` runs the study."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from popl.cli import _options as options
from popl.cli._file_types import MODEL, validate_output
from popl.cli._inputs import ModelInput, parse_column_roles
from popl.cli._options import split_assignment
from popl.support import InputError, require_extra, require_http_url, validate_output_path


def run_study(
    input_paths: Annotated[
        list[Path],
        Argument(
            metavar="[MODEL] ITEMS",
            help="ITEMS has names, texts, attributes or media paths, or is a .toml study file. Without MODEL, the "
            "study starts from the prior.",
        ),
    ],
    output_path: Annotated[
        Path | None, Option("-o", "--output", help="The personal model file to write. Default: one in --answers.")
    ] = None,
    answers_directory: Annotated[
        Path | None,
        Option("--answers", metavar="DIRECTORY", help="The answer store. Default: named after -o, MODEL or ITEMS."),
    ] = None,
    name: Annotated[str | None, Option(help="The respondent's id, if several people share --answers.")] = None,
    question_count: Annotated[
        int | None,
        Option(
            "-n", "--questions", min=0, help="The maximum number of new answers; with --web, of answers per person."
        ),
    ] = None,
    title: Annotated[str | None, Option(help="The study's title.")] = None,
    question: Annotated[
        str | None, Option(help='The question text. Default: "Which do you prefer?" or "Yes or no?"')
    ] = None,
    label_arguments: Annotated[
        list[str] | None, Option("--label", metavar="COLUMN=LABEL", help="The display name of a column. Repeatable.")
    ] = None,
    votes: Annotated[
        bool | None,
        Option(
            "--votes/--pairs", help="Ask for yes/no votes, or for pairwise comparisons. Default: the stored setting."
        ),
    ] = None,
    web: Annotated[bool, Option("--web", help="Serve the study over HTTP to concurrent respondents.")] = False,
    suggestions: Annotated[
        bool | None, Option(help="With --web: let respondents suggest items, which the organiser approves.")
    ] = None,
    respondent_parameter: Annotated[
        str | None, Option(metavar="NAME", help="With --web: the query parameter that has a panel's respondent id.")
    ] = None,
    completion_url: Annotated[
        str | None, Option(metavar="URL", help="With --web: the link on the last page. {id} is the respondent id.")
    ] = None,
    host: Annotated[str, Option(help="With --web: the address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="With --web: the port; 0 selects an unused one.")] = 8765,
    allowed_hosts: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="With --web: a Host header to accept. Repeatable."),
    ] = None,
    url: Annotated[str | None, Option(help="With --web: the public URL of a reverse proxy.")] = None,
    encoder: Annotated[
        str | None, Option(help="The text encoder for the study's fits. Default: texts are treated as item names.")
    ] = None,
    writer: Annotated[str | None, Option(help="The local language model that generates draft items.")] = None,
    judge: Annotated[str | None, Option(help="The local language model that screens draft items.")] = None,
    export_only: Annotated[bool, Option("--export", help="Write the stored answers as CSV, and exit.")] = False,
    columns: options.ColumnRoles = None,
    trust_remote_code: options.TrustRemoteCode = False,
    force: options.ForceFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Collect answers in the terminal or the browser.

    A study asks for pairwise comparisons, votes, choice tasks or best-worst sets. Each answer is saved immediately.
    Run the command again to resume with the stored settings.
    """
    model_path, items_path = input_paths[0] if len(input_paths) == 2 else None, input_paths[-1]
    if len(input_paths) > 2 or MODEL.match_file(items_path):
        raise InputError("Expected one file of items, after an optional model: popl ask [MODEL] ITEMS")
    if (is_designed := items_path.suffix.lower() == ".toml") and model_path:
        raise InputError(f"A designed study takes no model. Run: popl ask {items_path}")
    if web and not export_only:
        require_extra("web", "popl ask --web")
    if encoder:
        require_extra("text", "popl ask --encoder")
    if web and (output_path or name):
        raise InputError("-o and --name apply to one person in the terminal. With --web, use --answers.")
    if not web and (suggestions or url or respondent_parameter or completion_url):
        raise InputError("--suggestions, --url, --respondent-parameter and --completion-url require --web.")
    _validate_formats(name, url, completion_url)
    directory = answers_directory or (
        output_path.with_name(f"{output_path.stem}-answers") if output_path else Path(f"{input_paths[0].stem}-answers")
    )
    personal_path = output_path or directory / ("me.popl" if name is None else f"me-{name}.popl")
    _validate_paths(model_path, items_path, output_path, personal_path, directory)
    validate_output(output_path if output_path and output_path.parent.is_dir() else None, MODEL, force=force)
    if export_only and not directory.is_dir():
        raise InputError(f"There are no answers in {directory}. Set --answers to their directory.")
    labels = dict(
        split_assignment("--label", text, '"opCost=Fuel cost"', "COLUMN=LABEL") for text in label_arguments or ()
    )

    from popl.cli._study import ask_in_terminal, serve_study, show_export
    from popl.study import MODEL_FILE, AdaptiveStudy, DesignedStudy, RefitScheduler

    settings: dict[str, Any] = {"title": title, "question": question, "labels": labels or None, "votes": votes}
    settings |= {"length": question_count if web else None, "columns": parse_column_roles(columns) or None}
    settings |= {"encoder": encoder, "suggestions": suggestions}
    settings |= {"respondent_parameter": respondent_parameter, "completion_url": completion_url}
    crowd = ModelInput(model_path, trust_remote_code).load_population() if model_path else None
    with (
        DesignedStudy(items_path, directory, **settings)
        if is_designed
        else AdaptiveStudy(crowd, items_path, directory, **settings)
    ) as study:
        result: dict[str, Any] = {}
        if not export_only:
            with RefitScheduler(study, writer=writer, judge=judge) as scheduler:
                if web or not model_path:
                    scheduler.start()
                if web:
                    serve_study(scheduler, host, port, as_json=as_json, allowed_hosts=allowed_hosts or [], url=url)
                else:
                    result = ask_in_terminal(scheduler, name, personal_path, question_count, as_json=as_json)
                if not model_path and scheduler.results:
                    result["crowd"] = str(directory / MODEL_FILE)
        show_export(study, result, as_json=as_json)


def _validate_formats(name: str | None, url: str | None, completion_url: str | None) -> None:
    if name is not None and not re.fullmatch(r"\w[\w .@-]{0,63}", name):
        raise InputError(
            f"--name takes up to 64 letters, digits, spaces and . @ - _, starting with a letter or digit, not {name!r}."
        )
    if completion_url:  # an empty value clears the stored setting
        require_http_url("--completion-url", completion_url)
    if url is not None:
        require_http_url("--url", url)
        if re.search("[?#]|//[^/]*@", url):
            raise InputError(f"--url is {url!r}. It must have no credentials, query or fragment.")


def _validate_paths(
    model_path: Path | None, items_path: Path, output_path: Path | None, personal_path: Path, directory: Path
) -> None:
    if output_path and output_path.is_dir():
        raise InputError(f"{output_path} is a directory. Set -o to the path of a file.")
    if output_path and output_path.parent.resolve() == directory.resolve():
        if output_path.stem in ("answers", "items", "design") or (output_path.stem == "crowd" and not model_path):
            raise InputError(f"{output_path} is reserved for the study. Set -o to another path.")
    else:
        validate_output_path(output_path, model_path, items_path)
    if directory.is_dir():
        for path in personal_path, directory / "items.csv", directory / "items.jsonl":
            validate_output_path(path, model_path, items_path)
