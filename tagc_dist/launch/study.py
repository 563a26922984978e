"""A study's runs as trials of Ray Tune. Each is an ordinary run in a folder of its own, and resumes as one."""

import logging
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from ray.tune.search import Searcher

from tagc_dist import storage
from tagc_dist.config.study import Cell, Plan
from tagc_dist.data.sources import data_files
from tagc_dist.data.writing import write_tables
from tagc_dist.errors import TagcError
from tagc_dist.evaluation.comparison import STUDIES, figures_of, summary_rows
from tagc_dist.launch.out_folder import list_input_paths, raise_if_replaced
from tagc_dist.launch.ray_cluster import check_out_folder, ray_connection
from tagc_dist.launch.ray_nodes import nodes_for, nodes_that_lack
from tagc_dist.launch.run import start_run
from tagc_dist.launch.trials import create_trial_launcher, plan_trials, run_trials
from tagc_dist.versions import versions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """What `tagc_dist.study` returns."""

    path: str
    figures: list[str]
    summary: pa.Table = field(repr=False)  # as in NAME.csv
    runs: pa.Table = field(repr=False)  # as in NAME-runs.csv


def start_study(
    plan: Plan,
    data: storage.Location,
    out: storage.Location,
    *,
    overwrite: bool = False,
    config: storage.Location | None = None,
) -> Study:
    if not str(out).strip():
        raise TagcError("--out is empty. Name a folder for the study.")
    check_out_folder(folder := storage.absolute(out))
    sources = {cell.path: _source(cell, data) for cell in plan.cells}
    _check_inputs(plan, sources, config, folder)
    queue = _Queue({cell.folder_name: cell for cell in plan.cells})
    settings = plan.cells[0].settings.changed({"tune.trials": min(len(queue.waiting), 1000)})
    with ray_connection(settings.worker_range[0] * (settings.tune.parallel or 1)):
        parallel, placement = plan_trials(settings, nodes_for(settings))
        storage.write_bytes(witness := storage.join(folder, STUDIES, ".shared"), folder.encode())
        if apart := nodes_that_lack(witness, folder.encode()):
            raise TagcError(f"The node {apart[0]} cannot see {folder}. Put --out on storage that all nodes share.")

        def trial(config: dict[str, Any]) -> dict[str, Any]:
            """A refusal is a result, so that Ray does not try it again."""
            cell = config["cell"]
            is_planned = (cell.settings.workers, cell.settings.device) == (settings.workers, settings.device)
            try:
                run = start_run(
                    sources[cell.path],
                    _run_folder(folder, cell),
                    cell.settings,
                    overwrite=overwrite,
                    progress=False,
                    launcher=create_trial_launcher(placement) if is_planned else None,
                )
            except TagcError as error:
                return {"problem": str(error)}
            return {"outcome": figures_of(run.metrics), "warnings": " ".join(run.metrics.get("warnings", ()))}

        logger.info("Running %d runs, %d at a time.", len(queue.waiting), parallel)
        run_trials(trial, placement, parallel, settings.cluster.wait, search_alg=queue)
    return _finished(plan, folder, queue)


def _source(cell: Cell, data: storage.Location) -> str | None:
    if cell.path is None:
        return None
    is_whole = "://" in cell.path or cell.path.startswith(("/", "~"))
    return storage.absolute(cell.path if is_whole else storage.join(data, cell.path))


def _check_inputs(
    plan: Plan, sources: dict[str | None, str | None], config: storage.Location | None, output_directory: str
) -> None:
    """Before anything runs, refuse a mistyped path, and an input that the study would replace."""
    outputs = [
        *_get_summary_paths(plan, output_directory),
        *(_run_folder(output_directory, cell) for cell in plan.cells),
    ]
    raise_if_replaced("--config", [config], outputs)
    for location, pattern in dict.fromkeys((sources[cell.path], cell.settings.data.files) for cell in plan.cells):
        if location is not None:
            raise_if_replaced("--data", list_input_paths(data_files(location, pattern)), outputs)


def _get_summary_paths(plan: Plan, output_directory: str) -> list[str]:
    """Return the paths of the summary table, the table of runs and the record."""
    return [storage.join(output_directory, STUDIES, plan.name + suffix) for suffix in (".csv", "-runs.csv", ".json")]


def _run_folder(folder: str, cell: Cell) -> str:
    return storage.join(folder, "runs", cell.folder_name)


class _Queue(Searcher):
    def __init__(self, cells: dict[str, Cell]) -> None:
        super().__init__()
        self.waiting, self.running = list(cells.values()), dict[str, Cell]()
        self.outcomes, self.problems = dict[str, dict[str, float]](), list[str]()

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict, **spec: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        if not self.waiting:
            return Searcher.FINISHED
        self.running[trial_id] = self.waiting.pop(0)
        return {"cell": self.running[trial_id]}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        cell, found = self.running.pop(trial_id), result or {}
        name = f"{cell.data}, {cell.label}, seed {cell.settings.seed}"
        if outcome := {key.removeprefix("outcome/"): found[key] for key in found if key.startswith("outcome/")}:
            self.outcomes[cell.folder_name] = outcome
            logger.info("Finished %s. %d to go.", name, len(self.waiting) + len(self.running))
            if found.get("warnings"):
                logger.warning("%s: %s", name, found["warnings"])
        else:
            self.problems.append(f"{name}: {found.get('problem', 'It crashed. Its error is in the log.')}")
            logger.warning("Failed: %s", self.problems[-1])

    def save(self, checkpoint_path: str) -> None:
        """The runs' folders are all the state there is."""


def _finished(plan: Plan, folder: str, queue: _Queue) -> Study:
    if queue.problems:
        raise TagcError(f"{len(queue.problems)} of the runs failed, and the others are kept. {queue.problems[0]}")
    runs = []
    for cell in plan.cells:
        outcome = queue.outcomes[cell.folder_name]
        if lacking := [name for name in plan.figures if name not in outcome]:
            raise TagcError(f"{cell.data}, {cell.label} has no {lacking[0]}: its data holds out no such part.")
        row = {"data": cell.data, "variant": cell.label, "seed": cell.settings.seed, "run": cell.folder_name}
        runs.append(row | {name: outcome[name] for name in (*plan.figures, "seconds")})
    summary = summary_rows(runs, plan.figures)
    summary_path, runs_path, record_path = _get_summary_paths(plan, folder)
    study = Study(folder, plan.figures, pa.Table.from_pylist(summary), pa.Table.from_pylist(runs))
    for location, table in {summary_path: study.summary, runs_path: study.runs}.items():
        write_tables(location, iter([table]))
    points = {cell.label: {"variant": cell.variant, "point": cell.point} for cell in plan.cells}
    record = {"name": plan.name, "about": plan.about, "figures": plan.figures, "summary": summary, "points": points}
    storage.write_json(record_path, record | {"versions": versions()})
    return study
