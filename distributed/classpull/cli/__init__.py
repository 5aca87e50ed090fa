"""The command line. Each command imports its work only when it runs, so `--help` needs neither torch nor Ray."""

import atexit
import gc
import signal
import sys
from collections.abc import Sequence

import typer

from classpull import __version__
from classpull.cli import audit, evaluate, fit, predict, reproduce, suggest, transform, tune
from classpull.cli.options import Version
from classpull.errors import ClusterError, InputError

FAILED_RUN, BAD_INPUT = 1, 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for module in (fit, transform, predict, evaluate, suggest, audit, tune, reproduce):
    app.command(no_args_is_help=True)(getattr(module, module.__name__.rpartition(".")[2]))


@app.callback(invoke_without_command=True)
def about(version: Version = False) -> None:
    """Learn a map that pulls each row toward the centre of its class, in your own columns."""
    if version:
        print(__version__)
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0 on success, 1 if the run failed, 2 for bad input, and 130 if it was interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # tidy up as for Ctrl-C
    # Looking for garbage among torch's and scikit-learn's modules, as they load and at exit, costs 0.6 s.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if arguments is None and sys.argv[1:2] == ["evaluate"] and not {"--help", "--ray"} & set(sys.argv):
        from classpull.engines import pool

        pool.start("classpull.evaluation.split")  # on another core, while this process does its own imports
    try:
        app(arguments, prog_name="classpull")
    except (InputError, ClusterError, OSError, MemoryError, FloatingPointError) as error:
        print(f"Error: {error or type(error).__name__}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED_RUN)
