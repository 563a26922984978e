"""What `tagc inspect` finds: the log as it was read, and what a run would make of it."""

import os
from typing import Any

import numpy as np

from tagc_dist.config import Settings
from tagc_dist.data.dataset import PARTS
from tagc_dist.data.downloads import given_or_downloaded
from tagc_dist.data.feedback import summarize_feedback
from tagc_dist.data.interactions import item_counts, lengths
from tagc_dist.data.pairs import Pairs, read_pairs
from tagc_dist.data.sources import data_files
from tagc_dist.data.splitting import split_pairs
from tagc_dist.data.times import in_words
from tagc_dist.errors import TagcError
from tagc_dist.training.job import Job
from tagc_dist.training.memory import GIB, allowed_memory, memory_at_hand, memory_needed
from tagc_dist.training.sizing import dataset_shape, sized
from tagc_dist.training.world import local_device

QUANTILES = {"least": 0, "10%": 0.1, "median": 0.5, "90%": 0.9, "99%": 0.99, "most": 1}


def inspect_log(data: Any, settings: Settings) -> dict[str, Any]:
    data = given_or_downloaded(data, settings.data)
    file_warnings: list[str] = []
    files = None
    if isinstance(data, str | os.PathLike):
        files = data_files(os.fspath(data), settings.data.files, warn=file_warnings.append)
    pairs = read_pairs(data, settings.data, files)
    everything, rows = pairs.everything, sum(source["rows"] for source in pairs.sources)
    skipped = pairs.skipped.copy()
    skipped["in more than one part"] = sum(part.nnz for part in pairs.parts.values()) - everything.nnz
    span = pairs.span()
    return {
        "rows": rows,
        "interactions": everything.nnz,
        "users": len(pairs.users),
        "items": len(pairs.items),
        "skipped": dict(+skipped),
        "sparsity": 1 - everything.nnz / (len(pairs.users) * len(pairs.items)),
        "history_lengths": _quantiles(lengths(everything)),
        "item_degrees": _quantiles(item_counts(everything)),
        "times": span and {"first": in_words(span[0]), "last": in_words(span[1])},
        "invalid_times": pairs.invalid_time_count,
        "feedback": summarize_feedback(pairs.value_counts, settings.data),
        "sources": pairs.sources,
        "run": _run(pairs, settings),
        "warnings": file_warnings + pairs.warnings(),
    }


def _quantiles(counts: np.ndarray) -> dict[str, int]:
    return dict(zip(QUANTILES, np.quantile(counts, [*QUANTILES.values()], method="lower").tolist(), strict=True))


def _run(pairs: Pairs, settings: Settings) -> dict[str, Any]:
    """On this machine. It has a `problem` if it would be refused."""
    found: dict[str, Any] = {}
    try:
        dataset = split_pairs(pairs, settings.data, settings.seed)
        memory = allowed_memory(settings, memory_at_hand(local_device(settings.device)))
        job = Job(dataset, sized(settings, dataset, memory), folder=None, show_progress=False)
        found = dataset.summary() | {"memory_gib": round(memory_needed(job.settings, dataset_shape(dataset)) / GIB, 2)}
        found["dropped"] = {
            reason: count for reason, count in found.pop("skipped").items() if reason not in pairs.skipped
        }
        found["interactions"] = sum(found[part] for part in PARTS)
        job.check(memory)
    except TagcError as error:
        found["problem"] = str(error)
    return found
