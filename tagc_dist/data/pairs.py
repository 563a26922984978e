"""All the distinct pairs of a run's data, before any user or item is filtered out and before any split."""

import os
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tagc_dist.config import DataSettings
from tagc_dist.data import limits
from tagc_dist.data.columns import Request
from tagc_dist.data.dates import NO_TIME
from tagc_dist.data.events import TIME, Events
from tagc_dist.data.feedback import ValueCounts, merge_value_counts
from tagc_dist.data.formats import adjacency
from tagc_dist.data.id_formats import check_id_format
from tagc_dist.data.ids import Ids, concatenate
from tagc_dist.data.interactions import Interactions
from tagc_dist.data.reading import Log, read_files, read_log
from tagc_dist.data.seen import SeenEvents
from tagc_dist.data.sources import LOG, Files, data_files
from tagc_dist.data.suspects import suspects
from tagc_dist.data.time_filter import TimeFilter
from tagc_dist.errors import TagcError

GIVEN_PARTS = ("train", "valid", "test")
ONLY_FOR_ONE_LOG = (
    *("where", "min_rating", "since", "before", "max_interactions", "min_interactions"),
    *("valid_from", "test_from", "new_user_share"),
)


class Earlier(NamedTuple):
    """The data of the run that a warm start goes on from."""

    users: Ids
    items: Ids
    events: Events
    trained: Interactions
    seen: SeenEvents
    settings: DataSettings


@dataclass(frozen=True)
class Pairs:
    users: Ids
    items: Ids
    events: dict[str, Events]  # one LOG, or the parts that were given
    skipped: Counter[str]  # rows, by reason
    sources: list[dict[str, Any]]
    reading_warnings: list[str]
    date_order: str | None
    seen: SeenEvents
    value_counts: dict[str, ValueCounts]  # of the rating and event columns
    time_filter: TimeFilter
    invalid_time_count: int  # of rows

    @property
    def parts(self) -> dict[str, Interactions]:
        return {name: events.pairs for name, events in self.events.items()}

    @cached_property
    def everything(self) -> Interactions:
        return reduce(add, self.parts.values())

    def span(self) -> tuple[int, int] | None:
        """The first and the last time."""
        times = [events.columns[TIME] for events in self.events.values() if TIME in events.columns]
        if (last := max((int(one.max(initial=NO_TIME)) for one in times), default=NO_TIME)) == NO_TIME:
            return None
        return min(int(one.min(initial=last, where=one != NO_TIME)) for one in times), last

    def warnings(self) -> list[str]:
        found = self.reading_warnings + suspects(self.users, self.items, self.everything)
        if shared := sum(part.nnz for part in self.parts.values()) - self.everything.nnz:
            found.append(
                f"{shared:,} pairs stand in more than one part. A held-out one is never offered, and is a miss."
            )
        first_times = (events.first_times() for events in self.events.values())
        if count := sum(np.count_nonzero(times == NO_TIME) for times in first_times if times is not None):
            found.append(f"{count:,} pairs have a row without a time, and count as older than all others.")
        return found


def read_pairs(data: Any, settings: DataSettings, files: Files | None = None, earlier: Earlier | None = None) -> Pairs:
    """`files` are those of a path, if they are known already. The `earlier` users and items keep their numbers."""
    stored = earlier.events if earlier else None
    if not isinstance(data, str | os.PathLike):
        return _numbered({LOG: read_log(data, Request(settings), stored)}, settings, earlier)
    files = files or data_files(os.fspath(data), settings.files)
    if LOG in files:
        return _numbered({LOG: read_files(files[LOG], Request(settings), stored)}, settings, earlier)
    changed = [key for key in ONLY_FOR_ONE_LOG if getattr(settings, key) != getattr(DataSettings(), key)]
    if keys := [f"data.{key}" for key in changed + ["split"] * settings.needs_times * bool(settings.split)]:
        raise TagcError(f"{data} holds given parts, which are used as they are. Only a single log takes {keys[0]}.")
    logs = {}
    for part in (part for part in GIVEN_PARTS if part in files):
        logs[part] = read_files(files[part], Request(settings), stored)
        is_adjacency = any(source["format"].startswith(adjacency.KIND) for source in logs[part].sources[:1])
        if is_adjacency:  # held-out lists may all have one length
            settings = settings.model_copy(update={"format": "adjacency"})
        if len(logs["train"]) and TIME not in logs["train"].details:
            settings = settings.model_copy(update={"time": False})
        elif logs[part].date_order:
            settings = settings.model_copy(update={"date_order": logs[part].date_order})
    return _numbered(logs, settings, earlier)


def _numbered(logs: dict[str, Log], settings: DataSettings, earlier: Earlier | None) -> Pairs:
    """It empties `logs`, which are several times the size of their pairs."""
    (users, items), parts = (earlier.users, earlier.items) if earlier else (Ids(), Ids()), {}
    skipped, sources, warnings = Counter[str](), list[dict[str, Any]](), list[str]()
    date_order = next(iter(logs.values())).date_order
    time_filter = logs[LOG].time_filter if LOG in logs else TimeFilter()
    seen = SeenEvents.merge([log.seen for log in logs.values()])
    value_counts = merge_value_counts(log.value_counts for log in logs.values())
    invalid_time_count = sum(log.invalid_time_count for log in logs.values())
    for name in list(logs):
        log = logs.pop(name)
        if earlier and settings.check_ids:
            warnings += check_id_format(concatenate([log.users.values, log.seen.users.values]), earlier.users, "user")
            warnings += check_id_format(concatenate([log.items.values, log.seen.items.values]), earlier.items, "item")
        users, items = users.extended(log.users.values), items.extended(log.items.values)
        for side, ids in {"user": users, "item": items}.items():
            limits.check_count(len(ids), limits.MOST_NODES[side], f"{side}s", "The log")
        skipped, sources, warnings = skipped + log.skipped, sources + log.sources, warnings + log.warnings
        rows, details = (log.users.numbers(users), log.items.numbers(items)), log.details
        del log
        parts[name] = Events.of_rows(*rows, details, (len(users), len(items)))
        skipped += Counter(repeat=len(rows[0]) - parts[name].pairs.nnz)
    pa.default_memory_pool().release_unused()
    parts = {name: part.widened((len(users), len(items))) for name, part in parts.items()}
    return Pairs(
        users, items, parts, skipped, sources, warnings, date_order, seen, value_counts, time_filter, invalid_time_count
    )
