"""Building the writer's prompt from a plan, and extracting the text from its reply."""

import re
from collections.abc import Sequence

from popl.language_models import Prompt, Reply
from popl.qd._emitters import Plan
from popl.qd._run import Bins, Cell, Text
from popl.qd._task import Task

_COMPLETE_SENTENCES = re.compile(
    r".*(?:(?<!\bMr)(?<!\bMrs)(?<!\bMs)(?<!\bDr)[.!?][\"'\u201d\u2019)]*(?=\s|$)|[\u3002\uff01\uff1f])", re.S
)


def build_prompt(task: Task, plan: Plan, axes: Sequence[Bins], seed: int) -> Prompt:
    """Return an instruction that asks for a fenced block and, for a few-shot plan, also a document to continue."""
    # As in CommonMark, the fence is longer than any fence in the texts that it encloses.
    inner_fences = re.findall(r"(?m)^ *(`{3,})", "\n".join([*task.seeds, *(parent.text for parent in plan.parents)]))
    fence = max(inner_fences, key=len, default="``") + "`"
    opening = f"{fence}{'text' if task.is_prose else task.format or ''}\n"
    context = f"{task.instructions}\n\n" if task.instructions else ""
    requirements = [f"Make sure that {_describe_target(task, plan.target, axes)}."] if plan.target else []
    requirements += [f"Use the words {', '.join(plan.keywords[-1])}."] if plan.keywords else []
    requirements += [f"Use at most {max(task.max_tokens // 2, 1)} words."] if task.is_prose else []
    # A program must be complete, and not a diff. In prose, "all of it" makes a small model repeat an example.
    line_rule = "" if task.multiline else ", on one line,"
    verb_phrase = "Put it" if task.is_prose else "Reply with all of it"
    requirements += [f"{verb_phrase}{line_rule} in one block that is fenced with {fence}."]
    if plan.prefix:
        requirements += [f"It must start with this part of the last example:\n{opening}{plan.prefix}\n{fence}"]
    *labels, new_label = _create_labels(plan, axes)
    # A small chat model copies a fenced line of prose more often than a plain one.
    before, after = ("", "") if task.is_prose and not task.multiline else (opening, f"\n{fence}")
    examples = "".join(
        f"Example{label}:\n{before}{parent.text}{after}\n{_format_scores(task, parent)}{_format_feedback(parent)}\n"
        for label, parent in zip(labels, plan.parents, strict=True)
    )
    instruction = f"{context}{examples}{' '.join([_create_request(task, plan), *requirements])}"
    document, stop = None, f"\n{fence}" if task.multiline else "\n"
    if plan.parents and not plan.is_rewrite:
        heading = f"Another {task.subject}"
        # One line is delimited by its line end, so a document needs no fences around it.
        start, end = (opening, f"{stop}\n") if task.multiline else ("", "\n")
        sections = [
            f"{heading}{label}:\n{start}{parent.text}{end}{_format_feedback(parent)}\n"
            for label, parent in zip(labels, plan.parents, strict=True)
        ]
        # The source of a prefix is omitted, or the model would copy the rest of it.
        document = context + "".join(sections[:-1] if plan.prefix else sections)
        document += f"{heading}{new_label}:\n{start}{plan.prefix}"
    # Small models copy whole phrases from prose examples, whereas code must be free to repeat a signature.
    return Prompt(
        instruction, document, task.max_tokens, task.temperature, stop, seed, opening + plan.prefix, 8 * task.is_prose
    )


def _create_request(task: Task, plan: Plan) -> str:
    if not plan.parents:
        return f"Write one {task.subject}."
    if plan.is_rewrite and plan.parents[0].rejected:
        return f"This {task.subject} failed. Correct it."
    if plan.is_rewrite and plan.target:
        return f"Rewrite this {task.subject}."
    if not task.is_prose:
        source = "Change this one" if plan.is_rewrite else "Vary or combine the examples"
        return f"Write one new {task.subject} with a higher score. {source}, and do not repeat an example."
    if plan.is_rewrite:
        return f"Write a new and very different {task.subject}."
    return f"Write one new {task.subject}, in the spirit of the examples but not a copy."


def _format_scores(task: Task, text: Text) -> str:
    """An exact score tells the writer what to improve. A judge model's score for prose is too noisy for that."""
    if task.is_prose or text.quality is None:
        return ""
    measures = (
        f"; {axis.name}: {measure if isinstance(measure, str) else format(measure, '.4g')}"
        for axis, measure in zip(task.axes, text.measures, strict=True)
    )
    return f"Score: {text.quality:.6g}{''.join(measures)}\n"


def _format_feedback(text: Text) -> str:
    return f"Feedback: {text.feedback}\n" if text.feedback else ""


def _create_labels(plan: Plan, axes: Sequence[Bins]) -> list[str]:
    """Return the suffix of the heading of each parent, and then of the new text."""
    if plan.keywords:
        return [f" (words: {', '.join(words)})" for words in plan.keywords]
    if plan.target is None or plan.is_rewrite:
        return [""] * (len(plan.parents) + 1)
    return [
        f" ({', '.join(f'{axis.name}: {axis.describe(index)}' for axis, index in zip(axes, cell, strict=True))})"
        for cell in (*(parent.cell or () for parent in plan.parents), plan.target)
    ]


def _describe_target(task: Task, target: Cell, axes: Sequence[Bins]) -> str:
    """Describe each bin in words or, where the examples show numeric measures, by its edges."""
    descriptions = []
    for axis, index in zip(axes, target, strict=True):
        bounds = [f"at least {edge:.4g}" for edge in axis.edges[index - 1 : index]]
        bounds += [f"below {edge:.4g}" for edge in axis.edges[index : index + 1]]
        description = " and ".join(bounds) if bounds and not task.is_prose else axis.describe(index)
        descriptions.append(f"its {axis.name} is {description}")
    return " and ".join(descriptions)


def extract_text(task: Task, prompt: Prompt, reply: Reply) -> tuple[str, bool]:
    """Return the text in `reply`, and whether it is complete.

    The text is the content of the first fenced block or, without one, the whole reply. Unless `task.multiline`, it ends
    with its first line. Prose that `max_tokens` cut off ends with its last complete sentence.
    """
    text, is_cut_off = reply.text.replace("\r\n", "\n").encode(errors="replace").decode(), reply.cut_off
    # The opening fence starts a line or follows a sentence. It is at least as long as the one in the prompt.
    fence = rf"(?m)(?:^(?P<indent> *)|(?<=[:.!]) +)(?P<fence>`{{{prompt.prefill.partition('\n')[0].count('`')},}})"
    if opening := re.search(rf"{fence}(?:[\w+#. -]*\n|(?P<inline>[^`\n]+)(?P=fence) *$)", text):
        indent = opening["indent"] or ""
        closing_fence = rf"(?m)^{indent} {{0,3}}{opening['fence']}`* *$|^{opening['fence']}$"
        block, *remainder = re.split(closing_fence, text[opening.end() :], maxsplit=1)
        text = opening["inline"] or re.sub(rf"(?m)^{indent}", "", block)
        is_cut_off = is_cut_off and not (remainder or opening["inline"])
    if not task.multiline:
        text, line_end, _ = text.lstrip().partition("\n")
        is_cut_off = is_cut_off and not line_end
    text = text.strip() if task.is_prose else text.lstrip("\n").rstrip()
    if is_cut_off and task.is_prose and (sentences := _COMPLETE_SENTENCES.match(text)):
        return sentences.group(), True
    return text, not is_cut_off
