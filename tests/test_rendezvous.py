"""The network interface and the timeouts of the process groups."""

import os
import socket
from types import SimpleNamespace

import psutil
import pytest
import ray
import torch
import torch.distributed as distributed

from tagc_dist import storage
from tagc_dist.launch.rendezvous import set_socket_interface, torch_config
from tagc_dist.training.world import COLLECTIVE_TIMEOUT, World

VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
INTERFACES = {
    "lo": [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")],
    "docker0": [(psutil.AF_LINK, "02:42:00:00:00:01"), (socket.AF_INET, "172.17.0.1")],
    "ens5": [(socket.AF_INET6, "fe80::1%ens5"), (socket.AF_INET, "10.0.0.5"), (socket.AF_INET6, "fd00::5")],
}


@pytest.fixture
def fake_interfaces(monkeypatch):
    interfaces = {
        name: [SimpleNamespace(family=family, address=address) for family, address in entries]
        for name, entries in INTERFACES.items()
    }
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: interfaces)
    for variable in VARIABLES:
        monkeypatch.setenv(variable, "")


@pytest.mark.parametrize(
    ("node_address", "expected"),
    [
        ("10.0.0.5", ["ens5", "=ens5"]),
        ("fd00:0::5", ["ens5", "=ens5"]),
        ("127.0.0.1", ["lo", "=lo"]),
        ("127.0.1.1", ["lo", "=lo"]),
        ("10.9.9.9", ["", ""]),
    ],
)
def test_the_interface_follows_the_node_address(fake_interfaces, node_address, expected):
    set_socket_interface(node_address)
    assert [os.environ[variable] for variable in VARIABLES] == expected


def test_a_variable_that_the_user_set_is_kept(fake_interfaces, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "ib0")
    set_socket_interface("10.0.0.5")
    assert [os.environ[variable] for variable in VARIABLES] == ["ens5", "ib0"]


@pytest.mark.parametrize("node_address", ["127.0.0.1", "10.0.0.5"])
def test_the_default_group_outlasts_storage_retries(monkeypatch, tmp_path, node_address):
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: node_address)
    assert torch_config(str(tmp_path)).timeout_s == 2 * storage.LONGEST_OUTAGE


def test_the_cpu_group_of_gpu_workers_has_the_same_timeout(monkeypatch, tmp_path):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        cpu_group = World.of_process_group(torch.device("cuda")).hosts
        assert cpu_group._get_backend(torch.device("cpu")).options._timeout == COLLECTIVE_TIMEOUT
    finally:
        distributed.destroy_process_group()
