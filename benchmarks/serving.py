"""Print the tables of docs/in-use.md as Markdown: python benchmarks/serving.py DATA_FOLDER"""

import math
import shutil
import statistics
from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import typer
from bench import Bench, Finding, command_of, seconds_of
from made_up import MadeUp
from nights import ten_nights
from one_time_buyers import one_time_buyers

import tagc_dist
from tagc_dist.recommender.saved import load_model  # here, so that no import is timed

DAYS_HELD_OUT, DAYS_OF_POPULARITY, NIGHTS, GROWTH = 30, 14, 10, 1.05
WARM_SETS = ("ml-1m", "online-retail")


def shop(bench: Bench) -> Iterator[Finding]:
    """All lists are made on the day of the cut, and are scored here, apart from the product's own evaluation."""
    file = next((bench.data / "raw" / "online-retail").iterdir())
    log = pyarrow.csv.read_csv(file).filter(pc.field("CustomerID").is_valid() & (pc.field("Quantity") > 0))
    cut, times = pc.max(log["InvoiceDate"]).as_py() - timedelta(DAYS_HELD_OUT), pc.field("InvoiceDate")
    past, future = _items_by_user(log.filter(times < cut)), _items_by_user(log.filter(times >= cut))
    wanted = {user: new for user in future.keys() & past.keys() if (new := future[user] - past[user])}

    def ndcg(lists: dict[Any, list[Any]]) -> float:
        gains = [1 / math.log2(rank + 2) for rank in range(10)]
        return statistics.mean(
            sum(gain for gain, item in zip(gains, lists[user], strict=False) if item in new) / sum(gains[: len(new)])
            for user, new in wanted.items()
        )

    def of_preset(preset: str, seed: int = 0) -> float:
        model = tagc_dist.train(log.filter(times < cut), preset=preset, seed=seed, progress=False).model
        items = np.reshape(model.recommend(list(wanted))["item"], (-1, 10)).tolist()
        return ndcg(dict(zip(wanted, items, strict=True)))

    lately = log.filter((times < cut) & (times >= cut - timedelta(DAYS_OF_POPULARITY)))
    buyers = lately.group_by("StockCode").aggregate([("CustomerID", "count_distinct")])
    popular = buyers.sort_by([("CustomerID_count_distinct", "descending"), ("StockCode", "ascending")])[0].to_pylist()
    baselines = {
        f"the last {DAYS_OF_POPULARITY} days' popularity": ndcg(
            {user: [item for item in popular if item not in past[user]] for user in wanted}
        ),
        "EASE": of_preset("ease"),
    }
    ours, work = of_preset("tagc"), f"NDCG@10 on {len(wanted):,} customers' first-time purchases"
    for name, figure in baselines.items():
        yield Finding(work, f"{ours:.4f}", f"{name}: {figure:.4f}", f"{ours / figure:.2f}")


def _items_by_user(log: pa.Table) -> dict[Any, set[Any]]:
    table = log.group_by("CustomerID").aggregate([("StockCode", "distinct")])
    return {user: set(items) for user, items in zip(*table.to_pydict().values(), strict=True)}


def latency(bench: Bench) -> Iterator[Finding]:
    for name, data in {"ml-1m": bench.split("ml-1m"), "made up": bench.log(MadeUp(100_000, 300_000, 30))}.items():
        bench.train("latency", data, "train.epochs=1", "train.refit=false", "data.test_share=0")
        loading = seconds_of(partial(load_model, bench.scratch / "latency"))
        model = tagc_dist.load(bench.scratch / "latency")
        users = model.users.values[:: len(model.users) // 300].to_pylist()
        items = model.items.values[:: len(model.items) // 20].to_pylist()
        what = f"{name}, {model.scorer.item_count:,} items of width {model.scorer.vectors_of_items(slice(1)).shape[1]}"
        first = seconds_of(partial(model.recommend, users[:1]))
        yield Finding(f"Loading: {what}", f"{loading:.2f} s", f"then the first list: {first:.2f} s")
        requests = {
            "A known user": [{"users": [one]} for one in users],
            "A new one": [{"history": {"new": items}}] * 300,
        }
        for work, asked in requests.items():
            median, slow = 1000 * np.quantile(
                [seconds_of(partial(model.recommend, **one)) for one in asked], [0.5, 0.99]
            )
            yield Finding(f"{work}'s top 10", f"{median:.1f} ms", f"99th percentile: {slow:.1f} ms")


def warm(bench: Bench) -> Iterator[Finding]:
    for name in WARM_SETS:
        fresh = bench.train("fresh", bench.split(name))
        for nights in (1, NIGHTS):
            for night, data in enumerate(_grown(bench.split(name), nights, bench.scratch / "nights")):
                last = bench.train(
                    f"night-{night}", data, *["--from", bench.scratch / f"night-{night - 1}"] * bool(night)
                )
            ours, theirs = (f"{one['test']['ndcg@10']:.4f} in {one['wall_seconds']:.0f} s" for one in (last, fresh))
            ratios = last["test"]["ndcg@10"] / fresh["test"]["ndcg@10"], last["wall_seconds"] / fresh["wall_seconds"]
            yield Finding(f"{name}, warm start {nights}", ours, f"fresh: {theirs}", "{:.3f} in {:.2f}".format(*ratios))


def _grown(parts: Path, nights: int, scratch: Path) -> Iterator[Path]:
    """The first data, and then each night's: about 5% more, of which over half is of new users and items."""
    train, rng = pq.read_table(parts / "train.parquet"), np.random.default_rng(0)
    keys = [np.arange(len(train)), *(pc.dictionary_encode(one).combine_chunks().indices.to_numpy() for one in train)]
    arrivals = [
        (nights + 1 - rng.exponential(1 / (share * math.log(GROWTH)), key.max() + 1)).astype(int).clip(0, nights)[key]
        for share, key in zip((0.4, 0.3, 0.3), keys, strict=True)
    ]
    scratch.mkdir(exist_ok=True)
    for part in ("valid.parquet", "test.parquet"):
        shutil.copyfile(parts / part, scratch / part)
    for night in range(nights + 1):
        pq.write_table(train.filter(np.max(arrivals, axis=0) == night), scratch / "train.parquet")
        yield scratch


if __name__ == "__main__":
    typer.run(command_of([shop, latency, warm, one_time_buyers, ten_nights]))
