"""The training graph, in 12 bytes an edge. An edge's number is its place among the edges ordered by user."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from tagc_dist.devices import to_device
from tagc_dist.graph.block import OTHER_SIDE, Block, Edges, Side, sum_rows, transposed
from tagc_dist.graph.cache import cached

NODES_A_DRAW_TO_SORT = 16  # past this, marking the drawn nodes would cost the table and not the draw


class Graph:
    def __init__(
        self, interactions: csr_array, disliked: csr_array | None = None, ages: np.ndarray | None = None
    ) -> None:
        """Every user and item must have an edge. Unless the matrix is boolean, it holds each one's strength.

        `disliked` holds negative labels. An edge's age is k if it is of its user's k-th latest basket.
        """
        self.disliked, self.ages = disliked if disliked is not None and disliked.nnz else None, ages
        self.strengths = None if interactions.dtype == bool else interactions.data
        self.edge_count: int = interactions.nnz
        self.size: dict[Side, int] = {"user": interactions.shape[0], "item": interactions.shape[1]}
        offsets, items = (np.ascontiguousarray(one, np.int32) for one in (interactions.indptr, interactions.indices))
        arrays = cached(offsets, items, lambda: (offsets, items, *transposed(offsets, items, self.size["item"])))
        self.offsets: dict[Side, np.ndarray] = {"user": arrays[0], "item": arrays[2]}
        self.neighbours: dict[Side, np.ndarray] = {"user": arrays[1], "item": arrays[3]}
        self.numbers_by_item = arrays[4]
        self.degrees = {side: np.diff(starts) for side, starts in self.offsets.items()}
        self.norms = {side: degrees.astype(np.float32) ** -0.5 for side, degrees in self.degrees.items()}

    def edges_of(self, users: np.ndarray, most: int, phase: float) -> Edges:
        """Of a user who has more than `most`, that many at even steps, starting `phase` of a step in."""
        degrees = self.degrees["user"][users]
        counts = np.minimum(degrees, most)
        offsets = offsets_of(counts)
        places = np.arange(offsets[-1], dtype=np.int32) - np.repeat(offsets[:-1], counts)
        if (degrees > most).any():
            spread = places * np.repeat(degrees.astype(np.int64), counts) + np.repeat(phase * degrees // 1, counts)
            places = (spread // np.repeat(counts, counts)).astype(np.int32)
        numbers = np.repeat(self.offsets["user"][users], counts) + places
        return Edges(offsets, self.neighbours["user"][numbers], numbers)

    def weights(self, side: Side, nodes: np.ndarray, edges: Edges) -> np.ndarray:
        """Eq. 6 for some of the edges of `nodes`, times degree / drawn, which makes a sum over them unbiased."""
        counts = np.diff(edges.offsets)
        by_node = (1 / (self.norms[side][nodes] * counts)).astype(np.float32)
        return np.repeat(by_node, counts) * self.norms[OTHER_SIDE[side]][edges.neighbours]

    def whole_block(self, device: torch.device) -> Block:
        edges = Edges(self.offsets["user"], self.neighbours["user"], np.arange(self.edge_count, dtype=np.int32))
        arrays = *edges, self.offsets["item"], self.neighbours["item"], self.numbers_by_item
        weights = self.weights("user", np.arange(self.size["user"]), edges)
        return Block("user", *(to_device(array, device) for array in (*arrays, weights)))


class Adjacency:
    """The whole graph on a device, with no array of weights, and so no views and no gradients."""

    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.offsets, self.neighbours, self.norms = (
            {side: to_device(array, device) for side, array in arrays.items()}
            for arrays in (graph.offsets, graph.neighbours, graph.norms)
        )

    def plain_sum_into(self, side: Side, rows: Tensor) -> Tensor:
        return sum_rows(rows, self.offsets[side], self.neighbours[side])

    def sum_into(self, side: Side, rows: Tensor) -> Tensor:
        return self.plain_sum_into(side, rows * self.norms[OTHER_SIDE[side]][:, None]).mul_(self.norms[side][:, None])


def offsets_of(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], counts], dtype=np.int32).cumsum(dtype=np.int32)


def renumber(groups: list[np.ndarray], node_count: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct nodes of all groups, ascending, and each group as places among them."""
    if node_count > NODES_A_DRAW_TO_SORT * sum(map(len, groups)):
        distinct, inverse = np.unique(np.concatenate(groups), return_inverse=True)
        return distinct.astype(np.int64), np.split(
            inverse.astype(np.int32), np.cumsum([*map(len, groups[:-1])], dtype=int)
        )
    present = np.zeros(node_count, bool)
    for nodes in groups:
        present[nodes] = True
    distinct = np.flatnonzero(present)
    places = np.empty(node_count, np.int32)  # only the touched entries are ever written or read
    places[distinct] = np.arange(len(distinct), dtype=np.int32)
    return distinct, [places.take(nodes) for nodes in groups]
