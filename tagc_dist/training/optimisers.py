"""From the gradient of some rows of a table to their change. Only those rows' state is read or written."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

Rows = slice | Tensor
FIRST_DECAY, SECOND_DECAY, EPSILON = 0.9, 0.999, 1e-8


class Optimiser(ABC):
    def __init__(self, values: Tensor, learning_rate: float) -> None:
        self.learning_rate, self.state = learning_rate, self.first_state(values)

    @abstractmethod
    def first_state(self, values: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def change(self, rows: Rows, gradient: Tensor, step: int) -> Tensor: ...

    def _moment(self, name: str, rows: Rows, latest: Tensor, decay: float, step: int) -> Tensor:
        """A moving mean, corrected for its start at 0."""
        moment = self.state[name][rows] = self.state[name][rows].lerp(latest, 1 - decay)
        return moment / (1 - decay ** (step + 1))

    def _rate(self, rows: Rows, squares: Tensor, step: int) -> Tensor:
        return -self.learning_rate / (self._moment("second_moment", rows, squares, SECOND_DECAY, step).sqrt() + EPSILON)


class Adam(Optimiser):
    def first_state(self, values: Tensor) -> dict[str, Tensor]:
        return {"first_moment": torch.zeros_like(values), "second_moment": torch.zeros_like(values)}

    def change(self, rows: Rows, gradient: Tensor, step: int) -> Tensor:
        momentum = self._moment("first_moment", rows, gradient, FIRST_DECAY, step)
        return momentum * self._rate(rows, gradient.square(), step)


class RowWise(Optimiser):
    """Adam without momentum, and with one second moment a row: as accurate on embeddings, in half the memory."""

    def first_state(self, values: Tensor) -> dict[str, Tensor]:
        return {"second_moment": values.new_zeros(len(values))}

    def change(self, rows: Rows, gradient: Tensor, step: int) -> Tensor:
        squares = torch.linalg.vector_norm(gradient, dim=1).square() / gradient.shape[1]
        return gradient * self._rate(rows, squares, step)[:, None]


OPTIMISERS: dict[str, type[Optimiser]] = {"adam": Adam, "rowwise": RowWise}
