"""`--overwrite` keeps the old results until the new ones are complete, and no command replaces its own input."""

import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import zipfile

import psutil
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import yaml
from replacements import RUN_FILES, Replacement, call_before_each_change, list_files, train_beyond_file_size_limit
from s3_server import until
from support import QUICK, Crash, crash, files_of, same_weights

import tagc_dist
from tagc_dist import TagcError, storage
from tagc_dist.config import load_settings
from tagc_dist.launch.sweep.folder import SweepFolder, Trial
from tagc_dist.recommender import saved

OVERWRITE_FOREVER = """
import sys, pyarrow.parquet as pq, tagc_dist
logs = [pq.read_table(path) for path in sys.argv[2:]]
while True:
    for seed, log in enumerate(logs):
        tagc_dist.train(log, out=sys.argv[1], preset="popularity", overwrite=True, seed=seed)
"""


@pytest.fixture(scope="module")
def replacement(log):
    return Replacement(log[:400], log[-600:])


@pytest.fixture
def old_directory(replacement, tmp_path):
    replacement.train_old(tmp_path / "run")
    return tmp_path / "run"


def record_snapshots(directory, operation):
    """Return a copy of each state of `directory` during `operation`, and of its final state."""
    snapshots = []

    def take_snapshot():
        snapshots.append(shutil.copytree(directory, directory.with_name(f"snapshot-{len(snapshots)}")))

    with call_before_each_change(take_snapshot):
        operation()
    take_snapshot()
    return snapshots


def test_one_model_loads_after_a_kill_at_any_operation_and_the_command_resumes(replacement, old_directory, tmp_path):
    snapshots = record_snapshots(old_directory, lambda: replacement.train_new(old_directory))
    is_new = [replacement.check_state(snapshot) for snapshot in snapshots]
    assert is_new == sorted(is_new)
    assert min(is_new.count(False), is_new.count(True)) > 5
    for index, snapshot in enumerate(snapshots):
        model_copy = shutil.copytree(snapshot / "model", tmp_path / f"copy-{index}")
        assert tagc_dist.load(model_copy).id == tagc_dist.load(snapshot).id
        replacement.train_new(snapshot)
        assert replacement.check_state(snapshot)
        assert list_files(snapshot) == RUN_FILES
        assert len(list(snapshot.rglob("*"))) == len(RUN_FILES) + 1


def test_a_model_loads_throughout_the_recovery_from_an_interrupted_switch(replacement, old_directory):
    snapshots = record_snapshots(old_directory, lambda: replacement.train_new(old_directory))
    interrupted = next(filter(replacement.check_state, snapshots))
    resumed = shutil.copytree(interrupted, interrupted.with_name("resumed"))
    assert replacement.train_new(resumed, overwrite=False).model.id == replacement.new_run.model.id
    assert list_files(resumed) == RUN_FILES

    is_new = []
    with call_before_each_change(lambda: is_new.append(replacement.check_state(interrupted))):
        replacement.train_old(interrupted)
    assert is_new == sorted(is_new, reverse=True)
    assert (is_new[0], is_new[-1]) == (True, False)


def test_a_full_disk_at_any_write_keeps_a_model(replacement, old_directory, monkeypatch):
    fsync = os.fsync
    old_files = files_of(old_directory)
    for allowed_count in itertools.count():
        write_indices = itertools.count()

        def fail_when_full(descriptor, allowed_count=allowed_count, write_indices=write_indices):
            if next(write_indices) >= allowed_count:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", fail_when_full)
        try:
            replacement.train_new(old_directory)
            break
        except TagcError as error:
            message = str(error)
        assert "No space left on device" in message
        assert old_files.items() <= files_of(old_directory).items()
        assert not replacement.check_state(old_directory)
    assert allowed_count >= len(RUN_FILES) - 1
    assert replacement.check_state(old_directory)
    assert list_files(old_directory) == RUN_FILES


def test_a_model_that_exceeds_the_file_size_limit_leaves_no_staged_files(replacement, old_directory, log):
    old_model = files_of(old_directory / "model")
    train_beyond_file_size_limit(log, old_directory)
    assert files_of(old_directory / "model") == old_model
    assert not replacement.check_state(old_directory)


@pytest.mark.parametrize("read_index", range(5))
def test_a_reader_gets_the_new_model_if_it_is_replaced_between_two_reads(
    replacement, old_directory, monkeypatch, read_index
):
    """The main thread of `load` reads the manifest and the two id files with `read_bytes`."""
    read_bytes = storage.read_bytes
    read_indices = itertools.count()

    def replace_and_read(location):
        if next(read_indices) == read_index:
            replacement.train_new(old_directory)
        return read_bytes(location)

    monkeypatch.setattr(storage, "read_bytes", replace_and_read)
    model = tagc_dist.load(old_directory)
    expected = replacement.new_run if read_index < 3 else replacement.old_run
    assert model.recommend() == expected.model.recommend()


