"""Models, checkpoints and sweeps written by released versions still load and resume. See released/README.md.

These tests use only the documented interface, so that they hold across any change of the internals.
"""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

import tagc_dist

FIXTURE_DIRECTORY = Path(__file__).parent / "released"
ROOT_PLACEHOLDER = "/FIXTURE_ROOT"
RELEASES = {
    "format-1": {
        "models": [
            "default-timestamps",
            "default-no-timestamps",
            "event-weights",
            "two-tower",
            "lightgcn",
            "ease",
            "popularity",
        ],
        "checkpoints": ["default-mid-epoch", "default-mid-refit", "sampled-mid-epoch", "lightgcn-mid-epoch"],
    },
}
MODELS = [(release, name) for release, names in RELEASES.items() for name in names["models"]]
CHECKPOINTS = [(release, name) for release, names in RELEASES.items() for name in names["checkpoints"]]
TOP_K = 10
ALL_ITEMS = 100
# CPUs differ in the order in which they sum fp32 values.
SCORE_TOLERANCE = 5e-5
LOSS_TOLERANCE = 1e-3


def read_json(path):
    return json.loads(Path(path).read_text())


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def copy_fixture(tmp_path, monkeypatch):
    """Copy the logs and one fixture of a release to the working directory, and return its `expected.json`."""

    def copy(release, directory):
        for name in ("logs", directory):
            shutil.copytree(FIXTURE_DIRECTORY / release / name, tmp_path / name)
        for path in [*tmp_path.rglob("run.json"), *tmp_path.rglob("sweep.json")]:
            path.write_text(path.read_text().replace(ROOT_PLACEHOLDER, str(tmp_path)))
        monkeypatch.chdir(tmp_path)
        return read_json(tmp_path / directory / "expected.json")

    return copy


def get_scores(table):
    """Map the pair of ids in each row of recommendations or similar items to its score."""
    pairs = zip(table[0].to_pylist(), table[1].to_pylist(), strict=True)
    return dict(zip(pairs, table["score"].to_pylist(), strict=True))


def assert_same_ranking(actual, stored):
    """Compare with the first TOP_K ranks of `stored`. Only items whose stored scores tie may swap ranks."""
    item_column = stored.column_names[1]
    stored_scores = get_scores(stored)
    expected = stored.filter(stored["rank"].to_numpy() <= TOP_K)
    assert len(expected) > 0
    for column in set(stored.column_names) - {item_column, "score"}:
        assert actual[column].to_pylist() == expected[column].to_pylist(), column
    expected_scores = pytest.approx(expected["score"].to_pylist(), abs=SCORE_TOLERANCE)
    assert [stored_scores.get(pair) for pair in get_scores(actual)] == expected_scores
    assert actual["score"].to_pylist() == expected_scores


def get_contributions(rows, key):
    return {row[key]: row["contribution"] for row in rows}


def assert_same_losses(actual_history, expected_history):
    assert [entry["epoch"] for entry in actual_history] == [entry["epoch"] for entry in expected_history]
    for actual, expected in zip(actual_history, expected_history, strict=True):
        assert actual["loss"] == pytest.approx(expected["loss"], rel=LOSS_TOLERANCE), actual


def assert_history_continues(history, checkpoint_history):
    """An epoch's `seconds` is a wall-clock time, which a run that started over cannot reproduce."""
    assert 0 < len(checkpoint_history) < len(history)
    for actual, stored in zip(history, checkpoint_history, strict=False):
        assert {key: actual[key] for key in stored} == stored


@pytest.mark.parametrize(("release", "name"), MODELS)
def test_a_model_returns_its_stored_recommendations_and_similar_items(copy_fixture, release, name):
    expected = copy_fixture(release, f"models/{name}")
    shutil.copytree(f"models/{name}/run/model", "deployed")
    shutil.rmtree(f"models/{name}/run")
    Path(expected["log"]).unlink()
    model = tagc_dist.load("deployed")
    assert model.id == expected["model_id"]
    for request_name, (method, keywords) in expected["requests"].items():
        actual = getattr(model, method)(**keywords, top=TOP_K)
        assert_same_ranking(actual, pq.read_table(f"models/{name}/{request_name}.parquet"))


