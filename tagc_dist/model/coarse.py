"""Item vectors in 8 bits. For one user, the time goes into reading the items, and these are a quarter of the bytes."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from tagc_dist.devices import cache_sized_runs
from tagc_dist.torch_compat import INT8_ALIGNMENT_BYTES, multiply_int8

LANES = INT8_ALIGNMENT_BYTES  # part of the saved format
LARGEST = 127


class Coarse(NamedTuple):
    """A mapped file may put the rows at any address. Zeros before each let them be read from an aligned one."""

    rows: Tensor  # (I + 1, LANES + width, rounded up) int8
    scales: Tensor  # (width,)

    @classmethod
    def of(cls, vectors: Callable[[slice], Tensor], count: int) -> "Coarse":
        width = vectors(slice(1)).shape[1]
        runs = list(cache_sized_runs(count, width, torch.device("cpu")))
        scales = torch.stack([vectors(run).abs().amax(dim=0) for run in runs]).amax(dim=0).clamp(min=1e-20) / LARGEST
        rows = torch.zeros(count + 1, LANES + width + -width % LANES, dtype=torch.int8)
        for run in runs:
            rows[:count][run, LANES : LANES + width] = (vectors(run) / scales).round_()
        return cls(rows, scales)

    def products(self, vectors: Tensor) -> Tensor:
        skipped, stride = -self.rows.data_ptr() % LANES, self.rows.shape[1]
        rows, zeros = self.rows.flatten()[skipped : skipped - stride].view(-1, stride), LANES - skipped
        queries = pad(vectors * self.scales, (zeros, stride - zeros - len(self.scales))).bfloat16()
        return multiply_int8(queries, rows).float()
