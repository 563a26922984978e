"""What users did. Unlike `Interactions`, it keeps when and how, and so a pair may occur several times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from tagc_dist.data.dates import NO_TIME
from tagc_dist.data.interactions import Interactions, from_pairs, of_rows, offsets_after

TIME, WEIGHT, MASKS = DETAILS = "time", "weight", "masks"  # MASKS says whether the item is then no longer offered
LIKED = "liked"  # false for a negative label. Those are taken out once the data is split.
PART = "part"  # of a run's data. It is no detail: of two events that differ only in it, the earlier part's is kept.
LACKING: dict[str, np.generic] = {
    TIME: np.int64(NO_TIME),
    WEIGHT: np.float32(1),
    MASKS: np.True_,
    LIKED: np.True_,
    PART: np.int8(0),
}
FEWEST_ROWS_FOR_SCIPY = 4096  # it sorts many rows faster, but is slow to start


@dataclass(frozen=True, eq=False)
class Events:
    """Ordered by user, item and time. Without details there is one event a pair."""

    offsets: np.ndarray  # (users + 1,) where each user's events start
    items: np.ndarray
    item_count: int
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of_pairs(cls, pairs: Interactions) -> "Events":
        events = cls(pairs.indptr, pairs.indices, pairs.shape[1])
        vars(events)["pairs"] = pairs
        return events

    @classmethod
    def of_rows(
        cls, users: np.ndarray, items: np.ndarray, columns: Mapping[str, np.ndarray], shape: tuple[int, int]
    ) -> "Events":
        """In any order. Rows that are alike in every detail count once."""
        if not columns and len(users) > FEWEST_ROWS_FOR_SCIPY:
            return cls.of_pairs(from_pairs(users, items, shape))
        keys, order = _sorted_keys(users, items, shape)
        found = {name: columns[name][order] for name in LACKING if name in columns}
        del order
        if (repeats := np.flatnonzero(keys[1:] == keys[:-1]) + 1).size:
            if found.keys() - {PART} != {TIME} or (found[TIME][repeats] <= found[TIME][repeats - 1]).any():
                _order_repeats(keys, found, repeats)
            for name in found.keys() - {PART}:
                repeats = repeats[found[name][repeats] == found[name][repeats - 1]]
            keys, found = np.delete(keys, repeats), {name: np.delete(one, repeats) for name, one in found.items()}
        offsets = keys.searchsorted(np.arange(shape[0] + 1) * shape[1]).astype(np.int32)
        return cls(offsets, (keys % max(shape[1], 1)).astype(np.int32), shape[1], found)

    @classmethod
    def joined(cls, several: Sequence["Events"]) -> "Events":
        names = {name for events in several for name in events.columns}
        columns = {name: np.concatenate([events.column(name) for events in several]) for name in names}
        rows = (np.concatenate([getattr(events, side) for events in several]) for side in ("users", "items"))
        shape = max(events.shape[0] for events in several), max(events.item_count for events in several)
        return cls.of_rows(next(rows), next(rows), columns, shape)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.offsets) - 1, self.item_count

    @property
    def users(self) -> np.ndarray:
        return np.repeat(np.arange(self.shape[0], dtype=np.int32), np.diff(self.offsets))

    @property
    def details(self) -> dict[str, np.ndarray]:
        return {name: self.columns[name] for name in (*DETAILS, LIKED) if name in self.columns}

    def column(self, name: str) -> np.ndarray:
        return self.columns[name] if name in self.columns else np.broadcast_to(LACKING[name], len(self))

    def labelled(self, parts: np.ndarray | int | None) -> "Events":
        """With this PART column, or without one."""
        label = {} if parts is None else {PART: np.broadcast_to(np.asarray(parts, np.int8), len(self))}
        return replace(self, columns=self.details | label)

    def where(self, keep: np.ndarray) -> "Events":
        return self if keep.all() else self._at(keep, offsets_after(self.offsets, keep))

    def of_users(self, users: np.ndarray) -> "Events":
        """A row for each, which is empty for the number −1."""
        starts = self.offsets[users.clip(min=0)]
        counts = self.offsets[users + 1] - starts
        offsets = np.concatenate([[0], counts.cumsum()])
        return self._at(np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], counts), offsets.astype(np.int32))

    def of_first_items(self, count: int) -> "Events":
        return self if count == self.item_count else replace(self.where(self.items < count), item_count=count)

    def trimmed(self) -> "Events":
        """Without the users and items after the last ones that have an event."""
        users = self.offsets.searchsorted(len(self))
        return replace(self, offsets=self.offsets[: users + 1], item_count=int(self.items.max()) + 1)

    def widened(self, shape: tuple[int, int]) -> "Events":
        if shape == self.shape:
            return self
        return replace(self, offsets=np.pad(self.offsets, (0, shape[0] - self.shape[0]), "edge"), item_count=shape[1])

    def among(self, pairs: csr_array) -> np.ndarray:
        """That matrix's entry for each event."""
        items = np.require(self.items, requirements="O")  # SciPy cannot index with a mapped array
        return pairs[self.users, items] if len(self) else np.zeros(0, pairs.dtype)

    @cached_property
    def pairs(self) -> Interactions:
        if not self.details:
            return of_rows(self.offsets, self.items, self.shape)
        return of_rows(offsets_after(self.offsets, self.is_first), self.items[self.is_first], self.shape)

    @cached_property
    def is_first(self) -> np.ndarray:
        """Of its pair."""
        flags = np.ones(len(self) + 1, bool)
        flags[1:-1] = self.items[1:] != self.items[:-1]
        flags[self.offsets] = True
        return flags[:-1]

    def by_pair(self, how: np.ufunc, values: np.ndarray) -> np.ndarray:
        """One value for each of `pairs`, from one for each event."""
        return values if self.is_first.all() else how.reduceat(values, np.flatnonzero(self.is_first))

    def first_times(self) -> np.ndarray | None:
        return self.columns[TIME][self.is_first] if TIME in self.columns else None

    def mask(self) -> Interactions:
        """The pairs that are not offered again."""
        return self.where(self.columns[MASKS]).pairs if MASKS in self.columns else self.pairs

    def heaviest(self) -> csr_array:
        """The pairs, with the weight of each one's heaviest event as a share of the heaviest of all."""
        if WEIGHT not in self.columns:
            return self.pairs
        weights = self.by_pair(np.maximum, self.columns[WEIGHT])
        return csr_array((weights / weights.max(), self.pairs.indices, self.pairs.indptr), shape=self.shape)

    def weights(self, recency: float) -> csr_array:
        """The pairs, with what each weighs in a history. A user's squared weights have the mean 1.

        An event has its kind's weight, times k^−recency in the user's k-th latest basket. A pair's add up as squares.
        """
        if not self.details:
            return self.pairs
        users, squares = self.users, self.column(WEIGHT).astype(float) ** 2
        if recency and TIME in self.columns:
            squares *= self._baskets_from_the_end(users) ** (-2.0 * recency)
        pairs = self.pairs
        means = np.bincount(users, squares, self.shape[0]) / np.diff(pairs.indptr).clip(min=1)
        weights = np.sqrt(self.by_pair(np.add, squares / means[users])).astype(np.float32)
        return csr_array((weights, pairs.indices, pairs.indptr), shape=self.shape)

    def ages(self) -> np.ndarray:
        """For each of `pairs`, k if its latest event is of the user's k-th latest basket."""
        return self.by_pair(np.minimum, self._baskets_from_the_end(self.users)).astype(np.float32)

    def _baskets_from_the_end(self, users: np.ndarray) -> np.ndarray:
        order = np.lexsort((self.columns[TIME], users))
        times, places = self.columns[TIME][order], np.empty(len(self))
        baskets = np.cumsum(times != np.roll(times, 1))
        places[order] = baskets[self.offsets[users + 1] - 1] - baskets + 1
        return places

    def _at(self, places: np.ndarray, offsets: np.ndarray) -> "Events":
        columns = {name: values[places] for name, values in self.columns.items()}
        return Events(offsets, self.items[places], self.item_count, columns)


def _sorted_keys(users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """A number for each row's pair, ascending, and the rows in that order."""
    keys, place_bits = users.astype(np.int64), len(users).bit_length()
    keys *= shape[1]
    keys += items
    if (shape[0] * shape[1]).bit_length() + place_bits >= 64:
        order = keys.argsort(kind="stable")
        return keys[order], order
    keys <<= place_bits  # sorting is several times faster than argsort
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    order = keys & (2**place_bits - 1)
    keys >>= place_bits
    return keys, order


def _order_repeats(keys: np.ndarray, columns: dict[str, np.ndarray], repeats: np.ndarray) -> None:
    """Sort each pair's rows by their columns, in place."""
    is_shared = np.zeros(len(keys), bool)
    is_shared[repeats] = is_shared[repeats - 1] = True
    rows = np.flatnonzero(is_shared)
    order = rows[np.lexsort([one[rows] for one in (*reversed(columns.values()), keys)])]
    for values in columns.values():
        values[rows] = values[order]
