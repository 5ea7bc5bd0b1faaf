import threading
from contextlib import closing

import pytest

from popl.integrations import BatchScorer, QueueFullError, Sample


class BlockingReward:
    """Scores a reply as its number, once `release` is set."""

    def __init__(self):
        self.started, self.release, self.batch_sizes = threading.Event(), threading.Event(), []

    def compute_scores(self, samples):
        self.started.set()
        assert self.release.wait(30)
        self.batch_sizes.append(len(samples))
        return [float(sample.reply) for sample in samples]


@pytest.fixture
def blocked_scorer():
    """A scorer whose worker is inside its first call, so that later requests queue."""
    reward = BlockingReward()
    with closing(BatchScorer(batch_size=6, max_queue_size=100)) as scorer:

        def submit(*replies, size=0):
            return scorer.submit(reward, [Sample("", reply) for reply in replies], size)

        submit("0")
        assert reward.started.wait(30)
        yield reward, submit
        reward.release.set()


def test_waiting_requests_share_calls_up_to_the_batch_size(blocked_scorer):
    reward, submit = blocked_scorer
    futures = [submit(str(index), str(-index)) for index in range(5)]
    reward.release.set()
    assert [future.result(30) for future in futures] == [[index, -index] for index in range(5)]
    assert reward.batch_sizes == [1, 6, 4]


def test_a_failing_or_cancelled_request_does_not_affect_its_batch(blocked_scorer):
    reward, submit = blocked_scorer
    first, failing, cancelled, last = (submit(reply) for reply in ("1", "text", "3", "4"))
    assert cancelled.cancel()
    reward.release.set()
    assert (first.result(30), last.result(30)) == ([1], [4])
    assert isinstance(failing.exception(30), ValueError)


def test_a_full_queue_refuses_requests_until_it_drains(blocked_scorer):
    reward, submit = blocked_scorer
    future = submit("1", size=60)
    with pytest.raises(QueueFullError):
        submit("2", size=60)
    reward.release.set()
    assert future.result(30) + submit("2", size=60).result(30) == [1, 2]
