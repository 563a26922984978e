"""A column as its values and a code for each row. Most work is then done once a value, and not once a row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.ids import Ids, concatenate


class Coded(NamedTuple):
    values: pa.Array  # they may repeat, and hold null
    codes: np.ndarray

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> "Coded":
        column = plainly_typed(column)
        if column.null_count == len(column):
            return cls(pa.nulls(1, TEXT), np.zeros(len(column), np.int32))
        kind = column.type
        if is_extended := isinstance(kind, pa.BaseExtensionType):
            column = pa.chunked_array([chunk.storage for chunk in column.chunks])
        chunks = pc.dictionary_encode(column, null_encoding="encode").chunks  # they share one dictionary
        values = kind.wrap_array(chunks[0].dictionary) if is_extended else chunks[0].dictionary
        return cls(values, np.concatenate([chunk.indices.to_numpy() for chunk in chunks]))

    @classmethod
    def of_ids(cls, columns: Sequence["Coded"]) -> "Coded":
        """One after the other."""
        if len(columns) == 1:
            return columns[0]
        starts = np.cumsum([0, *(len(column.values) for column in columns[:-1])]).tolist()
        codes = [column.codes + start for column, start in zip(columns, starts, strict=True)]
        return cls(concatenate([column.values for column in columns]), np.concatenate(codes))

    def rows_where(self, flags: pa.Array) -> np.ndarray:
        """From a flag for each value, of which null is false."""
        by_value = flags.fill_null(False).to_numpy(zero_copy_only=False)
        return by_value[self.codes] if by_value.any() else np.zeros(len(self.codes), bool)

    def within(self, rows: np.ndarray) -> "Coded":
        """With null for the values that none of the flagged rows has."""
        return self if rows.all() else self._replace(values=pc.if_else(self._used(self.codes[rows]), self.values, None))

    def selected(self, rows: np.ndarray) -> "Coded":
        """Only the flagged rows, and their values."""
        if rows.all():
            return self
        used = self._used(codes := self.codes[rows])
        return Coded(self.values.filter(used), (used.cumsum(dtype=np.int32) - 1)[codes])

    def numbers(self, ids: Ids) -> np.ndarray:
        return ids.numbers(self.values)[self.codes]

    def _used(self, codes: np.ndarray) -> np.ndarray:
        used = np.zeros(len(self.values), bool)
        used[codes] = True
        return used


def plainly_typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without a dictionary, and with one type for all text."""
    is_coded = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if is_coded else column.type
    plain = TEXT if kind in (pa.string(), pa.string_view()) else kind
    if pa.types.is_decimal32(kind) or pa.types.is_decimal64(kind):  # dictionary_encode has no kernel for them
        plain = pa.decimal128(kind.precision, kind.scale)
    if is_coded:
        return pa.chunked_array([chunk.dictionary.cast(plain).take(chunk.indices) for chunk in column.chunks], plain)
    return column if plain == kind else column.cast(plain)
