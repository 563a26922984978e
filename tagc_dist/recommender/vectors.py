"""User and item vectors whose inner product is the model's score."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.ids import Ids
from tagc_dist.errors import TagcError
from tagc_dist.model.forms import AnyScorer
from tagc_dist.model.scorer import Scorer
from tagc_dist.recommender.requests import Audience

ROWS_AT_ONCE = 8192


def vector_tables(
    scorer: AnyScorer, users: Audience, items: Ids, only: str | None, model_id: str
) -> Iterator[pa.Table]:
    """The last column is the item's trend. A user with no known item has nothing else, and so gets popular items."""
    if not isinstance(scorer, Scorer):
        raise TagcError("The presets ease and popularity have no vectors. Train another preset.")
    if only not in ("users", "items", None):
        raise TagcError(f"only must be users or items, not {only!r}.")

    def table(kind: str, ids: pa.Array, vectors: Tensor, trend: Tensor) -> pa.Table:
        rows = torch.cat([vectors, trend[:, None]], dim=1)
        columns = {
            "kind": pa.repeat(kind, len(ids)),
            "id": ids if only or users.ids.values.type == items.values.type else ids.cast(TEXT),
            "vector": pa.FixedSizeListArray.from_arrays(rows.numpy().ravel(), rows.shape[1]),
        }
        return pa.table(columns | {"model_id": pa.repeat(model_id, len(ids))})

    for start in range(0, scorer.item_count * (only != "users"), ROWS_AT_ONCE):
        run = slice(start, min(start + ROWS_AT_ONCE, scorer.item_count))
        yield table("item", items.values[run], scorer.vectors_of_items(run), scorer.trend[run])
    for start in range(0, max(len(users.ids), 1) * (only != "items"), ROWS_AT_ONCE):
        places = np.arange(start, min(start + ROWS_AT_ONCE, len(users.ids)))
        history = scorer.history_of(users.events(places))
        (vectors, trend), is_new = scorer.queries(history, users.numbers[places]), scorer.lengths(history) == 0
        yield table("user", users.ids.take(places), vectors * ~is_new[:, None], trend.masked_fill(is_new, 1))
