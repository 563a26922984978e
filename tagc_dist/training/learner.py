"""The weights of one worker, and one optimiser step on them. All workers hold the same weights after each step."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tagc_dist.config import Settings
from tagc_dist.devices import to_device
from tagc_dist.graph.bipartite import Adjacency, Graph
from tagc_dist.model.batch import Batch
from tagc_dist.model.encoder import EXACT_H, Anchor
from tagc_dist.model.network import DECODER, Terms
from tagc_dist.model.networks import build_network
from tagc_dist.training.batches import Batches
from tagc_dist.training.draws import Draw, draw_seed
from tagc_dist.training.optimisers import OPTIMISERS, Adam
from tagc_dist.training.spectral import leading_directions
from tagc_dist.training.table import Table
from tagc_dist.training.warm import WarmStart
from tagc_dist.training.world import World, compute_dtype

FIRST_SPREAD = 0.1  # of a table's entries
SPECTRAL_SPREAD = 0.2


class Gradient(NamedTuple):
    rows: Tensor
    values: Tensor


class Learner:
    def __init__(self, graph: Graph, settings: Settings, world: World, warm: WarmStart | None = None) -> None:
        self.is_warm = warm is not None
        self.graph, self.settings, self.world = graph, settings, world
        self.network = build_network(settings, compute_dtype(settings.train.precision, world)).to(world.device)
        shares_layers = world.size > 1 and any(True for _ in self.network.parameters())
        self.synchronised: nn.Module = DistributedDataParallel(self.network) if shares_layers else self.network
        self.batches = Batches(graph, settings, world, self.network)
        self.adjacency = Adjacency(graph, world.device)
        self.anchor: Anchor = {}  # of the epoch under way, if it has one

        model, train = settings.model, settings.train
        assert model.latent_dim is not None
        assert train.decoder_learning_rate is not None
        generator = torch.Generator().manual_seed(draw_seed(settings.seed, Draw.WEIGHTS))

        def table(rows: int, width: int, learning_rate: float) -> Table:
            values = torch.randn(rows, width, generator=generator).mul_(FIRST_SPREAD).to(world.device)
            return Table(values, OPTIMISERS[train.optimiser](values, learning_rate), train.averaging)

        self.tables: dict[str, Table] = {
            side: table(graph.size[side], self.network.dim, train.learning_rate) for side in self.batches.starts
        }
        self.tables[DECODER] = table(graph.size["item"], model.latent_dim, train.decoder_learning_rate)
        if not warm and (count := min(model.spectral_start, model.latent_dim, graph.size["item"])):
            columns = self.tables[DECODER].values[:, :count]
            found = leading_directions(self.adjacency, columns) * (SPECTRAL_SPREAD * model.latent_dim**0.5)
            columns.copy_(world.add_up((found * world.leads).contiguous()))  # workers' hardware may round differently
        for name, parameter in self.network.named_parameters():
            self.tables[name] = Table(
                parameter.data, Adam(parameter.data, train.dense_learning_rate or train.learning_rate), train.averaging
            )
        if warm:
            warm.fill(self.tables)

    def gradients(self, batch: Batch) -> tuple[Terms, dict[str, Gradient]]:
        """This worker's share of each loss term, and the gradient of the whole global batch's loss."""
        numbers, device = {DECODER: batch.decoded.items}, self.world.device
        numbers.update((side, walk.rows) for side, walk in batch.walks.items())
        places, dtype = {name: to_device(numbers[name], device, np.int64) for name in numbers}, self.network.dtype
        rows = {name: self.tables[name].gather(places[name], dtype) for name in numbers}
        places[EXACT_H] = batch.encoded.numbers
        anchor = {
            name: values.index_select(0, places[name]).to(dtype) if name in places else values
            for name, values in self.anchor.items()
        }
        self.network.zero_grad()
        terms = self.synchronised(batch, rows, anchor)
        # Dividing by the full size gives a user the same weight in a smaller last batch.
        (self.network.total(terms) / self.batches.size).backward()

        gradients = {}
        for name, leaf in rows.items():
            if leaf.grad is None:  # a form without a decoder
                continue
            union, sums = self.world.add_up_rows(numbers[name], leaf.grad, len(self.tables[name]))
            gradients[name] = Gradient(
                places[name] if union is numbers[name] else to_device(union, device, np.int64), sums
            )
        for name, parameter in self.network.named_parameters():
            assert parameter.grad is not None
            every_row = torch.arange(len(parameter), device=device)
            gradients[name] = Gradient(every_row, parameter.grad * self.world.size)  # DDP took the mean
        return {name: value.detach() for name, value in terms.items()}, gradients

    def step(self, batch: Batch, step: int) -> Terms:
        terms, gradients = self.gradients(batch)
        for name, gradient in gradients.items():
            self.tables[name].update(*gradient, step)
        return terms

    def state(self) -> dict[str, Tensor]:
        """The live weights and optimiser state."""
        return {f"{name}/{part}": value for name, table in self.tables.items() for part, value in table.state().items()}
