"""Detection of stray quotes, which make a CSV parser read several rows as one multi-line cell."""

import re
from collections.abc import Sequence

from tagc_dist.data.columns import SIDES
from tagc_dist.data.formats.dialect import SAMPLE_LINES, SPACES, Dialect
from tagc_dist.data.formats.header import Layout, is_blank
from tagc_dist.data.formats.text import Text
from tagc_dist.errors import MissingColumnError

QUOTING_HINT = "If quotes mean nothing in this file, set data.quoted=false."
# If all sampled values of an id column match one of these, a real row's value is expected to.
VALUE_PATTERNS = (re.compile(r"\d"), re.compile(r"\w"), re.compile(r"^\S+$"))


class StrayQuoteError(MissingColumnError):
    """As a MissingColumnError, it makes `read_later_log` retry with the training run's data.quoted."""


class StrayQuoteDetector:
    """Tells a real multi-line cell from a stray quote by whether the lines are valid rows on their own."""

    def __init__(self, text: Text, dialect: Dialect, layout: Layout, sample_rows: Sequence[list[str]]) -> None:
        self.text = text
        self.dialect = dialect
        self.layout = layout
        self.id_indices = [index for role, index in layout.positions.items() if role in SIDES]
        rows = [cells for cells in sample_rows if layout.has_valid_width(cells)]
        self.patterns: list[tuple[int, re.Pattern[str]]] = []
        for index in self.id_indices:
            values = [cells[index].strip() for cells in rows if cells[index].strip()]
            if values:
                self.patterns += [(index, pattern) for pattern in VALUE_PATTERNS if all(map(pattern.search, values))]
        lines = text.start.split("\n", SAMPLE_LINES)[:SAMPLE_LINES]
        lines = [line for line in lines if dialect.separator in line]
        padded_count = sum(line.count(f"{dialect.separator} ") == line.count(dialect.separator) for line in lines)
        self.is_padded = 2 * padded_count > len(lines)

    def check_record(self, cells: list[str], first_line: int) -> None:
        """Raise StrayQuoteError if most lines of the record that starts at `first_line` look like rows."""
        rows = self._split_lines(cells)
        row_count = sum(map(self._is_row, rows))
        if row_count < 2 or 2 * row_count <= sum(not is_blank(row) for row in rows):
            return
        # The line with the record's own ids looks plausible in any record.
        own_index = "".join(cells[: max(self.id_indices, default=0)]).count("\n")
        other_rows = rows[:own_index] + rows[own_index + 1 :]
        if any(self._is_row(row) and self._has_plausible_ids(row) for row in other_rows):
            raise StrayQuoteError(
                f"{self.text.location}, line {first_line}: a quote opens a cell that extends to line "
                f"{first_line + len(rows) - 1}, but these lines look like separate rows. {QUOTING_HINT} "
                "If the cell does span them, set data.quoted=true."
            )

    def _split_lines(self, cells: list[str]) -> list[list[str]]:
        """Return the cells of each line, as if the quotes around multi-line cells were ordinary characters."""
        separator = None if self.dialect.sign == SPACES else self.dialect.sign
        rows: list[list[str]] = [[]]
        for cell in cells:
            first_line, *other_lines = cell.split("\n")
            rows[-1] += first_line.split(separator) if other_lines else [cell]
            rows += [line.split(separator) for line in other_lines]
        return rows

    def _is_row(self, cells: list[str]) -> bool:
        if is_blank(cells) or not self.layout.has_valid_width(cells):
            return False
        is_prose = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:] if cell) and any(cells[1:])
        return self.is_padded or not is_prose

    def _has_plausible_ids(self, cells: list[str]) -> bool:
        ids = {index: cells[index].strip() for index in self.id_indices}
        return all(ids.values()) and all(pattern.search(ids[index]) for index, pattern in self.patterns)
