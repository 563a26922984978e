"""Delta tables. A snapshot's location is that of its commit file, so a stored file list pins the table's version."""

import contextlib
import os
import re
import shutil
import tempfile
import urllib.parse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from tagc_dist import storage
from tagc_dist.data.columns import Request
from tagc_dist.data.formats.archives import ListDirectory, get_directory_lister, is_in_archive, unpacked
from tagc_dist.data.formats.rows import Rows
from tagc_dist.data.formats.tables import select_columns
from tagc_dist.errors import TagcError

LOG_DIRECTORY = "_delta_log"
MAX_CONCURRENT_COPIES = 10
_COMMIT = re.compile(rf"(?P<root>.*)/{LOG_DIRECTORY}/(?P<version>\d{{20}})\.(json|checkpoint\..+)")
_METADATA_FILE = re.compile(rf"{LOG_DIRECTORY}/.+|(.+/)?deletion_vector_[^/]+\.bin")
_EXTERNAL_PATH = re.compile(r"^/|^[a-z][a-z\d+.-]*:/|(^|/)\.\./", re.IGNORECASE)


def is_snapshot(location: str) -> bool:
    return bool(_COMMIT.fullmatch(location))


def find_latest_snapshot(root: str, list_directory: ListDirectory) -> str:
    log_directory = storage.join(root, LOG_DIRECTORY)
    commits = [path for path in list_directory(log_directory) if is_snapshot(path)]
    if not commits:
        raise TagcError(f"Cannot read the Delta table {root}: {log_directory} contains no commit.")
    return max(commits)


def read_snapshot(location: str, request: Request) -> Rows:
    from deltalake.exceptions import DeltaError

    commit = _COMMIT.fullmatch(location)
    assert commit
    root = commit["root"]
    version = int(commit["version"])
    try:
        with _open_table(root, version) as table:
            names = [field.name for field in table.schema().fields]

            def read_columns(indices: list[int]) -> list[pa.ChunkedArray]:
                # A single partition makes the row order reproducible.
                config = {"datafusion.execution.target_partitions": "1"}
                return pa.table(table.scan([names[index] for index in indices], session_config=config)).columns

            return select_columns(names, read_columns, root, f"Delta table, version {version}", request)
    except (DeltaError, pa.ArrowException, OSError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise TagcError(f"Cannot read version {version} of the Delta table {root}: {reason}") from error


@contextlib.contextmanager
def _open_table(root: str, version: int) -> Iterator[Any]:
    """Open a remote or archived table from a temporary copy, so that only `storage` uses credentials and retries."""
    from deltalake import DeltaTable

    if storage.is_local(root) and not is_in_archive(root + "/"):
        table = DeltaTable(Path(storage.absolute(root)).as_uri(), version)
        _list_data_files(table, root)
        yield table
        return
    with tempfile.TemporaryDirectory() as staging_directory:
        paths = _list_recursively(root, get_directory_lister(root))
        _copy_files(root, [path for path in paths if _METADATA_FILE.fullmatch(path)], staging_directory)
        table = DeltaTable(staging_directory, version)
        _copy_files(root, _list_data_files(table, root), staging_directory)
        yield table


def _list_data_files(table: Any, root: str) -> list[str]:
    """Return the snapshot's paths relative to `root`. Raise TagcError if a file is outside it."""
    paths = [urllib.parse.unquote(uri) for uri in pa.table(table.get_add_actions())["path"].to_pylist()]
    for path in paths:
        if _EXTERNAL_PATH.search(path):
            raise TagcError(
                f"The Delta table {root} refers to {path} outside its directory, as a shallow clone does. "
                "Pass the source table or a deep clone."
            )
    return paths


def _list_recursively(directory: str, list_directory: ListDirectory, prefix: str = "") -> Iterator[str]:
    for path, is_directory in list_directory(directory).items():
        name = storage.base_name(path)
        if name.startswith("."):
            continue
        if is_directory:
            yield from _list_recursively(path, list_directory, f"{prefix}{name}/")
        else:
            yield prefix + name


def _copy_files(root: str, relative_paths: list[str], target_directory: str) -> None:
    def copy_file(relative_path: str) -> None:
        target_path = os.path.join(target_directory, relative_path)
        os.makedirs(os.path.dirname(target_path), exist_ok=True)
        with unpacked(storage.join(root, relative_path)) as source, open(target_path, "wb") as target:
            shutil.copyfileobj(source, target)

    with ThreadPoolExecutor(MAX_CONCURRENT_COPIES) as executor:
        list(executor.map(copy_file, relative_paths))
