"""When items gained their users, and so how popular each was of late."""

import numpy as np

from tagc_dist.data.dates import NO_TIME, SECOND
from tagc_dist.data.events import TIME, WEIGHT, Events

ARRIVALS_AT_ONCE, TIMES_TO_SAMPLE = 1 << 22, 1 << 16
SPAN = (0.01, 0.999)  # as quantiles, so that a few wrong dates move neither end
END_OF_TIME = np.iinfo(np.int64).max


class Timeline:
    """A pair arrives once, with its heaviest kind of event. Repeats say less about what others will try."""

    def __init__(self, events: Events) -> None:
        weights, times = events.column(WEIGHT), events.column(TIME)
        if WEIGHT in events.columns:
            heaviest = events.by_pair(np.maximum, weights)
            times = np.where(weights == heaviest[events.is_first.cumsum() - 1], times, END_OF_TIME)
        self.times, self.item_count = events.by_pair(np.minimum, times), events.item_count
        self.weights, self.items = (pairs := events.heaviest()).data, pairs.indices
        self.after_all = int(self.times.max(initial=NO_TIME)) + 1
        sample = self.times[:: len(self.times) // TIMES_TO_SAMPLE + 1]
        dated = sample[sample != NO_TIME]
        start, self.end = map(float, np.quantile(dated, SPAN) if len(dated) else (NO_TIME, NO_TIME))
        self.seconds = max(float(self.end - start) / SECOND, 1.0)

    def recent(self, half_life: float, moments: np.ndarray | None = None) -> np.ndarray:
        """(moments, items): the arrivals before each ascending moment, or else all, halved each `half_life` seconds.

        Time stands still at the log's end.
        """
        moments = np.array([END_OF_TIME]) if moments is None else moments
        nows, counts = np.minimum(moments.astype(float), self.end), np.zeros((len(moments), self.item_count))

        def faded(ages: np.ndarray) -> np.ndarray:
            return np.exp2(ages.clip(min=0) / (-half_life * SECOND))

        for start in range(0, len(self.times), ARRIVALS_AT_ONCE):
            run = slice(start, start + ARRIVALS_AT_ONCE)
            periods = moments.searchsorted(self.times[run], side="right")
            counted = periods < len(moments)
            periods, times, items, weights = (
                one[counted] for one in (periods, self.times[run], self.items[run], self.weights[run])
            )
            np.add.at(counts.reshape(-1), periods * self.item_count + items, weights * faded(nows[periods] - times))
        for period, fading in enumerate(faded(np.diff(nows)), 1):
            counts[period] += counts[period - 1] * fading
        return counts.astype(np.float32)


def earliest_by_user(events: Events) -> np.ndarray:
    """END_OF_TIME for a user without any."""
    found, present = np.full(events.shape[0], END_OF_TIME), np.flatnonzero(np.diff(events.offsets))
    found[present] = np.minimum.reduceat(events.columns[TIME], events.offsets[present])
    return found


def latest_by_item(events: Events) -> np.ndarray:
    found = np.full(events.item_count, NO_TIME)
    np.maximum.at(found, events.items, events.columns[TIME])
    return found
