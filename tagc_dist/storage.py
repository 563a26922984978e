"""All reading and writing, for local paths and fsspec URLs alike.

A file appears whole or not at all. Nothing above this module renames a directory, which an object store cannot do:
what spans several files is committed by writing one file.
"""

import codecs
import contextlib
import errno
import glob
import json
import logging
import os
import posixpath
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextvars import ContextVar
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem
from platformdirs import user_cache_path

from tagc_dist.errors import NotFoundError, OutageError, TagcError

Location = str | os.PathLike[str]
CACHE_VARIABLE = "TAGC_CACHE"
PARTIAL_SUFFIX = ".partial"
LONGEST_OUTAGE, SECONDS_BETWEEN_TRIES = 1500, 5  # world.COLLECTIVE_TIMEOUT follows the first
ENCODINGS = (  # Unicode, and the code pages in which Windows saves
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 "
    "cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp874 cp932 cp949 gb18030 big5"
)
_SECRET = re.compile(r"(?<=://)[^/@\s]*:[^@\s]*@|[?&](x-amz-\w+|signature|sig|token)=\S*", re.IGNORECASE)

# AWS answers 409 to the loser of two concurrent conditional writes, and 404 to If-Match on a deleted object.
_FAILED_CONDITION_STATUSES = (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)

WriteGuard = Callable[[], None]  # raises WriteRevokedError if this job may no longer write
_write_guard: ContextVar[WriteGuard | None] = ContextVar("write_guard", default=None)

logger = logging.getLogger(__name__)


class WriteRevokedError(TagcError):
    """Another job has taken over the output directory."""


class ObjectVersion(NamedTuple):
    content: bytes
    etag: str | None  # None in a store that has no ETags


@contextlib.contextmanager
def guard_writes(guard: WriteGuard | None) -> Iterator[None]:
    """Call `guard` before each write, move and deletion that the current thread makes in an object store."""
    token = _write_guard.set(guard)
    try:
        yield
    finally:
        _write_guard.reset(token)


def get_write_guard() -> WriteGuard | None:
    """Return the current thread's guard, to pass to `guard_writes` in a worker process."""
    return _write_guard.get()


def is_local(location: Location) -> bool:
    return isinstance(_locate(location)[0], LocalFileSystem)


def absolute(location: Location) -> str:
    """The location in a form that means the same from any working directory."""
    filesystem, path = _locate(location)
    return path if isinstance(filesystem, LocalFileSystem) else os.fspath(location).rstrip("/")


def join(folder: Location, *names: str) -> str:
    return "/".join([os.fspath(folder).rstrip("/"), *names])


def base_name(location: Location) -> str:
    return os.fspath(location).rstrip("/").rsplit("/", 1)[-1]


def is_same_location(first: Location, second: Location) -> bool:
    return _identify(first) == _identify(second)


def find_contained(locations: Iterable[Location], containers: Iterable[Location]) -> Location | None:
    """Return the first of `locations` that is, or is inside, one of `containers`, under any alias of either."""
    container_ids = {_identify(container) for container in containers}
    for location in locations:
        filesystem, path = _locate(location)
        if isinstance(filesystem, LocalFileSystem):
            link = PurePosixPath(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            target = PurePosixPath(os.path.realpath(path))
            entry_ids = [_identify_path(str(entry)) for entry in {link, *link.parents, target, *target.parents}]
        else:
            key = PurePosixPath(posixpath.normpath(path))
            entry_ids = [(filesystem.protocol, str(entry)) for entry in (key, *key.parents)]
        if not container_ids.isdisjoint(entry_ids):
            return location
    return None


def exists(location: Location) -> bool:
    return _kind(location) is not None


def is_file(location: Location) -> bool:
    return _kind(location) not in (None, "directory")


def is_folder(location: Location) -> bool:
    return _kind(location) == "directory"


def children(folder: Location) -> dict[str, bool]:
    """What a folder holds, in order of name, and whether each is a folder. One that is not there holds nothing."""
    with _access(folder, "list") as (filesystem, path), contextlib.suppress(FileNotFoundError):
        entries = (one for one in filesystem.ls(path, detail=True) if one["name"].rstrip("/") != path.rstrip("/"))
        return dict(sorted((join(folder, base_name(one["name"])), _is_folder(filesystem, one)) for one in entries))
    return {}


def matches(pattern: Location) -> dict[str, bool]:
    """What a glob matches, as in `children`."""
    with _access(pattern, "list") as (filesystem, path):
        found = filesystem.glob(path, detail=True) if glob.has_magic(path) else {}
    whole = str if isinstance(filesystem, LocalFileSystem) else filesystem.unstrip_protocol
    return {whole(name): _is_folder(filesystem, found[name]) for name in sorted(found)}


@contextlib.contextmanager
def reading(location: Location, block_size: int | None = None) -> Iterator[IO[bytes]]:
    """`block_size` is how far a remote file is read ahead, which is 50 MiB on S3 by default."""
    with _access(location, "read") as (filesystem, path), filesystem.open(path, block_size=block_size) as file:
        yield file


@contextlib.contextmanager
def reading_path(location: Location) -> Iterator[str]:
    """A local path that has the file's content while the block lasts."""
    with _access(location, "read") as (filesystem, path):
        if isinstance(filesystem, LocalFileSystem):
            yield path
            return
        with tempfile.TemporaryDirectory() as spool:
            filesystem.get_file(path, os.path.join(spool, "file"))
            yield os.path.join(spool, "file")


@contextlib.contextmanager
def writing_path(location: Location) -> Iterator[str]:
    """A local path for a file that takes the place of the old one only when the block ends without an error."""
    with _access(location, "write") as (filesystem, path):
        if not isinstance(filesystem, LocalFileSystem):
            with tempfile.TemporaryDirectory() as spool:  # an object store shows an upload only once it is complete
                yield os.path.join(spool, "file")
                _check_write_guard(filesystem)
                filesystem.put_file(os.path.join(spool, "file"), path)
            return
        folder, name = os.path.split(path)
        os.makedirs(folder, exist_ok=True)
        # A folder, so that it also holds any temporary file that the writer makes.
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, f".{name[:100]}.", folder) as spool:
            partial = os.path.join(spool, "file")
            with open(partial, "xb") as file:
                usual_mode = os.fstat(file.fileno()).st_mode
            yield partial
            os.chmod(partial, usual_mode)  # safetensors makes its files private
            with open(partial, "rb") as file:
                os.fsync(file.fileno())
            os.replace(partial, path)


