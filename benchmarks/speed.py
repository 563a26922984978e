"""Print the tables of docs/speed.md as Markdown: python benchmarks/speed.py DATA_FOLDER"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
import typer
from bench import Bench, Finding, against, command_of, seconds_of
from exchange import step_costs
from made_up import MadeUp
from runs import TAGC, cost_of

import tagc_dist

ON_CPU = "device=cpu"
ONE_EPOCH = "train.epochs=1", "train.refit=false", "graph.fanout=sampled", ON_CPU
TEN_MILLION, HUNDRED_MILLION = MadeUp(500_000, 100_000), MadeUp(5_000_000, 1_000_000)
YELP_GOAL = "yelp2018", "recall@20", 0.0723, (10, 12, 16, 24, 32)


def reached(name: str, metric: str, result: dict[str, Any]) -> str:
    epochs = result["training"]["epochs"]
    return f"{name} to {metric} {result['test'][metric]:.4f} ({epochs} epoch{'s' * (epochs > 1)})"


def cost(result: dict[str, Any], digits: int = 0) -> str:
    return f"{result['wall_seconds']:.{digits}f} s, {result['peak_gib']:.1f} GiB"


def beside_an_epoch(bench: Bench, name: str, metric: str, *goal: Any) -> Finding:
    ours, peer = (
        bench.train_until(name, metric, *goal, ON_CPU),
        bench.peer("with_recbole.py", "epoch", bench.split(name)),
    )
    work = f"{reached(name, metric, ours)}, whole command"
    return against(work, ours["wall_seconds"], "one epoch of RecBole's LightGCN", peer["seconds"])


def movielens(bench: Bench) -> Iterator[Finding]:
    yield beside_an_epoch(bench, "ml-1m", "ndcg@10", 0.275, (6, 8, 10, 12, 16, 24))


def fast(bench: Bench) -> Iterator[Finding]:
    ours = bench.train("fast", bench.split("ml-1m"), "--preset", "fast", ON_CPU)
    peer = bench.peer("with_implicit.py", "fit", bench.split("ml-1m"))
    work, ials = reached("`fast`, ml-1m", "ndcg@10", ours), f"implicit's iALS fit to {peer['ndcg@10']:.4f}"
    yield against(f"{work}, training", ours["training"]["seconds"], ials, peer["seconds"])
    yield against("The same, whole command", ours["wall_seconds"], "the same", peer["seconds"])


def yelp(bench: Bench) -> Iterator[Finding]:
    yield beside_an_epoch(bench, *YELP_GOAL)


def ranking(bench: Bench) -> Iterator[Finding]:
    parts = bench.split("yelp2018")
    recbole = bench.peer("with_recbole.py", "evaluate", parts)["seconds"]
    for widths in ((), ("model.dim=32", "model.latent_dim=23", "model.tasks=8")):
        bench.train("ranking", parts, "train.epochs=1", ON_CPU, *widths)
        model = tagc_dist.load(bench.scratch / "ranking")
        seconds, width = seconds_of(partial(model.recommend, top=20)), model.scorer.item_vectors().shape[1]
        peer = bench.peer("with_implicit.py", "recommend", parts, width)
        yield against(f"Top 20 for all of yelp2018, width {width}", seconds, "implicit, same width", peer["seconds"])
        seconds = seconds_of(partial(model.evaluate, parts / "test.parquet"))
        yield against(f"Evaluation of yelp2018, width {width}", seconds, "RecBole, width 64", recbole)


def epoch(bench: Bench) -> Iterator[Finding]:
    result = bench.train("epoch", bench.log(TEN_MILLION), *ONE_EPOCH)
    rate, whole = result["training"]["interactions_per_second"], f"whole command: {cost(result)}"
    yield Finding("A sampled epoch on 10 million", f"{rate:,.0f} interactions/s", whole)


def reading(bench: Bench) -> Iterator[Finding]:
    file = TEN_MILLION.csv_file(bench.scratch / "data")
    ours, peer = (bench.script("to_graph.py", way, file) for way in ("tagc", "pandas"))
    work = f"10 million CSV rows ({file.stat().st_size / 1e6:.0f} MB) to a split and a graph, after imports"
    assert ours["pairs"] == peer["pairs"]
    ratio = f"{ours['wall_seconds'] / peer['wall_seconds']:.2f}"
    yield Finding(work, cost(ours, 1), f"pandas, to pairs and no split: {cost(peer, 1)}", ratio)


def growth(bench: Bench) -> Iterator[Finding]:
    same_model = "model.dim=64", "model.latent_dim=128", "model.tasks=32", "loss.reconstruction_items=16384"
    small, large = (
        bench.train("growth", bench.log(MadeUp(users, users // 5, hub=True)), *ONE_EPOCH, *same_model)
        for users in (100_000, 1_000_000)
    )
    ratio = f"{large['wall_seconds'] / small['wall_seconds']:.1f}"
    yield Finding("20 million, with an item that all users have", cost(large), f"2 million: {cost(small)}", ratio)


def bot(bench: Bench) -> Iterator[Finding]:
    """With this many items, the run's figures also rank 200,000 items for each user who has a held-out one."""
    everyone = "train.measured_users=50001", "data.valid_share=0", "data.test_share=0.2", "model.latent_dim=128"
    plain, with_bot = (
        bench.train("bot", bench.log(MadeUp(50_000, 200_000, 40, bot=items)), *ONE_EPOCH, *everyone)
        for items in (0, 100_000)
    )
    users, items = with_bot["cold_start"]["test"]["users"], with_bot["data"]["items"]
    work = f"An epoch with a bot of 100,000 items, then {users:,} users × {items:,} items evaluated"
    ratio = f"{with_bot['peak_gib'] / plain['peak_gib']:.2f} (memory)"
    yield Finding(work, cost(with_bot), f"no bot: {cost(plain)}", ratio)


