"""A fit's state as numbered safetensors files, of which the last two are kept, with the best model of each."""

import functools
import json
import logging
import re
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from tagc_dist import storage
from tagc_dist.errors import NotFoundError, OutageError, TagcError
from tagc_dist.model.scorer import Scorer
from tagc_dist.model.views import EdgeOdds
from tagc_dist.tensor_files import checksum, read_tensors, write_tensors
from tagc_dist.training.learner import Learner
from tagc_dist.training.state import FitState, Standing

FORMAT_VERSION = 1
CHECKPOINTS, HISTORY = "checkpoints", "history.json"
LEAST_SECONDS_BETWEEN = 5.0
TRAINING_PER_WRITING = 20
STATE, BEST = "state", "best"  # the two kinds of file. The first go by a count, and the second by their epoch.
ANCHOR = "anchor/"
FILE_NAME = re.compile(rf"(?P<fit>fit|refit)-(?P<kind>{STATE}|{BEST})-(?P<number>\d+)\.safetensors")
DAMAGE = (SafetensorError, KeyError, ValueError, NotFoundError)

logger = logging.getLogger(__name__)


class Checkpoints:
    """All workers call `save` and `restore` together. The leader writes."""

    def __init__(self, run: str | None, fit: str, learner: Learner, earlier_history: list[dict[str, Any]]) -> None:
        """Without the folder of a `run`, nothing is kept."""
        self.run, self.fit, self.learner, self.earlier_history = run, fit, learner, earlier_history
        self.world, self.folder = learner.world, storage.join(run or "", CHECKPOINTS)
        self.latest = {STATE: 0, BEST: 0}
        self.interval, self.tried_at = LEAST_SECONDS_BETWEEN, time.monotonic()

    def is_due(self) -> bool:
        return self.run is not None and self.world.leads and time.monotonic() >= self.tried_at + self.interval

    def save(self, standing: Standing) -> None:
        if self.run is not None:
            with self.world.readings.timing("checkpoint"):
                self.world.led(lambda: self._try_to_write(standing))

    def whereabouts(self) -> str:
        """A sentence for an error message, if there is a checkpoint."""
        number = self.latest[STATE]
        return f" The last good checkpoint is kept at {self._location(STATE, number)}." if number else ""

    def restore(self) -> Standing | None:
        """Put the weights of the latest whole checkpoint into the learner, and return the rest."""
        if self.run is None:
            return None
        read = functools.cache(self._read)  # the leader has read it already
        number = self.world.led(lambda: storage.patiently(lambda: self._latest_whole(read)))
        if not number:
            return None
        standing = storage.patiently(lambda: read(number))
        self.latest = {STATE: number, BEST: standing.state.best_epoch}
        return standing

    def _try_to_write(self, standing: Standing) -> None:
        started, readings = time.monotonic(), self.world.readings
        try:
            self._write(standing)
        except OutageError as error:
            logger.warning("%s Training goes on without this checkpoint.", error)
            readings.checkpoint_failures += 1
        except storage.WriteRevokedError:
            raise
        except TagcError as error:
            raise TagcError(f"{error} Once that is put right, the same command resumes the run.") from error
        else:
            self.interval = max(LEAST_SECONDS_BETWEEN, TRAINING_PER_WRITING * (time.monotonic() - started))
            readings.checkpoints, readings.safe_at = readings.checkpoints + 1, time.time()
        self.tried_at = time.monotonic()

    def _write(self, standing: Standing) -> None:
        state, best, odds = standing.state, standing.best, standing.odds
        previous, latest = self.latest, {STATE: self.latest[STATE] + 1, BEST: state.best_epoch}
        if best is not None and latest[BEST] != previous[BEST]:
            _write_tensors(self._location(BEST, latest[BEST]), best.tensors(), {})
        tensors = self.learner.state() | ({} if odds is None else {"odds": odds.probabilities})
        tensors |= {ANCHOR + name: values for name, values in self.learner.anchor.items()}
        record = {"state": asdict(state), "mean_odds": None if odds is None else odds.mean}
        _write_tensors(self._location(STATE, latest[STATE]), tensors, record)
        self.latest = latest
        for kind, number in self._stored():
            if number < previous[kind]:
                storage.remove(self._location(kind, number))
        storage.write_json(storage.join(self.run or "", HISTORY), self.earlier_history + state.history)

    def _latest_whole(self, read: Callable[[int], Standing]) -> int:
        storage.remove_partial_files(self.folder)
        for number in sorted((number for kind, number in self._stored() if kind == STATE), reverse=True):
            try:
                steps = read(number).state.steps
            except DAMAGE as error:
                logger.warning("%s is damaged (%s). Going back further.", self._location(STATE, number), error)
            else:
                logger.info("Resuming after step %d, from %s.", steps, self._location(STATE, number))
                return number
        return 0

    def _read(self, number: int) -> Standing:
        settings, device = self.learner.settings, self.world.device
        tensors, record = _read_tensors(self._location(STATE, number))
        standing = Standing(FitState(**record["state"]))
        if standing.state.best_epoch:
            best, _ = _read_tensors(self._location(BEST, standing.state.best_epoch))
            standing.best = Scorer.from_tensors({name: x.clone() for name, x in best.items()}, settings, device)
        if record["mean_odds"]:
            standing.odds = EdgeOdds(tensors["odds"].to(device, copy=True), record["mean_odds"])
        for name, live in self.learner.state().items():
            live.copy_(tensors[name])
        anchor = {name.removeprefix(ANCHOR): values for name, values in tensors.items() if name.startswith(ANCHOR)}
        self.learner.anchor = {name: values.to(device, copy=True) for name, values in anchor.items()}
        return standing

    def _stored(self) -> list[tuple[str, int]]:
        matches = (FILE_NAME.fullmatch(storage.base_name(file)) for file in storage.children(self.folder))
        return [(match["kind"], int(match["number"])) for match in matches if match and match["fit"] == self.fit]

    def _location(self, kind: str, number: int) -> str:
        return storage.join(self.folder, f"{self.fit}-{kind}-{number:06}.safetensors")


def checkpoint_names(run: str) -> list[str]:
    """From the run's folder."""
    names = map(storage.base_name, storage.children(storage.join(run, CHECKPOINTS)))
    return [f"{CHECKPOINTS}/{name}" for name in names if FILE_NAME.fullmatch(name)]


def remove_checkpoints(run: str) -> None:
    """And their folder, unless somebody else has files in it."""
    storage.remove_partial_files(storage.join(run, CHECKPOINTS))
    for name in checkpoint_names(run):
        storage.remove(storage.join(run, name))
    storage.remove_if_empty(storage.join(run, CHECKPOINTS))


def _write_tensors(location: str, tensors: dict[str, Tensor], record: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **record}).encode()
    tensors = {name: value.cpu() for name, value in tensors.items()}
    tensors["record"] = torch.from_numpy(np.frombuffer(text, np.uint8).copy())
    write_tensors(location, tensors | {"checksum": torch.tensor(checksum(tensors))})


def _read_tensors(location: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors = read_tensors(location)
    if tensors.pop("checksum").item() != checksum(tensors):
        raise ValueError(f"{storage.base_name(location)} does not match its checksum")
    record = json.loads(tensors.pop("record").numpy().tobytes())
    if record["format_version"] > FORMAT_VERSION:
        raise TagcError(f"{location} was written by a newer tagc-dist. Upgrade to resume it.")
    return tensors, record
