"""Logs written in each format, and read back."""

import csv
import gzip
import io
import json
import zipfile

import pandas
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import xlsxwriter

from tagc_dist.config import DataSettings
from tagc_dist.data.columns import Request
from tagc_dist.data.reading import read_log


def log_of(data, **settings):
    return read_log(data, Request(DataSettings(**settings)))


def rows_of(data, **settings):
    log = log_of(data, **settings)
    return list(zip(*(side.values.take(side.codes).to_pylist() for side in (log.users, log.items)), strict=True))


def saved(folder, content, name="log.csv"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def as_csv(grid, encoding="utf-8", **options):
    csv.writer(text := io.StringIO(), **options).writerows(grid)
    return text.getvalue().encode(encoding)


def as_records(grid):
    return [dict(zip(grid[0], row, strict=True)) for row in grid[1:]]


def as_workbook(**sheets):
    options = {"in_memory": True, "strings_to_formulas": False, "default_date_format": "yyyy-mm-dd"}
    with xlsxwriter.Workbook(file := io.BytesIO(), options) as book:
        for name, grid in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(grid):
                sheet.write_row(number, 0, row)
    return file.getvalue()


def as_zip(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def by_arrow(write):
    def content(grid):
        write(pa.Table.from_pylist(as_records(grid)), file := io.BytesIO())
        return file.getvalue()

    return content


def write_stream(table, file):
    with pa.ipc.new_stream(file, table.schema) as stream:
        stream.write_table(table)


# By the file's name: its content, from a header and rows.
WRITERS = {
    "log.csv": as_csv,
    "quoted.CSV": lambda grid: as_csv(grid, "utf-8-sig", delimiter=";", quoting=csv.QUOTE_ALL),
    "log.tsv": lambda grid: as_csv(grid, "utf-16", delimiter="\t"),
    "pipes.txt": lambda grid: as_csv(grid, delimiter="|", lineterminator="\n"),
    "log.csv.gz": lambda grid: gzip.compress(as_csv(grid)),
    "log.csv.zst": lambda grid: pa.compress(as_csv(grid), "zstd", asbytes=True),
    "log.arrow.lz4": lambda grid: pa.compress(by_arrow(pyarrow.feather.write_feather)(grid), "lz4", asbytes=True),
    "log.zip": lambda grid: as_zip({"export/log.csv": as_csv(grid), "export/README.txt": "Hello"}),
    "log.jsonl": lambda grid: "\n".join(map(json.dumps, as_records(grid))),
    "lines.json.gz": lambda grid: gzip.compress("".join(f"{json.dumps(one)}\n" for one in as_records(grid)).encode()),
    "log.json": lambda grid: json.dumps(as_records(grid), indent=2, ensure_ascii=False),
    "wrapped.json": lambda grid: json.dumps({"count": 1, "events": as_records(grid)}),
    "columns.json": lambda grid: pandas.DataFrame(as_records(grid)).to_json(),
    "split.json": lambda grid: pandas.DataFrame(as_records(grid)).to_json(orient="split"),
    "log.xlsx": lambda grid: as_workbook(notes=[["Exported today"]], log=grid),
    "workbook.zip": lambda grid: as_zip({"My log.xlsx": as_workbook(log=grid)}),
    "log.parquet": by_arrow(pq.write_table),
    "parquet.zip": lambda grid: as_zip({"log.parquet": by_arrow(pq.write_table)(grid)}),
    "log.arrow": by_arrow(pyarrow.feather.write_feather),
    "log.arrows": by_arrow(write_stream),
}
