"""Several processes on plain torch.distributed against one, at the same global batch."""

import os
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as distributed
from support import CPU, PRESETS, QUICK, odds_of, quick, small_learner

from tagc_dist.config import load_settings
from tagc_dist.data.dataset import TEST, TRAIN
from tagc_dist.data.splitting import load_dataset
from tagc_dist.data.synthetic import planted_tastes
from tagc_dist.evaluation import ranking
from tagc_dist.model.scorer import Scorer
from tagc_dist.recommender.figures import evaluate
from tagc_dist.training import batches, snapshot
from tagc_dist.training.held_out import HeldOut
from tagc_dist.training.job import Job, run_job
from tagc_dist.training.sizing import sized
from tagc_dist.training.world import World

VARIANTS = {
    "default": ("tagc", {}),
    "paper": ("tagc-paper", {}),
    "augmented": ("tagc", {"augment": {"subsample": 0.2, "noise": 0.2, "mask": 0.2}}),
    "fusion": ("two-tower", {"augment": {"noise": 0.2, "mask": 0.2}}),
    **{
        name: (name, {"loss.ranking_items": 5})
        for name in ("two-tower", "bpr-mf", "lightgcn", "sgl", "simgcl", "xsimgcl", "ncl")
    },
    "touched rows": (
        "tagc",
        {"graph.fanout": [-1], "graph.layers": 2, "loss.ranking_items": 3, "loss.reconstruction_items": 3 + 2},
    ),
}
JOB = {**QUICK, "train.precision": "fp32", "train.batch_size": 100, "train.epochs": 3}


def steps_of_an_epoch(world, preset, changes):
    """17 users in batches of 8, 8 and 1, so that workers get uneven parts, and in the end none."""
    learner = small_learner(preset, changes, world)
    odds, steps, seen = odds_of(learner), [], np.zeros(17, np.int64)
    for step, users in enumerate(learner.batches.users_of_epoch(0)):
        batch = learner.batches.build(users, step, odds)
        terms, gradients = learner.gradients(batch)
        steps.append(
            ({name: world.add_up(x) for name, x in terms.items()}, {n: tuple(x) for n, x in gradients.items()})
        )
        first_edges = batch.links.edges[batch.links.offsets[:-1]].numpy()
        seen[np.searchsorted(learner.graph.offsets["user"], first_edges)] += 1
    return {"steps": steps, "seen": world.total(seen).tolist()}


@pytest.mark.parametrize("size", [2, 3, 20])
def test_a_users_noise_does_not_depend_on_the_workers(monkeypatch, size):
    monkeypatch.setattr(batches, "USERS_A_NOISE_RUN", 4)
    learner = small_learner()
    odds, found = odds_of(learner), []
    whole = learner.batches.build(np.arange(17), 0, odds).noise
    for rank in range(size):
        learner.batches.world = World(CPU, rank, size)
        found.append(learner.batches.build(np.arange(17), 0, odds).noise)
    assert torch.equal(torch.cat(found), whole)
    assert len(whole.unique(dim=0)) == 17


def job_with(changes, preset=None):
    settings = load_settings(changes if preset else JOB | changes, preset)
    dataset = load_dataset(planted_tastes(users=301, items=160), settings.data, 0)
    return Job(dataset, sized(settings, dataset), None, False)


def everything(world, weights):
    results = {name: steps_of_an_epoch(world, *variant) for name, variant in VARIANTS.items()}
    job = job_with({})
    results["job"], results["sampled job"] = run_job(job, world), run_job(job_with({"graph.fanout": [3, 2]}), world)
    cases, scorer = (
        HeldOut(job.dataset, job.settings).of_part(TEST, (TRAIN,)),
        Scorer.from_tensors(weights or results["job"].weights, job.settings),
    )
    results["evaluation"] = evaluate(scorer, cases, world.turns, world.total)
    for preset in PRESETS if world.size < 3 else ():
        results[f"{preset} job"] = run_job(
            job_with(quick(preset) | {"train.precision": "fp32", "train.refit": False}, preset), world
        )
    return results


def work(rank, size, folder, weights):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    ranking.MOST_USERS_AT_ONCE = 150  # two chunks, which leaves a third worker with none
    snapshot.USERS_AT_ONCE = 150
    distributed.init_process_group("gloo", f"file://{folder}/meet", timedelta(seconds=120), size, rank)
    torch.save(everything(World.of_process_group(CPU), weights), folder / f"{rank}.pt")
    distributed.destroy_process_group()


@pytest.fixture(scope="module")
def alone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "MOST_USERS_AT_ONCE", 150)
        return everything(World(CPU), None)


@pytest.fixture(scope="module", params=[2, 3])
def workers(request, alone, tmp_path_factory):
    size, folder = request.param, tmp_path_factory.mktemp("workers")
    torch.multiprocessing.spawn(work, (size, folder, alone["job"].weights), size)
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(size)]


@pytest.mark.parametrize("variant", VARIANTS)
def test_workers_get_the_loss_and_gradients_of_one_process(alone, workers, variant):
    for results in workers:
        torch.testing.assert_close(results[variant]["steps"], alone[variant]["steps"], rtol=1e-4, atol=1e-5)


def test_each_user_is_seen_once_an_epoch(workers):
    assert workers[0]["default"]["seen"] == [1] * 17


def test_evaluation_gives_the_same_figures(alone, workers):
    assert all(results["evaluation"] == alone["evaluation"] for results in workers)


def test_a_whole_job_gives_the_same_model(alone, workers):
    found, expected = workers[0]["job"], alone["job"]
    torch.testing.assert_close(found.weights, expected.weights, rtol=0, atol=5e-3)
    assert found.metrics["test"] == pytest.approx(expected.metrics["test"], abs=2e-3)
    assert found.metrics["training"]["workers"] == len(workers)
    assert found.metrics["training"]["negatives_per_user"] == 99


@pytest.mark.parametrize("workers", [2], indirect=True)
@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains_on_two_workers_as_on_one(alone, workers, preset):
    first, second = (results[f"{preset} job"] for results in workers)
    torch.testing.assert_close(first.weights, second.weights, rtol=0, atol=0)
    assert first.metrics["test"] == pytest.approx(alone[f"{preset} job"].metrics["test"], abs=5e-3)


def test_workers_that_sample_apart_end_with_identical_weights(workers):
    assert workers[0]["sampled job"].metrics["training"]["sampled_edges"] > 0
    for results in workers[1:]:
        torch.testing.assert_close(results["sampled job"].weights, workers[0]["sampled job"].weights, rtol=0, atol=0)
