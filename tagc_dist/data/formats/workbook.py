"""Excel and OpenDocument workbooks. Every visible sheet that has the columns is a part of the log."""

import io
import itertools
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tagc_dist.data.columns import Request
from tagc_dist.data.formats.archives import check_archive
from tagc_dist.data.formats.header import ROWS_TO_SEARCH, find_layout
from tagc_dist.data.formats.rows import Rows, column_of
from tagc_dist.data.split_names import find_split_aliases
from tagc_dist.errors import NotALogError, TagcError

DIGITS_IN_A_CELL = 15


def read_workbook(file: IO[bytes], location: str, request: Request) -> list[Rows]:
    content = io.BytesIO(file.read())
    if zipfile.is_zipfile(content):
        check_archive(zipfile.ZipFile(content), location)
    content.seek(0)
    found, problems = list[Rows](), []
    log_sheet_names = []
    try:
        book = CalamineWorkbook.from_filelike(content)
        for name in _sheet_names(book, request.settings.sheet, location):
            try:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                found += _sheet_rows(sheet, f"{location}, sheet {name!r}", request)
                log_sheet_names.append(name)
            except NotALogError as problem:
                problems.append(problem)
    except CalamineError as error:
        raise TagcError(f"Cannot read {location} as a workbook (an archive's name ends in .zip): {error}") from error
    if problems and not found:
        raise max(problems, key=lambda problem: len(str(problem)))  # the widest sheet's
    if request.IS_LOG and not request.lenient and len(find_split_aliases(log_sheet_names)) > 1:
        raise TagcError(
            f"The sheets {log_sheet_names} of {location} are named after different splits. "
            "Save each split as a file of its own, or select one with data.sheet."
        )
    if problems:
        found[0].warnings += [problem.as_warning() for problem in problems]
    return found


def _sheet_names(book: CalamineWorkbook, choice: str | None, location: str) -> list[str]:
    if choice is None:
        shown = (sheet for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible)
        return [sheet.name for sheet in shown if sheet.typ == SheetTypeEnum.WorkSheet]
    if names := [name for name in book.sheet_names if name.strip().casefold() == choice.strip().casefold()]:
        return names
    raise TagcError(f"{location} has no sheet {choice!r}. Set data.sheet to one of {book.sheet_names}.")


def _sheet_rows(sheet: Any, source: str, request: Request) -> Iterator[Rows]:
    if not sheet.height:
        return
    numbered = ((number, cells) for number, cells in enumerate(sheet.iter_rows(), 1) if cells.count("") < len(cells))
    if not (first := [*itertools.islice(numbered, ROWS_TO_SEARCH)]):
        return
    layout = find_layout([[str(cell) for cell in cells] for _, cells in first], request, source)
    rows = Rows(source, "workbook", layout.names, {}, 0, padded=True, warnings=layout.warnings)
    numbers, columns = [], {role: list[Any]() for role in layout.positions}
    for number, cells in itertools.chain(first[layout.first :], numbered):
        numbers.append(number)
        for role, position in layout.positions.items():
            columns[role].append(_value(cells[position]))
    yield rows.filled([(numbers, {role: column_of(values) for role, values in columns.items()})])


def _value(cell: Any) -> Any:
    if isinstance(cell, float | int) and abs(cell) >= 10**DIGITS_IN_A_CELL:
        return f"{cell:.{DIGITS_IN_A_CELL - 1}e}"  # which shows that digits are lost
    return None if cell == "" else cell
