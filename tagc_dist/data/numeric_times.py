"""Timestamps that are written as numbers. The typical value decides the encoding, so that an outlier cannot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.dates import DAY, NO_TIME, SECOND
from tagc_dist.data.plausibility import MAX_OUTLIER_FRACTION

SAMPLE_SIZE = 1 << 14
SPREADSHEET_DAYS = (20_000, 80_000)  # the years 1954 to 2119
SPREADSHEET_1970 = 25_569
# The microseconds in one unit, by the largest number that is taken to count in that unit.
UNITS = {1e11: SECOND, 1e14: 1000, 1e17: 1, 9e18: 1e-3}
MAX_MICROSECONDS = 9e18  # within int64
CALENDAR_MICROSECONDS = (631e12, 4102e12)  # the years 1990 to 2099. No number is within them in two units.
# By `strptime` format: the number of digits after the year.
DIGIT_DATES = {"%Y%m%d": 4, "%Y%m%d%H": 6, "%Y%m%d%H%M": 8, "%Y%m%d%H%M%S": 10}
DIGIT_DATE_YEARS = (1900, 2100)
MIN_PATTERN_ROWS = 10


class DigitPattern(NamedTuple):
    name: str
    regex: str
    min_distinct_values: int = 2  # so that sequence numbers do not match by chance


_YEAR = r"(199\d|20[0-9]\d)"
_MONTH = r"(0[1-9]|1[0-2])"
_DAY = r"(0[1-9]|[12]\d|3[01])"
_HOUR = r"([01]\d|2[0-3])"
# Digits that are a part of a date, or a date in an ambiguous order. A leading zero may have been lost.
PARTIAL_DATES = (
    DigitPattern("YYYY", _YEAR),
    DigitPattern("MMDD", _MONTH + _DAY),
    DigitPattern("DDMM", _DAY + _MONTH),
    DigitPattern("YYYYMM", _YEAR + _MONTH),
    DigitPattern("YYMMDD", rf"\d\d{_MONTH}{_DAY}"),
    DigitPattern("DDMMYYYY", _DAY + _MONTH + _YEAR),
    DigitPattern("MMDDYYYY", _MONTH + _DAY + _YEAR),
    DigitPattern("DDMMYY", rf"{_DAY}{_MONTH}[1-3]\d"),
    DigitPattern("MMDDYY", rf"{_MONTH}{_DAY}[1-3]\d", min_distinct_values=20),
    DigitPattern("YYMMDDHH", rf"[1-3]\d{_MONTH}{_DAY}{_HOUR}", min_distinct_values=30),
    DigitPattern("YYMMDDHHMM", rf"[1-3]\d{_MONTH}{_DAY}{_HOUR}[0-5]\d", min_distinct_values=61),
    DigitPattern("HHMMSS", rf"{_HOUR}[0-5]\d[0-5]\d", min_distinct_values=100),
)


class NumericEncoding(NamedTuple):
    """How the numbers of one log stand for timestamps."""

    digit_format: str | None = None
    is_spreadsheet: bool = False
    unit: float = SECOND  # in microseconds
    is_calendar: bool = True  # False if the typical value is no date of CALENDAR_MICROSECONDS
    partial_date: str | None = None  # the name of the pattern in PARTIAL_DATES that the numbers follow

    def to_timestamps(self, numbers: np.ndarray) -> np.ndarray:
        """Return microseconds since 1970, with NO_TIME for NaN and for digits that are no date."""
        if self.digit_format:
            return _parse_digit_dates(numbers, self.digit_format)
        if self.is_spreadsheet:
            microseconds = _convert_spreadsheet_days(numbers)
        else:
            microseconds = numbers * self.unit
            if self.is_calendar:
                _convert_other_encodings(numbers, microseconds)
        microseconds.clip(-MAX_MICROSECONDS, MAX_MICROSECONDS, out=microseconds)
        microseconds[np.isnan(numbers)] = NO_TIME
        return microseconds.astype(np.int64)


def infer_encoding(columns: Sequence[np.ndarray]) -> NumericEncoding | None:
    """Return the encoding of the numbers in `columns`, or None if they are too large for any unit."""
    stride = sum(map(len, columns)) // SAMPLE_SIZE + 1
    sample = np.concatenate([np.zeros(0), *(column[column > 0][::stride] for column in columns)])
    if not len(sample):
        return NumericEncoding()
    median = np.quantile(sample, 0.5, method="lower")
    if median > max(UNITS):
        return None
    for digit_format, digit_count in DIGIT_DATES.items():
        has_year = DIGIT_DATE_YEARS[0] <= median / 10**digit_count < DIGIT_DATE_YEARS[1]
        if has_year and np.mean(_parse_digit_dates(sample, digit_format) != NO_TIME) > 0.5:
            return NumericEncoding(digit_format=digit_format)
    if _holds_except_for_outliers((sample > SPREADSHEET_DAYS[0]) & (sample < SPREADSHEET_DAYS[1])):
        return NumericEncoding(is_spreadsheet=True)
    unit = next(unit for largest, unit in UNITS.items() if median <= largest)
    is_calendar = bool(_is_calendar(np.asarray(median * unit)))
    return NumericEncoding(unit=unit, is_calendar=is_calendar, partial_date=_find_partial_date(sample))


def _is_calendar(microseconds: np.ndarray) -> np.ndarray:
    return (microseconds > CALENDAR_MICROSECONDS[0]) & (microseconds < CALENDAR_MICROSECONDS[1])


def _holds_except_for_outliers(flags: np.ndarray) -> bool:
    allowed_failures = max(MAX_OUTLIER_FRACTION * len(flags), 1) if len(flags) >= MIN_PATTERN_ROWS else 0
    return bool(np.count_nonzero(~flags) <= allowed_failures)


def _convert_spreadsheet_days(numbers: np.ndarray) -> np.ndarray:
    return np.rint((numbers - SPREADSHEET_1970) * DAY / SECOND) * SECOND


def _convert_other_encodings(numbers: np.ndarray, microseconds: np.ndarray) -> None:
    """Where `microseconds` is no calendar date but the number is one in another encoding, overwrite it with that."""
    row_indices = np.flatnonzero(~_is_calendar(microseconds) & (numbers > 0))
    if not len(row_indices):
        return
    others = numbers[row_indices]
    candidates = [others * unit for unit in UNITS.values()]
    if len(others) >= MIN_PATTERN_ROWS:  # any five digits may be a spreadsheet's day
        candidates.append(_convert_spreadsheet_days(others))
    candidates += [_parse_digit_dates(others, digit_format) for digit_format in DIGIT_DATES]
    for converted in candidates:
        is_date = _is_calendar(converted)
        microseconds[row_indices[is_date]] = converted[is_date]


def _parse_digit_dates(numbers: np.ndarray, digit_format: str) -> np.ndarray:
    is_invalid = ~(np.abs(numbers) < MAX_MICROSECONDS)
    digits = pa.array(numbers, mask=is_invalid).cast(pa.int64(), safe=False).dictionary_encode(null_encoding="encode")
    texts = digits.dictionary.cast(pa.string())
    dates = pc.strptime(texts, digit_format, "us", error_is_null=True)
    # `strptime` accepts February 30 and missing digits, neither of which survives a round trip.
    is_exact = pc.equal(pc.strftime(dates.cast(pa.timestamp("s")), digit_format), texts)
    timestamps = pc.if_else(is_exact, dates, None).cast(pa.int64()).fill_null(NO_TIME)
    return timestamps.to_numpy()[digits.indices.to_numpy()]


def _find_partial_date(sample: np.ndarray) -> str | None:
    values, inverse = np.unique(sample, return_inverse=True)
    if len(sample) < MIN_PATTERN_ROWS or (values % 1).any():
        return None
    texts = pa.array(values).cast(pa.int64(), safe=False).cast(pa.string())
    digit_count = len(str(int(np.median(sample))))
    for pattern in PARTIAL_DATES:
        if len(pattern.name) - digit_count not in (0, 1) or len(values) < pattern.min_distinct_values:
            continue
        padded = pc.utf8_lpad(texts, len(pattern.name), "0")
        matches = pc.match_substring_regex(padded, f"^{pattern.regex}$").to_numpy(zero_copy_only=False)
        if _holds_except_for_outliers(matches[inverse]):
            return pattern.name
    return None
