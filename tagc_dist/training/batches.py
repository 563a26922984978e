"""Batches of users, with all that one step needs."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from tagc_dist.config import Settings
from tagc_dist.devices import to_device
from tagc_dist.graph.bipartite import Graph, renumber
from tagc_dist.graph.block import Block, Edges, Side
from tagc_dist.graph.propagation import ExactPropagation, Nodes, NoPropagation, Propagation
from tagc_dist.model.batch import Batch, ItemSet
from tagc_dist.model.network import Network
from tagc_dist.model.noise import NodeNoise
from tagc_dist.model.views import EdgeOdds, View
from tagc_dist.training import negatives
from tagc_dist.training.augmentations import shown_of, with_mean_square_1
from tagc_dist.training.draws import Draw, draw_seed
from tagc_dist.training.world import World

# A user counts by this power of their history's length: between each user alike and each interaction alike.
LENGTH_POWER = 0.5
CANDIDATE_POWER = 0.5  # an item is drawn by this power of its degree
MOST_ITEMS_A_USER = 8192  # in one step, so that a bot cannot swell a batch
USERS_A_NOISE_RUN = 4096


class Candidates:
    """A sample of items whose weighted sum is an unbiased estimate of the sum over the catalogue."""

    def __init__(self, item_degrees: np.ndarray, count: int) -> None:
        self.count, self.everything = count, len(item_degrees) <= count
        appeal = item_degrees.astype(np.float64) ** CANDIDATE_POWER
        self.expected = appeal * (count / appeal.sum())
        self.ends = self.expected.cumsum()

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Distinct, ascending items and their weights. One is drawn from each of `count` equally likely strata."""
        if self.everything:
            return np.arange(len(self.ends)), np.ones(len(self.ends), np.float32)
        points = np.arange(self.count) + np.random.default_rng(seed).random(self.count)
        items, times = np.unique(np.searchsorted(self.ends[:-1], points), return_counts=True)
        return items, (times / self.expected[items]).astype(np.float32)


