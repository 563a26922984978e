import logging
import sys

import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from shop import planted_shop
from support import QUICK

import tagc_dist
from tagc_dist.cli import main
from tagc_dist.data.synthetic import planted_tastes
from tagc_dist.training import checkpoint
from tagc_dist.training.learner import Learner

pytest_plugins = ["servers"]
settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, the slow tests share one process and its servers. Each other file stays together too."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("slow" if item.get_closest_marker("slow") else item.path.stem))
    items.sort(key=lambda item: not item.get_closest_marker("slow"))  # the longest group starts first


@pytest.fixture(scope="session")
def log():
    return planted_tastes(users=300, items=160, mean_history=14)


@pytest.fixture(scope="session")
def log_file(log, tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log.parquet"
    pq.write_table(log, path)
    return path


@pytest.fixture(scope="session")
def parts(log, tmp_path_factory):
    """A folder of given parts, which share no pair."""
    folder = tmp_path_factory.mktemp("parts")
    pairs = log.group_by(["user", "item"], use_threads=False).aggregate([]).sort_by([("user", "ascending")])
    for name, remainders in {"train": range(6), "valid": [6], "test": [7]}.items():
        pq.write_table(pairs.filter([row % 8 in remainders for row in range(len(pairs))]), folder / f"{name}.parquet")
    return folder


@pytest.fixture(scope="session")
def run(parts, tmp_path_factory):
    """A finished run on `parts`. Tests must not change it."""
    return tagc_dist.train(parts, out=tmp_path_factory.mktemp("run"), **QUICK)


@pytest.fixture(scope="session")
def orders():
    return planted_shop()


@pytest.fixture(scope="session")
def shop(orders, tmp_path_factory):
    """A finished run on `orders`, without a refit, whose test part is the last two weeks. Tests must not change it."""
    settings = {**QUICK, "data.test_from": "14d", "train.refit": False}
    return tagc_dist.train(orders, out=tmp_path_factory.mktemp("shop"), **settings)


@pytest.fixture
def at_step(monkeypatch):
    """Call `action(learner)` before the n-th step from now, with a checkpoint after every step."""
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS_BETWEEN", 0)
    monkeypatch.setattr(checkpoint, "TRAINING_PER_WRITING", 0)
    taken, actions, step = [], {}, Learner.step

    def counted(learner, batch, number):
        taken.append(number)
        actions.pop(len(taken), lambda _: None)(learner)
        return step(learner, batch, number)

    def plan(count, action):
        taken.clear()
        actions[count] = action
        return taken

    monkeypatch.setattr(Learner, "step", counted)
    return plan


@pytest.fixture
def tagc(monkeypatch, capsys):
    """Run the command in this process. Returns its exit status, or error message, and what it printed."""
    logger = logging.getLogger("tagc_dist")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["tagc", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().out

    return command
