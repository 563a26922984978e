"""Epochs of steps, with early stopping on validation. Between any two steps it can take a checkpoint or stop."""

import contextlib
import logging
import math
import threading
import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from tagc_dist.errors import EveryWorkerError, StoppedError
from tagc_dist.model.batch import Batch
from tagc_dist.model.blend import Blend
from tagc_dist.model.network import Terms
from tagc_dist.training.checkpoint import Checkpoints
from tagc_dist.training.control import Control
from tagc_dist.training.learner import Learner
from tagc_dist.training.progress import Report
from tagc_dist.training.snapshot import Snapshot
from tagc_dist.training.state import FitState, Standing
from tagc_dist.training.validation import METRIC, Validation
from tagc_dist.training.world import World

BRIEF_SECONDS = 2.0  # a fit that was shorter needs no checkpoint at its end

logger = logging.getLogger(__name__)


@dataclass
class Tally:
    """This worker's steps since they were last added to the state. The sums stay on the device until then."""

    names: list[str] = field(default_factory=list)
    sums: Tensor | float = 0.0
    counts: np.ndarray = field(default_factory=lambda: np.zeros(3, np.int64))  # users, interactions, sampled edges
    seconds: float = 0.0

    def add(self, batch: Batch, terms: Terms, seconds: float) -> None:
        self.names, self.sums = list(terms), self.sums + torch.stack(list(terms.values()))
        sampled_edges = sum(walk.sampled_edges for walk in batch.walks.values())
        self.counts += len(batch.user_weights), len(batch.links.edges), sampled_edges
        self.seconds += seconds

    def settle(self, state: FitState, world: World) -> None:
        if isinstance(self.sums, Tensor):
            users, interactions, sampled_edges = world.total(self.counts).tolist()
            for name, value in zip(self.names, world.add_up(self.sums).tolist(), strict=True):
                state.epoch_sums[name] = state.epoch_sums.get(name, 0) + value
            state.epoch_users += users
            state.interactions += interactions
            state.sampled_edges += sampled_edges
            state.step_seconds += self.seconds


