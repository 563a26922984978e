"""What other protocols would make of one model's scores: python benchmarks/protocols.py PARTS_FOLDER RUN [RUN ...]

An analysis for docs/papers.md. None of these is the product's protocol, except the first.
"""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import typer
from runs import print_row

import tagc_dist
from tagc_dist.data.events import Events
from tagc_dist.data.interactions import from_pairs

SAMPLED_NEGATIVES = (100, 1000)


def figures(scores: np.ndarray, relevant: np.ndarray, ranked: np.ndarray, k: int = 10) -> dict[str, str]:
    """Among the `ranked` items of each user who has a relevant one."""
    scores, relevant, ranked = (one[relevant.any(axis=1)] for one in (scores, relevant, ranked))
    hits = np.take_along_axis(relevant, np.argsort(np.where(ranked, -scores, np.inf))[:, :k], axis=1)
    gains, counts = 1 / np.log2(np.arange(k) + 2), relevant.sum(axis=1)
    found = hits.mean(axis=1), hits.sum(axis=1) / counts, hits @ gains / gains.cumsum()[np.minimum(counts, k) - 1]
    return {name: f"{values.mean():.3f}" for name, values in zip(("precision", "recall", "NDCG"), found, strict=True)}


def protocols(parts: Path, run: Path) -> dict[str, dict[str, str]]:
    model, rng = tagc_dist.load(run), np.random.default_rng(0)

    def part(name: str) -> np.ndarray:
        table = pq.read_table(parts / f"{name}.parquet").combine_chunks()
        numbers = model.users.numbers(table["user"].chunk(0)), model.items.numbers(table["item"].chunk(0))
        return from_pairs(*numbers, model.events.shape).toarray()

    train, valid, test = map(part, ("train", "valid", "test"))
    scores, history = np.full(train.shape, -1e30), model.scorer.history_of(Events.of_pairs(model.trained))
    scores[:, : model.scorer.item_count] = model.scorer.scores(history, np.arange(len(train)))
    unseen = ~(train | valid)
    found = {"as stated: all items, K = 10": figures(scores, test, unseen)}
    found |= {f"K = {k}": figures(scores, test, unseen, k) for k in (5, 20)}
    order = np.where(unseen & ~test, rng.random(train.shape), 2).argsort(axis=1).argsort(axis=1)
    found |= {
        f"{count:,} sampled negatives": figures(scores, test, test | (order < count)) for count in SAMPLED_NEGATIVES
    }
    found["valid counts as relevant too"] = figures(scores, valid | test, ~train)
    found["train counts as relevant too"] = figures(scores, train | valid | test, np.ones_like(train))
    return found


def main(parts: Path, runs: list[Path]) -> None:
    found = {run.name: protocols(parts, run) for run in runs}
    for number, protocol in enumerate(found[runs[0].name]):
        cells = {name: " / ".join(rows[protocol].values()) for name, rows in found.items()}
        print_row({"protocol": protocol, **cells}, first=number == 0)


if __name__ == "__main__":
    typer.run(main)
