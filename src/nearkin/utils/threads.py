"""Runs kernels on Python threads, in chunks short enough for Ctrl-C and progress bars.

Numba's own thread pools abort after a fork, or when two threads call in at once.
"""

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from numbers import Integral
from pathlib import Path
from queue import SimpleQueue

from nearkin.utils import progress
from nearkin.utils.errors import InputError

# All in nanoseconds of one thread's work.
WORTH_A_THREAD = 150_000
LONGEST_CHUNK = 30_000_000
WORTH_REPORTING = 300_000_000

# Each starts with a digit if a container has a CPU quota, in cgroups v2 and v1.
QUOTA_FILES = ("/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us")


def thread_count(n_jobs: int | None) -> int:
    """The number of threads that `n_jobs` stands for: -1 is every core, -2 all but one."""
    if n_jobs is None:
        limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        return min(_cores(), int(limit)) if limit.isdecimal() and int(limit) else _cores()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, _cores() + 1 + int(n_jobs))


def _cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _within_quota(allowed or 1, os.environ.get("LOKY_MAX_CPU_COUNT"))


@cache
def _within_quota(cores: int, joblib_limit: str | None) -> int:
    # Importing joblib would add a fifth to a short command, so it waits for a sign of a limit.
    if not (joblib_limit or "joblib" in sys.modules or any(map(_holds_quota, QUOTA_FILES))):
        return cores
    import joblib

    with suppress(OSError, ValueError):  # a limit that cannot be read is no limit
        return min(cores, joblib.cpu_count())
    return cores


def _holds_quota(path: str) -> bool:
    with suppress(OSError):
        return Path(path).read_bytes()[:1].isdigit()
    return False


def run_chunks(
    work: Callable[[int, int], object],
    total: int,
    nanoseconds_each: float,
    n_jobs: int | None,
    grain: int = 1,
) -> None:
    """Call `work(start, stop)` on chunks that cover range(total), in any order and on any thread.

    `nanoseconds_each` is a rough cost of one step. Chunks start at multiples of `grain`. The first
    exception stops the job, and is raised once the chunks under way have ended.
    """
    nanoseconds = total * nanoseconds_each
    if nanoseconds < WORTH_A_THREAD:
        if total:
            work(0, total)
        return
    outer = _running.job
    threads = 1 if outer else min(thread_count(n_jobs), 1 + int(nanoseconds / WORTH_A_THREAD))
    # Several chunks a thread even out their loads.
    share = total if threads == 1 else total / min(8 * threads, 2 * nanoseconds / WORTH_A_THREAD)
    size = grain * max(1, -int(-min(share, LONGEST_CHUNK / nanoseconds_each) // grain))
    job = _Job(work, total, size, outer, reported=not outer and nanoseconds >= WORTH_REPORTING)
    try:
        _pool.offer(job, min(threads, -(-total // size)) - 1)
        job.take_chunks()
        job.wait()
    except BaseException as interruption:
        job.errors.append(interruption)
        job.wait()
    if job.errors:
        raise job.errors[0]


class _Job:
    def __init__(
        self,
        work: Callable[[int, int], object],
        total: int,
        size: int,
        outer: "_Job | None",
        reported: bool,
    ) -> None:
        self._work, self._total, self._size = work, total, size
        self._listener = progress.listener() if reported else progress.Listener()
        self._lock = threading.Lock()
        self._next = self._done = 0
        self._workers: list[threading.Lock] = []  # each is held while its thread takes chunks
        self._outer = outer
        self.errors: list[BaseException] = []
        self._listener.advanced(0, total)

    def take_chunks(self) -> None:
        try:
            _running.job = self
            while not self.errors:
                self._stop_with_outer_jobs()
                with self._lock:
                    start = self._next
                    self._next = stop = min(start + self._size, self._total)
                if start == stop:
                    return
                self._work(start, stop)
                with self._lock:
                    self._done += stop - start
                    self._listener.advanced(self._done, self._total)
        finally:
            _running.job = self._outer

    def join_in(self) -> None:
        busy = threading.Lock()
        with busy:
            self._workers.append(busy)
            try:
                self.take_chunks()
            except BaseException as error:
                self.errors.append(error)

    def wait(self) -> None:
        """Wait for the workers that have joined. One that comes later finds nothing to do."""
        for busy in self._workers:
            with busy:
                pass

    def _stop_with_outer_jobs(self) -> None:
        outer = self._outer
        while outer:
            if outer.errors:
                raise _Abandoned
            outer = outer._outer


class _Abandoned(BaseException):
    """Unwinds a chunk of a job that has already failed elsewhere."""


class _Running(threading.local):
    job: _Job | None = None


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0

    def offer(self, job: _Job, workers: int) -> None:
        with self._lock:
            while self._threads < workers:
                try:
                    threading.Thread(target=self._serve, name="nearkin", daemon=True).start()
                except RuntimeError:  # no more threads are allowed, so do with those we have
                    break
                self._threads += 1
        for _ in range(min(workers, self._threads)):
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            self._jobs.get().join_in()


_running = _Running()
_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)  # the child has none of the parent's threads
