"""The cases of `tagc evaluate`: a file's pairs, and what the model may know when it looks for them."""

import math
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from tagc_dist.data.dataset import TRAIN
from tagc_dist.data.events import PART, TIME, Events
from tagc_dist.data.ids import Ids
from tagc_dist.data.interactions import lengths, no_pairs
from tagc_dist.data.timeline import Timeline
from tagc_dist.errors import TagcError
from tagc_dist.recommender.cases import Cases

Repeats = Literal["skip", "count"] | None


def scored_cases(
    scored: Events, stored: Events, fresh: Events, repeats: Repeats, half_life: float | None, ids: tuple[Ids, Ids]
) -> Cases:
    """All have the same shape. Events that are scored, or come later, are taken out of what is known."""
    if repeats not in ("skip", "count", None):
        raise TagcError(f"repeats must be skip or count, not {repeats!r}.")
    is_trained = stored.columns[PART] == TRAIN
    hidden = _are_scored(stored, scored, repeats, is_trained)
    if (leaked := stored.where(hidden & is_trained).pairs.tocoo()).nnz:
        user, item = (side.take(numbers[:1])[0].as_py() for side, numbers in zip(ids, leaked.coords, strict=True))
        advice = "Evaluate on later events." if repeats else "If they are later repeats, pass --repeats skip or count."
        raise TagcError(
            f"The model was trained on {leaked.nnz:,} of these {scored.pairs.nnz:,} pairs, such as user {user!r} with "
            f"item {item!r}, so figures on them would mean nothing. {advice}"
        )
    stored = stored.labelled(None).where(~hidden)
    known = Events.joined([stored, fresh.where(~_are_scored(fresh, scored, repeats, True))]) if fresh else stored
    if repeats == "skip" and not (scored := scored.where(~scored.among(known.mask()))):
        raise TagcError("All of these pairs are repeats, so none is left to evaluate on.")
    mask = no_pairs(known.shape) if repeats == "count" else known.mask()
    cases = Cases.of(np.flatnonzero(lengths(scored.pairs)), known, mask, scored)
    if hidden.any() and stored.details:  # the model's own popularity may have counted them
        return cases.in_time(Timeline(stored), half_life or math.inf)
    return cases


def _are_scored(known: Events, scored: Events, repeats: Repeats, is_earlier: np.ndarray | bool) -> np.ndarray:
    """Whether each known event is of a scored pair, and not an earlier one that the scored one repeats."""
    pairs = scored.pairs
    places = known.among(
        csr_array((np.arange(1, pairs.nnz + 1, dtype=np.int32), pairs.indices, pairs.indptr), pairs.shape)
    )
    if not repeats:
        return places > 0
    if (times := scored.first_times()) is not None and TIME in known.columns:
        is_earlier = known.columns[TIME] < times[places - 1]
    return (places > 0) & ~np.asarray(is_earlier)
