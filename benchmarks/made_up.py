"""Large made-up logs with planted tastes, as Parquet shards."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

ITEMS_A_TASTE, USERS_A_SHARD = 200, 250_000


@dataclass(frozen=True)
class MadeUp:
    """Each user has two tastes, whose first items are the more popular, and a fifth of their picks are plain hits."""

    users: int
    items: int
    history: int = 20  # the mean number of distinct items, if the picks give that many
    hub: bool = False  # every user also has item 0
    bot: int = 0  # one more user has this many items

    def folder(self, scratch: Path) -> Path:
        folder = scratch / "-".join(f"{name}={value}" for name, value in vars(self).items())
        if not folder.exists():
            unfinished = scratch / "unfinished"
            unfinished.mkdir(parents=True, exist_ok=True)
            for stale in unfinished.iterdir():
                stale.unlink()
            for first in range(0, self.users, USERS_A_SHARD):
                pq.write_table(self._shard(first), unfinished / f"{first:09}.parquet")
            if self.bot:
                bot = pa.table({"user": np.full(self.bot, self.users), "item": np.arange(self.bot)})
                pq.write_table(bot, unfinished / "bot.parquet")
            unfinished.rename(folder)
        return folder

    def csv_file(self, scratch: Path) -> Path:
        """As a shop would export it: in order of time, with text for ids, and with columns that are not needed."""
        file = (folder := self.folder(scratch)).with_name(f"{folder.name}.csv")
        if not file.exists():
            rng, pairs = np.random.default_rng(0), pq.read_table(folder)
            pairs, count = pairs.take(rng.permutation(len(pairs))), len(pairs)
            columns = {
                "Order": np.arange(count),
                "Customer ID": pc.binary_join_element_wise("C", pairs["user"].cast(pa.string()), "-"),
                "SKU": pc.binary_join_element_wise("SKU", pairs["item"].cast(pa.string()), "-"),
                "Description": pa.array(["Mug, white", "Lamp", "Tea towel with a rose"]).take(np.arange(count) % 3),
                "Quantity": rng.choice([-1, 1, 2, 6], count, p=[0.01, 0.6, 0.3, 0.09]),
                "Order Date": np.sort(rng.integers(1_670_000_000, 1_700_000_000, count)).astype("datetime64[s]"),
            }
            pyarrow.csv.write_csv(pa.table(columns), unfinished := scratch / "unfinished.csv")
            unfinished.rename(file)
        return file

    def _shard(self, first: int) -> pa.Table:
        rng, count = np.random.default_rng(first), min(USERS_A_SHARD, self.users - first)
        tastes = self.items // ITEMS_A_TASTE
        users = np.repeat(np.arange(count), 3 + rng.geometric(1 / (1.2 * self.history - 3), count))
        taste = (tastes * rng.random((count, 2)) ** 1.5).astype(int)[users, (rng.random(len(users)) < 0.3).astype(int)]
        by_taste = (ITEMS_A_TASTE * rng.random(len(users)) ** 2.5).astype(int) * tastes + taste
        hits = (self.items ** rng.random(len(users))).astype(int)
        pairs = np.sort(users * self.items + np.where(rng.random(len(users)) < 0.2, hits, by_taste))
        pairs = pairs[(np.diff(pairs, prepend=-1) > 0) & (pairs % self.items > 0)]
        hub = np.arange(count * self.hub) * self.items
        pairs = np.concatenate(
            [hub, rng.choice(pairs, min(count * self.history - len(hub), len(pairs)), replace=False)]
        )
        return pa.table({"user": first + pairs // self.items, "item": pairs % self.items})
