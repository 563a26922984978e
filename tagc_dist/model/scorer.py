"""A trained model with the graph folded away: from a history to a score for every item (eq. 22, 23).

Validation, test figures and serving all score through here.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from tagc_dist.config import Settings
from tagc_dist.data.events import Events
from tagc_dist.devices import to_device
from tagc_dist.graph.block import csr_on_device, sum_rows
from tagc_dist.model.blend import Blend, Parts
from tagc_dist.model.coarse import Coarse
from tagc_dist.model.kernels import unit_rows
from tagc_dist.model.network import Network
from tagc_dist.model.networks import build_network
from tagc_dist.model.popular import PopularityScorer
from tagc_dist.model.profiles import Profiles
from tagc_dist.model.ridge import without_own_item

SAME_FOR_ANY_BLEND = frozenset({"item_parts", "_covariances", "_centred_logs"})
PRIOR_ARRIVALS = 0.5  # so that no item's trend is −∞
FEWEST_NUMBERS_FOR_COARSE = 1 << 20  # fewer stay in a CPU's cache
MOST_NUMBERS_TO_KEEP = 1 << 23  # more item vectors than this are not worth making for a few users


class Sums(NamedTuple):
    """All that the score needs to know of a user."""

    h: Tensor
    decoder: Tensor
    tasks: Tensor
    ridge: Tensor


class Queries(NamedTuple):
    """The score is vector · item vector + trend × the item's trend, which is apart since it changes with time."""

    vectors: Tensor  # (B, width)
    trend: Tensor  # (B,)


