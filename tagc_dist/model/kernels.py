"""The operations that dominate a step. Their own gradients spare most passes over large matrices."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tagc_dist.devices import cache_sized_runs

SHORTEST_ROW = 1e-12
PASSES_OVER_SCORES = 4  # each is a call with a fixed cost, so their runs are this much longer than the cache
KEYS_TO_READ = 64


def pick(rows: Tensor, places: Tensor) -> Tensor:
    """`rows[places]` for distinct, ascending places."""
    return rows if len(places) == len(rows) else _Pick.apply(rows, places)


def unit_rows(rows: Tensor, gains: Tensor | None = None) -> Tensor:
    """Rows scaled to length 1, or to their `gains`. A row of zeros stays so, and gets no gradient."""
    return _UnitRows.apply(rows, 1.0 if gains is None else gains[:, None])


def log_partitions(queries: Tensor, keys: Tensor, offsets: Tensor | None, weights: Tensor) -> Tensor:
    """Σ_q weight_q log Σ_c exp(query_q · key_c + offset_c), multiplied in the precision of `keys`."""
    return _LogPartitions.apply(queries, keys, offsets, weights)


def sum_of_squared_scores(queries: Tensor, keys: Tensor, add_up: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Σ_c (query · key_c)² for each query, through the Gram matrix where that is less work.

    With `add_up`, the sum is over the keys of all workers, who then exchange only square matrices of the keys' width.
    """
    (query_count, width), key_count = queries.shape, len(keys)
    if add_up or 2 * width * (query_count + key_count) < 3 * query_count * key_count:
        return _SquaredScoresByGram.apply(queries, keys, add_up or torch.detach)
    return _SquaredScores.apply(queries, keys)


def pair_scores(queries: Tensor, keys: Tensor, offsets: Tensor, chosen: Tensor) -> Tensor:
    """query · key for the keys that a matrix in CSR form has `chosen` for each query. No gradient."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # torch calls its CSR tensors beta
        zeros, shape = queries.new_zeros(len(chosen)), (len(queries), len(keys))
        pairs = torch.sparse_csr_tensor(offsets, chosen, zeros, shape, check_invariants=False)
        return torch.sparse.sampled_addmm(pairs, queries, keys.T).values()


def listed_scores(queries: Tensor, keys: Tensor, lists: Tensor) -> Tensor:
    """`pair_scores` for the keys of each query's row of `lists`."""
    offsets = torch.arange(len(lists) + 1, device=lists.device) * lists.shape[1]
    return pair_scores(queries, keys, offsets, lists.flatten()).view_as(lists)


class _Pick(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, places: Tensor) -> Tensor:
        context.shape, context.places = rows.shape, places
        return rows.index_select(0, places)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0].new_zeros(context.shape).index_copy_(0, context.places, gradients[0].contiguous()), None


class _UnitRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, gains: Tensor | float) -> Tensor:
        lengths = torch.linalg.vector_norm(rows, dim=1, keepdim=True).float()
        scale = torch.where(lengths > SHORTEST_ROW, gains / lengths, 0).to(rows.dtype)
        scaled, context.gains = rows * scale, gains
        context.save_for_backward(scaled, scale)
        return scaled

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (scaled, scale), gradient = context.saved_tensors, gradients[0]
        result = gradient * scaled  # its memory is used twice
        along = (result.sum(dim=1, keepdim=True) / context.gains**2).to(scaled.dtype)
        return torch.mul(scaled, -along, out=result).add_(gradient).mul_(scale), None


class _LogPartitions(torch.autograd.Function):
    """The weights are known, so each run of queries gives its gradients at once, and no score matrix is kept."""

    @staticmethod
    def forward(context: Any, queries: Tensor, keys: Tensor, offsets: Tensor | None, weights: Tensor) -> Tensor:
        weighted, queries = (queries * weights[:, None]).to(keys.dtype), queries.to(keys.dtype)
        logs = torch.zeros_like(weights)
        if offsets is not None:
            logs += (centre := offsets.mean())  # taken out, since bf16 is coarse for large numbers
            offsets = (offsets - centre).to(keys.dtype)
        by_query, by_key = torch.empty_like(queries), keys.new_zeros(keys.T.shape, dtype=weights.dtype)
        for run in cache_sized_runs(len(queries), len(keys) // PASSES_OVER_SCORES, keys.device):
            logits = queries[run] @ keys.T if offsets is None else torch.addmm(offsets, queries[run], keys.T)
            shares = logits.softmax(dim=1)  # far faster than logsumexp, and the gradients need it
            # Any key's logit less its log share is the log partition, unless that share is too small to hold.
            logit, share = (one[:, :KEYS_TO_READ].amax(dim=1).to(logs.dtype) for one in (logits, shares))
            logs[run] += logit - share.clamp(min=torch.finfo(logs.dtype).tiny).log()
            torch.mm(shares, keys, out=by_query[run])
            by_key += weighted[run].T @ shares
        context.save_for_backward(by_query * weights[:, None], by_key.T)
        return weights @ logs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        by_query, by_key = context.saved_tensors
        return by_query * gradients[0], (by_key * gradients[0]).contiguous(), None, None


class _SquaredScores(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, keys: Tensor) -> Tensor:
        queries = queries.to(keys.dtype)
        scores = queries @ keys.T
        context.save_for_backward(queries, keys, scores)
        return torch.linalg.vector_norm(scores, dim=1).float().square()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        (queries, keys, scores), row_scale = context.saved_tensors, 2 * gradients[0][:, None]
        by_key = (queries * row_scale).to(keys.dtype).T @ scores  # a CPU would copy the large matrix to transpose it
        return (scores @ keys) * row_scale, by_key.T.contiguous()


class _SquaredScoresByGram(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, keys: Tensor, add_up: Callable[[Tensor], Tensor]) -> Tensor:
        through_gram, context.add_up = queries.to(keys.dtype) @ add_up(keys.T @ keys), add_up
        context.save_for_backward(queries, keys, through_gram)
        return (through_gram * queries).sum(dim=1)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (queries, keys, through_gram), row_scale = context.saved_tensors, 2 * gradients[0][:, None]
        by_gram = context.add_up(queries.to(keys.dtype).T @ (queries * row_scale).to(keys.dtype))
        return through_gram * row_scale, keys @ by_gram, None
