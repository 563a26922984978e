"""What a step would send between many workers, from the batches that they would really build."""

import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch
from bench import Finding

from tagc_dist.config import load_settings
from tagc_dist.data.interactions import trimmed
from tagc_dist.data.splitting import load_dataset
from tagc_dist.graph.bipartite import Graph
from tagc_dist.model.views import EdgeOdds
from tagc_dist.storage import CACHE_VARIABLE
from tagc_dist.training.batches import Batches
from tagc_dist.training.sizing import sized
from tagc_dist.training.world import World

USERS_A_WORKER, BYTES_A_NUMBER = 4096, 2


def step_costs(log: Path) -> Iterator[Finding]:
    settings = load_settings({"data.valid_share": 0, "data.test_share": 0})
    dataset = load_dataset(log, settings.data, 0)
    with TemporaryDirectory(dir=log.parent) as cache, mock.patch.dict(os.environ, {CACHE_VARIABLE: cache}):
        graph = Graph(trimmed(dataset.train))
    settings, odds = sized(settings, dataset), EdgeOdds(torch.ones(1))
    for size in (1, 8, 64):
        batches = Batches(
            graph, settings.changed({"train.batch_size": size * USERS_A_WORKER}), World(torch.device("cpu")), True
        )
        users, seconds, touched = batches.users_of_epoch(0)[0], [], np.zeros((2, graph.size["item"]), bool)
        for turn in range(max(size, 5)):
            batches.world, started = World(torch.device("cpu"), turn % size, size), time.monotonic()
            batch = batches.build(users, 0, odds)
            seconds.append(time.monotonic() - started)
            touched[0, batch.walks["item"].rows] = touched[1, batch.decoded.items] = True
        rows = touched.sum(axis=1) @ (settings.model.dim, settings.model.latent_dim)
        negatives = 2 * len(users) * (settings.model.dim + settings.model.tasks + 1) * 4  # fp32, there and back
        yield Finding(
            f"A step of {size} × {USERS_A_WORKER:,} users on 100 million",
            f"{rows * BYTES_A_NUMBER / 1e6:.0f} MB of table gradients, {negatives / 1e6:.0f} MB for InfoNCE",
            f"a worker builds its batch in {statistics.median(seconds) * 1000:.0f} ms",
        )
