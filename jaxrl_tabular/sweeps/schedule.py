"""Deals chunks of tiles to lanes, and hands their results to the calling thread.

A lane is a thread that keeps one core, device or Dask worker busy. It works through a span of tiles in order, in
chunks sized by how long its last one took, and when none is left it takes over half of the longest.
"""

import collections
import dataclasses
import queue
import threading
import time
from collections.abc import Generator, Sequence
from typing import Protocol

from jaxrl_tabular.sweeps.job import Block, Job, Runner

_GROWTH = 8
# The calling thread wakes this often, for Ctrl-C, the progress bar and the store.
_TICK_SECONDS = 0.05


class Backend(Protocol):
    """Where chunks run."""

    chunk_seconds: tuple[float, float]
    """The time below which dispatch would show, and the time that a chunk should take."""

    def lanes(self) -> int:
        """How many chunks to keep going at once. It may grow."""

    def run(self, lane: int, job: int, start: int, stop: int) -> tuple[list[Block], float]:
        """Run a range of a job's tiles; return the results and the seconds that the work itself took."""

    def release(self, job: int) -> None:
        """Free what was held for a job that is done."""


@dataclasses.dataclass
class Span:
    """Consecutive tiles of one job that no lane has begun."""

    job: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


class Schedule:
    """The tiles that are still to run."""

    def __init__(self, jobs: Sequence[Job], spans: Sequence[Span], chunk_size: int | None) -> None:
        self._jobs, self._chunk_size = jobs, chunk_size
        self._waiting = collections.deque(spans)
        self._begun: list[Span] = []
        self._left = sum(map(len, spans))
        self._unfinished: collections.Counter[int] = collections.Counter()
        for span in spans:
            self._unfinished[span.job] += len(span)
        self._lanes = 0
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._results: queue.SimpleQueue[tuple[Span, list[Block]] | BaseException] = queue.SimpleQueue()
        # Lanes wait rather than pile up results that the calling thread has not taken.
        self._room = threading.Semaphore(16)

    def run(self, backend: Backend) -> Generator[tuple[int, list[Block]], None, None]:
        """Yield a job's number and some of its results as each chunk ends, and no results at least once a tick."""
        try:
            while self._unfinished:
                for lane in range(self._lanes, min(backend.lanes(), self._lanes + self._left)):
                    self._lanes = lane + 1
                    self._room.release(2)
                    threading.Thread(target=self._work, args=(backend, lane), name="sweep", daemon=True).start()
                try:
                    result = self._results.get(timeout=_TICK_SECONDS)
                except queue.Empty:
                    yield 0, []
                    continue
                if isinstance(result, BaseException):
                    raise result
                chunk, blocks = result
                self._room.release()
                self._unfinished[chunk.job] -= len(chunk)
                if not self._unfinished[chunk.job]:
                    del self._unfinished[chunk.job]
                    backend.release(chunk.job)
                yield chunk.job, blocks
        finally:
            # A compiled chunk cannot be stopped, so the lanes are told to end and not waited for.
            self._stopped.set()
            self._room.release(self._lanes + 1)

    def _work(self, backend: Backend, lane: int) -> None:
        shortest, target = backend.chunk_seconds
        span, least, most = Span(-1, 0, 0), 1, 1
        try:
            while self._room.acquire() and not self._stopped.is_set():
                with self._lock:
                    if not self._left:
                        return
                    if not span:
                        job, span = span.job, self._next_span()
                        least, most = (least, most) if span.job == job else (1, 1)
                    chunk = self._take(span, least, most)
                blocks, seconds = backend.run(lane, chunk.job, chunk.start, chunk.stop)
                self._results.put((chunk, blocks))
                rate = len(chunk) / max(seconds, 1e-6)
                least = max(1, int(rate * shortest))
                most = max(least, min(int(rate * target), most * _GROWTH))
        except BaseException as error:
            self._results.put(error)

    def _next_span(self) -> Span:
        self._begun = [span for span in self._begun if span]
        if self._waiting:
            self._begun.append(self._waiting.popleft())
            return self._begun[-1]
        longest = max(self._begun, key=len)
        # Cut only between rows, and otherwise share the span, so that each setting's seeds finish nearly in order.
        columns = self._jobs[longest.job].tiling.columns
        cut = round((longest.start + longest.stop) / 2 / columns) * columns
        if not longest.start < cut < longest.stop:
            return longest
        self._begun.append(Span(longest.job, cut, longest.stop))
        longest.stop = cut
        return self._begun[-1]

    def _take(self, span: Span, least: int, most: int) -> Span:
        job = self._jobs[span.job]
        tiling = job.tiling
        # Chunks shrink towards the end, so that the lanes finish together.
        count = min(most, max(least, min(len(span) // 2, self._left // (2 * self._lanes))))
        count = min(count, len(span), job.capacity, job.row_capacity * tiling.columns - span.start % tiling.columns)
        if self._chunk_size is not None:
            count = min(count, max(1, self._chunk_size // (tiling.height * tiling.width)))
        span.start += count
        self._left -= count
        return Span(span.job, span.start - count, span.start)


def timed(runner: Runner, start: int, stop: int) -> tuple[list[Block], float]:
    """What `Backend.run` returns."""
    began = time.perf_counter()
    return runner.run(start, stop), time.perf_counter() - began
