"""The `nearkin` command."""

import gc
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn

PATIENCE = 1.0  # seconds that a stopped command waits for its threads


def main() -> NoReturn:
    """Run the command line as a process of its own. `nearkin.cli.app.run` is for other callers."""
    stops = _stop_by_exception()
    gc.set_threshold(100_000)  # importing and compiling make many objects, and little garbage
    sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 (None if it was closed)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        from nearkin.cli.app import run

        status = run(sys.argv[1:])
    finally:
        if stops:  # whatever the exception has become, and though a thread may still compile
            os._exit(128 + stops[0])
    try:
        sys.stdout.flush()
    except OSError:  # already dealt with, and Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # or Python would search all objects once more as it exits
    sys.exit(status)


def _stop_by_exception() -> list[int]:
    """Make Ctrl-C and SIGTERM raise, which removes half-written drafts. They join the list."""
    stops: list[int] = []

    def stop(number: int, _: object) -> None:
        stops.append(number)
        # The exception may be lost in a callback of the compiler, or wait for a thread that is
        # compiling. So it comes again until the process has ended.
        again = threading.Timer(PATIENCE, os.kill, (os.getpid(), number))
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