@contextlib.contextmanager
def writing(location: Location) -> Iterator[IO[bytes]]:
    with writing_path(location) as path, open(path, "wb") as file:
        yield file


def read_bytes(location: Location) -> bytes:
    """Unlike `reading`, this does not fail if an object is replaced between the requests for its size and content."""
    with _access(location, "read") as (filesystem, path):
        return filesystem.cat_file(path)


def read_text(location: Location) -> str:
    content = read_bytes(location)
    return content.decode(likely_encoding(content)[0], errors="replace")


def likely_encoding(whole_lines: bytes) -> tuple[str, float]:
    """And chardet's confidence in it."""
    import chardet

    found = chardet.detect(whole_lines, max_bytes=len(whole_lines) + 1, include_encodings=ENCODINGS.split())
    name = codecs.lookup(found["encoding"] or "ascii").name
    return "utf-8" if name == "ascii" else name, found["confidence"]  # later lines need not be ASCII


def cache_folder(name: str) -> Path:
    """For what can be made again."""
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("tagc-dist")) / name


def holds(location: Location, content: bytes) -> bool:
    return is_file(location) and read_bytes(location) == content


def write_bytes(location: Location, content: bytes) -> None:
    with writing(location) as file:
        file.write(content)


def read_json(location: Location) -> Any:
    try:
        return json.loads(read_bytes(location))
    except (ValueError, RecursionError) as error:
        raise TagcError(f"{location} is damaged: {error}") from error


