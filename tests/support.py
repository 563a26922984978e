"""Small graphs, and the model's equations written out densely."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from scipy.sparse import csr_array

from tagc_dist.config import load_settings, preset_names
from tagc_dist.graph.bipartite import Graph
from tagc_dist.training.learner import Learner
from tagc_dist.training.snapshot import Snapshot
from tagc_dist.training.world import World

CPU = torch.device("cpu")
REPOSITORY = Path(__file__).parent.parent
PRESETS = preset_names()
QUICK = {"train.epochs": 4, "model.dim": 16, "model.latent_dim": 24, "graph.layers": 2}
QUICK_ARGUMENTS = [f"{key}={value}" for key, value in QUICK.items()]
ENDLESS = [*QUICK_ARGUMENTS, "train.epochs=100000", "train.patience=100000"]
SMALL = {
    "model.dim": 6,
    "model.latent_dim": 5,
    "model.latent_noise": 0.4,
    "model.tasks": 3,
    "graph.layers": 3,
    "graph.fanout": "exact",
    "loss.ranking_temperature": 0.3,
    "train.batch_size": 8,
    "train.decoder_learning_rate": 0.05,
    "train.precision": "fp32",
}


def quick(preset):
    """Settings for a brief run."""
    small = {"train.epochs": 2, "train.batch_size": 100, "train.validate_every": 1, "model.dim": 16}
    return small | {"model.prototypes": 8} | ({"model.latent_dim": 24} if preset in ("tagc", "fast") else {})


class Crash(BaseException):
    """An end that leaves no time for a checkpoint."""


def crash(_):
    raise Crash


def random_interactions(users=17, items=13, density=0.3, seed=0):
    """Every user and item has a pair."""
    rng = np.random.default_rng(seed)
    dense = rng.random((users, items)) < density
    dense[np.arange(users), rng.integers(items, size=users)] = True
    dense[rng.integers(users, size=items), np.arange(items)] = True
    return csr_array(dense)


def small_learner(preset="tagc", changes=None, world=None, interactions=None, **of_graph):
    """With no dense weight left at zero, so that every path carries a gradient."""
    graph = Graph(random_interactions() if interactions is None else interactions, **of_graph)
    keep = {"views.keep": 0.8, "views.slope": 0.5} if preset == "tagc" else {}
    if preset not in ("tagc", "tagc-paper"):
        keep = {"views.keep": 0.8, "views.slope": 0, "model.latent_dim": 0, "model.tasks": 1, "model.prototypes": 3}
        keep["graph.layers"] = load_settings(preset=preset).graph.layers
    learner = Learner(graph, load_settings({**SMALL, **keep, **(changes or {})}, preset), world or World(CPU))
    generator = torch.Generator().manual_seed(1)
    for parameter in learner.network.parameters():
        parameter.data += 0.2 * torch.randn(parameter.shape, generator=generator).to(parameter.device)
    learner.anchor = Snapshot(learner, 0).anchor()
    return learner


def odds_of(learner):
    """By the learner's present weights."""
    return Snapshot(learner, 1).odds()


def as_matrix(graph, edge_values):
    values = np.asarray(edge_values, np.float32)
    shape = graph.size["user"], graph.size["item"]
    return torch.from_numpy(csr_array((values, graph.neighbours["user"], graph.offsets["user"]), shape=shape).toarray())


def normalised(matrix):
    """D^-1/2 R D^-1/2."""
    return matrix / (matrix.sum(dim=1, keepdim=True) * matrix.sum(dim=0, keepdim=True)).sqrt()


def lightgcn(adjacency, users, items, layers, first_layer):
    found = [(users, items)]
    for _ in range(layers):
        users, items = adjacency @ items, adjacency.T @ users
        found.append((users, items))
    return [torch.stack(side[first_layer:]).mean(dim=0) for side in zip(*found, strict=True)]


def pairs_of(source):
    table = pq.read_table(source) if isinstance(source, Path) else source
    return set(zip(table["user"].to_pylist(), table["item"].to_pylist(), strict=True))


def items_of(table):
    return table["item"].to_pylist()


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def same_weights(first, second):
    first, second = first.scorer.tensors(), second.scorer.tensors()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)
