import numpy as np
import pytest
import torch
from support import CPU, QUICK, odds_of, small_learner

import tagc_dist
from tagc_dist.training.world import World

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("preset", ["tagc", "tagc-paper", "lightgcn", "sgl", "ncl"])
@pytest.mark.parametrize("fanout", ["exact", [-1]])
def test_a_step_on_the_gpu_equals_one_on_the_cpu(preset, fanout):
    found = []
    for device in (CPU, torch.device("cuda")):
        learner = small_learner(preset, {"graph.fanout": fanout}, World(device))
        batch = learner.batches.build(np.arange(8), 0, odds_of(learner))
        batch.noise.fill_(0.5)  # each kind of device has its own generator
        terms, gradients = learner.gradients(batch)
        found.append((terms, {name: gradient.values for name, gradient in gradients.items()}))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4, check_device=False)


def test_auto_trains_on_the_gpu_and_the_model_serves_on_the_cpu(parts, tmp_path):
    metrics = tagc_dist.train(parts, out=tmp_path, **QUICK).metrics
    assert metrics["training"]["device"] == "cuda"
    assert metrics["test"]["ndcg@10"] > 3 * metrics["popularity"]["test"]["ndcg@10"]
    assert len(tagc_dist.load(tmp_path).recommend(top=1)) == 300


@pytest.mark.parametrize("fanout", ["exact", [2]])
def test_no_step_waits_for_the_gpu(fanout):
    learner = small_learner(
        changes={"graph.fanout": fanout, "train.precision": "auto"}, world=World(torch.device("cuda"))
    )
    odds = odds_of(learner)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = [learner.step(batch, step) for step, batch in enumerate(learner.batches.of_epoch(0, 0, odds))]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(value.isfinite() for value in terms[-1].values())
