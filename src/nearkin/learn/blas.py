"""Holds BLAS to one thread, since the last bits of its sums depend on how many it has."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


class _Holders:
    """The limit is the whole process's, so the first fit sets it and the last one lifts it."""

    limit: Any

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.count = threading.Lock(), 0


_holders = _Holders()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holders.reset)


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    with _holders.lock:
        if not _holders.count:
            _holders.limit = _controller().limit(limits=1, user_api="blas")
        _holders.count += 1
    try:
        yield
    finally:
        with _holders.lock:
            _holders.count -= 1
            if not _holders.count:
                _holders.limit.restore_original_limits()
