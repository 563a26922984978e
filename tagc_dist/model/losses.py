"""Loss terms. A sum over all items is a weighted sum over a sample of them."""

import torch
from torch import Tensor

from tagc_dist.model.batch import Batch, ItemSet
from tagc_dist.model.kernels import log_partitions, pick, sum_of_squared_scores, unit_rows


def info_nce(anchors: Tensor, positives: Tensor, everyone: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum of eq. 13, on unit rows with `anchors` over τ. `everyone` holds the global batch's positives."""
    partitions = log_partitions(anchors, everyone, None, weights)
    return partitions - weights @ (anchors * positives).sum(dim=1)


def item_softmax(users: Tensor, items: Tensor, among: ItemSet, popularity_power: float, weights: Tensor) -> Tensor:
    """The weighted sum of the mean cross-entropy of each user's items, on unit rows with `users` over τ.

    The softmax over the catalogue is given a power of popularity for free, which leaves the cosines to learn taste.
    """
    own, offsets = among.own, popularity_power * among.degrees.log()
    own_offsets = own.totals(offsets.index_select(0, own.neighbours) * own.weights)
    own_logits = ((users * own.sum_into("user", items)).sum(dim=1) + own_offsets) / own.totals(own.weights)
    offsets = offsets[among.sample] + (0 if among.sample_weights is None else among.sample_weights.log())
    return log_partitions(users, pick(items, among.sample), offsets, weights) - weights @ own_logits


def squared_error(users: Tensor, items: Tensor, batch: Batch) -> Tensor:
    """‖r − r̂‖² over the catalogue, for r̂_i = user · item_i (eq. 20)."""
    own = batch.decoded.own
    return _squared_scores(users, items, batch) - 2 * (users * own.sum_into("user", items)).sum(dim=1) + own.lengths


class ScaledError:
    """Eq. 20 with r and r̂ scaled to length 1, for r̂_i = gain_i (z · A_i − echo · seen_i), with unit rows A.

    An item that the encoder has `seen` adds `echo` to its own score. Taking that out leaves nothing to gain by copying.
    """

    def __init__(self, decoder: Tensor, gains: Tensor, seen: Tensor, batch: Batch) -> None:
        """`seen` is how much of each of the users' edges the encoder was shown."""
        own = batch.decoded.own
        self.batch, self.rows = batch, unit_rows(decoder, gains)
        edge_gains, seen = gains.index_select(0, own.neighbours), seen * own.weights
        weightings = seen / edge_gains, own.weights, seen * edge_gains
        self.seen_sums, self._own_sums, self._echo_sums = own.sums_by(weightings, self.rows)  # the first is Σ seen A
        products = seen * seen, seen * own.weights * edge_gains, (seen * edge_gains).square()
        self.seen_counts, self._gains, self._squared_gains = map(own.totals, products)

    def of(self, z: Tensor, echo: Tensor) -> Tensor:
        lengths = self.batch.decoded.own.lengths
        overlap = (z * self._own_sums).sum(dim=1) - echo * self._gains
        echoes = echo * (echo * self._squared_gains - 2 * (z * self._echo_sums).sum(dim=1))
        squared_length = _squared_scores(z, self.rows, self.batch) + echoes
        # A sample of items can put the length too low, but a cosine is never above 1.
        squared_length = torch.maximum(squared_length, overlap.square() / lengths).clamp(min=1e-6)
        return 2 - 2 * overlap * (squared_length * lengths).rsqrt()


def _squared_scores(users: Tensor, items: Tensor, batch: Batch) -> Tensor:
    keys, weights = pick(items, batch.decoded.sample), batch.decoded.sample_weights
    if weights is not None:
        keys = keys * weights.sqrt().to(keys.dtype)[:, None]
    return sum_of_squared_scores(users, keys, batch.add_up)
