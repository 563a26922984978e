"""Conversion of ids that a caller passes as Python, NumPy, torch, pandas, Polars or Arrow values."""

import reprlib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import torch

from tagc_dist.data.coded import Coded
from tagc_dist.data.formats.rows import column_of
from tagc_dist.data.ids import as_ids
from tagc_dist.errors import TagcError

ARROW_CONVERTED_TYPES = (float, np.floating, Decimal, bytes)  # `as_ids` defines which id each of these stands for


def to_id_array(ids: Any, label: str) -> pa.Array:
    """Convert a one-dimensional collection to integers or strings. `label` names the argument in errors."""
    id_array = _convert_values(_to_sequence(ids, label), label)
    if id_array.null_count:
        index = id_array.is_null().index(True).as_py()
        raise TagcError(f"{label} must not hold a missing or empty id, but holds one at index {index}.")
    return id_array


def flatten_id_mapping(items_by_user: Mapping[Any, Any], label: str) -> tuple[Coded, Coded]:
    """Return the user and item columns of `{user: [item, ...]}`. The user dictionary includes users without items."""
    users = to_id_array(list(items_by_user), f"The keys of {label}")
    item_values: list[Any] = []
    item_counts = []
    for items in items_by_user.values():
        sequence = _to_sequence(items, f"Each value of {label}")
        item_values.extend(sequence)
        item_counts.append(len(sequence))
    item_ids = to_id_array(item_values, f"The values of {label}")
    user_codes = np.repeat(np.arange(len(users)), np.array(item_counts, int))
    return Coded(users, user_codes), Coded(item_ids, np.arange(len(item_ids)))


def is_missing_value(value: Any) -> bool:
    """Whether `value` is None, NaN, NaT or `pd.NA`."""
    if isinstance(value, str):
        return False
    try:
        return value is None or pa.scalar(value, from_pandas=True).as_py() is None
    except (pa.ArrowException, OverflowError):
        return False


def check_id_type(arrow_type: pa.DataType, label: str) -> None:
    """Reject the types that Arrow would cast to strings although they are no ids."""
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.value_type
    if pa.types.is_boolean(arrow_type) or pa.types.is_temporal(arrow_type):
        raise TagcError(f"{label} holds {arrow_type} values, but ids are integers or strings.")


def _to_sequence(ids: Any, label: str) -> Any:
    """Return a list, a one-dimensional NumPy array or an Arrow array."""
    if isinstance(ids, list | pa.Array):
        return ids
    if isinstance(ids, pa.ChunkedArray):
        return ids.combine_chunks()
    if hasattr(ids, "__array__"):
        array = _to_numpy(ids, label)
        if array.ndim == 1 or array.shape[1:] == (1,):
            return array.reshape(-1)
        raise TagcError(f"{label} must be a list of ids with one dimension, but has the shape {array.shape}.")
    if isinstance(ids, Mapping):
        raise TagcError(f"{label} must be a list of ids, not a mapping.")
    if isinstance(ids, str | bytes | bytearray) or not isinstance(ids, Iterable):
        raise TagcError(f"{label} must be a list of ids, such as [{reprlib.repr(ids)}].")
    return list(ids)


def _to_numpy(values: Any, label: str) -> np.ndarray:
    try:
        return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asanyarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TagcError(f"{label} cannot be converted to an array of ids: {error}") from error


def _convert_values(values: Any, label: str) -> pa.Array:
    """Missing values become null."""
    try:
        if isinstance(values, np.ndarray) and values.dtype != object:
            values = pa.array(values)
        if isinstance(values, pa.Array):
            check_id_type(values.type, label)
            return as_ids(values, label)
        value_types = set(map(type, values))
        if len(value_types) == 1 and issubclass(type(values[0]), ARROW_CONVERTED_TYPES):
            return as_ids(pa.array(list(values), from_pandas=True), label)
        if not value_types <= {int, str}:
            values = [_convert_scalar(value, label) for value in values]
        return as_ids(column_of(values).chunk(0), label)
    except (pa.ArrowException, UnicodeError, TypeError) as error:
        raise TagcError(f"{label} cannot be converted to integers or strings: {error}") from error


def _convert_scalar(value: Any, label: str) -> int | str | None:
    if isinstance(value, torch.Tensor | np.ndarray):
        array = _to_numpy(value, label)
        if array.size == 1:
            value = None if np.ma.is_masked(array) else array.flat[0]
    elif isinstance(value, pa.Scalar):
        value = value.as_py()
    if isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64):
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)  # `str(value)` would give the name of an enum member
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, ARROW_CONVERTED_TYPES):
        return _convert_values([value], label)[0].as_py()
    if is_missing_value(value):
        return None
    raise TagcError(
        f"{label} holds {reprlib.repr(value)} of type {type(value).__name__}, but ids are integers or strings."
    )


def convert_id_columns(table: Any, column_indices: Iterable[int]) -> Any:
    """Validate the id columns of a pandas or Arrow table, and convert pandas columns of Python objects.

    Missing values stay missing, because a table's rows without an id are skipped. `table` is not modified.
    """
    for index in column_indices:
        if isinstance(table, pa.Table):
            check_id_type(table.schema.types[index], f"The column {table.column_names[index]!r}")
            continue
        column = table.iloc[:, index]
        if column.dtype.kind not in "iuf" and column.dtype != "string":
            ids = _convert_values(column.tolist(), f"The column {column.name!r}")
            table = table.copy(deep=False)
            table.isetitem(index, np.array(ids.to_pylist(), object))
    return table
