"""Asking in the terminal."""

import re
from collections.abc import Callable, Iterable

from rich.console import Console
from rich.text import Text

from popl.study._adaptive_study import AdaptiveStudy
from popl.study._cards import Question, TaskQuestion
from popl.study._session import Reply, Session
from popl.study._study import Study
from popl.study._terminal_display import add_media_captions, create_text, print_question

_PAIR_WORDS = {"1": "left", "2": "right", "t": "tie", "tie": "tie", "s": "skip", "skip": "skip"}
_SIDE_WORDS = {"a": "left", "b": "right", "left": "left", "right": "right"}
_SKIP_WORDS = dict.fromkeys(("p", "pass", "s", "skip"), "skip")
_VOTE_WORDS = {"y": "left", "yes": "left", "n": "right", "no": "right"} | _SKIP_WORDS
_UNDO_WORDS, _QUIT_WORDS = ("u", "undo"), ("q", "quit", "exit")


def run_session(
    study: Study,
    session: Session,
    lines: Iterable[str],
    console: Console,
    *,
    max_count: int | None = None,
    on_change: Callable[[], object],
) -> None:
    """Ask until `lines` end, the respondent quits or they have given `max_count` new answers."""
    replies, ticket = (line.strip().lower() for line in lines), None
    limit = None if max_count is None else session.answer_count + max_count
    if study.settings.title:
        console.print(create_text(study.settings.title, "bold"))
    while (question := session.question) and (limit is None or session.answer_count < limit):
        if ticket != session.ticket:
            ticket, total = session.ticket, min(filter(None, (limit, session.length)), default=None)
            heading = f"Question {session.answer_count + 1}" + (f" of {total}" if total else "")
            if isinstance(study, AdaptiveStudy) and isinstance(question, Question):
                question = add_media_captions(question, study.items.media_sources)
            print_question(question, heading, study.question, console)
        console.print(Text(f"{_describe_keys(question)}, (u)ndo, (q)uit: ", "cyan"), end="")
        reply = next(replies, None)
        if reply is None or not console.is_terminal:
            console.print()
        if reply is None or reply in _QUIT_WORDS:
            return
        is_undo = reply in _UNDO_WORDS
        answer = None if is_undo or not reply else _parse_reply(reply, question)
        if is_undo and not session.can_undo:
            console.print(Text("There is nothing to undo."))
        elif answer or is_undo:
            if session.answer(ticket, *answer) if answer else session.undo(ticket):
                on_change()
                console.print(Text(_describe_saved_answer(session) if answer else "Undone.", "dim"))
            else:
                console.print(Text("Not counted: that question is no longer open."))
        elif reply:
            console.print(Text(f"{reply[:20]!r} is not an answer. Type one of these and press Enter."))
    if question is None:
        console.print(Text("\nThis study is closed." if session.is_closed else "\nThere are no more questions."))


def _describe_keys(question: Question | TaskQuestion) -> str:
    if isinstance(question, Question):
        return "(y)es, (n)o, (p)ass" if question.vote else "1 or 2, (t)ie, (s)kip"
    if question.kind == "best_worst":
        return "The best's number, then the worst's"
    return f"1 to {len(question.options)}" + (
        ", (s)kip" if question.kind == "profile" else ", (n)one" * bool(question.none_label)
    )


def _parse_reply(reply: str, question: Question | TaskQuestion) -> tuple[Reply, int | None] | None:
    """The choice and the worst option. An item's name also chooses it, so "a" is the item called A on either side."""
    if isinstance(question, Question):
        names = {question.left.lower(): "left", question.right.lower(): "right"}
        choice = (_VOTE_WORDS if question.vote else _SIDE_WORDS | names | _PAIR_WORDS).get(reply)
        return (choice, None) if choice else None
    numbers = {str(number): number for number in range(1, len(question.options) + 1)}
    if question.kind == "best_worst":
        match = re.fullmatch(r"(\d)[\s,;]*(\d)", reply)
        best, worst = (numbers.get(digit) for digit in match.groups()) if match else (None, None)
        return (best, worst) if best and worst and best != worst else None
    words = (
        _SKIP_WORDS if question.kind == "profile" else dict.fromkeys(("n", "none") * bool(question.none_label), "none")
    )
    options: dict[str, Reply] = {option.lower(): number for number, option in enumerate(question.options, 1)}
    options |= {**words, **numbers}
    return (options[reply], None) if reply in options else None


def _describe_saved_answer(session: Session) -> str:
    if session.last_reply[0] == "skip":
        return "Skipped."
    nearest = max(session.summary.camps, key=lambda camp: camp.chance, default=None)
    return f"Saved. Nearest to {nearest.name} ({nearest.chance:.0%})." if nearest else "Saved."
