"""What an encoder is shown of its users' histories in training. The items to be found stay as they are.

Feature masking is in `NodeNoise`. Several at once are their fusion.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tagc_dist.config import Settings
from tagc_dist.graph.bipartite import Graph
from tagc_dist.graph.block import Edges
from tagc_dist.training.draws import uniforms

Chances = Callable[[int], np.ndarray]  # from the number of a use, one for each edge


class Shown(NamedTuple):
    items: np.ndarray  # for each edge
    weights: np.ndarray


def shown_of(own: Edges, graph: Graph, settings: Settings, seed: Callable[[int], int]) -> Shown:
    def chances(use: int) -> np.ndarray:
        return uniforms(own.numbers, seed(use))

    augment, shown = settings.augment, Shown(own.neighbours, np.ones(len(own.numbers), np.float32))
    if graph.ages is not None and settings.model.recency:
        ages = shuffled(graph.ages[own.numbers], own, augment.shuffle, chances)
        shown = shown._replace(weights=with_mean_square_1(ages**-settings.model.recency, own))
    if augment.subsample:
        shown = subsampled(shown, augment.subsample, chances)
    return with_noise(shown, graph, augment.noise, chances) if augment.noise else shown


def subsampled(shown: Shown, share: float, chances: Chances) -> Shown:
    """Without about this share of the items."""
    return shown._replace(weights=shown.weights * (chances(0) >= share))


def with_noise(shown: Shown, graph: Graph, share: float, chances: Chances) -> Shown:
    """About this share of the items gives way to ones that others have, as if they were slips."""
    others = graph.neighbours["user"][(chances(1) * graph.edge_count).astype(np.int32)]
    return shown._replace(items=np.where(chances(2) < share, others, shown.items))


def shuffled(ages: np.ndarray, own: Edges, share: float, chances: Chances) -> np.ndarray:
    """About this share of each user's items trade their places in the sequence."""
    if not share:
        return ages
    moving, found = np.flatnonzero(chances(3) < share), ages.copy()
    found[moving] = ages[moving[np.lexsort((chances(4)[moving], own.owners[moving]))]]
    return found


def with_mean_square_1(weights: np.ndarray, own: Edges) -> np.ndarray:
    """For each user."""
    counts = np.diff(own.offsets)
    scales = np.sqrt(np.bincount(own.owners, weights**2, len(counts)) / counts).astype(np.float32)
    return weights / scales[own.owners]
