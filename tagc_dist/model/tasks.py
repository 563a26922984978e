"""Task discovery (eq. 9), and the task loss that the paper names but does not define."""

import math

import torch
from torch import Tensor, nn

from tagc_dist.model.kernels import unit_rows


class TaskHead(nn.Module):
    """t = softmax(W h + b), for users and items alike."""

    def __init__(self, dim: int, tasks: int, by_direction: bool) -> None:
        """`by_direction` scales h to a fixed length first, since its length mostly tells the node's degree."""
        super().__init__()
        self.linear, self.by_direction = nn.Linear(dim, tasks), by_direction

    def forward(self, h: Tensor) -> Tensor:
        """log t, (B, K)."""
        return self.linear(unit_rows(h) * h.shape[1] ** 0.5 if self.by_direction else h).log_softmax(dim=1)


def disagreement(first: Tensor, second: Tensor) -> Tensor:
    """The symmetric cross-entropy of two views' log t. It is 0 only if both are sure of the same task."""
    return -(first.exp() * second + second.exp() * first).sum(dim=1) / 2


def imbalance(tasks: Tensor, counts: Tensor) -> Tensor:
    """How far the mean of t is from using all K tasks alike: log K less its entropy. `counts` is 1 or 0 a row."""
    mean = (counts @ tasks / counts.sum().clamp(min=1)).clamp(min=1e-12)
    return math.log(tasks.shape[1]) * mean.sum() + torch.dot(mean, mean.log())
