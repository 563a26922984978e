"""Crashes, signals, damage, full disks and rivals, in one process."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from s3_server import until
from support import ENDLESS, QUICK, Crash, crash, files_of, pairs_of, same_weights

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.training import checkpoint, loop


def crashed(at_step, step, data, out, **settings):
    at_step(step, crash)
    with pytest.raises(Crash):
        tagc_dist.train(data, out=out, **(QUICK | settings))
    return at_step(0, None)


def states(out):
    return sorted(out.glob("checkpoints/fit-state-*"))


@pytest.mark.parametrize("fanout", ["exact", [4, 3]])
@pytest.mark.parametrize("steps_before_the_end", [3, 45], ids=["in the refit", "in the first fit"])
def test_a_crashed_run_resumes_at_its_step_to_the_same_model(log, tmp_path, at_step, fanout, steps_before_the_end):
    settings = {**QUICK, "graph.fanout": fanout}
    taken = at_step(0, None)
    whole, steps = tagc_dist.train(log, **settings), len(taken)
    taken = crashed(at_step, steps - steps_before_the_end, log, tmp_path, **settings)
    with pytest.raises(TagcError, match="holds no model"):
        tagc_dist.load(tmp_path)
    assert json.loads((tmp_path / "history.json").read_text())[0]["epoch"] == 1

    resumed = tagc_dist.train(log, out=tmp_path, **settings)
    assert len(taken) == steps_before_the_end + 1
    assert same_weights(tagc_dist.load(tmp_path), whole.model)
    assert resumed.metrics["test"] == whole.metrics["test"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["history.json", "metrics.json", "model", "run.json"]


@pytest.mark.parametrize(("number", "ending"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_checkpoints_first(run, parts, tmp_path, at_step, monkeypatch, number, ending):
    monkeypatch.setattr(checkpoint, "LEAST_SECONDS_BETWEEN", 1e9)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's is ignored
    at_step(14, lambda _: os.kill(os.getpid(), number))
    with pytest.raises(ending):
        tagc_dist.train(parts, out=tmp_path, **QUICK)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    taken = at_step(0, None)
    assert same_weights(tagc_dist.train(parts, out=tmp_path, **QUICK).model, run.model)
    assert taken[0] == 14
    curves = [
        json.loads(files_of(one)[tmp_path.joinpath("history.json").relative_to(tmp_path)])
        for one in (tmp_path, run.path)
    ]
    assert curves[0][1]["loss"] == pytest.approx(curves[1][1]["loss"], rel=1e-5)


@pytest.mark.parametrize(
    "harm",
    [
        lambda old: old[: len(old) // 2],
        lambda old: b"",
        lambda old: old[:-9000] + bytes([old[-9000] ^ 1]) + old[-8999:],
    ],
    ids=["cut short", "empty", "one bit"],
)
@pytest.mark.parametrize(("damaged", "first_step"), [(1, 13), (2, 0)])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(run, parts, tmp_path, at_step, harm, damaged, first_step):
    taken = crashed(at_step, 15, parts, tmp_path)
    assert len(states(tmp_path)) == 2
    for file in states(tmp_path)[-damaged:]:
        file.write_bytes(harm(file.read_bytes()))
    assert same_weights(tagc_dist.train(parts, out=tmp_path, **QUICK).model, run.model)
    assert taken[0] == first_step


def test_a_newer_checkpoint_is_refused_and_kept(parts, tmp_path, at_step, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(checkpoint, "FORMAT_VERSION", 2)
        crashed(at_step, 5, parts, tmp_path)
    before = files_of(tmp_path)
    with pytest.raises(TagcError, match="newer tagc-dist"):
        tagc_dist.train(parts, out=tmp_path, **QUICK)
    assert files_of(tmp_path) == before


def test_a_non_finite_loss_stops_training_and_keeps_the_last_good_checkpoint(parts, tmp_path, at_step):
    at_step(25, lambda learner: learner.tables["item"].values.fill_(torch.nan))
    with pytest.raises(TagcError, match=r"epoch 3, because .* no longer finite.* kept at .*fit-state"):
        tagc_dist.train(parts, out=tmp_path, **QUICK)
    kept = safetensors.torch.load_file(states(tmp_path)[-1])
    assert all(value.isfinite().all() for value in kept.values())
    assert json.loads(kept["record"].numpy().tobytes())["state"]["steps"] == 24
    assert not (tmp_path / "metrics.json").exists()


@pytest.mark.parametrize("step", [15, 40], ids=["a checkpoint", "the model"])
def test_a_disk_that_takes_no_more_gives_a_clear_error_and_spoils_nothing(
    run, parts, tmp_path, at_step, monkeypatch, step
):
    """The system refuses to grow a file, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(_):
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
        if step == 40:
            full.setattr(checkpoint.Checkpoints, "save", lambda *_: None)

    at_step(step, fill)
    try:
        with (
            monkeypatch.context() as full,
            pytest.raises(TagcError, match=r"Cannot write .*safetensors: File too large"),
        ):
            tagc_dist.train(parts, out=tmp_path, **QUICK)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.rglob(".*"))
    taken = at_step(0, None)
    assert same_weights(tagc_dist.train(parts, out=tmp_path, **QUICK).model, run.model)
    assert taken[0] == step - 1


