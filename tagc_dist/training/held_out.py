"""A run's held-out parts as cases to rank for, and the half-life at which popularity finds them best."""

import math
from dataclasses import replace

import numpy as np
import torch

from tagc_dist.config import Settings
from tagc_dist.data.dataset import CARRIED, NEW_USERS, TRAIN, VALID, Dataset
from tagc_dist.data.dates import NO_TIME
from tagc_dist.data.events import TIME, Events
from tagc_dist.data.interactions import Interactions, item_counts, lengths, no_pairs, trimmed
from tagc_dist.data.splits import sample_of_users
from tagc_dist.data.timeline import Timeline
from tagc_dist.evaluation.metrics import METRICS, find_hits, user_metrics, users_with_items
from tagc_dist.evaluation.reliability import MIN_RELIABLE_USERS
from tagc_dist.model.popular import PopularityScorer
from tagc_dist.recommender.cases import Cases
from tagc_dist.recommender.lists import popular_lists
from tagc_dist.training.validation import CUTOFF, METRIC

HALF_LIVES = 2.0 ** np.arange(-8, 3)  # as shares of the log's span
USUAL_HALF_LIFE = 1 / 32
MAX_ARRIVAL_CASES = 4000


class HeldOut:
    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.data, self.seed, self.measured_users = data, settings.seed, settings.train.measured_users
        users = users_with_items(data.valid)
        users = self._sample(users[users < trimmed(data.train).shape[0]], settings.train.validation_users)
        cases = self._cases(users, (TRAIN,), data.pairs(TRAIN, CARRIED), self._firsts(VALID))
        self.half_life = (settings.model.half_life or self._best_half_life(cases)) if data.has_times else None
        self.for_validation = self._in_time(cases, TRAIN)

    def of_part(self, part: int, history: tuple[int, ...]) -> Cases:
        """All earlier parts are masked, and count for popularity."""
        earlier = tuple(range(part))
        users = self._sample(users_with_items(self.data.pairs(part)), self.measured_users)
        return self._in_time(
            self._cases(users, history, self.data.pairs(*earlier, CARRIED), self._firsts(part)), *earlier
        )

    def with_repeats(self, part: int, most_users: int | None) -> Cases | None:
        """All of the part's events with nothing masked, if some repeat an earlier one."""
        data, earlier = self.data, tuple(range(part))
        if not data.has_times or not (events := data.known(part)).among(data.pairs(*earlier)).any():
            return None
        users = self._sample(users_with_items(events.pairs), most_users)
        return self._in_time(self._cases(users, earlier, no_pairs(events.shape), events), *earlier)

    def of_new_users(self) -> Cases:
        users = self._sample(users_with_items(self.data.new_users), self.measured_users)
        return self._in_time(self._cases(users, (NEW_USERS,), self.data.new_users, self._firsts(NEW_USERS)), TRAIN)

    def recent(self, *parts: int) -> np.ndarray | None:
        """The popularity at the end of these parts, unless it is just the items' degrees."""
        if self.data.events is None:
            return None
        return Timeline(self.data.known(*parts)).recent(self.half_life or math.inf)[0]

    def _firsts(self, part: int) -> Events:
        """Its own pairs' events."""
        events = self.data.known(part)
        return events.where(events.among(self.data.pairs(part))) if events.details else events

    def _cases(self, users: np.ndarray, history: tuple[int, ...], mask: Interactions, held_out: Events) -> Cases:
        cases = Cases.of(users, self.data.known(*history), mask, held_out)
        return cases if self.data.follows_time else replace(cases, moments=None)

    def _in_time(self, cases: Cases, *parts: int) -> Cases:
        if self.data.events is None or not len(cases):
            return cases
        return cases.in_time(Timeline(self.data.known(*parts)), self.half_life or math.inf)

    def _sample(self, users: np.ndarray, most: int | None) -> np.ndarray:
        return sample_of_users(users, most or len(users), self.seed)

    def _best_half_life(self, cases: Cases) -> float:
        timeline = Timeline(self.data.known(TRAIN))
        if len(cases) < MIN_RELIABLE_USERS:
            cases = max(cases, _build_arrival_cases(timeline), key=len)
        degrees = torch.from_numpy(item_counts(trimmed(self.data.train))).float()

        def figure(share: float) -> float:
            found, timed = 0.0, cases.in_time(timeline, share * timeline.seconds)
            for _, chunk, scorer in timed.chunks(PopularityScorer(degrees, degrees), slice(None)):
                hits = find_hits(popular_lists(scorer, chunk.mask, CUTOFF).items, chunk.held_out)
                found += user_metrics(hits, lengths(chunk.held_out))[:, METRICS.index(METRIC)].sum()
            return found

        usual_first = sorted(HALF_LIVES, key=lambda share: abs(math.log(share / USUAL_HALF_LIFE)))
        return float(max(usual_first, key=figure) if len(cases) else USUAL_HALF_LIFE) * timeline.seconds


def _build_arrival_cases(timeline: Timeline) -> Cases:
    """Return a case without a history for each of the latest training pairs, at most half of them.

    Popularity needs no history, and predicts each pair from earlier ones alone. So these cases need no held-out user.
    """
    dated_indices = np.flatnonzero(timeline.times != NO_TIME)
    case_count = min(len(dated_indices) // 2, MAX_ARRIVAL_CASES)
    ascending_indices = dated_indices[timeline.times[dated_indices].argsort(kind="stable")]
    pair_indices = ascending_indices[len(ascending_indices) - case_count :]
    case_indices = np.arange(case_count)
    shape = case_count, timeline.item_count
    targets = Events.of_rows(case_indices, timeline.items[pair_indices], {TIME: timeline.times[pair_indices]}, shape)
    return Cases.of(case_indices, Events.of_pairs(no_pairs(shape)), no_pairs(shape), targets)
