"""Detection of lakehouse tables, whose data files include deleted rows and must not be read one by one."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from tagc_dist import storage
from tagc_dist.data.formats import delta
from tagc_dist.data.formats.archives import ListDirectory
from tagc_dist.errors import OutageError, TagcError

DELTA = "Delta"
# By format: a subdirectory of the table's root, and the pattern of a name in it. Delta comes first, because a
# Delta table with UniForm also has Iceberg or Hudi metadata.
MARKERS = {
    DELTA: (delta.LOG_DIRECTORY, None),
    "Hudi": (".hoodie", None),
    "Iceberg": ("metadata", r".+\.metadata\.json(\.gz)?|version-hint\.text"),
    "Paimon": ("snapshot", r"snapshot-\d+"),
    "Lance": ("_versions", r".+\.manifest"),
}
DUCKLAKE_FILE = re.compile(r"ducklake-[\da-f-]{36}(-delete)?\.parquet")  # its metadata is in a database


def detect_table_format(
    directory: str, is_directory: Callable[[str], bool], list_directory: ListDirectory
) -> str | None:
    """Return the format of the table whose root is `directory`, if there is one."""
    for table_format, (subdirectory, pattern) in MARKERS.items():
        path = storage.join(directory, subdirectory)
        if not is_directory(path):
            continue
        if pattern is None or any(re.fullmatch(pattern, storage.base_name(child)) for child in list_directory(path)):
            return table_format
    return None


def make_table_error(table_format: str, root: str) -> TagcError:
    """Return the error for an unsupported table, or for a selection of a Delta table's files."""
    if table_format == DELTA:
        return TagcError(
            f"The selected files are inside the Delta table {root}, and may contain deleted rows. "
            "Pass the table's directory, and select partitions with data.where."
        )
    return TagcError(
        f"{root} is a table in the {table_format} format, which is not supported: its data files may contain deleted "
        "rows. Export the current snapshot to Parquet or Delta, or select other files with data.files."
    )


def check_outside_tables(paths: Iterable[str]) -> None:
    """Raise TagcError if an ancestor directory of one of `paths` is the root of a table."""
    ancestors: dict[str, None] = {}
    for path in paths:
        resolved_path = os.path.realpath(storage.absolute(path)) if storage.is_local(path) else path
        directory = posixpath.dirname(resolved_path)
        while directory.strip("/") and not directory.endswith(":") and directory not in ancestors:
            ancestors[directory] = None
            directory = posixpath.dirname(directory)
    with ThreadPoolExecutor() as executor:
        for directory, table_format in zip(ancestors, executor.map(_probe_directory, ancestors), strict=True):
            if table_format:
                raise make_table_error(table_format, directory)


def _probe_directory(directory: str) -> str | None:
    try:
        return detect_table_format(directory, storage.is_folder, storage.children)
    except OutageError:
        raise
    except TagcError:  # access may be limited to a prefix below `directory`
        return None
