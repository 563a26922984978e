"""Weights with row-wise optimiser state and a moving average: an update costs only the rows that it touches."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from tagc_dist.devices import cache_sized_runs
from tagc_dist.training.optimisers import Optimiser, Rows

UNIT_BITS = 64


class Table:
    """The values after the first s of T steps weigh (s / T)^power in the average, together.

    So the average is the values less Σ (s / T)^power × the change that followed s steps. `lag` holds that sum, to
    which a row that does not change adds nothing.
    """

    def __init__(self, values: Tensor, optimiser: Optimiser, averaging: float) -> None:
        """`values` is updated in place. The average spans about the share `averaging` of the steps so far."""
        self.values, self.optimiser = values, optimiser
        self.power = 1 / averaging if averaging else 0.0
        self.lag = torch.zeros_like(values if averaging else values[:0])

    def __len__(self) -> int:
        return len(self.values)

    def gather(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """These distinct, ascending rows, as a leaf that collects their gradient."""
        if len(rows) == len(self):
            return self.values.detach().to(dtype).requires_grad_()
        found = self.values.new_empty(len(rows), self.values.shape[1], dtype=dtype)
        for run in self._runs(rows):
            found[run] = self.values.index_select(0, rows[run])
        return found.requires_grad_()

    def update(self, rows: Tensor, gradient: Tensor, step: int) -> None:
        """Take the step that follows `step` earlier ones. Other rows and their state stay as they are."""
        if (shift := self._unit(step - 1) - self._unit(step)) != 0:
            self.lag *= 2.0**shift
        for run in self._runs(rows) if gradient.numel() else ():
            where = run if len(rows) == len(self) else rows[run]
            change = self.optimiser.change(where, gradient[run].float(), step)
            _add(self.values, where, change, 1)
            if self.power and step:
                _add(self.lag, where, change, 2 ** (self._log_weight(step) - self._unit(step)))

    def averaged(self, steps: int) -> Tensor:
        """Of the values after each of the `steps` so far."""
        if not self.power:
            return self.values.clone()
        return self.values.sub(self.lag, alpha=2 ** (self._unit(steps - 1) - self._log_weight(steps)))

    def state(self) -> dict[str, Tensor]:
        return {"values": self.values, "lag": self.lag, **self.optimiser.state}

    def _runs(self, rows: Tensor) -> Iterator[slice]:
        return cache_sized_runs(len(rows), self.values.shape[1:].numel(), self.values.device)

    def _log_weight(self, step: int) -> float:
        return self.power * math.log2(max(step, 1))

    def _unit(self, step: int) -> float:
        """log₂ of the unit of `lag`, which rises now and then so that s^power never overflows."""
        return self._log_weight(step) // UNIT_BITS * UNIT_BITS


def _add(array: Tensor, rows: Rows, change: Tensor, factor: float) -> None:
    if isinstance(rows, slice):
        array[rows].add_(change, alpha=factor)
    else:
        array.index_add_(0, rows, change if factor == 1 else change * factor)  # with `alpha` it is slower
