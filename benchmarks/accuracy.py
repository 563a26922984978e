"""Print the accuracy tables of the docs as Markdown: python benchmarks/accuracy.py DATA_FOLDER"""

import statistics
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from datasets import parts_folder
from runs import HISTORY_LENGTHS, Trial, print_row

Results = list[dict[str, Any]]  # one a seed
CONFIGS = Path(__file__).parent.parent / "configs"
CUTOFFS = {"ml-1m": 10, "online-retail": 10, "ml-latest-small": 10}  # as published for each set. The others use 20.
NEW_USERS = "ml-1m-new-users"
REFIT, EASE = ("train.refit=true",), ("--preset", "ease")
YELP, SAMPLED = ("--config", str(CONFIGS / "yelp2018.yaml"), *REFIT), ("graph.fanout=sampled",)


class Row(NamedTuple):
    data: str
    label: str
    arguments: tuple[str, ...] = ()
    repeated: bool = True  # over seeds


SWITCHES = {
    "all parts": (),
    "no task discovery": ("model.tasks=1",),
    "random views": ("views.slope=0",),
    "no InfoNCE": ("loss.contrastive=0",),
    "no TA-VAE": ("model.latent_dim=0",),
}
TABLES = {
    "accuracy": [
        Row("ml-1m", "`tagc`"),
        Row("ml-1m", "`ease`", EASE, repeated=False),
        Row("online-retail", "`tagc`"),
        Row("online-retail", "`ease`", EASE, repeated=False),
        Row("amazon-books", "`tagc`"),
        Row("amazon-books", "`ease`", EASE, repeated=False),
        Row("yelp-sparse", "`tagc`"),
        Row("yelp2018", "`configs/yelp2018.yaml`, refit", YELP),
    ],
    "untuned": [
        Row("ml-latest-small", "`tagc`, refit", REFIT),
        Row("ml-latest-small", "`ease`, refit", (*EASE, *REFIT), repeated=False),
        Row("amazon-books-large", "`tagc`, refit", REFIT, repeated=False),
        Row("amazon-books-large", "`ease`, refit", (*EASE, *REFIT), repeated=False),
    ],
    "new-users": [
        Row(NEW_USERS, "`tagc`"),
        Row(NEW_USERS, "`ease`", EASE, repeated=False),
        Row(NEW_USERS, "`popularity`", ("--preset", "popularity"), repeated=False),
    ],
    "ablation": [Row(NEW_USERS, *switch) for switch in SWITCHES.items()],
    "sampled": [
        Row("ml-1m", "exact"),
        Row("ml-1m", "sampled", SAMPLED),
        Row("yelp2018", "exact"),
        Row("yelp2018", "sampled", SAMPLED),
    ],
}


def spread(values: Iterable[float]) -> str:
    """The mean, and the standard deviation between seeds."""
    found = list(values)
    return f"{statistics.mean(found):.4f}" + (f" ± {statistics.stdev(found):.4f}" if len(found) > 1 else "")


def accuracy_cells(row: Row, results: Results) -> dict[str, str]:
    cutoff, timed = CUTOFFS.get(row.data, 20), [result for result in results if "wall_seconds" in result]
    return {
        "K": str(cutoff),
        "recall@K": spread(result["test"][f"recall@{cutoff}"] for result in results),
        "NDCG@K": spread(result["test"][f"ndcg@{cutoff}"] for result in results),
        "seconds": f"{max(result['wall_seconds'] for result in timed):.0f}" if timed else "",
        "GiB": f"{max(result['peak_gib'] for result in timed):.1f}" if timed else "",
    }


def new_user_cells(row: Row, results: Results) -> dict[str, str]:
    by_length = [result["from_history"] for result in results if "from_history" in result]
    return {
        f"NDCG@10 from {length}": spread(one[str(length)] for one in by_length) if by_length else ""
        for length in HISTORY_LENGTHS
    }


def ablation_cells(row: Row, results: Results) -> dict[str, str]:
    part = "valid"  # the test part holds only new users
    return {"NDCG@20": spread(result[part]["ndcg@20"] for result in results), **new_user_cells(row, results)}


CELLS: dict[str, Callable[[Row, Results], dict[str, str]]] = {"new-users": new_user_cells, "ablation": ablation_cells}


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds splits/ and raw/.")],
    table: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(TABLES)}. Default: all.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Only these data sets.")] = None,
    seeds: int = 3,
    jobs: Annotated[int, typer.Option(help="Above 1, runs go side by side on one thread each, untimed.")] = 1,
    runs: Annotated[Path, typer.Option(help="Keeps the results. Empty it after a change.")] = Path("runs/benchmark"),
) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        for name in table or TABLES:
            rows = [row for row in TABLES[name] if not only or row.data in only]
            started = {
                row: [
                    pool.submit(
                        Trial(parts_folder(row.data, data, runs / "data"), row.arguments, seed).result,
                        runs,
                        None if jobs == 1 else 1,
                    )
                    for seed in range(seeds if row.repeated else 1)
                ]
                for row in rows
            }
            for row, futures in started.items():
                figures = CELLS.get(name, accuracy_cells)(row, [future.result() for future in futures])
                print_row({"data": row.data, "model": row.label, **figures}, first=row is rows[0])


if __name__ == "__main__":
    typer.run(main)
