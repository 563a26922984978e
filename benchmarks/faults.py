"""The fault drill: python benchmarks/faults.py. It needs `weed` on the PATH, and root for its namespaces."""

import contextlib
import itertools
import json
import os
import random
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from hosts import SWITCH_ADDRESS, Host, make_switch
from made_up import MadeUp
from runs import TAGC, cost_of, metrics_of, print_row
from s3_server import BUCKET, S3Server, until

LOG, SETTINGS = MadeUp(10_000, 4000), ("train.epochs=16", "train.patience=16", "model.latent_dim=256", "device=cpu")
RAY, JOB = (
    Path(sys.executable).with_name("ray"),
    [sys.executable, Path(__file__).resolve().parents[1] / "jobs/train.py"],
)
RAY_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "PYTHONUNBUFFERED": "1",
}
STARTED = r"Started training worker group of size (\d+)"
WORKER_LOSSES = 10
ISOLATED = "TAGC_DRILL_IS_ISOLATED"
Row = tuple[str, str, bool]  # the fault, what came of it, and whether that is right


def kills(scratch: Path, count: int, seed: int) -> Iterator[Row]:
    def command(name: str) -> list[Any]:
        return [*TAGC, "train", "--data", LOG.folder(scratch), "--out", scratch / name, *SETTINGS]

    def model(name: str) -> dict[str, bytes]:
        return {file.name: file.read_bytes() for file in (scratch / name / "model").iterdir()}

    seconds = cost_of(command("whole"), scratch / "whole.txt")["wall_seconds"]
    moments, killed, runs, same = random.Random(seed), 0, 0, 0
    while killed < count:
        shutil.rmtree(scratch / "killed", ignore_errors=True)
        while True:
            with open(scratch / "killed.txt", "a") as log, contextlib.suppress(subprocess.TimeoutExpired):
                moment = moments.uniform(0, max(seconds / 2, 12)) if killed < count else None
                subprocess.run(command("killed"), stdout=log, stderr=log, timeout=moment, check=True)  # SIGKILL
                break
            killed += 1
        runs, same = runs + 1, same + (model("killed") == model("whole"))
    resumed = "Resuming" in (scratch / "killed.txt").read_text()
    outcome = f"{same} of {runs} runs ended with the same model, bit for bit"
    yield f"`kill -9` at {killed} random moments", outcome, same == runs and resumed


class Nodes:
    """Ray on hosts of one CPU each, with S3 between them."""

    def __init__(self, scratch: Path, stack: contextlib.ExitStack) -> None:
        self.scratch, self.stack, self.numbers = scratch, stack, itertools.count(2)
        make_switch()
        for name in ("s3", "disk"):
            (scratch / name).mkdir()
        self.s3 = stack.enter_context(S3Server(scratch / "s3", SWITCH_ADDRESS))
        self.s3.files.put(f"{LOG.folder(scratch)}/", f"{BUCKET}/log/", recursive=True)
        self.environment = self.s3.environment | RAY_ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}

    def add(self, head: Host | None = None) -> Host:
        host = self.stack.enter_context(Host(next(self.numbers), self.scratch / "disk", self.environment))
        role = ["--head"] if head is None else ["--address", f"{head.address}:6379"]
        sizes, log = ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=200000000"], f"{host.address}.txt"
        host.start([RAY, "start", "--block", *role, "--node-ip-address", host.address, *sizes], self.scratch / log)
        until(lambda: self.said(log, "runtime started"))
        return host

    def train(self, head: Host, out: Any, log: str, *more: str) -> subprocess.Popen:
        arguments = "--data", f"s3://{BUCKET}/log", "--out", out, "workers=[1,2]", *SETTINGS, *more
        return head.start([*JOB, *arguments], self.scratch / log)

    def await_checkpoint(self, out: str) -> None:
        def stored() -> set[str]:
            return set(self.s3.files.glob(f"{out}/checkpoints/*-state-*"))

        before = stored()
        until(lambda: stored() - before, 300)

    def said(self, log: str, pattern: str) -> list[str]:
        return re.findall(pattern, (self.scratch / log).read_text())


