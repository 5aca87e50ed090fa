"""Telling the user how far a run is: bars on a terminal, plain lines in a log, or nothing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, float], object]
"""Called with a stage's name and the share of it that is done."""

LOG_SECONDS = 10


def silent(stage: str, done: float) -> None:
    """The progress of a run that prints nothing."""


@contextmanager
def display(verbose: bool = True) -> Iterator[Progress]:
    if not verbose:
        yield silent
    elif sys.stderr.isatty():
        with _bars() as progress:
            yield progress
    else:
        yield _lines()


@contextmanager
def _bars() -> Iterator[Progress]:
    from rich import console, progress

    columns = ("{task.description}", progress.BarColumn(), progress.TaskProgressColumn())
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=console.Console(stderr=True)) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def show(stage: str, done: float) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=1)
            bars.update(tasks[stage], completed=done)

        yield show


def _lines() -> Progress:
    start = time.monotonic()
    shown: dict[str, tuple[float, float]] = {}

    def show(stage: str, done: float) -> None:
        now = time.monotonic() - start
        when, before = shown.get(stage, (-LOG_SECONDS, -1))
        if done != before and (done >= 1 or now - when >= LOG_SECONDS):
            shown[stage] = now, done
            print(f"[{now:6.1f} s] {stage}: {done:.0%}", file=sys.stderr, flush=True)

    return show
