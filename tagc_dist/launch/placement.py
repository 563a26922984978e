"""How many workers a cluster's free resources can take, and what each one gets."""

import math
from typing import NamedTuple

from tagc_dist.errors import TagcError
from tagc_dist.training.memory import MemoryBudget

Resources = dict[str, float]


class Node(NamedTuple):
    total: Resources
    available: Resources  # not reserved by any task, actor or placement group
    node_id: str = ""
    address: str = ""
    host_memory: float = math.inf  # free bytes, for all its workers together; infinite until measured
    gpu_memory: float = math.inf  # free bytes on the fullest of its unreserved GPUs; infinite until measured


class Plan(NamedTuple):
    fewest: int
    most: int
    resources: dict[str, int]  # of each worker
    memory: MemoryBudget  # of each worker, on whichever node Ray places it


def gpu_count(nodes: list[Node]) -> int:
    return int(sum(node.total.get("GPU", 0) for node in nodes))


def uses_gpus(device: str, nodes: list[Node]) -> bool:
    return device != "cpu" and gpu_count(nodes) > 0


def needs(use_gpu: bool, cpus: int = 1) -> dict[str, int]:
    return {"CPU": cpus, "GPU": 1} if use_gpu else {"CPU": cpus}


def count_total_slots(nodes: list[Node], resources: dict[str, int]) -> int:
    """Return how many workers with `resources` would fit if `nodes` were idle."""
    return sum(_count_slots(node.total, resources) for node in nodes)


def count_free_slots(nodes: list[Node], resources: dict[str, int]) -> int:
    """Return how many workers with `resources` fit on `nodes` now."""
    return sum(_count_slots(node.available, resources) for node in nodes)


def plan_workers(workers: tuple[int, int] | None, device: str, nodes: list[Node]) -> Plan:
    """Plan from the free resources. Without `workers`, there is a worker for each free GPU, or else one CPU worker."""
    if device == "cuda" and not gpu_count(nodes):
        raise TagcError("device=cuda was asked for, but the Ray cluster has no GPU. Use device=auto or cpu.")
    use_gpu = uses_gpus(device, nodes)
    free_slots = count_free_slots(nodes, needs(use_gpu))
    default_count = max(free_slots, 1) if use_gpu else 1
    min_workers, max_workers = workers or (default_count, default_count)
    total_slots = count_total_slots(nodes, needs(use_gpu))
    if total_slots < min_workers:
        each = "a GPU and a CPU" if use_gpu else "a CPU"
        raise TagcError(
            f"{min_workers} workers are more than the {total_slots} that fit on the Ray cluster: each needs {each}."
        )
    worker_count = max(min(max_workers, free_slots), min_workers)
    resources = needs(use_gpu, _choose_cpu_count(nodes, use_gpu, worker_count))
    if count_total_slots(nodes, resources) > worker_count:
        # Ray Train sizes an elastic group by the total resources, and would wait for those that other jobs hold.
        max_workers = worker_count
    return Plan(min_workers, max_workers, resources, _get_worker_memory(nodes, resources, max_workers))


def _count_slots(capacity: Resources, resources: dict[str, int]) -> int:
    return int(min(capacity.get(name, 0) // count for name, count in resources.items()))


def _choose_cpu_count(nodes: list[Node], use_gpu: bool, worker_count: int) -> int:
    """Return the largest CPU count at which `worker_count` workers fit now.

    A GPU worker gets at most its GPU's fraction of a node's CPUs, so that the node's other GPUs stay usable.
    """
    usable_nodes = [node for node in nodes if count_free_slots([node], needs(use_gpu))]
    if use_gpu:
        max_cpus = min((node.total["CPU"] // node.total["GPU"] for node in usable_nodes), default=1)
    else:
        max_cpus = max((node.available["CPU"] for node in usable_nodes), default=1)
    for cpu_count in range(int(max_cpus), 1, -1):
        if count_free_slots(nodes, needs(use_gpu, cpu_count)) >= worker_count:
            return cpu_count
    return 1


def _get_worker_memory(nodes: list[Node], resources: dict[str, int], max_workers: int) -> MemoryBudget:
    """Workers on one node divide its host memory, and each has a GPU's memory to itself."""
    host_memory = gpu_memory = math.inf
    for node in nodes:
        worker_count = min(count_free_slots([node], resources), max_workers)
        if worker_count:
            host_memory = min(host_memory, node.host_memory / worker_count)
            gpu_memory = min(gpu_memory, node.gpu_memory)
    return MemoryBudget(host_memory, gpu_memory if "GPU" in resources else None)
