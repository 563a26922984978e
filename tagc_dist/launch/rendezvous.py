"""How workers find each other: the rendezvous, and the network interface of their process groups."""

import ipaddress
import logging
import os
import socket
import uuid
from functools import partial
from typing import Any

import psutil
import ray

from tagc_dist.launch import ray_compat
from tagc_dist.training.world import COLLECTIVE_TIMEOUT

logger = logging.getLogger(__name__)


def torch_config(scratch: str) -> Any:
    """torch's TCP store listens on all interfaces, so workers on loopback rendezvous in a file under `scratch`."""
    is_one_machine = ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
    return ray_compat.create_torch_config(
        timeout_seconds=int(COLLECTIVE_TIMEOUT.total_seconds()),
        prepare_worker=lambda: set_socket_interface(ray.util.get_node_ip_address()),
        create_init_method=partial(_create_file_url, scratch) if is_one_machine else None,
    )


def set_socket_interface(node_address: str) -> None:
    """Bind gloo and NCCL to the interface of `node_address`, unless their variables are set.

    By default gloo binds to the host name's address, which is 127.0.1.1 on Debian, and NCCL to the first interface.
    """
    interface = _find_interface(node_address)
    if interface is None:
        if not os.environ.get("GLOO_SOCKET_IFNAME"):
            logger.warning(
                "No network interface has the Ray node's address %s. If the workers cannot connect to each other, "
                "set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME on the node.",
                node_address,
            )
        return
    # Without "=", NCCL matches a prefix: eth1 would also select eth10.
    for variable, value in {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}.items():
        if not os.environ.get(variable):
            os.environ[variable] = value


def _find_interface(node_address: str) -> str | None:
    target = ipaddress.ip_address(node_address)
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family in (socket.AF_INET, socket.AF_INET6):
                address = ipaddress.ip_address(entry.address)
                if address == target or (address.is_loopback and target.is_loopback):
                    return name
    return None


def _create_file_url(directory: str) -> str:
    return f"file://{os.path.join(directory, uuid.uuid4().hex)}"
