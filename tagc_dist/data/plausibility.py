"""The range of a log's plausible timestamps. Placeholders and mistyped dates lie outside it."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.dates import DAY, SECOND


def _to_day(date: str) -> int:
    return int(np.datetime64(date, "D").astype(np.int64))


# Databases write 0001-01-01, 1899-12-30, 1900-01-01 and 9999-12-31 for "no date".
MIN_VALID_DAY = _to_day("1900-01-03")
MAX_VALID_DAY = _to_day("8999-12-31")
# Unix time 0 or -1 is a placeholder too, unless the log counts from 0.
LAST_EPOCH_DAY = 1
MIN_CALENDAR_DAY = _to_day("1980-01-01")

MAX_OUTLIER_FRACTION = 0.05
MAX_OUTLIER_USERS = 3
MAX_OUTLIER_DAILY_FRACTION = 0.1
MIN_ROWS_FOR_FUTURE_CHECK = 5
MIN_ROWS_FOR_EPOCH_CHECK = 20
MIN_GAP_DAYS_AT_END = 4
MIN_GAP_DAYS_AT_START = 180  # logs often begin sparsely, and an early outlier does not move the log's end
MIN_GAP_RATIO = 4
# A wrong year leaves a gap of about this length or more. It needs no MIN_GAP_RATIO, and may affect more users.
WRONG_YEAR_GAP_DAYS = 270
MAX_WRONG_YEAR_USERS = 10
MAX_WRONG_YEAR_FRACTION = 0.01
MIN_REFERENCE_USER_RATIO = 4  # in a log of a few users, a few users are its usual activity
REFERENCE_GAP_COUNT = 100


class TimedRows(NamedTuple):
    timestamps: np.ndarray
    user_indices: np.ndarray


class TimeRange(NamedTuple):
    """Microseconds since 1970. Both ends are included."""

    first: int
    last: int

    def contains(self, timestamps: np.ndarray) -> np.ndarray:
        return (timestamps >= self.first) & (timestamps <= self.last)

    def find_latest(self, timestamps: np.ndarray) -> int:
        """Return the largest of `timestamps` in the range, or `first` if there is none."""
        return int(timestamps.max(initial=self.first, where=timestamps <= self.last))


def get_current_day() -> int:
    """Return the latest day that any time zone can have reached."""
    return int(time.time() * SECOND) // DAY + 1


def find_plausible_range(tables: Sequence[TimedRows], detect_outliers: bool = True) -> TimeRange:
    """Return the range that excludes placeholder dates and, with `detect_outliers`, isolated rows at either end.

    Args:
        tables: All rows of one log. They may hold NO_TIME.
        detect_outliers: False for a sample of a log, such as one user's history, in which long gaps are normal.
    """
    days, row_counts = _count_rows_by_day(tables)
    first_day = MIN_VALID_DAY
    last_day = MAX_VALID_DAY
    is_valid = (days >= first_day) & (days <= last_day)
    calendar_rows = row_counts[is_valid & (days >= MIN_CALENDAR_DAY)].sum()
    other_rows = row_counts[is_valid & (days < MIN_CALENDAR_DAY) & (np.abs(days) > LAST_EPOCH_DAY)].sum()
    is_calendar_log = calendar_rows > other_rows and row_counts.sum() >= MIN_ROWS_FOR_EPOCH_CHECK
    has_epoch_rows = (np.abs(days) <= LAST_EPOCH_DAY).any()
    if is_calendar_log and has_epoch_rows and not any(_has_epoch_sequence(table.timestamps) for table in tables):
        first_day = LAST_EPOCH_DAY + 1
        is_valid &= days >= first_day
    days = days[is_valid]
    row_counts = row_counts[is_valid]

    def count_users(one_day: int, other_day: int) -> int:
        period = _to_time_range(min(one_day, other_day), max(one_day, other_day))
        return sum(len(np.unique(table.user_indices[period.contains(table.timestamps)])) for table in tables)

    if detect_outliers:
        is_future = (days > get_current_day()) & (row_counts.sum() >= MIN_ROWS_FOR_FUTURE_CHECK)
        if 0 < row_counts[is_future].sum() <= MAX_OUTLIER_FRACTION * row_counts.sum():
            last_day = get_current_day()
            days = days[~is_future]
            row_counts = row_counts[~is_future]
            is_future = is_future[~is_future]
        if outlier_days := _count_trailing_outlier_days(days, row_counts, is_future, MIN_GAP_DAYS_AT_END, count_users):
            last_day = int(days[-outlier_days - 1])
        is_future = np.zeros_like(is_future)
        reversed_log = days[::-1], row_counts[::-1], is_future
        if outlier_days := _count_trailing_outlier_days(*reversed_log, MIN_GAP_DAYS_AT_START, count_users):
            first_day = int(days[outlier_days])
    return _to_time_range(first_day, last_day)


def _to_time_range(first_day: int, last_day: int) -> TimeRange:
    return TimeRange(first_day * DAY, (last_day + 1) * DAY - 1)


def _count_rows_by_day(tables: Sequence[TimedRows]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct days in ascending order, and the row count of each."""
    all_days = pa.chunked_array([table.timestamps // DAY for table in tables], pa.int64())
    value_counts = pc.value_counts(all_days)
    days = value_counts.field("values").to_numpy()
    order = days.argsort()
    return days[order], value_counts.field("counts").to_numpy()[order]


def _has_epoch_sequence(timestamps: np.ndarray) -> bool:
    """Whether most rows have various values near Unix time 0, as sequence numbers do and placeholders do not."""
    near_epoch = timestamps[_to_time_range(-LAST_EPOCH_DAY, LAST_EPOCH_DAY).contains(timestamps)]
    return 2 * len(near_epoch) > len(timestamps) and len(np.unique(near_epoch)) > 2


def _count_trailing_outlier_days(
    days: np.ndarray,
    row_counts: np.ndarray,
    is_future: np.ndarray,
    min_gap_days: int,
    count_users: Callable[[int, int], int],
) -> int:
    """Return how many of the last `days` are outliers. `days` may ascend or descend.

    Gaps above `min_gap_days` divide the days into clusters. Trailing clusters are outliers if each is in the future or
    has very little activity, and the gap before them is far longer than any gap shortly before it.
    """

    def has_little_activity(cluster: slice, reference: slice, max_users: int) -> bool:
        if row_counts[cluster].sum() <= MAX_OUTLIER_DAILY_FRACTION * np.median(row_counts[reference]):
            return True
        user_count = count_users(days[cluster][0], days[cluster][-1])
        if user_count > max_users:
            return False
        return user_count == 1 or MIN_REFERENCE_USER_RATIO * user_count <= count_users(days[0], days[reference][-1])

    gaps = np.abs(np.diff(days))
    total_rows = row_counts.sum()
    outlier_days = 0
    cluster_end = len(days)
    for gap_index in np.flatnonzero(gaps > min_gap_days)[::-1].tolist():
        cluster_start = gap_index + 1
        if 2 * row_counts[cluster_start:].sum() >= total_rows:
            break
        reference_start = max(gap_index - REFERENCE_GAP_COUNT, cluster_start // 2)
        longest_gap = gaps[reference_start:gap_index].max(initial=0)
        is_wrong_year = not is_future[cluster_start] and gaps[gap_index] > max(WRONG_YEAR_GAP_DAYS, longest_gap)
        if not is_future[cluster_start]:
            outlier_rows = row_counts[cluster_start:][~is_future[cluster_start:]].sum()
            if outlier_rows > MAX_OUTLIER_FRACTION * total_rows:
                break
            max_users = MAX_OUTLIER_USERS
            if is_wrong_year and outlier_rows <= MAX_WRONG_YEAR_FRACTION * total_rows:
                max_users = MAX_WRONG_YEAR_USERS
            reference = slice(min(reference_start, gap_index), cluster_start)
            if not has_little_activity(slice(cluster_start, cluster_end), reference, max_users):
                break
        if is_wrong_year or gaps[gap_index] > MIN_GAP_RATIO * longest_gap:
            outlier_days = len(days) - cluster_start
        cluster_end = cluster_start
    return outlier_days
