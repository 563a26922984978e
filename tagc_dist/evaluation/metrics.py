"""Precision, recall and NDCG with binary relevance."""

import numpy as np
from scipy.sparse import csr_array

from tagc_dist.data.interactions import entries
from tagc_dist.evaluation.ranking import NO_ITEM

CUTOFFS = (5, 10, 20)
METRICS = tuple(f"{name}@{cutoff}" for name in ("precision", "recall", "ndcg") for cutoff in CUTOFFS)

Figures = dict[str, float]


def discounts(ranks: int) -> np.ndarray:
    return 1 / np.log2(np.arange(ranks) + 2)


def find_hits(lists: np.ndarray, held_out: csr_array) -> np.ndarray:
    """Whether each listed item is one of that row's held-out items."""
    return entries(held_out, lists).astype(bool) & (lists != NO_ITEM)


def user_metrics(hits: np.ndarray, held_out_counts: np.ndarray) -> np.ndarray:
    """(users, METRICS)."""
    found = [hits[:, :cutoff].sum(axis=1) for cutoff in CUTOFFS]
    precision = [count / cutoff for count, cutoff in zip(found, CUTOFFS, strict=True)]
    recall = [count / held_out_counts for count in found]
    ndcg = []
    for cutoff in CUTOFFS:
        top = hits[:, :cutoff]
        best_possible = discounts(cutoff).cumsum()[np.minimum(held_out_counts, cutoff) - 1]
        ndcg.append((top * discounts(top.shape[1])).sum(axis=1) / best_possible)
    return np.stack(precision + recall + ndcg, axis=1)


def confusion(lists: np.ndarray, hits: np.ndarray, relevant: int, candidates: int) -> dict[str, dict[str, int]]:
    """For each K, the users' unmasked pairs by whether they were held out and whether they were listed."""
    found = {}
    for cutoff in CUTOFFS:
        right, listed = int(hits[:, :cutoff].sum()), int((lists[:, :cutoff] != NO_ITEM).sum())
        found[f"@{cutoff}"] = {
            "true_positive": right,
            "false_positive": listed - right,
            "false_negative": relevant - right,
            "true_negative": candidates - listed - relevant + right,
        }
    return found


def mean_figures(by_user: np.ndarray) -> Figures:
    return dict(zip(METRICS, by_user.mean(axis=0).tolist(), strict=True))


def users_with_items(interactions: csr_array) -> np.ndarray:
    return np.flatnonzero(np.diff(interactions.indptr))
