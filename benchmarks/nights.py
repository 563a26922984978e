"""The nightly commands of docs/shop.md on the real Online Retail log, with the accidents that such a job meets."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from bench import Bench, Finding
from runs import TAGC, metrics_of

FIRST_NIGHT = pd.Timestamp("2011-10-31")
NIGHT_COUNT = 10  # the shop is closed on Saturdays, so the sixth file has only a header
MISTYPED_NIGHT = 2
ERASURE_NIGHT = 7


def run_tagc(*arguments: Any) -> str:
    return subprocess.run([*TAGC, *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def ten_nights(bench: Bench) -> Iterator[Finding]:
    """Run ten nights twice, once with an invoice dated ten years late, and evaluate on the month after them."""
    (path,) = (bench.data / "raw" / "online-retail").iterdir()
    lines = pd.read_csv(path, dtype=str)
    night_indices = (pd.to_datetime(lines["InvoiceDate"]) - FIRST_NIGHT).dt.days
    directory = bench.scratch / "shop-nights"
    directory.mkdir(exist_ok=True)
    lines[night_indices < 0].to_csv(directory / "orders.csv", index=False)
    lines[night_indices >= NIGHT_COUNT].to_csv(directory / "next-month.csv", index=False)
    lines["StockCode"].drop_duplicates().to_csv(directory / "in-stock.txt", index=False, header=False)
    erased_customer = lines[night_indices < 0]["CustomerID"].mode()[0].removesuffix(".0")
    run_tagc(
        "train", "--data", directory / "orders.csv", "--out", directory / "start", "--overwrite", "data.since=365d"
    )

    ndcgs = {}
    for chain in ("clean", "mistyped"):
        run_directory = directory / "start"
        for night in range(NIGHT_COUNT):
            today = lines[night_indices == night].copy()
            if chain == "mistyped" and night == MISTYPED_NIGHT:
                invoice = today.dropna(subset="CustomerID")["InvoiceNo"].iloc[0]
                is_mistyped = today["InvoiceNo"] == invoice
                today.loc[is_mistyped, "InvoiceDate"] = today["InvoiceDate"].str.replace("2011", "2021")
            today.to_csv(directory / "today.csv", index=False)
            settings = [f"data.missing_values=[{erased_customer}]"] if night == ERASURE_NIGHT else []
            run_directory = _run_night(directory, run_directory, directory / f"{chain}-{night}", settings)

        recommended_users = set(pd.read_parquet(directory / "lists.parquet")["user"].astype(str))
        if erased_customer in recommended_users:
            raise RuntimeError(f"The erased customer {erased_customer} has recommendations from {run_directory}.")
        evaluation = run_tagc(
            "evaluate", run_directory, "--data", directory / "next-month.csv", "--repeats=skip", "--json"
        )
        ndcgs[chain] = json.loads(evaluation)["metrics"]["ndcg@10"]
        stored = metrics_of(run_directory)["data"]
        yield Finding(f"Ten nights, {chain}", f"NDCG@10 {ndcgs[chain]:.4f}", f"{stored['users']:,} customers")
    yield Finding("With the mistyped date over without", "", "", f"{ndcgs['mistyped'] / ndcgs['clean']:.3f}")


def _run_night(directory: Path, parent: Path, run_directory: Path, settings: list[str]) -> Path:
    run_tagc(
        "train", "--data", directory / "today.csv", "--from", parent, "--out", run_directory, "--overwrite", *settings
    )
    restrictions = ["--allow", directory / "in-stock.txt", "--active-within", "90d"]
    run_tagc("recommend", run_directory, *restrictions, "--out", directory / "lists.parquet")
    run_tagc("recommend", run_directory, "--again", "--top", 5, "--out", directory / "reorder.csv")
    run_tagc("export", run_directory, "--out", directory / "vectors.parquet")
    return run_directory
