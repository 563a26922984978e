"""The augmentation study's model: a backbone for users and one for items, a shared module, and cosine scores."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from tagc_dist.config import Settings
from tagc_dist.model.batch import Batch
from tagc_dist.model.encoder import Anchor
from tagc_dist.model.kernels import log_partitions, pick, unit_rows
from tagc_dist.model.network import Network, Terms

FIRST_GAIN = 0.1  # so that a module starts near the identity


class Residual(nn.Module):
    """It has no biases, so its output is exactly the sum of gradient × input, which is what an explanation gives."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.inner, self.outer = nn.Linear(dim, dim, bias=False), nn.Linear(dim, dim, bias=False)
        self.outer.weight.data *= FIRST_GAIN

    def forward(self, rows: Tensor) -> Tensor:
        return rows + linear(linear(rows, self.inner.weight.to(rows.dtype)).relu(), self.outer.weight.to(rows.dtype))


class TwoTower(Network):
    """The user's backbone takes the weighted sum of their items' rows, and the item's takes its own row."""

    negatives = "labelled"

    def __init__(self, settings: Settings, dtype: torch.dtype) -> None:
        super().__init__(settings, dtype)
        self.user_backbone, self.item_backbone, self.shared = (Residual(self.dim) for _ in range(3))
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, batch: Batch, rows: dict[str, Tensor], anchor: Anchor) -> Terms:
        among, negatives, share, loss = batch.encoded, batch.negatives, self.settings.augment.mask, self.settings.loss
        assert negatives is not None
        users = batch.node_noise.masked(batch.links.sum_into("user", rows["item"]), batch.users, 0, share)
        items = batch.node_noise.masked(rows["item"], among.numbers, 1, share)
        users, items = unit_rows(self.shared(self.user_backbone(users)).float()), self.item_vectors(items)

        # Each worker has a part of the K negatives. Their weights make them stand for a uniform draw.
        weights = items.new_ones(len(among.sample)) if among.sample_weights is None else among.sample_weights
        gathered = batch.gather(torch.cat([pick(items, among.sample), weights.log()[:, None]], 1), count=among.drawn)
        keys, offsets = gathered[:, :-1].to(self.dtype), gathered[:, -1].detach()
        liked, disliked = among.own.scores(users, items), negatives.scores(users, items)
        by_edge = among.own.weights * among.own.by_edge(batch.user_weights / among.own.totals(among.own.weights))
        partitions = log_partitions(users / loss.contrastive_temperature, keys, offsets, batch.user_weights)
        supervised = among.own.weights @ self._errors(liked, 1) + negatives.weights @ self._errors(disliked, 0)
        return {
            "supervised": supervised / batch.mean_length,
            "contrastive": partitions - by_edge @ liked / loss.contrastive_temperature,
        }

    def user_vectors(self, h: Tensor) -> Tensor:
        rows = self.shared(self.user_backbone(h))
        return rows / rows.detach().norm(dim=1, keepdim=True).clamp(min=1e-12)  # an explanation takes it as given

    def item_vectors(self, h: Tensor) -> Tensor:
        return unit_rows(self.shared(self.item_backbone(h)).float())

    def _errors(self, cosines: Tensor, label: int) -> Tensor:
        loss = self.settings.loss
        if loss.supervised_form == "squared":
            return (cosines + self.bias - label).square()
        assert loss.ranking_temperature is not None
        logits = (cosines + self.bias) / loss.ranking_temperature
        return binary_cross_entropy_with_logits(logits, torch.full_like(logits, label), reduction="none")
