"""Ray Tune's searcher and scheduler, over a list of trials that outlives the process."""

import logging
from collections.abc import Callable
from typing import Any

from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.errors import TagcError
from tagc_dist.launch.ray_compat import replay_trial
from tagc_dist.launch.sweep.folder import SCORE, SweepFolder, Trial
from tagc_dist.launch.sweep.space import Point, Space
from tagc_dist.training.checkpoint import remove_checkpoints

logger = logging.getLogger(__name__)


class Search(Searcher):
    """First the trials that were cut short, or else the defaults, and then what Optuna suggests."""

    def __init__(self, space: Space, folder: SweepFolder, sized: Callable[[Point], Settings]) -> None:
        super().__init__("score", "max")
        self.space, self.folder, self.sized, self.settings = space, folder, sized, folder.settings
        self.trials = folder.trials()
        self.waiting = [trial for trial in self.trials if trial.status == "running"]
        self.running: dict[str, Trial] = {}
        self.storage_error: TagcError | None = None  # it ends the search, and the caller raises it

    def suggest(self, trial_id: str) -> Any:
        if self.storage_error is not None:
            return Searcher.FINISHED
        while not self.waiting and len(self.trials) < self.settings.tune.trials:
            self._add_trial()
        if not self.waiting:
            return Searcher.FINISHED
        trial = self.running[trial_id] = self.waiting.pop(0)
        return {"number": trial.number, "sized": trial.sized, "folder": self.folder.trial_folder(trial.number)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        trial = self.running[trial_id]
        trial.score, trial.seconds = result["score"], result["time_total_s"]
        if "epoch" in result:
            trial.curve = [one for one in trial.curve if one[0] < result["epoch"]] + [
                (result["epoch"], result["score"])
            ]

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if error or result is None:
            result = {"problem": "It crashed. Its error is in the log."}
        else:
            self.on_trial_result(trial_id, result)
        trial = self.running.pop(trial_id)
        try:
            self._end(trial, "finished" if result.get("finished") else "stopped", result.get("problem"))
            storage.patiently(lambda: remove_checkpoints(self.folder.trial_folder(trial.number)))
        except TagcError as storage_error:  # Tune would treat it as the trial's failure, and restart the trial
            self.storage_error = storage_error

    def save(self, checkpoint_path: str) -> None:
        """Tune's own snapshots are not needed."""

    def _add_trial(self) -> None:
        scored = [(one.point, one.score or 0) for one in self.trials if one.status != "running"]
        number = len(self.trials)
        trial = Trial(number, self.space.next_point(scored, self.settings.seed * 10_007 + number) if number else {})
        self.trials.append(trial)
        try:
            trial.sized = self.sized(trial.point).essentials()
        except TagcError as error:
            self._end(trial, "failed", str(error))
        else:
            self.waiting.append(trial)
            self.folder.keep(self.trials)

    def _end(self, trial: Trial, status: Any, problem: str | None) -> None:
        trial.status, trial.score, trial.problem = ("failed", None, problem) if problem else (status, trial.score, None)
        self.folder.keep(self.trials)
        changes = " ".join(f"{key}={value}" for key, value in trial.point.items()) or "the defaults"
        outcome = problem or f"{SCORE} {trial.score:.4f}"
        logger.info("Trial %d (%s) %s: %s", trial.number, changes, trial.status, outcome)


class Halving(ASHAScheduler):
    """ASHA that remembers earlier trials, and lets the defaults finish, since all others are compared with them."""

    def __init__(self, grace_epochs: int, earlier: list[Trial]) -> None:
        super().__init__("epoch", "score", "max", max_t=2**32, grace_period=grace_epochs, reduction_factor=2)
        for trial in (one for one in earlier if one.status != "running"):
            results = [{"epoch": epoch, "score": score} for epoch, score in trial.curve]
            replay_trial(self, f"earlier-{trial.number}", results)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return decision if trial.config["number"] else self.CONTINUE
