"""The commands that take a log."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from tagc_dist.cli import printing, tables
from tagc_dist.cli.app import PLAIN, import_libraries
from tagc_dist.errors import TagcError

if TYPE_CHECKING:
    from tagc_dist.config import Settings
    from tagc_dist.launch.parent import Parent

Assignments = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=20.")]
DATA = typer.Option(metavar="PATH", help="A file, a glob, or a folder or zip of shards or of train, valid and test.")
OUT = typer.Option(metavar="RUN", help="The folder for the model and its figures.")
Config = Annotated[str | None, typer.Option(metavar="FILE", help="Settings in YAML.")]
Preset = Annotated[
    str | None, typer.Option(metavar="NAME", help="tagc (the default), fast, ease, lightgcn and others.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the run that --out holds.")]
From = Annotated[
    str | None, typer.Option("--from", metavar="RUN", help="Add the data to this run's, and go on from it.")
]

commands, job_app, tune_app = (typer.Typer(**PLAIN) for _ in range(3))


@commands.command()
def train(
    out: Annotated[str, OUT],
    data: Annotated[str | None, DATA] = None,
    assignments: Assignments = None,
    config: Config = None,
    preset: Preset = None,
    overwrite: Overwrite = False,
    start_from: From = None,
) -> None:
    """Train a model. The same command again resumes an unfinished run."""
    _train(data, out, *_settings(assignments, preset, config, start_from), overwrite, on_ray=False, config=config)


@job_app.command()
def train_on_ray(
    data: Annotated[str | None, DATA] = None,
    out: Annotated[str | None, OUT] = None,
    assignments: Assignments = None,
    config: Config = None,
    preset: Preset = None,
    overwrite: Overwrite = False,
    start_from: From = None,
) -> None:
    """Train a model on Ray Train. Without --data or data.url, train the demo."""
    settings, parent = _settings(assignments, preset, config, start_from)
    is_demo = data is None and settings.data.url is None and parent is None
    if not is_demo and out is None:
        raise TagcError("--data needs --out, the folder for the model and its figures.")
    _train(data, out, settings, parent, overwrite, on_ray=True, is_demo=is_demo, config=config)


@commands.command()
def inspect(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="PATH [KEY=VALUE]...")] = None,
    config: Config = None,
    preset: Preset = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
) -> None:
    """Show how a log is understood, and what a run on it would need. Nothing is trained."""
    from tagc_dist.config import Settings

    assignments = arguments or []
    has_path = assignments and assignments[0].partition("=")[0] not in Settings().flat()
    data = assignments.pop(0) if has_path else None
    settings, _ = _settings(assignments, preset, config)
    from tagc_dist.launch.inspection import inspect_log

    found = inspect_log(data, settings)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        printing.print_inspection(found)


@commands.command()
@tune_app.command()
def tune(
    out: Annotated[str, typer.Option(metavar="DIR", help="The folder for best.yaml and trials.csv.")],
    data: Annotated[str | None, DATA] = None,
    assignments: Assignments = None,
    config: Config = None,
    preset: Preset = None,
    overwrite: Overwrite = False,
) -> None:
    """Search for settings on Ray Tune. The same command again resumes an unfinished sweep."""
    settings, _ = _settings(assignments, preset, config)
    import_libraries()
    from tagc_dist.launch.sweep.run import start_sweep

    printing.print_sweep(start_sweep(data, out, settings, overwrite=overwrite, config=config))


@commands.command()
def study(
    config: Annotated[str, typer.Option(metavar="FILE", help="Data sets, variants and seeds, in YAML.")],
    out: Annotated[str, typer.Option(metavar="DIR", help="For the runs and summaries. Studies may share it.")],
    data: Annotated[str, typer.Option(metavar="DIR", help="Where the study's relative paths start.")] = ".",
    assignments: Assignments = None,
    seeds: Annotated[int | None, typer.Option(help="In place of the file's number.")] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this data set.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Train all its runs again.")] = False,
) -> None:
    """Compare variants over seeds, on Ray Tune. The same command again resumes."""
    from tagc_dist.config import parse_assignments
    from tagc_dist.config.study import load_study

    plan = load_study(config, parse_assignments(assignments or []), seeds, only or ())
    import_libraries()
    from tagc_dist.evaluation.comparison import in_words
    from tagc_dist.launch.study import start_study

    rows = start_study(plan, data, out, overwrite=overwrite, config=config).summary.to_pylist()
    cells = [
        [row["data"], row["variant"], row["seeds"], *(in_words(row, name) for name in plan.figures)] for row in rows
    ]
    tables.print_table([["data", "variant", "seeds", *plan.figures], *cells])


@commands.command()
def doctor(data: Annotated[str | None, DATA] = None, out: Annotated[str | None, OUT] = None) -> None:
    """Report versions, devices, the Ray cluster, and access to --data and --out."""
    from tagc_dist.launch.doctor import examine

    problems = 0
    for topic, text, is_fine in examine(data, out):
        print(f"{'ok' if is_fine else 'PROBLEM':<9}{topic:<10}{text}")
        problems += not is_fine
    raise typer.Exit(min(problems, 1))


@commands.command()
def demo(out: Annotated[str | None, OUT] = None, assignments: Assignments = None) -> None:
    """Train on made-up data with planted tastes, and print a few users' lists."""
    _train(None, out, *_settings(assignments), overwrite=False, on_ray=False, is_demo=True)


def _settings(
    assignments: list[str] | None, preset: str | None = None, config: str | None = None, start_from: str | None = None
) -> "tuple[Settings, Parent | None]":
    from tagc_dist.config import load_settings, parse_assignments

    overrides = parse_assignments(assignments or [])
    if start_from is None:
        return load_settings(overrides, preset, config), None
    import_libraries()
    from tagc_dist.launch.parent import Parent

    parent = Parent(start_from)
    return parent.settings(overrides, preset, config), parent


def _train(
    data: str | None,
    out: str | None,
    settings: "Settings",
    parent: "Parent | None",
    overwrite: bool,
    on_ray: bool,
    is_demo: bool = False,
    config: str | None = None,
) -> None:
    import_libraries()
    from tagc_dist.data.synthetic import planted_tastes
    from tagc_dist.launch.run import start_run

    log = planted_tastes() if is_demo else data
    run = start_run(log, out, settings, overwrite=overwrite, config=config, always_on_ray=on_ray, parent=parent)
    printing.print_run(run.metrics, run.path)
    if is_demo:
        printing.print_sample_lists(log, run.model)
