"""JSON Lines, and JSON documents that hold a list of records or a table's columns."""

import array
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic_core import from_json

from tagc_dist.data import limits
from tagc_dist.data.columns import SIDES, Request
from tagc_dist.data.formats.rows import Rows, Run
from tagc_dist.data.formats.text import Text
from tagc_dist.errors import TagcError

Records = Iterator[tuple[Sequence[int], list[Any]]]  # runs of places, and the records at them


def read_json(text: Text, request: Request) -> Rows:
    """Records may differ in their keys, so the columns are chosen once all have been seen."""
    first, _, others = text.start.lstrip().partition("\n")
    has_lines = not first or (first.startswith("{") and first.rstrip().endswith(("}", "},")) and bool(others.strip()))
    rows, wanted = text.rows("JSON Lines" if has_lines else "JSON", {}), dict[str, bool]()
    rows.unit = "line" if has_lines else "record"

    def run(places: Sequence[int], records: list[Any]) -> Run:
        def refuse(values: list[Any], kinds: set[type], complaint: str) -> None:
            if kinds:
                place = next(place for place, one in zip(places, values, strict=True) if type(one) in kinds)
                raise TagcError(f"{text.location}, {rows.unit} {place}: {complaint}.")

        if request.fewest_columns == 1:
            records = [one if isinstance(one, dict | list) else {"id": one} for one in records]
        refuse(records, set(map(type, records)) - {dict}, "expected an object with a user and an item")
        keys = dict.fromkeys(itertools.chain.from_iterable(records))
        wanted.update({key: request.may_want(key) for key in keys if key not in wanted})
        values = {key: [record.get(key) for record in records] for key in keys if wanted[key]}
        for key, column in values.items():
            if request.roles_named([key]) & {*SIDES}:
                refuse(column, set(map(type, column)) & {dict, list}, f"{key!r} holds a list or an object, not an id")
        return places, {key: text.column(column, places) for key, column in values.items()}

    rows.filled(itertools.starmap(run, _lines(text) if has_lines else _document(text, request)))
    keys_found = list(wanted)
    positions = request.positions(keys_found, text.location) if rows.count else {}
    rows.names = {role: keys_found[position] for role, position in positions.items()}
    rows.columns = {role: rows.columns[name] for role, name in rows.names.items()}
    return rows


def _lines(text: Text) -> Records:
    for block in text.blocks():
        numbers, records = array.array("q"), []
        for number, line in enumerate(block.content.split("\n"), block.lines.start):
            if line and not line.isspace():
                records.append(_parsed(line, text, number))
                numbers.append(number)
        yield numbers, records


def _document(text: Text, request: Request) -> Records:
    content = text.start + text.rest(limits.LONGEST_JSON_DOCUMENT)
    if len(content) > limits.LONGEST_JSON_DOCUMENT:
        raise TagcError(
            f"{text.location} is one JSON document of over {limits.LONGEST_JSON_DOCUMENT:,} characters, which is the "
            "limit. Save it as JSON Lines, with one record a line."
        )
    records = _records(_parsed(content, text, 1), request)
    yield range(1, len(records) + 1), records


def _records(document: Any, request: Request) -> list[Any]:
    """Of a list, an object around one list, or a table in one of the shapes that pandas writes."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    names, rows = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(rows, list):
        fits = (isinstance(row, list) and len(row) == len(names) for row in rows)
        return [
            dict(zip(map(str, names), row, strict=True)) if fit else row for row, fit in zip(rows, fits, strict=True)
        ]
    lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if all(isinstance(value, dict) for value in values):
        if all(map(str.isdecimal, document)):
            return values
        index = dict.fromkeys(itertools.chain.from_iterable(values))
        return [{name: column.get(row) for name, column in document.items()} for row in index]
    if all(isinstance(value, list) for value in values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    is_empty_wrapper = [] in values and not request.roles_named(list(document)) & {*SIDES}
    return [] if is_empty_wrapper else [document]


def _parsed(content: str, text: Text, first_line: int) -> Any:
    try:
        return from_json(content, cache_strings="keys")
    except (ValueError, TypeError):
        pass  # the slower parser also takes broken characters, which matter only in a wanted column
    try:
        return json.loads(content, strict=False)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise text.problem(line, f"it is not valid JSON ({getattr(error, 'msg', error)}).") from error
