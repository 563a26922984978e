"""What `tagc doctor` looks at. It starts no cluster, and leaves nothing behind."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.metadata import version
from typing import NamedTuple

import ray
import torch

from tagc_dist import storage
from tagc_dist.data.formats.archives import unpacked
from tagc_dist.data.sources import data_files
from tagc_dist.devices import multiplies_bf16
from tagc_dist.errors import TagcError
from tagc_dist.launch.placement import gpu_count
from tagc_dist.launch.ray_cluster import ray_connection, running_cluster
from tagc_dist.launch.ray_compat import get_autoscaler_status
from tagc_dist.launch.ray_nodes import live_nodes, nodes_that_lack, on_every_node
from tagc_dist.training.memory import GIB, memory_at_hand
from tagc_dist.versions import versions


class Finding(NamedTuple):
    topic: str
    text: str
    is_fine: bool


def examine(data: str | None, out: str | None) -> Iterator[Finding]:
    yield _checked("versions", _versions)
    yield _checked("sampler", _sampler)
    yield _checked("devices", _devices)
    if data is not None:
        yield _checked("data", lambda: _data(data))
    with contextlib.ExitStack() as connection:
        yield _checked("cluster", lambda: _cluster(connection))
        if out is not None:
            yield _checked("out", lambda: _out(out))


def _checked(topic: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(topic, check(), True)
    except Exception as error:  # whatever is wrong with this machine is a finding
        return Finding(
            topic, storage.without_secrets(str(error) if isinstance(error, TagcError) else repr(error)), False
        )


def _versions() -> str:
    return ", ".join(f"{name} {number}" for name, number in versions().items())


def _sampler() -> str:
    import_module("tagc_dist.graph.sampling")
    return "DGL loads"


def _devices() -> str:
    cpu = torch.device("cpu")
    precision = "bf16" if multiplies_bf16(cpu) else "fp32"
    found = [f"{os.cpu_count()} CPUs ({precision}) with {memory_at_hand(cpu).host / GIB:.1f} GiB free"]
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return ", ".join(found + ([f"{gpu.name} with {gpu.total_memory / GIB:.0f} GiB" for gpu in gpus] or ["no GPU"]))


def _data(location: str) -> str:
    parts = data_files(location)
    for files in parts.values():
        with unpacked(files[0]) as file:
            file.read(1)
    return "can be read: " + ", ".join(f"{part} in {len(files):,} file(s)" for part, files in parts.items())


def _cluster(connection: contextlib.ExitStack) -> str:
    if not (address := running_cluster()):
        return "none is running, so several workers or a sweep would start a private Ray"
    connection.enter_context(ray_connection(1))
    for node, found in on_every_node(version, "tagc-dist").items():
        if found != version("tagc-dist"):
            raise TagcError(f"The node {node} has tagc-dist {found}, and this machine {version('tagc-dist')}.")
    nodes = live_nodes()
    scaling = ", and may grow" if get_autoscaler_status().is_enabled else ""
    cpus = sum(node.total.get("CPU", 0) for node in nodes)
    return f"{address} has {len(nodes)} node(s) with {cpus:g} CPUs and {gpu_count(nodes)} GPUs{scaling}"


def _out(folder: str) -> str:
    folder = storage.absolute(folder)
    while storage.is_local(folder) and not storage.exists(folder):  # a run would make it
        folder = os.path.dirname(folder)
    content = uuid.uuid4().hex.encode()
    probe = storage.join(folder, f".doctor-{content.decode()}")
    storage.write_bytes(probe, content)
    try:
        storage.children(folder)
        if not storage.holds(probe, content):
            raise TagcError(f"What is written to {folder} cannot be read back.")
        if apart := nodes_that_lack(probe, content) if ray.is_initialized() else []:
            raise TagcError(f"{folder} is not shared with the node(s) {', '.join(apart)}.")
    finally:
        storage.remove(probe)
    return f"{folder} can be written, listed, read and cleared" + " from every node" * ray.is_initialized()
