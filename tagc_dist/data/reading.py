"""Files and in-memory tables to a log: the rows that are interactions."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tagc_dist import storage
from tagc_dist.config import DataSettings
from tagc_dist.data import limits
from tagc_dist.data.cleaning import Cleaned, cleaned
from tagc_dist.data.coded import Coded
from tagc_dist.data.columns import Request, get_unconfigured_roles
from tagc_dist.data.dates import NO_TIME
from tagc_dist.data.events import TIME, Events
from tagc_dist.data.feedback import ValueCounts, merge_value_counts
from tagc_dist.data.formats import read_file
from tagc_dist.data.formats.rows import TEXT, Rows
from tagc_dist.data.formats.tables import IN_MEMORY, read_table
from tagc_dist.data.plausibility import TimedRows
from tagc_dist.data.seen import SeenEvents
from tagc_dist.data.sieve import format_skipped_rows
from tagc_dist.data.sources import doubtful_suffix, log_files
from tagc_dist.data.time_filter import TimeFilter, apply_time_filter, build_time_filter
from tagc_dist.data.times import LogTimes, read_times
from tagc_dist.errors import MissingColumnError, NotALogError, TagcError

REMOTE_FILES_AT_ONCE = 10
MAX_FILE_WARNINGS = 10
# How the training data was stored, which says little about another file.
OF_ONE_LAYOUT = {"format", "separator", "quoted", "header", "sheet"}


@dataclass(frozen=True)
class Log:
    users: Coded
    items: Coded
    details: dict[str, np.ndarray]  # as in `Events`. A row without a time has NO_TIME.
    date_order: str | None  # if its dates showed one
    skipped: Counter[str]  # rows left out, by reason
    sources: list[dict[str, Any]]  # how each file was read
    warnings: list[str]
    named_users: list[pa.Array]  # of each file, also those whose rows were all left out. They may hold null.
    seen: SeenEvents  # the rows that are left out, but count as seen
    value_counts: dict[str, ValueCounts]  # of the rating and event columns
    time_filter: TimeFilter
    invalid_time_count: int  # of rows

    def __len__(self) -> int:
        return len(self.users.codes)


def read_log(data: Any, request: Request, stored: Events | None = None) -> Log:
    """Read a path, a table or a sparse matrix. A log that continues `stored` events may be empty."""
    if isinstance(data, str | os.PathLike):
        return read_files(log_files(os.fspath(data)), request, stored)
    rows = read_table(data, request)
    if not rows.count:
        return _joined([], request, IN_MEMORY, stored, [rows])
    return _joined([cleaned(rows, request.settings)], request, IN_MEMORY, stored, [])


def read_later_log(data: Any, trained_with: DataSettings, with_times: bool) -> Log:
    """Read a log laid out like the training data, or else with the usual column names. It may lack all but the ids."""
    given = trained_with.model_dump(exclude={"since", "before", "split", "valid_from", "test_from"})
    if trained_with.positive_rating is not None:
        given |= {"min_rating": trained_with.positive_rating, "positive_rating": None}
    given |= {} if with_times else {"time": False}
    # Any table has columns at the given positions, so names are asked first.
    by_name = {key: value for key, value in given.items() if key not in OF_ONE_LAYOUT and type(value) is not int}
    by_usual_name = {key: value for key, value in by_name.items() if key not in ("user", "item")}
    problems = []
    for settings in (by_name, by_usual_name, given):
        try:
            return read_log(data, Request(DataSettings(**settings), lenient=True))
        except MissingColumnError as problem:
            problems.append(problem)
    raise problems[0]


def read_files(files: list[str], request: Request, stored: Events | None = None) -> Log:
    """Beside files of another kind, a text, JSON or Excel file that is not a log is taken for a note."""
    source = files[0] if len(files) == 1 else f"The log of {files[0]} and {len(files) - 1} more"
    suffixes = {file: doubtful_suffix(file) for file in files}
    is_mixed = len(set(suffixes.values())) > 1
    if is_mixed and request.is_by_position:
        raise TagcError(f"{source} has files of several kinds. With columns by position, choose one with data.files.")

    empty_tables: list[Rows] = []

    def read(file: str) -> list[Cleaned] | NotALogError:
        try:
            tables = read_file(file, request)
            empty_tables.extend(rows for rows in tables if not rows.count)
            return [cleaned(rows, request.settings) for rows in tables if rows.count]
        except NotALogError as problem:
            if not is_mixed or suffixes[file] is None:
                raise
            return problem

    readers, found, notes, count = ThreadPoolExecutor(REMOTE_FILES_AT_ONCE), list[Cleaned](), {}, 0
    try:
        for file, sheets in zip(files, (map if storage.is_local(files[0]) else readers.map)(read, files), strict=True):
            if isinstance(sheets, NotALogError):
                notes[file] = sheets
                continue
            found += sheets
            count += sum(sheet.sieve.rows.count for sheet in sheets)
            limits.check_count(count, limits.MOST_ROWS, "rows or more", source)
    finally:
        readers.shutdown(cancel_futures=True)
    kinds_of_logs = {suffix for file, suffix in suffixes.items() if file not in notes}
    for file, problem in notes.items():
        if not found or suffixes[file] in kinds_of_logs:
            raise problem
        found[0].sieve.rows.warnings.append(problem.as_warning())
    return _joined(found, request, source, stored, empty_tables)


def _joined(
    files: Sequence[Cleaned], request: Request, source: str, stored: Events | None, empty_tables: Sequence[Rows]
) -> Log:
    """`empty_tables` have no rows. If there is no other file, their headers describe the log's columns."""
    settings = request.settings
    sieves = [file.sieve for file in files]
    warnings = [warning for sieve in sieves for warning in sieve.rows.warnings][:MAX_FILE_WARNINGS]
    has_times = any("time" in sieve.rows.columns for sieve in sieves)

    stored_end = NO_TIME if stored is None else int(stored.column(TIME).max(initial=NO_TIME))
    times = read_times(sieves, settings, stored_end) if has_times else LogTimes([], None, [])
    timed_files = files if has_times else []
    timed_rows = [
        TimedRows(_select(file_times.timestamps, file.sieve.kept), _select(file.users.codes, file.sieve.kept))
        for file, file_times in zip(timed_files, times.files, strict=True)
    ]
    time_filter = build_time_filter(timed_rows, stored, settings, detect_outliers=not request.lenient)
    del timed_rows
    filtered = apply_time_filter(time_filter, timed_files, times.files, settings)
    warnings += times.warnings + filtered.warnings

    def concatenate_rows(columns: Iterable[np.ndarray], row_masks: Sequence[np.ndarray]) -> np.ndarray:
        selected = [_select(column, rows) for column, rows in zip(columns, row_masks, strict=True)]
        return selected[0] if len(selected) == 1 else np.concatenate(selected)

    kept_rows = [sieve.kept for sieve in sieves]
    seen_rows = [sieve.retained & ~sieve.kept for sieve in sieves]
    details = {TIME: concatenate_rows(filtered.timestamps, kept_rows)} if has_times else {}
    for name in files[0].kinds if files else ():
        details[name] = concatenate_rows((file.kinds[name] for file in files), kept_rows)
    seen_timestamps = concatenate_rows(filtered.timestamps, seen_rows) if has_times else None
    seen = SeenEvents.from_rows(*_concatenate_ids(files, seen_rows), seen_timestamps)

    skipped = sum((sieve.skipped for sieve in sieves), Counter[str]())
    users, items = _concatenate_ids(files, kept_rows)
    if not len(users.codes):
        reasons = format_skipped_rows(skipped)
        message = f"{source} is empty: it holds no interactions.{reasons}"
        if stored is None and not (request.lenient and len(seen)):
            raise TagcError(message)
        warnings.append(message)
    tables = [sieve.rows for sieve in sieves] or [rows for rows in empty_tables if rows.names]
    return Log(
        users=users,
        items=items,
        named_users=[file.users.values for file in files],
        details=details,
        date_order=times.date_order,
        skipped=skipped,
        sources=[_describe_source(rows, settings) for rows in tables],
        warnings=warnings,
        seen=seen,
        value_counts=merge_value_counts(file.value_counts for file in files),
        time_filter=time_filter,
        invalid_time_count=filtered.invalid_row_count,
    )


def _select(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return column if rows.all() else column[rows]


def _concatenate_ids(files: Sequence[Cleaned], row_masks: Sequence[np.ndarray]) -> tuple[Coded, Coded]:
    """Return the users and the items of each file's flagged rows."""
    selections = [(file, rows) for file, rows in zip(files, row_masks, strict=True) if rows.any()]
    if not selections:
        no_ids = Coded(pa.array([], TEXT), np.zeros(0, np.int32))
        return no_ids, no_ids
    users = Coded.of_ids([file.users.selected(rows) for file, rows in selections])
    items = Coded.of_ids([file.items.selected(rows) for file, rows in selections])
    return users, items


def _describe_source(rows: Rows, settings: DataSettings) -> dict[str, Any]:
    unconfigured_roles = get_unconfigured_roles(settings)
    column_names = {role: name for role, name in rows.names.items() if role not in unconfigured_roles}
    return {"file": rows.source, "format": rows.format, "columns": column_names, "rows": rows.count}
