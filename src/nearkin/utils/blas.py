"""Holds BLAS to one thread, since the last bits of its sums depend on how many it has."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController


class _Holders:
    """The limit is the whole process's, so the first fit sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.count = threading.Lock(), 0
        self.found: dict[LibController, int] = {}


_holders = _Holders()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holders.reset)


@cache
def _libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    own: dict[LibController, int] = {}
    with _holders.lock:
        _holders.count += 1
        for library in _libraries():
            if (threads := library.num_threads or 1) > 1:
                (own if _limits_each_thread(library) else _holders.found)[library] = threads
                _set_threads(library, 1)
    try:
        yield
    finally:
        with _holders.lock:
            _holders.count -= 1
            if not _holders.count:
                own, _holders.found = own | _holders.found, {}
            for library, threads in own.items():
                if library.num_threads == 1:  # or else someone has set a limit since
                    _set_threads(library, threads)


def _limits_each_thread(library: LibController) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


def _set_threads(library: LibController, threads: int) -> None:
    # Newer threadpoolctl lets only the first thread that set OpenBLAS's limit set it again.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(threads)
    release(force=True)
