"""What the speed benchmarks share: running tagc and its peers, and the form of a result."""

import json
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import typer
from made_up import MadeUp
from runs import cost_of, metrics_of, print_row, train_command

PEERS = Path(__file__).parent / "peers"


class Finding(NamedTuple):
    work: str
    measured: str
    beside: str = ""
    ratio: str = ""


def seconds_of(work: Callable[[], Any]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def against(work: str, seconds: float, peer: str, peer_seconds: float) -> Finding:
    return Finding(work, f"{seconds:.1f} s", f"{peer}: {peer_seconds:.1f} s", f"{seconds / peer_seconds:.2f}")


@dataclass(frozen=True)
class Bench:
    data: Path
    scratch: Path

    def split(self, name: str) -> Path:
        return (self.data / "splits" / name).absolute()

    def log(self, made_up: MadeUp) -> Path:
        return made_up.folder(self.scratch / "data")

    def train(self, name: str, data: Path, *arguments: str, core: int | None = None) -> dict[str, Any]:
        """The metrics and cost of `tagc train`, whose run stays in `scratch / name`. No graph is cached beforehand."""
        folder = self.scratch / name
        command = ["taskset", "--cpu-list", str(core)] * (core is not None) + train_command(data, folder, *arguments)
        with TemporaryDirectory(dir=self.scratch) as cache:
            return cost_of(command, folder / "output.txt", {"TAGC_CACHE": cache}) | metrics_of(folder)

    def train_until(
        self, name: str, metric: str, goal: float, lengths: Iterable[int], *arguments: str
    ) -> dict[str, Any]:
        """The first of these numbers of epochs whose run has a test figure at the goal, or else the last."""
        for epochs in lengths:
            result = self.train(name, self.split(name), f"train.epochs={epochs}", *arguments)
            if result["test"][metric] >= goal:
                break
        return result

    def script(self, name: str, *arguments: Any) -> dict[str, float]:
        """The peak memory of one that lies beside this file, and the JSON of its last line."""
        with TemporaryDirectory(dir=self.scratch) as cache:
            command = [sys.executable, Path(__file__).with_name(name), *arguments]
            cost = cost_of(command, log := self.scratch / f"{name}.txt", {"TAGC_CACHE": cache})
        return cost | json.loads(log.read_text().splitlines()[-1])

    def peer(self, script: str, *arguments: Any) -> dict[str, Any]:
        output = subprocess.check_output([self._peer_python, PEERS / script, *map(str, arguments)])
        return json.loads(output.splitlines()[-1])

    @cached_property
    def _peer_python(self) -> Path:
        """RecBole is installed without its pins, and so the peers have an environment of their own."""
        folder = self.scratch.absolute() / "peers"
        python, installed = folder / "bin" / "python", folder / "installed"
        if not installed.exists():
            venv.create(folder, with_pip=True)
            for packages in (["--requirement", PEERS / "requirements.txt"], ["--no-deps", "recbole==1.2.1"]):
                subprocess.check_call([python, "-m", "pip", "install", "--quiet", *packages])
            installed.touch()
        return python


def command_of(all_parts: list[Callable[[Bench], Iterator[Finding]]]) -> Callable[..., None]:
    parts = {part.__name__: part for part in all_parts}

    def main(
        data: Annotated[Path, typer.Argument(help="The folder that holds splits/ and raw/.")],
        only: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(parts)}. Default: all.")] = None,
        scratch: Annotated[Path, typer.Option(help="For the peers, made-up logs and runs.")] = Path("runs/speed"),
    ) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        findings = (finding for name in only or parts for finding in parts[name](Bench(data, scratch)))
        for number, finding in enumerate(findings):
            print_row(finding._asdict(), first=number == 0)

    return main
