"""The rows of one file while they are cleaned: which are left, and why the others are not."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.data.coded import Coded
from tagc_dist.data.formats.rows import TEXT, Rows
from tagc_dist.errors import TagcError

# What stands for no number or no time. In a column of ids, each of these is an id.
NOTHING = r"(?i)^(|-|\?|#?n/?a|nan|nat|null|none|\\n|#(div/0!|value!|ref!|num!|name\?))$"


class Sieve:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.kept = np.ones(rows.count, bool)  # the rows that train
        self.retained = np.ones(rows.count, bool)  # those, and the rows that only count as seen
        self.skipped = Counter[str]()

    def drop(self, reason: str, rows: np.ndarray) -> None:
        """Remove the flagged rows from the log. A row counts under the first reason only."""
        self.exclude_from_training(reason, rows)
        self.retained &= ~rows

    def exclude_from_training(self, reason: str, rows: np.ndarray) -> None:
        """Like `drop`, but the flagged rows still count as seen."""
        if count := int(np.count_nonzero(rows & self.kept)):
            self.skipped[reason] += count
            self.kept &= ~rows

    def take(self, role: str) -> Coded:
        """The column, once. Rows that were dropped have no say in what it means."""
        column = self.rows.columns.pop(role)
        try:
            coded = Coded.of(column).within(self.retained)
        except pa.ArrowException as error:
            raise TagcError(f"{self.label(role)} holds {column.type} values, and not text or numbers.") from error
        is_padded = self.rows.padded and coded.values.type == TEXT
        return coded._replace(values=pc.utf8_trim_whitespace(coded.values)) if is_padded else coded

    def refuse(self, column: Coded, wrong: pa.Array, complaint: str) -> None:
        """If a row that is left has a value that is flagged as `wrong`. `{}` in the complaint stands for that."""
        if pc.any(wrong).as_py() and (rows := column.rows_where(wrong) & self.kept).any():
            value = str(column.values[column.codes[row := int(rows.argmax())]].as_py())
            raise self.rows.problem(row, complaint.replace("{}", repr(value[:60] + "..." * (len(value) > 60)), 1))

    def label(self, role: str) -> str:
        return f"{self.rows.source}: the column {self.rows.names[role]!r}"


def format_skipped_rows(skipped: Counter[str]) -> str:
    """Return one sentence for each reason, each with a leading space, to append to an error message."""
    return "".join(f" Skipped {count:,} rows: {reason}." for reason, count in skipped.items())


def without_nothing(texts: pa.Array) -> pa.Array:
    """Trimmed, and with null for NOTHING."""
    texts = pc.utf8_trim_whitespace(texts)
    return pc.if_else(pc.match_substring_regex(texts, NOTHING), None, texts)
