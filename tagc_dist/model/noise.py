"""Random rows for nodes. A node gets the same one on every worker, and a step draws only a small table of them."""

from functools import cached_property

import torch
from torch import Tensor

from tagc_dist.model.kernels import unit_rows

ROWS = 2039  # a prime, so that each stride visits them all
STRIDE = 613


class NodeNoise:
    def __init__(self, seed: int, width: int, device: torch.device) -> None:
        self.seed, self.width, self.device = seed, width, device

    def pushed(self, rows: Tensor, nodes: Tensor, use: int, length: float) -> Tensor:
        """Each row moved by `length`, in a random direction within its own orthant (SimGCL)."""
        steps = self._directions.to(rows.dtype).index_select(0, self._places(nodes, use))
        return torch.addcmul(rows, steps, rows.detach().sign(), value=length)

    def masked(self, rows: Tensor, nodes: Tensor, use: int, share: float) -> Tensor:
        """Feature masking: about this share of each row's dimensions is zero, and the others make up for it."""
        if not share:
            return rows
        return rows * ((self._uniform >= share) / (1 - share)).to(rows.dtype).index_select(0, self._places(nodes, use))

    def _places(self, nodes: Tensor, use: int) -> Tensor:
        return (nodes * (1 + (self.seed + use * STRIDE) % (ROWS - 1)) + use * STRIDE) % ROWS

    @cached_property
    def _uniform(self) -> Tensor:
        generator = torch.Generator(self.device).manual_seed(self.seed)
        return torch.rand(ROWS, self.width, generator=generator, device=self.device)

    @cached_property
    def _directions(self) -> Tensor:
        return unit_rows(self._uniform)
