"""Real logs cut so that most users have one order, with the later events to evaluate on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from bench import Bench, Finding

import tagc_dist

EVALUATION_WINDOW = pd.Timedelta(days=60)


def read_orders(data_directory: Path, name: str) -> pd.DataFrame:
    """Return the columns `user`, `item` and `timestamp` of a raw data set. An order is a user's rows of one time."""
    (path,) = (data_directory / "raw" / name).iterdir()
    if path.suffix == ".parquet":
        events = pd.read_parquet(path)
        return events.assign(timestamp=pd.to_datetime(events["timestamp"], unit="s"))
    lines = pd.read_csv(path).dropna(subset="CustomerID").query("Quantity > 0")
    columns = {
        "user": lines["CustomerID"].astype(int),
        "item": lines["StockCode"].astype(str),
        "timestamp": pd.to_datetime(lines["InvoiceDate"]),
    }
    return pd.DataFrame(columns)


@dataclass(frozen=True)
class Cut:
    """A training log that ends before `end`.

    Args:
        name: The directory under `raw/`.
        end: An ISO date. The evaluation window starts here.
        one_time_fraction: The probability that a user keeps only their last order. With 0, the log is not thinned.
        max_orders: The number of most recent orders that each other user keeps.
        max_order_lines: The number of random rows that each order keeps.
    """

    name: str
    end: str
    one_time_fraction: float = 0.0
    max_orders: int = 1000
    max_order_lines: int = 1000

    def build_logs(self, data_directory: Path, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the training log, and the pairs that its users first have in the evaluation window."""
        rng = np.random.default_rng(seed)
        events = read_orders(data_directory, self.name).sample(frac=1, random_state=rng)
        end = pd.Timestamp(self.end)
        train = events[events["timestamp"] < end]
        train = train[train.groupby(["user", "timestamp"]).cumcount() < self.max_order_lines]

        user_indices, users = pd.factorize(train["user"], sort=True)
        order_limits = np.where(rng.random(len(users)) < self.one_time_fraction, 1, self.max_orders)
        recency_ranks = train.groupby("user")["timestamp"].rank(method="dense", ascending=False)
        train = train[recency_ranks <= order_limits[user_indices]]

        future = events[events["timestamp"].between(end, end + EVALUATION_WINDOW) & events["user"].isin(users)]
        is_repeat = future.set_index(["user", "item"]).index.isin(train.set_index(["user", "item"]).index)
        return train, future[~is_repeat]


CUTS = {
    "online-retail, its first 6 weeks": Cut("online-retail", "2011-01-15"),
    "online-retail, 2 orders at most": Cut("online-retail", "2011-10-01", 0.8, max_orders=2),
    "online-retail, 3 orders of 2 lines at most": Cut("online-retail", "2011-10-01", 0.6, 3, max_order_lines=2),
    "online-retail, 2 orders of 1 line at most": Cut("online-retail", "2011-09-01", 0.6, 2, max_order_lines=1),
    "yelp-2019, its first 10 days": Cut("yelp-2019", "2019-01-11", 0.4),
    "yelp-2019, its first 2 months": Cut("yelp-2019", "2019-03-01", 0.65, max_orders=4),
    "yelp-2019, 2 reviews at most": Cut("yelp-2019", "2019-02-01", 0.85, max_orders=2),
}


def one_time_buyers(bench: Bench) -> Iterator[Finding]:
    """Compare the default with the popularity preset on each cut, with and without its timestamps."""
    for name, cut in CUTS.items():
        train, future = cut.build_logs(bench.data, seed=0)
        one_time_fraction = (train.groupby("user")["timestamp"].nunique() == 1).mean()
        for columns in (["user", "item", "timestamp"], ["user", "item"]):
            runs = [tagc_dist.train(train[columns], preset=preset, progress=False) for preset in ("tagc", "popularity")]
            ndcg, baseline_ndcg = (
                run.model.evaluate(future[columns], repeats="skip").metrics["ndcg@10"] for run in runs
            )
            timestamps = "with" if "timestamp" in columns else "without"
            yield Finding(
                f"{name}: {one_time_fraction:.0%} one-time, {timestamps} timestamps",
                f"{ndcg:.4f}, personalization {runs[0].metrics['training']['personalization']:g}",
                f"popularity: {baseline_ndcg:.4f}",
                f"{ndcg / baseline_ndcg:.2f}",
            )
