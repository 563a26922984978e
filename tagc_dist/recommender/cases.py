"""Histories to rank for, with the items that are to be found and the time at which each is asked."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tagc_dist.data.events import TIME, Events
from tagc_dist.data.interactions import Interactions
from tagc_dist.data.timeline import Timeline, earliest_by_user
from tagc_dist.evaluation.ranking import user_chunks
from tagc_dist.model.forms import AnyScorer

MOST_PERIODS = 32


@dataclass(frozen=True)
class Cases:
    """A row for each."""

    users: np.ndarray  # −1 for a new user
    history: Events
    mask: Interactions
    held_out: Interactions
    moments: np.ndarray | None  # of the first held-out event
    periods: np.ndarray
    recents: np.ndarray | None = None  # (periods, items): the popularity as each began. Or else a scorer has its own.

    @classmethod
    def of(cls, users: np.ndarray, history: Events, mask: Interactions, held_out: Events) -> "Cases":
        wanted = held_out.of_users(users)
        moments = earliest_by_user(wanted) if TIME in wanted.columns else None
        return cls(users, history.of_users(users), mask[users], wanted.pairs, moments, np.zeros(len(users), int))

    def __len__(self) -> int:
        return len(self.users)

    def at(self, places: np.ndarray) -> "Cases":
        rows = self.users[places], self.history.of_users(places), self.mask[places], self.held_out[places]
        return Cases(*rows, None if self.moments is None else self.moments[places], self.periods[places], self.recents)

    def in_time(self, timeline: Timeline, half_life: float) -> "Cases":
        """Each case gets the popularity of a moment no later than its own, and so never of its future."""
        if self.moments is None or not len(self):
            return replace(self, recents=timeline.recent(half_life))
        moments = np.minimum(self.moments, timeline.after_all)
        starts = np.unique(np.sort(moments)[np.arange(MOST_PERIODS) * len(moments) // MOST_PERIODS])
        periods = starts.searchsorted(moments, side="right") - 1
        return replace(self, periods=periods, recents=timeline.recent(half_life, starts))

    def chunks[SomeScorer: AnyScorer](
        self, scorer: SomeScorer, turns: slice
    ) -> Iterator[tuple[np.ndarray, "Cases", SomeScorer]]:
        """This worker's `turns`: their places, their cases, and the scorer at their time."""
        by_period = (np.flatnonzero(self.periods == period) for period in np.unique(self.periods))
        for places in [chunk for members in by_period for chunk in user_chunks(members, scorer.item_count)][turns]:
            scorer = scorer.as_of(None if self.recents is None else self.recents[self.periods[places[0]]])
            yield places, self.at(places), scorer  # each comes from the last, and so inherits what that has cached