@dataclass(frozen=True, eq=False)
class Scorer(PopularityScorer):
    messages: Tensor  # (I, d) h_u is their sum over a user's n items, over √n
    item_h: Tensor  # (I, d)
    decoder: Tensor  # (I, D)
    ridge: Tensor  # (I, width) see `ridge_rows`. It has no columns if the model has no such part.
    user_rows: Tensor  # (users, d) what the user table adds to h_u. It has no rows if there is no such table.
    tables: dict[str, Tensor]  # only for a warm start: the encoder's, and the lengths of the decoder's rows
    network: Network
    profiles: Profiles
    blend: Blend

    SAME_AT_ANY_TIME: ClassVar = SAME_FOR_ANY_BLEND | {"_item_vectors", "coarse"}

    def history_of(self, events: Events) -> csr_array:
        if not (self.network.blended or self.blend.recency):
            return super().history_of(events)
        return events.of_first_items(self.item_count).weights(self.blend.recency)

    def scores(self, history: csr_array, users: np.ndarray) -> Tensor:
        """(B, I). `users` holds numbers, negative for a new user."""
        return self.products(self.queries(history, users))

    def products(self, queries: Queries, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.with_trend(queries.vectors.to(dtype) @ self.item_vectors(dtype).T, queries)

    def with_trend(self, scores: Tensor, queries: Queries) -> Tensor:
        """In place."""
        if self.blend.has_trend:
            scores.addcmul_(queries.trend.to(scores.dtype)[:, None], self.trend.to(scores.dtype))
        return scores

    def similarities(self, items: np.ndarray) -> Tensor:
        """The cosines of the two halves, weighed as in the score."""
        share = self.blend.graph_share if self.decoder.shape[1] else 1.0
        halves = zip((self.item_h, self.decoder), self._row_scales, (share, 1 - share), strict=True)
        first, second = ((unit_rows(rows[items]) * part @ rows.T).mul_(scales) for rows, scales, part in halves)
        return first.add_(second)

    def queries(self, history: csr_array, users: np.ndarray) -> Queries:
        lengths = self.lengths(history)
        return self.queries_of(self.parts_of(self.sums(history, users, lengths), lengths), lengths)

    def queries_of(self, parts: Parts, lengths: Tensor) -> Queries:
        return Queries(self._joined(parts, (factors := self.blend.user_factors(lengths))[:, :-1]), factors[:, -1])

    def user_parts(self, history: csr_array, users: np.ndarray) -> Parts:
        return self.parts_of(self.sums(history, users, lengths := self.lengths(history)), lengths)

    def sums(self, history: csr_array, users: np.ndarray, lengths: Tensor) -> Sums:
        rows = csr_on_device(history, self.messages.device)
        h = sum_rows(self.messages, *rows) * self.reach(users, lengths)[:, None]
        if len(self.user_rows):
            has_row = np.flatnonzero((users >= 0) & (users < len(self.user_rows)))
            h[self._on_device(has_row)] += self.user_rows[self._on_device(users[has_row])]
        tasks = self.profiles.posterior(*rows) if self.network.blended else self.network.tasks(h)
        return Sums(h, sum_rows(self.decoder, *rows), tasks, sum_rows(self.ridge, *rows))

    def reach(self, users: np.ndarray, lengths: Tensor) -> Tensor:
        """What the messages of each user's items weigh in h. Without layers, they only stand in for a missing row."""
        weights = lengths.clamp(min=1).rsqrt()
        if self.network.layers or not len(self.user_rows):
            return weights
        return weights * self._on_device((users < 0) | (users >= len(self.user_rows)))

    def parts_of(self, sums: Sums, lengths: Tensor) -> Parts:
        latent = self.network.latent_mean(sums.h, sums.tasks, sums.decoder, lengths)
        if not self.network.blended:
            return Parts(self.network.user_vectors(sums.h), latent, *[sums.h[:, :0]] * 3)
        parts = map(_standardised, (sums.h, latent, sums.tasks, sums.ridge), self._covariances)
        return Parts._make([*parts, torch.ones_like(sums.h[:, :1])])

    def lengths(self, history: csr_array) -> Tensor:
        return to_device(np.diff(history.indptr), self.messages.device, np.float32)

    def item_vectors(self, dtype: torch.dtype = torch.float32) -> Tensor:
        if dtype not in self._item_vectors:
            self._item_vectors[dtype] = self.item_vectors().to(dtype)
        return self._item_vectors[dtype]

    def vectors_of_items(self, items: slice | Tensor) -> Tensor:
        if self._numbers <= MOST_NUMBERS_TO_KEEP:
            return self.item_vectors()[items]
        return self._joined(self._parts_of_items(items), self.blend.item_factors(self._centred_logs[:, items]))

    @cached_property
    def item_parts(self) -> Parts:
        return self._parts_of_items(slice(None))

    def item_factors(self, blend: Blend) -> Tensor:
        return blend.item_factors(self._centred_logs)

    @cached_property
    def trend(self) -> Tensor:
        return self._centred((self.recent + PRIOR_ARRIVALS).log())

    @cached_property
    def coarse(self) -> Coarse | None:
        """If the catalogue is large."""
        is_large = self._numbers >= FEWEST_NUMBERS_FOR_COARSE
        return Coarse.of(self.vectors_of_items, self.item_count) if is_large and self.messages.is_cpu else None

    def with_blend(self, blend: Blend) -> "Scorer":
        for name in SAME_FOR_ANY_BLEND:  # worked out once, for this scorer and all that come from it
            getattr(self, name)
        return self._changed(SAME_FOR_ANY_BLEND, blend=blend)

    def tensors(self) -> dict[str, Tensor]:
        profiles = {field.name: getattr(self.profiles, field.name) for field in fields(Profiles)}
        groups = {"network": self.network.state_dict(), "profiles": profiles, "tables": self.tables}
        return super().tensors() | _flat(groups) | {"blend": torch.tensor(self.blend, dtype=torch.float64)}

    def derived(self) -> dict[str, Tensor]:
        covariances = {str(number): one for number, one in enumerate(self._covariances)}
        return _flat({"covariances": covariances, "coarse": self.coarse._asdict() if self.coarse else {}})

    @classmethod
    def from_tensors(
        cls, stored: dict[str, Tensor], settings: Settings, device: torch.device | str = "cpu"
    ) -> "Scorer":
        def group(prefix: str) -> dict[str, Tensor]:
            found = {name: value for name, value in sorted(stored.items()) if name.startswith(f"{prefix}.")}
            return {name.partition(".")[2]: value.to(device) for name, value in found.items()}

        network = build_network(settings).to(device).requires_grad_(False)
        network.load_state_dict(group("network"))
        arrays = {field.name: stored[field.name].to(device) for field in fields(cls) if field.type is Tensor}
        profiles, blend = Profiles(**group("profiles")), Blend(*stored["blend"].tolist())
        scorer = cls(**arrays, tables=group("tables"), network=network, profiles=profiles, blend=blend)
        if covariances := group("covariances"):
            vars(scorer)["_covariances"] = [*covariances.values()]
        if coarse := group("coarse"):
            vars(scorer)["coarse"] = Coarse(**coarse)
        return scorer

    def _parts_of_items(self, items: slice | Tensor) -> Parts:
        h, decoder = self.item_h[items], self.decoder[items]
        if not self.network.blended:
            return Parts(h, decoder, *[h[:, :0]] * 3)
        ridge, popularity = without_own_item(self.ridge[items]), self._centred_logs[1, items, None]
        return Parts(unit_rows(h), decoder, self.profiles.rates[items], ridge, popularity)

    def _joined(self, parts: Parts, factors: Tensor) -> Tensor:
        """`factors` has a column for each part."""
        if not self.network.blended:
            return torch.cat(parts, dim=1)
        return torch.cat([part * factor for part, factor in zip(parts, factors.split(1, dim=1), strict=True)], dim=1)

    @cached_property
    def _numbers(self) -> int:
        """In the item vectors."""
        return self.item_count * sum(part.shape[1] for part in self._parts_of_items(slice(1)))

    @cached_property
    def _item_vectors(self) -> dict[torch.dtype, Tensor]:
        return {torch.float32: self._joined(self.item_parts, self.item_factors(self.blend))}

    @cached_property
    def _covariances(self) -> list[Tensor]:
        centred = (part - part.mean(dim=0) for part in self.item_parts[:-1] if self.network.blended)
        return [part.T @ part / len(part) for part in centred]

    @cached_property
    def _row_scales(self) -> list[Tensor]:
        return [rows.norm(dim=1).clamp(min=1e-12).reciprocal() for rows in (self.item_h, self.decoder)]

    @cached_property
    def _centred_logs(self) -> Tensor:
        """Of ‖h_i‖ and of the degree."""
        return self._centred(torch.stack([self.item_h.norm(dim=1).clamp(min=1e-12), self.item_degrees]).log())

    def _centred(self, values: Tensor) -> Tensor:
        """0 for the item of an average interaction."""
        return values - (values @ self.item_degrees / self.item_degrees.sum())[..., None]

    def _on_device(self, numbers: np.ndarray) -> Tensor:
        return to_device(numbers, self.messages.device, np.int64)


def _flat(groups: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": one.cpu().contiguous() for prefix in groups for name, one in groups[prefix].items()}


def _standardised(users: Tensor, item_covariance: Tensor) -> Tensor:
    """Rows scaled so that each one's scores have unit variance over the items, or zero if they do not vary."""
    if not users.shape[1]:
        return users
    rows = users.detach()  # an explanation takes the scale as given
    variances = ((rows @ item_covariance) * rows).sum(dim=1, keepdim=True)
    return users * torch.where(variances > 1e-12 * rows.square().sum(dim=1, keepdim=True), variances.rsqrt(), 0)
