"""The `nearkin` command."""

import gc
import io
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

from nearkin.utils.errors import InputError

RESEND_SECONDS = 1.0  # how long a stopped command waits for its threads


def main() -> NoReturn:
    """Run the command line as a process of its own. `nearkin.cli.app.run` is for other callers."""
    stops = _stop_by_exception()
    gc.set_threshold(100_000)  # importing and compiling make many objects, and little garbage
    _replace_closed_streams()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        from nearkin.cli.app import run

        status = run(sys.argv[1:])
    finally:
        if stops:  # whatever the exception has become, and though a thread may still compile
            os._exit(128 + stops[0])
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:  # already dealt with, and Python would fail on it again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    gc.freeze()  # or Python would search all objects once more as it exits
    sys.exit(status)


class _ClosedInput(io.TextIOBase):
    """An error only for a command that reads it."""

    @property
    def buffer(self) -> NoReturn:
        raise InputError("Standard input is closed. Name a file, or pipe a table in.")


def _replace_closed_streams() -> None:
    """Python has None for a standard stream that was closed when it started."""
    # Or the next file to be opened would take the stream's number, and get what is written to it.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    sys.stdin = sys.stdin or _ClosedInput()
    for name in "stdout", "stderr":
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w", errors="replace"))  # noqa: SIM115


def _stop_by_exception() -> list[int]:
    """Make Ctrl-C and SIGTERM raise, which removes partial files. Returns the signals so far."""
    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        stops.append(number)
        # The exception may be lost in a callback of the compiler, or wait for a thread that is
        # compiling. So it comes again until the process has ended.
        again = threading.Timer(RESEND_SECONDS, _send_signal, (number,))
        again.daemon = True
        again.start()
        raise KeyboardInterrupt

    def report(unraisable: Any) -> None:
        if not stops:
            sys.__unraisablehook__(unraisable)

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    sys.unraisablehook = report
    return stops


def _send_signal(number: int) -> None:
    if sys.platform == "win32":  # where os.kill ends the process, and runs no handler
        signal.raise_signal(number)
    else:
        os.kill(os.getpid(), number)
