"""A job on Ray Train, which restarts the workers when one is lost. They resume from the run's own checkpoints."""

import contextlib
import logging
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import ray
import ray.train.torch
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.errors import StoppedError, TagcError
from tagc_dist.launch import ray_compat
from tagc_dist.launch.launcher import Launcher
from tagc_dist.launch.monitoring import Monitor
from tagc_dist.launch.placement import Plan, plan_workers
from tagc_dist.launch.ray_cluster import check_out_folder, ray_connection
from tagc_dist.launch.ray_nodes import SECONDS_BETWEEN_NOTICES, nodes_for, on_node
from tagc_dist.launch.ray_worker import work
from tagc_dist.launch.rendezvous import torch_config
from tagc_dist.launch.switchboard import Switchboard
from tagc_dist.training.control import Control
from tagc_dist.training.job import Job, Outcome

SECONDS_TO_STOP = 300  # for the workers' last checkpoint
SILENCE_OF_ABSENT_WORKERS = 10
SECONDS_TO_END_CONTROLLER = 120  # it can be aborted only once it has started, which is slow on a busy node
STATUS_TIMEOUT_SECONDS = 30

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def ray_launcher(settings: Settings, folder: str | None) -> Iterator[Launcher]:
    check_out_folder(folder)
    with ray_connection(settings.worker_range[0]):
        workers = None if settings.workers is None else settings.worker_range
        plan = plan_workers(workers, settings.device, nodes_for(settings))
        worker_count = plan.most if plan.fewest == plan.most else f"{plan.fewest} to {plan.most}"
        resources = " and ".join(f"{count} {name}" for name, count in plan.resources.items())
        logger.info("Planned %s worker(s), each with %s.", worker_count, resources)
        yield planned_launcher(plan)


def planned_launcher(plan: Plan) -> Launcher:
    return Launcher(partial(_launch, plan=plan), plan.memory, "driver", ray.util.get_node_ip_address())


def _launch(job: Job, control: Control, monitor: Monitor, plan: Plan) -> Outcome:
    for name, value in ray_compat.TRAIN_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    here = on_node(ray.get_runtime_context().get_node_id())
    board = ray.remote(num_cpus=0, scheduling_strategy=here)(Switchboard).remote()
    config = {"job": ray.put(job), "board": board, "threads": plan.resources["CPU"]}
    config["write_guard"] = storage.get_write_guard()
    controller_callback = ray_compat.create_controller_callback(
        register_controller=lambda controller: board.introduce.remote(controller),
        should_stop=lambda: ray.get(board.is_stopping.remote()),
    )
    # Ray Train wants a folder of its own. Checkpoints do not go through it.
    with tempfile.TemporaryDirectory(prefix="tagc-ray-", ignore_cleanup_errors=True) as scratch:
        trainer = ray.train.torch.TorchTrainer(
            work,
            train_loop_config=config | {"restarts": monitor.readings.restarts},
            torch_config=torch_config(scratch),
            scaling_config=ScalingConfig(
                num_workers=plan.most if plan.fewest == plan.most else (plan.fewest, plan.most),
                use_gpu="GPU" in plan.resources,
                resources_per_worker=plan.resources,
            ),
            # The switchboard ends retries that get nowhere.
            run_config=RunConfig(
                storage_path=scratch,
                failure_config=FailureConfig(max_failures=-1, controller_failure_limit=-1),
                callbacks=[controller_callback],
            ),
        )
        with control.stop_requests() as stop:
            fitting = _in_a_thread(trainer)
            try:
                _watch(fitting, board, stop, control, monitor, job.settings)
            finally:
                board.stop.remote()
                _end_controller(fitting, board)
            if isinstance(result := fitting.result(), TagcError):
                raise result
    return result


def _end_controller(fitting: Future[Any], board: Any) -> None:
    """It would go on asking for workers, and a thread that still waits for it can crash Python's exit."""
    deadline = time.monotonic() + SECONDS_TO_END_CONTROLLER
    controller = None
    with contextlib.suppress(ray.exceptions.RayError):  # the cluster may be gone
        while not wait([fitting], 0.25).done and time.monotonic() < deadline:
            if controller is None:
                controller = ray.get(board.status.remote(), timeout=STATUS_TIMEOUT_SECONDS).controller
                if controller is not None:
                    ray_compat.abort_controller(controller)
        if controller is not None and not fitting.done():
            ray.kill(controller)
            wait([fitting], STATUS_TIMEOUT_SECONDS)


def _in_a_thread(trainer: Any) -> Future[Outcome | TagcError]:
    """In the main thread, Ray would answer Ctrl-C by ending the workers before their checkpoint."""
    fitting = Future[Outcome | TagcError]()

    def fit() -> None:
        try:
            fitting.set_result(trainer.fit().return_value)
        except (TrainingFailedError, ray.exceptions.RayError) as error:
            fitting.set_result(TagcError(f"Ray could not go on. The same command resumes the run.\n{error}"))
        except BaseException as error:
            fitting.set_exception(error)

    threading.Thread(target=fit, name="tagc-trainer", daemon=True).start()
    return fitting


def _watch(
    fitting: Future[Any], board: Any, stop: threading.Event, control: Control, monitor: Monitor, settings: Settings
) -> None:
    """Until the workers have ended."""
    earlier_restarts, reported, notices, deadline = monitor.readings.restarts, 0, 0, time.monotonic()
    while True:
        has_ended, status = bool(wait([fitting], 0.25).done), ray.get(board.status.remote())
        monitor.readings.restarts = earlier_restarts + max(status.starts - 1, 0)
        monitor.announce(status.addresses)
        for validation in status.validations[reported:]:
            control.validated(*validation)
        reported = len(status.validations)
        if status.error:
            raise status.error
        if has_ended:
            return
        if not stop.is_set():
            deadline = time.monotonic() + SECONDS_TO_STOP
        elif not status.starts or status.silence > SILENCE_OF_ABSENT_WORKERS or time.monotonic() > deadline:
            raise StoppedError
        else:
            board.stop.remote()
        if status.silence > settings.cluster.wait:
            raise TagcError(
                f"Ray has had no workers for this run within cluster.wait, {settings.cluster.wait:g} s. Is the "
                "cluster busy, or has it lost nodes? The same command resumes the run, with any number of workers."
            )
        if status.silence // SECONDS_BETWEEN_NOTICES > notices:
            logger.warning("Waiting for Ray to start workers, for %.0f s so far.", status.silence)
        notices = status.silence // SECONDS_BETWEEN_NOTICES
