"""Accuracy for users with little history and for items with few users, and how much of the catalogue is offered."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tagc_dist.evaluation.metrics import CUTOFFS, mean_figures
from tagc_dist.evaluation.ranking import NO_ITEM

HISTORY_GROUPS = (0, 1, 2, 3, 6, 11, 21, 51)  # where each group starts
POPULARITY_GROUPS = (0, 1, 6, 21, 101, 501)


def by_history(by_user: np.ndarray, history_lengths: np.ndarray) -> list[dict[str, Any]]:
    return [
        {"history": label, "users": int(members.sum()), **mean_figures(by_user[members])}
        for label, members in _groups(history_lengths, HISTORY_GROUPS)
    ]


def by_popularity(
    lists: np.ndarray, hits: np.ndarray, held_out: np.ndarray, degrees: np.ndarray
) -> list[dict[str, Any]]:
    """Recall among the held-out pairs of each group of items. `held_out` counts those pairs for each item."""
    found = {cutoff: np.bincount(lists[:, :cutoff][hits[:, :cutoff]], minlength=len(degrees)) for cutoff in CUTOFFS}
    groups = []
    for label, members in _groups(degrees, POPULARITY_GROUPS):
        if pairs := int(held_out[members].sum()):
            recall = {f"recall@{cutoff}": float(counts[members].sum() / pairs) for cutoff, counts in found.items()}
            groups.append({"item_users": label, "items": int(members.sum()), "held_out": pairs, **recall})
    return groups


def coverage(lists: np.ndarray, item_count: int) -> dict[str, float]:
    """The share of the items that are in anybody's list."""
    tops = {cutoff: lists[:, :cutoff] for cutoff in CUTOFFS}
    return {f"coverage@{k}": np.count_nonzero(np.bincount(top[top != NO_ITEM])) / item_count for k, top in tops.items()}


def _groups(counts: np.ndarray, starts: Sequence[int]) -> Iterator[tuple[str, np.ndarray]]:
    for first, end in zip(starts, [*starts[1:], np.inf], strict=True):
        members = (counts >= first) & (counts < end)
        if members.any():
            yield f"{first}+" if end == np.inf else str(first) if end == first + 1 else f"{first}-{end - 1}", members
