"""Where a grid of cells has its header, and so which columns and rows to read."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tagc_dist.data.columns import SIDES, Request

ROWS_TO_SEARCH = 50
_NUMBER = re.compile(r"\s*-?[\d.]+\s*")


class Layout(NamedTuple):
    first: int  # the place of the first row of data among the rows that were searched
    cells: Sequence[str]  # of the header, or of that row
    positions: dict[str, int]
    names: dict[str, str]
    warnings: list[str]

    @property
    def min_width(self) -> int:
        """Empty cells may be missing after the last one that is named or used."""
        return max(index + 1 for index, cell in enumerate(self.cells) if cell or index in self.positions.values())

    def has_valid_width(self, cells: Sequence[str]) -> bool:
        max_width = len(self.cells)
        return len(cells) == max_width or (self.min_width <= len(cells) and is_blank(cells[max_width:]))


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def find_layout(rows: Sequence[Sequence[str]], request: Request, source: str, hint: str = "") -> Layout:
    """`rows` are the first that are not blank. The header is the one that names the most roles, below any title."""
    has_header, fewest, warnings = request.settings.header, request.fewest_columns, []
    named = [request.roles_named(row) if len(row) >= fewest and has_header is not False else set() for row in rows]
    place = max(range(len(rows)), key=lambda place: (len(named[place] & {*SIDES}), len(named[place])))
    # A lone name in a later row is more likely an id, such as `user`.
    if request.is_by_position and place and len(named[place]) < 2:
        named[place] = set()
    if not named[place]:
        place = next((place for place, row in enumerate(rows) if sum(map(bool, row)) >= fewest), 0)
    cells = rows[place]
    positions = request.positions(cells, source, hint)
    if has_header is None:
        columns = ([row[column] for row in rows[place:] if column < len(row)] for column in positions.values())
        has_header = bool(named[place]) or (request.IS_LOG and any(map(_is_a_word_above_numbers, columns)))
        if not has_header and not any(map(is_number, cells)):
            warnings.append(f"The first row of {source} is read as data. If it is a header, set data.header=true.")
    first = place + 1 if has_header else next((place for place, row in enumerate(rows) if len(row) >= fewest), 0)
    names = {role: cells[column].strip() if has_header else f"column {column}" for role, column in positions.items()}
    return Layout(first, cells, positions, names, warnings)


def _is_a_word_above_numbers(column: Sequence[str]) -> bool:
    return len(column) > 1 and bool(re.fullmatch(r"\D+", column[0])) and all(map(is_number, column[1:]))
