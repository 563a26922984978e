"""Events that do not train but still count as seen: dislikes, low ratings, returns and event types of weight 0."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tagc_dist.data.coded import Coded
from tagc_dist.data.events import MASKS, TIME, Events
from tagc_dist.data.ids import UNKNOWN, Ids
from tagc_dist.data.interactions import Interactions, from_pairs, no_pairs


@dataclass(frozen=True, eq=False)
class SeenEvents:
    """They have vocabularies of their own, because their users and items need not occur in training."""

    users: Ids = field(default_factory=Ids)
    items: Ids = field(default_factory=Ids)
    events: Events = field(default_factory=lambda: Events.of_pairs(no_pairs((0, 0))))  # with TIME, or no column

    @classmethod
    def from_rows(cls, users: Coded, items: Coded, timestamps: np.ndarray | None) -> "SeenEvents":
        """Build it from one entry for each row. Ids that no row has are left out."""
        if not len(users.codes):
            return cls()
        user_ids, item_ids = (_build_vocabulary(ids) for ids in (users, items))
        columns = {} if timestamps is None else {TIME: timestamps}
        shape = len(user_ids), len(item_ids)
        return cls(user_ids, item_ids, Events.of_rows(users.numbers(user_ids), items.numbers(item_ids), columns, shape))

    @classmethod
    def from_events(cls, users: Ids, items: Ids, events: Events) -> "SeenEvents":
        """Take those of `events` whose event type masks the item."""
        events = events.where(events.column(MASKS))
        timestamps = events.columns.get(TIME)
        return cls.from_rows(Coded(users.values, events.users), Coded(items.values, events.items), timestamps)

    @classmethod
    def merge(cls, tables: Sequence["SeenEvents"]) -> "SeenEvents":
        tables = [table for table in tables if len(table)]
        if len(tables) <= 1:
            return tables[0] if tables else cls()
        users = Coded.of_ids([Coded(table.users.values, table.events.users) for table in tables])
        items = Coded.of_ids([Coded(table.items.values, table.events.items) for table in tables])
        timestamps = None
        if any(TIME in table.events.columns for table in tables):
            timestamps = np.concatenate([table.events.column(TIME) for table in tables])
        return cls.from_rows(users, items, timestamps)

    def __len__(self) -> int:
        return len(self.events)


class SeenLookup:
    """Seen events by user id, with the item indices of a model's vocabulary."""

    def __init__(self, seen: SeenEvents, items: Ids) -> None:
        self.seen = seen
        self.item_count = len(items)
        self.item_indices = items.numbers(seen.items.values)

    def get_pairs(self, user_ids: pa.Array) -> Interactions:
        """Return one row for each of `user_ids`, which is empty for a user without a seen event."""
        events = self.seen.events.of_users(self.seen.users.numbers(user_ids))
        items = self.item_indices[events.items]
        is_known = items != UNKNOWN
        return from_pairs(events.users[is_known], items[is_known], (len(user_ids), self.item_count))


def _build_vocabulary(column: Coded) -> Ids:
    used_indices = np.flatnonzero(np.bincount(column.codes))
    return Ids().extended(column.values.take(used_indices)).searchable()
