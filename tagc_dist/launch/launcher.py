"""Where a job runs."""

from collections.abc import Callable
from typing import NamedTuple

from tagc_dist.launch.monitoring import LOOPBACK, Monitor
from tagc_dist.training.control import Control
from tagc_dist.training.job import Job, Outcome, run_job
from tagc_dist.training.memory import MemoryBudget, memory_at_hand, translate_out_of_memory
from tagc_dist.training.world import World, local_device


class Launcher(NamedTuple):
    launch: Callable[[Job, Control, Monitor], Outcome]
    memory: MemoryBudget  # of each worker
    rank: str = "0"  # of this process, in its metrics
    host: str = LOOPBACK  # where it serves them


def local_launcher(device_choice: str) -> Launcher:
    device = local_device(device_choice)

    def launch(job: Job, control: Control, monitor: Monitor) -> Outcome:
        with translate_out_of_memory():
            return run_job(job, World(device, readings=monitor.readings), control)

    return Launcher(launch, memory_at_hand(device))