def lost_nodes(nodes: Nodes) -> Iterator[Row]:
    head, out = nodes.add(), f"s3://{BUCKET}/lost"
    other = nodes.add(head)
    status = nodes.train(head, head.disk / "run", "apart.txt").wait(300)
    refused = bool(status and nodes.said("apart.txt", "Not every worker can see"))
    yield "An `--out` that the two nodes do not share", "refused" if refused else "not refused", refused

    job = nodes.train(head, out, "first.txt")
    nodes.await_checkpoint(out)
    other.lose()
    lost = time.monotonic()
    step = until(lambda: nodes.said("first.txt", r"Resuming after step (\d+)"), 600)[0]
    outcome = f"the other resumed alone after {time.monotonic() - lost:.0f} s, at step {step}"
    nodes.await_checkpoint(out)
    is_right = nodes.said("first.txt", STARTED) == ["2", "1"] and job.poll() is None
    yield "One of two nodes goes silent", outcome, is_right

    head.lose()
    status = nodes.train(head := nodes.add(), out, "second.txt").wait(900)
    head.lose()
    ours = json.loads(nodes.s3.files.cat(f"{out}/metrics.json"))["test"]["ndcg@10"]
    calm = metrics_of(nodes.scratch / "whole")["test"]["ndcg@10"]
    outcome = f"the same command on a new head finished it: NDCG@10 {ours:.4f}, against {calm:.4f} undisturbed"
    is_right = not status and bool(nodes.said("second.txt", "Resuming")) and abs(ours / calm - 1) < 0.02
    yield "Then the head is lost", outcome, is_right


def spot_market(nodes: Nodes) -> Iterator[Row]:
    head, out = nodes.add(), f"s3://{BUCKET}/spot"
    job = nodes.train(head, out, "spot.txt", "train.epochs=9999", "train.patience=9999")
    for losses in range(1, WORKER_LOSSES + 1):
        nodes.await_checkpoint(out)
        for process in head.processes("ray::RayTrainWorker"):
            process.kill()
        steps = until(lambda: (found := nodes.said("spot.txt", r"after step (\d+)"))[losses - 1 :] and found)  # noqa: B023
    went_on = all(int(earlier) < int(later) for earlier, later in itertools.pairwise(steps))
    yield f"A worker is killed {WORKER_LOSSES} times", f"it resumed {len(steps)} times, each at a later step", went_on

    nodes.add(head)
    joined = time.monotonic()
    until(lambda: nodes.said("spot.txt", STARTED)[-1] == "2", 300)
    outcome = f"the run had two workers after {time.monotonic() - joined:.0f} s"
    nodes.await_checkpoint(out)
    yield "A second node joins", outcome, job.poll() is None


def drill(scratch: Path, kill_count: int, seed: int) -> Iterator[Row]:
    yield from kills(scratch, kill_count, seed)
    with contextlib.ExitStack() as stack:
        nodes = Nodes(scratch, stack)
        yield from lost_nodes(nodes)
        yield from spot_market(nodes)


def main(
    kill_count: Annotated[int, typer.Option("--kills")] = 20,
    seed: int = 0,
    keep_logs: Annotated[bool, typer.Option(help="They are always kept after a failure.")] = False,
) -> None:
    if ISOLATED not in os.environ:
        os.execvpe("unshare", ["unshare", "--net", sys.executable, *sys.argv], os.environ | {ISOLATED: "1"})
    scratch, all_right = Path(tempfile.mkdtemp(prefix="drill", dir="/tmp")), True  # Ray's sockets need a short path
    print(f"The logs are in {scratch}", file=sys.stderr)
    for number, (fault, outcome, is_right) in enumerate(drill(scratch, kill_count, seed)):
        print_row({"fault": fault, "outcome": outcome + " (WRONG)" * (not is_right)}, first=number == 0)
        all_right &= is_right
    if not all_right:
        sys.exit(1)
    if not keep_logs:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    typer.run(main)
