"""The one propagation interface, and its exact form.

The graph is bipartite, so rows that start in the item table reach items again at even layers, and rows that start in
the user table reach them at odd ones. Each of these is a walk. A model without a user table needs only one. Walks end
at items, since a user's layers are sums over their own items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from tagc_dist.devices import to_device
from tagc_dist.graph.block import OTHER_SIDE, Side

Nodes = dict[Side, np.ndarray]


class Hop(Protocol):
    def sum_into(self, side: Side, rows: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Walk:
    start: Side
    rows: np.ndarray  # the table rows that are layer 0, ascending
    hops: Sequence[Hop]  # hop l leads from layer l to layer l + 1
    picks: dict[int, Tensor]  # for layer 0 and each layer of items, where the wanted nodes are
    sampled_edges: int = 0


class Propagation(Protocol):
    def walk(self, start: Side, wanted: Nodes, seed: int) -> Walk:
        """What it takes to compute every layer of the wanted items from one table."""
        ...


def side_of_layer(start: Side, layer: int) -> Side:
    return OTHER_SIDE[start] if layer % 2 else start


def last_item_layer(start: Side, layers: int) -> int:
    return layers - (side_of_layer(start, layers) == "user")


class NoPropagation:
    """For a model without layers, which needs just the wanted rows."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def walk(self, start: Side, wanted: Nodes, seed: int) -> Walk:
        return Walk(start, wanted[start], [], {0: torch.arange(len(wanted[start]), device=self.device)})


class ExactPropagation:
    """Every hop is the whole graph: unlimited fan-out, with nothing to build at each step."""

    def __init__(self, whole: Hop, size: dict[Side, int], layers: int, device: torch.device) -> None:
        self.whole, self.size, self.layers, self.device = whole, size, layers, device

    def walk(self, start: Side, wanted: Nodes, seed: int = 0) -> Walk:
        depth = max(last_item_layer(start, self.layers), 0)
        places = {side: to_device(wanted[side], self.device, np.int64) for side in {start, "item"}}
        picks = {layer: places[side] for layer in range(depth + 1) if (side := side_of_layer(start, layer)) in places}
        return Walk(start, np.arange(self.size[start]), [self.whole] * depth, picks)
