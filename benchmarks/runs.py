"""One run of the `tagc` command, with its figures, time and memory."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TAGC = [sys.executable, "-m", "tagc_dist"]
HISTORY_LENGTHS = (1, 3, 5)


def cost_of(command: list[Any], log: Path, environment: dict[str, str] | None = None) -> dict[str, float]:
    log.parent.mkdir(parents=True, exist_ok=True)
    with open(log, "w") as output:
        started = time.monotonic()
        process = subprocess.Popen(command, env=os.environ | (environment or {}), stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"A command failed. See {log}")
    return {"wall_seconds": time.monotonic() - started, "peak_gib": usage.ru_maxrss / 2**20}


def train_command(data: Path, folder: Path, *arguments: str) -> list[Any]:
    return [*TAGC, "train", "--data", data, "--out", folder, "--overwrite", *arguments]


def metrics_of(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "metrics.json").read_text())


def print_row(cells: dict[str, str], first: bool) -> None:
    """Of a Markdown table."""
    if first:
        print(f"\n| {' | '.join(cells)} |\n|{' --- |' * len(cells)}")
    print(f"| {' | '.join(cells.values())} |", flush=True)


@dataclass(frozen=True)
class Trial:
    """A finished one is not repeated."""

    data: Path
    arguments: tuple[str, ...]
    seed: int

    def result(self, runs: Path, threads: int | None) -> dict[str, Any]:
        """The run's metrics. A run that is limited to some `threads` shares the machine, and so is not timed."""
        words = [Path(argument).name for argument in self.arguments if not argument.startswith("--")]
        folder = runs / self.data.name / ",".join([*words, f"seed={self.seed}"])
        kept = folder / "benchmark.json"
        if not kept.exists():
            command = train_command(self.data, folder, *self.arguments, f"seed={self.seed}")
            cost = cost_of(command, folder / "output.txt", {"OMP_NUM_THREADS": str(threads)} if threads else None)
            result = metrics_of(folder) | ({} if threads else cost)
            if (self.data / "history-1.parquet").exists():
                result["from_history"] = {length: self._from_history(folder, length) for length in HISTORY_LENGTHS}
            kept.write_text(json.dumps(result))
            (folder / "model" / "weights.safetensors").unlink()  # EASE's take gigabytes
        return json.loads(kept.read_text())

    def _from_history(self, folder: Path, length: int) -> float:
        files = "--data", self.data / "test.parquet", "--history", self.data / f"history-{length}.parquet"
        return json.loads(subprocess.check_output([*TAGC, "evaluate", folder, *files, "--json"]))["metrics"]["ndcg@10"]
