import json
import re
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
import torch
from support import QUICK_ARGUMENTS, files_of

from tagc_dist.evaluation.metrics import METRICS


def test_train_recommend_and_evaluate(tagc, parts, tmp_path):
    run = tmp_path / "run"
    status, printed = tagc("train", "--data", parts, "--out", run, *QUICK_ARGUMENTS)
    metrics = json.loads((run / "metrics.json").read_text())
    assert status == 0
    assert set(metrics["valid"]) == set(metrics["test"]) == set(METRICS)
    assert re.search(f"popularity .*{metrics['popularity']['test']['ndcg@10']:.4f}", printed)
    assert [metrics["training"][key] for key in ("workers", "sampled_edges", "negatives_per_user")] == [1, 0, 31]
    assert tagc("train", "--data", parts, "--out", run, *QUICK_ARGUMENTS) == (0, printed)

    (tmp_path / "history.csv").write_text("user,item\nnew,jazz-0\nnew,jazz-8\nrock-fan-1,rock-1\n")
    lists = tmp_path / "lists.parquet"
    assert tagc("recommend", run, "--top", 3, "--out", lists, "--history", tmp_path / "history.csv")[0] == 0
    assert pq.read_table(lists)["user"].to_pylist() == ["new"] * 3 + ["rock-fan-1"] * 3

    figures = json.loads(tagc("evaluate", run, "--data", parts / "test.parquet", "--json")[1])
    assert f"{figures['metrics']['ndcg@10']:.4f}" in tagc("evaluate", run, "--data", parts / "test.parquet")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "missing.csv", "--overwrite"], "No such file or folder: missing.csv"),
        (["--data", "empty.csv", "--overwrite"], "empty.csv is empty"),
        (["--data", "cut.parquet", "--overwrite"], "Cannot read cut.parquet as Parquet"),
        (["data.user=who", "--overwrite"], "no column 'who'"),
        (["train.epoch=2", "--overwrite"], "no setting 'train.epoch'"),
        (["train.batch_size=-1", "--overwrite"], "Bad value -1 for train.batch_size"),
        (["--preset", "best", "--overwrite"], "no preset 'best'"),
        (["--config", "missing.yaml", "--overwrite"], "Cannot read missing.yaml"),
        pytest.param(
            ["device=cuda", "--overwrite"],
            "finds no GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
        (["seed=1"], "holds a run with seed=0, not 1"),
        (["--data", "other.csv"], "holds a run on other data"),
    ],
)
def test_bad_input_gives_one_message_and_leaves_the_earlier_run(
    tagc, run, parts, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    for name, text in {"empty.csv": "user,item\n", "other.csv": "user,item\n1,2\n", "cut.parquet": "PAR1"}.items():
        (tmp_path / name).write_text(text)
    before = files_of(run.path)
    error, _ = tagc("train", "--data", parts, "--out", run.path, *QUICK_ARGUMENTS, *arguments)
    assert message in error
    assert "\n" not in error
    assert files_of(run.path) == before


def test_recommend_explains_a_missing_run_and_an_unknown_format(tagc, run, tmp_path):
    assert "No such folder" in tagc("recommend", tmp_path / "nowhere", "--out", tmp_path / "lists.csv")[0]
    assert ".parquet or .csv" in tagc("recommend", run.path, "--out", tmp_path / "lists.xlsx")[0]
    assert not list(tmp_path.iterdir())


def test_an_error_is_one_line_and_a_failing_status(tmp_path):
    command = [sys.executable, "-m", "tagc_dist", "train", "--data", "log.csv", "--out", "run", "sed=1"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "Error: There is no setting 'sed'. Did you mean 'seed'?\n")


def test_the_demo_prints_figures_and_lists_of_the_users_own_genre(tagc):
    status, printed = tagc("demo")
    assert status == 0
    assert "popularity" in printed
    assert re.search(r"jazz-fan-0\n.*\n  is offered  (jazz-\d+(, )?){6}", printed)


def test_the_doctor_names_what_is_wrong_and_leaves_nothing(tagc, parts, tmp_path, monkeypatch):
    monkeypatch.setattr("tagc_dist.launch.doctor.running_cluster", lambda: None)  # other tests have one
    status, printed = tagc("doctor", "--data", parts, "--out", tmp_path / "new" / "run")
    assert (status, "PROBLEM" in printed) == (0, False)
    assert f"torch {torch.__version__.partition('+')[0]}" in printed
    assert not list(tmp_path.iterdir())
    status, printed = tagc("doctor", "--data", tmp_path / "gone.csv")
    assert status == 1
    assert re.search("PROBLEM +data +No such file", printed)


def test_the_help_needs_no_large_library():
    script = "import sys, tagc_dist.cli; print({'torch', 'numpy', 'pyarrow', 'pydantic', 'fsspec'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_local_training_and_loading_import_neither_ray_nor_s3fs_nor_dgl(log_file, tmp_path):
    script = (
        "import sys, tagc_dist; tagc_dist.train(sys.argv[1], out='run', train={'epochs': 1});"
        "tagc_dist.load('run').recommend(); print({'ray', 's3fs', 'dgl'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, log_file], cwd=tmp_path, text=True) == "set()\n"
