"""A text file, in blocks of whole lines."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import pyarrow as pa

from tagc_dist import storage
from tagc_dist.data import limits
from tagc_dist.data.formats.rows import Rows, column_of
from tagc_dist.errors import NotALogError, TagcError

SAMPLE_BYTES, BLOCK_CHARACTERS = 1 << 20, 1 << 20
LEAST_CONFIDENCE = 0.05  # chardet's, in a code page. Below it, its guess is often wrong.
BINARY_SAMPLE_CHARACTERS = 1 << 14
MAX_CONTROL_FRACTION = 0.03  # compressed or random bytes have about 0.1
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")


class Block(NamedTuple):
    content: str  # each line has its newline
    lines: range  # their numbers


class Text:
    """Any line end reads as a newline. Bytes that do not fit the encoding matter only in a wanted column."""

    def __init__(self, file: IO[bytes], location: str, encoding: str | None) -> None:
        sample, self.location, self.lines_read = file.read(SAMPLE_BYTES), location, 0
        file.seek(0)
        whole_lines = sample if len(sample) < SAMPLE_BYTES else sample[: sample.rfind(b"\n") + 1 or None]
        self.encoding, confidence = (encoding, 1.0) if encoding else storage.likely_encoding(whole_lines)
        self.doubtful_encoding = self.encoding if confidence < LEAST_CONFIDENCE else None
        codec = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        self._file = io.TextIOWrapper(file, codec, "surrogateescape")
        self.start = self._read(SAMPLE_BYTES, is_start=True)

    def check_not_binary(self, separator: str | None) -> None:
        sample = self.start[:BINARY_SAMPLE_CHARACTERS].replace(separator or "", "")
        if len(_CONTROL_CHARACTER.findall(sample)) > max(1, MAX_CONTROL_FRACTION * len(sample)):
            raise NotALogError(
                f"{self.location} is not {self.encoding} text, and is in no supported binary format. Convert it to "
                "Parquet or CSV. If it is text, set data.encoding or data.separator."
            )

    def blocks(self) -> Iterator[Block]:
        content = self.start
        while content:
            first, self.lines_read = self.lines_read + 1, self.lines_read + content.count("\n")
            yield Block(content, range(first, self.lines_read + 1))
            content = self._read(BLOCK_CHARACTERS)

    def rest(self, most: int) -> str:
        """What follows `start`, with no limit on a line's length."""
        return self._decoded(most)

    def rows(self, kind: str, names: dict[str, str], padded: bool = False) -> Rows:
        """Still without any."""
        form = f"{kind}, {self.encoding}"
        return Rows(self.location, form, names, {}, 0, "line", padded=padded, doubtful_encoding=self.doubtful_encoding)

    def column(self, cells: Sequence[Any], lines: Sequence[int]) -> pa.ChunkedArray:
        try:
            return column_of(cells)
        except UnicodeError as error:
            line = lines[[*map(str, cells)].index(error.object)]  # type: ignore[attr-defined]
            raise self.problem(line, f"it is not {self.encoding} text. Set data.encoding, such as cp1252.") from None

    def problem(self, line: int, text: str) -> TagcError:
        return TagcError(f"{self.location}, line {line}: {text}")

    def too_long(self, block: str) -> TagcError:
        line = self.lines_read + block.count("\n") + 1
        return self.problem(line, f"it is longer than the limit of {limits.LONGEST_LINE:,} characters.")

    def _read(self, count: int, is_start: bool = False) -> str:
        block = self._decoded(count)
        block += self._decoded(limits.LONGEST_LINE + 1, one_line=True)
        if block.endswith("\n") or not block:
            return block
        if len(block) - block.rfind("\n") - 1 <= limits.LONGEST_LINE:
            return block + "\n"
        if is_start and block.lstrip().startswith(("[", "{")):  # JSON may be a document on one line
            return block
        raise self.too_long(block)

    def _decoded(self, count: int, one_line: bool = False) -> str:
        try:
            return self._file.readline(count) if one_line else self._file.read(count)
        except UnicodeError as error:
            raise TagcError(f"{self.location} is not {self.encoding} text ({error}). Set data.encoding.") from error
