"""The folder of one run."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.launch.out_folder import OutFolder
from tagc_dist.launch.schemas import History, NonEmptyHistory, RunMetrics, RunRecord, read_validated_json
from tagc_dist.recommender.recommender import Recommender
from tagc_dist.recommender.saved import (
    MANIFEST,
    MODEL_FILES,
    MODEL_FOLDER,
    install_staged_model,
    list_staging_directories,
    load_model,
    recover_model_directory,
    stage_model,
)
from tagc_dist.training.checkpoint import HISTORY, checkpoint_names, remove_checkpoints
from tagc_dist.training.job import Outcome

METRICS = "metrics.json"
RECORD = "run.json"
RETRAIN_HINT = "Restore the file, or train the run again with --overwrite."


class FinishedRun(NamedTuple):
    model: Recommender
    metrics: dict[str, Any]
    history: list[dict[str, Any]]
    record: dict[str, Any]


def read_finished_run(directory: str) -> FinishedRun:
    """Read and validate a run's files. If the run is replaced during the call, read the new one.

    A replacement deletes `metrics.json` first and writes it last, so equal metrics before and after imply one run.
    """

    def read_file(name: str, schema: Any) -> Any:
        return read_validated_json(storage.join(directory, name), schema, RETRAIN_HINT)

    while True:
        metrics = read_file(METRICS, RunMetrics)
        history = []
        if storage.is_file(storage.join(directory, HISTORY)):
            history = read_file(HISTORY, NonEmptyHistory if metrics["training"]["epochs"] else History)
        run = FinishedRun(load_model(directory), metrics, history, read_file(RECORD, RunRecord))
        if read_file(METRICS, RunMetrics) == metrics:
            return run


class RunFolder(OutFolder):
    KIND = "run"
    RECORD_SCHEMA = RunRecord
    RESULTS = (METRICS, *(f"{MODEL_FOLDER}/{name}" for name in MODEL_FILES), HISTORY)
    PROTECTED = (METRICS, f"{MODEL_FOLDER}/{MANIFEST}")

    def resumed_settings(self, resolve_settings: Callable[[Settings], Settings]) -> Settings | None:
        """As they were sized when this same run began. If `--overwrite` would now size them otherwise, it restarts."""
        if not self.record:
            return None
        resumed = resolve_settings(self.settings.changed(self.record["sized_settings"]))
        if self.overwrite and resumed != resolve_settings(self.settings):
            self._restart()
            return None
        return resumed

    def begin_run(self, fingerprint: str, sized: Settings) -> tuple[str, bytes]:
        recover_model_directory(self.path(MODEL_FOLDER))
        return self.begin(fingerprint, sized_settings=sized.essentials())

    def finish(self, model: Recommender, outcome: Outcome) -> None:
        def write_results() -> None:
            if not self.is_replacement:
                install_staged_model(self.path(MODEL_FOLDER))
            storage.write_json(self.get_work_path(HISTORY), outcome.history)
            storage.write_json(self.get_work_path(METRICS), outcome.metrics)
            remove_checkpoints(self.work_directory)

        storage.patiently(lambda: stage_model(model, self.path(MODEL_FOLDER)))
        storage.patiently(write_results)
        self._publish()

    def _holdings(self) -> list[str]:
        return super()._holdings() + checkpoint_names(self.location)

    def _list_outputs(self) -> list[str]:
        staged_models = map(storage.base_name, list_staging_directories(self.path(MODEL_FOLDER)))
        return [*self.RESULTS, *checkpoint_names(self.location), *(f"{MODEL_FOLDER}/{name}" for name in staged_models)]

    def _remove_superseded_files(self) -> None:
        storage.remove(self.path(METRICS))  # it must never describe another model than the one that loads
        remove_checkpoints(self.location)

    def _install_results(self) -> None:
        install_staged_model(self.path(MODEL_FOLDER))
        storage.move_file(storage.join(self.staging_directory, HISTORY), self.path(HISTORY))
