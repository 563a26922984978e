"""One process's readings as Prometheus metrics, over HTTP."""

import contextlib
import errno
import ipaddress
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import psutil
import torch
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from tagc_dist.errors import StoppedError, TagcError
from tagc_dist.training.readings import Readings

PORTS_TO_TRY = 64
LONGEST_LAST_WAIT = 65  # Prometheus scrapes once a minute by default

logger = logging.getLogger(__name__)


class RunCollector(Collector):
    def __init__(self, readings: Readings, run: str, rank: str) -> None:
        self.readings, self.labels = readings, {"run": run, "rank": rank}
        self.scraped = threading.Event()

    def collect(self) -> Iterator[Metric]:
        now, family = self.readings, self._family
        memory = {"host": psutil.Process().memory_info().rss}
        if torch.cuda.is_initialized():
            # The current device is per thread, and is 0 in the server's. A rank reserves memory only on its own device.
            memory["gpu"] = sum(torch.cuda.memory_reserved(index) for index in range(torch.cuda.device_count()))
        age = now.safe_at and time.time() - now.safe_at
        yield family(Gauge, "loss", "Mean of a loss term over the users of the latest epoch.", now.losses, "term")
        yield family(Gauge, "validation_score", "The latest validation figure.", now.validation, "metric")
        yield family(Gauge, "validation_best_score", "The best validation figure.", now.best_validation, "metric")
        yield family(Gauge, "epoch", "The last finished epoch.", now.epochs or None)
        yield family(Counter, "steps", "Optimiser steps.", now.steps)
        yield family(Counter, "interactions", "Interactions that this worker trained on.", now.interactions)
        yield family(Counter, "phase_seconds", "Time that the training thread spent in a phase.", now.seconds, "phase")
        yield family(Gauge, "memory_bytes", "Resident memory, and what torch holds of a GPU's.", memory, "kind")
        yield family(Counter, "restarts", "Restarts of the workers, and 1 for a resumed run.", now.restarts)
        yield family(Gauge, "checkpoint_age_seconds", "Training time that a crash would lose.", age)
        yield family(Counter, "checkpoint_failures", "Checkpoints lost to an outage.", now.checkpoint_failures)
        yield family(Gauge, "last_success_timestamp_seconds", "When the model was saved.", now.succeeded_at)
        self.scraped.set()

    def _family(self, kind: Any, name: str, meaning: str, values: Any, by: str = "") -> Metric:
        """`values` is one number, None, or a number for each value of the label `by`."""
        family = kind(f"tagc_{name}", meaning, labels=[*self.labels, by] if by else [*self.labels])
        for key, value in dict(values).items() if isinstance(values, Mapping) else [("", values)]:
            if value is not None:
                family.add_metric([*self.labels.values(), key], value)
        return family


@contextlib.contextmanager
def server(collector: RunCollector, host: str, first_port: int, own_address: str) -> Iterator[str]:
    """On the first free port. If it was ever scraped, it stays for one more scrape, which sees how the run ended."""
    registry = CollectorRegistry()
    registry.register(collector)
    listener = _listening(registry, host, first_port)
    bound = ipaddress.ip_address(listener.server_address[0])
    shown = own_address if bound.is_unspecified else str(bound)
    address = f"[{shown}]:{listener.server_port}" if ":" in shown else f"{shown}:{listener.server_port}"
    logger.info("Metrics of rank %s are at http://%s/metrics", collector.labels["rank"], address)
    try:
        yield address
    except TagcError as error:
        if not isinstance(error, StoppedError):
            _await_last_scrape(collector)
        raise
    else:
        _await_last_scrape(collector)
    finally:
        listener.shutdown()
        listener.server_close()


def _listening(registry: CollectorRegistry, host: str, first_port: int) -> Any:
    ports = range(first_port, min(first_port + PORTS_TO_TRY, 2**16))
    for port in ports:
        try:
            return start_http_server(port, host, registry)[0]
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise TagcError(f"Cannot serve metrics on {host}, port {port} (see monitor.host): {error}") from error
    raise TagcError(f"Ports {ports[0]} to {ports[-1]} on {host} are all in use. Choose another monitor.port, or 0.")


def _await_last_scrape(collector: RunCollector) -> None:
    if collector.scraped.is_set():
        collector.scraped.clear()
        collector.scraped.wait(LONGEST_LAST_WAIT)
        time.sleep(0.1)  # for the reply to leave