class Batches:
    def __init__(self, graph: Graph, settings: Settings, world: World, network: Network) -> None:
        self.ranks_apart, self.negatives = network.blended, network.negatives
        layers, fanout, size = settings.graph.layers, settings.graph.fanout, settings.train.batch_size
        assert layers is not None
        assert size is not None
        self.graph, self.settings, self.world, self.size = graph, settings, world, size
        self.starts: tuple[Side, ...] = ("item", "user") if settings.model.user_table else ("item",)
        self.propagation: Propagation
        if not layers:
            self.propagation = NoPropagation(world.device)
        elif isinstance(fanout, tuple):
            from tagc_dist.graph.sampling import SampledPropagation  # DGL takes a second to import

            self.propagation = SampledPropagation(graph, layers, fanout, world.device)
        else:
            self.propagation = ExactPropagation(graph.whole_block(world.device), graph.size, layers, world.device)
        counts = settings.loss.ranking_items, settings.loss.reconstruction_items
        self.ranked, self.reconstructed = (
            Candidates(graph.degrees["item"], count or graph.size["item"]) for count in counts
        )
        weights = np.minimum(graph.degrees["user"], MOST_ITEMS_A_USER) ** LENGTH_POWER
        if graph.strengths is not None:
            weights *= np.sqrt(np.add.reduceat(graph.strengths**2, graph.offsets["user"][:-1]) / graph.degrees["user"])
        self.user_weights = (weights / weights.mean()).astype(np.float32)

    def __len__(self) -> int:
        return -(-self.graph.size["user"] // self.size)

    def users_of_epoch(self, epoch: int) -> list[np.ndarray]:
        """The global batches, which hold each user once. The last may be smaller."""
        rng = np.random.default_rng(draw_seed(self.settings.seed, Draw.ORDER, epoch))
        order = rng.permutation(self.graph.size["user"]).astype(np.int32)
        return [np.sort(order[start : start + self.size]) for start in range(0, len(order), self.size)]

    def of_epoch(self, epoch: int, first_step: int, odds: EdgeOdds) -> Generator[Batch, None, None]:
        """What is left of it from `first_step` on. Other threads build the next batches meanwhile."""
        ahead, pending = 1 if self.world.device.type == "cpu" else 4, deque[Future[Batch]]()
        with ThreadPoolExecutor(ahead, "tagc-batches") as builders:
            for step, users in enumerate(self.users_of_epoch(epoch)[first_step - epoch * len(self) :], first_step):
                pending.append(builders.submit(self.build, users, step, odds))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def build(self, everyone: np.ndarray, step: int, odds: EdgeOdds) -> Batch:
        """This worker's part of a global batch."""
        world, device, seed = self.world, self.world.device, partial(draw_seed, self.settings.seed)
        part = world.part_of(len(everyone))
        users = everyone[part]
        own = self.graph.edges_of(users, MOST_ITEMS_A_USER, phase=seed(Draw.OWN_ITEMS, step) / 2**32)
        strengths = np.ones(len(own.numbers), np.float32)
        if self.graph.strengths is not None:
            strengths = with_mean_square_1(self.graph.strengths[own.numbers], own)
        shown = shown_of(own, self.graph, self.settings, partial(seed, Draw.AUGMENTATIONS, step))
        inputs = own._replace(neighbours=shown.items)
        link_weights = self.graph.weights("user", users, inputs) * strengths * shown.weights
        edges = {"own": (own, strengths)}
        if shown.items is not own.neighbours:
            edges["links"] = inputs, link_weights
        if self.negatives == "labelled" and self.graph.disliked is not None:
            edges["negatives"] = negatives.labelled(self.graph, users)
        elif self.negatives:
            edges["negatives"] = negatives.unobserved(own, self.graph.size["item"], partial(seed, Draw.NEGATIVES, step))

        drawn = seed(Draw.CANDIDATES, step)
        if self.ranks_apart or self.negatives:  # the ranking has a sample of its own
            encoded, blocks = self._item_set(edges, self.ranked.draw(drawn), shared_out=self.negatives == "labelled")
        else:
            encoded, blocks = self._item_set(edges, self.reconstructed.draw(drawn), shared_out=True)
        decoded = encoded
        if self.ranks_apart:
            decoded, _ = self._item_set({"own": edges["own"]}, self.reconstructed.draw(drawn), shared_out=True)

        wanted: Nodes = {"user": users, "item": encoded.items}
        walks = {
            start: self.propagation.walk(start, wanted, seed(Draw.NEIGHBOURS, step, world.rank, number))
            for number, start in enumerate(self.starts)
        }
        first_view, second_view, glimpse = (View(odds, seed(Draw.VIEWS, step, number)) for number in range(3))
        return Batch(
            walks=walks,
            encoded=encoded,
            decoded=decoded,
            users=to_device(users, device, np.int64),
            links=blocks.get("links") or encoded.own.with_weights(to_device(link_weights, device)),
            shown=to_device(shown.weights, device),
            negatives=blocks.get("negatives"),
            mean_length=self.graph.edge_count / self.graph.size["user"],
            user_weights=to_device(self.user_weights[users], device),
            views=(first_view, second_view),
            glimpse=glimpse,
            noise=self._noise(part, len(everyone), step),
            node_noise=NodeNoise(seed(Draw.NODE_NOISE, step), self.settings.model.dim or 0, device),
            gather=partial(world.gather, count=len(everyone)),
            add_up=world.add_up if world.size > 1 else None,
        )

    def _noise(self, part: slice, count: int, step: int) -> torch.Tensor:
        """A user's is the same for any number of workers, each of whom draws only the runs that hold their users."""
        device, width, runs = self.world.device, self.settings.model.latent_dim or 0, []
        first = part.start - part.start % USERS_A_NOISE_RUN
        for start in range(first, max(part.stop, first + 1), USERS_A_NOISE_RUN):
            generator = torch.Generator(device).manual_seed(draw_seed(self.settings.seed, Draw.NOISE, step) + start)
            runs.append(torch.randn(min(count - start, USERS_A_NOISE_RUN), width, generator=generator, device=device))
        return torch.cat(runs)[part.start - first : part.stop - first]

    def _item_set(
        self, edges: dict[str, tuple[Edges, np.ndarray]], sample: tuple[np.ndarray, np.ndarray], shared_out: bool
    ) -> tuple[ItemSet, dict[str, Block]]:
        """Of some weighted `edges` and the sample, or only this worker's part of one that is `shared_out`."""
        part, device = self.world.part_of(len(sample[0])) if shared_out else slice(None), self.world.device
        groups, weights = [sample[0][part], *(one.neighbours for one, _ in edges.values())], sample[1][part]
        items, (drawn_places, *places) = renumber(groups, self.graph.size["item"])
        blocks = {
            name: Block.build("user", one._replace(neighbours=own_places), len(items), own_weights, device)
            for (name, (one, own_weights)), own_places in zip(edges.items(), places, strict=True)
        }
        return ItemSet(
            items,
            numbers=to_device(items, device, np.int64),
            degrees=to_device(self.graph.degrees["item"][items], device, np.float32),
            own=blocks["own"],
            drawn=len(sample[0]),
            sample=to_device(drawn_places, device, np.int64),
            sample_weights=None if (weights == 1).all() else to_device(weights, device),
        ), blocks
