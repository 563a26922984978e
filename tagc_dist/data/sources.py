"""Which files a `--data` argument stands for. A zip archive is read as a folder is."""

import fnmatch
import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from tagc_dist import storage
from tagc_dist.data import outputs, table_formats
from tagc_dist.data.formats import delta
from tagc_dist.data.formats.archives import (
    COMPRESSION_SUFFIX,
    INSIDE,
    PARQUET_SUFFIXES,
    ListDirectory,
    get_directory_lister,
    is_archive,
    is_in_archive,
)
from tagc_dist.data.split_names import assign_splits, find_split_aliases
from tagc_dist.errors import NotFoundError, TagcError

Files = dict[str, list[str]]  # by part
Warn = Callable[[str], None]
LOG = "log"  # the one part of data that has yet to be split
MAX_LISTED_NAMES = 100
MAX_CONCURRENT_READS = 10
_TABLE = r".*\.(parquet|pq|csv|tsv|arrows?|feather|ipc|jsonl|ndjson|inter)"
_PERHAPS_A_TABLE = r".*\.(json|dat|data|txt|tab|psv|xls[xmb]?|ods|zip)|[^.]*\d[^.]*"  # Spark and Hive add no suffix
_SIDE_TABLE = re.compile(
    r"(readme|licen[cs]e|manifest|metadata|movies|links|tags|genome-\w+|users|customers|items|products|"
    r"(user|item|entity|relation)_list|kg_final)(\..*)?"
)
# Why a file is skipped.
_OWN_OUTPUT = "the output of tagc is not a log"
_NO_MATCH = "data.files does not match them"
_UNKNOWN_FORMAT = "they have no known extension, and data.files does not name them"
_NOT_A_LOG = "they look like side tables, and data.files does not name them"
_NOT_IN_TABLE = "they are not part of the Delta table in their directory"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Entry:
    """A file, or a table's root directory."""

    name: str  # the path relative to the source
    location: str  # for a Delta table, that of its latest snapshot
    table_format: str | None = None
    is_glob_match: bool = False  # whether a glob matches the file itself, and not only a directory above it
    skip_reason: str | None = None


def data_files(location: str, pattern: str | None = None, warn: Warn = logger.warning) -> Files:
    """The files of `train`, `valid` and `test` if the location holds such parts, or else of one LOG."""
    files = _select_files(location, pattern, warn, skip_output_tables=True)
    if is_archive(location):  # names are relative to the directory that was archived
        prefix_length = posixpath.commonprefix(list(files)).rfind("/") + 1
        files = {name[prefix_length:]: path for name, path in files.items()}
    splits = assign_splits(list(files), location, is_glob=not storage.exists(location))
    if not splits:
        return {LOG: list(files.values())}
    unassigned_names = [name for name in files if name not in splits]
    if unassigned_names:
        warn(f"Not part of train, valid or test, and so not read: {_listing(unassigned_names)}.")
    parts: Files = {}
    for name, split in splits.items():
        parts.setdefault(split, []).append(files[name])
    return parts


def log_files(location: str, *, skip_output_tables: bool = True) -> list[str]:
    """The files of one log: a file, a folder or archive of shards, or a glob.

    Without `skip_output_tables`, saved recommendations are included, since they are valid lists of ids.
    """
    files = _select_files(location, None, logger.warning, skip_output_tables)
    aliases = find_split_aliases(files)
    if len(aliases) > 1:
        logger.warning("The splits in %s (%s) are read together.", location, ", ".join(sorted(aliases)))
    return list(files.values())


def doubtful_suffix(file: str) -> str | None:
    """Its suffix, if that is as common for notes as for logs."""
    name = re.sub(f"{COMPRESSION_SUFFIX}$", "", storage.base_name(file).lower())
    if re.fullmatch(_TABLE, name) or delta.is_snapshot(file):
        return None
    return name.rpartition(".")[2] if "." in name else ""


