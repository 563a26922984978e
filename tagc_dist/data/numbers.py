"""Ratings, quantities and prices, as people write them."""

import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.coded import Coded
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.sieve import Sieve, without_nothing
from tagc_dist.errors import TagcError

# In order: currency signs and spaces go, and the ways to write a minus become one.
REWRITES = ((r"[\p{Sc}\pZ]", ""), ("^[−–]", "-"), (r"^\((.*)\)$", r"-\1"), ("^(.+)-$", r"-\1"), (r"^\+", ""))
THOUSANDS = {".": ",'", ",": ".'"}  # by the decimal sign


def read_numbers(sieve: Sieve, role: str, decimal: str | None, only_signs: bool = False) -> Coded:
    """With floats as values, and null where there is none."""
    column = sieve.take(role)
    if column.values.type != TEXT:
        try:
            numbers = column.values.cast(pa.float64(), safe=False)
        except pa.ArrowException as error:
            raise TagcError(f"{sieve.label(role)} holds {column.values.type} values, and not numbers.") from error
        if column.values.type == pa.float32():  # so that its 3.3 is not below 3.3
            numbers = column.values.cast(TEXT).cast(pa.float64())
        return column._replace(values=pc.if_else(pc.is_nan(numbers), None, numbers))

    texts = pc.utf8_normalize(without_nothing(column.values), "NFKC")
    for pattern, replacement in REWRITES:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    readings = sorted((_read(texts, sign) for sign in decimal or THOUSANDS), key=lambda one: one.null_count)
    best, name = readings[0], sieve.rows.names[role]
    unread = pc.and_(texts.is_valid(), best.is_null())
    sieve.refuse(column, unread, f"{{}} in the column {name!r} is not a number{' like the others' * (not decimal)}.")
    if not only_signs and readings[-1].null_count == best.null_count:
        # A lone point is a decimal one everywhere but in a few countries' thousands, and no rating has those.
        unsure = pc.and_(pc.not_equal(best, readings[-1]), role != "rating" or pc.match_substring(texts, ","))
        sieve.refuse(column, unsure, f"{{}} in the column {name!r} can be read in two ways. Set data.decimal to . or ,")
    return column._replace(values=best)


def _read(texts: pa.Array, decimal: str) -> pa.Array:
    """Null for what is no number with this decimal sign."""
    marks = f"[{THOUSANDS[decimal]}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({marks}\d{{2,3}})*{marks}\d{{3}})"
    fits = pc.match_substring_regex(texts, rf"^-?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d{{1,2}})?$")
    plain = pc.replace_substring(pc.replace_substring_regex(texts, marks, ""), decimal, ".")
    return pc.if_else(fits, plain, None).cast(pa.float64())
