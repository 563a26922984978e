"""A made-up log with times."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.synthetic import planted_tastes


def planted_shop(users=600, items=400, days=120, seed=0):
    """`planted_tastes` as a shop's orders, with titles. Items have their weeks, and some are bought again."""
    log, rng = planted_tastes(users, items, seed=seed), np.random.default_rng(seed)
    numbers = pc.dictionary_encode(log["item"]).combine_chunks().indices.to_numpy()
    first = rng.uniform(0, days, items)[numbers] + rng.laplace(scale=days / 20, size=len(log))
    repeated = np.flatnonzero(rng.random(len(log)) < 0.15).repeat(2)
    day = np.append(first, first[repeated] + rng.exponential(days / 4, len(repeated)))
    log = pa.concat_tables([log, log.take(repeated)])
    log = log.append_column("date", pa.array(np.datetime64("2024-01-01") + day.astype("timedelta64[D]")))
    return log.append_column("title", pc.utf8_title(log["item"])).filter((day >= 0) & (day < days))