def test_a_model_loads_while_another_process_overwrites_it_and_after_sigkill(replacement, old_directory, tmp_path):
    log_paths = [tmp_path / "old.parquet", tmp_path / "new.parquet"]
    pq.write_table(replacement.old_log, log_paths[0])
    pq.write_table(replacement.new_log, log_paths[1])
    writer = psutil.Popen([sys.executable, "-c", OVERWRITE_FOREVER, old_directory, *log_paths], stderr=subprocess.PIPE)
    rng = random.Random(0)
    try:
        until((old_directory / ".claim").exists)
        states = []
        while len(states) < 10 or len(set(states)) < 2:
            for _ in range(rng.randrange(1, 6)):
                assert tagc_dist.load(old_directory).id in (replacement.old_run.model.id, replacement.new_run.model.id)
            writer.suspend()
            assert os.WIFSTOPPED(os.waitpid(writer.pid, os.WUNTRACED)[1]), writer.stderr.read()
            states.append(replacement.check_state(old_directory))
            writer.resume()
    finally:
        writer.send_signal(signal.SIGKILL)
        writer.communicate()
    replacement.check_state(old_directory)
    replacement.train_new(old_directory)
    assert replacement.check_state(old_directory)
    assert list_files(old_directory) == RUN_FILES


@pytest.mark.parametrize("has_old_run", [True, False])
def test_an_interrupted_overwrite_resumes_from_its_checkpoint(replacement, run, parts, tmp_path, at_step, has_old_run):
    if has_old_run:
        replacement.train_old(tmp_path)
    old_files = files_of(tmp_path)
    at_step(15, crash)
    with pytest.raises(Crash):
        tagc_dist.train(parts, out=tmp_path, overwrite=True, **QUICK)
    assert old_files.items() <= files_of(tmp_path).items()
    steps = at_step(0, None)
    tagc_dist.train(parts, out=tmp_path, overwrite=True, **QUICK)
    assert steps[0] == 14
    assert same_weights(tagc_dist.load(tmp_path), run.model)
    assert list_files(tmp_path) == RUN_FILES


@pytest.mark.parametrize("change", ["shard", "seed", "record", "finished"])
def test_an_overwrite_restarts_unless_it_repeats_an_interrupted_command(old_directory, log, tmp_path, at_step, change):
    shards = tmp_path / "log"
    shards.mkdir()
    pq.write_table(log[:900], shards / "a.parquet")
    settings = QUICK | {"train.epochs": 1, "train.refit": False}
    if change == "finished":
        tagc_dist.train(shards, out=old_directory, overwrite=True, **settings)
    else:
        at_step(2, crash)
        with pytest.raises(Crash):
            tagc_dist.train(shards, out=old_directory, overwrite=True, **settings)
    if change == "shard":
        (shards / "b.csv").write_text("user,item\nlate,jazz-0\n")
    if change == "record":
        (old_directory / ".new-run/run.json").write_text("{}")
    steps = at_step(0, None)
    model = tagc_dist.train(shards, out=old_directory, overwrite=True, seed=int(change == "seed"), **settings).model
    assert steps[0] == 0
    assert ("late" in model.users.values.to_pylist()) == (change == "shard")
    assert list_files(old_directory) == RUN_FILES


def test_an_overwrite_replaces_a_damaged_model(replacement, old_directory):
    (old_directory / "model" / saved.MANIFEST).write_text("[")
    replacement.train_new(old_directory)
    assert replacement.check_state(old_directory)


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("link", "run"),
        ("run", "link"),
        ("run/", "run//"),
        ("other/../run", "run"),
        ("parent-link/run/model", "run"),
        ("model-link", "run"),
        ("other", "run"),
        ("run", "other"),
        ("file-links", "run"),
        ("run", "run/model"),
        ("file://{root}/link/", "run"),
        ("run", "file://{root}/other/../run"),
    ],
)
def test_a_warm_start_is_refused_if_out_is_an_alias_of_its_source(old_directory, log, monkeypatch, source, output):
    root = old_directory.parent
    monkeypatch.chdir(root)
    for name in ("other", "file-links"):
        (root / name).mkdir()
    links = {"link": "run", "parent-link": ".", "model-link": "run/model", "other/model": "run/model"}
    links |= {f"file-links/{name}": f"run/model/{name}" for name in saved.MODEL_FILES}
    for link, target in links.items():
        (root / link).symlink_to(root / target)
    old_files = files_of(old_directory)
    with pytest.raises(TagcError, match="--out must differ from --from"):
        tagc_dist.train(log, out=output.format(root=root), start_from=source.format(root=root), overwrite=True)
    assert files_of(old_directory) == old_files


@pytest.mark.parametrize(
    ("train", "name"),
    [
        (tagc_dist.train, "model/users.parquet"),
        (tagc_dist.train, "history.json"),
        (tagc_dist.train, ".new-run/log.parquet"),
        (tagc_dist.train, ".new-run/log.zip"),
        (tagc_dist.tune, "trials.csv"),
        (tagc_dist.tune, "trials/0003/log.parquet"),
    ],
)
@pytest.mark.parametrize("is_linked", [False, True])
def test_data_that_the_command_would_replace_is_refused(tmp_path, train, name, is_linked):
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("log.csv", "user,item\n1,2\n")
    if is_linked:
        link = tmp_path / f"link{path.suffix}"
        link.symlink_to(path)
        path = link
    old_files = files_of(tmp_path)
    with pytest.raises(TagcError, match=r"--data reads .* would replace or delete"):
        train(path, out=tmp_path / "out", overwrite=True)
    assert files_of(tmp_path) == old_files


