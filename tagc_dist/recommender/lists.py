"""Ranked items for a chunk of users, from a model or from popularity."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from tagc_dist.data.events import Events
from tagc_dist.data.interactions import entries, lengths, no_pairs, of_rows
from tagc_dist.devices import multiplies_bf16
from tagc_dist.evaluation.ranking import NO_ITEM, top_items
from tagc_dist.model.ease import EaseScorer
from tagc_dist.model.forms import AnyScorer
from tagc_dist.model.kernels import listed_scores
from tagc_dist.model.scorer import Queries, Scorer

SPARE_PLACES, ITEMS_A_SPARE_PLACE = 20, 1024  # the latter for 8-bit vectors
MOST_USERS_FOR_8_BITS, FEWEST_USERS_FOR_BF16, FEWEST_ITEMS_A_PLACE = 16, 64, 64
ROUNDING_MARGIN = 3  # times the largest error on the shortlist

Barred = Tensor | None  # the items to exclude: (I,) for every user, or (users, I) for each


class Lists(NamedTuple):
    items: np.ndarray  # (users, top), best first. NO_ITEM fills a list that ran out.
    scores: np.ndarray


def select_mask_rows(excluded_items: Barred, rows: np.ndarray) -> Barred:
    """Return the exclusion mask of some of a chunk's users."""
    if excluded_items is None or excluded_items.ndim == 1:
        return excluded_items
    return excluded_items[rows]


@torch.inference_mode()
def personal_lists(
    scorer: AnyScorer,
    events: Events,
    users: np.ndarray,
    mask: csr_array,
    top: int,
    barred: Barred = None,
    again: bool = False,
) -> tuple[Lists, np.ndarray]:
    """And who has no item that the model knows, and so an empty list. `again` adds the repeat bonus."""
    history = scorer.history_of(events)
    is_new = lengths(history) == 0
    if isinstance(scorer, Scorer):
        own = events.of_first_items(scorer.item_count) if again and scorer.blend.again else None
        extra = None if own is None else own.weights(0) * np.float32(scorer.blend.again)
        if scorer.blend.personalization or extra is not None:
            best = _best(scorer, scorer.queries(history, users), extra, mask, top, barred)
        else:  # the score is the trend alone, and its ties must break as the baseline's do
            top_k = torch.from_numpy(popular_lists(scorer, mask, top, barred).items)
            best = top_k, scorer.trend.cpu()[top_k].masked_fill_(top_k == NO_ITEM, -torch.inf)
    elif isinstance(scorer, EaseScorer):
        best = top_items(scorer.scores(history), mask, top, barred)
    else:
        items, scores = popular_lists(scorer, mask, top, barred)
        best = torch.from_numpy(items), torch.from_numpy(scores)
    lists = Lists(*(one.cpu().numpy() for one in best))
    lists.items[is_new] = NO_ITEM
    return lists, is_new


def popular_lists(scorer: AnyScorer, mask: csr_array, top: int, barred: Barred = None) -> Lists:
    """An item's score is its share of the recent interactions."""
    order = scorer.by_popularity
    if barred is None or barred.ndim == 1:
        if barred is not None:
            order = order[np.argsort(barred.numpy()[order], kind="stable")]
        order = order[: top + lengths(mask).max(initial=0)]  # no list reaches further down
    ranks = np.full(max(mask.shape[1], scorer.item_count), len(order), np.int32)
    ranks[order] = np.arange(len(order))
    masked_ranks = of_rows(mask.indptr, ranks[mask.indices], (mask.shape[0], len(order) + 1))
    scores = -torch.arange(float(len(order))).repeat(mask.shape[0], 1)
    places = top_items(scores, masked_ranks, top, None if barred is None else barred[..., order])[0].numpy()
    return Lists(np.where(places == NO_ITEM, NO_ITEM, order[places]), scorer.shares[order[places]])


def again_lists(scorer: AnyScorer, history: Events, top: int) -> np.ndarray:
    """The baseline "buy it again": a user's own items by how often they had each, and then the popular ones."""
    own = history.weights(0).astype(np.float32)
    scores = torch.from_numpy(own.toarray())
    scores[:, : scorer.item_count] += torch.from_numpy(scorer.shares) * (own.data.min(initial=1) / 1000)
    return top_items(scores, no_pairs(own.shape), top)[0].numpy()


def _best(
    scorer: Scorer, queries: Queries, extra: csr_array | None, mask: csr_array, top: int, barred: Barred
) -> tuple[Tensor, Tensor]:
    """`extra` adds to the scores. Where it pays, a shortlist is made in fewer bits and ranked in fp32."""

    def best_of(scores: Tensor, count: int, rows: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        if extra is not None:
            added = (extra if rows is None else extra[rows]).tocoo()
            scores[added.row, added.col] += torch.from_numpy(added.data).to(scores)
        if rows is None:
            return top_items(scores, mask, count, barred)
        return top_items(scores, mask[rows], count, select_mask_rows(barred, rows))

    count, places = len(queries.trend), 2 * top + SPARE_PLACES
    is_large = scorer.item_count >= FEWEST_ITEMS_A_PLACE * (top + SPARE_PLACES)
    if is_large and 0 < count <= MOST_USERS_FOR_8_BITS and scorer.coarse:
        scores = scorer.with_trend(scorer.coarse.products(queries.vectors), queries)
        items, coarse = best_of(scores, places + scorer.item_count // ITEMS_A_SPARE_PLACE)
    elif is_large and count >= FEWEST_USERS_FOR_BF16 and multiplies_bf16(queries.trend.device):
        items, coarse = best_of(scorer.products(queries, torch.bfloat16), places)
    else:
        return best_of(scorer.products(queries), top)

    least, (items, order) = coarse[:, -1], items.sort()  # a CSR tensor's columns must ascend
    exact = _exact_scores(scorer, queries, items.clamp(min=0)).masked_fill_(items == NO_ITEM, -torch.inf)
    if extra is not None:
        exact += torch.from_numpy(entries(extra, items.cpu().numpy())).to(exact)
    best_scores, best = exact.topk(top)
    items, rounding = items.gather(1, best), (exact - coarse.gather(1, order)).nan_to_num_(0).abs_().amax(dim=1)
    if len(unsure := (best_scores[:, -1] < least + ROUNDING_MARGIN * rounding).nonzero()[:, 0]):
        scores = scorer.products(Queries(*(one[unsure] for one in queries)))  # a better item may have been left out
        items[unsure], best_scores[unsure] = best_of(scores, top, unsure.cpu().numpy())
    return items, best_scores


def _exact_scores(scorer: Scorer, queries: Queries, items: Tensor) -> Tensor:
    if len(items) <= MOST_USERS_FOR_8_BITS:
        rows = scorer.vectors_of_items(items.flatten()).unflatten(0, items.shape)
        scores = (rows @ queries.vectors[:, :, None])[:, :, 0]
    else:
        scores = listed_scores(queries.vectors, scorer.item_vectors(), items)
    return scores + queries.trend[:, None] * scorer.trend[items]
