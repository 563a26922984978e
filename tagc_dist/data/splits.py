"""Filtering one log, and holding part of it out."""

import math

import numpy as np

from tagc_dist.data.interactions import Interactions, item_counts, lengths, selected

USERS_AT_ONCE = 8192


def in_k_core(interactions: Interactions, minimum: int) -> np.ndarray:
    """Whether each pair is in the largest subset in which every user and item has at least `minimum` pairs."""
    kept = np.ones(interactions.nnz, bool)
    while minimum > 1:
        keep = np.repeat(lengths(interactions) >= minimum, lengths(interactions))
        keep &= (item_counts(interactions) >= minimum)[interactions.indices]
        if keep.all():
            break
        interactions, kept[kept.copy()] = selected(interactions, keep), keep
    return kept


def hold_out(interactions: Interactions, share: float, rng: np.random.Generator) -> tuple[Interactions, Interactions]:
    """What is left, and a random share of each user's items. Every user keeps at least one.

    Counts are rounded at random, so that short histories are held out as often as long ones.
    """
    counts = lengths(interactions)
    held = _drawn(interactions, np.minimum(np.floor(counts * share + rng.random(len(counts))), counts - 1), rng)
    return selected(interactions, ~held), selected(interactions, held)


def of_held_out_users(interactions: Interactions, share: float, rng: np.random.Generator) -> np.ndarray:
    """Whether each pair is of a random share of the users. At least one user is left."""
    users, chosen = np.flatnonzero(lengths(interactions)), np.zeros(interactions.shape[0], bool)
    chosen[rng.choice(users, min(math.ceil(share * len(users)), len(users) - 1), replace=False)] = True
    return np.repeat(chosen, lengths(interactions))


def sample_of_each(interactions: Interactions, counts: np.ndarray, rng: np.random.Generator) -> Interactions:
    """At most `counts[user]` of each user's items, at random."""
    return selected(interactions, _drawn(interactions, counts, rng))


def sample_of_users(users: np.ndarray, most: int, seed: int) -> np.ndarray:
    """All of them if they are few enough, ascending."""
    return users if len(users) <= most else np.sort(np.random.default_rng(seed).choice(users, most, replace=False))


def _drawn(interactions: Interactions, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Whether each pair is among the first `counts[user]` when its user's pairs are shuffled."""
    offsets, chosen = interactions.indptr, np.empty(interactions.nnz, bool)
    for first in range(0, interactions.shape[0], USERS_AT_ONCE):
        starts = offsets[first : first + USERS_AT_ONCE + 1]
        users = np.repeat(np.arange(first, first + len(starts) - 1), np.diff(starts))
        shuffled = np.argsort(users + rng.random(len(users)) / 2)
        chosen[starts[0] + shuffled] = np.arange(starts[0], starts[-1]) - offsets[users] < counts[users]
    return chosen
