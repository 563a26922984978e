"""Sets of (user number, item number) pairs, held as sparse boolean matrices with sorted rows."""

import numpy as np
from scipy.sparse import csr_array

type Interactions = csr_array


def from_pairs(users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> Interactions:
    """Repeated pairs count once."""
    pairs = (users.astype(np.int32, copy=False), items.astype(np.int32, copy=False))
    return csr_array((np.ones(len(users), bool), pairs), shape=shape)


def no_pairs(shape: tuple[int, int]) -> Interactions:
    return csr_array(shape, dtype=bool)


def entries(matrix: csr_array, lists: np.ndarray) -> np.ndarray:
    """For a list of items in each row. A negative item stands for the first."""
    rows = np.repeat(np.arange(len(lists), dtype=np.int32), lists.shape[1])
    return matrix[rows, lists.ravel().clip(min=0)].reshape(lists.shape)


def lengths(interactions: Interactions) -> np.ndarray:
    """How many items each user has."""
    return np.diff(interactions.indptr)


def item_counts(interactions: Interactions) -> np.ndarray:
    """How many users each item has."""
    counts = np.zeros(interactions.shape[1], np.int64)
    np.add.at(counts, interactions.indices, 1)  # `bincount` would copy the pairs to int64
    return counts


def user_of_each_pair(interactions: Interactions) -> np.ndarray:
    return np.repeat(np.arange(interactions.shape[0], dtype=np.int32), lengths(interactions))


def selected(interactions: Interactions, keep: np.ndarray) -> Interactions:
    """The pairs for which `keep`, in storage order, is true."""
    return of_rows(offsets_after(interactions.indptr, keep), interactions.indices[keep], interactions.shape)


def offsets_after(offsets: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Where each row starts when only the flagged entries are left."""
    kept_before = np.zeros(len(keep) + 1, offsets.dtype)
    np.cumsum(keep, dtype=kept_before.dtype, out=kept_before[1:])
    return kept_before[offsets]


def of_rows(offsets: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> Interactions:
    return csr_array((np.ones(len(items), bool), items, offsets), shape=shape)


def of_users(interactions: Interactions, users: np.ndarray) -> Interactions:
    """With the other users' rows empty."""
    chosen = np.zeros(interactions.shape[0], bool)
    chosen[users] = True
    return selected(interactions, np.repeat(chosen, lengths(interactions)))


def without(interactions: Interactions, unwanted: Interactions) -> Interactions:
    return interactions > unwanted


def reshaped(interactions: Interactions, shape: tuple[int, int]) -> Interactions:
    """Cut or padded to a shape. It shares the items' array where it can."""
    offsets = np.pad(interactions.indptr[: shape[0] + 1], (0, max(shape[0] - interactions.shape[0], 0)), "edge")
    items = interactions.indices[: offsets[-1]]
    if items.max(initial=-1) < shape[1]:
        return of_rows(offsets, items, shape)
    kept = selected(of_rows(offsets, items, (shape[0], interactions.shape[1])), items < shape[1])
    return of_rows(kept.indptr, kept.indices, shape)


def renumbered(interactions: Interactions, users: np.ndarray, item_numbers: np.ndarray, items: int) -> Interactions:
    """The rows of these users, with a new number for each of the `items` that occur."""
    rows = interactions[users]
    return of_rows(rows.indptr, item_numbers[rows.indices], (len(users), items)).sorted_indices()


def trimmed(interactions: Interactions) -> Interactions:
    """Without the users and items after the last ones that have a pair."""
    users = int(np.flatnonzero(lengths(interactions))[-1]) + 1
    return reshaped(interactions, (users, interactions.indices.max() + 1))
