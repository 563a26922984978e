"""The bytes of a file, whether it is plain, compressed or inside a zip archive."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import IO, Any

import pyarrow as pa

from tagc_dist import storage
from tagc_dist.data import limits
from tagc_dist.errors import TagcError

PARQUET_SUFFIXES = (".parquet", ".pq")
INSIDE = "!/"  # between an archive's location and a member's name
COMPRESSION_SUFFIX = r"(\.(gz|gzip|bz2|xz|zst|zstd|lz4))?"
UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    b"\x50\x2a\x4d\x18": lambda file: pa.CompressedInputStream(file, "zstd"),  # pzstd starts with a skippable frame
    b"\x04\x22\x4d\x18": lambda file: pa.CompressedInputStream(file, "lz4"),
}
SEEK_CHUNK_SIZE = 1 << 20
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_MEMBER = re.compile(rf"(.*\.zip){INSIDE}(.+)", re.IGNORECASE)
_ARCHIVE_PREFIX = re.compile(rf"(.*\.zip){INSIDE}", re.IGNORECASE)

ListDirectory = Callable[[str], dict[str, bool]]  # as `storage.children`


def is_archive(location: str) -> bool:
    return location.lower().endswith(".zip")


def is_in_archive(location: str) -> bool:
    return bool(_ARCHIVE_PREFIX.match(location))


def get_directory_lister(directory: str) -> ListDirectory:
    """Return a function that lists `directory` and its subdirectories. An archive's root is `<archive>!`."""
    match = _ARCHIVE_PREFIX.match(directory + "/")
    if not match:
        return storage.children
    archive = match[1]
    with _damage_explained(archive), storage.reading(archive) as file:
        names = sorted(member.filename for member in zipfile.ZipFile(file).infolist() if not member.is_dir())
    children: dict[str, dict[str, bool]] = defaultdict(dict)
    for name in names:
        parent = match[0].rstrip("/")
        for component in re.finditer(r"[^/]+", name):
            if component[0] != ".":
                path = match[0] + name[: component.end()]
                children[parent][path] = component.end() < len(name)
                parent = path
    return children.__getitem__


def check_archive(archive: zipfile.ZipFile, location: str) -> None:
    """zipfile never unpacks more than a member declares."""
    sizes = [(member.file_size, member.compress_size) for member in archive.infolist()]
    limits.check_expansion(sum(size for size, _ in sizes), sum(size for _, size in sizes), location)


@contextlib.contextmanager
def unpacked(location: str, block_size: int | None = None) -> Iterator[IO[bytes]]:
    inside = _MEMBER.fullmatch(location)
    with _damage_explained(location), storage.reading(inside[1] if inside else location, block_size) as stored:
        file = _member(stored, inside[2], location) if inside else stored
        if not location.lower().endswith(PARQUET_SUFFIXES):
            start = file.read(8)
            file.seek(0)
            for first_bytes, unpack in UNPACKERS.items():
                if start.startswith(first_bytes):
                    file = io.BufferedReader(_Bounded(file, unpack, stored.tell, location))
        # Parquet is read from the end, and a packed stream would start over at each jump.
        yield io.BytesIO(file.read()) if inside and location.lower().endswith(PARQUET_SUFFIXES) else file


def _member(file: IO[bytes], name: str, location: str) -> IO[bytes]:
    check_archive(archive := zipfile.ZipFile(file), location)
    try:
        return archive.open(name)
    except (KeyError, RuntimeError) as error:  # a password, or a method that zipfile lacks
        raise TagcError(f"Cannot unpack {location}: {error}") from error


class _Borrowed(io.RawIOBase):
    """A view that leaves `file` open. Arrow closes the source of a stream that it discards."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def read(self, size: int = -1) -> bytes:
        return self.file.read(size)

    def readable(self) -> bool:
        return True


class _Bounded(io.RawIOBase):
    """Decompresses `file` within the expansion limit. A backward seek restarts, as Arrow's streams cannot seek."""

    def __init__(
        self, file: IO[bytes], unpack: Callable[[Any], Any], packed_so_far: Callable[[], int], location: str
    ) -> None:
        self.file = file
        self.unpack = unpack
        self.packed_so_far = packed_so_far
        self.location = location
        self._restart()

    def _restart(self) -> None:
        self.file.seek(0)
        self.stream = self.unpack(_Borrowed(self.file))
        self.position = 0

    def readinto(self, buffer: Any) -> int:
        limits.check_expansion(self.position, self.packed_so_far(), self.location)
        byte_count = self.stream.readinto(buffer)
        self.position += byte_count
        return byte_count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            while self.read(SEEK_CHUNK_SIZE):
                pass
        target = offset if whence == io.SEEK_SET else self.position + offset
        if target < self.position:
            self._restart()
        while self.position < target and self.read(min(target - self.position, SEEK_CHUNK_SIZE)):
            pass
        return self.position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextlib.contextmanager
def _damage_explained(location: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise TagcError(f"{location} is damaged or cut short: {error}") from error
