"""Large graphs as files that are mapped into memory: built once for all runs and workers on a node, and held once."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from tagc_dist import storage

FEWEST_EDGES = 2_000_000  # a smaller graph is not worth a file
MOST_GRAPHS = 4
ARRAYS = 5
LAYOUT = b"1"  # changes with the arrays' meaning

logger = logging.getLogger(__name__)


def cached(offsets: np.ndarray, items: np.ndarray, build: Callable[[], Sequence[np.ndarray]]) -> Sequence[np.ndarray]:
    """The ARRAYS that `build` makes of these interactions."""
    if len(items) < FEWEST_EDGES:
        return build()
    digest = hashlib.sha256(LAYOUT)
    for array in (offsets, items):
        digest.update(array.data)
    graphs = storage.cache_folder("graphs")
    folder = graphs / f"graph-{digest.hexdigest()[:32]}"
    try:
        graphs.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(graphs / "lock"):
            if not folder.exists():
                _store(build(), folder)
            folder.touch()
            return [np.load(folder / f"{number}.npy", mmap_mode="c") for number in range(ARRAYS)]
    except (OSError, ValueError, EOFError) as error:
        logger.warning("The graph stays in memory, because its cache in %s cannot be used: %s", graphs, error)
        return build()


def _store(arrays: Sequence[np.ndarray], folder: Path) -> None:
    """In place of the graph that was used longest ago. A run that has that one open keeps it."""
    unfinished = folder.with_name("unfinished")
    by_last_use = sorted(folder.parent.glob("graph-*"), key=os.path.getmtime, reverse=True)
    for old in by_last_use[MOST_GRAPHS - 1 :]:
        shutil.rmtree(unfinished, ignore_errors=True)
        old.rename(unfinished)  # so that none is ever found half deleted
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir()
    try:
        for number, array in enumerate(arrays):
            with open(unfinished / f"{number}.npy", "wb") as file:
                np.save(file, array)
                file.flush()
                os.fsync(file.fileno())
        unfinished.rename(folder)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
