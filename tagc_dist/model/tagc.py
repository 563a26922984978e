"""TAGC-TREA's dense layers and joint objective (eq. 24), in the paper's form and in the adapted one.

The first view gives the graph half of the score, and the second gives the VAE's half.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tagc_dist.config import Settings
from tagc_dist.model import losses
from tagc_dist.model.batch import Batch
from tagc_dist.model.encoder import Anchor
from tagc_dist.model.kernels import unit_rows
from tagc_dist.model.network import DECODER, Network, Terms
from tagc_dist.model.tasks import TaskHead, disagreement, imbalance
from tagc_dist.model.vae import HistoryPosterior, LinearPosterior


class Encoded(NamedTuple):
    users: Tensor  # (B, d) in the first view
    items: Tensor  # (items, d) in the first view, in the precision of the products
    second_users: Tensor  # (B, d)
    second_tasks: Tensor  # (B, K)
    seen: Tensor  # for each of the users' edges, how much of it the second view has


class TaskNetwork(Network):
    def __init__(self, settings: Settings, dtype: torch.dtype) -> None:
        super().__init__(settings, dtype)
        assert settings.model.tasks is not None
        self.task_count = settings.model.tasks
        self.task_head = TaskHead(self.dim, self.task_count, by_direction=self.blended)

    def forward(self, batch: Batch, rows: dict[str, Tensor], anchor: Anchor) -> Terms:
        encoder = self.encoder(batch, rows)
        (view, other_view), links = batch.views, batch.links
        items = encoder.anchored_items(view, anchor) if anchor else encoder.items(view)
        first = encoder.users(view(links), items.messages)
        second = encoder.users(other_view(links), encoder.messages(other_view))
        first = batch.node_noise.masked(first, batch.users, 0, self.settings.augment.mask)
        first_tasks, second_tasks = self.task_head(first), self.task_head(second)
        pair = self.contrasted(first, second, lambda: encoder.users(batch.glimpse.of_a_few(links), items.messages))
        anchors, positives = map(unit_rows, pair)

        in_both = _neither_is_empty(first, second)
        shared = [positives, (first_tasks.exp() + second_tasks.exp()) / 2, in_both[:, None]]
        everyone, all_tasks, all_in_both = batch.gather(torch.cat(shared, dim=1)).split([x.shape[1] for x in shared], 1)
        anchors = anchors / self.settings.loss.contrastive_temperature
        task_loss = disagreement(first_tasks, second_tasks) + imbalance(all_tasks, all_in_both[:, 0])
        encoded = Encoded(first, items.h, second, second_tasks.exp(), other_view.kept(links.edges) * batch.shown)
        return {
            "contrastive": losses.info_nce(anchors, positives, everyone.to(self.dtype), _neither_is_empty(*pair)),
            "task": in_both @ task_loss / self.task_unit,
            **self.fit_terms(encoded, rows[DECODER], batch),
        }

    @property
    def task_unit(self) -> float:
        return 1.0

    def tasks(self, h: Tensor) -> Tensor:
        return self.task_head(h).exp()

    @abstractmethod
    def fit_terms(self, encoded: Encoded, decoder: Tensor, batch: Batch) -> Terms:
        """The terms that fit the score to the users' items, each summed over the users."""

    @abstractmethod
    def contrasted(self, first: Tensor, second: Tensor, glimpse: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """The users' h that InfoNCE takes as anchors, and as positives."""


class PaperNetwork(TaskNetwork):
    """One squared error on the whole score [h_u; z_u] · [h_i; d_i] (eq. 20, 22, 23)."""

    def __init__(self, settings: Settings, dtype: torch.dtype) -> None:
        super().__init__(settings, dtype)
        self.posterior = LinearPosterior(self.dim, self.task_count, settings.model.latent_dim or 0)

    def fit_terms(self, encoded: Encoded, decoder: Tensor, batch: Batch) -> Terms:
        posterior = self.posterior(encoded.second_users, encoded.second_tasks)
        users = torch.cat([encoded.users, posterior.sample(batch.noise)], dim=1)
        items = torch.cat([encoded.items, decoder], dim=1)
        return {"reconstruction": losses.squared_error(users, items, batch).sum(), "kl": posterior.kl().sum()}

    def contrasted(self, first: Tensor, second: Tensor, glimpse: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        return first, second

    def latent_mean(self, h: Tensor, tasks: Tensor, row_sums: Tensor, lengths: Tensor) -> Tensor:
        return self.posterior(h, tasks).mean


class AdaptedNetwork(TaskNetwork):
    """A softmax over items for the graph half, and a squared error between unit rows for the VAE's half."""

    first_layer, blended = 1, True
    GAIN_POWER = 0.15  # of an item's degree. Unit decoder rows cannot otherwise say that an item is popular.

    def __init__(self, settings: Settings, dtype: torch.dtype) -> None:
        super().__init__(settings, dtype)
        self.posterior = HistoryPosterior(self.dim, self.task_count, settings.model.latent_dim or 0)

    @property
    def task_unit(self) -> float:
        """The task loss grows with log K. In that unit, more tasks do not pull harder on the encoder."""
        return max(math.log(self.task_count), 1.0)

    def fit_terms(self, encoded: Encoded, decoder: Tensor, batch: Batch) -> Terms:
        users, items, loss = unit_rows(encoded.users), unit_rows(encoded.items), self.settings.loss
        assert loss.ranking_temperature is not None
        error = losses.ScaledError(decoder, batch.decoded.degrees**self.GAIN_POWER, encoded.seen, batch)
        posterior = self.posterior(encoded.second_users, encoded.second_tasks, error.seen_sums, error.seen_counts)
        z = posterior.sample(batch.noise, self.settings.model.latent_noise or 0)
        users, weights = users / loss.ranking_temperature, batch.user_weights
        kl = posterior.kl(self.posterior.prior_mean(encoded.second_tasks, self.dtype))
        return {
            "ranking": losses.item_softmax(users, items, batch.encoded, loss.popularity_power, weights),
            "reconstruction": weights @ error.of(z, echo=self.posterior.scale(error.seen_counts)),
            "kl": weights @ kl / max(z.shape[1], 1),
        }

    def contrasted(self, first: Tensor, second: Tensor, glimpse: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """Two views of a long history are nearly equal. Here a few items must find the whole."""
        return glimpse(), first

    def decoder_rows(self, rows: Tensor) -> Tensor:
        return unit_rows(rows)

    def latent_mean(self, h: Tensor, tasks: Tensor, row_sums: Tensor, lengths: Tensor) -> Tensor:
        return self.posterior.mean(row_sums, lengths)


def _neither_is_empty(first: Tensor, second: Tensor) -> Tensor:
    """1 or 0 for each user. A view can leave one with nothing."""
    return (first.detach().abs().amax(dim=1).minimum(second.detach().abs().amax(dim=1)) > 0).float()
