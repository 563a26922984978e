"""From a log, or given parts, to a run's data: filtered, split and numbered."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from tagc_dist.config import DataSettings
from tagc_dist.data.dataset import CARRIED, PARTS, TEST, TRAIN, VALID, Dataset
from tagc_dist.data.dates import NO_TIME
from tagc_dist.data.events import LIKED, PART, TIME, Events
from tagc_dist.data.feedback import format_feedback, summarize_feedback
from tagc_dist.data.ids import Ids
from tagc_dist.data.interactions import (
    Interactions,
    item_counts,
    lengths,
    no_pairs,
    renumbered,
    reshaped,
    selected,
    without,
)
from tagc_dist.data.pairs import Earlier, Pairs, read_pairs
from tagc_dist.data.seen import SeenEvents
from tagc_dist.data.sieve import format_skipped_rows
from tagc_dist.data.sources import LOG, Files
from tagc_dist.data.splits import hold_out, in_k_core, of_held_out_users
from tagc_dist.data.stored_events import filter_stored_events
from tagc_dist.data.time_splits import (
    by_last_baskets,
    by_points_in_time,
    has_second_baskets,
    repeats_by_time,
    some_last_baskets,
)
from tagc_dist.errors import TagcError

# Enough to choose an epoch with. Taking more out of a given train part would only cost accuracy.
MOST_VALID_TAKEN_FROM_TRAIN = 50_000
ENOUGH_USERS_TO_VALIDATE = 200

logger = logging.getLogger(__name__)


def load_dataset(
    data: Any, settings: DataSettings, seed: int, files: Files | None = None, earlier: Earlier | None = None
) -> Dataset:
    """`files` are those of a path, if they are known already."""
    pairs = read_pairs(data, settings, files, earlier)
    for source in pairs.sources[:1]:
        columns = ", ".join(f"{role}: {name}" for role, name in source["columns"].items())
        logger.info("Columns (%s): %s.", source["format"], columns)
    for feedback in summarize_feedback(pairs.value_counts, settings).values():
        logger.info("%s", format_feedback(feedback))
    for warning in pairs.warnings():
        logger.warning("%s", warning)
    return split_pairs(pairs, settings, seed, earlier)


def split_pairs(pairs: Pairs, settings: DataSettings, seed: int, earlier: Earlier | None = None) -> Dataset:
    """The `earlier` events join these, and what was trained on then is in train."""
    rng, skipped, shape = np.random.default_rng(seed), pairs.skipped.copy(), (len(pairs.users), len(pairs.items))
    nothing = no_pairs(shape)
    old = Events.of_pairs(nothing)
    trained = nothing
    seen = [pairs.seen]
    is_unchanged = False
    if earlier:
        stored = filter_stored_events(earlier, pairs, settings)
        old = stored.events.widened(shape)
        trained = reshaped(earlier.trained, shape)
        seen.append(stored.seen)
        skipped += stored.skipped
        has_same_limits = all(
            getattr(settings, key) == getattr(earlier.settings, key) for key in ("min_interactions", "max_interactions")
        )
        is_unchanged = has_same_limits and not pairs.everything.nnz and len(old) == len(earlier.events)
    if is_unchanged:  # the stored events passed the k-core together with negative labels, which are not stored
        settings = settings.model_copy(update={"min_interactions": 1})
    span = pairs.span()
    latest = span[1] if span else int(old.column(TIME).max(initial=NO_TIME))
    if LOG in pairs.events:
        events = Events.joined([pairs.events[LOG], old]) if earlier else pairs.events[LOG]
        if not len(events):
            reasons = format_skipped_rows(skipped)
            raise TagcError(f"The settings leave no interactions, neither new nor stored.{reasons}")
        log, times = _filtered(events.pairs, events.first_times(), settings, skipped)
        if skipped["below data.min_interactions"]:
            seen.append(SeenEvents.from_events(pairs.users, pairs.items, _get_sparse_events(events, log, settings)))
        is_new = of_held_out_users(log, settings.new_user_share, rng)
        new_users, (log, times) = selected(log, is_new), _where(log, times, ~is_new)
        parts, split, words = _split_log(log, times, latest, settings, rng)
        parts += [new_users, nothing]
        if earlier:
            parts = _with_trained(parts, (log + new_users).multiply(trained))
    else:
        parts, split, words = [pairs.parts.get(name, nothing) for name in PARTS] + [nothing], "given", "as given"
        if earlier:
            trained = trained.multiply(old.pairs)
            skipped["held out, but trained on before"] = (parts[VALID] + parts[TEST]).multiply(trained).nnz
            parts = _with_trained([*parts[:CARRIED], without(old.pairs, pairs.everything)], trained)
        events = _given_events(pairs, old, trained)
    follows_time = TIME in events.columns and "random" not in (split, settings.split)
    if not earlier and _lacks_validation(parts, split, settings):
        times = pairs.events["train"].first_times() if follows_time and split == "given" else None
        parts[TRAIN], parts[VALID] = _drawn_valid(parts[TRAIN] + parts[VALID], times, settings, rng)
        words += ", with valid drawn from train"

    disliked = [nothing] * len(parts)
    if LIKED in events.columns:
        seen.append(SeenEvents.from_events(pairs.users, pairs.items, events.where(~events.columns[LIKED])))
        events, parts, disliked = _without_negative_labels(events, parts, settings)
        skipped["below data.positive_rating"] = sum(part.nnz for part in disliked)
    if settings.sparsity:
        parts[TRAIN], dropped = hold_out(parts[TRAIN], settings.sparsity, rng)
        parts[CARRIED] += dropped

    user_order, item_order = (_by_first_part([*map(counts, parts)]) for counts in (lengths, item_counts))
    user_numbers, item_numbers = _numbers(user_order, shape[0]), _numbers(item_order, shape[1])
    numbered = None
    if events.details:
        events = _labelled(events, parts)
        if split in ("last", "time"):
            events = repeats_by_time(events, split == "time", int(old.column(TIME).max(initial=NO_TIME)))
        rows = user_numbers[events.users], item_numbers[events.items]
        numbered = Events.of_rows(*rows, events.columns, (len(user_order), len(item_order)))
    return Dataset(
        Ids(pairs.users.take(user_order)),
        Ids(pairs.items.take(item_order)),
        **{
            name: renumbered(part, user_order, item_numbers, len(item_order))
            for name, part in zip((*PARTS, "carried"), parts, strict=True)
        },
        disliked=disliked[TRAIN][user_order][:, item_order].sorted_indices(),
        events=numbered,
        split=split,
        split_in_words=words + ", except what was trained on before" * bool(earlier),
        skipped=dict(+skipped),
        date_order=pairs.date_order,
        follows_time=follows_time,
        seen=SeenEvents.merge(seen),
        is_unchanged=is_unchanged,
    )


def _get_sparse_events(events: Events, k_core: Interactions, settings: DataSettings) -> Events:
    """Return the events that data.min_interactions drops, without those of the users above data.max_interactions."""
    is_included_user = lengths(events.pairs) <= (settings.max_interactions or np.inf)
    return events.where(is_included_user[events.users] & ~events.among(k_core))


def _without_negative_labels(
    events: Events, parts: list[Interactions], settings: DataSettings
) -> tuple[Events, list[Interactions], list[Interactions]]:
    """The events and parts that are left, and each part's negative labels. A pair that was ever liked has none."""
    events = events.where(events.columns[LIKED])
    events = replace(events, columns={name: one for name, one in events.columns.items() if name != LIKED})
    events = Events.of_rows(events.users, events.items, events.columns, events.shape)
    disliked = [without(part, events.pairs) for part in parts]
    if disliked[TRAIN].nnz == parts[TRAIN].nnz:
        raise TagcError(f"data.positive_rating={settings.positive_rating:g} leaves no interactions to train on.")
    return events, [*map(without, parts, disliked)], disliked


