"""A made-up log with planted tastes, for the demo and for tests."""

import numpy as np
import pyarrow as pa

GENRES = ("jazz", "rock", "folk", "soul", "opera", "techno", "metal", "reggae")


def planted_tastes(users: int = 2000, items: int = 1200, mean_history: int = 25, seed: int = 0) -> pa.Table:
    """Each user has a genre, and a corner of it that they like best. A tenth of their picks are plain hits.

    Ids show the genre: the user `jazz-fan-8` mostly has items such as `jazz-16`.
    """
    rng = np.random.default_rng(seed)
    genres, shelf = len(GENRES), items // len(GENRES)
    history_lengths = 3 + rng.geometric(1 / max(mean_history - 3, 1), users)
    user = np.repeat(np.arange(users), history_lengths)

    corner = rng.integers(shelf, size=users)
    place = np.rint(corner[user] + rng.laplace(scale=shelf / 10, size=len(user))).astype(int) % shelf
    by_taste = place * genres + user % genres
    hits = rng.permutation(shelf * genres)[(shelf * genres * rng.random(len(user)) ** 4).astype(int)]
    item = np.where(rng.random(len(user)) < 0.1, hits, by_taste)

    user_ids = pa.array(f"{GENRES[number % genres]}-fan-{number}" for number in range(users))
    item_ids = pa.array(f"{GENRES[number % genres]}-{number}" for number in range(shelf * genres))
    return pa.table({"user": user_ids.take(user), "item": item_ids.take(item)})
