"""The `tagc` command: argument handling and printing only.

Each command imports what it needs when it runs, so that `--help` and a mistyped setting answer at once.
"""

from functools import partial

from tagc_dist.cli import serving, training
from tagc_dist.cli.app import app, run

__all__ = ["main", "train_job", "tune_job"]

app.add_typer(training.commands)
app.add_typer(serving.commands)
main, train_job, tune_job = (partial(run, commands) for commands in (app, training.job_app, training.tune_app))
