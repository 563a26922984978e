"""A head start for the VAE: the leading singular vectors of the interactions, which take it epochs to find."""

import torch
from torch import Tensor

from tagc_dist.graph.bipartite import Adjacency

ITERATIONS = 4
DEGREE_POWER = -0.15  # popular items would otherwise take up most directions


def leading_directions(adjacency: Adjacency, start: Tensor) -> Tensor:
    """Subspace iteration from random rows. The row of an average interaction's item has length 1."""
    degrees, rows = adjacency.norms["item"] ** -2, start
    weights = degrees[:, None] ** DEGREE_POWER
    for _ in range(ITERATIONS):
        users = adjacency.plain_sum_into("user", rows * weights).mul_(adjacency.norms["user"][:, None])
        rows = torch.linalg.qr(adjacency.plain_sum_into("item", users) * weights).Q
    return rows * (rows.square().sum(dim=1) @ degrees / degrees.sum()).rsqrt()