@pytest.mark.parametrize(("steps", "epochs"), [(1, 1), (15, 2), (50, 4)], ids=["at once", "midway", "in the refit"])
def test_max_time_ends_a_run_with_its_best_model_so_far(log, tmp_path, at_step, monkeypatch, steps, epochs):
    taken = at_step(0, None)
    monkeypatch.setattr(loop.Loop, "_seconds", lambda _: 3600.0 * (len(taken) >= steps))
    found = tagc_dist.train(log, out=tmp_path, **QUICK, train={"max_time": "1h"})
    training = found.metrics["training"]
    assert (len(taken), training["epochs"], training["out_of_time"], training["refit"]) == (steps, epochs, True, False)
    assert found.model.trained.nnz == found.model.scorer.item_degrees.sum() == found.metrics["data"]["train"]
    assert found.metrics["measured_on"]["test"] == "the saved model"
    curve = [entry["ndcg@20"] for entry in json.loads((tmp_path / "history.json").read_text()) if not entry["refit"]]
    assert training["best_epoch"] == curve.index(max(curve)) + 1


def test_a_resumed_run_goes_on_with_the_files_that_it_began_with(log, tmp_path, at_step):
    (shards := tmp_path / "log").mkdir()
    pq.write_table(log, shards / "a.parquet")
    crashed(at_step, 15, shards, tmp_path / "run")
    (shards / "b.csv").write_text("user,item\nlate,jazz-0\n")
    assert tagc_dist.train(shards, out=tmp_path / "run", **QUICK).model.trained.nnz == len(pairs_of(log))
    with pytest.raises(TagcError, match="on other data"):
        tagc_dist.train(shards, out=tmp_path / "run", **QUICK)


def test_a_file_that_was_replaced_under_its_name_size_and_time_is_noticed(tmp_path, at_step):
    file, rows = tmp_path / "log.csv", "".join(f"{row % 90},{row % 37}\n" for row in range(900))
    file.write_text(f"user,item\n{rows}1,a\n")
    crashed(at_step, 3, file, tmp_path / "run")
    shutil.copy2(file, tmp_path / "old")
    file.write_text(f"user,item\n{rows}2,a\n")
    shutil.copystat(tmp_path / "old", file)
    with pytest.raises(TagcError, match="on other data"):
        tagc_dist.train(file, out=tmp_path / "run", **QUICK)


def test_a_second_job_is_refused_and_a_killed_one_does_not_block_its_resume(parts, tmp_path, tagc):
    arguments = ["train", "--data", parts, "--out", tmp_path, *ENDLESS]
    first = subprocess.Popen([sys.executable, "-m", "tagc_dist", *arguments])
    try:
        until((tmp_path / "run.json").exists)
        for more in ([], ["--overwrite"]):
            assert "Another job is running" in tagc(*arguments, *more)[0]
    finally:
        first.kill()
        first.wait()
    (tmp_path / "checkpoints" / ".fit-state.left.partial").mkdir(parents=True)
    assert tagc(*arguments, "train.max_time=0.01")[0] == 0
    assert not list(tmp_path.rglob(".*"))