def write_json(location: Location, content: Any) -> None:
    write_bytes(location, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def read_version(location: Location) -> ObjectVersion | None:
    """Return a small object with its ETag, or None if it does not exist.

    The ETag is read first: if the object changes in between, `write_if_unchanged` fails, which is safe.
    """
    with _access(location, "read") as (filesystem, path), contextlib.suppress(FileNotFoundError):
        etag = filesystem.info(path).get("ETag")
        return ObjectVersion(filesystem.cat_file(path), etag)
    return None


def write_if_unchanged(location: Location, content: bytes, expected: ObjectVersion | None) -> bool:
    """Compare and swap: write a small object only if it is still `expected`, or does not exist if that is None.

    Returns whether the condition held. The write guard does not apply.
    """
    with _access(location, "write") as (filesystem, path):
        try:
            if expected is None:
                filesystem.pipe_file(path, content, mode="create")
            else:
                filesystem.pipe_file(path, content, **({"IfMatch": expected.etag} if expected.etag else {}))
        except FileExistsError:
            return False
        except OSError as error:  # s3fs raises FileExistsError only for AWS's own form of the reply
            is_bucket_missing = expected is None and isinstance(error, FileNotFoundError)
            if is_bucket_missing or _get_http_status(error) not in _FAILED_CONDITION_STATUSES:
                raise
            return False
    return True


def move_file(source: Location, destination: Location) -> None:
    """Replace `destination` atomically, within one file system. Does nothing if `source` does not exist.

    An object store copies and then deletes, so an interrupted move may leave both files, and can be repeated.
    """
    if not is_file(source):
        return
    with _access(destination, "write") as (filesystem, path):
        if isinstance(filesystem, LocalFileSystem):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.replace(absolute(source), path)
            return
        _check_write_guard(filesystem)
        filesystem.cp_file(_locate(source)[1], path)
    remove(source)


def remove(location: Location) -> None:
    """Delete a file, if it is there. A folder of that name stays."""
    if is_file(location):
        with _access(location, "delete") as (filesystem, path):
            _check_write_guard(filesystem)
            filesystem.rm_file(path)  # `rm` would take the name for a glob


def remove_folder(folder: Location) -> None:
    """With all that it holds, if it is there."""
    if is_folder(folder):
        with _access(folder, "delete") as (filesystem, path):
            if isinstance(filesystem, LocalFileSystem):
                shutil.rmtree(path)
            else:
                for file in filesystem.find(path):
                    _check_write_guard(filesystem)
                    filesystem.rm_file(file)


def remove_if_empty(folder: Location) -> None:
    """An object store has no empty folders."""
    if is_local(folder):
        with contextlib.suppress(OSError):
            os.rmdir(absolute(folder))


def remove_partial_files(folder: Location) -> None:
    """What writers left who were killed. Nobody may be writing here."""
    for child in children(folder):
        if base_name(child).startswith(".") and child.endswith(PARTIAL_SUFFIX):
            remove_folder(child)


def patiently[Result](work: Callable[[], Result]) -> Result:
    """For what must outlast an outage."""
    deadline = time.monotonic() + LONGEST_OUTAGE
    while True:
        try:
            return work()
        except OutageError as error:
            if time.monotonic() > deadline:
                raise
            logger.warning("%s Trying again.", error)
            time.sleep(SECONDS_BETWEEN_TRIES)


def without_secrets(text: str) -> str:
    return _SECRET.sub("", text)


def _check_write_guard(filesystem: Any) -> None:
    guard = _write_guard.get()
    if guard is not None and not isinstance(filesystem, LocalFileSystem):
        guard()


def _identify(location: Location) -> Hashable:
    """Return a value that is equal for all aliases of a location, whether or not it exists."""
    filesystem, path = _locate(location)
    if isinstance(filesystem, LocalFileSystem):
        return _identify_path(path)
    return filesystem.protocol, posixpath.normpath(path)


def _identify_path(path: str) -> Hashable:
    """Identify a directory by its inode. Identify a file by its directory entry, which is what a rename replaces."""
    if os.path.isdir(path):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    directory, name = os.path.split(path)
    return _identify_path(directory), name


def _kind(location: Location) -> str | None:
    """fsspec's own `isfile` and `exists` would take an outage for a missing file."""
    with _access(location, "read") as (filesystem, path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return "directory" if _is_folder(filesystem, filesystem.info(path)) else "file"
    return None


def _is_folder(filesystem: Any, entry: dict[str, Any]) -> bool:
    return os.path.isdir(entry["name"]) if isinstance(filesystem, LocalFileSystem) else entry["type"] == "directory"


def _locate(location: Location) -> tuple[Any, str]:
    url = os.fspath(location)
    if "://" not in url:
        return LocalFileSystem(), os.path.abspath(os.path.expanduser(url))
    if _SECRET.search(url):
        raise TagcError(
            f"The URL of {without_secrets(url)} holds a password or signature, which would reach logs and the run's "
            "record. Give credentials in the environment, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    try:
        filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise TagcError(f"Cannot open {url}: {error}") from error
    return filesystem, path


@contextlib.contextmanager
def _access(location: Location, verb: str) -> Iterator[tuple[Any, str]]:
    try:
        yield _locate(location)
    except Exception as error:
        if (kind := _fault(error)) is None:
            raise
        reason = without_secrets(str(getattr(error, "strerror", None) or error) or type(error).__name__).rstrip(".")
        raise kind(f"Cannot {verb} {location}: {reason}.") from None


def _get_http_status(error: Exception) -> int:
    """Return the status of the S3 reply behind `error`, or 0. s3fs wraps botocore's ClientError in an OSError."""
    reply = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) if isinstance(reply, dict) else 0


def _fault(error: Exception) -> type[TagcError] | None:
    """What to make of an error, if it is the storage's."""
    if boto := sys.modules.get("botocore.exceptions"):
        is_network = isinstance(error, boto.ConnectionError | boto.HTTPClientError | boto.IncompleteReadError)
        if is_network or _get_http_status(error) >= 500 or type(error).__module__.startswith("aiohttp"):
            return OutageError
        if isinstance(error, boto.BotoCoreError | boto.ClientError):
            return TagcError
    if isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None) == errno.EBUSY:
        return OutageError
    if isinstance(error, FileNotFoundError):
        return NotFoundError
    return TagcError if isinstance(error, OSError) else None
