"""Propagation over neighbours that DGL samples. DGL works on the CPU, and torch aggregates on the device."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from tagc_dist.devices import to_device
from tagc_dist.graph.bipartite import Graph, offsets_of, renumber
from tagc_dist.graph.block import OTHER_SIDE, Block, Edges, Side
from tagc_dist.graph.dgl_compat import dgl, sample_neighbors
from tagc_dist.graph.propagation import Nodes, Walk, last_item_layer, side_of_layer


class SampledPropagation:
    """Each node draws its neighbours uniformly, without replacement."""

    def __init__(self, graph: Graph, layers: int, fanout: Sequence[int], device: torch.device) -> None:
        self.graph, self.layers, self.fanout, self.device = graph, layers, fanout, device
        numbers = {"user": np.empty(0, np.int32), "item": graph.numbers_by_item}  # empty means the stored order
        self._dgl_graphs = {}
        for side, other in OTHER_SIDE.items():
            arrays = graph.offsets[side], graph.neighbours[side], numbers[side]
            incoming = tuple(to_device(array, torch.device("cpu")) for array in arrays)
            self._dgl_graphs[side] = dgl.heterograph({(other, "edge", side): ("csc", incoming)}, graph.size)

    def walk(self, start: Side, wanted: Nodes, seed: int) -> Walk:
        depth, nodes = last_item_layer(start, self.layers), wanted["item"]
        blocks, picks = [], {depth: np.arange(len(nodes))}
        for hop, layer in enumerate(range(depth, 0, -1)):
            side, source = side_of_layer(start, layer), side_of_layer(start, layer - 1)
            fanout = self.fanout[min(hop, len(self.fanout) - 1)]
            edges = _sampler_thread(os.getpid()).submit(self._draw, side, nodes, fanout, seed + hop).result()
            weights = self.graph.weights(side, nodes, edges)
            also = wanted[source] if source == "item" or layer == 1 else nodes[:0]
            nodes, (picks[layer - 1], places) = renumber([also, edges.neighbours], self.graph.size[source])
            blocks.append(Block.build(side, edges._replace(neighbours=places), len(nodes), weights, self.device))
        on_device = {layer: to_device(places, self.device, np.int64) for layer, places in picks.items()}
        return Walk(start, nodes, blocks[::-1], on_device, sum(len(block.edges) for block in blocks))

    def _draw(self, side: Side, nodes: np.ndarray, fanout: int, seed: int) -> Edges:
        degrees = self.graph.degrees[side][nodes]
        offsets = offsets_of(degrees if fanout < 0 else np.minimum(degrees, fanout))
        if len(nodes) == 0:
            return Edges(offsets, offsets[:0], offsets[:0])
        dgl.seed(seed % 2**31)
        seeds = {side: torch.from_numpy(nodes.astype(np.int32))}
        return Edges(offsets, *sample_neighbors(self._dgl_graphs[side], seeds, fanout))


@functools.cache
def _sampler_thread(process: int) -> ThreadPoolExecutor:
    """DGL's random stream depends on the thread that draws, so a seed repeats only if it is always the same one."""
    return ThreadPoolExecutor(1, "tagc-sampler", initializer=_draw_alone)


def _draw_alone() -> None:
    torch.get_num_threads()  # torch sets a thread's OpenMP count on first use, which must not come later
    dgl.utils.set_num_threads(1)
