"""Train the TAGC-TREA graph recommender, and recommend with it. torch is imported on first use."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tagc_dist.errors import TagcError

if TYPE_CHECKING:
    from tagc_dist.launch.run import Run
    from tagc_dist.launch.study import Study
    from tagc_dist.launch.sweep.run import Sweep
    from tagc_dist.recommender.recommender import Recommender
    from tagc_dist.storage import Location

__all__ = ["TagcError", "inspect", "load", "report", "study", "train", "tune"]

# Huge pages for torch's large arrays. On small pages, page faults take a third of a step.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def train(
    data: Any = None,
    /,
    out: "Location | None" = None,
    *,
    preset: str | None = None,
    config: "Location | None" = None,
    overwrite: bool = False,
    progress: bool = True,
    start_from: "Location | None" = None,
    **settings: Any,
) -> "Run":
    """Train on a path, a table or a sparse matrix, and keep the run in the folder `out` if one is given.

    Settings are nested, as in `train={"epochs": 20}`, or dotted, as in `**{"train.epochs": 20}`. With `start_from`,
    an earlier run, it adds the data to that run's and goes on from its model.
    """
    from tagc_dist.config import load_settings
    from tagc_dist.launch.parent import Parent
    from tagc_dist.launch.run import start_run

    data, parent = _data(data, settings), None if start_from is None else Parent(start_from)
    found = (parent.settings if parent else load_settings)(settings, preset, config)
    run = start_run(data, out, found, overwrite=overwrite, config=config, progress=progress, parent=parent)
    for warning in run.metrics.get("warnings", ()):
        logging.getLogger(__name__).warning("%s", warning)
    return dataclasses.replace(run, model=dataclasses.replace(run.model, run_directory=run.path))


def tune(
    data: Any,
    /,
    out: "Location",
    *,
    preset: str | None = None,
    config: "Location | None" = None,
    overwrite: bool = False,
    **settings: Any,
) -> "Sweep":
    """Search for the settings with the best validation figure. The arguments are those of `train`."""
    from tagc_dist.config import load_settings
    from tagc_dist.launch.sweep.run import start_sweep

    return start_sweep(data, out, load_settings(settings, preset, config), overwrite=overwrite, config=config)


def study(
    config: "Location",
    /,
    out: "Location",
    *,
    data_folder: "Location" = ".",
    seeds: int | None = None,
    only: Sequence[str] = (),
    overwrite: bool = False,
    **settings: Any,
) -> "Study":
    """Run a YAML file's variants over seeds, and compare them. `settings` apply to every run."""
    from tagc_dist.config.study import load_study
    from tagc_dist.launch.study import start_study

    return start_study(load_study(config, settings, seeds, only), data_folder, out, overwrite=overwrite, config=config)


def inspect(
    data: Any = None, /, *, preset: str | None = None, config: "Location | None" = None, **settings: Any
) -> dict[str, Any]:
    """How a log is understood, as `tagc inspect --json` prints it. The arguments are those of `train`."""
    from tagc_dist.config import load_settings
    from tagc_dist.launch.inspection import inspect_log

    data = _data(data, settings)
    return inspect_log(data, load_settings(settings, preset, config))


def load(run: "Location") -> "Recommender":
    """The model of a run's folder, or of a copy of its `model` folder."""
    from tagc_dist import storage
    from tagc_dist.recommender.saved import load_model

    return dataclasses.replace(load_model(run), run_directory=storage.absolute(run))


def report(runs: "Location | Sequence[Location]", out: "Location", *, titles: Any = None) -> None:
    """Write one self-contained HTML page about one finished run or several."""
    from tagc_dist.reporting.page import write_report

    write_report([runs] if isinstance(runs, str | os.PathLike) else runs, out, titles)


def _data(data: Any, settings: dict[str, Any]) -> Any:
    """It may come by the keyword `data`, under which a dict is those settings."""
    return settings.pop("data", None) if data is None and not isinstance(settings.get("data"), dict) else data
