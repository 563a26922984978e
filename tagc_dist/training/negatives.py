"""Items that users do not have, as edges beside their own."""

from collections.abc import Callable

import numpy as np

from tagc_dist.graph.bipartite import Graph
from tagc_dist.graph.block import Edges
from tagc_dist.training.draws import uniforms

MOST_TRIES = 8


def unobserved(own: Edges, item_count: int, seed: Callable[[int], int]) -> tuple[Edges, np.ndarray]:
    """A uniform draw for each edge, and its weight: 0 if every try gave one of the user's own items, or else 1."""
    starts = own.owners * item_count
    own_pairs, items, pending = starts + own.neighbours, np.empty_like(own.neighbours), np.arange(len(starts))
    for attempt in range(MOST_TRIES):
        items[pending] = uniforms(own.numbers[pending], seed(attempt)) * item_count
        pairs = starts[pending] + items[pending]
        pending = pending[own_pairs.take(own_pairs.searchsorted(pairs), mode="clip") == pairs]
    weights = np.ones(len(items), np.float32)
    weights[pending] = 0
    return own._replace(neighbours=items), weights


def labelled(graph: Graph, users: np.ndarray) -> tuple[Edges, np.ndarray]:
    assert graph.disliked is not None
    rows = graph.disliked[users]
    return Edges(rows.indptr, rows.indices, np.arange(rows.nnz)), np.ones(rows.nnz, np.float32)
