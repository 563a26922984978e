"""Whom to recommend for, and what is newly known about them, from the forms that callers give."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist import storage
from tagc_dist.config import DataSettings
from tagc_dist.data.cleaning import unnamed_kind
from tagc_dist.data.coded import Coded
from tagc_dist.data.events import TIME, Events
from tagc_dist.data.id_values import flatten_id_mapping, to_id_array
from tagc_dist.data.ids import UNKNOWN, Ids, concatenate
from tagc_dist.data.interactions import Interactions, no_pairs, without
from tagc_dist.data.listings import convert_table_ids, read_ids
from tagc_dist.data.output_csv import read_output_csv, unescape_unknown_ids
from tagc_dist.data.reading import Log, read_later_log
from tagc_dist.data.seen import SeenEvents, SeenLookup
from tagc_dist.data.timeline import END_OF_TIME
from tagc_dist.errors import NotFoundError

NOW = END_OF_TIME - 1


class FreshHistory(NamedTuple):
    users: Coded  # a row an event. Its values are every user, those without items too.
    items: Coded
    details: dict[str, np.ndarray]
    seen: SeenEvents = SeenEvents()

    def events(self, users: Ids, items: Ids) -> Events:
        """Those whose item is among `items`."""
        known = (numbers := self.items.numbers(items)) != UNKNOWN
        details = {name: values[known] for name, values in self.details.items()}
        return Events.of_rows(self.users.numbers(users)[known], numbers[known], details, (len(users), len(items)))


def fresh_history(history: Any, settings: DataSettings, with_times: bool) -> FreshHistory:
    """From `{user: [item, ...]}`, a table or a path. What has no time has only just happened."""
    if isinstance(history, Mapping):
        users, items = flatten_id_mapping(history, "history")
        kinds = {name: np.full(len(items.codes), value) for name, value in unnamed_kind(settings).items()}
        found = FreshHistory(users, items, kinds)
    else:
        log = read_request_log(history, settings, with_times)
        everyone = concatenate([log.users.values, *log.named_users]).drop_null()
        found = FreshHistory(log.users._replace(values=everyone), log.items, log.details, log.seen)
    if with_times:
        found.details.setdefault(TIME, np.full(len(found.users.codes), NOW))
    return found


def read_request_log(source: Any, settings: DataSettings, with_times: bool) -> Log:
    """Read interactions from a table or a path, which may be a CSV file that `recommend` wrote."""
    if not isinstance(source, str | os.PathLike):
        source = convert_table_ids(source, settings)
    elif storage.is_file(source):
        output_table = read_output_csv(os.fspath(source))
        if output_table is not None:
            source = output_table
    return read_later_log(source, settings, with_times)


class Audience(NamedTuple):
    """The users of one request."""

    ids: Ids
    numbers: np.ndarray  # the model's, or UNKNOWN
    stored: Events  # by those numbers
    fresh: Events | None  # by place among the `ids`
    seen: list[SeenLookup]  # the model's and the history's, if they have any event

    def count_unknown_users(self) -> int:
        """Count the users whom the model does not know and for whom the request has no history either."""
        is_unknown = self.numbers == UNKNOWN
        if self.fresh is not None:
            is_unknown &= np.diff(self.fresh.offsets) == 0
        return int(np.count_nonzero(is_unknown))

    def events(self, places: np.ndarray) -> Events:
        stored = self.stored.of_users(self.numbers[places]).labelled(None)
        if self.fresh is None:
            return stored
        return Events.joined([stored, self.fresh.of_users(places)]) if stored else self.fresh.of_users(places)

    def get_mask(self, indices: np.ndarray, events: Events, again: bool) -> Interactions:
        """Return the items not to recommend to the users at `indices`, whose `events` these are.

        With `again`, only the items that a user has seen but does not have, such as dislikes, are left in it.
        """
        if not self.seen:
            return no_pairs(events.shape) if again else events.mask()
        user_ids = self.ids.take(indices)
        seen_pairs = reduce(add, (lookup.get_pairs(user_ids) for lookup in self.seen))
        return without(seen_pairs, events.mask()) if again else seen_pairs + events.mask()


def audience(
    listed: pa.Array | None, fresh: FreshHistory | None, users: Ids, items: Ids, stored: Events, stored_seen: SeenLookup
) -> Audience:
    """Each user once, in the order in which they first appear. If none is named, it is all known users."""
    seen = [stored_seen] if stored_seen.seen else []
    if fresh is not None and fresh.seen:
        seen.append(SeenLookup(fresh.seen, items))
    if listed is None and fresh is None:
        return Audience(users, np.arange(len(users)), stored, None, seen)
    lists = [one for one in (listed, fresh and fresh.users.values) if one is not None]
    ids = Ids(pc.unique(concatenate(lists) if len(lists) > 1 else lists[0]))
    return Audience(ids, users.numbers(ids.values), stored, fresh and fresh.events(ids, items), seen)


def listed_ids(source: Any, side: str, label: str, settings: DataSettings, vocabulary: Ids) -> pa.Array:
    """Read the ids of `side` from a collection, a table or a path. `label` names the argument in errors."""
    if not is_table_or_path(source):
        return to_id_array(source, label)
    with explain_missing_file(source, label):
        ids = read_ids(source, side, settings)
    return unescape_unknown_ids(ids, vocabulary) if isinstance(source, str | os.PathLike) else ids


def is_table_or_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | pa.Table) or hasattr(source, "columns")


@contextlib.contextmanager
def explain_missing_file(source: Any, label: str) -> Iterator[None]:
    """Extend a NotFoundError for the caller who passed a single id, which is taken for a path."""
    try:
        yield
    except NotFoundError as error:
        raise NotFoundError(
            f"{error}. {label} must be a list of ids, such as [{source!r}], or a file of them."
        ) from None
