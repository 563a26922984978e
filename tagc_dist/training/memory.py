"""How much memory a run will take, and how much there is."""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import psutil
import torch

from tagc_dist.config import ALL_NEIGHBOURS, Settings
from tagc_dist.data.interactions import Interactions
from tagc_dist.errors import TagcError
from tagc_dist.evaluation.ranking import FEWEST_USERS_AT_ONCE, SCORES_AT_ONCE
from tagc_dist.host_memory import measure_host_memory
from tagc_dist.torch_compat import is_gpu_allocation_failure, is_host_allocation_failure

GIB = 2**30
LIBRARIES = 0.5 * GIB


class Shape(NamedTuple):
    users: int
    items: int
    edges: int

    @classmethod
    def of(cls, interactions: Interactions) -> "Shape":
        return cls(interactions.shape[0], interactions.shape[1], interactions.nnz)


class MemoryBudget(NamedTuple):
    """The bytes that one worker may use. `gpu` is None if it trains on the CPU."""

    host: float
    gpu: float | None = None


UNLIMITED_MEMORY = MemoryBudget(math.inf)


class MemoryUsage(NamedTuple):
    kind: str  # for messages
    needed: float
    available: float

    @property
    def fraction(self) -> float:
        return self.needed / max(self.available, 1)


def memory_at_hand(device: torch.device) -> MemoryBudget:
    """What this process has, and what it can still get."""
    memory = measure_host_memory()
    host_bytes = min(memory.available + psutil.Process().memory_info().rss, memory.total)
    return MemoryBudget(host_bytes, measure_gpu_memory() if device.type == "cuda" else None)


def measure_gpu_memory() -> float:
    """Return the bytes that torch can still allocate on the current GPU, including the unused part of its cache."""
    if not torch.cuda.is_available():
        raise TagcError(
            "A GPU was assigned, but torch finds none. Check the driver and the container's --gpus, or use device=cpu."
        )
    with translate_out_of_memory():  # the CUDA context itself needs memory
        free_bytes, _ = torch.cuda.mem_get_info()
    return free_bytes + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def allowed_memory(settings: Settings, at_hand: MemoryBudget) -> MemoryBudget:
    """`train.memory_gib` replaces both measurements."""
    if not settings.train.memory_gib:
        return at_hand
    limit = settings.train.memory_gib * GIB
    return MemoryBudget(limit, None if at_hand.gpu is None else limit)


@contextlib.contextmanager
def translate_out_of_memory() -> Iterator[None]:
    """Raise TagcError for a failed allocation. A restart with the same settings would fail again, so none is made."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if is_gpu_allocation_failure(error):
            kind = "GPU"
        elif is_host_allocation_failure(error):
            kind = "host"
        else:
            raise
        reason = ". ".join(str(error).partition("\n")[0].split(". ")[:3]) or type(error).__name__
        raise TagcError(
            f"The run is out of {kind} memory ({reason}). Lower train.batch_size, model.dim, model.latent_dim, "
            "model.tasks or graph.fanout, or set train.memory_gib below the free memory, which lowers those left open. "
            "New sizes need --overwrite or another --out. With more free memory, the same command resumes the run."
        ) from error


def estimate_memory_usage(settings: Settings, shape: Shape, budget: MemoryBudget) -> MemoryUsage:
    """Return the usage of host or GPU memory, whichever takes the larger fraction of `budget`."""
    state_bytes, workspace_bytes = _estimate_bytes(settings, shape)
    if budget.gpu is None:
        return MemoryUsage("memory", state_bytes + workspace_bytes, budget.host)
    # The host builds the graph, and holds a copy of the weights for each checkpoint.
    host_usage = MemoryUsage("host memory", state_bytes, budget.host)
    gpu_usage = MemoryUsage("GPU memory", state_bytes + workspace_bytes, budget.gpu)
    return max(host_usage, gpu_usage, key=lambda usage: usage.fraction)


def memory_needed(settings: Settings, shape: Shape) -> float:
    """An estimate of one worker's peak on its device, in bytes. `settings` is sized."""
    return sum(_estimate_bytes(settings, shape))


def _estimate_bytes(settings: Settings, shape: Shape) -> tuple[float, float]:
    """Return the bytes of the state (libraries, graph and weights), and of the workspace of a step or validation."""
    (users, items, edges), model, train = shape, settings.model, settings.train
    always = LIBRARIES + 30 * edges + 100 * (users + items)
    scores_at_once = max(SCORES_AT_ONCE, FEWEST_USERS_AT_ONCE * items)
    if model.form in ("ease", "popularity"):
        matrix_bytes = 4 * items**2 if model.form == "ease" else 0
        return always + 2 * matrix_bytes, 8 * scores_at_once + 2 * matrix_bytes

    dim, latent, tasks = model.dim or 0, model.latent_dim or 0, model.tasks or 0
    weights = items * (dim + latent) + users * dim * model.user_table
    tables = 4 * weights * (2 if train.optimiser == "rowwise" else 4)
    scorer = 4 * items * (3 * dim + latent + 2 * tasks) + 8 * users * dim * model.user_table
    scores = 4 * min(users * items, scores_at_once)
    judging = scorer + max(4 * users * max(2 * dim, tasks), 6 * items * (2 * dim + latent + tasks) + scores)
    ridge = 20 * items * min(users, items) * bool(model.ridge)
    return always + tables + scorer, max(judging + ridge, _step_bytes(settings, shape))


def _step_bytes(settings: Settings, shape: Shape) -> float:
    (users, items, edges), loss, fanout = shape, settings.loss, settings.graph.fanout
    dim, latent, layers = settings.model.dim or 0, settings.model.latent_dim or 0, settings.graph.layers or 0
    batch = min(settings.train.batch_size or 0, users)
    own_edges = batch * edges / users
    if isinstance(fanout, tuple):
        nodes, graph = min(own_edges + (loss.ranking_items or items), items), 0.0
        graph += 4 * dim * (2 * items + users * settings.model.user_table)  # the anchor
        for hop in range(layers):
            each = fanout[min(hop, len(fanout) - 1)]
            drawn = edges if each == ALL_NEIGHBOURS else min(nodes * each, edges)
            nodes = min(drawn, items if hop % 2 else users)
            graph += 100 * drawn + 6 * nodes * dim
    else:
        graph = 40 * edges + 6 * layers * (users + items) * dim
    decoder = 12 * latent * min(own_edges + (loss.reconstruction_items or items), items) + 60 * latent * batch
    views = 3 if settings.model.form in ("sgl", "simgcl") else 1
    return graph * views + decoder
