"""EASE (Steck 2019), a baseline that needs no gradient steps."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from tagc_dist.data.interactions import item_counts
from tagc_dist.devices import to_device
from tagc_dist.errors import EveryWorkerError
from tagc_dist.graph.block import csr_on_device, sum_rows
from tagc_dist.model.popular import PopularityScorer

GRAM_ROWS_AT_ONCE = 1024
LOST_IN_ROUNDING = 1e-6  # of its diagonal entry: so small a pivot is positive by chance


@dataclass(frozen=True, eq=False)
class EaseScorer(PopularityScorer):
    item_weights: Tensor  # (I, I) what the row's item adds to the score of the column's
    penalty: Tensor  # ()

    @classmethod
    def solved(cls, train: csr_array, penalty: float, device: torch.device) -> "EaseScorer":
        """The ridge regression of each item on all others."""
        gram = item_gram(train).to(device)
        degrees = to_device(item_counts(train), device, np.float32)
        gram.diagonal().add_(penalty)
        factor, failed = torch.linalg.cholesky_ex(gram)
        if failed or (factor.diagonal().square() < LOST_IN_ROUNDING * gram.diagonal()).any():
            raise EveryWorkerError(f"ease.penalty={penalty:g} is too small to solve with. Raise it.")
        del gram
        inverse = torch.cholesky_inverse(factor).T  # symmetric, and this way round its rows are contiguous
        weights = inverse.div_(-inverse.diagonal()).fill_diagonal_(0)
        return cls(degrees, degrees.clone(), weights, torch.tensor(penalty, dtype=torch.float64))

    def scores(self, history: csr_array) -> Tensor:
        return sum_rows(self.item_weights, *csr_on_device(history, self.item_weights.device))

    def similarities(self, items: np.ndarray) -> Tensor:
        return self.item_weights[items]


def item_gram(train: csr_array) -> Tensor:
    """How many users each two items share."""
    by_user = train.astype(np.float32)
    by_item, gram = by_user.T.tocsr(), np.zeros((train.shape[1],) * 2, np.float32)
    for start in range(0, len(gram), GRAM_ROWS_AT_ONCE):
        rows = slice(start, start + GRAM_ROWS_AT_ONCE)
        (by_item[rows] @ by_user).toarray(out=gram[rows])
    return torch.from_numpy(gram)