@pytest.mark.parametrize(("release", "name"), MODELS)
def test_the_commands_serve_a_model_without_changing_it(tagc, copy_fixture, release, name):
    expected = copy_fixture(release, f"models/{name}")
    run_directory = f"models/{name}/run"
    stored_files = read_files(run_directory)

    def run_command(command, *arguments):
        status, output = tagc(command, run_directory, *arguments)
        assert status == 0
        return output

    run_command("recommend", "--out", "recommendations.parquet")
    stored = pq.read_table(f"models/{name}/recommendations.parquet")
    assert_same_ranking(pq.read_table("recommendations.parquet"), stored)

    stored = expected["explanation"]
    explanation = json.loads(run_command("explain", stored["user"], stored["item"], "--json"))
    for key in ("score", "popularity", "other"):
        assert explanation[key] == pytest.approx(stored[key], abs=SCORE_TOLERANCE)
    for key, id_column in {"history": "item", "tasks": "task"}.items():
        contributions = get_contributions(explanation[key], id_column)
        assert contributions == pytest.approx(get_contributions(stored[key], id_column), abs=SCORE_TOLERANCE)

    evaluation = json.loads(run_command("evaluate", "--data", expected["next_log"], "--repeats", "skip", "--json"))
    for key, metrics in expected["evaluation"].items():
        assert {metric: evaluation[key][metric] for metric in metrics} == pytest.approx(metrics, abs=0.005)

    if expected["has_vectors"]:
        run_command("export", "--out", "vectors.parquet")
        exported = {(row["kind"], row["id"]): row for row in pq.read_table("vectors.parquet").to_pylist()}
        for row in pq.read_table(f"models/{name}/vectors.parquet").to_pylist():
            actual = exported[row["kind"], row["id"]]
            assert actual["model_id"] == row["model_id"]
            np.testing.assert_allclose(actual["vector"], row["vector"], atol=SCORE_TOLERANCE)
    assert read_files(run_directory) == stored_files


@pytest.mark.parametrize(("release", "name"), MODELS)
def test_the_same_command_recognizes_a_finished_run(tagc, copy_fixture, release, name):
    expected = copy_fixture(release, f"models/{name}")
    stored_files = read_files(f"models/{name}/run")
    status, output = tagc("train", *expected["arguments"])
    assert status == 0
    assert "ndcg@10" in output
    assert read_files(f"models/{name}/run") == stored_files


@pytest.mark.parametrize("release", RELEASES)
def test_the_report_shows_the_stored_metrics(tagc, tmp_path, release):
    run_directories = [
        shutil.copytree(FIXTURE_DIRECTORY / release / "models" / name / "run", tmp_path / name)
        for name in RELEASES[release]["models"]
    ]
    assert tagc("report", *run_directories, "--out", tmp_path / "report.html")[0] == 0
    table_rows = (tmp_path / "report.html").read_text().split("<tr")
    for directory in run_directories:
        ndcg = read_json(directory / "metrics.json")["test"]["ndcg@10"]
        numbers = re.findall(r">(0\.\d{2,})", "".join(row for row in table_rows if f">{directory.name}<" in row))
        assert any(number == f"{ndcg:.{len(number) - 2}f}" for number in numbers), directory.name


@pytest.mark.parametrize(("release", "name"), MODELS)
def test_a_warm_start_keeps_the_events_and_weights_of_a_model(copy_fixture, release, name):
    expected = copy_fixture(release, f"models/{name}")
    Path(expected["log"]).unlink()
    parent = tagc_dist.load(f"models/{name}/run")
    # With these learning rates, only weights that were loaded from `parent` give its item similarities.
    frozen = {f"train.{prefix}learning_rate": 1e-9 for prefix in ("", "decoder_", "dense_")}
    run = tagc_dist.train(expected["next_log"], out="next", start_from=f"models/{name}/run", seed=7, **frozen)
    assert read_json("next/model/model.json")["parent"] == parent.id != run.model.id

    model = tagc_dist.load("next")
    parent_pairs = get_scores(parent.recommend(top=ALL_ITEMS, again=True)).keys()
    pairs = get_scores(model.recommend(top=ALL_ITEMS, again=True)).keys()
    assert {user for user, _ in parent_pairs} < {user for user, _ in pairs}
    assert {item for _, item in parent_pairs} < {item for _, item in pairs}
    masked_pairs = parent_pairs - get_scores(parent.recommend(top=ALL_ITEMS)).keys()
    assert len(masked_pairs) > 400
    assert masked_pairs.isdisjoint(get_scores(model.recommend(top=ALL_ITEMS)))

    if expected["has_vectors"]:
        assert run.metrics["training"]["warm"]
        parent_scores = get_scores(parent.similar(top=ALL_ITEMS))
        scores = get_scores(model.similar(top=ALL_ITEMS))
        correlation = np.corrcoef([(score, scores[pair]) for pair, score in parent_scores.items()], rowvar=False)
        assert correlation[0, 1] > 0.9  # Random weights give under 0.5.


