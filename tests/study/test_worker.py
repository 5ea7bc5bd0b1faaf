import os
import pickle
import signal
from contextlib import closing

import polars as pl

from popl.study import AdaptiveStudy
from popl.study._worker import WorkerProcess


def test_terminal_signals_do_not_end_a_worker_that_is_starting():
    with closing(WorkerProcess()) as worker:
        worker._get_pipe()
        for number in signal.SIGINT, signal.SIGHUP:
            os.kill(worker._process.pid, number)
        assert worker.call(sum, [1, 2]) == 3
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_a_dataset_pickles_while_a_cached_property_is_added(directory, monkeypatch):
    with AdaptiveStudy(None, ["tea", "coffee"], directory) as study:
        serialize_frame, items = pl.DataFrame.__getstate__, study.items
        assert "digests" not in vars(items)
        monkeypatch.setattr(pl.DataFrame, "__getstate__", lambda frame: items.digests and serialize_frame(frame))
        assert pickle.loads(pickle.dumps(study.dataset)).items.digests == items.digests
