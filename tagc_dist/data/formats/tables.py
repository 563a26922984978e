"""Typed tables: Parquet and Arrow files, and tables and sparse matrices in memory."""

import io
from collections.abc import Callable, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from scipy.sparse import issparse

from tagc_dist.data import limits
from tagc_dist.data.columns import Request
from tagc_dist.data.formats.rows import Rows, column_of
from tagc_dist.errors import TagcError

IN_MEMORY = "The table"


def read_parquet(file: IO[bytes], location: str, request: Request) -> Rows:
    if file.seek(0, io.SEEK_END) == 0:
        return Rows(location, "Parquet", {}, {}, 0)
    try:
        parquet = pq.ParquetFile(file, coerce_int96_timestamp_unit="us")  # nanoseconds overflow after 2262
        limits.check_count(parquet.metadata.num_rows, limits.MOST_ROWS, "rows", location)
        names = parquet.schema_arrow.names

        def read(places: list[int]) -> list[pa.ChunkedArray]:
            table = parquet.read([names[place] for place in places])
            return [table[names[place]] for place in places]

        return select_columns(names, read, location, "Parquet", request)
    except (pa.ArrowException, KeyError) as error:
        raise TagcError(f"Cannot read {location} as Parquet: {error}") from error


def read_arrow(file: IO[bytes], location: str, request: Request) -> Rows:
    """The file format, which is also Feather's, or the stream format."""
    opened = pa.ipc.open_file if file.read(6) == b"ARROW1" else pa.ipc.open_stream

    def reader(**options: Any) -> Any:
        file.seek(0)
        return opened(file, options=pa.ipc.IpcReadOptions(**options))

    def read(places: list[int]) -> list[pa.ChunkedArray]:
        table = reader(included_fields=places).read_all()
        table.validate(full=True)
        return table.columns

    try:
        return select_columns(reader().schema.names, read, location, "Arrow", request)
    except pa.ArrowException as error:
        raise TagcError(f"Cannot read {location} as Arrow: {error}") from error


def read_table(data: Any, request: Request) -> Rows:
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _of_pandas(data, request)
    try:
        table = _of_matrix(data) if issparse(data) else pa.table(data)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise TagcError(
            "Expected a path, an Arrow, pandas or Polars table, or a SciPy sparse matrix, "
            f"but cannot read this {type(data).__name__}: {error}"
        ) from error
    return select_columns(table.column_names, lambda places: table.select(places).columns, IN_MEMORY, "table", request)


def _of_matrix(matrix: Any) -> pa.Table:
    """A stored 0 is no interaction, and a negative entry counts as a return."""
    entries = matrix.tocoo()
    (users, items), values = entries.coords, entries.data.astype(float)
    return pa.table({"user": users, "item": items, "rating": values, "quantity": values})


def _of_pandas(frame: Any, request: Request) -> Rows:
    """Unused columns may hold anything. A named index counts as further columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]

    def column(place: int) -> pa.ChunkedArray:
        width = frame.shape[1]
        series = frame.iloc[:, place] if place < width else frame.index.get_level_values(levels[place - width])
        if series.dtype != object:
            try:
                found = pa.array(series, from_pandas=True)
                return found if isinstance(found, pa.ChunkedArray) else pa.chunked_array([found])
            except pa.ArrowException:  # categories of mixed types
                pass
        return column_of([None if missing else one for one, missing in zip(series, series.isna(), strict=True)])

    names = [*map(str, frame.columns), *map(str, levels)]
    return select_columns(names, lambda places: [*map(column, places)], IN_MEMORY, "pandas table", request)


def select_columns(
    names: Sequence[str], read: Callable[[list[int]], list[pa.ChunkedArray]], source: str, kind: str, request: Request
) -> Rows:
    """`read` gives the columns at some ascending places."""
    if not names:
        return Rows(source, kind, {}, {}, 0)
    positions = request.positions(names, source)
    places = sorted(set(positions.values()))
    found = dict(zip(places, read(places), strict=True))
    columns = {role: found[place] for role, place in positions.items()}
    count = max(map(len, columns.values()), default=0)
    return Rows(source, kind, {role: names[place] for role, place in positions.items()}, columns, count)
