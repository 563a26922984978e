"""The cluster's nodes with their free resources and memory, once those that a run needs are there and free."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.errors import TagcError
from tagc_dist.host_memory import measure_host_memory
from tagc_dist.launch import ray_compat
from tagc_dist.launch.placement import Node, count_free_slots, count_total_slots, gpu_count, needs, uses_gpus
from tagc_dist.training.memory import measure_gpu_memory

SECONDS_TO_REACT = 20  # an autoscaler looks every five
SECONDS_BETWEEN_NOTICES = 60
POLL_INTERVAL_SECONDS = 1
GPU_PROBE_TIMEOUT_SECONDS = 120  # another job may reserve the GPU first
RESERVED_MEMORY_FRACTION = 0.05  # by default, Ray kills workers when 95% of a node's memory is in use

logger = logging.getLogger(__name__)


def live_nodes() -> list[Node]:
    available = ray_compat.get_available_resources()
    return [
        Node(node["Resources"], available.get(node["NodeID"], {}), node["NodeID"], node["NodeManagerAddress"])
        for node in ray.nodes()
        if node["Alive"]
    ]


def nodes_for(settings: Settings) -> list[Node]:
    """With `device=auto` it asks for GPUs first. The nodes may still be too few."""
    if ray_compat.get_autoscaler_status().is_enabled:
        if settings.device != "cpu":
            _ask_for(needs(use_gpu=True), settings)
        if settings.device == "cpu" or (settings.device == "auto" and not gpu_count(live_nodes())):
            _ask_for(needs(use_gpu=False), settings)
    nodes = _wait_for_free_slots(settings)
    return _measure_memory(nodes, uses_gpus(settings.device, nodes))


def on_every_node(function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    """The results by the nodes' addresses. A node that dies meanwhile has none."""
    return {node.address: result for node, result in _run_on_nodes(partial(function, *arguments), live_nodes())}


def on_node(node_id: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def nodes_that_lack(location: str, content: bytes) -> list[str]:
    return [node for node, holds in on_every_node(storage.holds, location, content).items() if not holds]


def _run_on_nodes(
    function: Callable[[], Any], nodes: list[Node], timeout: float | None = None, **task_options: Any
) -> list[tuple[Node, Any]]:
    """Run a task for each entry of `nodes`, all at once. A task that is lost or exceeds `timeout` has no result."""
    task = ray.remote(num_cpus=0, max_retries=0, **task_options)(lambda: function())
    futures = [task.options(scheduling_strategy=on_node(node.node_id)).remote() for node in nodes]
    if futures:
        _, unfinished = ray.wait(futures, num_returns=len(futures), timeout=timeout)
        for future in unfinished:
            ray.cancel(future, force=True)
    results = []
    for node, future in zip(nodes, futures, strict=True):
        try:
            results.append((node, ray.get(future)))
        except ray.exceptions.RayTaskError as error:
            raise TagcError(f"On the node {node.address}: {error.cause}") from error
        except ray.exceptions.RayError:
            logger.warning("The node %s did not answer.", node.address)
    return results


def _measure_memory(nodes: list[Node], use_gpu: bool) -> list[Node]:
    """Probe the nodes that can take a worker. Ray's `memory` resource is only a number that was given at its start."""
    usable_nodes = [node for node in nodes if count_free_slots([node], needs(use_gpu))]
    host_memory = {
        node.node_id: max(memory.available - RESERVED_MEMORY_FRACTION * memory.total, 0)
        for node, memory in _run_on_nodes(measure_host_memory, usable_nodes)
    }
    gpu_memory: dict[str, float] = {}
    if use_gpu:
        # Each task reserves a GPU, so that no CUDA context is created on another job's. Its process exits afterwards.
        node_per_gpu = [node for node in usable_nodes for _ in range(int(node.available["GPU"]))]
        results = _run_on_nodes(measure_gpu_memory, node_per_gpu, GPU_PROBE_TIMEOUT_SECONDS, num_gpus=1, max_calls=1)
        for node, free_bytes in results:
            gpu_memory[node.node_id] = min(free_bytes, gpu_memory.get(node.node_id, math.inf))
    return [
        node._replace(
            host_memory=host_memory.get(node.node_id, math.inf), gpu_memory=gpu_memory.get(node.node_id, math.inf)
        )
        for node in nodes
    ]


def _wait_for_free_slots(settings: Settings) -> list[Node]:
    """Return the nodes once the minimum number of workers fits, or at once if it would not fit on an idle cluster."""
    worker_count = settings.worker_range[0]
    start_time = next_notice_time = time.monotonic()
    while True:
        nodes = live_nodes()
        resources = needs(uses_gpus(settings.device, nodes))
        free_slots = count_free_slots(nodes, resources)
        if free_slots >= worker_count or count_total_slots(nodes, resources) < worker_count:
            return nodes
        shortage = f"free {' and '.join(resources)} for {free_slots} of the {worker_count} workers"
        if time.monotonic() > start_time + settings.cluster.wait:
            raise TagcError(
                f"Ray has had no workers for this run within cluster.wait, {settings.cluster.wait:g} s: the cluster is "
                f"busy, with {shortage}. Raise cluster.wait, or lower workers."
            )
        if time.monotonic() >= next_notice_time:
            logger.warning("Waiting for the Ray cluster, which has %s.", shortage)
            next_notice_time = time.monotonic() + SECONDS_BETWEEN_NOTICES
        time.sleep(POLL_INTERVAL_SECONDS)


def _ask_for(resources: dict[str, int], settings: Settings) -> None:
    count = settings.worker_range[0]
    if count_free_slots(live_nodes(), resources) >= count:
        return
    asked_at = time.time() - 1
    demand = placement_group([dict(resources) for _ in range(count)])
    started = hoped = next_notice = time.monotonic()
    try:
        while (now := time.monotonic()) < hoped + SECONDS_TO_REACT:
            status = ray_compat.get_autoscaler_status()
            failures = [reason for failure_time, reason in status.failures if failure_time >= asked_at]
            if status.is_launching or failures:  # spot capacity may come back
                hoped = now
            if now > started + settings.cluster.wait:
                reasons = "".join(f" {reason}" for reason in failures[-1:])
                raise TagcError(
                    f"The autoscaler did not deliver nodes for {count} workers within cluster.wait, "
                    f"{settings.cluster.wait:g} s.{reasons}"
                )
            if now >= next_notice:
                logger.info("Asking the autoscaler for %d workers, each with %s.", count, " and ".join(resources))
                next_notice = now + SECONDS_BETWEEN_NOTICES
            if demand.wait(POLL_INTERVAL_SECONDS):
                break
    finally:
        remove_placement_group(demand)
    time.sleep(POLL_INTERVAL_SECONDS)  # the removal is asynchronous, and the plan is to count these resources as free
