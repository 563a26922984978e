"""The weights of an earlier model, as the start of a fit on more data."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tagc_dist.config import Settings
from tagc_dist.data.dataset import Dataset
from tagc_dist.model.blend import Blend
from tagc_dist.model.kernels import unit_rows
from tagc_dist.model.network import DECODER
from tagc_dist.model.scorer import Scorer
from tagc_dist.recommender.recommender import Recommender
from tagc_dist.training.table import Table

LEAST_SHARE_OF_EPOCHS, EPOCHS_A_NEW_SHARE = 0.125, 2
LEAST_SHARE_OF_RATES = 0.25  # at the full rates, a short fit ends in the noise of its own steps


@dataclass(frozen=True)
class WarmStart:
    weights: dict[str, Tensor]  # by table
    numbers: dict[str, np.ndarray]  # for a table of users or items, each row's number now, or −1
    blend: Blend
    epochs: int
    pace: float  # the share of the learning rates

    @classmethod
    def after(cls, parent: Recommender, data: Dataset, settings: Settings) -> "WarmStart | None":
        """A closed form needs none."""
        if not isinstance(scorer := parent.scorer, Scorer):
            return None
        weights = scorer.tables | {DECODER: unit_rows(scorer.decoder, scorer.tables[DECODER])}
        ids = {"user": (data.users, parent.users), "item": (data.items, parent.items)}
        ids[DECODER] = ids["item"]
        numbers = {name: ids[name][0].numbers(ids[name][1].values[: len(rows)]) for name, rows in weights.items()}
        share = EPOCHS_A_NEW_SHARE * (1 - float(scorer.item_degrees.sum()) / data.train.nnz)
        epochs = math.ceil(round(np.clip(share, LEAST_SHARE_OF_EPOCHS, 1) * parent.origin.full_epochs, 1))
        epochs = min(settings.train.warm_epochs or max(epochs, 1), settings.train.epochs)
        pace = float(np.clip(share, LEAST_SHARE_OF_RATES, 1))
        return cls(weights | scorer.network.state_dict(), numbers, scorer.blend, epochs, pace)

    def settings_from(self, settings: Settings) -> Settings:
        """It is validated only at its end, since so few pairs are new enough to be held out."""
        rates = {
            key: settings.flat()[key] * self.pace for key in ("train.learning_rate", "train.decoder_learning_rate")
        }
        return settings.changed(rates | {"train.epochs": self.epochs, "train.validate_every": self.epochs})

    def fill(self, tables: dict[str, Table]) -> None:
        """New users and items keep their random rows, which are short and so turn quickly."""
        for name, rows in self.weights.items():
            values = tables[name].values
            if name in self.numbers:
                kept = np.flatnonzero((self.numbers[name] >= 0) & (self.numbers[name] < len(values)))
                values[torch.tensor(self.numbers[name][kept])] = rows[torch.tensor(kept)].to(values.device)
            else:
                values.copy_(rows)
