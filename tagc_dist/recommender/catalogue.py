"""Which items may be offered, and what they are called."""

import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tagc_dist.config import DataSettings
from tagc_dist.config.values import seconds_of
from tagc_dist.data.dates import SECOND
from tagc_dist.data.events import TIME, Events
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.id_values import is_missing_value, to_id_array
from tagc_dist.data.ids import UNKNOWN, Ids
from tagc_dist.data.listings import read_titles
from tagc_dist.data.output_csv import TITLE, unescape_unknown_ids
from tagc_dist.data.plausibility import TimedRows, find_plausible_range
from tagc_dist.data.timeline import latest_by_item
from tagc_dist.errors import TagcError


class Catalogue:
    def __init__(self, items: Ids, count: int, events: Events, settings: DataSettings) -> None:
        """The model trained on the first `count` of the items."""
        self.items, self.count, self.events, self.settings = items, count, events, settings

    def find_inactive_items(self, active_within: Any) -> np.ndarray | None:
        """Return the mask of the items without an event in the span `active_within`, or None without a span."""
        if active_within is None:
            return None
        return self._idle_seconds > _seconds(active_within)

    def numbers(self, ids: pa.Array) -> np.ndarray:
        """Of items that must all have been trained on."""
        numbers = self.items.numbers(ids)
        if (lacking := (numbers == UNKNOWN) | (numbers >= self.count)).any():
            raise TagcError(f"The model did not train on the item {ids[int(lacking.argmax())].as_py()!r}.")
        return numbers

    def titles(self, source: Any) -> pa.Array:
        """Of each item, or null, from `{item: title}`, a table or a file."""
        if isinstance(source, Mapping):
            texts = [None if is_missing_value(title) else str(title) for title in source.values()]
            item_ids = to_id_array(list(source), "The keys of titles")
            source = pa.table({"item": item_ids, TITLE: pa.array(texts, TEXT)})
        ids, titles = read_titles(source, self.settings)
        if isinstance(source, str | os.PathLike):
            ids = unescape_unknown_ids(ids, self.items)
        if (unknown := (places := Ids(ids).numbers(self.items.values)) == UNKNOWN).all():
            raise TagcError("The titles name none of the model's items. They need the columns `item` and `title`.")
        return titles.take(pa.array(places, mask=unknown))

    def labels(self, titles: Any) -> Callable[[Any], str]:
        """From an item's id to it and its title, for a few items."""
        found = pa.nulls(len(self.items)) if titles is None else self.titles(titles)
        return lambda item: (
            f"{item} {found[self.items.numbers(pa.array([item], self.items.values.type))[0]].as_py() or ''}".rstrip()
        )

    @cached_property
    def _idle_seconds(self) -> np.ndarray:
        if TIME not in self.events.columns:
            raise TagcError("Leaving out items without recent activity needs a model whose log had times.")
        latest = latest_by_item(self.events).astype(float)
        end = latest.max()
        if self.settings.check_times:
            timestamps = self.events.columns[TIME]
            end = find_plausible_range([TimedRows(timestamps, self.events.users)]).find_latest(timestamps)
        return (end - latest[: self.count]) / SECOND


def _seconds(duration: Any) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    if not isinstance(duration, str) or isinstance(seconds := seconds_of(duration.strip()), str):
        raise TagcError(f"The span of recent activity must have a unit, as 30d or 12h have, but it is {duration!r}.")
    return seconds
