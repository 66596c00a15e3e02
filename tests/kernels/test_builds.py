"""Holds every kernel to its oracle when it is compiled for other CPUs, and with bounds checks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nearkin.kernels.jit import target

HERE = Path(__file__).parent
SEARCH = HERE.parent / "search" / "test_methods.py"
# All of this folder's tests of results. One of them asserts that no kernel is left out.
EVERY_KERNEL = [
    SEARCH,
    *(p for p in sorted(HERE.glob("test_*.py")) if p.stem not in ("test_builds", "test_cache")),
]

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt"}
BASELINE = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
# llvmlite means to drop typed pointers, so this build does without them too.
BOUNDSCHECK = {"NUMBA_BOUNDSCHECK": "1", "LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS": "0"}
QUICK_TO_COMPILE = {"NUMBA_OPT": "1"}
AS_ARM = (
    "import platform, sys, numba, pytest; platform.machine = lambda: 'aarch64'\n"
    "from nearkin.kernels.search.quantize import PANEL; assert PANEL == 16\n"
    "sys.exit(pytest.main(sys.argv[1:]))"
)
# For each build: whether this machine can run it, its settings, and the arguments of Python.
BUILDS = {
    "boundscheck": (True, BOUNDSCHECK, ["-m", "pytest", *EVERY_KERNEL]),
    "x86-64": (target.X86, BASELINE, ["-m", "pytest", *EVERY_KERNEL]),
    "avx2": (target.AVX2, AVX2, ["-m", "pytest", *EVERY_KERNEL]),
    # Only the scan has portable code of its own for ARM.
    "portable": (target.X86, BASELINE, ["-c", AS_ARM, SEARCH, "-k", "random_shapes or toward"]),
}


def run_with(settings, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.parametrize("build", BUILDS)
def test_build(build):
    can_run, settings, arguments = BUILDS[build]
    if not can_run:
        pytest.skip("this CPU cannot run it")
    result = run_with(settings | QUICK_TO_COMPILE, *arguments, "-qx", "-p", "no:cacheprovider")
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def test_bounds_checks_catch_a_stray_access():
    program = (
        "import numpy as np; from nearkin.kernels.search.copying import count_found\n"
        "count_found(np.zeros(5, np.int64), 3, np.empty(2, np.int64))"
    )
    assert "IndexError" in run_with(BOUNDSCHECK | QUICK_TO_COMPILE, "-c", program).stderr


def test_without_the_compiler_the_cause_is_named(tmp_path):
    (table := tmp_path / "t.csv").write_text("x,y\n1.5,a\n2.5,b\n")
    command = run_with({"NUMBA_DISABLE_JIT": "1"}, "-m", "nearkin", "neighbors", str(table))
    assert command.returncode == 2
    assert command.stderr.startswith("Error: NUMBA_DISABLE_JIT is set")
    program = run_with({"NUMBA_DISABLE_JIT": "1"}, "-c", "from nearkin import NeighborIndex")
    assert "NUMBA_DISABLE_JIT is set" in program.stderr.splitlines()[-1]
