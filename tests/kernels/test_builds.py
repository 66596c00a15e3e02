"""Holds the search to the oracle when it is compiled for other CPUs, and with bounds checks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from nearkin.kernels.jit import target

TESTS = Path(__file__).parents[1]
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt"}
BASELINE = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": ""}
# llvmlite means to drop typed pointers, so this build does without them too.
BOUNDSCHECK = {"NUMBA_BOUNDSCHECK": "1", "LLVMLITE_ENABLE_IR_LAYER_TYPED_POINTERS": "0"}


def run_with(settings, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(AVX2, id="avx2", marks=pytest.mark.skipif(not target.AVX2, reason="no AVX2")),
        pytest.param(
            BASELINE, id="x86-64", marks=pytest.mark.skipif(not target.X86, reason="not x86")
        ),
        pytest.param(BOUNDSCHECK, id="boundscheck"),
    ],
)
def test_every_method(settings):
    chosen = [str(TESTS / "search" / "test_methods.py")]
    if "NUMBA_BOUNDSCHECK" in settings:
        chosen += [str(TESTS / "search" / "test_searcher.py"), "-k", "not memory and not choice"]
    result = run_with(settings, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *chosen)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


@pytest.mark.skipif(not target.X86, reason="every other test runs it here")
def test_the_portable_code_that_arm_gets():
    program = (
        "import platform, sys, numba, pytest; platform.machine = lambda: 'aarch64'\n"
        "from nearkin.kernels.search.quantize import PANEL; assert PANEL == 16\n"
        "sys.exit(pytest.main(sys.argv[1:]))"
    )
    chosen = [str(TESTS / "search" / "test_methods.py"), "-k", "random_shapes or toward"]
    result = run_with(BASELINE, "-c", program, "-qx", "-p", "no:cacheprovider", *chosen)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def test_bounds_checks_catch_a_stray_access():
    program = (
        "import numpy as np; from nearkin.kernels.search.copying import count_found\n"
        "count_found(np.zeros(5, np.int64), 3, np.empty(2, np.int64))"
    )
    assert "IndexError" in run_with({"NUMBA_BOUNDSCHECK": "1"}, "-c", program).stderr


def test_without_the_compiler_the_cause_is_named(tmp_path):
    (table := tmp_path / "t.csv").write_text("x,y\n1.5,a\n2.5,b\n")
    command = run_with({"NUMBA_DISABLE_JIT": "1"}, "-m", "nearkin", "neighbors", str(table))
    assert command.returncode == 2
    assert command.stderr.startswith("Error: NUMBA_DISABLE_JIT is set")
    program = run_with({"NUMBA_DISABLE_JIT": "1"}, "-c", "from nearkin import NeighborIndex")
    assert "NUMBA_DISABLE_JIT is set" in program.stderr.splitlines()[-1]
