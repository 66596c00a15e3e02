"""The kernel cache under the faults of real installs, each in a fresh process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nearkin

# Uses one small kernel, and prints what had to be compiled and then its result.
PROGRAM = """
import numpy as np
from nearkin.utils import progress
from nearkin.kernels.search.copying import scatter

class Printer(progress.Listener):
    def compiling(self, kernel):
        print("compiled", kernel)

order = np.empty(4, np.int32)
with progress.listening(Printer()):
    scatter(order, 3, 5)
print(order)
"""
COLD, WARM = "compiled copying.scatter\n[0 3 1 4]\n", "[0 3 1 4]\n"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's folders and modes")


def start(folder, before="", **settings):
    unset = ("NEARKIN_CACHE_DIR", "XDG_CACHE_HOME", "HOME")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {name: str(value) for name, value in settings.items()}
    command = [sys.executable, "-W", "error", "-c", before + PROGRAM]
    return subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def run(folder, before="", **settings):
    return start(folder, before, **settings).communicate()[0]


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_eight_cold_processes_share_one_cache(tmp_path):
    processes = [start(tmp_path, HOME=tmp_path) for _ in range(8)]
    assert {process.communicate()[0] for process in processes} <= {COLD, WARM}
    (entry,) = files_in(tmp_path / ".cache" / "nearkin")
    assert entry.parent.stat().st_mode & 0o077 == 0
    assert run(tmp_path, HOME=tmp_path) == WARM


def test_a_damaged_entry_is_compiled_again_and_repaired(tmp_path):
    assert run(tmp_path, NEARKIN_CACHE_DIR=tmp_path) == COLD
    (entry,) = files_in(tmp_path)
    whole = entry.read_bytes()
    middle = len(whole) // 2
    for damaged in (
        whole[:middle],
        whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :],
    ):
        entry.write_bytes(damaged)
        assert run(tmp_path, NEARKIN_CACHE_DIR=tmp_path) == COLD
    assert run(tmp_path, NEARKIN_CACHE_DIR=tmp_path) == WARM

    entry.parent.chmod(0o777)  # anyone could have written it now
    assert run(tmp_path, NEARKIN_CACHE_DIR=tmp_path) == COLD
    entry.parent.chmod(0o700)
    entry.unlink()
    entry.mkdir()  # so it can be neither read nor replaced
    assert run(tmp_path, NEARKIN_CACHE_DIR=tmp_path) == COLD
    assert files_in(tmp_path) == []


@pytest.mark.parametrize(
    "change",
    [
        "from numba.core.compiler import CompileResult as C; del C._rebuild, C._reduce",
        "from numba.core.codegen import CPUCodegen as C; del C.magic_tuple",
    ],
)
def test_a_change_in_numba_costs_only_a_compilation(tmp_path, change):
    assert run(tmp_path, NEARKIN_CACHE_DIR=tmp_path) == COLD
    assert run(tmp_path, change, NEARKIN_CACHE_DIR=tmp_path) == COLD


def test_a_read_only_install_is_never_written_and_any_edit_renews_the_cache(tmp_path):
    package, cache = tmp_path / "site" / "nearkin", tmp_path / "cache"
    shutil.copytree(
        Path(nearkin.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    settings = {
        "PYTHONPATH": package.parent,
        "NEARKIN_CACHE_DIR": cache,
        "PYTHONDONTWRITEBYTECODE": 1,
    }
    installed = sorted(package.rglob("*"))
    (package / "kernels").chmod(0o555)
    assert [run(tmp_path, **settings) for _ in range(2)] == [COLD, WARM]
    (package / "kernels").chmod(0o755)
    assert sorted(package.rglob("*")) == installed

    with (package / "kernels" / "spans.py").open("a") as callee:
        callee.write("# edited\n")
    assert run(tmp_path, **settings) == COLD


def test_no_home_folder(tmp_path):
    nobody = "import pwd\npwd.getpwuid = lambda uid: {}[uid]\n"
    assert run(tmp_path, nobody) == COLD
    (tmp_path / "file").touch()
    assert run(tmp_path, HOME=tmp_path / "file" / "home") == COLD
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]
