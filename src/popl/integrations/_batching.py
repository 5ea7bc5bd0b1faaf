"""Merge concurrent requests into batched scoring calls on one worker thread."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import islice
from typing import NamedTuple

from popl.integrations._scoring import Sample, TextReward


class QueueFullError(RuntimeError):
    """The pending requests would exceed `max_queue_size`."""


class _Request(NamedTuple):
    reward: TextReward
    samples: Sequence[Sample]
    size: int
    future: Future[list[float]]


class BatchScorer:
    """Requests join a batch until it has `batch_size` samples. A request is never divided.

    `max_queue_size` bounds the sum of the `size` of the requests that are waiting.
    """

    def __init__(self, batch_size: int = 256, max_queue_size: float = math.inf) -> None:
        self._batch_size, self._max_queue_size = batch_size, max_queue_size
        self._queue: deque[_Request] = deque()
        self._queue_size, self._expected_request_count, self._is_closed = 0, 1, False
        self._condition = threading.Condition()
        self.batch_count = 0
        self._worker = threading.Thread(target=self._run_worker, name="popl-scorer", daemon=True)
        self._worker.start()

    def submit(self, reward: TextReward, samples: Sequence[Sample], size: int = 0) -> Future[list[float]]:
        """Queue a request. The future has its scores, or the exception that it raises when scored alone."""
        request = _Request(reward, samples, size, Future())
        with self._condition:
            if self._queue_size + size > self._max_queue_size:
                raise QueueFullError
            self._queue.append(request)
            self._queue_size += size
            if len(self._queue) == 1 or len(self._queue) >= self._expected_request_count:
                self._condition.notify()
        return request.future

    def close(self) -> None:
        """Finish the current batch, cancel the waiting requests and stop the worker."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._worker.join()
        for request in self._queue:
            request.future.cancel()

    def _run_worker(self, max_delay: float = 0.05, max_delay_fraction: float = 0.25) -> None:
        """A batch waits for at most `max_delay` seconds, and `max_delay_fraction` of the last batch's duration."""
        deadline = 0.0
        while (batch := self._collect_batch(deadline)) is not None:
            start_time = time.monotonic()
            requests_by_reward = defaultdict(list)
            for request in batch:
                requests_by_reward[request.reward].append(request)
            outcomes = [pair for requests in requests_by_reward.values() for pair in self._score_requests(requests)]
            with self._condition:  # before any caller has its result and sends again
                self._expected_request_count = min(len(batch) + len(self._queue), self._batch_size)
            for future, outcome in outcomes:
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
            end_time = time.monotonic()
            deadline = end_time + min(max_delay_fraction * (end_time - start_time), max_delay)

    def _collect_batch(self, deadline: float) -> list[_Request] | None:
        """Wait until `deadline` for the last batch's callers to send again. Returns None after `close`.

        Without the wait, callers that each have one request in flight would alternate in two batches of half the size.
        """
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._is_closed)
            self._condition.wait_for(
                lambda: len(self._queue) >= self._expected_request_count, deadline - time.monotonic()
            )
            if self._is_closed:
                return None
            batch, sample_count = [], 0
            while self._queue and sample_count < self._batch_size:
                request = self._queue.popleft()
                self._queue_size -= request.size
                if request.future.set_running_or_notify_cancel():
                    batch.append(request)
                    sample_count += len(request.samples)
            return batch

    def _score_requests(self, requests: list[_Request]) -> list[tuple[Future[list[float]], list[float] | Exception]]:
        """Score requests for one reward. On failure, bisect, so that only the requests that cause it get the error."""
        try:
            scores = iter(
                requests[0].reward.compute_scores([sample for request in requests for sample in request.samples])
            )
        except Exception as error:
            if not (middle := len(requests) // 2):
                return [(requests[0].future, error)]
            return self._score_requests(requests[:middle]) + self._score_requests(requests[middle:])
        self.batch_count += 1
        return [(request.future, list(islice(scores, len(request.samples)))) for request in requests]