def _select_files(location: str, pattern: str | None, warn: Warn, skip_output_tables: bool) -> dict[str, str]:
    """Return the location of each file to read, by its relative path. Report the other files through `warn`."""
    if storage.is_folder(location):
        entries = list(_walk_directory(location, storage.children))
    elif not storage.is_file(location):
        entries = _expand_glob(location)
    elif is_archive(location):
        entries = _list_archive(location)
    else:
        _check_tables([_Entry("", location)], location)
        return {"": location}
    entries = _filter_entries(entries, pattern)
    if skip_output_tables:
        entries = _skip_output_tables(entries, pattern)
    skipped_names = defaultdict(list)
    for entry in entries:
        if entry.skip_reason:
            skipped_names[entry.skip_reason].append(entry.name)
    for reason, names in skipped_names.items():
        warn(f"Not read in {location}, because {reason}: {_listing(names)}.")
    selected = [entry for entry in entries if not entry.skip_reason]
    if not selected:
        expected = f"matches data.files={pattern}" if pattern else "looks like a log. Name one with data.files"
        contents = _listing([entry.name for entry in entries]) or "nothing"
        raise TagcError(f"{location} holds no file that {expected}. It holds: {contents}.")
    _check_tables(selected, location)
    return {entry.name: entry.location for entry in selected}


def _walk_directory(
    directory: str, list_directory: ListDirectory, prefix: str = "", glob: "_Glob | None" = None
) -> Iterator[_Entry]:
    """List the files and tables below `directory`. With a `glob`, list only its matches and what they contain."""
    children = list_directory(directory)
    is_selected = glob is None or glob.contains(directory)
    table_format = table_formats.detect_table_format(directory, lambda path: children.get(path, False), list_directory)
    if table_format and not is_selected:
        raise table_formats.make_table_error(table_format, directory)
    if table_format == table_formats.DELTA:
        snapshot = delta.find_latest_snapshot(directory, list_directory)
        yield _Entry(prefix.rstrip("/") or delta.LOG_DIRECTORY, snapshot, table_format)
        for path, is_directory in children.items():
            name = storage.base_name(path)
            if not (is_directory or _is_staging(name) or name.endswith((".parquet", ".bin"))):
                yield _Entry(prefix + name, path, skip_reason=_NOT_IN_TABLE)
        return
    if table_format:
        yield _Entry(prefix.rstrip("/") or storage.base_name(directory), directory, table_format)
        return
    artifacts = outputs.find_artifacts({storage.base_name(path) for path in children})
    for path, is_directory in children.items():
        name = storage.base_name(path)
        if _is_staging(name) or (glob and not glob.contains(path) and path not in glob.ancestors):
            continue
        if name in artifacts:
            yield _Entry(prefix + name, path, skip_reason=_OWN_OUTPUT)
        elif is_directory:
            yield from _walk_directory(path, list_directory, f"{prefix}{name}/", glob)
        else:
            yield _Entry(prefix + name, path, is_glob_match=bool(glob and path in glob.matches))


class _Glob:
    def __init__(self, matches: list[str]) -> None:
        self.matches = set(matches)
        self.ancestors = {ancestor for path in matches for ancestor in _list_ancestors(path)}

    def contains(self, path: str) -> bool:
        return path in self.matches or not self.matches.isdisjoint(_list_ancestors(path))


def _list_ancestors(path: str) -> list[str]:
    return [path[: slash.start()] for slash in re.finditer("/", path)]


def _expand_glob(pattern: str) -> list[_Entry]:
    root = posixpath.dirname(storage.absolute(re.split(r"[*?\[]", pattern, maxsplit=1)[0] + "-"))
    matches = list(storage.matches(pattern))
    entries = []
    if matches:
        depth = root.rstrip("/").count("/")
        root = "/".join(matches[0].split("/")[: depth + 1]) or "/"  # with the scheme that the matches have
        entries = list(_walk_directory(root, storage.children, glob=_Glob(matches)))
    if not entries:
        raise NotFoundError(f"No such file or folder: {pattern}")
    return entries


