"""LightGCN (eq. 5–8): the mean of a node's rows over the layers.

A user's layer is a sum over the layer before of their items. So h_u is one sum, over the items' `messages`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tagc_dist.graph.block import Side
from tagc_dist.graph.propagation import Hop, Walk, last_item_layer, side_of_layer
from tagc_dist.model.kernels import pick

Start = tuple[Walk, Tensor]  # a walk, and the table rows that it starts from
Thinning = Callable[[Any], Hop]  # a hop to what a view leaves of it
Disturbance = Callable[[Tensor, Side, int, bool], Tensor]  # of a layer's rows; true if just the wanted users'
Anchor = Mapping[str, Tensor]  # earlier rows of each table, by its side, and the items' EXACT_H from those
EXACT_H = "h"


class Layer(NamedTuple):
    users: Tensor
    items: Tensor


class ItemRows(NamedTuple):
    h: Tensor
    messages: Tensor


@dataclass(frozen=True)
class Encoder:
    starts: Sequence[Start]
    layers: int
    first_layer: int

    def items(self, view: Thinning) -> ItemRows:
        """Of the wanted items."""
        found = list(self._item_layers(view, self.layers))
        return ItemRows(
            self._mean(rows for layer, rows in found if layer >= self.first_layer),
            self._mean(rows for layer, rows in found if layer < max(self.layers, 1)),
        )

    def anchored_items(self, view: Thinning, anchor: Anchor) -> ItemRows:
        """h is linear in the rows. So sampled hops need only carry the rows' change, which has far less variance."""
        changes = replace(self, starts=[(walk, rows - anchor[walk.start]) for walk, rows in self.starts])
        layers = (rows for _, rows in changes._item_layers(view, self.layers, self.first_layer))
        return ItemRows(anchor[EXACT_H] + self._mean(layers), self.messages(view))

    def messages(self, view: Thinning) -> Tensor:
        """As in `items`, without the last hop."""
        return self._mean(rows for _, rows in self._item_layers(view, self.layers - 1))

    def by_layer(self, view: Thinning, own_edges: Hop, disturb: Disturbance | None = None) -> list[Layer]:
        """From layer 0 on, for a model with both tables."""
        items, users = dict(self._item_layers(view, self.layers, disturb=disturb)), [self._own_rows["user"]]
        for layer in range(1, self.layers + 1):
            rows = own_edges.sum_into("user", items[layer - 1])
            users.append(disturb(rows, "user", layer, True) if disturb else rows)
        return [Layer(rows, items[layer]) for layer, rows in enumerate(users)]

    def mean_of(self, layers: Sequence[Layer]) -> Layer:
        return Layer._make(self._mean(side).float() for side in zip(*layers[self.first_layer :], strict=True))

    def users(self, own_edges: Hop, messages: Tensor) -> Tensor:
        """h of the wanted users."""
        h, own_rows = own_edges.sum_into("user", messages).float(), self.user_rows()
        return h if own_rows is None else h + own_rows

    def user_rows(self) -> Tensor | None:
        """What the user table adds to their h, if anything."""
        return self._mean([self._own_rows["user"]]) if "user" in self._own_rows and self.first_layer == 0 else None

    @cached_property
    def _own_rows(self) -> dict[Side, Tensor]:
        """Layer 0 of the wanted nodes, which no view changes."""
        return {walk.start: pick(rows, walk.picks[0]) for walk, rows in self.starts}

    def _item_layers(
        self, view: Thinning, depth: int, first: int = 0, disturb: Disturbance | None = None
    ) -> Iterator[tuple[int, Tensor]]:
        for walk, rows in self.starts:
            for layer in range(last_item_layer(walk.start, depth) + 1):
                side = side_of_layer(walk.start, layer)
                if layer:
                    rows = view(walk.hops[layer - 1]).sum_into(side, rows)
                    rows = disturb(rows, side, layer, False) if disturb else rows
                if side == "item" and layer >= first:
                    yield layer, pick(rows, walk.picks[layer]) if layer else self._own_rows[side]

    def _mean(self, layers: Iterable[Tensor]) -> Tensor:
        return reduce(torch.add, layers) / (self.layers + 1 - self.first_layer)


def whole_graph(hop: Hop) -> Hop:
    return hop
