"""Each format's reader gives the wanted columns of one file as `Rows`."""

import itertools
import re
import urllib.parse
from dataclasses import replace

import pyarrow as pa

from tagc_dist.data.columns import Request
from tagc_dist.data.formats import delta
from tagc_dist.data.formats.archives import PARQUET_SUFFIXES, unpacked
from tagc_dist.data.formats.delimited import read_delimited
from tagc_dist.data.formats.records import read_json
from tagc_dist.data.formats.rows import Rows
from tagc_dist.data.formats.tables import read_arrow, read_parquet
from tagc_dist.data.formats.text import Text
from tagc_dist.data.formats.workbook import read_workbook
from tagc_dist.errors import TagcError

ARROW_MARKS, WORKBOOK_MARKS = (b"ARROW1", b"\xff\xff\xff\xff"), (b"PK\3\4", b"\xd0\xcf\x11\xe0")
TAR_MARK, TAR_MARK_AT = b"ustar", 257
NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_file(location: str, request: Request) -> list[Rows]:
    """One for each sheet of a workbook, and otherwise one."""
    folders = (folder.partition("=") for folder in location.split("/")[:-1])
    partition = {name: urllib.parse.unquote(value).replace(NO_PARTITION, "") for name, has, value in folders if has}
    request = replace(request, from_folders=partition)
    found = _read(location, request)
    for rows, (role, name) in itertools.product(found, request.constants().items()):
        if role not in rows.names:
            rows.names[role], rows.columns[role] = name, pa.chunked_array([pa.repeat(partition[name], rows.count)])
    return found


def _read(location: str, request: Request) -> list[Rows]:
    if delta.is_snapshot(location):
        return [delta.read_snapshot(location, request)]
    with unpacked(location) as file:
        if location.lower().endswith(PARQUET_SUFFIXES):  # a look at the start would fetch a block in vain
            return [read_parquet(file, location, request)]
        start = file.read(TAR_MARK_AT + len(TAR_MARK))
        file.seek(0)
        if start.startswith(b"PAR1\x15"):
            return [read_parquet(file, location, request)]
        if start.startswith(ARROW_MARKS):
            return [read_arrow(file, location, request)]
        if start.startswith(WORKBOOK_MARKS):
            return read_workbook(file, location, request)
        if start[TAR_MARK_AT:] == TAR_MARK and b"\0" in start:
            raise TagcError(f"{location} is a tar archive. Unpack it, and give the file that holds the log.")
        text = Text(file, location, request.settings.encoding)
        text.check_not_binary(request.settings.separator)
        is_json = re.search(r"\.(nd)?jsonl?(\.\w+)?$", location.lower()) or re.match(r'\s*(\[\s*)?{\s*"', text.start)
        return [read_json(text, request) if is_json else read_delimited(text, request)]