def _list_archive(archive: str) -> list[_Entry]:
    root = archive + INSIDE.rstrip("/")
    return list(_walk_directory(root, get_directory_lister(root)))


def _filter_entries(entries: list[_Entry], pattern: str | None) -> list[_Entry]:
    """Set `skip_reason` by each entry's name, and replace the selected archives with their members."""
    entries = [replace(entry, skip_reason=entry.skip_reason or _get_skip_reason(entry, pattern)) for entry in entries]
    if all(entry.skip_reason for entry in entries):  # a side table is the log if there is no other
        entries = [replace(entry, skip_reason=None) if entry.skip_reason == _NOT_A_LOG else entry for entry in entries]
    filtered = []
    for entry in entries:
        if entry.skip_reason or entry.table_format or not is_archive(entry.name) or is_in_archive(entry.location):
            filtered.append(entry)
            continue
        members = _filter_entries(_list_archive(entry.location), pattern if entry.is_glob_match else None)
        filtered += [replace(member, name=f"{entry.name}/{member.name}") for member in members]
    return filtered


def _get_skip_reason(entry: _Entry, pattern: str | None) -> str | None:
    base_name = storage.base_name(entry.name).lower()
    if entry.is_glob_match:
        return _UNKNOWN_FORMAT if base_name.endswith((".html", ".htm")) else None  # such as a report
    if pattern:
        return None if _matches_pattern(entry.name, pattern) else _NO_MATCH
    if not entry.table_format and not re.fullmatch(f"({_TABLE}|{_PERHAPS_A_TABLE}){COMPRESSION_SUFFIX}", base_name):
        return _UNKNOWN_FORMAT
    return _NOT_A_LOG if _SIDE_TABLE.fullmatch(base_name) else None


def _matches_pattern(name: str, pattern: str) -> bool:
    return any(fnmatch.fnmatch(name.lower(), prefix + pattern.lower()) for prefix in ("", "*/"))


def _skip_output_tables(entries: list[_Entry], pattern: str | None) -> list[_Entry]:
    def skip_if_output(entry: _Entry) -> _Entry:
        is_named = pattern and f"/{entry.name}".lower().endswith(f"/{pattern}".lower())
        if is_named or entry.skip_reason or entry.table_format or not outputs.is_output_table(entry.location):
            return entry
        return replace(entry, skip_reason=_OWN_OUTPUT)

    with ThreadPoolExecutor(MAX_CONCURRENT_READS) as executor:
        return list(executor.map(skip_if_output, entries))


def _check_tables(entries: list[_Entry], source: str) -> None:
    """Raise TagcError for an unsupported table, and for a file that belongs to a table."""
    files = []
    for entry in entries:
        if entry.table_format and entry.table_format != table_formats.DELTA:
            raise table_formats.make_table_error(entry.table_format, entry.location)
        if table_formats.DUCKLAKE_FILE.fullmatch(storage.base_name(entry.location)):
            raise table_formats.make_table_error("DuckLake", posixpath.dirname(entry.location) or ".")
        is_table_file = entry.location.lower().endswith(PARQUET_SUFFIXES) or delta.is_snapshot(entry.location)
        if is_table_file and not entry.table_format and not is_in_archive(entry.location):
            files.append(entry)
    if files and not storage.is_local(source):
        # Without symlinks, only the directories above the listed ones remain to be checked.
        depth = files[0].name.count("/")
        table_formats.check_outside_tables([files[0].location.rsplit("/", depth)[0]])
    else:
        table_formats.check_outside_tables(entry.location for entry in files)


def _is_staging(name: str) -> bool:
    """Spark's `_SUCCESS` and `_temporary`, hidden files, and Excel's lock files. `_date=2024-01-31` is a partition."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _listing(names: list[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    joined_names = ", ".join(names[:MAX_LISTED_NAMES])
    return f"{joined_names} and {omitted_count:,} more" if omitted_count > 0 else joined_names
