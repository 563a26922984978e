"""What each Ray Train worker runs: the one training loop, in touch with the driver."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

import ray
import ray.train.torch
import torch

from tagc_dist import storage
from tagc_dist.errors import EveryWorkerError, TagcError
from tagc_dist.launch.monitoring import serving
from tagc_dist.training.control import Control
from tagc_dist.training.job import Job, Outcome, run_job
from tagc_dist.training.memory import translate_out_of_memory
from tagc_dist.training.world import World

SECONDS_BETWEEN_BEATS = 0.25


def work(config: dict[str, Any]) -> Outcome | TagcError | None:
    """The leader's result. A refusal that all workers reach is a result too, so that Ray does not retry it."""
    logging.getLogger("ray.train").setLevel(logging.WARNING)
    torch.set_num_threads(config["threads"])
    job, board = ray.get(config["job"]), config["board"]
    if job.show_progress:
        logger = logging.getLogger("tagc_dist")
        logger.setLevel(logging.INFO)
        logger.handlers, logger.propagate = [logging.StreamHandler()], False
    try:
        with storage.guard_writes(config["write_guard"]), translate_out_of_memory():
            world = World.of_process_group(ray.train.torch.get_device())
            outcome = _train(job, world, board, config["restarts"])
    except EveryWorkerError as error:
        return error
    except TagcError as error:
        ray.get(board.fail.remote(error))
        raise
    return outcome if world.leads else None


def _train(job: Job, world: World, board: Any, earlier_restarts: int) -> Outcome:
    def start() -> int:
        if isinstance(answer := ray.get(board.start.remote([one for one in addresses if one])), TagcError):
            raise answer
        return answer

    with (
        _heartbeat(board, world) as stop,
        serving(job.settings.monitor, str(world.rank), world.readings, ray.util.get_node_ip_address()) as address,
    ):
        addresses = world.from_each(address)
        world.readings.restarts = earlier_restarts + world.led(start)
        if world.anywhere(not job.sees_its_folder())[0]:
            raise EveryWorkerError(
                f"Not every worker can see {job.folder}. Put --out on storage that all nodes share, such as S3."
            )
        control = Control(lambda: contextlib.nullcontext(stop), lambda *found: ray.get(board.validated.remote(*found)))
        return run_job(job, world, control)


@contextlib.contextmanager
def _heartbeat(board: Any, world: World) -> Iterator[threading.Event]:
    """The event is set on the leader when the driver asks for a stop, or is gone."""
    stop, ended = threading.Event(), threading.Event()

    def beat() -> None:
        with contextlib.suppress(ray.exceptions.ActorDiedError):
            while not ended.wait(SECONDS_BETWEEN_BEATS):
                with contextlib.suppress(ray.exceptions.ActorUnavailableError):
                    if ray.get(board.beat.remote(world.readings.checkpoints > 0)):
                        stop.set()
        stop.set()

    if world.leads:
        threading.Thread(target=beat, name="tagc-heartbeat", daemon=True).start()
    try:
        yield stop
    finally:
        ended.set()
