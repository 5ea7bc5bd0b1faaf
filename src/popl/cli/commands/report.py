"""The command `report`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from popl.cli import _options as options
from popl.cli._file_types import REPORT, validate_output
from popl.cli._inputs import ModelInput, OptionalAnswerInput
from popl.cli._outputs import show_json, show_text
from popl.support import InputError


def generate_report(
    model_path: Annotated[Path, Argument(metavar="MODEL", help="A file from `popl fit` or `popl explore`.")],
    output_path: Annotated[Path, Option("-o", "--output", help="The HTML file to write.")],
    answers: OptionalAnswerInput,
    title: Annotated[str | None, Option(help="The report's title.")] = None,
    ids: Annotated[bool, Option("--ids", help="Include annotator ids. Keep such a report private.")] = False,
    camp_count: options.CampCount = None,
    per: options.PerAttribute = None,
    people_path: options.PeoplePath = None,
    quantile: options.Quantile = 0.1,
    seed: options.Seed = 0,
    trust_remote_code: options.TrustRemoteCode = False,
    force: options.ForceFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Write an HTML report on a model or an explore run.

    For a model, DATA has the comparisons or votes that it was fitted on.
    """
    from popl.qd import is_run_file, open_run
    from popl.report import write_report, write_run_report

    validate_output(output_path, REPORT, model_path, *answers.list_paths(), people_path, force=force)
    if output_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {output_path} must have the extension .html or .htm.")
    if is_run_file(model_path):
        if any(answers.list_paths()):
            raise InputError(f"{model_path} is an explore run, which takes no DATA or --items. Omit them.")
        write_run_report(open_run(model_path), output_path, title=title)
    else:
        model = ModelInput(model_path, trust_remote_code).load_reward_model()
        if not answers.data_paths:
            raise InputError(f"DATA is missing. Also give the comparisons that {model_path} was fitted on.")
        arguments: dict[str, Any] = {"about": answers.read_profiles(people_path), "count": camp_count, "seed": seed}
        prefs = answers.read_preferences(model.recipe, output_path)
        write_report(model, prefs, output_path, title=title, ids=ids, quantile=quantile, per=per, **arguments)
    show_json({"report": str(output_path)}) if as_json else show_text(f"Wrote {output_path}.")
