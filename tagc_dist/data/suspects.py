"""Ids that are probably not one person: a guest's, which many share, or a bot's."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.ids import Ids
from tagc_dist.data.interactions import Interactions, lengths

NOBODY = r"(?i)^(null|none|nan|#?n/?a|nil|\\n|undefined|unknown|guest|anonymous|\(not set\)|\?|-1?|0{8}[-0]*)$"
TIMES_THE_MEDIAN_FOR_A_GUEST = 3
FEWEST_ITEMS_OF_A_BOT, TIMES_THE_BUSY_FOR_A_BOT = 500, 20


def suspects(users: Ids, items: Ids, pairs: Interactions) -> list[str]:
    """A warning for each kind."""
    counts, warnings = lengths(pairs), []
    guests = _placeholders(users)
    # 0 is often just the first user.
    if _text(users, busiest := int(counts.argmax())) == "0":
        guests += [busiest] * bool(counts[busiest] > TIMES_THE_MEDIAN_FOR_A_GUEST * np.median(counts))
    found = [("user", _text(users, one), f", which has {counts[one]:,} items,") for one in guests]
    for side, text, size in found + [("item", _text(items, one), "") for one in _placeholders(items)]:
        warnings.append(
            f"The {side} id {text}{size} may stand for no {side}. To drop it, list it in data.missing_values."
        )

    most = max(FEWEST_ITEMS_OF_A_BOT, TIMES_THE_BUSY_FOR_A_BOT * int(np.quantile(counts, 0.99, method="lower")))
    if len(bots := np.setdiff1d(np.flatnonzero(counts > most), guests)):
        worst = bots[counts[bots].argmax()]
        warnings.append(
            f"The user {_text(users, worst)!r} has {counts[worst]:,} items, and may be a bot or a shared id. "
            f"data.max_interactions={most} drops {len(bots):,} such user(s), and data.missing_values drops any by id."
        )
    return warnings


def _placeholders(ids: Ids) -> list[int]:
    is_text = ids.values.type == TEXT
    flags = (
        pc.match_substring_regex(ids.values, NOBODY) if is_text else pc.equal(ids.values.cast(pa.float64(), False), -1)
    )
    return pc.indices_nonzero(flags).to_pylist()[:10]


def _text(ids: Ids, number: int) -> str:
    return str(ids.values[int(number)].as_py())
