"""How the parts of the score are weighed. Validation chooses each number from its ladder."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

LONG_HISTORY = 20  # from this many items on, the terms for short histories are 0


class Parts(NamedTuple):
    """One value for each part of the score."""

    graph: Tensor
    latent: Tensor
    tasks: Tensor
    ridge: Tensor
    popularity: Tensor


class Blend(NamedTuple):
    """All parts but the last have unit variance over the items before they are weighed. Popularity is log degree."""

    graph_share: float = 0.5  # the VAE has the rest
    tasks: float = 0.05
    popularity: float = 0.4
    norm_power: float = 0.0  # of ‖h_i‖, on the graph part
    degree_power: float = 0.0  # of the item's degree, on the VAE's part
    short_tasks: float = 0.0  # these two are added in proportion to how short the history is
    short_popularity: float = 0.0
    ridge: float = 0.7
    trend: float = 0.0  # of the log of an item's recent users
    short_trend: float = 0.0
    recency: float = 0.0  # see `Events.weights`
    again: float = 0.0  # of an item's weight in the user's own history, where items are offered again
    personalization: float = 1.0  # the weight of all of the above. Recent popularity has the rest.

    @property
    def has_trend(self) -> bool:
        return bool(self.trend or self.short_trend or self.personalization < 1)

    def user_factors(self, lengths: Tensor) -> Tensor:
        """A column for each of the `Parts`, and one for the trend."""
        shortness = lengths.clamp(1, LONG_HISTORY).reciprocal_().sub_(1 / LONG_HISTORY)
        usual = self.graph_share, 1 - self.graph_share, self.tasks, self.ridge, self.popularity, self.trend
        if_short = 0, 0, self.short_tasks, -self.ridge, self.short_popularity, self.short_trend
        base, slope = lengths.new_tensor([usual, if_short])
        factors = torch.addcmul(base, shortness[:, None], slope)
        if self.personalization < 1:
            factors *= self.personalization
            factors[:, -1] += 1 - self.personalization
        return factors

    def item_factors(self, logs: Tensor) -> Tensor:
        """A column for each of the `Parts`, from the rows log ‖h_i‖ and log degree."""
        return pad((logs.T * logs.new_tensor([self.norm_power, self.degree_power])).exp(), (0, 3), value=1)

    def distance(self, other: "Blend", knob: str) -> float:
        return abs(getattr(self, knob) - getattr(other, knob))

    def neighbours(self, knob: str) -> Iterator["Blend"]:
        """The blends one rung above and below."""
        above = [rung for rung in LADDERS[knob] if rung > getattr(self, knob)][:1]
        below = [rung for rung in LADDERS[knob] if rung < getattr(self, knob)][-1:]
        return (self._replace(**{knob: rung}) for rung in above + below)


TIMELY = Blend(popularity=0.0, trend=0.7)  # the default where what comes next is to be found
LADDERS: dict[str, list[float]] = {
    "graph_share": [rung / 10 for rung in range(1, 10)],
    "tasks": [0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1.2, 2, 4],
    "popularity": [rung / 5 for rung in range(-10, 11)],
    "norm_power": [rung / 5 for rung in range(-5, 6)],
    "degree_power": [rung / 20 for rung in range(-10, 21)],
    "short_tasks": [0, 0.5, 1, 2, 4, 8, 16, 32],
    "short_popularity": [-2, -1, 0, 1, 2, 4, 8, 16],
    "ridge": [0, 0.2, 0.4, 0.7, 1, 1.5, 2.5],
    "trend": [0, 0.2, 0.4, 0.7, 1, 1.4, 2, 2.8, 4],
    "short_trend": [-1, 0, 1, 2, 4, 8],
    "again": [0, 2, 4, 8, 16, 32],
    "recency": [0, 0.25, 0.5, 0.75, 1, 1.5],
    "personalization": [0, 0.03, 0.06, 0.12, 0.25, 0.5, 1],
}
MAIN_KNOBS = ("graph_share", "tasks", "popularity", "norm_power", "degree_power", "trend")
SHORT_KNOBS = ("short_tasks", "short_popularity", "short_trend")
TREND_KNOBS = ("trend", "short_trend")
