"""Serving a run's metrics, if the settings ask for it, and telling Prometheus where."""

import contextlib
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tagc_dist import storage
from tagc_dist.config import MonitorSettings, Settings
from tagc_dist.errors import TagcError
from tagc_dist.training.readings import Readings

LOOPBACK = "127.0.0.1"

logger = logging.getLogger(__name__)


@dataclass
class Monitor:
    """The driver's. It keeps the file of targets, in the form of Prometheus's `file_sd`."""

    readings: Readings
    address: str | None
    targets_file: str | None
    _announced: list[str] | None = field(default=None, init=False)

    def announce(self, workers: list[str]) -> None:
        targets = [self.address, *workers] if self.address else []
        if self.targets_file and targets != self._announced:
            self._announced = targets
            try:
                storage.write_json(self.targets_file, [{"targets": targets}])
            except TagcError as error:
                logger.warning("Prometheus cannot discover this run. %s", error)


def with_monitor_defaults(settings: Settings, name: str, folder: str | None) -> Settings:
    """The label and the folder of targets, in a form that means the same in every process."""
    targets = settings.monitor.targets or folder
    return settings.changed(
        {"monitor.run": settings.monitor.run or name, "monitor.targets": targets and storage.absolute(targets)}
    )


@contextlib.contextmanager
def monitored(settings: MonitorSettings, rank: str, host: str, restarts: int) -> Iterator[Monitor]:
    readings, name = Readings(restarts=restarts), re.sub(r"[^\w.-]", "-", settings.run or "")
    monitor = Monitor(readings, None, None)
    try:
        with serving(settings, rank, readings, host) as monitor.address:
            if monitor.address and settings.targets:
                monitor.targets_file = storage.join(settings.targets, f"targets-{name}.json")
            monitor.announce([])
            yield monitor
    finally:
        monitor.address = None
        monitor.announce([])


def serving(
    settings: MonitorSettings, rank: str, readings: Readings, host: str
) -> contextlib.AbstractContextManager[str | None]:
    """Gives the address, if there is one. `host` is used unless the settings name another."""
    if settings.port is None:
        return contextlib.nullcontext()
    from tagc_dist.launch.prometheus import RunCollector, server

    return server(RunCollector(readings, settings.run or "", rank), settings.host or host, settings.port, host)
