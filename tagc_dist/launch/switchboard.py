"""A Ray actor between a run's driver and its workers. It outlives the workers, so it sees their restarts."""

import time
from dataclasses import dataclass, field
from typing import Any

from tagc_dist.errors import StoppedError, TagcError

MOST_FRUITLESS_STARTS = 12


@dataclass
class Status:
    starts: int = 0
    silence: float = 0.0  # seconds since the leader was last heard
    addresses: list[str] = field(default_factory=list)  # of the workers' metrics
    validations: list[tuple[int, float]] = field(default_factory=list)
    controller: Any = None  # Ray Train's actor, once it runs
    error: TagcError | None = None  # one that a restart would not mend


class Switchboard:
    def __init__(self) -> None:
        self._status, self._heard, self._fruitless_starts, self._stops = Status(), time.monotonic(), 0, False

    def status(self) -> Status:
        self._status.silence = time.monotonic() - self._heard
        return self._status

    def introduce(self, controller: Any) -> None:
        self._status.controller = controller

    def stop(self) -> None:
        self._stops = True

    def is_stopping(self) -> bool:
        return self._stops

    def start(self, addresses: list[str]) -> int | TagcError:
        """How many groups of workers started before this one, or why this one must not train."""
        if self._fruitless_starts >= MOST_FRUITLESS_STARTS:
            self.fail(
                TagcError(
                    f"The workers failed {MOST_FRUITLESS_STARTS} times in a row without reaching a checkpoint. Their "
                    "errors are above. The same command resumes the run."
                )
            )
        if self._stops:
            return self._status.error or StoppedError()
        self._fruitless_starts += 1
        self._status.starts, self._status.addresses = self._status.starts + 1, addresses
        return self._status.starts - 1

    def beat(self, has_checkpointed: bool) -> bool:
        """Whether the workers are to stop."""
        self._heard = time.monotonic()
        if has_checkpointed:
            self._fruitless_starts = 0
        return self._stops

    def validated(self, epoch: int, best_metric: float) -> None:
        self._status.validations.append((epoch, best_metric))

    def fail(self, error: TagcError) -> None:
        self._status.error, self._stops = self._status.error or error, True
