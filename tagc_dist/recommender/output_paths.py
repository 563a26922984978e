"""Checks that an output file replaces no input, no interaction log and no file of a run."""

import contextlib
import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tagc_dist import storage
from tagc_dist.config import DataSettings
from tagc_dist.data.columns import SIDES, Request, named
from tagc_dist.data.formats import read_file
from tagc_dist.data.output_csv import has_output_schema
from tagc_dist.errors import OutageError, TagcError

RUN_RECORD = "run.json"
MODEL_DIRECTORY = "model"
RUN_ENTRIES = (RUN_RECORD, "metrics.json", "history.json", "checkpoints", MODEL_DIRECTORY)
MODEL_MARKERS = ("model.json", "weights.safetensors")
SWEEP_RECORD = "sweep.json"
SWEEP_TABLE = "trials.csv"


def check_output_path(out: storage.Location, inputs: Mapping[str, Any], run_directories: Sequence[str]) -> None:
    """Raise TagcError if writing `out` would replace an input or change a run or a saved model.

    Args:
        out: The path or URL to write.
        inputs: The command's arguments by name. Those that are no path are ignored.
        run_directories: The runs or saved models that the command reads.
    """
    for name, source in inputs.items():
        if isinstance(source, str | os.PathLike) and _is_part_of_input(out, source):
            raise _make_error(out, f"it is, or lies inside, the input {name}={source}")
    for run_directory in map(_find_run_directory, run_directories):
        if any(_is_same_file(out, path) for path in _list_training_files(run_directory)):
            raise _make_error(out, f"it is the training log of {run_directory}")
        for path in _list_run_entries(run_directory):
            if _is_within(out, path):
                raise _make_error(out, f"it is, or lies inside, {path}, which belongs to the run")
    for path in dict.fromkeys([storage.absolute(out), _resolve_path(out)]):
        for directory in _list_candidate_model_directories(path):
            if _is_model_directory(directory):
                raise _make_error(out, f"it lies inside the saved model {directory}")
        directory, name = posixpath.split(path)
        if name == SWEEP_TABLE and _is_readable_file(storage.join(directory, SWEEP_RECORD)):
            raise _make_error(out, f"it belongs to the sweep {directory}")


def check_output_is_no_log(out: storage.Location, settings: DataSettings) -> None:
    """Raise TagcError if `out` is an existing table with a user and an item column that tagc-dist did not write.

    This protects the logs that no `run.json` names, such as an earlier night's or that of a copied model.
    """
    if not _is_readable_file(out):
        return
    training_layout = settings.model_dump(include={"user", "item", "encoding", "format", "separator", "quoted"})
    for layout in (DataSettings(), DataSettings(**training_layout)):
        column_names = _read_column_names(out, layout)
        if has_output_schema(column_names):
            return
        if all(_has_column(column_names, side, layout) for side in SIDES):
            raise TagcError(
                f"Cannot write {out}: the existing file has the user and item columns of an interaction log, and is "
                "not an output of tagc-dist. Choose another --out, or delete the file first."
            )


class _StopAfterHeader(Exception):
    """Ends a read after the header. Its arguments are the column names."""


class _HeaderProbe(Request):
    """Raises from `positions`, which the readers call before they read the rows."""

    def positions(self, names: Sequence[str], source: str, hint: str = "") -> dict[str, int]:
        raise _StopAfterHeader(*names)


def _read_column_names(location: storage.Location, layout: DataSettings) -> Sequence[str]:
    """Return the header, or the first row of a file without one. An empty or corrupt file has no columns."""
    try:
        with _ignore_read_errors():
            read_file(storage.absolute(location), _HeaderProbe(layout))
    except _StopAfterHeader as header:
        return header.args
    return ()


def _has_column(column_names: Sequence[str], side: str, layout: DataSettings) -> bool:
    column = getattr(layout, side)
    if isinstance(column, int):
        return column < len(column_names)
    return bool(named(column_names, side, column))


def _make_error(out: storage.Location, reason: str) -> TagcError:
    return TagcError(f"Cannot write {out}: {reason}. Choose another --out.")


def _resolve_path(location: storage.Location) -> str:
    """Return one spelling for all aliases of a location, except for hard links."""
    path = storage.absolute(location)
    if storage.is_local(path):
        return os.path.realpath(path)
    protocol, _, key = path.partition("://")
    return f"{'s3' if protocol == 's3a' else protocol}://{posixpath.normpath(key.lstrip('/'))}"


def _is_same_file(first: storage.Location, second: storage.Location) -> bool:
    if not (storage.is_local(first) and storage.is_local(second)):
        return _resolve_path(first) == _resolve_path(second)
    try:
        return os.path.samefile(storage.absolute(first), storage.absolute(second))
    except OSError:
        return False


def _is_within(out: storage.Location, location: storage.Location) -> bool:
    """Whether `out` is the file `location`, lies inside that directory, or is linked with a file inside it."""
    if storage.find_contained([out], [location]) is not None:
        return True
    if not (storage.is_local(out) and storage.is_local(location) and os.path.exists(storage.absolute(out))):
        return False
    tree = os.walk(storage.absolute(location), followlinks=True)
    paths = (os.path.join(directory, name) for directory, _, names in tree for name in names)
    return _is_same_file(out, location) or any(_is_same_file(out, path) for path in paths)


def _is_part_of_input(out: storage.Location, source: storage.Location) -> bool:
    """`source` is a file, a directory or a glob. A new file counts too: the next call would read it."""
    if not os.fspath(source):
        return False
    if _is_within(out, source):
        return True
    if not glob.has_magic(os.fspath(source)):
        return False
    names = _resolve_path(out).split("/")
    patterns = _resolve_path(source).split("/")
    if len(names) == len(patterns) and all(map(fnmatch.fnmatchcase, names, patterns)):
        return True
    return any(_is_within(out, path) for path in storage.matches(source))


def _find_run_directory(location: str) -> str:
    """Return the run that holds `location` if that is its `model` directory, and otherwise `location`."""
    parent, name = posixpath.split(_resolve_path(location))
    if name == MODEL_DIRECTORY and _is_readable_file(storage.join(parent, RUN_RECORD)):
        return parent
    return location


def _list_run_entries(run_directory: str) -> list[str]:
    if _is_model_directory(run_directory):
        return [run_directory]
    return [storage.join(run_directory, name) for name in RUN_ENTRIES]


def _list_training_files(run_directory: str) -> list[str]:
    """A copy of a model has no record, and a run on an in-memory table records no files."""
    with _ignore_read_errors(), contextlib.suppress(KeyError, TypeError, AttributeError):
        files_by_split = storage.read_json(storage.join(run_directory, RUN_RECORD))["source"]["files"]
        return [path for paths in files_by_split.values() for path in paths if isinstance(path, str)]
    return []


def _list_candidate_model_directories(path: str) -> list[str]:
    """Return the parent of `path`, and each further ancestor named `model`."""
    ancestors = [path[: match.end()] for match in re.finditer(f"/{MODEL_DIRECTORY}(?=/)", path)]
    return list(dict.fromkeys([posixpath.dirname(path), *ancestors]))


def _is_model_directory(directory: str) -> bool:
    return all(_is_readable_file(storage.join(directory, name)) for name in MODEL_MARKERS)


def _is_readable_file(location: storage.Location) -> bool:
    with _ignore_read_errors():
        return storage.is_file(location)
    return False


@contextlib.contextmanager
def _ignore_read_errors() -> Iterator[None]:
    """Permit write-only buckets and corrupt files. An outage propagates, since it says nothing about the file."""
    try:
        yield
    except OutageError:
        raise
    except TagcError:
        pass
