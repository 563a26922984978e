"""The baselines that rank by BPR on LightGCN's embeddings, each with its paper's self-supervised terms.

A term is its mean over the batch's edges or nodes, times the number of users.
"""

import warnings
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from tagc_dist.graph.block import Side
from tagc_dist.model import losses
from tagc_dist.model.batch import Batch
from tagc_dist.model.encoder import Anchor, Encoder, Layer, whole_graph
from tagc_dist.model.kernels import pick, unit_rows
from tagc_dist.model.network import Network, Terms

MOST_ROWS_TO_CLUSTER, CLUSTERING_ROUNDS = 1 << 15, 5


class Bpr(Network):
    """LightGCN (He et al. 2020), which without layers is BPR-MF (Rendle et al. 2009)."""

    negatives = "unobserved"  # one for each of the users' edges

    def forward(self, batch: Batch, rows: dict[str, Tensor], anchor: Anchor) -> Terms:
        encoder, own, negatives = self.encoder(batch, rows), batch.encoded.own, batch.negatives
        assert negatives is not None
        layers = self.main_layers(encoder, batch)
        users, items = encoder.mean_of(layers)
        weights = negatives.weights * own.weights / batch.mean_length
        ranking = weights @ softplus(negatives.scores(users, items) - own.scores(users, items))
        by_user, by_item = (side.float().square().sum(dim=1) for side in layers[0])
        squares = own.by_edge(by_user) + sum(by_item.index_select(0, one.neighbours) for one in (own, negatives))
        return {"ranking": ranking, "l2": weights @ squares / 2, **self.self_supervised(encoder, layers, batch, anchor)}

    def main_layers(self, encoder: Encoder, batch: Batch) -> list[Layer]:
        return encoder.by_layer(whole_graph, batch.links)

    def self_supervised(self, encoder: Encoder, layers: list[Layer], batch: Batch, anchor: Anchor) -> Terms:
        return {}


class Contrastive(Bpr):
    """InfoNCE between two views: a user against the global batch, and an item against the step's sample."""

    def self_supervised(self, encoder: Encoder, layers: list[Layer], batch: Batch, anchor: Anchor) -> Terms:
        (users, items), (other_users, other_items) = self.contrasted(encoder, layers, batch)
        other_users, sample = unit_rows(other_users.float()), batch.encoded.sample
        items, other_items = pick(items, sample), unit_rows(pick(other_items, sample).float())
        by_user = self.info_nce(users, other_users, batch.gather(other_users), 1)
        return {"contrastive": by_user + self.info_nce(items, other_items, other_items, len(users) / len(sample))}

    def info_nce(self, rows: Tensor, positives: Tensor, everyone: Tensor, weight: float) -> Tensor:
        anchors = unit_rows(rows.float()) / self.settings.loss.contrastive_temperature
        return losses.info_nce(anchors, positives, everyone.to(self.dtype), anchors.new_full([len(rows)], weight))

    @abstractmethod
    def contrasted(self, encoder: Encoder, layers: list[Layer], batch: Batch) -> tuple[Layer, Layer]: ...


class Sgl(Contrastive):
    """Wu et al. 2021. The views drop edges."""

    def contrasted(self, encoder: Encoder, layers: list[Layer], batch: Batch) -> tuple[Layer, Layer]:
        first, second = (encoder.mean_of(encoder.by_layer(view, view(batch.links))) for view in batch.views)
        return first, second


class SimGcl(Contrastive):
    """Yu et al. 2022. The views add noise to each layer."""

    first_layer = 1

    def contrasted(self, encoder: Encoder, layers: list[Layer], batch: Batch) -> tuple[Layer, Layer]:
        first, second = (encoder.mean_of(self.noisy_layers(encoder, batch, view)) for view in range(2))
        return first, second

    def noisy_layers(self, encoder: Encoder, batch: Batch, view: int) -> list[Layer]:
        def disturb(rows: Tensor, side: Side, layer: int, of_the_batch: bool) -> Tensor:
            nodes = batch.users if of_the_batch else torch.arange(len(rows), device=rows.device)
            use = 4 * layer + 2 * view + (side == "user")
            return batch.node_noise.pushed(rows, nodes, use, self.settings.views.noise)

        return encoder.by_layer(whole_graph, batch.links, disturb)


class XSimGcl(SimGcl):
    """Yu et al. 2023. One noisy pass serves BPR too, and its result is contrasted with its first layer."""

    def main_layers(self, encoder: Encoder, batch: Batch) -> list[Layer]:
        return self.noisy_layers(encoder, batch, 0)

    def contrasted(self, encoder: Encoder, layers: list[Layer], batch: Batch) -> tuple[Layer, Layer]:
        return encoder.mean_of(layers), layers[1]


class Ncl(Contrastive):
    """Lin et al. 2022. A node's own row is contrasted with its second layer, and with its k-means prototype."""

    def contrasted(self, encoder: Encoder, layers: list[Layer], batch: Batch) -> tuple[Layer, Layer]:
        return layers[2], layers[0]

    def self_supervised(self, encoder: Encoder, layers: list[Layer], batch: Batch, anchor: Anchor) -> Terms:
        def to_prototypes(side: str, rows: Tensor) -> Tensor:
            centres = anchor[f"{side} prototypes"]
            nearest = unit_rows(centres[torch.cdist(rows.detach().float(), centres).argmin(dim=1)])
            return self.info_nce(rows, nearest, unit_rows(centres), len(batch.users) / max(len(rows), 1))

        term = to_prototypes("user", layers[0].users) + to_prototypes(
            "item", pick(layers[0].items, batch.encoded.sample)
        )
        return super().self_supervised(encoder, layers, batch, anchor) | {"prototype": term}

    def prototypes(self, tables: dict[str, Tensor], seed: int) -> dict[str, Tensor]:
        from scipy.cluster.vq import kmeans2

        def centres(table: Tensor) -> Tensor:
            rng = np.random.default_rng(seed)
            rows = table[torch.from_numpy(rng.permutation(len(table))[:MOST_ROWS_TO_CLUSTER])].cpu().numpy()
            with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its place
                found, _ = kmeans2(rows, rows[: self.settings.model.prototypes], CLUSTERING_ROUNDS, minit="matrix")
            return torch.from_numpy(found).to(table)

        return {f"{side} prototypes": centres(table) for side, table in tables.items()}
