"""A connection to Ray: the cluster that is there, or else a private one on loopback that ends with the run."""

import contextlib
import logging
import os
import re
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import ray

from tagc_dist.errors import TagcError
from tagc_dist.launch import ray_compat

LOOPBACK_ONLY = {
    **ray_compat.LOOPBACK_ENVIRONMENT,
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
SECONDS_TO_CONNECT = 10


def check_out_folder(folder: str | None) -> None:
    if folder is not None and ray_compat.WORKING_DIRECTORY_MARKER in folder:
        raise TagcError(
            "With --working-dir, a relative --out lies in Ray's temporary copy of that folder, which Ray deletes. "
            "Give an absolute path or a URL."
        )


@contextlib.contextmanager
def ray_connection(least_cpus: int) -> Iterator[None]:
    if ray.is_initialized():  # the caller's own connection, which is theirs to close
        yield
        return
    with contextlib.ExitStack() as stack:
        on_sigterm = signal.getsignal(signal.SIGTERM)
        if address := running_cluster():
            stack.callback(ray.shutdown)
            try:
                if head := re.fullmatch(r"(?:ray://)?\[?(.+?)]?:(\d+)", address):  # Ray would try for many minutes
                    socket.create_connection((head[1], int(head[2])), SECONDS_TO_CONNECT).close()
                ray.init(address, logging_level=logging.WARNING)
            except (OSError, ray.exceptions.AuthenticationError) as error:
                raise TagcError(f"Cannot connect to the Ray cluster at {address}: {error}") from error
        else:
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="tagc-home-"))
            stack.enter_context(mock.patch.dict(os.environ, private_environment(Path(home))))
            stack.enter_context(ray_compat.apply_loopback_environment())
            stack.callback(ray.shutdown)
            cpus = max(ray_compat.count_usable_cpus(), least_cpus)
            # The dashboard stays on, on loopback, because Ray Train polls it.
            ray.init("local", num_cpus=cpus, dashboard_host="127.0.0.1", logging_level=logging.WARNING)
        if callable(on_sigterm) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray has put its own in place
        yield


def private_environment(home: Path) -> dict[str, str]:
    """The environment that keeps a Ray head on this machine.

    A head asks cloud metadata addresses where it runs, unless its home folder has a cluster config. So `home` becomes
    a mirror of the real one, with credentials in their places, an empty config, and a Ray token of its own.
    """
    (home / ray_compat.CLUSTER_CONFIG_NAME).write_text("{}\n")
    for entry in Path.home().glob("*"):
        if entry.name not in (ray_compat.CLUSTER_CONFIG_NAME, ".ray"):
            (home / entry.name).symlink_to(entry)
    return {**LOOPBACK_ONLY, "HOME": str(home)}


def running_cluster() -> str | None:
    """RAY_ADDRESS, or what `ray start` began here. Ray's own `auto` would also join another program's private Ray."""
    return os.environ.get("RAY_ADDRESS") or ray_compat.find_started_cluster()
