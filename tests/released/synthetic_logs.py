"""Seeded interaction logs for the fixtures.

Each `NAME-next` file holds later rows, with new users and items. Each `NAME-history` file holds its positive rows.
"""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ORDERS = "logs/orders.csv"
RATINGS = "logs/ratings.parquet"
EVENTS = "logs/events.csv"

USER_COUNT = 160
ITEM_COUNT = 48
CLUSTER_COUNT = 4
START_TIME = datetime(2011, 1, 1)


def sample_baskets(rng, user, item_count, basket_count, day_range):
    """Yield `(user, item, timestamp)`. 80% of the items are from the user's cluster, and low indices are popular."""
    for seconds in np.sort(rng.integers(*(day * 86_400 for day in day_range), basket_count)):
        for _ in range(rng.integers(1, 4)):
            cluster = user % CLUSTER_COUNT if rng.random() < 0.8 else rng.integers(CLUSTER_COUNT)
            index_in_cluster = int(rng.random() ** 1.5 * item_count / CLUSTER_COUNT)
            yield user, index_in_cluster * CLUSTER_COUNT + cluster, START_TIME + timedelta(seconds=int(seconds))


def generate_interactions(rng):
    return [
        interaction
        for user in range(USER_COUNT)
        for interaction in sample_baskets(rng, user, ITEM_COUNT, rng.integers(1, 8), (0, 330))
    ]


def generate_next_interactions(rng):
    return [
        interaction
        for user in range(USER_COUNT - 40, USER_COUNT + 10)
        for interaction in sample_baskets(rng, user, ITEM_COUNT + CLUSTER_COUNT, 2, (330, 340))
    ]


def format_order(rng, user, item, timestamp):
    """The layout of Online Retail, with a few returns and a few rows that have no user."""
    return {
        "CustomerID": "" if rng.random() < 0.01 else 12347 + user,
        "StockCode": f"{85000 + item}A",
        "Description": f"Mug {item}",
        "Quantity": -1 if rng.random() < 0.02 else 1,
        "InvoiceDate": timestamp,
    }


def format_rating(rng, user, item, timestamp):
    """Integer ids, which Parquet keeps as integers, and no timestamps."""
    return {"user": user, "item": 100 + item, "rating": rng.choice([1, 2, 3, 4, 5], p=[0.05, 0.05, 0.1, 0.4, 0.4])}


def format_event(rng, user, item, timestamp):
    """Text ids, event types and Unix timestamps."""
    return {
        "user": f"u{user}",
        "item": f"i{item}",
        "event": rng.choice(["view", "purchase", "remove"], p=[0.5, 0.45, 0.05]),
        "timestamp": int((timestamp - datetime(1970, 1, 1)).total_seconds()),
    }


def write_rows(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
        return
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def get_next_log(log):
    return log.replace(".", "-next.")


def get_history_log(log):
    return log.replace(".", "-history.")


def is_positive(row):
    return row.get("Quantity", 1) > 0 and row.get("rating", 5) >= 4 and row.get("event") != "remove"


def write_logs():
    Path(ORDERS).parent.mkdir()
    rng = np.random.default_rng(0)
    for log, format_row in {ORDERS: format_order, RATINGS: format_rating, EVENTS: format_event}.items():
        rows = [format_row(rng, *interaction) for interaction in generate_interactions(rng)]
        next_rows = [format_row(rng, *interaction) for interaction in generate_next_interactions(rng)]
        write_rows(Path(log), rows)
        write_rows(Path(get_next_log(log)), next_rows)
        write_rows(Path(get_history_log(log)), list(filter(is_positive, next_rows)))
