"""Ids, as users wrote them, and the numbers that stand for them inside."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.formats.rows import TEXT, column_of, joined
from tagc_dist.errors import TagcError

UNKNOWN = -1
FEW, FEWEST_TO_BISECT, PROBES_A_BISECTION = 128, 20_000, 100
EMPTY, NO_ID = pa.scalar("", TEXT), pa.scalar(None, TEXT)


def as_ids(values: pa.Array, label: str) -> pa.Array:
    """As whole numbers or text, with null where there is no id."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_integer(values.type):
        return values
    if values.type == pa.uuid():
        return pa.array([value and str(value) for value in values.to_pylist()], TEXT)
    if pa.types.is_decimal(values.type) or _is_binary(values.type):
        values = column_of(values.to_pylist()).combine_chunks()
    try:
        if not pa.types.is_floating(values.type):
            text = values.cast(TEXT)
            return pc.if_else(pc.equal(text, EMPTY), NO_ID, text)
        # pandas turns whole numbers into floats when one is missing.
        numbers = pc.if_else(pc.is_nan(values), None, values)
        if (pc.max(pc.abs(numbers)).as_py() or 0) >= 2 ** {16: 11, 32: 24, 64: 53}[values.type.bit_width]:
            raise pa.ArrowInvalid("they are too large for a float to keep every digit")
        return numbers.cast(pa.int64())
    except pa.ArrowException as error:
        raise TagcError(f"{label} holds {values.type} values, but ids are whole numbers or text: {error}") from error


def _is_binary(dtype: pa.DataType) -> bool:
    return dtype in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(dtype)


def concatenate(ids: Sequence[pa.Array]) -> pa.Array:
    """From several sources: whole numbers if all are, or else text."""
    return joined([pa.chunked_array([one]) for one in ids]).combine_chunks()


def _texts(ids: pa.Array) -> list[str | None]:
    return [None if one is None else str(one) for one in ids.to_pylist()]


class Ids:
    """A vocabulary: the id at position n has the number n. Ids match by their text, so 7 is "7" but not "007"."""

    def __init__(self, values: pa.Array | None = None, order: np.ndarray | None = None) -> None:
        """With the `order` of their texts, a few ids are found without a pass over all."""
        self.values, self.order = pa.array([], TEXT) if values is None else values, order

    def __len__(self) -> int:
        return len(self.values)

    def searchable(self) -> "Ids":
        return Ids(self.values, pc.sort_indices(self.values.cast(TEXT)).to_numpy().astype(np.int32))

    def numbers(self, ids: pa.Array) -> np.ndarray:
        """The number of each id, or UNKNOWN."""
        known = self.values
        if len(ids) <= FEW and len(known) <= (FEW if self.order is None else FEWEST_TO_BISECT):
            return np.array([self._by_text.get(one, UNKNOWN) for one in _texts(ids)], np.int32)
        if self.order is not None and FEWEST_TO_BISECT + PROBES_A_BISECTION * len(ids) < len(known):
            return self._bisected(ids.cast(TEXT), self.order)
        if ids.type != known.type:
            ids, known = ids.cast(TEXT), known.cast(TEXT)
        return pc.index_in(ids, value_set=known).fill_null(UNKNOWN).to_numpy()

    @cached_property
    def _by_text(self) -> dict[str | None, int]:
        return {text: number for number, text in enumerate(_texts(self.values))}

    def _bisected(self, texts: pa.Array, order: np.ndarray) -> np.ndarray:
        def flags(test: Callable[..., pa.Array], places: np.ndarray) -> np.ndarray:
            return test(self.take(order[places]).cast(TEXT), texts).fill_null(False).to_numpy(zero_copy_only=False)

        places = np.zeros(len(texts), int)
        for bit in reversed(range(len(self).bit_length())):
            further = np.minimum(places + (1 << bit), len(self) - 1)
            places = np.where(flags(pc.less_equal, further), further, places)
        return np.where(flags(pc.equal, places), order[places], UNKNOWN)

    def extended(self, ids: pa.Array) -> "Ids":
        """This vocabulary followed by the ids that it lacks, in an order that depends on neither row order nor type."""
        distinct = pc.unique(ids)
        new = distinct.filter(self.numbers(distinct) == UNKNOWN)
        return Ids(concatenate([self.values, new.take(pc.sort_indices(new.cast(TEXT)))]))

    def take(self, numbers: np.ndarray) -> pa.Array:
        return self.values.take(numbers)
