"""GPU memory on a real GPU. This file imports no Ray."""

import pytest
import torch
from support import QUICK

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.config import load_settings
from tagc_dist.data.splitting import load_dataset
from tagc_dist.data.synthetic import planted_tastes
from tagc_dist.training.memory import GIB, measure_gpu_memory, memory_at_hand, memory_needed
from tagc_dist.training.readings import Readings
from tagc_dist.training.sizing import dataset_shape

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def empty_cache():
    yield
    torch.cuda.empty_cache()


def test_the_probe_counts_live_tensors_as_used_and_the_cache_as_free():
    free_bytes = measure_gpu_memory()
    tensor = torch.empty(GIB, dtype=torch.uint8, device="cuda")
    assert memory_at_hand(tensor.device).gpu == pytest.approx(free_bytes - GIB, abs=0.1 * GIB)
    del tensor
    assert measure_gpu_memory() == pytest.approx(free_bytes, abs=0.1 * GIB)


def test_a_full_gpu_is_refused_before_anything_is_written(parts, tmp_path):
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - GIB // 4, dtype=torch.uint8, device="cuda")
    try:
        with pytest.raises(TagcError, match="GiB of GPU memory for each worker"):
            tagc_dist.train(parts, out=tmp_path, **QUICK)
    finally:
        del ballast
    assert not list(tmp_path.iterdir())


def test_running_out_of_gpu_memory_names_the_settings_and_the_run_resumes(parts, tmp_path, at_step):
    at_step(3, lambda _: torch.empty(2**42, dtype=torch.uint8, device="cuda"))
    with pytest.raises(TagcError, match=r"out of GPU memory \(CUDA out of memory.*train\.batch_size"):
        tagc_dist.train(parts, out=tmp_path, **QUICK)
    assert tagc_dist.train(parts, out=tmp_path, **QUICK).metrics["training"]["restarts"] == 1


def test_the_estimate_covers_the_peak_gpu_memory():
    log = planted_tastes(20_000, 20_000)
    torch.cuda.reset_peak_memory_stats()
    allocated_before = torch.cuda.memory_allocated()
    settings = tagc_dist.train(log, train={"epochs": 2}).model.settings
    shape = dataset_shape(load_dataset(log, load_settings().data, 0))
    assert torch.cuda.max_memory_allocated() - allocated_before <= memory_needed(settings, shape)


def test_the_metric_reports_the_memory_of_the_last_device():
    pytest.importorskip("prometheus_client")
    from tagc_dist.launch.prometheus import RunCollector

    tensor = torch.empty(GIB, dtype=torch.uint8, device=torch.device("cuda", torch.cuda.device_count() - 1))
    (family,) = (family for family in RunCollector(Readings(), "run", "0").collect() if "memory" in family.name)
    assert {sample.labels["kind"]: sample.value for sample in family.samples}["gpu"] >= tensor.nbytes
