"""An output never replaces an input, an interaction log or a file of a run."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from s3_server import BUCKET
from support import files_of

import tagc_dist
from tagc_dist import TagcError

LOG = "user,item\n" + "".join(f"u{user},i{(user + step) % 6}\n" for user in range(6) for step in range(2))


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A run in the working directory, trained on the directory `data`."""
    monkeypatch.chdir(tmp_path)
    for name in ("data/log.csv", "inputs/history.csv"):
        Path(name).parent.mkdir()
        Path(name).write_text(LOG)
    return tagc_dist.train("data", "run", preset="ease").model


def assert_rejected(write, out, message, **arguments):
    files_before = files_of(".")
    with pytest.raises(TagcError, match=message):
        write(out, **arguments)
    assert files_of(".") == files_before


def test_input_is_protected_under_every_alias(model, tmp_path):
    os.symlink("inputs", "directory-link")
    os.symlink("inputs/history.csv", "symlink.csv")
    os.link("inputs/history.csv", "hard-link.csv")
    aliases = [
        "inputs/history.csv",
        "data/../inputs/history.csv",
        "directory-link/history.csv",
        "symlink.csv",
        "hard-link.csv",
        f"file://{tmp_path}/inputs/history.csv",
    ]
    for source in [*aliases, Path("inputs"), "inputs/*.csv", "in*", "**/history.csv"]:
        for out in aliases:
            assert_rejected(model.write_recommendations, out, "the input history=", history=source)
    for source in ("inputs", "inputs/*.csv"):
        assert_rejected(model.write_recommendations, "inputs/new.csv", "the input history=", history=source)


def test_every_input_of_every_command_is_protected(tagc, model):
    options_by_command = {
        "recommend": ["users", "history", "allow", "block", "titles"],
        "similar": ["allow", "block", "titles"],
        "export": ["history"],
        "report": ["titles"],
    }
    for command, options in options_by_command.items():
        path = Path("input.html" if command == "report" else "input.parquet")
        path.write_text(LOG)
        for option in options:
            message, _ = tagc(command, "run", f"--{option}", path, "--out", path)
            assert f"the input {option}={path}" in message
        assert path.read_text() == LOG
    assert_rejected(model.write_similarities, "input.parquet", "the input items=", items="input.parquet")


def test_training_log_and_run_files_are_protected(model):
    os.link("run/metrics.json", "metrics.csv")
    for source_model in (model, tagc_dist.load("run"), tagc_dist.load("run/model")):
        assert_rejected(source_model.write_recommendations, "data/log.csv", "the training log")
        for out in ("run/model/users.parquet", "run/model/new/output.csv", "metrics.csv"):
            assert_rejected(source_model.write_similarities, out, "belongs to the run")
    assert_rejected(lambda out: tagc_dist.report("run", out), "run/model/report.html", "belongs to the run")


def test_other_models_and_sweeps_are_protected(model):
    shutil.copytree("run", "other-run")
    shutil.copytree("run/model", "copy")
    for out in ("other-run/model/items.parquet", "other-run/model/new/output.csv", "copy/users.parquet"):
        assert_rejected(model.write_recommendations, out, "inside the saved model")
    Path("sweep.json").write_text("{}")
    assert_rejected(model.write_recommendations, "trials.csv", "belongs to the sweep")


def test_log_that_no_run_names_is_protected(model):
    shutil.copytree("run/model", "copy")
    pd.read_csv("data/log.csv").assign(rank=1, score=1, model_id="a").to_parquet("impressions.parquet")
    for out in ("data/log.csv", "inputs/history.csv", "impressions.parquet"):
        assert_rejected(tagc_dist.load("copy").write_recommendations, out, "columns of an interaction log")


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (LOG.replace("user,item", "who;what").replace(",", ";"), {"user": "who", "item": "what"}),
        (LOG.removeprefix("user,item\n"), {"user": 0, "item": 1, "quoted": False}),
        (LOG.removeprefix("user,item\n").replace(",", " "), {"format": "adjacency"}),
    ],
    ids=["custom names", "positions", "adjacency"],
)
def test_log_in_the_training_layout_is_protected_but_earlier_output_is_not(tmp_path, monkeypatch, content, settings):
    monkeypatch.chdir(tmp_path)
    Path("log.csv").write_text(content)
    model = tagc_dist.train("log.csv", preset="popularity", data=settings).model
    assert_rejected(model.write_recommendations, "log.csv", "columns of an interaction log")
    assert [model.write_recommendations("output.csv", top=top) for top in (1, 2)] == [6, 12]


@pytest.mark.parametrize("out", ["output.csv", "run/output.parquet", "data/output.csv", "model/output.parquet"])
def test_earlier_output_is_replaced(model, out):
    Path(out).parent.mkdir(exist_ok=True)
    Path(out).write_text("placeholder")
    model.write_recommendations(out, top=1, titles={"i0": "title"})
    model.write_similarities(out, top=1)
    model.write_recommendations(out, top=2, history="inputs/*.csv")
    assert len(pd.read_csv(out) if out.endswith(".csv") else pd.read_parquet(out)) == 12


@pytest.mark.slow
def test_s3_objects_are_protected(s3, tmp_path):
    prefix = f"{BUCKET}/outputs"
    s3.files.pipe({f"{prefix}/{name}": LOG.encode() for name in ("log.csv", "inputs/history.csv", "earlier.csv")})
    tagc_dist.train(f"s3://{prefix}/log.csv", tmp_path / "run", preset="popularity")
    s3.files.put(f"{tmp_path}/run/", f"{prefix}/run/", recursive=True)
    model = tagc_dist.load(f"s3://{prefix}/run")
    messages_by_path = {
        f"s3a://{prefix}/inputs/history.csv": "the input history=",
        f"s3://{prefix}//log.csv": "the training log",
        f"s3://{prefix}/run/model/users.parquet": "belongs to the run",
        f"s3://{prefix}/earlier.csv": "columns of an interaction log",
    }
    for out, message in messages_by_path.items():
        with pytest.raises(TagcError, match=message):
            model.write_recommendations(out, history=f"s3://{prefix}/inputs/*.csv")
    assert [model.write_recommendations(f"s3://{prefix}/output.csv", top=top) for top in (1, 2)] == [6, 12]
    assert len(model.recommend(f"s3://{prefix}/output.csv", top=1)) == 6
