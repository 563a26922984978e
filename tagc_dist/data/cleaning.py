"""Which rows of one file are interactions, and their ids."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.config import DataSettings, Filter
from tagc_dist.data import limits
from tagc_dist.data.coded import Coded
from tagc_dist.data.columns import FILTER, SIDES, get_unconfigured_roles
from tagc_dist.data.events import LIKED, MASKS, WEIGHT
from tagc_dist.data.feedback import ValueCounts, count_values, find_negative_events, is_scalar_column
from tagc_dist.data.formats.rows import TEXT, Rows
from tagc_dist.data.ids import as_ids
from tagc_dist.data.numbers import read_numbers
from tagc_dist.data.sieve import Sieve
from tagc_dist.errors import TagcError

ORDERINGS = {"<": pc.less, "<=": pc.less_equal, ">": pc.greater, ">=": pc.greater_equal}
_WHOLE_FLOAT, _ROUNDED = r"^(-?\d+)\.0+$", r"^-?\d\.\d+[eE]\+\d\d$"


class Cleaned(NamedTuple):
    sieve: Sieve
    users: Coded  # of all rows, kept or not
    items: Coded
    kinds: dict[str, np.ndarray]  # each row's WEIGHT and MASKS with data.weights, and LIKED with data.positive_rating
    value_counts: dict[str, ValueCounts]  # of the rating and event columns


def cleaned(rows: Rows, settings: DataSettings) -> Cleaned:
    sieve = Sieve(rows)
    with ThreadPoolExecutor(len(SIDES)) as threads:
        ids = dict(zip(SIDES, threads.map(lambda side: _ids(sieve, side), SIDES), strict=True))
    texts = {side: column.values for side, column in ids.items() if column.values.type == TEXT}
    if len(texts) == len(SIDES) and rows.padded:  # as where files were joined
        names = (ids[side].rows_where(pc.equal(texts[side], rows.names[side])) for side in SIDES)
        sieve.drop("repeated header", np.logical_and(*names))
    for side, column in ids.items():
        sieve.drop(f"no {side}", column.rows_where(column.values.is_null()))
    for side, column in ids.items():
        ids[side] = _checked(sieve, side, column, get_missing_ids(settings, side))

    value_counts = count_values(sieve)
    for role in get_unconfigured_roles(settings) & rows.columns.keys():
        if role == "rating" or role not in value_counts:
            del rows.columns[role]
    _apply_quantities(sieve, settings)
    fails_event_filter = _apply_filters(sieve, settings)
    kinds = _apply_ratings(sieve, settings)
    is_negative = _find_negative_rows(sieve)
    if settings.weights:
        kinds |= _kinds(sieve, settings)
        sieve.retained &= sieve.kept | kinds[MASKS]
    else:
        sieve.exclude_from_training("negative event", is_negative)
    # A view that `event = purchase` leaves out says nothing against the item, but a dislike does.
    sieve.retained &= ~fails_event_filter | is_negative
    return Cleaned(sieve, ids["user"], ids["item"], kinds, value_counts)


def get_missing_ids(settings: DataSettings, side: str) -> list[str]:
    """Return the data.missing_values that apply to `side`. Item 0 is usually real, also where user 0 is a guest."""
    return [text for text in settings.missing_values if side == "user" or not text.isdecimal()]


def _apply_quantities(sieve: Sieve, settings: DataSettings) -> None:
    if "quantity" in sieve.rows.columns:
        quantities = read_numbers(sieve, "quantity", settings.decimal, only_signs=True)
        sieve.exclude_from_training("return", quantities.rows_where(pc.less(quantities.values, 0)))
        sieve.drop("zero quantity", quantities.rows_where(pc.equal(quantities.values, 0)))


def _apply_filters(sieve: Sieve, settings: DataSettings) -> np.ndarray:
    """Apply data.where, and return the rows that fail a filter on the event column.

    A row that fails a filter on its rating or event type may still count as seen. Any other filter removes it.
    """
    names = sieve.rows.names
    fails_event_filter = np.zeros(sieve.rows.count, bool)
    for text in dict.fromkeys(settings.where):
        role = FILTER + text
        if role not in sieve.rows.columns:
            continue
        fails = ~evaluate_filter(sieve, role, Filter.parsed(text), settings.decimal)
        if names[role] == names.get("event"):
            fails_event_filter |= fails
        if names[role] in (names.get("rating"), names.get("event")):
            sieve.exclude_from_training(f"fails {text}", fails)
        else:
            sieve.drop(f"fails {text}", fails)
    return fails_event_filter


def _apply_ratings(sieve: Sieve, settings: DataSettings) -> dict[str, np.ndarray]:
    """Return the LIKED column if data.positive_rating is set."""
    labels = {} if settings.positive_rating is None else {LIKED: np.ones(sieve.rows.count, bool)}
    if "rating" not in sieve.rows.columns:
        return labels
    ratings = read_numbers(sieve, "rating", settings.decimal)
    sieve.exclude_from_training("no rating", ratings.rows_where(ratings.values.is_null()))
    if settings.min_rating is not None:
        is_low = ratings.rows_where(pc.less(ratings.values, settings.min_rating))
        sieve.exclude_from_training("below data.min_rating", is_low)
    if labels:
        labels[LIKED] = ratings.rows_where(pc.greater_equal(ratings.values, settings.positive_rating))
    return labels


def _find_negative_rows(sieve: Sieve) -> np.ndarray:
    column = sieve.rows.columns.get("event")
    if column is None or not is_scalar_column(column):
        return np.zeros(sieve.rows.count, bool)
    event_types = Coded.of(column)
    return event_types.rows_where(find_negative_events(event_types.values))


def unnamed_kind(settings: DataSettings) -> dict[str, np.generic]:
    """What an event of no stated kind counts as: the heaviest."""
    return {WEIGHT: np.float32(max(settings.weights.values())), MASKS: np.True_} if settings.weights else {}


def _kinds(sieve: Sieve, settings: DataSettings) -> dict[str, np.ndarray]:
    if "event" not in sieve.rows.columns:
        return {name: np.full(sieve.rows.count, value) for name, value in unnamed_kind(settings).items()}
    assert settings.weights
    column, named = sieve.take("event"), _comparable(pa.array(settings.weights, TEXT))
    texts = _comparable(pc.utf8_trim_whitespace(as_ids(column.values, sieve.label("event")).cast(TEXT)))
    sieve.drop("no event", column.rows_where(pc.equal(texts.fill_null(""), "")))
    places = pc.index_in(texts, named)
    sieve.refuse(column, places.is_null(), "data.weights lacks the event {}. Give it a weight, or 0 to drop it.")
    kinds = places.fill_null(0).to_numpy()[column.codes]
    weights = np.array([*settings.weights.values()], np.float32)[kinds]
    sieve.exclude_from_training("weight 0 in data.weights", weights == 0)
    masked = named if settings.masked is None else _comparable(pa.array(settings.masked, TEXT))
    is_masked = pc.is_in(named, masked).take(places).fill_null(settings.masked is None)
    return {WEIGHT: weights, MASKS: column.rows_where(is_masked)}


def ids_of(sieve: Sieve, side: str) -> Coded:
    """Of a file that is not a log. Rows without one are dropped."""
    column = _ids(sieve, side)
    sieve.drop(f"no {side}", column.rows_where(column.values.is_null()))
    return _checked(sieve, side, column, ())


def without_point_zero(ids: pa.Array) -> pa.Array:
    """17850.0 is 17850 if every id is written so, as pandas does when one is missing."""
    for sample in (ids.drop_null()[:1], ids) if ids.type == TEXT else ():
        if not pc.all(pc.match_substring_regex(sample, _WHOLE_FLOAT)).as_py():
            return ids
    return pc.replace_substring_regex(ids, _WHOLE_FLOAT, r"\1") if ids.type == TEXT else ids


def _ids(sieve: Sieve, side: str) -> Coded:
    column = sieve.take(side)
    return column._replace(values=as_ids(column.values, sieve.label(side)))


def _checked(sieve: Sieve, side: str, column: Coded, missing: Sequence[str]) -> Coded:
    """With the ids as they will be known. The rows of `missing` ones are dropped."""

    def drop_missing(ids: pa.Array) -> None:
        if missing:
            found = pc.is_in(ids.cast(TEXT), pa.array(missing, TEXT))
            sieve.drop(f"{side} in data.missing_values", column.rows_where(found))

    drop_missing(column.values)
    if column.values.type != TEXT:
        return column
    column = column._replace(values=without_point_zero(column.within(sieve.kept).values))
    drop_missing(ids := column.values)
    too_long = pc.greater(pc.binary_length(ids), limits.LONGEST_ID)
    sieve.refuse(column, too_long, f"the {side} {{}} is longer than the limit of {limits.LONGEST_ID:,} bytes.")
    if pc.any(pc.match_substring(ids, "+")).as_py():
        advice = "has lost digits, as long numbers do in a spreadsheet or a float. Export the ids as text."
        sieve.refuse(column, pc.match_substring_regex(ids, _ROUNDED), f"the {side} {{}} {advice}")
    if (encoding := sieve.rows.doubtful_encoding) and not pc.all(pc.string_is_ascii(ids)).as_py():
        unsure = pa.array([not _reads_as_western(one or "", encoding) for one in ids.to_pylist()])
        sieve.refuse(column, unsure, f"the {side} reads {{}} in {encoding}, which is only a guess. Set data.encoding.")
    return column


def _reads_as_western(text: str, encoding: str) -> bool:
    """Whether the guess gives the same letters as the most common code page."""
    accents = re.sub(r"[\0-\x7f]", "", text)
    return not accents or (accents.isalpha() and accents.encode(encoding).decode("cp1252", "replace") == accents)


def evaluate_filter(sieve: Sieve, role: str, row_filter: Filter, decimal: str | None) -> np.ndarray:
    """Return whether each row's value in the column of `role` passes the filter."""
    if row_filter.test in ORDERINGS:
        column = read_numbers(sieve, role, decimal, only_signs=float(row_filter.values[0]) == 0)
        return column.rows_where(ORDERINGS[row_filter.test](column.values, float(row_filter.values[0])))
    column = sieve.take(role)
    try:
        texts = column.values.cast(TEXT).fill_null("")
        if row_filter.test == "matches":
            found = pc.match_substring_regex(texts, row_filter.values[0])
        else:
            found = pc.is_in(_comparable(texts), _comparable(pa.array(row_filter.values, TEXT)))
    except pa.ArrowException as error:
        raise TagcError(f"{sieve.label(role)} cannot be tested by {role}: {error}") from error
    return column.rows_where(found) != row_filter.negated


def _comparable(texts: pa.Array) -> pa.Array:
    """So that True is true, and 1.0 is 1."""
    return pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")), _WHOLE_FLOAT, r"\1")
