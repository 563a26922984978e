"""What all commands share."""

import contextlib
import gc
import importlib
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from importlib.metadata import version
from typing import Annotated, Any

import typer

from tagc_dist.errors import NotFoundError, TagcError
from tagc_dist.launch.ray_compat import is_in_ray_job
from tagc_dist.training.control import exit_on_signal
from tagc_dist.training.streams import GuardedStream, guard_stream

PATHS_IN_A_JOB = (
    "\nA Ray job runs on the cluster, where relative paths start in {}. Give a path that the cluster has or a URL, "
    "or send small files along with --working-dir."
)

TRAINING_COMMANDS = ("train", "tune", "study", "demo")  # they continue if their output cannot be written
PLAIN: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
app = typer.Typer(no_args_is_help=True, **PLAIN)


@app.callback(invoke_without_command=True)
def _about(
    context: typer.Context, show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Train a graph recommender from a log of who used what, and recommend with it."""
    if isinstance(sys.stdout, GuardedStream):
        sys.stdout.raises_errors = context.invoked_subcommand not in TRAINING_COMMANDS
    if show_version:
        print(version("tagc-dist"))
        raise typer.Exit


def import_libraries() -> None:
    """Their objects live as long as the process, so the garbage collector need not scan them, now or at the exit."""
    gc.disable()
    importlib.import_module("tagc_dist.recommender.saved")
    gc.freeze()
    gc.enable()


def run(commands: typer.Typer) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for titles that the terminal's encoding lacks
    logger = logging.getLogger("tagc_dist")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    before = signal.signal(signal.SIGTERM, exit_on_signal)
    try:
        with _guard_standard_streams():
            logger.handlers = [logging.StreamHandler()]
            commands()
    except TagcError as error:
        is_lost_in_a_job = isinstance(error, NotFoundError) and is_in_ray_job()
        sys.exit(f"Error: {error}{PATHS_IN_A_JOB.format(os.getcwd()) if is_lost_in_a_job else ''}")
    finally:
        signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def _guard_standard_streams() -> Iterator[None]:
    """Ignore errors of standard error, and turn those of standard output into one message.

    A closed pipe does not fail a training command: its result is in `--out`, and the reader chose to stop.
    """
    stdout = guard_stream(sys.stdout, "standard output")
    stderr = guard_stream(sys.stderr, "standard error")
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            yield
        except SystemExit as exit_request:  # typer raises it after a successful command too
            stdout.flush()
            if stdout.error is None or exit_request.code:
                raise
            if stdout.raises_errors or not isinstance(stdout.error, BrokenPipeError):
                raise stdout.make_error() from None
            print(f"Warning: {stdout.make_error()} The command has finished.", file=stderr)
            raise
        finally:
            stdout.raises_errors = False
            stdout.flush()
            stderr.flush()
