"""Standard streams that outlast a closed pipe or a full disk."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, TextIO

from tagc_dist.errors import TagcError


class GuardedStream:
    """Forwards to a text stream. After the first OSError, it stores the error and discards all output."""

    def __init__(self, stream: TextIO, description: str) -> None:
        self.stream = stream
        self.description = description
        self.error: OSError | None = None
        self.raises_errors = False  # whether a failed write raises TagcError

    def write(self, text: str) -> int:
        with self._catch_error():
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._catch_error():
            self.stream.flush()

    def make_error(self) -> TagcError:
        return TagcError(f"Cannot write to {self.description}: {getattr(self.error, 'strerror', None) or self.error}.")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    @contextlib.contextmanager
    def _catch_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error
            # Python would otherwise flush the buffered text again at exit, and fail with status 120.
            with contextlib.suppress(OSError), open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), self.stream.fileno())
            if self.raises_errors:
                raise self.make_error() from error


def guard_stream(stream: TextIO | None, description: str) -> Any:
    """Wrap `sys.stdout` or `sys.stderr`. Either is None if its descriptor was closed, and then fails with EBADF."""
    return GuardedStream(stream or os.fdopen(os.open(os.devnull, os.O_RDONLY), "w"), description)
