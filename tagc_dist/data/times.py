"""A log's times, as microseconds since 1970 in UTC. A time without a zone is taken as it stands."""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.config import DataSettings
from tagc_dist.config.values import seconds_of
from tagc_dist.data.coded import plainly_typed
from tagc_dist.data.dates import NO_TIME, ORDERS, SECOND, Spelled, raise_if_ambiguous, rank_orders
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.numeric_times import CALENDAR_MICROSECONDS, NumericEncoding, infer_encoding
from tagc_dist.data.plausibility import MAX_OUTLIER_FRACTION
from tagc_dist.data.sieve import Sieve, without_nothing
from tagc_dist.errors import TagcError

QUICK_TYPES = (pa.float64(), pa.timestamp("us"), pa.timestamp("us", "UTC"))  # Arrow reads text as these by itself
ROWS_TO_TRY = 100
NUMBER_PATTERN = r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$"
ZERO_DATE_PATTERN = r"^(-1|0+|0+([-/.]0+){2}([ T].*)?)$"  # what MySQL and others write for "no date"
MAX_MISTYPED_VALUES = 10  # more than this is a second format, and not a typing error
OTHER_COLUMN_HINT = "Set data.time to another column, or to false."


class FileTimes(NamedTuple):
    """One entry for each row of a file."""

    timestamps: np.ndarray  # NO_TIME where there is none
    is_invalid: np.ndarray  # whether the row has a value that is no date


class LogTimes(NamedTuple):
    files: list[FileTimes]
    date_order: str | None  # if the order of day and month mattered
    warnings: list[str]


class _RawTimes(NamedTuple):
    """A file's time column, before all files together decide what its values mean."""

    sieve: Sieve
    values: Spelled | np.ndarray  # dates as text, floats whose unit is still open, or timestamps
    is_zero_date: np.ndarray | np.bool_ = np.False_
    stray_texts: pa.Array | None = None  # for each row of a numeric column: its text, if that is no number


def read_times(sieves: Sequence[Sieve], settings: DataSettings, stored_end: int = NO_TIME) -> LogTimes:
    """Parse the time column of each file of one log.

    A few values that are no date become NO_TIME and are flagged. If there are more, TagcError names the first.
    For a warm start, `stored_end` is the latest stored timestamp, which tells dates from sequence numbers.
    """
    columns = [_read_column(sieve) for sieve in sieves]
    spelled = [column.values for column in columns if isinstance(column.values, Spelled)]
    orders = rank_orders(spelled, settings.date_order)
    order = orders[0]
    numeric = [column for column in columns if isinstance(column.values, np.ndarray) and column.values.dtype == float]
    encoding = _infer_encoding(numeric, settings, stored_end)

    converted = [_convert(column, order, encoding) for column in columns]
    _raise_if_many_are_invalid(columns, converted, order, settings)
    raise_if_ambiguous(spelled, orders)
    files = [
        times._replace(is_invalid=times.is_invalid | column.is_zero_date)
        for column, times in zip(columns, converted, strict=True)
    ]

    warnings = []
    if not encoding.is_calendar:
        warnings.append(
            f"{numeric[0].sieve.label('time')} holds numbers that are no recent Unix time. They order the events, "
            "and spans such as 30d take them for Unix time."
        )
    is_order_relevant = any(
        (file.midnights[order] != file.midnights[other]).any() for file in spelled for other in ORDERS
    )
    return LogTimes(files, order if is_order_relevant else None, warnings)


def moment(setting: str, latest: int) -> int:
    """The time that a setting names, in a log that ends at `latest`."""
    if (seconds := seconds_of(setting)) != setting:
        return max(latest - round(seconds * SECOND), NO_TIME + 1)
    found = datetime.fromisoformat(setting)
    return round(found.replace(tzinfo=found.tzinfo or UTC).timestamp() * SECOND)


def in_words(time: int) -> str:
    return str(np.datetime64(int(time), "us").astype("datetime64[s]")).replace("T", " ")


def _read_column(sieve: Sieve) -> _RawTimes:
    if "time" not in sieve.rows.columns:
        return _RawTimes(sieve, np.full(sieve.rows.count, NO_TIME))
    column = plainly_typed(sieve.rows.columns["time"])
    typed = _quickly_typed(column) if column.type == TEXT else column
    if typed is None:
        return _read_text_column(sieve)
    del sieve.rows.columns["time"]
    values = _of_typed(typed, sieve)
    return _RawTimes(sieve, np.where(sieve.retained, values, np.nan) if values.dtype == float else values)


