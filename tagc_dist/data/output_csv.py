"""The CSV files that `recommend` and `similar` write: reversible formula escaping, and a reader that undoes it."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tagc_dist.data.formats.archives import unpacked
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.ids import UNKNOWN, Ids
from tagc_dist.errors import TagcError

ID_COLUMNS = ("user", "item", "similar")
TITLE = "title"
OUTPUT_SCHEMAS = (  # each may be followed by TITLE
    ("user", "item", "rank", "score", "popular", "model_id"),
    ("item", "similar", "rank", "score", "model_id"),
    ("kind", "id", "vector", "model_id"),
)
MAX_HEADER_BYTES = 128
# Text that starts like a formula and is more than letters, digits, `_` and `-`. The pattern includes such text with
# leading apostrophes, so that `+1` and `'+1` differ after escaping.
_FORMULA_PATTERN = r"('*(?:[=+@\t\r].*|-.*[^\pL\pN_-].*))"


def has_output_schema(column_names: Sequence[str]) -> bool:
    """Whether these are exactly the columns that `recommend`, `similar` or `export` writes."""
    return tuple(name for name in column_names if name != TITLE) in OUTPUT_SCHEMAS


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate."""
    return pc.replace_substring_regex(texts, f"(?s)^{_FORMULA_PATTERN}$", r"'\1")


def unescape_formulas(texts: pa.Array) -> pa.Array:
    """The inverse of `escape_formulas`."""
    return pc.replace_substring_regex(texts, f"(?s)^'{_FORMULA_PATTERN}$", r"\1")


def unescape_unknown_ids(ids: pa.Array, vocabulary: Ids) -> pa.Array:
    """Unescape each id that `vocabulary` holds only in unescaped form, as in a column cut from an output file."""
    if ids.type != TEXT or not pc.any(pc.starts_with(ids, "'")).as_py():
        return ids
    unescaped_ids = unescape_formulas(ids)
    is_escaped = (vocabulary.numbers(ids) == UNKNOWN) & (vocabulary.numbers(unescaped_ids) != UNKNOWN)
    return pc.if_else(is_escaped, unescaped_ids, ids)


def read_output_csv(path: str) -> pa.Table | None:
    """Return the ids, ranks and titles as they were before writing, or None if `path` is no output CSV."""
    if not re.search(r"\.csv(\.\w+)?$", path.lower()):  # it may have been compressed
        return None
    with unpacked(path) as file:
        header = file.read(MAX_HEADER_BYTES).partition(b"\n")[0].decode(errors="replace")
        column_names = header[1:-1].split('","')  # Arrow quotes every name
        if not has_output_schema(column_names):
            return None
        file.seek(0)
        selected_columns = [name for name in column_names if name in (*ID_COLUMNS, "rank", TITLE)]
        try:
            table = pyarrow.csv.read_csv(
                file,
                pyarrow.csv.ReadOptions(use_threads=False),
                pyarrow.csv.ParseOptions(newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    include_columns=selected_columns, column_types=dict.fromkeys(selected_columns, TEXT)
                ),
            )
        except pa.ArrowInvalid as error:
            raise TagcError(f"Cannot read {path} as CSV: {error}") from error
    return pa.table({name: unescape_formulas(table[name]) for name in selected_columns})