@pytest.mark.parametrize(
    ("command", "name"), [("train", "run.json"), ("tune", "best.yaml"), ("study", "studies/shop.json")]
)
def test_a_config_that_the_command_would_replace_is_refused(tagc, log_file, tmp_path, command, name):
    config = tmp_path / name
    config.parent.mkdir(exist_ok=True)
    config.write_text(f"data: {{shop: {log_file}}}" if command == "study" else "seed: 1")
    old_files = files_of(tmp_path)
    error, _ = tagc(command, "--data", log_file, "--config", config, "--out", tmp_path, "--overwrite")
    assert error.startswith(f"Error: --config reads {config}, which this command would replace")
    arguments = [config, tmp_path] if command == "study" else [log_file, tmp_path]
    with pytest.raises(TagcError, match="--config reads"):
        getattr(tagc_dist, command)(*arguments, overwrite=True, **({} if command == "study" else {"config": config}))
    assert files_of(tmp_path) == old_files


def test_a_study_refuses_data_that_its_summary_would_replace(log, tmp_path):
    (tmp_path / "studies").mkdir()
    pyarrow.csv.write_csv(log, tmp_path / "studies/shop.csv")
    (tmp_path / "shop.yaml").write_text("data: {shop: studies/shop.csv}")
    with pytest.raises(TagcError, match=r"--data reads .*shop\.csv"):
        tagc_dist.study(tmp_path / "shop.yaml", tmp_path, data_folder=tmp_path)


def test_data_and_the_source_model_may_be_elsewhere_inside_out(replacement, old_directory, log):
    pq.write_table(log, old_directory / "log.parquet")
    shutil.copytree(old_directory / "model", old_directory / "backup")
    run = tagc_dist.train(
        old_directory / "log.parquet", out=old_directory, start_from=old_directory / "backup", overwrite=True
    )
    assert run.model.origin.parent == tagc_dist.load(old_directory / "backup").id == replacement.old_run.model.id
    assert pq.read_table(old_directory / "log.parquet").num_rows == log.num_rows


def write_sweep(directory, seed, trial_count, overwrite=True):
    """Do a sweep's storage operations, without Ray. Return the numbers of the trials that it ran."""
    settings = load_settings({"seed": seed, "tune.trials": trial_count})
    with SweepFolder.opened(directory, settings, overwrite) as sweep:
        sweep.check_data("fingerprint")
        if sweep.is_finished:
            return []
        sweep.begin("fingerprint")
        trials = sweep.trials()
        numbers = list(range(len(trials), trial_count))
        for number in numbers:
            storage.write_json(f"{sweep.trial_folder(number)}/history.json", [seed])
            trials.append(Trial(number, {}, settings.essentials(), "finished", score=seed + number / 10))
            sweep.keep(trials)
        sweep.finish(trials)
    return numbers


def read_sweep_results(directory):
    return {path: content for path, content in files_of(directory).items() if path.name != "sweep.json"}


def test_a_sweeps_results_exist_after_a_kill_at_any_operation_and_the_command_resumes(tmp_path):
    directory = tmp_path / "sweep"
    write_sweep(directory, seed=1, trial_count=3)
    write_sweep(tmp_path / "expected", seed=2, trial_count=2)
    snapshots = record_snapshots(directory, lambda: write_sweep(directory, seed=2, trial_count=2))
    resumed_trials = set()
    for snapshot in snapshots:
        seed = yaml.safe_load((snapshot / "best.yaml").read_text())["seed"]
        scores = pyarrow.csv.read_csv(snapshot / "trials.csv")["valid ndcg@20"].to_pylist()
        is_committed = (snapshot / ".new-sweep/best.yaml").exists()
        assert (seed, scores) in [(1, [1, 1.1, 1.2]), (2, [2, 2.1])] or (is_committed and scores == [2, 2.1])
        resumed_trials.add(tuple(write_sweep(snapshot, seed=2, trial_count=2)))
        assert read_sweep_results(snapshot) == read_sweep_results(tmp_path / "expected")
    assert resumed_trials == {(0, 1), (1,), ()}


def test_an_extended_sweep_keeps_best_yaml_and_resumes(tmp_path):
    directory = tmp_path / "sweep"
    write_sweep(directory, seed=1, trial_count=2)
    for snapshot in record_snapshots(directory, lambda: write_sweep(directory, 1, trial_count=3, overwrite=False)):
        assert (snapshot / "best.yaml").exists()
        write_sweep(snapshot, seed=1, trial_count=3, overwrite=False)
        assert (snapshot / "best.yaml").read_text().startswith("# Trial 2 of 3")
        assert pyarrow.csv.read_csv(snapshot / "trials.csv").num_rows == 3
