"""After a warm-up, numba has nothing left to compile or load. Each case needs a new process to show that."""

import subprocess
import sys

import pytest

PROGRAM = """
import gc
import sys

import popl
from popl.study import AdaptiveStudy
from popl.study._fitting import FitWorker


def get_signatures():
    kernels = [value for value in gc.get_objects() if type(value).__name__ == "CPUDispatcher"]
    return {(kernel.__name__, str(signature)) for kernel in kernels for signature in kernel.signatures}


is_worker = sys.argv[1] == "worker"
with AdaptiveStudy(None if is_worker else popl.load("crowd.popl"), "items.csv", "answers") as study:
    worker = FitWorker(study.store.directory, study.dataset, study.settings, saves_model=False)
    (worker if is_worker else study).warm_up()
    signatures = get_signatures()
    for person in range(6 if is_worker else 1):
        session = study.open_session(study.store.get_or_create_person(f"person {person}"))
        for _ in range(10 if is_worker else 40):
            session.answer(session.ticket, "left" if session.pair[0] > session.pair[1] else "right")
    assert worker.refit() if is_worker else session.summary.ranking
    print(sorted(get_signatures() - signatures))
"""


@pytest.mark.parametrize("process", ["server", "worker"])
def test_warm_up_loads_every_kernel(crowd, items, tmp_path, process):
    crowd.save(tmp_path / "crowd.popl")
    items.write_csv(tmp_path / "items.csv")
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, process], cwd=tmp_path, text=True) == "[]\n"
