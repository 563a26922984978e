"""The `--out` folder of a run or a sweep. Its record says whose it is, and its last file that the work has finished.

With `--overwrite`, existing results stay unchanged while the job works in a staging subdirectory of the same layout.
Writing the last file there commits the replacement, and its files are then moved up. If the job is killed while it
moves them, the next job in the directory completes the move.
"""

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

from tagc_dist import storage
from tagc_dist.config import DataSettings, Settings
from tagc_dist.data.formats.archives import INSIDE
from tagc_dist.data.sources import Files, data_files
from tagc_dist.errors import OutageError, TagcError
from tagc_dist.launch.claim import CLAIM, claim
from tagc_dist.launch.schemas import Record, read_validated_json
from tagc_dist.versions import versions

WAY_OUT = "Choose another --out, or pass --overwrite."


class OutFolder:
    KIND: ClassVar[str]  # the record is named after it
    RECORD_SCHEMA: ClassVar[type[Record]] = Record
    RESULTS: ClassVar[tuple[str, ...]]  # files. The first is written last: it vouches for the rest.
    PROTECTED: ClassVar[tuple[str, ...]]  # the RESULTS that must not be deleted before their replacement exists

    def __init__(self, location: storage.Location, settings: Settings, overwrite: bool) -> None:
        """Check that `location` can be an output directory. Nothing is written yet."""
        if not str(location).strip():
            raise TagcError("--out is empty. Name a folder for the run.")
        self.location, self.settings, self.record_file = storage.absolute(location), settings, f"{self.KIND}.json"
        self.overwrite = overwrite
        self.staging_directory = self.path(f".new-{self.KIND}")
        self.work_directory = self.location  # for the record, checkpoints and results of this job
        self.record: dict[str, Any] = {}  # of the same work, begun earlier
        self.source: dict[str, Any] = {}
        self.is_finished = False  # before this job
        self._completed_replacement = False
        if storage.is_file(self.location):
            raise TagcError(f"{location} is a file, but --out must be a folder.")
        if folders := [name for name in (self.record_file, *self.RESULTS) if storage.is_folder(self.path(name))]:
            raise TagcError(f"{self.path(folders[0])} is a folder, where a file must go. Choose another --out.")

    @classmethod
    @contextlib.contextmanager
    def opened(cls, location: storage.Location, settings: Settings, overwrite: bool) -> Iterator[Self]:
        """For this job alone, unless there is nothing left to write."""
        directory = cls(location, settings, overwrite)
        if not directory._has_committed_replacement():
            directory._read_record()
        if directory.is_finished:
            yield directory
            return
        with claim(directory.location):
            if directory._has_committed_replacement():
                directory._publish_replacement()
                directory._completed_replacement = True
            directory._read_record()  # the last holder may have changed it
            yield directory

    def files_of(self, data: Any) -> Files | None:
        """Unfinished work goes on with the files that it began with, unless `--overwrite` asks for the current ones."""
        if not isinstance(data, str | os.PathLike):
            return None
        location, earlier = storage.absolute(data), self.record.get("source", {})
        if earlier.get("location") == location and not self.is_finished:
            return earlier["files"]
        files = data_files(os.fspath(data), self.settings.data.files)
        self.source = {"location": location, "files": {part: [*map(storage.absolute, files[part])] for part in files}}
        self.check_inputs("--data", list_input_paths(files))
        return files

    @property
    def has_format_1_record(self) -> bool:
        """Whether the work was begun before the data had checks, and before rows that do not train counted as seen."""
        return bool(self.record) and "data.check_times" not in self.record["settings"]

    def get_data_settings(self) -> DataSettings:
        """Return the settings under which the data is read as it was when the work began."""
        settings = self.settings.data
        if not self.has_format_1_record:
            return settings
        changes = {"check_times": False, "check_ids": False, "max_expired_share": 1}
        if settings.weights is None:
            changes["event"] = False
        return settings.model_copy(update=changes)

    def check_inputs(self, option: str, inputs: Iterable[storage.Location | None]) -> None:
        """Refuse the `inputs` of the command-line `option` if this job would replace or delete one of them."""
        if not self.is_finished:
            outputs = [self.staging_directory, *map(self.path, (CLAIM, self.record_file, *self._list_outputs()))]
            raise_if_replaced(option, inputs, outputs)

    def check_data(self, fingerprint: str) -> None:
        """Compare the data with that of the earlier work. With `--overwrite`, choose the `work_directory`."""
        if self.overwrite:
            self._resume_or_restart(fingerprint)
        elif self.record and self.record["data"] != fingerprint:
            raise TagcError(f"{self.location} holds a {self.KIND} on other data. {WAY_OUT}")

    def begin(self, fingerprint: str, **more: Any) -> tuple[str, bytes]:
        """Returns a witness: a file that a worker finds only if it shares the folder."""
        record_path = self.get_work_path(self.record_file)
        if not self.record:
            self._remove_staging_directory()
            if not self.is_replacement:
                storage.remove(record_path)  # first, so that partly deleted work is never resumed
                self._clear()
            record = {"id": uuid.uuid4().hex, "data": fingerprint, "settings": self.settings.flat(), **more}
            storage.write_json(record_path, record | {"versions": versions(), "source": self.source})
        storage.remove_partial_files(self.location)
        return record_path, storage.read_bytes(record_path)

    @property
    def is_replacement(self) -> bool:
        return self.work_directory == self.staging_directory

    def path(self, *names: str) -> str:
        return storage.join(self.location, *names)

    def get_work_path(self, *names: str) -> str:
        return storage.join(self.work_directory, *names)

    def _publish(self) -> None:
        """Call after writing the last file in the `work_directory`."""
        storage.patiently(self._publish_replacement if self.is_replacement else self._remove_staging_directory)
        self.work_directory = self.location

    def _has_committed_replacement(self) -> bool:
        return storage.is_file(storage.join(self.staging_directory, self.RESULTS[0]))

    def _publish_replacement(self) -> None:
        """Move the staged files up, the record first. An interrupted call can be repeated."""
        staged_record = storage.join(self.staging_directory, self.record_file)
        if storage.is_file(staged_record):
            self._remove_superseded_files()
            storage.move_file(staged_record, self.path(self.record_file))
        self._install_results()
        storage.move_file(storage.join(self.staging_directory, self.RESULTS[0]), self.path(self.RESULTS[0]))
        self._remove_staging_directory()

    def _remove_staging_directory(self) -> None:
        storage.remove(storage.join(self.staging_directory, self.record_file))  # first, as in `begin`
        storage.remove_folder(self.staging_directory)

    def _read_record(self) -> None:
        """Without `--overwrite`, check that these settings may use the directory."""
        if self.overwrite:
            return
        self.record = {}
        if storage.is_file(self.path(self.record_file)):
            self.record = self._record_of_the_same_settings()
        elif taken := self._holdings():
            raise TagcError(f"{self.location} already holds {taken[0]}. {WAY_OUT}")
        self.is_finished = bool(self.record) and self._has_last_file() and not self._is_extended()

    def _resume_or_restart(self, fingerprint: str) -> None:
        """Resume the same command's interrupted work. Work that finished earlier is done again."""
        for directory in (self.staging_directory, self.location):
            self.work_directory = directory
            self.is_finished = self._has_last_file()
            if self.is_finished and not self._completed_replacement:
                continue
            if self._read_resumable_record(fingerprint):
                return
        self._restart()

    def _read_resumable_record(self, fingerprint: str) -> bool:
        if not storage.is_file(self.get_work_path(self.record_file)):
            return False
        try:
            self.record = self._record_of_the_same_settings()
            return self.record["data"] == fingerprint and self.record["versions"] == versions() and self._can_resume()
        except OutageError:
            raise
        except TagcError:  # it is damaged, or has other settings
            return False

    def _restart(self) -> None:
        self.record = {}
        self.is_finished = False
        has_results = any(storage.is_file(self.path(name)) for name in self.PROTECTED)
        self.work_directory = self.staging_directory if has_results else self.location

    def _has_last_file(self) -> bool:
        return storage.is_file(self.get_work_path(self.RESULTS[0]))

    def _record_of_the_same_settings(self) -> dict[str, Any]:
        record = read_validated_json(self.get_work_path(self.record_file), self.RECORD_SCHEMA, WAY_OUT)
        now = self.settings.flat()
        for key, value in self._identity(Settings().changed(record["settings"])).items():
            if value != now[key]:
                raise TagcError(f"{self.location} holds a {self.KIND} with {key}={value}, not {now[key]}. {WAY_OUT}")
        return record

    def _holdings(self) -> list[str]:
        """The names of what `_clear` would delete."""
        return [name for name in self.RESULTS if storage.exists(self.path(name))]

    def _clear(self) -> None:
        for name in self._holdings():
            storage.remove(self.path(name))

    def _list_outputs(self) -> list[str]:
        """Return the names of the files and directories that a job may replace or delete."""
        raise NotImplementedError

    def _remove_superseded_files(self) -> None:
        """Delete the files that must be gone before the first staged file is moved up."""
        raise NotImplementedError

    def _install_results(self) -> None:
        """Move up the staged files, except for the record and the last file."""
        raise NotImplementedError

    def _can_resume(self) -> bool:
        """Whether `--overwrite` may continue the `record`, which has the same data and settings."""
        return True

    def _is_extended(self) -> bool:
        """Whether more is asked of it than before."""
        return False

    def _identity(self, settings: Settings) -> dict[str, Any]:
        return settings.essentials()


def list_input_paths(files: Files) -> list[str]:
    """Return the paths of the data's files, and for members of an archive the archive's."""
    return list(dict.fromkeys(path.partition(INSIDE)[0] for paths in files.values() for path in paths))


def raise_if_replaced(option: str, inputs: Iterable[storage.Location | None], outputs: Iterable[str]) -> None:
    """Raise TagcError if one of the `inputs` of the command-line `option` is, or is inside, one of the `outputs`."""
    replaced_input = storage.find_contained(filter(None, inputs), outputs)
    if replaced_input is not None:
        raise TagcError(
            f"{option} reads {replaced_input}, which this command would replace or delete in --out. "
            "Move the file, or choose another --out."
        )