def _with_trained(parts: list[Interactions], trained: Interactions) -> list[Interactions]:
    return [parts[TRAIN] + trained, *(without(part, trained) for part in parts[VALID:])]


def _given_events(pairs: Pairs, old: Events, trained: Interactions) -> Events:
    """With each one's file as its part, if they have any details."""
    if not any(events.details for events in (old, *pairs.events.values())):
        return old
    given = [events.labelled(PARTS.index(name)) for name, events in pairs.events.items()]
    return Events.joined([*given, old.labelled(np.where(old.among(trained), TRAIN, CARRIED))])


def _labelled(events: Events, parts: list[Interactions]) -> Events:
    """With its pair's first part, or a later one that it has already. Those of no part are dropped."""
    labels = no_pairs(events.shape).astype(np.int8)
    for part, pairs in enumerate(parts):
        labels = labels.maximum(pairs * np.int8(len(parts) - part)) if pairs.nnz else labels
    found = len(parts) - events.among(labels)
    return events.labelled(np.maximum(found, events.column(PART))).where(found < len(parts))


def _lacks_validation(parts: list[Interactions], split: str, settings: DataSettings) -> bool:
    trained, validated = (np.count_nonzero(lengths(parts[part])) for part in (TRAIN, VALID))
    enough = {"given": 1, "last": min(ENOUGH_USERS_TO_VALIDATE, trained / 10)}.get(split, 0)
    return bool(validated < enough and settings.valid_share)


