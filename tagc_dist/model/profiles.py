"""What the users of each task have, and which tasks a history points to.

One item says little about h, but much about who has it. So for a short history, Bayes' rule over the tasks' profiles
finds the user's tasks better than the task head does.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tagc_dist.graph.block import sum_rows

PRIOR_USERS = 0.5  # each task also holds this many average users, so that no item is impossible in it
ITEM_CORRELATION = 0.1  # between one user's items: n of them are evidence worth n / (1 + (n − 1) × this)


@dataclass(frozen=True, eq=False)
class Profiles:
    rates: Tensor  # (I, K) the share of a task's users who have an item
    sizes: Tensor  # (K,) how many users each task has
    certainty: Tensor  # () the mean of each user's largest t

    @classmethod
    def of_users(cls, tasks: Tensor, counts: Tensor) -> "Profiles":
        """`tasks` is t of every user, and `counts` its sum over each item's users, which is overwritten."""
        sizes = tasks.sum(dim=0) + PRIOR_USERS
        return cls(
            counts.add_(counts.sum(dim=1, keepdim=True), alpha=PRIOR_USERS / len(tasks)).div_(sizes),
            sizes,
            tasks.amax(dim=1).mean(),
        )

    def posterior(self, offsets: Tensor, items: Tensor, weights: Tensor | None) -> Tensor:
        """(B, K), for histories in CSR form."""
        worth = 1 / (1 + (offsets.diff() - 1) * ITEM_CORRELATION)
        evidence = sum_rows(self._log_likelihoods, offsets, items, weights)
        return (evidence * worth[:, None] + self.sizes.log()).softmax(dim=1)

    def leading_items(self, tasks: Tensor, count: int) -> Tensor:
        """(tasks, count): those that set a task apart most, by their terms of its divergence from all users."""
        rates, overall = self.rates[:, tasks], self.rates @ (self.sizes / self.sizes.sum())
        return (rates * (rates / overall[:, None]).log()).topk(min(count, len(rates)), dim=0).indices.T

    def usage(self) -> dict[str, float]:
        """Tasks that collapsed to one have 1 in effective use, and uniform ones a certainty of 1 / count."""
        members = (self.sizes - PRIOR_USERS).clamp(min=0)
        in_use = torch.special.entr(members / members.sum()).sum().exp()
        return {"count": len(members), "in_effective_use": float(in_use), "certainty": float(self.certainty)}

    @cached_property
    def _log_likelihoods(self) -> Tensor:
        return (self.rates / self.rates.sum(dim=0)).log_()
