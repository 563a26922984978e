"""Values for the settings that the user left open, from the shape of the training data and the memory at hand."""

import logging
import math
from typing import Any

import numpy as np

from tagc_dist.config import PAIRWISE_FORMS, Settings
from tagc_dist.data.dataset import Dataset
from tagc_dist.data.interactions import Interactions, trimmed
from tagc_dist.errors import TagcError
from tagc_dist.training.memory import GIB, UNLIMITED_MEMORY, MemoryBudget, Shape, estimate_memory_usage

MOST_EDGES = 2**31 - 1  # they are numbered in 32 bits
MOST_EDGES_FOR_EXACT = 5_000_000
DEFAULT_FANOUT = [6, 3]
MOST_EDGES_FOR_RIDGE = 150_000  # with more, the VAE learns the same
STEPS_AN_EPOCH = 8
RECENCY_TO_SHUFFLE = 0.25
MOST_ITEMS_FOR_FULL_WIDTH = 32_768
MOST_SCORES_TO_VALIDATE_ALWAYS = 10_000_000  # past this, ranking every item is much of an epoch's time
MOST_SCORES_TO_VALIDATE = 400_000_000
MOST_SCORES_TO_MEASURE = 4_000_000_000
# What may be halved to fit the memory, and how far.
LEAST = {"model.latent_dim": 32, "model.dim": 32, "model.tasks": 8, "train.batch_size": 256}

logger = logging.getLogger(__name__)


def sized(settings: Settings, dataset: Dataset, memory: MemoryBudget = UNLIMITED_MEMORY) -> Settings:
    """`memory` is the budget of one worker."""
    given = {key: value for key, value in settings.flat().items() if value is not None}
    given.setdefault("data.date_order", dataset.date_order)  # a later file may be too short to show it
    if given.get("graph.fanout") == "sampled":
        given["graph.fanout"] = DEFAULT_FANOUT
    if settings.augment.shuffle:
        given.setdefault("model.recency", RECENCY_TO_SHUFFLE)
    if settings.model.form in (*PAIRWISE_FORMS, "two-tower"):
        given |= {"model.latent_dim": 0, "model.tasks": 1, "model.ridge": False, "views.slope": 0}
    train, shape = trimmed(dataset.train), dataset_shape(dataset)
    found = wanted = settings.changed(_by_shape(Shape.of(train), dataset.parts_were_given, given) | given)
    while estimate_memory_usage(found, shape, memory).fraction > 1:
        smaller = [found.changed(change) for change in _economies(found.flat()) if not change.keys() & given.keys()]
        if not smaller:
            return found
        found = min(smaller, key=lambda one: estimate_memory_usage(one, shape, memory).fraction)
    before = wanted.flat()
    if changes := [f"{key}={value}" for key, value in found.flat().items() if value != before[key]]:
        usage = estimate_memory_usage(wanted, shape, memory)
        logger.warning(
            "To fit into %.1f GiB of %s, this run has %s.", usage.available / GIB, usage.kind, " ".join(changes)
        )
    return found


def check_memory(settings: Settings, dataset: Dataset, memory: MemoryBudget) -> None:
    shape = dataset_shape(dataset)
    if (edges := shape.edges) > MOST_EDGES:
        raise TagcError(f"The log has {edges:,} interactions, and the most that a run can take is {MOST_EDGES:,}.")
    usage = estimate_memory_usage(settings, shape, memory)
    if usage.fraction > 1:
        raise TagcError(
            f"This run needs about {usage.needed / GIB:,.1f} GiB of {usage.kind} for each worker, and "
            f"{usage.available / GIB:,.1f} GiB are at hand. Lower {', '.join(LEAST)} or graph.fanout, or drop rare "
            "users and items with data.min_interactions. If there is more memory, give it as train.memory_gib."
        )


def dataset_shape(dataset: Dataset) -> Shape:
    return Shape.of(dataset.train)._replace(edges=dataset.train.nnz + dataset.valid.nnz + dataset.test.nnz)


def first_penalty(train: Interactions) -> float:
    """The ridge part's, and where the search for EASE's starts."""
    return float(_power_of_two(4 * _mean_degree(Shape.of(train)), 8, 4096))


