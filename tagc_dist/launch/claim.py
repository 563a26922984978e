"""One job at a time in an `--out` folder. A dead job's claim does not hold."""

import contextlib
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from filelock import FileLock, Timeout

from tagc_dist import storage
from tagc_dist.errors import TagcError

CLAIM = ".claim"
SECONDS_BETWEEN_RENEWALS = 3.0
RENEWALS_TO_MISS = 5

logger = logging.getLogger(__name__)


def claim(folder: str) -> contextlib.AbstractContextManager[None]:
    return _locked(folder) if storage.is_local(folder) else _leased(folder)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[None]:
    """The system drops the lock when its process dies. Folders that were made only for it are taken away again."""
    file, made, parent = os.path.join(folder, CLAIM), [], folder
    while not os.path.exists(parent):
        made.append(parent)
        parent = os.path.dirname(parent)
    lock = FileLock(file, timeout=0)
    try:
        os.makedirs(folder, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise _taken(folder) from None
    except OSError as error:
        raise TagcError(f"Cannot write {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.remove(file)
        lock.release()
        for one in made:
            storage.remove_if_empty(one)


@contextlib.contextmanager
def _leased(directory: str) -> Iterator[None]:
    """Hold a lease on `directory`, and guard this thread's writes with it."""
    lease = _Lease(directory, f"{socket.gethostname()} {os.getpid()} {uuid.uuid4().hex}".encode())
    lease.acquire()
    released = threading.Event()

    def renew_until_released() -> None:
        while not released.wait(SECONDS_BETWEEN_RENEWALS):
            with contextlib.suppress(TagcError):  # the write guard reports a lost lease
                lease.renew()

    renewer = threading.Thread(target=renew_until_released, name="tagc-claim", daemon=True)
    renewer.start()
    try:
        with storage.guard_writes(lease.verify):
            yield
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(TagcError):
            lease.release()


@dataclass(frozen=True)
class _Lease:
    """An object that its holder keeps rewriting. Another job polls it for changes, so clocks need not agree.

    Every write is conditional. The class has no mutable state, so that Ray workers can call `verify` on a copy.
    """

    directory: str
    holder: bytes

    @property
    def location(self) -> str:
        return storage.join(self.directory, CLAIM)

    def acquire(self) -> None:
        """Create the lease, or take over one that stays unchanged for RENEWALS_TO_MISS renewal intervals."""
        expired = storage.read_version(self.location)
        if expired is not None:
            logger.info("Another job had %s. Waiting to see whether it is still alive.", self.directory)
            expired = self._wait_for_expiry(expired)
        # After a lost reply, the client repeats the request, which then fails against this job's own write.
        if not self._write(expired) and not self._is_held(storage.read_version(self.location)):
            raise _taken(self.directory)

    def verify(self) -> None:
        self._read_held_version()

    def renew(self) -> bool:
        return self._write(self._read_held_version())

    def release(self) -> None:
        """Renew first, so that no other job can take over between the check and the deletion."""
        if self.renew():
            storage.remove(self.location)

    def _wait_for_expiry(self, initial: storage.ObjectVersion) -> storage.ObjectVersion | None:
        """Return the expired version, or None if its holder released it."""
        for _ in range(RENEWALS_TO_MISS):
            time.sleep(SECONDS_BETWEEN_RENEWALS)
            current = storage.read_version(self.location)
            if current is None:
                return None
            if current != initial:
                raise _taken(self.directory)
        return initial

    def _read_held_version(self) -> storage.ObjectVersion:
        """A missing lease is lost too: the job that took it over may have finished and released it."""
        current = storage.read_version(self.location)
        if current is None or not self._is_held(current):
            raise storage.WriteRevokedError(
                f"Another job is running in {self.directory}, or has run there: this job lost its lease "
                f"{self.location}, and has stopped writing. Wait for the other job to end, or choose another --out."
            )
        return current

    def _is_held(self, version: storage.ObjectVersion | None) -> bool:
        return version is not None and version.content.startswith(self.holder)

    def _write(self, expected: storage.ObjectVersion | None) -> bool:
        """The random suffix changes the ETag, which is a digest of the content."""
        return storage.write_if_unchanged(self.location, self.holder + f" {uuid.uuid4().hex}".encode(), expected)


def _taken(folder: str) -> TagcError:
    return TagcError(f"Another job is running in {folder}. Wait for it to end, or choose another --out.")
