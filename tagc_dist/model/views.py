"""Task-guided views (eq. 11, 12, 25): random subgraphs that favour the edges whose ends are alike."""

import torch
from torch import Tensor

from tagc_dist.config import ViewSettings
from tagc_dist.graph.block import Block
from tagc_dist.model.kernels import unit_rows

OFFSET_SAMPLE = 1 << 16
GLIMPSE_ITEMS = 3


def affinity_rows(h: Tensor, tasks: Tensor, task_share: float) -> Tensor:
    """A user's row times an item's is w = α cos(t_u, t_i) + (1 − α) cos(h_u, h_i) (eq. 25)."""
    return torch.cat([unit_rows(tasks).mul_(task_share**0.5), unit_rows(h).mul_((1 - task_share) ** 0.5)], dim=1)


def keep_probabilities(affinity: Tensor, settings: ViewSettings) -> Tensor:
    """σ(slope · w) (eq. 12). With a mean keep rate, w is standardised and shifted to give that rate. In place."""
    assert settings.keep is not None
    assert settings.slope is not None
    if settings.keep == "sigmoid":
        return affinity.mul_(settings.slope).sigmoid_()
    spread, mean = torch.std_mean(affinity, correction=0)
    logits = affinity.sub_(mean).mul_(settings.slope / spread.clamp(min=1e-4))
    sample = logits[:: max(len(logits) // OFFSET_SAMPLE, 1)].contiguous()
    offset, reach = logits.new_zeros(()), 32 + sample.abs().max()
    for _ in range(24):
        reach = reach / 2
        offset += torch.where(torch.sigmoid(sample + offset).mean() <= settings.keep, reach, -reach)
    return logits.add_(offset).sigmoid_()


class EdgeOdds:
    """Each edge's chance to be in a view."""

    def __init__(self, probabilities: Tensor, mean: float | None = None) -> None:
        self.mean = mean or max(float(probabilities.mean()), 1e-6)
        self.probabilities = probabilities.half()


class View:
    """One draw of the edges. It hashes each edge's number, so every hop and every worker sees the same subgraph.

    Weights keep the whole graph's degrees, and are divided by the mean keep rate to keep the layers' scale.
    """

    def __init__(self, odds: EdgeOdds, seed: int) -> None:
        self.odds, self.seed = odds, seed % 2**31
        self._thinned: dict[Block, Block] = {}

    def kept(self, edges: Tensor, shares: Tensor | None = None) -> Tensor:
        """1 for an edge in the view, else 0. `shares` scales each one's chance."""
        bits = edges * -1640531535  # odd multipliers and shifts mix the bits; int32 wraps around
        bits ^= self.seed
        for shift, multiplier in ((16, -2048144789), (13, -1028477387)):
            bits ^= (bits >> shift) & (2 ** (32 - shift) - 1)
            bits *= multiplier
        chances = self.odds.probabilities.index_select(0, edges).float()
        return bits.float().mul_(2**-32).add_(0.5).le_(chances if shares is None else chances * shares)

    def of_a_few(self, own: Block) -> Block:
        """About GLIMPSE_ITEMS of each user's edges, as if the user were new."""
        shares = (GLIMPSE_ITEMS / self.odds.mean / own.lengths).clamp(max=1)
        return own.with_weights(self.kept(own.edges, own.by_edge(shares)).mul_(own.weights))

    def __call__(self, block: Block) -> Block:
        if block not in self._thinned:
            self._thinned[block] = block.with_weights(self.kept(block.edges).mul_(block.weights).div_(self.odds.mean))
        return self._thinned[block]
