"""Schedules background refits of a study as answers arrive, and its other slow jobs."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from popl.study._dataset import Dataset
from popl.study._fitting import FitWorker
from popl.study._study import Study
from popl.study._worker import WorkerProcess
from popl.support import InputError, format_count

_log = logging.getLogger(__name__)

# A refit starts at once when the answers have grown by this factor. Otherwise it waits for a multiple of the previous
# refit's duration.
_GROWTH_FACTOR, _DELAY_FACTOR = 1.05, 2
_MAX_DRAFT_COUNT = 5


class RefitScheduler:
    """A context manager. `writer` and `judge` are the local models that write drafts."""

    def __init__(self, study: Study, *, writer: str | None = None, judge: str | None = None) -> None:
        self.study, self._models = study, (writer, judge)
        self.careless_probabilities: dict[str, float] = {}
        self.last_error = ""
        self.is_drafting, self.drafts_note = False, ""
        self._fitted: tuple[Dataset, dict[str, Any] | None] = study.dataset, None
        self._worker, self._job_workers = WorkerProcess(), list[WorkerProcess]()
        self._stop_event, self._draft_lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> RefitScheduler:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        for worker in [self._worker, *self._job_workers]:
            worker.close()
        if self._thread.is_alive():
            self._thread.join()

    @property
    def is_outdated(self) -> bool:
        """Whether there has been moderation since the last refit started."""
        return self._fitted[0] is not self.study.dataset

    @property
    def results(self) -> dict[str, Any] | None:
        dataset, results = self._fitted
        return results if dataset is self.study.dataset else None

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """Stop the schedule, and fit all the answers a last time."""
        self._stop_event.set()
        if self.study.store.count_answers()[0] or self.results:
            self._thread.join()
            self._record_error(self.refit)

    def refit(self) -> None:
        """Blocks until the fit has finished."""
        fitter = self._create_fitter()
        refit = self._worker.call(fitter.refit)
        predictor, results = refit.analysis if refit else (None, None)
        self.study.set_predictor(fitter.dataset, predictor)
        self.careless_probabilities = refit.careless_probabilities if refit else {}
        self._fitted = fitter.dataset, results

    def create_file(self, name: str) -> bytes:
        return self._run_job(self._create_fitter().create_file, name)

    def start_drafts(self, is_known: Callable[[str], bool]) -> None:
        """Write drafts in the background, unless that is in progress. Those that are not known become suggestions."""
        with self._draft_lock:
            if not self.is_drafting:
                self.is_drafting, self.drafts_note = True, ""
                threading.Thread(target=self._write_drafts, args=[is_known], daemon=True).start()

    def _create_fitter(self) -> FitWorker:
        study = self.study
        return FitWorker(study.store.directory, study.dataset, study.settings, study.crowd is None)

    def _run_job[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """In a separate process, so that refits continue and the job's memory is freed."""
        with closing(worker := WorkerProcess()):
            self._job_workers.append(worker)
            try:
                return worker.call(function, *arguments)
            finally:
                self._job_workers.remove(worker)

    def _write_drafts(self, is_known: Callable[[str], bool]) -> None:
        try:
            texts = self._run_job(self._create_fitter().write_drafts, *self._models, secrets.randbelow(2**31))
            suggested = {suggestion.text for suggestion in self.study.store.get_suggestions()}
            texts = [text for text in texts if text not in suggested and not is_known(text)][:_MAX_DRAFT_COUNT]
            for text in texts:
                self.study.store.add_suggestion(None, text)
            self.drafts_note = (
                f"Wrote {format_count(len(texts), 'draft')}." if texts else "No draft passed the checks. Try again."
            )
        except InputError as error:
            self.drafts_note = f"Drafting failed. {error}"
        finally:
            self.is_drafting = False

    def _record_error(self, function: Callable[..., object], *arguments: Any) -> None:
        try:
            function(*arguments)
            self.last_error = ""
        except InputError as error:
            if str(error) != self.last_error and not self._worker.is_closed:
                _log.warning(f"The crowd could not be fitted. {error}")
            self.last_error = str(error)

    def _run(self) -> None:
        """Poll the store, which also detects what other processes write to it."""
        study, dataset, due_time = self.study, self.study.dataset, 0.0
        fitted_version: tuple[int, float | None] = 0, None
        if (version := study.store.get_answers_version()) == fitted_version:
            self._record_error(self._worker.call, self._create_fitter().warm_up)
        while not self._stop_event.wait(0.02 + version[0] / 1e5):  # a poll's cost grows with the number of answers
            version, start_time = study.store.get_answers_version(), time.monotonic()
            if study.store.count_actions() != study.dataset.moderation.revision:
                self._record_error(study.reload)
            is_urgent = version[0] > _GROWTH_FACTOR * fitted_version[0] or dataset is not study.dataset
            if is_urgent or (start_time > due_time and version != fitted_version):
                dataset, fitted_version = study.dataset, version
                self._record_error(self.refit)
                due_time = time.monotonic() + _DELAY_FACTOR * (time.monotonic() - start_time)
