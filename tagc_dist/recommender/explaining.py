"""One score, taken apart. The parts add up to it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import csr_array
from torch import Tensor

from tagc_dist.data.ids import Ids
from tagc_dist.model.ease import EaseScorer
from tagc_dist.model.forms import AnyScorer
from tagc_dist.model.scorer import Scorer, Sums

LEADING_ITEMS = 5


@dataclass(frozen=True)
class Explanation:
    score: float
    history: pa.Table  # item, contribution. The largest comes first.
    tasks: pa.Table  # task, share (of the user in it), contribution, leading_items
    popularity: float
    other: float  # what the user's own row adds, in a model that has a user table


class _Shares(NamedTuple):
    score: float
    by_item: np.ndarray
    popularity: float = 0.0
    tasks: Tensor = torch.zeros(0)
    by_task: Tensor = torch.zeros(0)


def explained(scorer: AnyScorer, history: csr_array, user: int, item: int, items: Ids) -> Explanation:
    """`history` has one row."""
    leading = np.zeros((0, LEADING_ITEMS), int)
    if history.nnz and isinstance(scorer, Scorer):
        shares = _of_network(scorer, history, user, item)
        leading = scorer.profiles.leading_items(torch.arange(len(shares.tasks)), LEADING_ITEMS).numpy()
    elif history.nnz and isinstance(scorer, EaseScorer):
        by_item = scorer.item_weights[:, item].numpy()[history.indices] * history.data
        shares = _Shares(float(by_item.sum()), by_item)
    else:
        shares = _Shares(float(scorer.shares[item]), np.zeros(history.nnz), float(scorer.shares[item]))
    own = pa.table({"item": items.take(history.indices), "contribution": shares.by_item.astype(float)})
    tasks = {"task": np.arange(len(leading)), "share": shares.tasks.numpy(), "contribution": shares.by_task.numpy()}
    tasks["leading_items"] = pa.FixedSizeListArray.from_arrays(items.take(leading.ravel()), leading.shape[1])
    return Explanation(
        shares.score,
        own.sort_by([("contribution", "descending")]),
        pa.table(tasks).sort_by([("contribution", "descending"), ("share", "descending")]),
        shares.popularity,
        shares.score - float(shares.by_item.sum() + shares.by_task.sum()) - shares.popularity,
    )


@torch.enable_grad()
def _of_network(scorer: Scorer, history: csr_array, user: int, item: int) -> _Shares:
    """Once the parts' scales are set, the score is linear in the user's sums. So a term's share is gradient × term."""
    lengths, vector = scorer.lengths(history), scorer.vectors_of_items(slice(item, item + 1))[0].clone()
    sums = Sums._make(one.requires_grad_() for one in scorer.sums(history, np.array([user]), lengths))
    queries = scorer.queries_of(scorer.parts_of(sums, lengths), lengths)
    terms, trend = queries.vectors[0] * vector, float(queries.trend[0] * scorer.trend[item])
    slopes = Sums._make(one[0] for one in torch.autograd.grad(terms.sum(), sums, materialize_grads=True))

    own, terms, tasks = torch.from_numpy(history.indices.astype(int)), terms.detach(), sums.tasks[0].detach()
    by_item = (
        scorer.messages[own] @ slopes.h * scorer.reach(np.array([user]), lengths) + scorer.decoder[own] @ slopes.decoder
    )
    by_item += scorer.ridge[own] @ slopes.ridge
    popularity = trend + (float(terms[-1]) if scorer.network.blended else 0.0)
    return _Shares(float(terms.sum()) + trend, by_item.numpy() * history.data, popularity, tasks, tasks * slopes.tasks)
