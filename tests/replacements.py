"""Two runs that replace each other, and checks of every intermediate state of `--overwrite`."""

import contextlib
import os
import resource
from dataclasses import dataclass

import pytest

import tagc_dist
from tagc_dist import storage
from tagc_dist.recommender.saved import MODEL_FILES

RUN_FILES = {"run.json", "metrics.json", "history.json", *(f"model/{name}" for name in MODEL_FILES)}


@dataclass
class Replacement:
    """The old and the new run differ in every file of the model."""

    old_log: object
    new_log: object

    def __post_init__(self):
        self.old_run = self.train_old(None)
        self.new_run = self.train_new(None)

    def train_old(self, output_directory):
        return tagc_dist.train(self.old_log, out=output_directory, preset="popularity", overwrite=True)

    def train_new(self, output_directory, overwrite=True):
        return tagc_dist.train(self.new_log, out=output_directory, preset="popularity", overwrite=overwrite, seed=1)

    def check_state(self, directory):
        """Assert that one complete model loads, and that the metrics are its own. Return whether it is the new one."""
        model = tagc_dist.load(directory)
        assert model.id in (self.old_run.model.id, self.new_run.model.id)
        assert tagc_dist.load(f"{directory}/model").id == model.id
        is_new = model.id == self.new_run.model.id
        expected = self.new_run if is_new else self.old_run
        assert model.users.values == expected.model.users.values
        if storage.is_file(f"{directory}/metrics.json"):
            assert storage.read_json(f"{directory}/metrics.json")["test"] == expected.metrics["test"]
            assert storage.read_json(f"{directory}/run.json")["settings"]["seed"] == expected.model.settings.seed
        return is_new


@contextlib.contextmanager
def call_before_each_change(callback):
    """Call `callback` before each local rename and deletion. It sees the state that a kill would leave."""

    def intercept(function):
        def call(*args, **kwargs):
            callback()
            return function(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "remove", "unlink"):
            patch.setattr(os, name, intercept(getattr(os, name)))
        yield


def train_beyond_file_size_limit(log, output_directory):
    """Overwrite with a model whose weights the kernel refuses to write, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(tagc_dist.TagcError, match=r"safetensors: File too large"):
            tagc_dist.train(log, out=output_directory, preset="ease", overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}
