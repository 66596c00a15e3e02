"""All that reaches the user: results on standard output, notes and progress on standard error."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from nearkin.report.text import printable, shortened
from nearkin.utils.progress import Listener

LONGEST_CELL = 40
GAP = 2


class Styled(NamedTuple):
    text: str
    style: str


Cell = str | Styled


class Session(Listener):
    """What one command has said so far, and its progress bars if any are showing."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.bars: Any = None
        self.step: Any = None  # the bar of the search that is under way
        self._has_compiled = False

    def advanced(self, done: int, total: int) -> None:
        if bars := self.bars:
            bars.update(self.step, completed=done, total=total, visible=done < total)

    def compiling(self, kernel: str) -> None:
        if not self._has_compiled:
            self._has_compiled = True
            tell("Compiling kernels for this machine. They are kept, so later runs start at once.")


_session = Session()


def start() -> Session:
    global _session
    _session = Session()
    return _session


def tell(message: str) -> None:
    with suppress(OSError):  # the work is still wanted when nobody reads the notes
        print(printable(message), file=sys.stderr, flush=True)


def note(*sentences: str) -> None:
    """Tell the user, and keep the sentences for the JSON result and the report."""
    for sentence in sentences:
        if sentence not in _session.notes:
            _session.notes.append(sentence)
            tell(f"Note: {sentence}")


def notes() -> list[str]:
    return list(_session.notes)


@contextmanager
def working(
    what: str, total: int | None = None, hidden: bool = False
) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal for the length of the block, which gets a way to advance it."""
    if hidden or not sys.stderr.isatty():
        yield lambda steps: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=False,
    ) as bars:
        whole = bars.add_task(what, total=total, count="")

        def advance(steps: int) -> None:
            count = f"{int(bars.tasks[0].completed) + steps:,}" + (f" of {total}" if total else "")
            bars.update(whole, advance=steps, count=count)

        _session.step = bars.add_task("  this step", visible=False, count="")
        _session.bars = bars
        try:
            yield advance
        finally:
            _session.bars = None


def show(line: str = "", style: str = "") -> None:
    _print([Styled(printable(line), style)])


def show_table(
    header: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    left: Iterable[int] = (0,),
    longest: int = LONGEST_CELL,
) -> None:
    """Columns that do not fit the terminal continue below, beside the first column again."""
    from rich.cells import cell_len
    from rich.console import Console

    titles: Sequence[Cell] = [Styled(title, "bold") for title in header]
    lines = [[_tidy(cell, longest) for cell in row] for row in [titles, *rows]]
    widths = [max(cell_len(line[j].text) for line in lines) for j in range(len(header))]
    room = Console().width if sys.stdout.isatty() else 120
    blocks = [[0]]
    for j in range(1, len(header)):
        if len(blocks[-1]) > 1 and sum(widths[i] + GAP for i in blocks[-1]) + widths[j] > room:
            blocks.append([0])
        blocks[-1].append(j)
    flush_left = set(left)
    for block in blocks:
        show()
        for line in lines:
            parts = []
            for j in block:
                padding = Styled(" " * (widths[j] - cell_len(line[j].text)), "")
                parts += [line[j], padding] if j in flush_left else [padding, line[j]]
                parts.append(Styled(" " * GAP, ""))
            while parts and not parts[-1].text.strip():
                parts.pop()
            _print([*parts[:-1], *(last._replace(text=last.text.rstrip()) for last in parts[-1:])])


def _tidy(cell: Cell, longest: int) -> Styled:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Styled(shortened(printable(text), longest), style)


def _print(parts: list[Styled]) -> None:
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.text import Text

        Console().print(Text.assemble(*parts), soft_wrap=True)  # Text is never read as markup
    else:
        print("".join(part.text for part in parts))


def show_json(result: dict[str, Any]) -> None:
    print(to_json(result | {"notes": notes()}, indent=2))


def to_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    """The value in JSON's own types, with null for whatever is missing or infinite."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return value.isoformat() if hasattr(value, "isoformat") and value == value else None
