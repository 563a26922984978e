"""Which timestamps of a log are believed, and which rows lie in the window of data.since and data.before."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tagc_dist.config import DataSettings
from tagc_dist.config.values import seconds_of
from tagc_dist.data.cleaning import Cleaned
from tagc_dist.data.dates import DAY, NO_TIME
from tagc_dist.data.events import TIME, Events
from tagc_dist.data.plausibility import TimedRows, TimeRange, find_plausible_range, get_current_day
from tagc_dist.data.timeline import END_OF_TIME
from tagc_dist.data.times import FileTimes, in_words, moment
from tagc_dist.errors import TagcError

ALL_TIMES = TimeRange(NO_TIME + 1, END_OF_TIME)
MIN_ROWS_OF_A_BROKEN_EXPORT = 20  # fewer may be one mistyped order on a quiet day


class TimeFilter(NamedTuple):
    """The rules for the timestamps of one log. A warm start applies them to the stored events too."""

    plausible: TimeRange = ALL_TIMES
    since: int = NO_TIME
    before: int = END_OF_TIME

    def clear_implausible(self, timestamps: np.ndarray) -> np.ndarray:
        return np.where(self.plausible.contains(timestamps), timestamps, NO_TIME)

    def is_outside_window(self, timestamps: np.ndarray) -> np.ndarray:
        """False for NO_TIME."""
        return (timestamps != NO_TIME) & ((timestamps < self.since) | (timestamps >= self.before))


class FilteredTimes(NamedTuple):
    timestamps: list[np.ndarray]  # of all rows of each file
    invalid_row_count: int
    warnings: list[str]


def build_time_filter(
    new_rows: Sequence[TimedRows], stored: Events | None, settings: DataSettings, detect_outliers: bool
) -> TimeFilter:
    """Find the plausible range of the rows that train, and resolve the window in it.

    Args:
        new_rows: The rows of each file that are left after cleaning.
        stored: For a warm start, the events that the rows are added to.
        settings: Its `check_times`, `since` and `before` apply.
        detect_outliers: See `find_plausible_range`.
    """
    tables = list(new_rows)
    if stored is not None and TIME in stored.columns:
        tables.append(TimedRows(stored.columns[TIME], stored.users))
    plausible = find_plausible_range(tables, detect_outliers) if settings.check_times else ALL_TIMES

    def resolve_bound(setting: str, time_range: TimeRange) -> int:
        latest = max((time_range.find_latest(table.timestamps) for table in tables), default=time_range.first)
        return moment(setting, latest)

    time_filter = TimeFilter(plausible)
    kept_range = plausible
    if settings.before:
        time_filter = time_filter._replace(before=resolve_bound(settings.before, plausible))
        if seconds_of(settings.before) == settings.before:  # two spans count back from the same row
            kept_range = plausible._replace(last=min(plausible.last, time_filter.before - 1))
    if settings.since:
        time_filter = time_filter._replace(since=resolve_bound(settings.since, kept_range))
    if stored is not None and _follow_a_closure(new_rows, plausible):
        last_day_end = (get_current_day() + 1) * DAY - 1
        time_filter = time_filter._replace(plausible=plausible._replace(last=max(plausible.last, last_day_end)))
    return time_filter


def _follow_a_closure(new_rows: Sequence[TimedRows], plausible: TimeRange) -> bool:
    """Whether all new rows lie after the plausible range, as a small shop's first orders after a holiday do.

    They keep their timestamps, so that they move the log's end once later rows confirm them.
    """
    return not any(plausible.contains(table.timestamps).any() for table in new_rows) and any(
        (table.timestamps > plausible.last).any() for table in new_rows
    )


def apply_time_filter(
    time_filter: TimeFilter, files: Sequence[Cleaned], file_times: Sequence[FileTimes], settings: DataSettings
) -> FilteredTimes:
    """Clear the implausible timestamps, and drop the rows outside the window from each file's sieve."""
    all_timestamps = []
    invalid_row_count = 0
    first_invalid = ""
    row_count = sum(np.count_nonzero(file.sieve.kept) for file in files)
    for file, times in zip(files, file_times, strict=True):
        sieve = file.sieve
        timestamps = time_filter.clear_implausible(times.timestamps)
        is_invalid = (times.is_invalid | (timestamps != times.timestamps)) & sieve.kept
        if is_invalid.any() and not first_invalid:
            row = int(is_invalid.argmax())
            value = "no valid date" if times.is_invalid[row] else in_words(times.timestamps[row])
            first_invalid = str(sieve.rows.problem(row, value))
        invalid_row_count += int(np.count_nonzero(is_invalid))
        if settings.since or settings.before:
            has_time = timestamps != NO_TIME
            # A dislike without a time still counts as seen, unless it may be later than data.before.
            sieve.drop("no time", ~has_time if settings.before else ~has_time & sieve.kept)
            sieve.drop("earlier than data.since", has_time & (timestamps < time_filter.since))
            sieve.drop("not earlier than data.before", timestamps >= time_filter.before)
        all_timestamps.append(timestamps)

    if invalid_row_count == row_count >= MIN_ROWS_OF_A_BROKEN_EXPORT and (settings.since or settings.before):
        raise TagcError(
            f"All {row_count:,} rows have an invalid or implausible timestamp, so the time window would drop "
            f"them. The first is {first_invalid}. Correct the dates, or set data.check_times=false."
        )
    warnings = []
    if invalid_row_count:
        warnings.append(
            f"{invalid_row_count:,} row(s) have an invalid or implausible timestamp, and count as having no time. "
            f"The first is {first_invalid}. data.check_times=false accepts every date that can be read."
        )
    return FilteredTimes(all_timestamps, invalid_row_count, warnings)
