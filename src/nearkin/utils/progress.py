"""Lets a front end hear about long work, without the work knowing who listens."""

from collections.abc import Iterator
from contextlib import contextmanager


class Listener:
    """Ignores everything. Override what you want to hear; calls may come from any thread."""

    def advanced(self, done: int, total: int) -> None:
        """A long job has finished `done` of its `total` steps. It starts at 0."""

    def compiling(self, kernel: str) -> None:
        """A kernel is not in the cache, and is about to be compiled."""


_listeners = [Listener()]


def listener() -> Listener:
    return _listeners[-1]


@contextmanager
def listening(receiver: Listener) -> Iterator[None]:
    """Send this process's events to `receiver` for the length of the block."""
    _listeners.append(receiver)
    try:
        yield
    finally:
        _listeners.remove(receiver)
