"""The events that a warm start takes over, after the new run's filters on ids and timestamps."""

import logging
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tagc_dist.config import DataSettings, Filter
from tagc_dist.data.cleaning import evaluate_filter, get_missing_ids
from tagc_dist.data.columns import FILTER, SIDES, USUAL_NAMES, named
from tagc_dist.data.dates import NO_TIME
from tagc_dist.data.events import TIME, Events
from tagc_dist.data.formats.rows import TEXT, Rows
from tagc_dist.data.ids import UNKNOWN, Ids
from tagc_dist.data.pairs import Earlier, Pairs
from tagc_dist.data.seen import SeenEvents
from tagc_dist.data.sieve import Sieve
from tagc_dist.data.time_filter import TimeFilter
from tagc_dist.data.times import in_words, moment
from tagc_dist.errors import TagcError

logger = logging.getLogger(__name__)


class StoredEvents(NamedTuple):
    events: Events  # by the earlier model's vocabularies
    seen: SeenEvents
    skipped: Counter[str]  # of `events`, by reason


def filter_stored_events(earlier: Earlier, pairs: Pairs, settings: DataSettings) -> StoredEvents:
    """Apply data.missing_values, the filters of data.where on ids, and the time window to the stored events.

    Raises:
        TagcError: If the new rows move data.since so far that more than data.max_expired_share of the events expire.
    """
    id_filters = _find_id_filters(pairs, settings, earlier.settings)
    _warn_of_unapplied_settings(earlier.settings, settings, id_filters)

    def apply_filters(users: Ids, items: Ids, events: Events) -> tuple[Events, Counter[str]]:
        is_excluded_user = _find_excluded_ids(users, "user", id_filters, settings)
        is_excluded_item = _find_excluded_ids(items, "item", id_filters, settings)
        included = events.where(~(is_excluded_user[events.users] | is_excluded_item[events.items]))
        in_window = _apply_time_filter(included, pairs.time_filter)
        skipped = {
            "stored, with an excluded id": len(events) - len(included),
            "stored, outside data.since and data.before": len(included) - len(in_window),
        }
        return in_window, Counter(skipped)

    _check_expiry(earlier.events, pairs.time_filter, settings)
    events, skipped = apply_filters(earlier.users, earlier.items, earlier.events.labelled(None))
    seen = earlier.seen
    seen_events, _ = apply_filters(seen.users, seen.items, seen.events)
    if seen_events is not seen.events:
        seen = SeenEvents.from_events(seen.users, seen.items, seen_events)
    return StoredEvents(events, seen, skipped)


def _find_id_filters(pairs: Pairs, settings: DataSettings, earlier: DataSettings) -> dict[str, str]:
    """Return the side, `user` or `item`, of each filter in data.where that tests an id column."""
    sides_by_filter = {}
    for text in settings.where:
        for side in SIDES:
            if pairs.sources:
                column_names = [source["columns"] for source in pairs.sources]
                is_id_column = any(names.get(FILTER + text) == names[side] for names in column_names)
            else:
                is_id_column = text not in earlier.where and _names_id_column(
                    Filter.parsed(text).column, side, settings
                )
            if is_id_column:
                sides_by_filter[text] = side
    return sides_by_filter


def _names_id_column(column_name: str, side: str, settings: DataSettings) -> bool:
    """Whether a column of this name would be the id column of `side` whatever other columns a file had."""
    choice = getattr(settings, side)
    if choice is None:
        return any(named([column_name], side, name) for name in USUAL_NAMES[side][0].split())
    return isinstance(choice, str) and bool(named([column_name], side, choice))


def _find_excluded_ids(ids: Ids, side: str, id_filters: dict[str, str], settings: DataSettings) -> np.ndarray:
    is_excluded = np.zeros(len(ids), bool)
    missing_indices = ids.numbers(pa.array(get_missing_ids(settings, side), TEXT))
    is_excluded[missing_indices[missing_indices != UNKNOWN]] = True
    for text, filter_side in id_filters.items():
        if filter_side == side and len(ids):
            role = FILTER + text
            columns = {role: pa.chunked_array([ids.values])}
            sieve = Sieve(Rows(f"The stored {side}s", "table", {role: side}, columns, len(ids)))
            is_excluded |= ~evaluate_filter(sieve, role, Filter.parsed(text), settings.decimal)
    return is_excluded


def _apply_time_filter(events: Events, time_filter: TimeFilter) -> Events:
    if TIME not in events.columns:
        return events
    timestamps = time_filter.clear_implausible(events.columns[TIME])
    if (timestamps != events.columns[TIME]).any():
        events = replace(events, columns={**events.columns, TIME: timestamps})
    return events.where(~time_filter.is_outside_window(timestamps))


def _check_expiry(events: Events, time_filter: TimeFilter, settings: DataSettings) -> None:
    """Only the events that expire because the log's end has moved count. The user asked for the window itself."""
    if not settings.since or TIME not in events.columns:
        return
    timestamps = time_filter.clear_implausible(events.columns[TIME])
    timestamps = timestamps[(timestamps != NO_TIME) & (timestamps < time_filter.before)]
    if not len(timestamps):
        return
    stored_end = int(timestamps.max())
    in_window = np.count_nonzero(timestamps >= moment(settings.since, stored_end))
    expired = in_window - np.count_nonzero(timestamps >= time_filter.since)
    if expired > settings.max_expired_share * in_window:
        raise TagcError(
            f"With the new data, data.since={settings.since} starts at {in_words(time_filter.since)}. That would drop "
            f"{expired:,} of the {in_window:,} stored events in the window, which end at {in_words(stored_end)}. "
            "Check the new data's dates. If they are right, set data.max_expired_share=1."
        )


def _warn_of_unapplied_settings(earlier: DataSettings, settings: DataSettings, id_filters: dict[str, str]) -> None:
    added = [f"data.where={text!r}" for text in settings.where if text not in earlier.where and text not in id_filters]
    for key in ("min_rating", "positive_rating"):
        if getattr(settings, key) != getattr(earlier, key):
            added.append(f"data.{key}")
    for setting in added:
        logger.warning(
            "%s applies to the new rows only, because the stored events lack that column. To apply it to all rows, "
            "train without --from.",
            setting,
        )
