"""Timing helpers that the benchmarks share."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

THREADS = 2


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = job()
    return time.perf_counter() - began, result


def best_time(job: Callable[[], Any], seconds: float = 1.0, least: int = 2) -> tuple[float, Any]:
    """The shortest of as many runs as fit in `seconds`, and the job's result."""
    time.sleep(0.15)  # the last contender's threads may still be spinning
    best, runs, began = float("inf"), 0, time.perf_counter()
    while runs < least or time.perf_counter() - began < seconds:
        result = None  # so that the job can reuse its memory
        took, result = timed(job)
        best, runs = min(best, took), runs + 1
    return best, result


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def cpu_fact(name: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(name)), "")


def machine() -> str:
    name = cpu_fact("model name") or platform.processor()
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"
