"""Splits that respect time. A pair goes by when it first occurred, so that none is in two parts."""

import numpy as np

from tagc_dist.config import DataSettings
from tagc_dist.data.dataset import TEST, TRAIN, VALID
from tagc_dist.data.dates import NO_TIME
from tagc_dist.data.events import PART, TIME, Events
from tagc_dist.data.interactions import Interactions, lengths, user_of_each_pair
from tagc_dist.data.timeline import earliest_by_user
from tagc_dist.data.times import in_words, moment
from tagc_dist.errors import TagcError


def by_last_baskets(pairs: Interactions, times: np.ndarray, settings: DataSettings) -> np.ndarray:
    """The part of each pair. A basket is a user's pairs of one time, and their first always stays in train."""
    counts = lengths(pairs)[lengths(pairs) > 0]
    starts, parts = np.cumsum(counts) - counts, np.full(pairs.nnz, TRAIN, np.int8)
    left = np.where(times == np.repeat(np.minimum.reduceat(times, starts), counts), NO_TIME, times)
    for part, share in ((TEST, settings.test_share), (VALID, settings.valid_share)):
        if share:
            is_last = (left == np.repeat(np.maximum.reduceat(left, starts), counts)) & (left != NO_TIME)
            parts[is_last], left[is_last] = part, NO_TIME
    return parts


def has_second_baskets(pairs: Interactions, times: np.ndarray) -> bool:
    """Whether some user has pairs of two different times. A missing timestamp is not a second time."""
    is_dated = times != NO_TIME
    users = user_of_each_pair(pairs)[is_dated]
    dated_times = times[is_dated]
    return bool(((users[1:] == users[:-1]) & (dated_times[1:] != dated_times[:-1])).any())


def some_last_baskets(pairs: Interactions, times: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Whether each pair is in the last basket of a random user, of as many as give about that share of the pairs."""
    is_last = by_last_baskets(pairs, times, DataSettings(test_share=0)) == VALID
    chosen = rng.random(pairs.shape[0]) * np.count_nonzero(is_last) < share * pairs.nnz
    return is_last & chosen[user_of_each_pair(pairs)]


def repeats_by_time(events: Events, all_at_once: bool, trained_until: int) -> Events:
    """A repeat goes into the part that had begun by then: for its user, or else for all users at once."""
    if events.is_first.all():
        return events
    times, parts, users = events.columns[TIME], events.columns[PART].copy(), events.users
    may_move = ~events.is_first & (times > trained_until)
    for part in (VALID, TEST):
        starts = earliest_by_user(events.where(events.is_first & (parts == part)))
        parts[may_move & (parts < part) & (times >= (starts.min() if all_at_once else starts[users]))] = part
    return events.labelled(parts)


def by_points_in_time(times: np.ndarray, latest: int, settings: DataSettings) -> tuple[np.ndarray, str]:
    """The part of each pair, and the points in words. One that is not given leaves about its share after it."""
    parts, words, earlier = np.full(len(times), TRAIN, np.int8), list[str](), times
    points = (
        (TEST, "test", settings.test_from, settings.test_share),
        (VALID, "valid", settings.valid_from, settings.valid_share),
    )
    for part, name, given, share in points:
        if not given and not share:
            continue
        if given:
            start = moment(given, latest)
        else:
            place = max(len(earlier) - max(round(share * len(times)), 1), 0)
            start = np.partition(earlier, place)[place]
            start = earlier.min(initial=start + 1, where=earlier > start) if start == earlier.min() else start
        if not 0 < np.count_nonzero(earlier < start) < len(earlier):
            first = earlier.min(initial=latest, where=earlier != NO_TIME)
            raise TagcError(
                f"data.{name}_from={given or in_words(start)} leaves no pair on one of its sides, since those to "
                f"divide are from {in_words(first)} to {in_words(earlier.max())}. Set it, or another data.split."
            )
        parts[(times >= start) & (parts == TRAIN)], earlier = part, earlier[earlier < start]
        words.insert(0, f"{name} from {in_words(start)}")
    return parts, " and ".join(words) or "nothing held out"
