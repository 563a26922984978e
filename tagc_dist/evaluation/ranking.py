"""The best items for a chunk of users, in memory that does not grow with the number of users."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from tagc_dist.devices import to_device

NO_ITEM = -1  # fills a list when too few items are left
SCORES_AT_ONCE = 1 << 25
FEWEST_SCORES_TO_GROUP = 1 << 14
MOST_USERS_AT_ONCE = 1024
FEWEST_USERS_AT_ONCE = 128  # below this, reading the item vectors costs more than multiplying by them


def user_chunks(users: np.ndarray, item_count: int) -> Iterator[np.ndarray]:
    size = min(max(SCORES_AT_ONCE // item_count, FEWEST_USERS_AT_ONCE), MOST_USERS_AT_ONCE)
    return (users[start : start + size] for start in range(0, len(users), size))


def top_items(scores: Tensor, mask: csr_array, top: int, barred: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return each row's best items outside `mask` and `barred`, and their scores. Overwrites the others' `scores`.

    `barred` is a boolean mask of shape (items,) or (users, items).
    """
    if barred is not None:
        scores.masked_fill_(barred, -torch.inf)
    users, items = np.repeat(np.arange(mask.shape[0]), np.diff(mask.indptr)), mask.indices
    scored = items < scores.shape[1]
    places = users[scored] * scores.shape[1] + items[scored]
    scores.view(-1).index_fill_(0, to_device(places, scores.device), -torch.inf)
    best_scores, best = _largest(scores, min(top, scores.shape[1]))
    return best.masked_fill_(best_scores == -torch.inf, NO_ITEM), best_scores


def _largest(scores: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(top)`. The best lie in the `top` groups with the highest maxima, which are far quicker to find."""
    count = scores.shape[1]
    members = math.isqrt(count // top)
    if members < 4 or scores.numel() < FEWEST_SCORES_TO_GROUP:
        return scores.topk(top)
    groups = count // members
    grouped = scores[:, : members * groups].unflatten(1, (members, groups))
    best_groups = grouped.amax(dim=1).float().topk(top, sorted=False).indices
    starts = torch.arange(members, device=scores.device) * groups
    left_over = torch.arange(members * groups, count, device=scores.device).expand(len(scores), -1)
    candidates = torch.cat([(starts[:, None] + best_groups[:, None]).flatten(1), left_over], dim=1)
    best_scores, places = scores.gather(1, candidates).float().topk(top)
    return best_scores.to(scores.dtype), candidates.gather(1, places)
