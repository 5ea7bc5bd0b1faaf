"""Questions and summaries as terminal output. Users' text is never parsed as markup or control codes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from popl.study._cards import Question, TaskQuestion
from popl.study._summary import RespondentSummary
from popl.support import escape_controls

_MAX_WIDTH = 120


def create_text(content: str, style: str = "") -> Text:
    return Text(escape_controls(content.replace("\r\n", "\n")), style)


def add_media_captions(question: Question, sources: Mapping[str, Path]) -> Question:
    """Append each side's alternative text and path to its content. `sources` are the paths, by URL."""
    left, right = (
        f"{content}\n{media.alt}\n{sources[media.url]}".lstrip() if (media := question.media.get(side)) else content
        for side, content in (("left", question.left), ("right", question.right))
    )
    return replace(question, left=left, right=right)


def print_question(question: Question | TaskQuestion, heading: str, default_text: str, console: Console) -> None:
    text = question.text if isinstance(question, TaskQuestion) else default_text
    console.print(Text.assemble((f"\n{heading}  ", "bold"), create_text(text)))
    if isinstance(question, TaskQuestion):
        _print_task(question, min(console.width, _MAX_WIDTH), console)
    else:
        _print_pair(question, min(console.width, _MAX_WIDTH), console)


def print_summary(summary: RespondentSummary, console: Console) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(justify="right")
    table.add_column("Your predicted favourites", overflow="fold", max_width=_MAX_WIDTH - 20)
    table.add_column("Crowd's rank" * any(item.crowd_rank for item in summary.ranking), justify="right", no_wrap=True)
    for rank, item in enumerate(summary.ranking, 1):
        label = Text.assemble(
            escape_controls(item.label), (escape_controls(f"\n{item.detail}") if item.detail else "", "dim")
        )
        table.add_row(str(rank), label, f"{item.crowd_rank:,}" if item.crowd_rank else "")
    console.line()
    if summary.ranking:
        console.print(table)
        console.line()
    if summary.ranking_note:
        console.print(Text(summary.ranking_note))
    if summary.camps:
        console.print(Text("Chance of being in " + ", ".join(f"{c.name}: {c.chance:.0%}" for c in summary.camps)))


def _print_task(question: TaskQuestion, width: int, console: Console) -> None:
    keys = [Text(f"[{number}] ", "cyan") for number in range(1, len(question.options) + 1)]
    if not question.attributes:
        for key, option in zip(keys, question.options, strict=True):
            console.print(key + create_text(option), width=width)
        return
    table = Table(box=box.ROUNDED, border_style="dim")
    for header in Text(), *keys:
        table.add_column(header, overflow="fold")
    for attribute in question.attributes:
        table.add_row(create_text(attribute.name, "bold"), *map(create_text, attribute.values))
    console.print(table, width=width)
    if question.none_label:
        console.print(Text("[n] ", "cyan") + create_text(question.none_label), width=width)


def _print_pair(question: Question, width: int, console: Console) -> None:
    for message in question.prompt:
        speaker = escape_controls(message["role"] or "prompt").capitalize()
        console.print(Text.assemble((f"{speaker}: ", "bold"), create_text(message["content"])), width=width)
    is_long, has_attributes = len(question.left) + len(question.right) > width / 2, bool(question.attributes)
    table = Table(box=box.ROUNDED, border_style="dim", expand=is_long, show_header=not question.vote or has_attributes)
    if has_attributes:
        table.add_column(overflow="fold", max_width=width // 3)
    sides = {"": question.left} if question.vote else {"[1] ": question.left, "[2] ": question.right}
    for key, content in sides.items():
        header = Text.assemble((key, "cyan"), "" if is_long or not has_attributes else create_text(content))
        table.add_column(header, overflow="fold", min_width=12, ratio=1)
    if is_long or not has_attributes:
        table.add_row(*[Text()] * has_attributes, *map(create_text, sides.values()), end_section=True)
    for attribute in question.attributes:
        mark, style = ("* ", "bold") if attribute.differs else ("  ", "dim")
        cells = (mark + attribute.name, attribute.left, attribute.right)[: 1 + len(sides)]
        table.add_row(*(create_text(cell, "" if question.vote else style) for cell in cells))
    console.print(table, width=width)
    for side in question.machine_written:
        console.print(Text(f"  {'This' if question.vote else 1 if side == 'left' else 2} is machine-written.", "dim"))
    if has_attributes and not question.vote:
        console.print(Text("  * differs", "dim"))
