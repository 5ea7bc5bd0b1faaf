"""Run a study for `popl ask` until it is stopped, and report the files that it wrote."""

import logging
import re
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Console

import popl
from popl.cli._outputs import show_json, show_text
from popl.study import MODEL_FILE, DesignedStudy, RefitScheduler, Study, print_summary, run_session
from popl.support import format_count

_log = logging.getLogger(__name__)


def ask_in_terminal(
    scheduler: RefitScheduler, name: str | None, output_path: Path, max_answer_count: int | None, *, as_json: bool
) -> dict[str, Any]:
    """Run one person's session, write their model to `output_path`, and return their fields of the JSON result."""

    def save_progress() -> None:
        study.export_tables(with_items=False)
        if study.crowd:
            session.create_personal_model(study.crowd).save(output_path)

    study, console = scheduler.study, Console(stderr=as_json)
    session = study.open_session(study.store.get_or_create_person(name), has_length=False)
    directory = study.store.directory
    study.export_tables()
    if session.response_count:
        _log.info(f"Resuming from {directory}. Answers so far: {session.answer_count:,}.")
    else:
        _log.info(f"Saving to {directory}.")
    with _handle_stop_signals(scheduler):
        study.warm_up()
        lines = (line.decode(errors="replace") for line in sys.stdin.buffer)
        run_session(study, session, lines, console, max_count=max_answer_count, on_change=save_progress)
    session.refresh()
    crowd = study.crowd or (popl.load(directory / MODEL_FILE) if scheduler.results else None)
    if crowd is None or (not session.response_count and output_path.exists()):
        return {}
    session.create_personal_model(crowd).save(output_path)
    if session.answer_count and not as_json:
        print_summary(session.summary, console)
    result = {"model": str(output_path), "name": session.respondent.name, "own_answers": session.answer_count}
    return result | asdict(session.summary)


def serve_study(
    scheduler: RefitScheduler, host: str, port: int, *, as_json: bool, allowed_hosts: list[str], url: str | None
) -> None:
    from popl.http import create_listener
    from popl.study.web import serve

    def announce_links(link: str, organiser_link: str) -> None:
        lines = f"Open {link} to answer. Ctrl-C stops the server.\nOrganiser's page, to keep secret: {organiser_link}"
        print(lines, file=sys.stderr if as_json else None, flush=True)
        if re.match(r"http://(127\.|\[::1\]|localhost)", link):
            _log.info("The link works on this machine only. For others, add --host 0.0.0.0, or --url behind a proxy.")

    with create_listener(host, port) as listener, _handle_stop_signals(scheduler):
        answer_count, directory = scheduler.study.export_tables().answer_count, scheduler.study.store.directory
        _log.info(f"Saving to {directory}" + (f", which holds {answer_count:,} answers." if answer_count else "."))
        # An IP address has only hexadecimal letters, and needs no entry in the allowed hosts.
        host_names = [host] if re.search("[g-z]", host.lower()) else []
        serve(scheduler, listener, names=[*allowed_hosts, *host_names], url=url, announce=announce_links)


def show_export(study: Study, result: dict[str, Any], *, as_json: bool) -> None:
    """Write the study's tables, and show `result` with their paths and the commands that use them."""
    export = study.export_tables()
    answers_path, items_path = str(export.answers_path), str(export.items_path)
    if as_json:
        paths = {"answers": answers_path, "items": items_path if export.needs_items else None, "shelf": items_path}
        counts = {"rows": export.answer_count, "people": export.person_count, "skipped": export.skipped_count}
        show_json(result | paths | counts | {"moderated": export.moderated_count})
        return
    if "model" in result:
        show_text(
            f"Wrote {result['model']}" + (", your model." if result["own_answers"] else ", the crowd's model so far.")
        )
    people = f" from {export.person_count:,} people" if export.person_count > 1 else ""
    counts = {"skipped": export.skipped_count, "moderated": export.moderated_count}
    omitted = " and ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
    omitted = omitted and f", leaving out {omitted}"
    show_text(f"Wrote {answers_path}: {format_count(export.answer_count, 'answer')}{people}{omitted}.")
    if "crowd" in result:
        show_text(f"Wrote {result['crowd']}, the crowd's model.")
    if export.answer_count:
        options = ["--items", items_path] if export.needs_items else []
        roles = (f"{role}={name}" for role in ("number", "category") for name in study.settings.columns.get(role, ()))
        options += [word for role in roles for word in ("--column", role)]
        show_text(
            f"To fit a new model to them: {shlex.join(['popl', 'fit', answers_path, *options, '-o', 'next.popl'])}"
        )
        if not isinstance(study, DesignedStudy):
            show_text(f"For a next round: {shlex.join(['popl', 'ask', 'next.popl', items_path])}")


@contextmanager
def _handle_stop_signals(scheduler: RefitScheduler) -> Iterator[None]:
    """End the block on SIGINT, SIGTERM or SIGHUP. Then export the tables and, for a new study, finish the fit."""
    # SIGINT is set again because polars, on import, installs a handler that does not interrupt a wait for input.
    signals = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signals.append(signal.SIGHUP)
    previous_handlers = {
        signal_number: signal.signal(signal_number, signal.default_int_handler) for signal_number in signals
    }
    try:
        try:
            yield
        except KeyboardInterrupt:
            for signal_number in signals[2:]:  # a closing terminal can send SIGHUP twice
                signal.signal(signal_number, signal.SIG_IGN)
            with suppress(OSError):
                print(file=sys.stderr)
        finally:
            scheduler.study.export_tables()
        if scheduler.study.crowd is None:
            scheduler.finish()
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