class Loop:
    def __init__(
        self,
        learner: Learner,
        validation: Validation,
        checkpoints: Checkpoints,
        standing: Standing,
        report: Report,
        started: float,
        seconds_spent: float,
    ) -> None:
        """`started` is when this process began the fit, and `seconds_spent` is what an earlier fit of the run took."""
        self.learner, self.validation, self.checkpoints, self.report = learner, validation, checkpoints, report
        self.standing, self.state, self.started = standing, standing.state, started - standing.state.seconds
        self.settings, self.world, self.readings = learner.settings.train, learner.world, learner.world.readings
        self.allowed_seconds = (self.settings.max_time or math.inf) - seconds_spent
        self.tally, self.saved = Tally(), (self.state.steps, self.state.epochs)

    def run(self, control: Control) -> None:
        """Advance the standing to the end of the fit."""
        state, standing, readings = self.state, self.standing, self.readings
        snapshot = Snapshot(self.learner, state.steps)
        readings.safe_at = time.time() if self.checkpoints.run and self.world.leads else None
        with control.stop_requests() as stop:
            while not self._is_finished():
                if standing.odds is None:  # or else the epoch was resumed
                    with readings.timing("compute"):
                        standing.odds, self.learner.anchor = snapshot.odds(), snapshot.anchor()
                del snapshot
                self._take_steps(stop)
                losses, snapshot = self._checked_losses(), Snapshot(self.learner, state.steps)
                state.epochs, state.epoch_sums, state.epoch_users, standing.odds = state.epochs + 1, {}, 0, None
                self.learner.anchor = {}
                with readings.timing("validation"):
                    metric = self._judge(snapshot)
                refit, readings.epochs = self.checkpoints.fit == "refit", state.epochs
                entry = {"refit": refit, "epoch": state.epochs, "seconds": self._seconds(), "loss": losses}
                state.history.append(entry | {METRIC: metric})
                if metric is not None and self.world.leads:
                    control.validated(state.epochs, state.best_metric)
                self._pause(stop)
            del snapshot
            if self.world.anywhere(self._seconds() > BRIEF_SECONDS or bool(self.settings.refit))[0]:
                self._save()
        state.seconds, readings.safe_at = self._seconds(), None

    def _is_finished(self) -> bool:
        state, settings = self.state, self.settings
        return state.out_of_time or state.epochs >= settings.epochs or state.stalled(settings.patience or 1)

    def _take_steps(self, stop: threading.Event) -> None:
        """To the end of the epoch, or of the time."""
        state, readings, batches = self.state, self.readings, self.learner.batches
        assert self.standing.odds is not None
        with contextlib.closing(batches.of_epoch(state.epochs, state.steps, self.standing.odds)) as epoch:
            while not state.out_of_time:
                started = time.monotonic()
                with readings.timing("sampling"):
                    batch = next(epoch, None)
                if batch is None:
                    break
                with readings.timing("compute"):
                    terms = self.learner.step(batch, state.steps)
                self.tally.add(batch, terms, time.monotonic() - started)
                state.steps += 1
                readings.steps += 1
                readings.interactions += len(batch.links.edges)
                state.out_of_time = self._pause(stop) and state.steps < self.settings.epochs * len(batches)

    def _pause(self, stop: threading.Event) -> bool:
        """Take a checkpoint or stop, if any worker says so. Returns whether the time is up."""
        state = self.state
        note = f", best valid {METRIC} {state.best_metric:.4f} at epoch {state.best_epoch}" * bool(state.judged_epoch)
        self.report(state.steps, note)
        flags = self.checkpoints.is_due(), stop.is_set(), self._seconds() >= self.allowed_seconds
        is_due, stops, is_late = self.world.anywhere(*flags)
        if is_due or stops:
            self._save()
        if stops:
            if self.world.leads and self.checkpoints.run:
                logger.warning("Stopping after step %d.%s", state.steps, self.checkpoints.whereabouts())
            raise StoppedError
        return is_late

    def _judge(self, snapshot: Snapshot) -> float | None:
        """The validation figure of the epoch that just ended, if it gets one."""
        state, blend = self.state, Blend(*self.state.blend)
        is_last = state.out_of_time or state.epochs == self.settings.epochs
        if not self.validation:
            if is_last:
                self.standing.best, state.best_epoch = snapshot.scorer().with_blend(blend), state.epochs
            return None
        if not is_last and state.epochs % (self.settings.validate_every or 1):
            return None
        scorer = snapshot.scorer()
        metric, blend = self.validation.judge(scorer.with_blend(blend))
        state.blend, state.judged_epoch = list(blend), state.epochs
        if metric > state.best_metric:
            self.standing.best, state.best_epoch, state.best_metric = scorer.with_blend(blend), state.epochs, metric
        self.readings.validation, self.readings.best_validation = {METRIC: metric}, {METRIC: state.best_metric}
        return metric

    def _save(self) -> None:
        if self.saved != (place := (self.state.steps, self.state.epochs)):
            self._checked_losses()
            self.state.seconds, self.saved = self._seconds(), place
            self.checkpoints.save(self.standing)

    def _checked_losses(self) -> dict[str, float]:
        """Each term's mean over the epoch's users so far. Training ends here if anything is not finite."""
        self.tally.settle(self.state, self.world)
        state, self.tally = self.state, Tally()
        losses = {name: value / state.epoch_users for name, value in state.epoch_sums.items()}
        self.readings.losses = losses or self.readings.losses
        broken = [f"the {name} loss" for name, value in losses.items() if not math.isfinite(value)]
        if broken or not all(table.values.sum().isfinite() for table in self.learner.tables.values()):
            raise EveryWorkerError(
                f"Training stopped in epoch {state.epochs + 1}, because {[*broken, 'a weight'][0]} is no longer "
                f"finite. Lower train.learning_rate, or raise the temperatures.{self.checkpoints.whereabouts()}"
            )
        return losses

    def _seconds(self) -> float:
        return time.monotonic() - self.started