def _read_text_column(sieve: Sieve) -> _RawTimes:
    texts = sieve.take("time")
    values = without_nothing(texts.values)
    is_zero_date = pc.match_substring_regex(values, ZERO_DATE_PATTERN)
    is_number = pc.match_substring_regex(values, NUMBER_PATTERN)
    is_numeric = 2 * np.count_nonzero(texts.rows_where(is_number)) > np.count_nonzero(
        texts.rows_where(values.is_valid())
    )
    if is_numeric:
        is_zero_date = pc.and_not(is_zero_date, is_number)
    zero_date_rows = texts.rows_where(is_zero_date)
    texts = texts._replace(values=pc.if_else(is_zero_date, None, values))

    typed = _quickly_typed(texts.values)
    if typed is not None:
        return _RawTimes(sieve, _of_typed(typed, sieve)[texts.codes], zero_date_rows)
    if not is_numeric:
        return _RawTimes(sieve, Spelled.of(sieve, texts), zero_date_rows)
    numbers = _of_typed(pc.if_else(is_number, texts.values, None), sieve)
    stray_texts = pc.if_else(is_number, None, texts.values).take(texts.codes)
    return _RawTimes(sieve, numbers[texts.codes], zero_date_rows, stray_texts)


def _infer_encoding(columns: Sequence[_RawTimes], settings: DataSettings, stored_end: int) -> NumericEncoding:
    encoding = infer_encoding([np.asarray(column.values) for column in columns])
    if encoding is None:
        raise TagcError(f"{columns[0].sieve.label('time')} holds numbers that are too large for times. See data.time.")
    continues_sequence = NO_TIME < stored_end < CALENDAR_MICROSECONDS[0]
    if not settings.check_times or continues_sequence:
        return encoding
    if stored_end != NO_TIME and not encoding.is_calendar:
        raise TagcError(
            f"{columns[0].sieve.label('time')} holds numbers that are no date, but the stored events have dates. "
            "Export the dates as the earlier run had them, or see data.time."
        )
    if encoding.partial_date:
        raise TagcError(
            f"{columns[0].sieve.label('time')} holds digits of the form {encoding.partial_date}, which do not give one "
            f"whole date. {OTHER_COLUMN_HINT} If they only order the events, set data.check_times=false."
        )
    return encoding


def _convert(column: _RawTimes, order: str, encoding: NumericEncoding) -> FileTimes:
    values = column.values
    if isinstance(values, Spelled):
        return FileTimes(values.times(order), values.lacks(order)[values.texts.codes])
    if values.dtype != float:
        return FileTimes(values, np.zeros(len(values), bool))
    timestamps = encoding.to_timestamps(values)
    is_invalid = (timestamps == NO_TIME) & (values > 0)
    if column.stray_texts is not None:
        is_invalid |= column.stray_texts.is_valid().to_numpy(zero_copy_only=False)
    return FileTimes(timestamps, is_invalid)


def _raise_if_many_are_invalid(
    columns: Sequence[_RawTimes], files: Sequence[FileTimes], order: str, settings: DataSettings
) -> None:
    invalid_rows = [
        np.flatnonzero(times.is_invalid & column.sieve.kept) for column, times in zip(columns, files, strict=True)
    ]
    affected = [(column, rows) for column, rows in zip(columns, invalid_rows, strict=True) if len(rows)]
    row_count = sum(np.count_nonzero(column.sieve.kept) for column in columns)
    if sum(map(len, invalid_rows)) <= MAX_OUTLIER_FRACTION * row_count:
        distinct_texts = sum(len(pc.unique(_get_texts(column, rows))) for column, rows in affected)
        if distinct_texts <= MAX_MISTYPED_VALUES:
            return

    column, rows = affected[0]
    row = int(rows[0])
    text = _get_texts(column, rows[:1])[0].as_py()[:60]
    values = column.values
    if isinstance(values, Spelled) and not all(values.lacks(other)[values.texts.codes[row]] for other in ORDERS):
        reason = "data.date_order" if settings.date_order else "the other dates"
        raise column.sieve.rows.problem(row, f"{text!r} is not a date in the order {order} of {reason}.")
    name = column.sieve.rows.names["time"]
    raise column.sieve.rows.problem(row, f"{text!r} in the column {name!r} is not a date. {OTHER_COLUMN_HINT}")


def _get_texts(column: _RawTimes, row_indices: np.ndarray) -> pa.Array:
    """Return the values of these rows as the file has them."""
    if isinstance(column.values, Spelled):
        return column.values.texts.values.take(column.values.texts.codes[row_indices])
    numbers = pa.array(column.values[row_indices]).cast(TEXT)
    return numbers if column.stray_texts is None else pc.coalesce(column.stray_texts.take(row_indices), numbers)


def _quickly_typed(texts: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for kind in QUICK_TYPES:
        with contextlib.suppress(pa.ArrowInvalid):
            texts[:ROWS_TO_TRY].cast(kind)  # a failure on all rows is slow
            return texts.cast(kind)
    return None


def _of_typed(column: pa.ChunkedArray, sieve: Sieve) -> np.ndarray:
    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        times = column.cast(pa.timestamp("us", getattr(kind, "tz", None)), safe=False)
        return times.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    try:
        return column.cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy(zero_copy_only=False)
    except pa.ArrowException as error:
        raise TagcError(f"{sieve.label('time')} holds {kind} values, and not dates. {OTHER_COLUMN_HINT}") from error