def _drawn_valid(
    train: Interactions, times: np.ndarray | None, settings: DataSettings, rng: np.random.Generator
) -> tuple[Interactions, Interactions]:
    share = min(settings.valid_share, MOST_VALID_TAKEN_FROM_TRAIN / train.nnz)
    if times is not None and (held := some_last_baskets(train, times, share, rng)).any():
        return selected(train, ~held), selected(train, held)
    return hold_out(train, share, rng)


def _filtered(
    log: Interactions, times: np.ndarray | None, settings: DataSettings, skipped: Counter[str]
) -> tuple[Interactions, np.ndarray | None]:
    """Without the users who have too many pairs, and then its k-core. It adds the pairs that go to `skipped`."""
    rules = {
        "above data.max_interactions": lambda: np.repeat(
            lengths(log) <= (settings.max_interactions or np.inf), lengths(log)
        ),
        "below data.min_interactions": lambda: in_k_core(log, settings.min_interactions),
    }
    for reason, rule in rules.items():
        if not (keep := rule()).any():
            key = reason.partition(".")[2]
            raise TagcError(f"data.{key}={getattr(settings, key)} leaves no interactions.")
        skipped[reason] = int(log.nnz - np.count_nonzero(keep))
        log, times = _where(log, times, keep)
    return log, times


def _where(log: Interactions, times: np.ndarray | None, keep: np.ndarray) -> tuple[Interactions, np.ndarray | None]:
    return (log, times) if keep.all() else (selected(log, keep), None if times is None else times[keep])


def _split_log(
    log: Interactions, times: np.ndarray | None, latest: int, settings: DataSettings, rng: np.random.Generator
) -> tuple[list[Interactions], str, str]:
    """Train, valid and test, and the split's name and description."""

    def divided(parts: np.ndarray) -> list[Interactions]:
        return [selected(log, parts == part) for part in (TRAIN, VALID, TEST)]

    reason = ""
    if times is not None and settings.splits_at_a_time:
        parts, points = by_points_in_time(times, latest, settings)
        return divided(parts), "time", f"by time, with {points}"
    if times is not None and settings.split != "random":
        parts = by_last_baskets(log, times, settings)
        if settings.split or has_second_baskets(log, times) or not settings.valid_share + settings.test_share:
            return divided(parts), "last", "by time: each user's last baskets are held out"
        reason = ", since no user has two different times"
    rest, test = hold_out(log, settings.test_share, rng)
    return (
        [*hold_out(rest, settings.valid_share / (1 - settings.test_share), rng), test],
        "random",
        f"random for each user{reason}",
    )


def _by_first_part(counts_by_part: list[np.ndarray]) -> np.ndarray:
    """The numbers that occur, ordered by the first part they occur in."""
    occurs = np.stack(counts_by_part) > 0
    present = np.flatnonzero(occurs.any(axis=0))
    return present[np.argsort(occurs.argmax(axis=0)[present], kind="stable")]


def _numbers(order: np.ndarray, count: int) -> np.ndarray:
    numbers = np.zeros(count, np.int32)
    numbers[order] = np.arange(len(order))
    return numbers
