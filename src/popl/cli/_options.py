"""Arguments and options that several commands share."""

from collections.abc import Callable
from dataclasses import is_dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import BadParameter, Option
from typer.models import OptionInfo

from popl.support import InputError


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` for typer. A parameter whose type is a dataclass becomes one parameter for each of its fields."""
    parameters = signature(command).parameters
    names = [name for name, parameter in parameters.items() if is_dataclass(parameter.annotation)]
    groups = {name: signature(parameters[name].annotation).parameters for name in names}

    def run_command(**values: Any) -> None:
        for name, fields in groups.items():
            values[name] = parameters[name].annotation(**{field: values.pop(field) for field in fields})
        command(**values)

    def is_shared_option(field: Parameter) -> bool:  # --help lists these after the command-specific options
        return field.name not in parameters and isinstance(get_args(field.annotation)[1], OptionInfo)

    fields = (field for name, parameter in parameters.items() for field in groups.get(name, {name: parameter}).values())
    expanded = [field.replace(kind=Parameter.KEYWORD_ONLY) for field in sorted(fields, key=is_shared_option)]
    vars(run_command)["__signature__"] = Signature(expanded)
    run_command.__doc__, run_command.__annotations__ = command.__doc__, {}
    return run_command


def split_assignment(option: str, text: str, example: str, form: str = "NAME=VALUE") -> tuple[str, str]:
    """Split `text`, an argument of `option`, at its first "=" into a name and a value that are not empty."""
    name, _, value = map(str.strip, text.partition("="))
    if not (name and value):
        raise InputError(f"{option} {text} is not of the form {form}, as in {option} {example}.")
    return name, value


def _validate_figure_path(path: Path) -> Path:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadParameter(f"{path} must have the extension .png, .svg or .pdf")
    return path


ItemsPath = Annotated[
    Path | None, Option("--items", help="A table of items: an `item` column, and numeric, categorical or `text` ones.")
]
PeoplePath = Annotated[
    Path | None,
    Option("--people", metavar="FILE", help="A table of profile columns, with a row for each annotator id."),
]
ColumnRoles = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Assign a role to a column, as in annotator=worker. Also accepts code=VALUE:MEANING to define an answer "
        "code, and exclude=ID to omit a statement. Repeatable.",
    ),
]
LayoutName = Annotated[
    str | None,
    Option(
        "--layout",
        help="Override the detected layout: plain, trl, hh-rlhf, openai-dpo, sheet, crowd-kit, arena, label-studio, "
        "argilla, survey, design, wide, ranking, rank-grid, votes, polis, qualtrics, preflib or pabulib. The values "
        "names and texts set how the items are read.",
    ),
]

FigurePath = Annotated[
    Path, Option("-o", "--output", callback=_validate_figure_path, help="The .png, .svg or .pdf file to write.")
]
OutputDirectory = Annotated[
    Path, Option("-o", "--output", metavar="DIR", help="The output directory, which must be new or empty.")
]
ForceFlag = Annotated[
    bool, Option("--force", help="Overwrite the output file even if it is not an earlier output of the same type.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print the result as JSON.")]

Seed = Annotated[int, Option(min=0, help="The random seed.")]
Quantile = Annotated[float, Option(min=0, max=1, help="The quantile of people's rewards that defines the fair score.")]
CampCount = Annotated[
    int | None, Option("--count", min=1, help="Cluster into this number of groups instead of the detected camps.")
]
GroupBy = Annotated[
    str | None,
    Option("--by", metavar="NAME", help="Compute rows for each group of camp or of a --covariate of the fit."),
]
PerAttribute = Annotated[
    str | None,
    Option("--per", metavar="NAME", help="Express effects in units of this numeric attribute, such as price."),
]
NoneFlag = Annotated[bool, Option("--none", help='Include the alternative "none of these".')]
TrustRemoteCode = Annotated[
    bool, Option("--trust-remote-code", help="Allow the text encoder to run code from its repository.")
]