@pytest.mark.parametrize(("release", "name"), CHECKPOINTS)
def test_a_checkpoint_resumes_with_the_losses_of_the_uninterrupted_run(tagc, copy_fixture, release, name):
    expected = copy_fixture(release, f"checkpoints/{name}")
    run_directory = Path("checkpoints", name, "run")
    checkpoint_history = read_json(run_directory / "history.json")
    (run_directory / "history.json").unlink()  # The checkpoint is then the only source of those entries.
    # This file matches the pattern in --data, but is not among the files in run.json.
    shutil.copy(expected["next_log"], expected["log"] + "-later" + Path(expected["log"]).suffix)

    assert tagc("train", *expected["arguments"])[0] == 0

    history = read_json(run_directory / "history.json")
    metrics = read_json(run_directory / "metrics.json")
    assert_history_continues(history, checkpoint_history)
    assert metrics["training"]["restarts"] == 1
    for key in ("users", "items", "train", "valid", "test", "split"):
        assert metrics["data"][key] == expected["metrics"]["data"][key]

    # An epoch's mean loss matches only if the run continued at the right step, with the stored optimizer state.
    epoch_count = expected["metrics"]["training"]["epochs"]
    assert metrics["training"]["epochs"] == epoch_count
    assert_same_losses(history[:epoch_count], expected["history"][:epoch_count])

    # The length of the refit is the best epoch, which depends on how validation calibrates the score.
    assert len(history) == epoch_count + metrics["training"]["best_epoch"]
    common_length = min(len(history), len(expected["history"]))
    assert_same_losses(history[epoch_count:common_length], expected["history"][epoch_count:common_length])
    if len(history) == len(expected["history"]):
        assert metrics["training"]["sampled_edges"] == expected["metrics"]["training"]["sampled_edges"]

    baseline_ndcg = min(expected["metrics"]["test"]["ndcg@20"], metrics["popularity"]["test"]["ndcg@20"])
    assert metrics["test"]["ndcg@20"] > 0.95 * baseline_ndcg
    assert not tagc_dist.load(run_directory).recommend()["popular"][0].as_py()
    assert not (run_directory / "checkpoints").exists()


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_sweep_keeps_its_finished_trials_and_resumes_the_others(cluster, copy_fixture, tmp_path, release):
    expected = copy_fixture(release, "sweep")
    output_directory = tmp_path / "sweep" / "output"
    with open(output_directory / "trials.csv") as file:
        stored_trials = list(csv.DictReader(file))
    assert [trial["status"] for trial in stored_trials] == ["finished", "finished", "running"]
    finished_files = read_files(output_directory / "trials/0000") | read_files(output_directory / "trials/0001")
    history_file = output_directory / "trials/0002/history.json"
    checkpoint_history = read_json(history_file)
    history_file.unlink()

    # The driver has another working directory. With tune.parallel=2, each remaining trial has one thread.
    arguments = [tmp_path / value if Path(value).exists() else value for value in expected["arguments"]]
    driver = cluster.start("jobs/tune.py", *arguments, "tune.parallel=2", log=tmp_path / "driver.log")
    assert driver.wait(300) == 0, (tmp_path / "driver.log").read_text()

    with open(output_directory / "trials.csv") as file:
        trials = list(csv.DictReader(file))
    assert [trial["status"] for trial in trials] == ["finished"] * 4
    for actual, stored in zip(trials[:2], stored_trials, strict=False):
        assert {column: actual[column] for column in stored} == stored
    assert all(path.read_bytes() == content for path, content in finished_files.items())
    assert trials[2]["train.learning_rate"] == stored_trials[2]["train.learning_rate"]
    assert_history_continues(read_json(history_file), checkpoint_history)
    assert_same_losses(read_json(history_file), expected["history"])

    best_trial = max(trials, key=lambda trial: float(trial["valid ndcg@20"]))
    best_settings = yaml.safe_load((output_directory / "best.yaml").read_text())
    assert best_settings.get("train.learning_rate", 0.03) == float(best_trial["train.learning_rate"])
