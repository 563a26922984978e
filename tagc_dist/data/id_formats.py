"""A warm start's check that new ids are written as the stored ones are."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.ids import UNKNOWN, Ids
from tagc_dist.errors import TagcError

MIN_RESPELLED_IDS = 2
# By what differs: a regular expression for the part that an export may add or drop, and its replacement.
SPELLING_CHANGES = {
    "spaces, quotes or a plus sign": (r"""^[\s'"+=]+|[\s'"]+$""", ""),
    "a decimal point": (r"^(-?\d+)(?:\.0*|,00?)$", r"\1"),
    "thousands separators": (r"^(\d{1,3})[,. ](\d{3})(?:[,. ](\d{3}))?$", r"\1\2\3"),
    "the hyphens of a UUID": (r"^\{?(\w{8})-(\w{4})-(\w{4})-(\w{4})-(\w{12})\}?$", r"\1\2\3\4\5"),
    "leading zeros": (r"^(\D*)0+(\d)", r"\1\2"),
}
LETTER_CASE = "letter case"
ALL_CHANGES = "their spelling"


def check_id_format(new_ids: pa.Array, stored: Ids, side: str) -> list[str]:
    """Raise TagcError if the new ids match the stored ones only after a change of spelling.

    A log may have `007` beside `7`. So the ids that match only after the change must outnumber those that have the
    feature in question and match as they are.

    Args:
        new_ids: The ids of the new rows.
        stored: The earlier model's vocabulary.
        side: `user` or `item`.

    Returns:
        A warning if some ids match after a change, but too few to refuse the log.
    """
    if new_ids.type != TEXT and stored.values.type != TEXT:
        return []
    new_ids = pc.unique(new_ids)
    is_stored = stored.numbers(new_ids) != UNKNOWN
    if is_stored.all():
        return []
    new_texts = new_ids.cast(TEXT)
    stored_texts = stored.values.cast(TEXT)
    unknown_texts = new_texts.filter(~is_stored)
    matching_texts = new_texts.filter(is_stored)
    # A stored id that the new rows have as it is was not respelled.
    absent_texts = stored_texts.filter(pc.invert(pc.is_in(stored_texts, matching_texts)))

    warnings = []
    for change in (*SPELLING_CHANGES, LETTER_CASE, ALL_CHANGES):
        twins = pc.index_in(_normalize(unknown_texts, change), _normalize(absent_texts, change))
        respelled = pc.indices_nonzero(twins.is_valid()).to_numpy()
        if not len(respelled):
            continue
        new_id = unknown_texts[respelled[0]].as_py()
        stored_id = absent_texts[twins[respelled[0]].as_py()].as_py()
        finding = (
            f"{len(respelled):,} {side} id(s) of the new data differ from stored ones only by {change}, "
            f"such as {new_id!r} from {stored_id!r}"
        )
        if len(respelled) >= MIN_RESPELLED_IDS and len(respelled) > _count_affected(matching_texts, change):
            raise TagcError(
                f"{finding}. Export the ids as the earlier run had them. If they are different {side}s, "
                "set data.check_ids=false."
            )
        warnings.append(f"{finding}. They count as new {side}s.")
    return warnings[:1]


def _normalize(texts: pa.Array, change: str) -> pa.Array:
    if change == ALL_CHANGES:
        return functools.reduce(_normalize, (*SPELLING_CHANGES, LETTER_CASE), texts)
    if change == LETTER_CASE:
        return pc.utf8_lower(texts)
    return pc.replace_substring_regex(texts, *SPELLING_CHANGES[change])


def _count_affected(texts: pa.Array, change: str) -> int:
    if change == ALL_CHANGES:
        return max(_count_affected(texts, single_change) for single_change in (*SPELLING_CHANGES, LETTER_CASE))
    pattern = r"\pL" if change == LETTER_CASE else SPELLING_CHANGES[change][0]
    return int(np.count_nonzero(pc.match_substring_regex(texts, pattern)))
