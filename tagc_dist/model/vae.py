"""The task-adaptive VAE's posterior (eq. 14–18, 21), in the paper's form and in the adapted one."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tagc_dist.model.kernels import unit_rows

FIRST_SIGMA = 0.3


class Posterior(NamedTuple):
    mean: Tensor  # (B, D)
    log_sigma: Tensor  # (B, D), or (B, 1) for all dimensions alike

    def sample(self, noise: Tensor, more_sigma: float = 0.0) -> Tensor:
        return torch.addcmul(self.mean, self.log_sigma.exp() + more_sigma, noise)  # eq. 16

    def kl(self, prior_mean: Tensor | float = 0.0) -> Tensor:
        """From N(prior_mean, I), for each user (eq. 21)."""
        by_width = (((2 * self.log_sigma).exp() - 1) / 2 - self.log_sigma).expand_as(self.mean).sum(dim=1)
        return (self.mean - prior_mean).square().sum(dim=1) / 2 + by_width


class LinearPosterior(nn.Module):
    """μ and log σ are linear in [h; t] (eq. 14, 15)."""

    def __init__(self, dim: int, tasks: int, latent_dim: int) -> None:
        super().__init__()
        self.mean, self.log_sigma = nn.Linear(dim + tasks, latent_dim), nn.Linear(dim + tasks, latent_dim)

    def forward(self, h: Tensor, tasks: Tensor) -> Posterior:
        features = torch.cat([h, tasks], dim=1)
        return Posterior(self.mean(features), self.log_sigma(features))


class HistoryPosterior(nn.Module):
    """μ sums the decoder rows of the user's items. Their tasks choose the prior, and σ together with h and n."""

    def __init__(self, dim: int, tasks: int, latent_dim: int) -> None:
        super().__init__()
        self.task_priors = nn.Parameter(torch.zeros(tasks, latent_dim))
        self.log_sigma = nn.Linear(dim + tasks + 1, 1)
        nn.init.zeros_(self.log_sigma.weight)
        nn.init.constant_(self.log_sigma.bias, math.log(FIRST_SIGMA))

    def scale(self, lengths: Tensor) -> Tensor:
        """What one item weighs in μ: unrelated unit rows then sum to a variance of 1 a dimension."""
        return (self.task_priors.shape[1] / lengths.clamp(min=1)).sqrt()

    def mean(self, row_sums: Tensor, lengths: Tensor) -> Tensor:
        return row_sums * self.scale(lengths)[:, None]

    def prior_mean(self, tasks: Tensor, dtype: torch.dtype) -> Tensor:
        return tasks.to(dtype) @ self.task_priors.to(dtype)

    def forward(self, h: Tensor, tasks: Tensor, row_sums: Tensor, lengths: Tensor) -> Posterior:
        mean = self.mean(row_sums, lengths)
        features = torch.cat([unit_rows(h), tasks, lengths.log1p()[:, None]], dim=1)
        return Posterior(mean, self.log_sigma(features))
