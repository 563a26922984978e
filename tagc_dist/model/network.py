"""A form's dense layers and objective. Embedding tables live outside, and arrive as rows."""

from abc import ABC, abstractmethod
from typing import Literal

import torch
from torch import Tensor, nn

from tagc_dist.config import Settings
from tagc_dist.model.batch import Batch
from tagc_dist.model.encoder import Anchor, Encoder

DECODER = "decoder"  # the other tables are named after their side
Terms = dict[str, Tensor]  # by the name of their weight in the settings


class Network(nn.Module, ABC):
    """As it stands, it scores by h_u · h_i alone."""

    first_layer = 0
    blended = False  # whether the halves of the score are trained apart, and so need weights
    negatives: Literal["unobserved", "labelled"] | None = None  # the edges that it needs beside the users' own

    def __init__(self, settings: Settings, dtype: torch.dtype) -> None:
        super().__init__()
        self.settings, self.dtype = settings, dtype
        assert settings.model.dim is not None
        assert settings.graph.layers is not None
        self.dim, self.layers = settings.model.dim, settings.graph.layers

    @abstractmethod
    def forward(self, batch: Batch, rows: dict[str, Tensor], anchor: Anchor) -> Terms:
        """Each loss term, summed over this worker's users."""

    def encoder(self, batch: Batch, rows: dict[str, Tensor]) -> Encoder:
        return Encoder([(walk, rows[side]) for side, walk in batch.walks.items()], self.layers, self.first_layer)

    def total(self, terms: Terms) -> Tensor:
        return torch.stack([getattr(self.settings.loss, name) * value for name, value in terms.items()]).sum()

    def prototypes(self, tables: dict[str, Tensor], seed: int) -> dict[str, Tensor]:
        """What it works out from the encoder's tables before each epoch. Its steps get that in their `anchor`."""
        return {}

    def tasks(self, h: Tensor) -> Tensor:
        return torch.ones_like(h[:, :1])

    def user_vectors(self, h: Tensor) -> Tensor:
        return h

    def item_vectors(self, h: Tensor) -> Tensor:
        return h

    def decoder_rows(self, rows: Tensor) -> Tensor:
        """Rows of the decoder table, as the scorer uses them."""
        return rows

    def latent_mean(self, h: Tensor, tasks: Tensor, row_sums: Tensor, lengths: Tensor) -> Tensor:
        """μ, from a user's h and t, the sum of their items' decoder rows, and the number of those."""
        return row_sums
