"""Write docs/api.md from the docstrings of popl's public functions: python scripts/api_reference.py"""

import inspect
import re
from annotationlib import Format
from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name

PAGE_PATH = Path(__file__).parent.parent / "docs" / "api.md"

# The objects under each heading. A class is followed by the names of its public members.
PUBLIC_NAMES = {
    "Reading": ["popl:read_preferences", "popl.preferences:read_items", "popl:Preferences from_arrays take"],
    "Study design": [
        *(f"popl.design:{name}" for name in ("read_specification", "generate_design", "predict_standard_errors")),
        *(f"popl.design:{name}" for name in ("compute_d_error", "create_answer_table")),
    ],
    "Fitting": ["popl:fit", "popl:load", "popl.features.text:TextEncoder", "popl.methods:refit", "popl:lexicase"],
    "Rubrics": ["popl.features.text:Rubric"],
    "Rewards": [
        "popl:Population score rewards weights predict approval personalize cater next_question next_vote camps people"
        " effects ranking find_fair_pick shares simulate_market sweep_attribute optimize_product compute_turf"
        " compute_maxdiff_scores slate evaluate_holdouts diagnostics novelty mean_head heads save",
        "popl.population:Camps summary sides effects profile attributes comparisons standings approvals common_ground"
        " dividing representative membership positions split_preferences exclude_small_groups",
        "popl.population:FairPick rivals",
        "popl:compute_marginal_means",
        "popl.population:PreferenceSplit save",
        "popl.population:People table score score_each utilities compute_maxdiff_scores heads update save",
        "popl.methods.dpl:DistributionalReward score predict save",
    ],
    "Evaluation and reports": [
        "popl:evaluate",
        "popl.evaluation:Evaluation summary verdict row to_dict",
        "popl.report:write_report",
        "popl.report:write_run_report",
    ],
    "Other libraries": [
        "popl.integrations:reward_function",
        "popl.integrations:compute_score",
        "popl.integrations:export",
        "popl.integrations:PopulationLoss forward rewards",
    ],
    "Policies": [
        *(f"popl.policies:{name}" for name in ("rollouts", "cut", "clone", "fit_policies", "LearnedReward")),
        *(f"popl.policies:{name}" for name in ("record_segments", "load_recording")),
        "popl.policies:Recording segments items_path",
        "popl.policies:SegmentPreferences from_pairs from_arrays from_answers take for_rewards",
        "popl.policies:PolicyPopulation policy probabilities personalize cater camps compare predict margins weights"
        " shares diagnostics save",
    ],
    "Explore": [
        *(f"popl.qd:{name}" for name in ("explore", "Task", "Axis", "Evaluation", "Batched", "read_task", "open_run")),
        "popl.qd:Run elites coverage qd_score rejections curve",
        *(f"popl.qd:{name}" for name in ("Text", "crowd_picks", "items_table", "write_table", "second_opinions")),
        *(f"popl.qd:{name}" for name in ("local_model", "server_model")),
        "popl.qd:LanguageModel write weigh gives_log_probs tells_apart",
        *(f"popl.qd:{name}" for name in ("Prompt", "Question", "Reply")),
    ],
}


def resolve_entries(heading: str) -> Iterator[tuple[str, object]]:
    for line in PUBLIC_NAMES[heading]:
        path, *member_names = line.split()
        yield path.replace(":", "."), (entry := resolve_name(path))
        yield from ((f"{entry.__name__}.{name}", getattr(entry, name)) for name in member_names)


def get_signature(function: Callable[..., object]) -> inspect.Signature:
    """Tolerates annotations whose names are imported only under `TYPE_CHECKING`."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def get_parameters(entry: object) -> list[inspect.Parameter] | None:
    """Return the parameters without annotations, or None for a property or a class that users do not construct."""
    if not callable(entry) or (inspect.isclass(entry) and "Args:" not in inspect.getdoc(entry)):
        return None
    return [
        parameter.replace(annotation=parameter.empty)
        for parameter in get_signature(entry).parameters.values()
        if parameter.name != "self"
    ]


def format_entry(name: str, entry: object) -> str:
    parameters = get_parameters(entry)
    description, _, returns = inspect.getdoc(entry).partition("\n\nReturns:\n")
    description, _, arguments = description.replace("\nAttributes:\n", "\nArgs:\n").partition("\n\nArgs:\n")
    bullets = [
        f"- `{match[1]}`: {' '.join(match[2].split())}"
        for match in re.finditer(r"(?m)^ {4}(\w+):(.*(?:\n {8}.*)*)", arguments)
    ]
    bullets += [f"- Returns: {' '.join(returns.split())}"] * bool(returns)
    signature = "" if parameters is None else f"`{name.rpartition('.')[2]}{inspect.Signature(parameters)}`"
    return "\n\n".join(filter(None, [f"### {name}", signature, description, "\n".join(bullets)]))


def render_page() -> str:
    parts = [
        "# API reference",
        "Made from the docstrings by `python scripts/api_reference.py`. Tables are polars frames.",
    ]
    for heading in PUBLIC_NAMES:
        parts += [f"## {heading}", *(format_entry(*entry) for entry in resolve_entries(heading))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), "utf-8")