def hundred_million(bench: Bench) -> Iterator[Finding]:
    result = bench.train("hundred-million", bench.log(HUNDRED_MILLION), *ONE_EPOCH)
    ours, popular = result["test"]["ndcg@10"], result["popularity"]["test"]["ndcg@10"]
    work = "100 million: load, an epoch, figures and a saved model"
    yield Finding(work, f"{cost(result)}, ndcg@10 {ours:.3f}", f"popularity: {popular:.3f}")


def workers(bench: Bench) -> Iterator[Finding]:
    run = bench.log(TEN_MILLION), *ONE_EPOCH, "train.batch_size=8192", "data.valid_share=0", "data.test_share=0"

    def rate(*arguments: str, core: int | None = None) -> float:
        return bench.train(f"workers-{core}", *run, *arguments, core=core)["training"]["interactions_per_second"]

    two, one = rate("workers=2"), rate(core=0)
    with ThreadPoolExecutor() as at_once:
        apart = sum(at_once.map(lambda core: rate(core=core), (0, 1)))
    work = "2 workers on 10 million, batch 8,192"
    yield Finding(work, f"{two:,.0f} interactions/s", f"1 worker on one core: {one:,.0f}", f"{two / one:.2f}")
    yield Finding(
        "The limit: two such runs at once, a core each",
        f"{apart:,.0f} interactions/s",
        "the same",
        f"{apart / one:.2f}",
    )


def exchange(bench: Bench) -> Iterator[Finding]:
    yield from step_costs(bench.log(HUNDRED_MILLION))


def help_text(bench: Bench) -> Iterator[Finding]:
    seconds = [cost_of([*TAGC, "--help"], bench.scratch / "help.txt")["wall_seconds"] for _ in range(5)]
    yield Finding("`tagc --help`, median of 5", f"{sorted(seconds)[2]:.2f} s")


def gpu(bench: Bench) -> Iterator[Finding]:
    if not torch.cuda.is_available():
        yield Finding("GPU", "skipped: there is none")
        return
    result = bench.train_until(*YELP_GOAL, "device=cuda")
    work = f"{reached(*YELP_GOAL[:2], result)} on {torch.cuda.get_device_name()}"
    yield Finding(work, f"{result['training']['seconds']:.1f} s", f"whole command: {cost(result)}")


if __name__ == "__main__":
    beside_peers, at_scale = [movielens, yelp, fast, ranking, reading], [epoch, growth, bot, hundred_million, workers]
    typer.run(command_of([*beside_peers, *at_scale, exchange, help_text, gpu]))
