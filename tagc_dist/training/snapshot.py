"""The averaged model on the whole graph: the next epoch's odds and anchor, and the scorer."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tagc_dist.config import ALL_NEIGHBOURS
from tagc_dist.devices import to_device
from tagc_dist.graph.block import sum_rows
from tagc_dist.graph.propagation import ExactPropagation
from tagc_dist.model.blend import Blend
from tagc_dist.model.encoder import EXACT_H, Anchor, Encoder, whole_graph
from tagc_dist.model.kernels import pair_scores
from tagc_dist.model.network import DECODER
from tagc_dist.model.networks import build_network
from tagc_dist.model.profiles import Profiles
from tagc_dist.model.scorer import Scorer
from tagc_dist.model.views import EdgeOdds, affinity_rows, keep_probabilities
from tagc_dist.training.draws import Draw, draw_seed
from tagc_dist.training.learner import Learner

USERS_AT_ONCE = 1 << 15


class Snapshot:
    """It works when it is asked, and so is good only until the learner's next step."""

    def __init__(self, learner: Learner, steps: int) -> None:
        self.learner, self.steps, self.settings = learner, steps, learner.settings
        self.has_learnt = bool(steps) or learner.is_warm
        self.graph, self.adjacency, self.device = learner.graph, learner.adjacency, learner.world.device
        self.network = build_network(self.settings).to(self.device).requires_grad_(False)
        self.network.load_state_dict({name: self._averaged(name) for name in self.network.state_dict()})

    def odds(self) -> EdgeOdds:
        views, world = self.settings.views, self.learner.world
        affinity = torch.zeros(self.graph.edge_count, device=self.device)
        if self.has_learnt and views.slope:  # untrained rows know nothing of an edge

            def rows(h: Tensor) -> Tensor:
                return affinity_rows(h, self.network.tasks(h), views.task_share)

            items = rows(self._encoded[0])
            for h, edges, offsets in self._users(world.turns):
                affinity[edges] = pair_scores(rows(h), items, offsets, self.adjacency.neighbours["user"][edges])
            world.add_up(affinity)
        return EdgeOdds(keep_probabilities(affinity, views))

    def anchor(self) -> Anchor:
        """A network's prototypes, or else the rows that sampled hops go on from. The paper's views thin all of h."""
        fanout, network, world = self.settings.graph.fanout, self.learner.network, self.learner.world
        starts = self.learner.batches.starts
        if not (self.has_learnt and network.blended and isinstance(fanout, tuple) and set(fanout) != {ALL_NEIGHBOURS}):
            tables: dict[str, Tensor] = {side: self.learner.tables[side].values for side in starts}
            found = network.prototypes(tables, draw_seed(self.settings.seed, Draw.PROTOTYPES, self.steps))
            return {name: world.add_up(rows * world.leads) for name, rows in found.items()}  # as the leader rounds
        rows: dict[str, Tensor] = {side: self._averaged(side).to(network.dtype) for side in starts}
        return rows | {EXACT_H: self._encoded[0].to(network.dtype)}

    def scorer(self) -> Scorer:
        item_h, messages, user_rows = self._encoded
        tasks = torch.cat([self.network.tasks(h) for h, _, _ in self._users(slice(None))])
        degrees, decoder = to_device(self.graph.degrees["item"], self.device, np.float32), self._averaged(DECODER)
        tables: dict[str, Tensor] = {side: self._averaged(side) for side in self.learner.batches.starts}
        return Scorer(
            item_degrees=degrees,
            recent=degrees.clone(),
            network=self.network,
            tables=tables | {DECODER: decoder.norm(dim=1)},
            messages=messages,
            item_h=self.network.item_vectors(item_h),
            decoder=self.network.decoder_rows(decoder),
            ridge=item_h.new_zeros(len(item_h), 0),
            user_rows=user_rows,
            profiles=Profiles.of_users(tasks, self.adjacency.plain_sum_into("item", tasks)),
            blend=Blend(),
        )

    @cached_property
    def _encoded(self) -> tuple[Tensor, Tensor, Tensor]:
        """The scorer's `item_h`, `messages` and `user_rows`."""
        layers, sizes = self.learner.network.layers, self.graph.size
        exact = ExactPropagation(self.adjacency, sizes, layers, self.device)
        everything = {side: np.arange(size) for side, size in sizes.items()}
        starts = [(exact.walk(side, everything), self._averaged(side)) for side in self.learner.batches.starts]
        encoder = Encoder(starts, layers, self.network.first_layer)
        (h, messages), user_rows = encoder.items(whole_graph), encoder.user_rows()
        return (
            h,
            messages.mul_(self.adjacency.norms["item"][:, None]),
            h[:0].clone() if user_rows is None else user_rows,
        )

    def _users(self, turns: slice) -> Iterator[tuple[Tensor, slice, Tensor]]:
        """For one run of users after another: their h, their edges, and where each one's start among those."""
        _, messages, user_rows = self._encoded
        count, starts, adjacency = self.graph.size["user"], self.graph.offsets["user"], self.adjacency
        for first, end in list(pairwise([*range(0, count, USERS_AT_ONCE), count]))[turns]:
            edges = slice(int(starts[first]), int(starts[end]))
            offsets = adjacency.offsets["user"][first : end + 1] - edges.start
            h = sum_rows(messages, offsets, adjacency.neighbours["user"][edges])
            h *= adjacency.norms["user"][first:end, None]
            yield h + user_rows[first:end] if len(user_rows) else h, edges, offsets

    def _averaged(self, name: str) -> Tensor:
        return self.learner.tables[name].averaged(self.steps)
