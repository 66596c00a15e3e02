import _thread
import os
import sys
import threading
import time

import joblib
import pytest

from nearkin.utils import progress, threads
from nearkin.utils.errors import InputError
from nearkin.utils.threads import run_chunks, thread_count

SLOW = 1e8  # nanoseconds a step, which makes each step a chunk


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("LOKY_MAX_CPU_COUNT", raising=False)
    threads._within_quota.cache_clear()
    yield
    threads._within_quota.cache_clear()


@pytest.mark.parametrize(
    ("quota", "cores"), [("300000 100000", 3), ("300000", 3), ("max 100000", 8), ("-1", 8)]
)
def test_joblib_is_imported_only_for_a_quota(eight_cores, monkeypatch, tmp_path, quota, cores):
    (tmp_path / "quota").write_text(quota)
    (tmp_path / "joblib.py").write_text("def cpu_count(): return 3")
    monkeypatch.setattr(threads, "QUOTA_FILES", [tmp_path / "absent", tmp_path / "quota"])
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "joblib")
    assert [thread_count(n) for n in (None, -1, -2, 5)] == [cores, cores, cores - 1, 5]


def test_work_keeps_to_a_quota_that_is_read_once(eight_cores, monkeypatch):
    answers, used = [1], set()
    monkeypatch.setattr(joblib, "cpu_count", answers.pop)
    for _ in range(2):
        run_chunks(lambda *_: used.add(time.sleep(0.002) or threading.get_ident()), 9, SLOW, None)
    assert used == {threading.get_ident()}


def test_thread_count(eight_cores, monkeypatch):
    assert [thread_count(n) for n in (None, 3, -1, -2, -99)] == [8, 3, 8, 7, 1]
    for setting, expected in [("2", 2), ("4,2", 4), ("64", 8), ("0", 8), ("many", 8)]:
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert thread_count(None) == expected


@pytest.mark.parametrize("n_jobs", [0, 1.5, "2", True])
def test_bad_thread_count(n_jobs):
    with pytest.raises(InputError, match="n_jobs must be None or a whole number other than 0"):
        thread_count(n_jobs)


@pytest.mark.parametrize("total", [0, 1, 7, 1000])
@pytest.mark.parametrize("cost", [0, 1e3, 1e6, SLOW])
def test_chunks_cover_each_step_once(total, cost):
    chunks = []
    run_chunks(lambda start, stop: chunks.append(range(start, stop)), total, cost, 3, grain=4)
    assert sorted(step for chunk in chunks for step in chunk) == list(range(total))
    assert all(chunk.start % 4 == 0 for chunk in chunks)


def test_tasks_run_side_by_side_and_their_own_jobs_stay_on_their_threads():
    meeting, strays = threading.Barrier(3, timeout=30), []

    def task(start, stop):
        meeting.wait()
        own = threading.get_ident()
        run_chunks(lambda *_: strays.append(threading.get_ident() != own), 5, SLOW, 3)

    run_chunks(task, 3, SLOW, 3)
    assert strays == [False] * 15


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_or_ctrl_c_stops_even_nested_work(error):
    steps = []

    def step(start, stop):
        steps.append(start)
        if start == 5 and error is KeyboardInterrupt and steps.count(5) == 1:
            _thread.interrupt_main()
        elif start == 5 and error is ZeroDivisionError:
            raise error
        time.sleep(0.002)

    with pytest.raises(error):
        run_chunks(lambda *_: run_chunks(step, 5000, SLOW, 2), 2, SLOW, 2)
    done = len(steps)
    time.sleep(0.02)
    assert len(steps) == done < 2500


def test_only_long_outer_jobs_are_reported():
    heard = []

    class Recorder(progress.Listener):
        def advanced(self, done, total):
            heard.append((done, total))

    with progress.listening(Recorder()):
        run_chunks(lambda *_: None, 50, 1e5, 2)
        run_chunks(lambda *_: run_chunks(lambda *_: None, 9, SLOW, 2), 4, SLOW, 2)
    run_chunks(lambda *_: None, 6, SLOW, 2)
    assert heard == [(done, 4) for done in range(5)]
