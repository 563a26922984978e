"""Dates and times of day in the usual spellings. Each distinct day, hour and minute is parsed once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.coded import Coded
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.sieve import Sieve

ORDERS = ("mdy", "dmy", "ymd")
SECOND = 1_000_000  # times are in microseconds
DAY = 86_400 * SECOND
NO_TIME = np.iinfo(np.int64).min
_UP_TO_THE_HOUR = r"^(?P<day>.*?)(?:[\s,T_]+|\s+at\s+)(?P<hour>\d\d?)$"
_AFTER_THE_HOUR = (
    r"(?i)^(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?\s*(?:(?P<half>[ap])\.?m\.?)?\s*[a-z]{0,4}\s*"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?(?:\s+(?P<year>\d{4}))?(?:\s*[(\[].*)?$"
)
_THREE_NUMBERS = re.compile(r"(\d+)[-/.,\s年]+(\d+)[-/.,\s月]+(\d+)[.日]?")


@dataclass
class Spelled:
    """One file's times, whose days wait for the order of day, month and year that all files agree on."""

    sieve: Sieve
    texts: Coded
    days: Coded  # a row for each value of `texts`
    clocks: np.ndarray  # likewise: from that day's midnight in UTC
    is_parsed: np.ndarray  # likewise: whether the text has the form of a day and a time

    @classmethod
    def of(cls, sieve: Sieve, texts: Coded) -> "Spelled":
        values = texts.values if pc.all(pc.string_is_ascii(texts.values)).as_py() else _normal(texts.values)
        has_clock = pc.match_substring(values, ":")
        whole = pc.if_else(has_clock, values, pc.binary_join_element_wise(values, *pa.array(["0:00", " "], TEXT)))
        halves = pc.split_pattern(whole, ":", max_splits=1)
        left, right = (Coded.of(pa.chunked_array([pc.list_element(halves, half)])) for half in (0, 1))
        before, after = pc.extract_regex(left.values, _UP_TO_THE_HOUR), pc.extract_regex(right.values, _AFTER_THE_HOUR)

        def number(name: str) -> np.ndarray:
            found = pc.replace_substring(pc.struct_field(before if name == "hour" else after, name), ",", ".")
            return pc.if_else(pc.equal(found, ""), None, found).cast(pa.float64()).fill_null(0).to_numpy()

        def has(name: str, *signs: str) -> np.ndarray:
            found = pc.is_in(pc.ascii_lower(pc.struct_field(after, name)), pa.array(signs, TEXT))
            return found.to_numpy(zero_copy_only=False)

        hours, offsets = number("hour")[left.codes], (60 * number("hours") + number("minutes"))
        minutes = number("minute") + 12 * 60 * has("half", "p") - np.where(has("sign", "-"), -offsets, offsets)
        seconds = (60 * minutes + number("second"))[right.codes]
        is_read = left.rows_where(before.is_valid()) & right.rows_where(after.is_valid()) & (hours <= 24)
        hours = np.where(has("half", "a", "p")[right.codes], hours % 12, hours)
        days = Coded.of(pa.chunked_array([pc.struct_field(before, "day")]))
        days = days._replace(codes=days.codes[left.codes])
        if number("year").any():  # as in Tue Apr 03 18:00:09 +0000 2012
            parts = days.values.take(days.codes), pc.struct_field(after, "year").take(right.codes), pa.scalar(" ", TEXT)
            days = Coded.of(pa.chunked_array([pc.binary_join_element_wise(*parts)]))
        return cls(sieve, texts, days, np.rint((3600 * hours + seconds) * SECOND).astype(np.int64), is_read)

    @cached_property
    def midnights(self) -> dict[str, np.ndarray]:
        """Of each distinct day by each order, or NO_TIME."""
        found = np.array([_midnights(day or "") for day in self.days.values.to_pylist()], np.int64)
        return dict(zip(ORDERS, found.T, strict=True))

    def lacks(self, order: str) -> np.ndarray:
        """Whether each value of `texts` is no date in this order."""
        is_text = self.texts.values.is_valid().to_numpy(zero_copy_only=False)
        return ((self.midnights[order] == NO_TIME)[self.days.codes] | ~self.is_parsed) & is_text

    def refuse(self, wrong: np.ndarray, complaint: str) -> None:
        self.sieve.refuse(self.texts, pc.and_(pa.array(wrong), self.texts.values.is_valid()), complaint)

    def times(self, order: str) -> np.ndarray:
        midnights = self.midnights[order][self.days.codes]
        return np.where((midnights == NO_TIME) | ~self.is_parsed, NO_TIME, midnights + self.clocks)[self.texts.codes]


def rank_orders(files: Sequence[Spelled], configured_order: str | None) -> list[str]:
    """Return the orders in which the most texts are dates: one order, unless the texts leave it open."""
    orders = [configured_order] if configured_order else ORDERS
    failure_counts = {order: sum(file.lacks(order).sum() for file in files) for order in orders}
    return [order for order in orders if failure_counts[order] == min(failure_counts.values())]


def raise_if_ambiguous(files: Sequence[Spelled], orders: Sequence[str]) -> None:
    """Raise TagcError if a text is two different dates in the equally likely `orders`."""
    best, *others = orders
    for file in files:
        for other in others:
            differs = (file.midnights[best] != file.midnights[other])[file.days.codes] & file.is_parsed
            file.refuse(differs, f"{{}} can be read in two ways. Set data.date_order to {best} or {other}.")


def _normal(texts: pa.Array) -> pa.Array:
    return pc.utf8_normalize(texts, "NFKC")


def _midnights(day: str) -> list[int]:
    """By each of the ORDERS."""
    if numbers := _THREE_NUMBERS.fullmatch(day.strip()):
        orders = ["ymd"] * len(ORDERS) if len(numbers[1]) == 4 else ORDERS
        dates = [_numbered(**dict(zip(order, numbers.groups(), strict=True))) for order in orders]
    else:
        dates = [_named(day)] * len(ORDERS)
    return [NO_TIME if one is None else (one - date(1970, 1, 1)).days * DAY for one in dates]


def _numbered(y: str, m: str, d: str) -> date | None:
    try:
        year = datetime.strptime(y, "%y" if len(y) == 2 else "%Y").year
        return date(year, int(m), int(d))
    except (ValueError, OverflowError):
        return None


def _named(day: str) -> date | None:
    """It must say its year and month, so that two different defaults give the same."""
    try:
        found = {dateutil.parser.parse(day, default=datetime(2000 + n, n, 1), ignoretz=True) for n in (1, 2)}
    except (ValueError, OverflowError):
        return None
    return found.pop().date() if len(found) == 1 and not re.fullmatch(r"\d{1,6}", day.strip()) else None
