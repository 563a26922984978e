"""The data of one run: ids, and the train, valid and test parts."""

import hashlib
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from tagc_dist.data.events import PART, TIME, Events
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.ids import Ids
from tagc_dist.data.interactions import Interactions, no_pairs
from tagc_dist.data.seen import SeenEvents

PARTS = ("train", "valid", "test", "new_users")
TRAIN, VALID, TEST, NEW_USERS, CARRIED = EVERY_PART = range(5)


@dataclass(frozen=True)
class Dataset:
    """Users and items of `train` have the first numbers, then those new in `valid`, and so on.

    What a model trains on is therefore numbered the same whatever the later parts hold.
    """

    users: Ids
    items: Ids
    train: Interactions
    valid: Interactions
    test: Interactions
    new_users: Interactions  # all the pairs of the users who are held out altogether
    carried: Interactions  # in no part: what data.sparsity dropped, or a warm start's parent had held out
    disliked: Interactions  # the train part's negative labels
    events: Events | None  # if they have details. A pair's repeats may be in later parts than the pair.
    split: str  # `given`, or a value of data.split
    split_in_words: str
    skipped: dict[str, int]
    date_order: str | None
    follows_time: bool  # whether held-out pairs are to be found at their time
    seen: SeenEvents  # they do not train, and are never recommended
    is_unchanged: bool  # whether a warm start neither adds an event nor drops a stored one

    @property
    def parts_were_given(self) -> bool:
        return self.split == "given"

    @property
    def has_times(self) -> bool:
        return self.events is not None and TIME in self.events.columns

    def pairs(self, *parts: int) -> Interactions:
        found = self.train, self.valid, self.test, self.new_users, self.carried
        return reduce(add, [found[part] for part in parts if found[part].nnz] or [found[parts[0]]])

    def everything(self) -> Interactions:
        return self.pairs(*EVERY_PART)

    def known(self, *parts: int) -> Events:
        if self.events is None:
            return Events.of_pairs(self.pairs(*parts))
        return self.events.labelled(None).where(np.isin(self.events.columns[PART], parts))

    def without_test(self) -> "Dataset":
        nothing = no_pairs(self.train.shape)
        events = self.events and self.events.where(self.events.columns[PART] < TEST)
        return replace(self, test=nothing, new_users=nothing, events=events, seen=SeenEvents())

    def fingerprint(self, include_seen: bool = True) -> str:
        """The records of format 1 have a fingerprint without the `seen` events."""
        digest = hashlib.sha256()
        has_seen = include_seen and len(self.seen) > 0
        vocabularies = [self.users, self.items]
        if has_seen:
            vocabularies += [self.seen.users, self.seen.items]
            for column in (self.seen.events.offsets, self.seen.events.items, *self.seen.events.columns.values()):
                digest.update(np.ascontiguousarray(column).data)
        for ids in vocabularies:
            _, offsets, text = ids.values.cast(TEXT).buffers()
            ends = np.frombuffer(offsets, np.int64, len(ids) + 1)
            digest.update(ends.tobytes() + text[: ends[-1]].to_pybytes())
        for part in (getattr(self, name) for name in (*PARTS, "disliked")):
            digest.update(part.indptr.astype(np.int64).data)
            digest.update(np.ascontiguousarray(part.indices, np.int32).data)
        for column in self.events.columns.values() if self.events else ():
            digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()

    def summary(self) -> dict[str, Any]:
        sizes = {part: getattr(self, part).nnz for part in PARTS}
        split = {"split": self.split, "split_in_words": self.split_in_words}
        return {"users": len(self.users), "items": len(self.items), **sizes, **split, "skipped": self.skipped}

    def description(self) -> str:
        sizes = ", ".join(f"{getattr(self, part).nnz:,} {part}" for part in PARTS if getattr(self, part).nnz)
        skipped = "".join(f"; skipped {count:,} rows ({reason})" for reason, count in self.skipped.items())
        counts = f"{len(self.users):,} users and {len(self.items):,} items, with {sizes} interactions"
        return f"{counts}{skipped}. The split is {self.split_in_words}"
