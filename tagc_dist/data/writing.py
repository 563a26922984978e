"""Tables to Parquet or CSV, by the file's name."""

import itertools
import logging
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tagc_dist import storage
from tagc_dist.data.formats.archives import PARQUET_SUFFIXES
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.output_csv import ID_COLUMNS, escape_formulas
from tagc_dist.errors import TagcError

logger = logging.getLogger(__name__)


def write_tables(location: str, tables: Iterator[pa.Table]) -> int:
    """Stream one or more tables into one file, and return the number of rows."""
    is_csv = location.lower().endswith(".csv")
    if not is_csv and not location.lower().endswith(PARQUET_SUFFIXES):
        raise TagcError(f"Cannot tell which format {location} should have. End its name with .parquet or .csv.")
    first, rows = next(tables), 0
    if is_csv and any(map(pa.types.is_nested, first.schema.types)):
        raise TagcError(f"Vectors do not fit into CSV. End the name of {location} with .parquet.")
    escaped_id_count = 0
    with (
        storage.writing(location) as file,
        (pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter)(file, first.schema) as out,
    ):
        for table in itertools.chain([first], tables):
            if is_csv:
                escaped_table = _escape_table(table)
                escaped_id_count += _count_changed_ids(table, escaped_table)
                table = escaped_table
            out.write_table(table)
            rows += len(table)
    if escaped_id_count:
        logger.warning(
            "Escaped %d id cells in %s with a leading apostrophe, so that a spreadsheet does not evaluate them. "
            "tagc-dist removes it when it reads the file. For other programs, write Parquet, which keeps ids exactly.",
            escaped_id_count,
            location,
        )
    return rows


def _escape_table(table: pa.Table) -> pa.Table:
    columns = [escape_formulas(column) if column.type in (TEXT, pa.string()) else column for column in table.columns]
    return pa.table(columns, schema=table.schema)


def _count_changed_ids(table: pa.Table, escaped_table: pa.Table) -> int:
    names = [name for name in ID_COLUMNS if name in table.column_names]
    return sum(pc.sum(pc.not_equal(table[name], escaped_table[name]), min_count=0).as_py() for name in names)
