"""Ratings and event types: which of them are negative, and how often each value occurs."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.config import DataSettings
from tagc_dist.data.coded import Coded
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.sieve import Sieve

FEEDBACK_ROLES = ("rating", "event")
MAX_VALUES_SHOWN = 12
MAX_VALUE_LENGTH = 40
_SUBJECT = r"(product|item|order|purchase|video|track|song|post|content|user)?"
_COLLECTION = r"(cart|basket|bag|wishlist|watchlist|playlist|list|library|favou?rites?|fav|bookmarks?)"
_NEGATIVE_ACTION = (
    r"(dislik(e|ed)|thumbs?down|downvot(e|ed)|votedown|notinterested|negative|hate|hide|hidden|dismiss(ed)?|"
    r"(dont|donot|not)(like|recommend)|blocked|swipeleft|leftswipe|"
    r"skip(ped)?|un(like|liked|favou?rite|favou?rited|fav|follow|followed|subscribe|subscribed|save|saved)|"
    r"refund(ed)?|return(ed)?|cancel(l?ed|lation)?|chargeback|remov(e|ed|al))s?"
)
_REMOVAL = r"(remov(e|ed|al)|delet(e|ed))"
# It is matched against an event type's lower-case letters.
NEGATIVE_EVENT_PATTERN = (
    rf"^{_SUBJECT}({_NEGATIVE_ACTION}|{_REMOVAL}{_SUBJECT}(from)?{_COLLECTION}|{_COLLECTION}{_SUBJECT}{_REMOVAL})"
    rf"{_SUBJECT}$"
)


class ValueCounts(NamedTuple):
    column_name: str
    row_counts: Counter[str]  # of the most frequent values


def is_scalar_column(column: pa.ChunkedArray) -> bool:
    """Whether a column of this type can hold ratings or event types."""
    dtype = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    is_number = pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)
    return is_number or pa.types.is_boolean(dtype) or dtype in (TEXT, pa.string(), pa.string_view())


def find_negative_events(event_types: pa.Array) -> pa.Array:
    """Flag the event types that say that the user does not want the item, such as `remove_from_cart`."""
    letters = pc.replace_substring_regex(pc.utf8_lower(event_types.cast(TEXT)), r"[^\pL]", "")
    return pc.match_substring_regex(letters, NEGATIVE_EVENT_PATTERN)


def count_values(sieve: Sieve) -> dict[str, ValueCounts]:
    """Count the values of the file's rating and event columns among the retained rows, by role."""
    counts_by_role = {}
    for role in FEEDBACK_ROLES:
        if role not in sieve.rows.columns or not is_scalar_column(sieve.rows.columns[role]):
            continue
        column = Coded.of(sieve.rows.columns[role])
        row_counts = np.bincount(column.codes[sieve.retained], minlength=len(column.values))
        frequent = np.argsort(-row_counts, kind="stable")[: MAX_VALUES_SHOWN + 1]
        value_counts = Counter[str]()
        for value, row_count in zip(column.values.take(frequent).cast(TEXT), row_counts[frequent], strict=True):
            if value.is_valid and value.as_py().strip():
                value_counts[value.as_py().strip()[:MAX_VALUE_LENGTH]] += int(row_count)
        counts_by_role[role] = ValueCounts(sieve.rows.names[role], +value_counts)
    return counts_by_role


def merge_value_counts(counts_by_file: Iterable[dict[str, ValueCounts]]) -> dict[str, ValueCounts]:
    merged: dict[str, ValueCounts] = {}
    for counts_by_role in counts_by_file:
        for role, counts in counts_by_role.items():
            merged.setdefault(role, ValueCounts(counts.column_name, Counter())).row_counts.update(counts.row_counts)
    return {role: counts for role, counts in merged.items() if counts.row_counts}


def summarize_feedback(counts_by_role: dict[str, ValueCounts], settings: DataSettings) -> dict[str, dict[str, Any]]:
    """Return for each role its `column`, the row counts of its `values`, and a `note` on the setting that applies."""
    summary = {}
    for role, counts in counts_by_role.items():
        values = dict(counts.row_counts.most_common(MAX_VALUES_SHOWN))
        if role == "rating":
            values = dict(sorted(values.items(), key=lambda entry: (len(entry[0].partition(".")[0]), entry[0])))
        summary[role] = {
            "column": counts.column_name,
            "values": values,
            "has_more_values": len(counts.row_counts) > MAX_VALUES_SHOWN,
            "note": _describe_ratings(settings) if role == "rating" else _describe_events(list(values), settings),
        }
    return summary


def format_feedback(feedback: dict[str, Any]) -> str:
    """Return one entry of `summarize_feedback` as a line of text."""
    values = [f"{value!r}: {row_count:,}" for value, row_count in feedback["values"].items()]
    if feedback["has_more_values"]:
        values.append("...")
    return f"The column {feedback['column']!r} holds {', '.join(values)}. {feedback['note']}"


def _describe_ratings(settings: DataSettings) -> str:
    if settings.min_rating is not None:
        return f"Ratings below data.min_rating={settings.min_rating:g} do not train."
    if settings.positive_rating is not None:
        return f"Ratings below data.positive_rating={settings.positive_rating:g} are negative labels."
    return "Every rating trains as a positive, the lowest too. data.min_rating sets a threshold."


def _describe_events(event_types: list[str], settings: DataSettings) -> str:
    if settings.weights:
        return "data.weights gives each event type its weight."
    texts = pa.array(event_types, TEXT)
    negative = texts.filter(find_negative_events(texts)).to_pylist()
    exception = f", except the negative {', '.join(map(repr, negative))}" if negative else ""
    return f"All event types train alike{exception}. data.weights gives each its weight."
