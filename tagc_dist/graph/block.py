"""Weighted edges between some users and some items, and the sum of rows along them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from tagc_dist.devices import cache_sized_runs, to_device

Side = Literal["user", "item"]
OTHER_SIDE: dict[Side, Side] = {"user": "item", "item": "user"}


class Edges(NamedTuple):
    """Those of some nodes of one side, in CSR form."""

    offsets: np.ndarray  # (nodes + 1,) where each node's edges start
    neighbours: np.ndarray  # (edges,) the other end of each
    numbers: np.ndarray  # (edges,) each one's number in the whole graph

    @property
    def owners(self) -> np.ndarray:
        """(edges,) the place of each one's node."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


def transposed(offsets: np.ndarray, neighbours: np.ndarray, neighbour_count: int) -> Edges:
    """The same edges from their other ends, numbered by their places in `neighbours`."""
    places = np.arange(len(neighbours), dtype=np.int32)
    other = csr_array((places, neighbours, offsets), shape=(len(offsets) - 1, neighbour_count)).tocsc()
    return Edges(other.indptr, other.indices, other.data)


@dataclass(frozen=True, eq=False)
class Block:
    """Edges are held from both ends, so that either direction, and its gradient, is one `embedding_bag`."""

    side: Side  # whose `Edges` the next three are
    offsets: Tensor
    neighbours: Tensor
    edges: Tensor
    back_offsets: Tensor  # these three are those edges `transposed`
    back_neighbours: Tensor
    back_order: Tensor
    weights: Tensor  # (edges,)

    @classmethod
    def build(
        cls, side: Side, edges: Edges, neighbour_count: int, weights: np.ndarray, device: torch.device
    ) -> "Block":
        arrays = *edges, *transposed(edges.offsets, edges.neighbours, neighbour_count)
        tensors = [*(to_device(array, device, np.int32) for array in arrays), to_device(weights, device, np.float32)]
        return cls(side, *tensors)

    def with_weights(self, weights: Tensor) -> "Block":
        return replace(self, weights=weights)

    def sum_into(self, side: Side, rows: Tensor) -> Tensor:
        """For each node of `side`, the weighted sum of its neighbours' rows. Gradients reach `rows` only."""
        return _SumInto.apply(rows, self, side)

    def sums_by(self, weights: Sequence[Tensor], rows: Tensor) -> tuple[Tensor, ...]:
        """`sum_into` the block's own side under each of several weightings, with one pass for all their gradients."""
        copies, nodes, edges = len(weights), len(self.offsets) - 1, len(self.edges)
        steps = torch.arange(copies, dtype=torch.int32, device=rows.device)
        stacked = Block(
            self.side,
            torch.cat([self.offsets[:1], (self.offsets[1:] + edges * steps[:, None]).flatten()]),
            self.neighbours.repeat(copies),
            self.edges.repeat(copies),
            self.back_offsets * copies,
            (self.back_neighbours[:, None] + nodes * steps).flatten(),
            (self.back_order[:, None] + edges * steps).flatten(),
            torch.cat([*weights]),
        )
        return stacked.sum_into(self.side, rows).unflatten(0, (copies, nodes)).unbind()

    def scores(self, rows: Tensor, neighbour_rows: Tensor) -> Tensor:
        """For each edge, the inner product of its ends' rows."""
        return _EdgeScores.apply(rows, neighbour_rows, self)

    def by_edge(self, values: Tensor) -> Tensor:
        """From one value for each node of the block's own side."""
        return values.repeat_interleave(self.offsets.diff(), output_size=len(self.edges))

    def totals(self, values: Tensor) -> Tensor:
        """The sum of one value an edge, for each node of the block's own side."""
        places = torch.arange(len(values), dtype=torch.int32, device=values.device)
        return sum_rows(values[:, None], self.offsets, places)[:, 0]

    @cached_property
    def lengths(self) -> Tensor:
        """How many edges each of those nodes has, whatever their weights."""
        return self.offsets.diff().float()

    @cached_property
    def _back_weights(self) -> Tensor:
        return self.weights.index_select(0, self.back_order)

    def _sum(self, side: Side, rows: Tensor) -> Tensor:
        if side == self.side:
            return sum_rows(rows, self.offsets, self.neighbours, self.weights)
        return sum_rows(rows, self.back_offsets, self.back_neighbours, self._back_weights)


def csr_on_device(matrix: csr_array, device: torch.device) -> tuple[Tensor, Tensor, Tensor | None]:
    """As `sum_rows` takes it."""
    weights = None if matrix.dtype == bool else to_device(matrix.data, device, np.float32)
    return to_device(matrix.indptr, device, np.int64), to_device(matrix.indices, device, np.int64), weights


def sum_rows(rows: Tensor, offsets: Tensor, chosen: Tensor, weights: Tensor | None = None) -> Tensor:
    """A sparse matrix in CSR form, times `rows`."""
    if len(chosen) == 0 or rows.shape[1] == 0:
        return rows.new_zeros(len(offsets) - 1, rows.shape[1])
    weights = None if weights is None else weights.to(rows.dtype)
    return embedding_bag(
        chosen, rows.detach().contiguous(), offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class _EdgeScores(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, neighbour_rows: Tensor, block: Block) -> Tensor:
        context.block = block
        context.save_for_backward(rows, neighbour_rows)
        nodes, scores = block.by_edge(torch.arange(len(rows), device=rows.device)), torch.empty_like(block.weights)
        for run in cache_sized_runs(len(nodes), 4 * rows.shape[1], rows.device):
            products = rows.index_select(0, nodes[run]).mul_(neighbour_rows.index_select(0, block.neighbours[run]))
            scores[run] = products.sum(dim=1)
        return scores

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (rows, neighbour_rows), block = context.saved_tensors, context.block.with_weights(gradients[0].contiguous())
        return block._sum(block.side, neighbour_rows), block._sum(OTHER_SIDE[block.side], rows), None


class _SumInto(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, block: Block, side: Side) -> Tensor:
        context.block, context.side = block, side
        return block._sum(side, rows)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return context.block._sum(OTHER_SIDE[context.side], gradients[0]), None, None
