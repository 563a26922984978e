"""The folder of a sweep. `trials.json` is all that a sweep needs to go on."""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import pyarrow as pa
import yaml

from tagc_dist import storage
from tagc_dist.config import SPACE, Settings
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.writing import write_tables
from tagc_dist.errors import TagcError
from tagc_dist.launch.out_folder import WAY_OUT, OutFolder
from tagc_dist.launch.schemas import Trials, read_validated_json
from tagc_dist.training.checkpoint import HISTORY, remove_checkpoints
from tagc_dist.training.validation import METRIC

BEST, TABLE, LEDGER, TRIALS = "best.yaml", "trials.csv", "trials.json", "trials"
SCORE = f"valid {METRIC}"


@dataclass
class Trial:
    number: int
    point: dict[str, Any]  # what it changes
    sized: dict[str, Any] = field(default_factory=dict)  # all its settings
    status: Literal["running", "finished", "stopped", "failed"] = "running"
    curve: list[tuple[int, float]] = field(default_factory=list)  # the best figure until each validated epoch
    score: float | None = None
    seconds: float = 0.0
    problem: str | None = None


class SweepFolder(OutFolder):
    KIND = "sweep"
    RESULTS = (BEST, TABLE, LEDGER)
    PROTECTED = (BEST, TABLE)

    def trials(self) -> list[Trial]:
        location = self.get_work_path(LEDGER)
        if not storage.is_file(location):
            return []
        trials = [Trial(**fields) for fields in read_validated_json(location, Trials, WAY_OUT)]
        if [trial.number for trial in trials] != list(range(len(trials))):
            raise TagcError(f"{location} is damaged: the trials' numbers are not consecutive from 0. {WAY_OUT}")
        return trials

    def trial_folder(self, number: int) -> str:
        return self.get_work_path(TRIALS, f"{number:04}")

    def keep(self, trials: list[Trial]) -> None:
        def write() -> None:
            storage.write_json(self.get_work_path(LEDGER), [asdict(trial) for trial in trials])
            table = trials_table(trials)
            write_tables(self.get_work_path(TABLE), iter([table]))

        storage.patiently(write)

    def finish(self, trials: list[Trial]) -> None:
        best = best_trial(trials)
        heading = f"# Trial {best.number} of {len(trials)}: {SCORE} {best.score:.4f}\n"

        def write() -> None:
            for trial in trials:
                remove_checkpoints(self.trial_folder(trial.number))
            write_tables(self.get_work_path(TABLE), iter([trials_table(trials)]))  # `keep` may have been interrupted
            content = heading + yaml.safe_dump(self.best_settings(trials))
            storage.write_bytes(self.get_work_path(BEST), content.encode())

        storage.patiently(write)
        self._publish()

    def best_settings(self, trials: list[Trial]) -> dict[str, Any]:
        """All that differs from the defaults, and so also the sweep's preset, seed and data settings."""
        defaults, best = Settings().flat(), self.settings.changed(best_trial(trials).point)
        return {key: value for key, value in best.essentials().items() if value != defaults[key]}

    def _holdings(self) -> list[str]:
        return super()._holdings() + [TRIALS] * storage.exists(self.path(TRIALS))

    def _clear(self) -> None:
        super()._clear()
        self._remove_superseded_files()

    def _list_outputs(self) -> list[str]:
        return [*self.RESULTS, *_list_trial_directories(self.location)]

    def _remove_superseded_files(self) -> None:
        for name in _list_trial_directories(self.location):
            storage.remove_folder(self.path(name))

    def _install_results(self) -> None:
        histories = [f"{name}/{HISTORY}" for name in _list_trial_directories(self.staging_directory)]
        for name in (*histories, LEDGER, TABLE):
            storage.move_file(storage.join(self.staging_directory, name), self.path(name))

    def _record_of_the_same_settings(self) -> dict[str, Any]:
        record = super()._record_of_the_same_settings()
        self.trials()  # raises if they are damaged, before Ray starts
        return record

    def _can_resume(self) -> bool:
        """A sweep whose trials all failed starts again, since the cause may have been fixed."""
        recorded = Settings().changed(self.record["settings"]).tune
        requested = self.settings.tune
        is_same_search = recorded.trials == requested.trials and recorded.grace_epochs == requested.grace_epochs
        return is_same_search and any(trial.status in ("running", "finished") for trial in self.trials())

    def _is_extended(self) -> bool:
        """`best.yaml` stays while a sweep is extended. Its heading tells how many trials it was chosen from."""
        trials = self.trials()
        if len(trials) < self.settings.tune.trials or any(trial.status == "running" for trial in trials):
            return True
        heading = re.match(rb"# Trial \d+ of (\d+):", storage.read_bytes(self.path(BEST)))
        return heading is not None and int(heading[1]) < len(trials)

    def _identity(self, settings: Settings) -> dict[str, Any]:
        return settings.essentials() | {SPACE: settings.tune.space}


def _list_trial_directories(sweep_directory: str) -> list[str]:
    """Return their paths relative to `sweep_directory`."""
    names = map(storage.base_name, storage.children(storage.join(sweep_directory, TRIALS)))
    return [f"{TRIALS}/{name}" for name in names if name.isdigit()]


def best_trial(trials: list[Trial]) -> Trial:
    if not (finished := [trial for trial in trials if trial.status == "finished"]):
        problem = next((trial.problem for trial in trials if trial.problem), "")
        raise TagcError(f"None of the {len(trials)} trials finished. {problem}")
    return max(finished, key=lambda trial: trial.score or 0)


def trials_table(trials: list[Trial]) -> pa.Table:
    columns = {
        "trial": pa.array([trial.number for trial in trials], pa.int64()),
        "status": pa.array([trial.status for trial in trials], TEXT),
        SCORE: pa.array([trial.score for trial in trials], pa.float64()),
        "epochs": pa.array([trial.curve[-1][0] if trial.curve else None for trial in trials], pa.int64()),
        "seconds": pa.array([round(trial.seconds, 1) for trial in trials], pa.float64()),
    }
    for key in dict.fromkeys(key for trial in trials for key in trial.point):
        values = [trial.point.get(key, trial.sized.get(key)) for trial in trials]
        are_numbers = all(type(value) in (int, float, type(None)) for value in values)
        texts = [value if isinstance(value, str) else json.dumps(value) for value in values]
        columns[key] = pa.array(values) if are_numbers else pa.array(texts, TEXT)
    return pa.table(columns | {"problem": pa.array([trial.problem for trial in trials], TEXT)})
