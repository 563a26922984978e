"""A closed pipe or a full disk on the standard streams, and damaged JSON files in `--out`."""

import contextlib
import copy
import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, QUICK_ARGUMENTS, Crash, crash, same_weights

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.cli import printing
from tagc_dist.config import load_settings
from tagc_dist.evaluation.comparison import figures_of
from tagc_dist.launch.sweep.folder import SweepFolder
from tagc_dist.reporting import charts

REASONS = {"closed pipe": "Broken pipe", "full disk": "No space left on device"}
DAMAGED_CONTENTS = ["", "{}", "[]", "null", "7", '"text"', "[{}]", '{"training": 1}', "[[" * 50_000]
DELETE = object()


def open_broken_stream(fault):
    if fault == "full disk":
        return open("/dev/full", "w")
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    return open(write_descriptor, "w")


@pytest.mark.parametrize("fault", REASONS)
def test_training_saves_its_model_without_standard_streams(tagc, run, parts, tmp_path, fault):
    with (
        open_broken_stream(fault) as stdout,
        open_broken_stream(fault) as stderr,
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        status, _ = tagc("train", "--data", parts, "--out", tmp_path, *QUICK_ARGUMENTS)
    assert status == (0 if fault == "closed pipe" else f"Error: Cannot write to standard output: {REASONS[fault]}.")
    assert same_weights(tagc_dist.load(tmp_path), run.model)


@pytest.mark.parametrize("fault", REASONS)
@pytest.mark.parametrize("is_terminal", ["0", "1"])
def test_the_api_trains_without_standard_error(log, monkeypatch, fault, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", is_terminal)  # rich then draws its progress bar
    with open_broken_stream(fault) as stderr, contextlib.redirect_stderr(stderr):
        run = tagc_dist.train(log[:500], **QUICK | {"train.epochs": 1})
    assert run.metrics["training"]["epochs"] == 1


@pytest.mark.parametrize("fault", REASONS)
@pytest.mark.parametrize(
    "command",
    ["--version", "recommend {run}", "similar {run}", "inspect {data} --json", "export {run} --out {out}/a.parquet"],
)
def test_a_command_gives_one_message_if_it_cannot_print(tagc, run, parts, tmp_path, fault, command):
    with open_broken_stream(fault) as stdout, contextlib.redirect_stdout(stdout):
        status, _ = tagc(*command.format(run=run.path, data=parts, out=tmp_path).split())
    assert status == f"Error: Cannot write to standard output: {REASONS[fault]}."


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [("--help >/dev/full", "No space left on device"), ("--version >&-", "Bad file descriptor")],
)
def test_the_interpreter_adds_no_message_at_exit(arguments, reason):
    result = subprocess.run(f"'{sys.executable}' -m tagc_dist {arguments}", shell=True, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, f"Error: Cannot write to standard output: {reason}.\n")


@pytest.mark.parametrize("name", ["metrics.json", "history.json", "run.json"])
def test_a_damaged_file_of_a_run_gives_one_message(tagc, run, parts, tmp_path, name):
    directory = shutil.copytree(run.path, tmp_path / "run")
    for content in DAMAGED_CONTENTS:
        (directory / name).write_text(content)
        for command in (
            ["train", "--data", parts, "--out", directory, *QUICK_ARGUMENTS],
            ["report", directory, "--out", tmp_path / "report.html"],
        ):
            error, _ = tagc(*command)
            assert error.startswith(f"Error: {directory / name} is damaged: ")
            assert "--overwrite" in error
            assert "\n" not in error


def list_key_paths(document):
    keys = document if isinstance(document, dict) else range(len(document)) if isinstance(document, list) else ()
    return [(key, *path) for key in keys for path in [(), *list_key_paths(document[key])]]


def replace_value(document, key_path, value):
    document = copy.deepcopy(document)
    parent = document
    for key in key_path[:-1]:
        parent = parent[key]
    if value is DELETE:
        del parent[key_path[-1]]
    else:
        parent[key_path[-1]] = value
    return document


def test_any_changed_key_is_reported_or_harmless(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "curves", lambda *_, **__: "")  # drawing takes a second for each report
    monkeypatch.setattr(charts, "bars", lambda *_, **__: "")
    directory = shutil.copytree(shop.path, tmp_path / "run")
    documents = {path: json.loads(path.read_text()) for path in sorted(directory.glob("*.json"))}

    @given(st.data())
    def check(data):
        path = data.draw(st.sampled_from(list(documents)))
        key_path = data.draw(st.sampled_from(list_key_paths(documents[path])))
        value = data.draw(st.sampled_from([DELETE, None, "text", [], {}, [1], {"key": 1}, 1.5]))
        path.write_text(json.dumps(replace_value(documents[path], key_path, value)))
        message = f"{path} is damaged"
        try:
            tagc_dist.report(directory, tmp_path / "report.html")
            metrics = json.loads((directory / "metrics.json").read_text())
            printing.print_run(metrics, None)
            figures_of(metrics)
        except TagcError as error:
            message = str(error)
        finally:
            path.write_text(json.dumps(documents[path]))
        assert message.startswith(f"{path} is damaged")

    check()


def test_additional_keys_in_the_metrics_are_kept(run, parts, tmp_path):
    directory = shutil.copytree(run.path, tmp_path / "run")
    metrics = run.metrics | {"notes": ["new"], "training": run.metrics["training"] | {"new": None}}
    (directory / "metrics.json").write_text(json.dumps(metrics))
    assert tagc_dist.train(parts, out=directory, **QUICK).metrics == metrics


def test_a_damaged_record_of_an_unfinished_run_gives_one_message(parts, tmp_path, at_step):
    at_step(2, crash)
    with pytest.raises(Crash):
        tagc_dist.train(parts, out=tmp_path, **QUICK)
    record = json.loads((tmp_path / "run.json").read_text())
    for key_path, value in [
        (["sized_settings"], {}),
        (["sized_settings", "train.batch_size"], DELETE),
        (["settings", "seed"], "text"),
        (["source"], []),
        (["source", "files"], DELETE),
        (["source", "files", "train"], [1]),
    ]:
        (tmp_path / "run.json").write_text(json.dumps(replace_value(record, key_path, value)))
        with pytest.raises(TagcError, match=rf"run\.json is damaged: .*{key_path[0]}"):
            tagc_dist.train(parts, out=tmp_path, **QUICK)


@pytest.mark.parametrize("name", ["sweep.json", "trials.json"])
def test_a_damaged_file_of_a_sweep_gives_one_message(log, tmp_path, name):
    SweepFolder(tmp_path, load_settings(), overwrite=False).begin("fingerprint")
    for content in DAMAGED_CONTENTS:
        (tmp_path / name).write_text(content)
        with pytest.raises(TagcError, match=f"{name} is damaged: .*--overwrite"):
            tagc_dist.tune(log, tmp_path)


def test_a_damaged_study_record_gives_one_message(tmp_path):
    (tmp_path / "studies").mkdir()
    for content in [*DAMAGED_CONTENTS, '{"figures": [], "summary": [], "points": {}}']:
        (tmp_path / "studies/shop.json").write_text(content)
        with pytest.raises(TagcError, match=r"shop\.json is damaged"):
            tagc_dist.report(tmp_path, tmp_path / "report.html")
