"""A progress bar on a terminal, and a line every few seconds in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tagc_dist.training.streams import guard_stream

SECONDS_BETWEEN_LINES = 10.0

Report = Callable[[int, str], None]  # takes the steps done, and a note


@contextlib.contextmanager
def progress_bar(title: str, steps_an_epoch: int, most_epochs: int, shown: bool) -> Iterator[Report]:
    stderr = sys.stderr and guard_stream(sys.stderr, "standard error")
    console = Console(file=stderr, stderr=True, quiet=not shown, markup=False, highlight=False, soft_wrap=True)
    live = shown and (console.is_terminal or console.is_jupyter)
    bar = Progress(
        TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn(), console=console, disable=not live
    )
    task = bar.add_task(title, total=steps_an_epoch * most_epochs)
    next_line = time.monotonic()

    def report(steps: int, note: str) -> None:
        nonlocal next_line
        text = f"{title}, epoch {max(-(-steps // steps_an_epoch), 1)} of at most {most_epochs}{note}"
        bar.update(task, completed=steps, description=text)
        if not live and time.monotonic() >= next_line:
            console.print(f"{text} (step {(steps - 1) % steps_an_epoch + 1:,} of {steps_an_epoch:,})")
            next_line = time.monotonic() + SECONDS_BETWEEN_LINES

    with bar if live else contextlib.nullcontext():
        yield report
