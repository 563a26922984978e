"""Every use of a private or undocumented API of Ray. Check each one before raising Ray's cap in pyproject.toml.

Each function imports what it needs, since Ray is slow to import and Ray Train imports torch.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

LOOPBACK_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this makes 127.0.0.1 the node's address
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # or `ray start` would still report that usage statistics are off
}
TRAIN_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # each stage of a start waits this long
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "20",  # Ray's first try after losing a node still counts on that node
}
TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}
CLUSTER_CONFIG_NAME = "ray_bootstrap_config.yaml"  # a head with this file in HOME queries no cloud metadata address
WORKING_DIRECTORY_MARKER = "/runtime_resources/working_dir_files/"  # in the path of Ray's copy of --working-dir


class AutoscalerStatus(NamedTuple):
    is_enabled: bool
    is_launching: bool
    failures: list[tuple[float, str]]  # the Unix time and the reason of each failed launch


def is_in_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def find_started_cluster() -> str | None:
    """Return the address of the live cluster that `ray start` began on this machine."""
    from ray._private import services

    address = services.find_bootstrap_address(None)
    services.find_gcs_addresses.cache_clear()
    return address if address in services.find_gcs_addresses() else None


def count_usable_cpus() -> int:
    """Return the CPU count that Ray would detect, which respects a container's quota."""
    from ray._private import utils

    return utils.get_num_cpus(override_docker_cpu_warning=True)


@contextlib.contextmanager
def apply_loopback_environment() -> Iterator[None]:
    """Override the cluster mode and the token that Ray cached before the environment was changed."""
    from unittest import mock

    import ray
    from ray._private import ray_constants

    token_loader = ray._raylet.AuthenticationTokenLoader.instance()
    token_loader.reset_cache()
    try:
        with mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
            yield
    finally:
        token_loader.reset_cache()


def get_available_resources() -> dict[str, dict[str, float]]:
    """Return the unreserved resources by node id. Exhausted resources are omitted."""
    from ray._private.state import available_resources_per_node

    return available_resources_per_node()


def get_autoscaler_status() -> AutoscalerStatus:
    import ray
    from ray.autoscaler.v2.sdk import get_cluster_status

    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    nodes = status.active_nodes + status.idle_nodes
    return AutoscalerStatus(
        # KubeRay and the VM launcher give each node a type. Ray names any other node's type after its id.
        is_enabled=any(node.ray_node_type_name != f"node_{node.node_id}" for node in nodes),
        is_launching=bool(status.pending_nodes or status.pending_launches),
        failures=[(launch.failed_ts_s, launch.details) for launch in status.failed_launches],
    )


def create_controller_callback(register_controller: Callable[[Any], Any], should_stop: Callable[[], bool]) -> Any:
    """Return a Ray Train callback that passes the controller's actor handle, which the driver cannot get otherwise.

    It also ends the controller before a retry if `should_stop()`: one that keeps failing to start workers never
    yields to `abort_controller`. Between two attempts it holds no placement group.
    """
    import ray
    from ray.train.v2._internal.execution.callback import ControllerCallback

    class ControllerRegistration(ControllerCallback):
        is_retry = False

        def after_controller_start(self, train_run_context: Any) -> None:
            register_controller(ray.get_runtime_context().current_actor)

        def on_controller_start_worker_group(self, **_: Any) -> None:
            if self.is_retry and should_stop():
                ray.kill(ray.get_runtime_context().current_actor)
                threading.Event().wait()  # ray.kill is asynchronous
            self.is_retry = True

    return ControllerRegistration()


def abort_controller(controller: Any) -> None:
    """Ask the controller to release its workers and exit. Killing it during a start would leak its placement group."""
    controller.abort.remote()


def create_torch_config(
    timeout_seconds: int, prepare_worker: Callable[[], None], create_init_method: Callable[[], str] | None
) -> Any:
    """Return a TorchConfig whose workers call `prepare_worker` before they create the process group.

    `create_init_method` returns the rendezvous URL for each start of the workers. With None, Ray uses a TCP store.
    """
    import ray
    from ray.train.torch import TorchConfig
    from ray.train.torch.config import _setup_torch_process_group, _TorchBackend

    class Backend(_TorchBackend):
        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            worker_group.execute(prepare_worker)
            if create_init_method is None:
                super().on_start(worker_group, backend_config)
                return
            options = {
                "backend": "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo",
                "world_size": len(worker_group),
                "init_method": create_init_method(),
                "timeout_s": backend_config.timeout_s,
            }
            futures = [
                worker_group.execute_single_async(rank, _setup_torch_process_group, world_rank=rank, **options)
                for rank in range(len(worker_group))
            ]
            ray.get(futures)

    class Config(TorchConfig):
        @property
        def backend_cls(self) -> type:
            return Backend

    return Config(timeout_s=timeout_seconds)


def replay_trial(scheduler: Any, trial_id: str, results: Iterable[dict[str, Any]]) -> None:
    """Record the `results` of an earlier trial in an ASHAScheduler, which uses no controller and only a trial's id."""
    from ray.tune.schedulers import ASHAScheduler

    trial = SimpleNamespace(trial_id=trial_id)
    ASHAScheduler.on_trial_add(scheduler, None, trial)
    for result in results:
        ASHAScheduler.on_trial_result(scheduler, None, trial, result)
