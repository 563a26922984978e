"""The wanted columns of one file or table, as they were found."""

import contextlib
import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tagc_dist.errors import TagcError

TEXT = pa.large_string()
Places = Sequence[int] | np.ndarray
Run = tuple[Places, dict[str, pa.ChunkedArray]]  # some rows' places, and their columns
LARGEST_EXACT_FLOAT = 2**53
UUID_BYTES = 16
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


@dataclass
class Rows:
    source: str
    format: str  # in words
    names: dict[str, str]  # of the columns, by role
    columns: dict[str, pa.ChunkedArray]  # by role
    count: int
    unit: str = "row"  # what the file's places are called
    places: list[Places] = field(default_factory=list)  # of each run of rows, unless they count from 1
    padded: bool = False  # whether spaces around a cell mean nothing
    doubtful_encoding: str | None = None
    warnings: list[str] = field(default_factory=list)

    def problem(self, row: int, text: str) -> TagcError:
        place = row + 1
        for run in self.places:
            if row < len(run):
                place = run[row]
                break
            row -= len(run)
        return TagcError(f"{self.source}, {self.unit} {place}: {text}")

    def filled(self, runs: Iterable[Run]) -> "Rows":
        """A column that a run lacks is empty there."""
        found = list(runs)
        self.places = [places for places, _ in found]
        self.count = sum(map(len, self.places))
        for role in dict.fromkeys(role for _, columns in found for role in columns):
            parts = (columns.get(role) or pa.chunked_array([pa.nulls(len(places))]) for places, columns in found)
            self.columns[role] = joined([*parts])
        return self


def joined(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """In one column: whole numbers if all are, or else text."""
    types = {column.type for column in columns if column.null_count < len(column)} or {TEXT}
    if len(types) == 1:
        common = types.pop()
    else:
        common = pa.int64() if all(pa.types.is_integer(one) and one != pa.uint64() for one in types) else TEXT
    chunks = [chunk for column in columns for chunk in column.cast(common).chunks if len(chunk)]
    return pa.chunked_array(chunks, common)


def column_of(values: Sequence[Any]) -> pa.ChunkedArray:
    """Python values as whole numbers or text if all are, or else each as text. 7.0 is 7, and NaN is nothing."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds not in ({str}, {int}):
        values = [*map(_plain, values)]
        kinds = set(map(type, values)) - {type(None)}
    if kinds == {int}:
        try:
            return pa.chunked_array([pa.array(values, pa.int64())])
        except OverflowError:
            pass
    texts = values if kinds == {str} else [None if value is None else str(value) for value in values]
    return pa.chunked_array([pa.array(texts, TEXT)])


def format_decimal(value: Decimal) -> str:
    """Format without an exponent or trailing zeros, so that the text does not depend on the column's scale."""
    text = f"{value:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_bytes(value: bytes) -> str:
    """Format as text if `value` is UTF-8 without control characters, and otherwise as a UUID or in hexadecimal.

    The result depends on `value` alone, so that an id is the same in every file and request.
    """
    with contextlib.suppress(UnicodeDecodeError):
        text = value.decode()
        if not _CONTROL_CHARACTER.search(text):
            return text
    return str(uuid.UUID(bytes=value)) if len(value) == UUID_BYTES else value.hex()


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return None if value.is_nan() else format_decimal(value)
    if isinstance(value, bytes):
        return format_bytes(value)
    if not isinstance(value, float):
        return value
    if abs(value) >= LARGEST_EXACT_FLOAT:
        return f"{value:.16e}"  # which shows that digits are lost
    return None if value != value else int(value) if value.is_integer() else value