def _by_shape(shape: Shape, parts_were_given: bool, given: dict[str, Any]) -> dict[str, Any]:
    users, items, edges = shape
    degree, users_an_item, is_large = _mean_degree(shape), edges / items, edges > MOST_EDGES_FOR_EXACT
    is_small = users * items <= MOST_SCORES_TO_VALIDATE_ALWAYS
    fanout = given.get("graph.fanout", DEFAULT_FANOUT if is_large else "exact")
    batch_size = given.get("train.batch_size", _power_of_two(users / STEPS_AN_EPOCH, 32, 4096))
    # On large data, time goes into moving the items' rows, and memory into holding them.
    narrow = is_large and items > MOST_ITEMS_FOR_FULL_WIDTH
    widest = _power_of_two(2**25 / items, 128, 512) if narrow else 1024 if items <= MOST_ITEMS_FOR_FULL_WIDTH else 512
    return {
        "graph.fanout": fanout,
        # A sparse graph needs more hops and a softer softmax. Sampled hops multiply, so they stay at two.
        "graph.layers": 2 if fanout != "exact" or degree >= 16 else 4 if degree >= 8 else 6,
        # Cosines over a small catalogue need not be spread as far.
        "loss.ranking_temperature": round(min(max(0.7 / math.sqrt(degree), 1.2 / math.log(items + 1)), 0.35), 3),
        "model.dim": 64 if narrow else 128,
        # Width pays where items are many and far apart, as long as there are interactions to fill it.
        "model.latent_dim": _power_of_two(min(items / 4, 16 * items / degree, 64 * degree), 16, widest),
        # A wide decoder learns a few hundred users by heart, unless noise drowns the detail.
        "model.latent_noise": round(float(np.clip(1500 / users - 0.5, 0, 2)), 2),
        # A task's profile needs about one interaction an item to go on, and several users.
        "model.tasks": _power_of_two(min(1.5 * users_an_item, users / 16, 2**23 / items, 2**26 / users), 8, 256),
        "model.ridge": edges <= MOST_EDGES_FOR_RIDGE and min(users, items) <= min(4096, 2**26 / items),
        # An item with few users is soon learnt by heart.
        "views.keep": 0.8 if users_an_item >= 24 else 0.6,
        # In a sparse graph, an edge that seems unlikely is often the only evidence there is.
        "views.slope": 1.5 if degree >= 64 else 0.5,
        "train.decoder_learning_rate": round(float(np.clip(0.01 * math.sqrt(users_an_item), 0.03, 0.08)), 3),
        "train.batch_size": batch_size,
        # A few items hold most of a user's squared scores, so a small sample misses them. A batch touches about
        # this many anyway.
        "loss.reconstruction_items": 16_384 if narrow else max(12 * batch_size, 16_384),
        "loss.ranking_items": 2048 if narrow else 4096,
        "train.validate_every": 1 if is_small or is_large else 2,
        # Few users' figures are noisy, and many users' epochs are long.
        "train.patience": 8 if is_small else 3 if is_large else 5,
        "train.validation_users": int(np.clip(MOST_SCORES_TO_VALIDATE // items, 2000, 16_000)),
        "train.measured_users": int(np.clip(MOST_SCORES_TO_MEASURE // items, 4000, 10**9)),
        "train.refit": not parts_were_given,
    }


def _economies(flat: dict[str, Any]) -> list[dict[str, Any]]:
    changes: list[dict[str, Any]] = [{key: flat[key] // 2} for key, least in LEAST.items() if flat[key] > least]
    if flat["graph.fanout"] != "exact" and min(flat["graph.fanout"]) > 2:
        changes.append({"graph.fanout": [max(hop // 2, 2) for hop in flat["graph.fanout"]]})
    return changes


def _mean_degree(shape: Shape) -> float:
    """The geometric mean of the users' and the items' mean degree."""
    return shape.edges / math.sqrt(shape.users * shape.items)


def _power_of_two(near: float, least: int, most: int) -> int:
    return int(np.clip(2 ** round(math.log2(near)), least, most))
