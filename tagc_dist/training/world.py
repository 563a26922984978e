"""This worker's place among the others, and what they exchange. Alone, every exchange is the identity."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor

from tagc_dist import storage
from tagc_dist.devices import multiplies_bf16, to_device
from tagc_dist.errors import EveryWorkerError, TagcError
from tagc_dist.graph.bipartite import renumber
from tagc_dist.training.readings import Readings

# A rank waits in a collective while another retries storage, whose last attempt may begin at the end of LONGEST_OUTAGE.
COLLECTIVE_TIMEOUT = timedelta(seconds=2 * storage.LONGEST_OUTAGE)


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    hosts: Any = None  # a process group for arrays on the CPU, if the default one is for GPUs
    readings: Readings = field(default_factory=Readings)

    @classmethod
    def of_process_group(cls, device: torch.device) -> "World":
        hosts = None if device.type == "cpu" else distributed.new_group(backend="gloo", timeout=COLLECTIVE_TIMEOUT)
        return cls(device, distributed.get_rank(), distributed.get_world_size(), hosts)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def turns(self) -> slice:
        """This worker's share of a list of jobs."""
        return slice(self.rank, None, self.size)

    def part_of(self, count: int) -> slice:
        """This worker's run of `count` rows. Runs differ by at most one row, and may be empty."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def add_up(self, values: Tensor) -> Tensor:
        """The sum over workers, in place."""
        if self.size > 1:
            with self.readings.timing("communication"):
                distributed.all_reduce(values)
        return values

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over workers of an array on the host."""
        return values if self.size == 1 else self.add_up(torch.tensor(values, device=self.device)).cpu().numpy()

    def anywhere(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on any worker."""
        if self.size == 1:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        with self.readings.timing("communication"):
            distributed.all_reduce(counts, group=self.hosts)
        return counts.bool().tolist()

    def from_each(self, value: Any) -> list[Any]:
        """Every worker's small value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.hosts)
        return values

    def led[Result](self, work: Callable[[], Result]) -> Result:
        """The leader does the work. All get its result, or its refusal."""
        try:
            outcome = work() if self.leads else None
        except TagcError as error:
            outcome = error  # type: ignore[assignment]
        if isinstance(result := self.from_each(outcome)[0], TagcError):
            raise result if isinstance(result, EveryWorkerError) else EveryWorkerError(str(result))
        return result

    def gather(self, rows: Tensor, count: int) -> Tensor:
        """All `count` rows, of which each worker holds its `part_of`. Gradients flow back to the worker of each row."""
        return rows if self.size == 1 else _Gather.apply(rows, self, count)

    def add_up_rows(self, numbers: np.ndarray, rows: Tensor, row_count: int) -> tuple[np.ndarray, Tensor]:
        """The ascending union of all workers' row numbers in a table of `row_count`, and the sums of their rows."""
        if self.size == 1:
            return numbers, rows
        union, places = renumber(self._numbers_of_each(numbers), row_count)
        if len(union) > len(numbers):
            own_places = to_device(places[self.rank], self.device, np.int64)
            rows = rows.new_zeros(len(union), rows.shape[1]).index_copy_(0, own_places, rows)
        return union, self.add_up(rows.contiguous())

    def _numbers_of_each(self, numbers: np.ndarray) -> list[np.ndarray]:
        """Every worker's numbers. They go from host to host, so that no GPU's queue is waited for."""

        def gathered(values: np.ndarray) -> list[np.ndarray]:
            found = [torch.empty(len(values), dtype=torch.int32) for _ in range(self.size)]
            with self.readings.timing("communication"):
                distributed.all_gather(found, torch.from_numpy(values.astype(np.int32)), self.hosts)
            return [one.numpy() for one in found]

        counts = np.concatenate(gathered(np.array([len(numbers)])))
        padded = gathered(np.pad(numbers, (0, counts.max() - len(numbers))))
        return [one[:count] for one, count in zip(padded, counts, strict=True)]


class _Gather(torch.autograd.Function):
    """Built on all-reduce, which takes uneven and empty parts on every backend."""

    @staticmethod
    def forward(context: Any, rows: Tensor, world: World, count: int) -> Tensor:
        context.world, context.part = world, world.part_of(count)
        gathered = rows.new_zeros(count, rows.shape[1])
        gathered[context.part] = rows
        return world.add_up(gathered)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        summed = context.world.add_up(gradients[0].clone(memory_format=torch.contiguous_format))
        return summed[context.part], None, None


def local_device(choice: str) -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise TagcError("device=cuda was asked for, but torch finds no GPU on this machine. Use device=auto or cpu.")
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


def compute_dtype(precision: str, world: World) -> torch.dtype:
    """`auto` is bf16 if every worker's hardware multiplies it natively. Weights and their updates stay in fp32."""
    everywhere = world.total(np.array([int(multiplies_bf16(world.device))]))[0] == world.size
    return torch.bfloat16 if precision == "bf16" or (precision == "auto" and everywhere) else torch.float32
