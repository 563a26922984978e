"""Measuring memory, the separate host and GPU budgets, and failed allocations. No GPU is needed."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from support import QUICK

import tagc_dist
from tagc_dist import TagcError, host_memory
from tagc_dist.config import load_settings
from tagc_dist.data.splitting import load_dataset
from tagc_dist.data.synthetic import planted_tastes
from tagc_dist.host_memory import measure_host_memory
from tagc_dist.launch.prometheus import RunCollector
from tagc_dist.training.memory import (
    GIB,
    MemoryBudget,
    allowed_memory,
    measure_gpu_memory,
    memory_needed,
    translate_out_of_memory,
)
from tagc_dist.training.readings import Readings
from tagc_dist.training.sizing import check_memory, dataset_shape, sized

V2_LIMIT = {
    "memory.max": "1000\n",
    "memory.current": "700\n",
    "memory.stat": "shmem 9\nactive_file 100\ninactive_file 200\n",
}
V1_LIMIT = {
    "memory.limit_in_bytes": "1000\n",
    "memory.usage_in_bytes": "700\n",
    "memory.stat": "inactive_file 1\ntotal_active_file 100\ntotal_inactive_file 200\n",
}


@pytest.mark.parametrize(
    ("membership", "directories", "expected"),
    [
        pytest.param("0::/\n", {".": V2_LIMIT}, (1000, 600), id="v2 container"),
        pytest.param(
            "0::/job/step\n", {"job": V2_LIMIT, "job/step": {"memory.max": "max\n"}}, (1000, 600), id="v2 job"
        ),
        pytest.param("5:cpu:/\n4:memory:/docker/a\n0::/\n", {"memory": V1_LIMIT}, (1000, 600), id="v1 container"),
        pytest.param("4:memory:/job\n", {"memory/job": V1_LIMIT}, (1000, 600), id="v1 job"),
        pytest.param("0::/\n", {".": {"memory.max": "1000\n"}}, (1000, 1000), id="no usage files"),
        pytest.param("0::/\n", {".": V2_LIMIT | {"memory.current": "1400\n"}}, (1000, 0), id="over the limit"),
        pytest.param("0::/\n", {".": {"memory.max": "max\n"}}, (8000, 5000), id="no limit"),
        pytest.param(None, {}, (8000, 5000), id="no cgroups"),
    ],
)
def test_host_memory_respects_cgroup_limits(tmp_path, monkeypatch, membership, directories, expected):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8000, available=5000))
    monkeypatch.setattr(host_memory, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host_memory, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    if membership:
        (tmp_path / "membership").write_text(membership)
    for directory, files in directories.items():
        (tmp_path / directory).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / directory / name).write_text(content)
    assert measure_host_memory() == expected


@pytest.fixture(scope="module")
def dataset():
    return load_dataset(planted_tastes(2000, 8000), load_settings().data, 0)


def test_host_and_gpu_memory_are_separate_budgets(dataset, caplog):
    settings = load_settings()
    full_size = sized(settings, dataset)
    too_little = 0.95 * memory_needed(full_size, dataset_shape(dataset))
    assert sized(settings, dataset, MemoryBudget(host=too_little, gpu=80 * GIB)) == full_size
    reduced = sized(settings, dataset, MemoryBudget(host=80 * GIB, gpu=too_little))
    assert memory_needed(reduced, dataset_shape(dataset)) <= too_little
    assert "GiB of GPU memory, this run has" in caplog.text


@pytest.mark.parametrize(
    ("budget", "kind"), [(MemoryBudget(80 * GIB, 0.1 * GIB), "GPU"), (MemoryBudget(0, 80 * GIB), "host")]
)
def test_a_refusal_names_the_memory_that_is_short(dataset, budget, kind):
    with pytest.raises(TagcError, match=f"GiB of {kind} memory for each worker"):
        check_memory(sized(load_settings(), dataset, budget), dataset, budget)


def test_memory_gib_replaces_both_measurements():
    settings = load_settings({"train.memory_gib": 2})
    assert allowed_memory(settings, MemoryBudget(1, 9 * GIB)) == (2 * GIB, 2 * GIB)
    assert allowed_memory(settings, MemoryBudget(1)) == (2 * GIB, None)


def test_a_node_whose_gpu_is_not_visible_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(TagcError, match=r"torch finds none.*--gpus"):
        measure_gpu_memory()


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        torch.AcceleratorError("CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        torch.distributed.DistBackendError("NCCL error: unhandled cuda error\nCuda failure 2 'out of memory'"),
    ],
)
def test_gpu_allocation_failures_are_translated(error):
    with pytest.raises(TagcError, match="out of GPU memory"), translate_out_of_memory():
        raise error


def test_other_errors_are_not_translated():
    with pytest.raises(RuntimeError, match="illegal memory access"), translate_out_of_memory():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


@pytest.mark.parametrize("library", [torch, np])
def test_a_failed_allocation_in_one_process_names_the_settings(parts, at_step, library):
    at_step(1, lambda _: library.empty(2**57))
    with pytest.raises(TagcError, match=r"out of host memory .*train\.batch_size.*train\.memory_gib"):
        tagc_dist.train(parts, **QUICK, device="cpu")


def test_the_gpu_metric_reports_the_ranks_own_device(monkeypatch):
    reserved_bytes = [0, 0, 4096]
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(reserved_bytes))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device=0: reserved_bytes[device])
    (family,) = (family for family in RunCollector(Readings(), "run", "2").collect() if "memory" in family.name)
    assert {sample.labels["kind"]: sample.value for sample in family.samples}["gpu"] == 4096
