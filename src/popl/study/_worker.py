"""Calls functions in a child process at low priority, so that their work delays no respondent."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from popl.support import InputError

_NICENESS = 10


class WorkerProcess:
    """The process starts at the first call, and is replaced at the next call if it has died."""

    def __init__(self) -> None:
        self._call_lock, self._process_lock = threading.Lock(), threading.Lock()
        self._process: multiprocessing.process.BaseProcess | None = None
        self.is_closed = False

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function` and `arguments` are pickled. Any failure is raised as an InputError."""
        with self._call_lock:
            try:
                pipe = self._get_pipe()
                pipe.send((function, arguments))
                error_message, result = pipe.recv()
            except EOFError, OSError:
                self._stop_process()
                raise InputError("The background process stopped. It may have run out of memory.") from None
        if error_message:
            raise InputError(error_message)
        return result

    def close(self) -> None:
        self.is_closed = True
        self._stop_process()

    def _get_pipe(self) -> Connection:
        with self._process_lock:
            if self.is_closed:
                raise EOFError
            if self._process is None:
                context = multiprocessing.get_context("spawn")
                self._pipe, child_pipe = context.Pipe()
                self._process = context.Process(target=_serve_calls, args=[child_pipe], daemon=True)
                with _block_terminal_signals():
                    self._process.start()
                child_pipe.close()
            return self._pipe

    def _stop_process(self) -> None:
        with self._process_lock:
            if process := self._process:
                process.kill()
                process.join()
            self._process = None


@contextmanager
def _block_terminal_signals() -> Iterator[None]:
    """A child inherits the mask, so Ctrl-C or a closing terminal cannot end it before the parent's last fit."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _serve_calls(pipe: Connection) -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        os.nice(_NICENESS)
    logging.disable()
    with open(os.devnull, "w") as sys.stderr, suppress(EOFError, BrokenPipeError):  # no progress bars
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send((None, function(*arguments)))
            except InputError as error:
                pipe.send((str(error), None))
            except Exception:
                pipe.send((traceback.format_exc(), None))
