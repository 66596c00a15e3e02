"""The `nearkin` command."""

import gc
import os
import signal
import sys
from typing import Any, NoReturn


def main() -> NoReturn:
    """Run the command line as a process of its own. `nearkin.cli.app.run` is for other callers."""
    stopped: list[int] = []

    def stop(number: int, _: object) -> None:
        # An exception, unlike death by signal, removes half-written drafts on its way out.
        stopped.append(number)
        raise KeyboardInterrupt

    def leave_if_stopped(unraisable: Any) -> None:
        # The compiler calls back into Python, and there the exception would be printed and lost.
        if stopped:
            os._exit(128 + stopped[0])
        sys.__unraisablehook__(unraisable)

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    sys.unraisablehook = leave_if_stopped
    gc.set_threshold(100_000)  # importing and compiling make many objects, and little garbage
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        from nearkin.cli.app import run

        status = run(sys.argv[1:])
    except BaseException:
        if not stopped:
            raise
        status = 128 + stopped[0]
    try:
        sys.stdout.flush()
    except OSError:  # already dealt with, and Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # or Python would search all of them once more as it exits
    sys.exit(status)
