"""The commands, options, settings, columns and keys that the docs of version 0.1.0 show keep working.

Every name is a literal here, so that editing the docs cannot remove one. Additions pass. The tests use only the
documented interface, and assert no prose.
"""

import csv
import gzip
import inspect
import json
import math
import re
import runpy
import shlex
import shutil
import sys
import threading
import urllib.request
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import yaml
from prometheus_client.parser import text_string_to_metric_families

import tagc_dist

REPOSITORY = Path(__file__).parent.parent
LOG_DIRECTORY = Path(__file__).parent / "released" / "format-1" / "logs"
USER = "12348"  # This customer has no returns.
ITEM = "85000A"

COMMAND_OPTIONS = {
    "demo": "",
    "inspect": "--json --config",
    "train": "--data --out --config --preset --from --overwrite",
    "recommend": "--out --top --user --users --history --allow --block --active-within --again --titles",
    "similar": "--out --top --allow --block --active-within --titles",
    "explain": "--history --titles --json",
    "export": "--out --only --history",
    "evaluate": "--data --history --repeats --json",
    "report": "--out --titles",
    "doctor": "--data --out",
    "tune": "--data --out --config",
    "study": "--config --data --out --seeds --only",
}
PYTHON_ARGUMENTS = {
    "train": "data out preset config start_from overwrite progress",
    "inspect": "data preset config",
    "tune": "data out preset config overwrite",
    "study": "config out data_folder seeds only overwrite",
    "report": "runs out titles",
    "load": "run",
}
PRESET_FORMS = {
    "tagc": "adapted",
    "fast": "adapted",
    "tagc-paper": "paper",
    "two-tower": "two-tower",
    "bpr-mf": "bpr",
    "lightgcn": "bpr",
    "sgl": "sgl",
    "simgcl": "simgcl",
    "xsimgcl": "xsimgcl",
    "ncl": "ncl",
    "ease": "ease",
    "popularity": "popularity",
}
FIXED_DEFAULTS = {
    "seed": 0,
    "device": "auto",
    "cluster.wait": 15 * 60,
    "data.missing_values": [],
    "data.where": [],
    "data.min_interactions": 1,
    "data.valid_share": 0.1,
    "data.test_share": 0.1,
    "data.new_user_share": 0,
    "data.sparsity": 0,
    "model.form": "adapted",
    "model.spectral_start": 0,
    "model.prototypes": 256,
    "model.user_table": False,
    "views.task_share": 0.5,
    "views.noise": 0.1,
    "augment.subsample": 0,
    "augment.noise": 0,
    "augment.mask": 0,
    "augment.shuffle": 0,
    "ease.max_items": 30_000,
    "loss.ranking": 1,
    "loss.reconstruction": 1,
    "loss.contrastive": 0.2,
    "loss.task": 0.05,
    "loss.kl": 0.02,
    "loss.supervised": 1,
    "loss.supervised_form": "cross-entropy",
    "loss.l2": 0.0001,
    "loss.prototype": 0,
    "loss.contrastive_temperature": 0.2,
    "loss.popularity_power": 0.75,
    "train.epochs": 100,
    "train.optimiser": "rowwise",
    "train.learning_rate": 0.03,
    "train.averaging": 0.25,
    "train.precision": "auto",
    "tune.trials": 20,
}
# The documented default of these is "none", "detected", "sized" or "by validation". run.json records it as null.
UNSET_DEFAULTS = """
    workers monitor.port monitor.host monitor.run monitor.targets
    data.url data.sha256 data.files data.sheet data.format data.encoding data.separator data.quoted data.header
    data.decimal data.date_order data.user data.item data.rating data.quantity data.time data.event data.weights
    data.masked data.min_rating data.positive_rating data.since data.before data.max_interactions data.split
    data.valid_from data.test_from
    model.dim model.latent_dim model.latent_noise model.tasks model.ridge model.half_life model.recency
    graph.layers graph.fanout views.keep views.slope ease.penalty
    loss.ranking_temperature loss.ranking_items loss.reconstruction_items
    train.warm_epochs train.patience train.validate_every train.validation_users train.batch_size
    train.decoder_learning_rate train.dense_learning_rate train.refit train.measured_users train.memory_gib
    train.max_time tune.space tune.parallel tune.grace_epochs
"""
# The documented formulas, for about 160 users, 48 items and 700 training interactions.
SIZED_DEFAULTS = {
    "model.dim": 128,
    "model.latent_dim": 16,
    "model.latent_noise": 2,
    "model.tasks": 8,
    "model.ridge": True,
    "graph.fanout": "exact",
    "views.keep": 0.6,
    "views.slope": 0.5,
    "loss.ranking_items": 4096,
    "loss.reconstruction_items": 16_384,
    "train.patience": 8,
    "train.validate_every": 1,
    "train.validation_users": 16_000,
    "train.batch_size": 32,
    "train.refit": True,
}
RANKING_METRICS = "precision@5 precision@10 precision@20 recall@5 recall@10 recall@20 ndcg@5 ndcg@10 ndcg@20"
PRINTED_METRICS = ["precision@10", "recall@10", "ndcg@10", "recall@20", "ndcg@20"]
# A path in metrics.json, with `0` for the first element of a list, and the keys at that path.
METRICS_KEYS = {
    "valid": RANKING_METRICS,
    "test": RANKING_METRICS,
    "popularity/valid": RANKING_METRICS,
    "popularity/test": RANKING_METRICS,
    "measured_on": "valid test",
    "cold_start": "valid test",
    "cold_start/test": "users unseen_users unseen_items coverage@5 coverage@10 coverage@20",
    "cold_start/test/by_history/0": f"history users {RANKING_METRICS}",
    "cold_start/test/by_popularity/0": "item_users items held_out recall@5 recall@10 recall@20",
    "confusion/valid": "@5 @10 @20",
    "confusion/test/@10": "true_positive false_positive false_negative true_negative",
    "repeats": f"users {RANKING_METRICS}",
    "repeats/popularity": RANKING_METRICS,
    "repeats/buy_again": RANKING_METRICS,
    "new_users/0": f"history users popularity {RANKING_METRICS}",
    "tasks": "count in_effective_use certainty",
    "data": "users items train valid test new_users split skipped",
    "training": "workers device precision epochs best_epoch refit warm out_of_time restarts sampled_edges "
    "negatives_per_user seconds interactions_per_second",
}
RECOMMENDATION_COLUMNS = ["user", "item", "rank", "score", "popular", "model_id"]
SIMILAR_COLUMNS = ["item", "similar", "rank", "score", "model_id"]
VECTOR_COLUMNS = ["kind", "id", "vector", "model_id"]
COLUMN_ALIASES = {
    "user": "user user_id customer customer_id reviewer_id visitor_id client_id member_id account_id username",
    "item": "item item_id product product_id movie_id stock_code asin business_id sku isbn article_id track_id",
    "rating": "rating stars overall",
    "quantity": "quantity qty",
    "time": "timestamp datetime event_time unix_review_time ts date invoice_date order_date time created_at",
    "event": "event event_type action behavior kind type",
}
# Each metric's labels, in addition to `run` and `rank`.
PROMETHEUS_LABELS = {
    "tagc_loss": {"term"},
    "tagc_validation_score": {"metric"},
    "tagc_validation_best_score": {"metric"},
    "tagc_epoch": set(),
    "tagc_steps_total": set(),
    "tagc_interactions_total": set(),
    "tagc_phase_seconds_total": {"phase"},
    "tagc_memory_bytes": {"kind"},
    "tagc_restarts_total": set(),
    "tagc_checkpoint_age_seconds": set(),
    "tagc_checkpoint_failures_total": set(),
    "tagc_last_success_timestamp_seconds": set(),
}
ALERTS = {"TagcStalled", "TagcLossNotFinite", "TagcCheckpointStale", "TagcNoRecentSuccess"}

SMALL_LOG = """\
user,item,rating,quantity,event,price,invoice,date
a,w,5,1,purchase,2,100,2024-01-01
a,x,4,1,view,3,101,2024-01-02
a,y,3,1,cart,0,C102,2024-01-03
a,z,2,1,view,4,103,2024-01-04
b,w,5,1,purchase,2,104,2024-01-05
b,x,4,1,purchase,3,105,2024-01-06
b,y,4,-1,purchase,3,106,2024-01-07
c,w,1,1,view,2,107,2024-01-08
guest,x,5,1,purchase,3,108,2024-01-09
"""
STUDY_FILE = """\
about: Does InfoNCE help on thin data?
data:
  shop: absent.csv
  films: {path: ratings.parquet, data.min_rating: 4}
seeds: 5
figures: [recall@10, valid ndcg@20, ndcg@10 from 1]
settings: {train.refit: false}
variants:
  default:
  no InfoNCE: {loss.contrastive: 0}
  LightGCN: {preset: lightgcn}
grid:
  data.sparsity: [0, 0.5]
"""


def read_json(path):
    return json.loads(Path(path).read_text())


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def read_purchases(path):
    """Return the rows of an order log that have a customer and are not returns."""
    return [row for row in read_rows(path) if row["CustomerID"] and int(row["Quantity"]) > 0]


def read_histories(path):
    histories = defaultdict(set)
    for row in read_purchases(path):
        histories[row["CustomerID"]].add(row["StockCode"])
    return histories


def group_items(table):
    """Map each value in the first column of `table` to its values in the second, in order."""
    groups = defaultdict(list)
    for key, item in zip(table[0].to_pylist(), table[1].to_pylist(), strict=True):
        groups[key].append(item)
    return groups


def select_keys(mapping, keys):
    return {key: mapping[key] for key in keys}


def assert_has_columns(table, columns):
    assert table.column_names[: len(columns)] == columns


def assert_prints_metrics(output, label, metrics):
    """A row that starts with `label` shows PRINTED_METRICS, rounded to the number of digits that it prints."""
    assert re.search(" +".join(PRINTED_METRICS), output)
    rows = [re.findall(r"\d\.\d+", line) for line in output.splitlines() if line.strip().startswith(label)]
    assert any(
        row == [f"{metrics[name]:.{len(cell) - 2}f}" for name, cell in zip(PRINTED_METRICS, row, strict=True)]
        for row in rows
        if len(row) == len(PRINTED_METRICS)
    ), output


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    """A run on orders.csv with the defaults, except for two settings. Tests must not change it."""
    settings = {"train": {"epochs": 3}, "data.new_user_share": 0.1}
    return tagc_dist.train(LOG_DIRECTORY / "orders.csv", out=tmp_path_factory.mktemp("runs") / "first", **settings)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(LOG_DIRECTORY, tmp_path, dirs_exist_ok=True)
    (tmp_path / "small.csv").write_text(SMALL_LOG)
    (tmp_path / "history.csv").write_text("user,item\n1,85000A\n1,85004A\n")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_command(tagc):
    """Run a command line, assert that it exits with 0, and return its standard output."""

    def run(command_line):
        status, output = tagc(*shlex.split(command_line))
        assert status == 0, command_line
        return output

    return run


@pytest.fixture
def recommend(run_command, trained_run):
    def run(options):
        run_command(f"recommend {trained_run.path} --out result.parquet {options}")
        return pq.read_table("result.parquet")

    return run


# Commands and options


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_the_help_lists_each_command_and_option(run_command, command):
    assert re.search(rf"(?m)^\W*{command}\s", run_command("--help"))
    assert set(COMMAND_OPTIONS[command].split()) <= set(re.findall(r"--[a-z-]+", run_command(f"{command} --help")))


@pytest.mark.parametrize(
    ("script", "options"),
    [("train.py", "--preset ease --from absent-run --overwrite"), ("tune.py", "--preset ease absent-run=1")],
)
def test_the_ray_job_scripts_parse_their_options(tagc, monkeypatch, script, options):
    """The error about `absent-run` comes after the options are parsed, and before Ray starts."""
    Path("config.yaml").write_text("seed: 1\n")
    arguments = f"--data orders.csv --out run --config config.yaml workers=[2,8] {options}"
    monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
    with pytest.raises(SystemExit, match="absent-run"):
        runpy.run_path(str(REPOSITORY / "jobs" / script), run_name="__main__")


def test_tune_and_study_parse_their_options_and_files(tagc):
    """Each error comes after the options and the file are parsed, and before Ray starts."""
    space = {"model.dim": [64, 128], "loss.kl": {"low": 0.001, "high": 0.1, "log": True}, "views.noise": {"times": 3}}
    Path("sweep.yaml").write_text(yaml.safe_dump({"tune": {"trials": 40, "space": space}}))
    Path("study.yaml").write_text(STUDY_FILE)
    for command_line in (
        "tune --data absent.csv --out sweep --config sweep.yaml tune.parallel=2 tune.grace_epochs=3",
        "study --config study.yaml --data . --out studies --seeds 3 --only shop train.epochs=2",
    ):
        assert "absent.csv" in tagc(*command_line.split())[0]


def test_doctor_reports_versions_and_fails_on_missing_data(tagc, run_command, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))  # Ray looks here for a running cluster.
    output = run_command("doctor --data orders.csv --out run")
    assert all(f"{package} {version(package)}" in output for package in ("tagc-dist", "torch", "ray"))
    status, output = tagc("doctor", "--data", "absent.csv")
    assert status == 1
    assert "absent.csv" in output


def test_inspect_prints_the_counts_and_columns(run_command):
    histories = read_histories("orders.csv")
    timestamps = sorted(row["InvoiceDate"] for row in read_purchases("orders.csv"))
    counts = {
        "rows": len(read_rows("orders.csv")),
        "interactions": sum(map(len, histories.values())),
        "users": len(histories),
        "items": len(set.union(*histories.values())),
    }
    result = json.loads(run_command("inspect orders.csv --json"))
    assert select_keys(result, counts) == counts
    assert sum(result["skipped"].values()) == counts["rows"] - counts["interactions"]
    assert result["sparsity"] == pytest.approx(1 - counts["interactions"] / counts["users"] / counts["items"])
    assert [result["times"]["first"], result["times"]["last"]] == [timestamps[0], timestamps[-1]]
    assert result["history_lengths"]["most"] == max(map(len, histories.values()))
    assert set(result["item_degrees"]) >= {"least", "10%", "median", "90%", "99%", "most"}
    columns = {"user": "CustomerID", "item": "StockCode", "quantity": "Quantity", "time": "InvoiceDate"}
    assert select_keys(result["sources"][0]["columns"], columns) == columns
    assert set(result["sources"][0]) >= {"file", "format", "rows"}
    assert result["run"]["train"] + result["run"]["valid"] + result["run"]["test"] == counts["interactions"]
    assert result["run"]["split"] == "last"
    assert result["run"]["memory_gib"] > 0
    assert isinstance(result["warnings"], list)
    assert tagc_dist.inspect("orders.csv") == result

    output = run_command("inspect orders.csv")
    assert all(re.search(rf"(?m)^{name} +{count:,}$", output) for name, count in counts.items())
    assert all(column in output for column in columns.values())


def test_train_prints_its_metrics_and_replaces_another_run_only_with_overwrite(tagc, run_command):
    command_line = "train --data orders.csv --out run --preset ease"
    output = run_command(command_line)
    metrics = read_json("run/metrics.json")
    for split in ("valid", "test"):
        assert_prints_metrics(output, "model", metrics[split])
        assert_prints_metrics(output, "popularity", metrics["popularity"][split])
    model_id = tagc_dist.load("run").id

    assert "--overwrite" in tagc(*command_line.split(), "ease.penalty=7")[0]
    assert tagc_dist.load("run").id == model_id
    run_command(f"{command_line} ease.penalty=7 --overwrite")
    assert tagc_dist.load("run").id != model_id
    assert read_json("run/model/model.json")["settings"]["ease.penalty"] == 7


def test_train_from_adds_new_users_and_items(run_command, trained_run):
    run_command(f"train --data orders-next.csv --from {trained_run.path} --out next train.warm_epochs=2")
    assert read_json("next/model/model.json")["parent"] == trained_run.model.id
    assert select_keys(read_json("next/metrics.json")["training"], ["warm", "epochs"]) == {"warm": True, "epochs": 2}
    recommendations = tagc_dist.load("next").recommend(top=100)
    assert set(group_items(recommendations)) == {*read_histories("orders.csv"), *read_histories("orders-next.csv")}
    assert "85048A" in recommendations["item"].to_pylist()  # It is only in orders-next.csv.


def test_recommend_writes_ranked_unseen_items_for_every_user(recommend, run_command, trained_run):
    histories = read_histories("orders.csv")
    table = recommend("")
    assert_has_columns(table, RECOMMENDATION_COLUMNS)
    assert group_items(table).keys() == histories.keys()
    assert all(histories[user].isdisjoint(items) for user, items in group_items(table).items())
    assert table["rank"].to_pylist() == list(range(1, 11)) * len(histories)
    assert (np.diff(table["score"].to_numpy().reshape(-1, 10)) <= 0).all()
    assert set(table["popular"].to_pylist()) == {False}
    assert set(table["model_id"].to_pylist()) == {trained_run.model.id}

    run_command(f"recommend {trained_run.path} --out result.csv")
    text_ids = pyarrow.csv.ConvertOptions(column_types={"user": pa.string()})
    from_csv = pyarrow.csv.read_csv("result.csv", convert_options=text_ids)
    assert_has_columns(from_csv, RECOMMENDATION_COLUMNS)
    assert from_csv.drop_columns("score").to_pylist() == table.drop_columns("score").to_pylist()
    np.testing.assert_allclose(from_csv["score"], table["score"], rtol=1e-5)


def test_recommend_prints_a_table_with_titles(run_command, trained_run):
    output = run_command(f"recommend {trained_run.path} --user {USER} --top 3 --titles orders.csv")
    expected_rows = trained_run.model.recommend([USER], top=3).to_pylist()
    header, *lines = [line.split() for line in output.splitlines()]
    assert set(header) >= {"user", "item", "rank", "score", "popular", "title"}
    for cells, row in zip(lines, expected_rows, strict=True):
        assert cells[:3] == [USER, row["item"], str(row["rank"])]
        assert float(cells[3]) == pytest.approx(row["score"], abs=1e-4)
        assert cells[-2:] == ["Mug", str(int(row["item"][2:-1]))]


def test_recommend_selects_users(recommend):
    Path("users.txt").write_text("12349\n12348\n")
    assert set(group_items(recommend("--users users.txt"))) == {"12348", "12349"}
    assert recommend(f"--user {USER} --user 1 --top 2")["popular"].to_pylist() == [False, False, True, True]

    table = recommend("--history history.csv --top 100")
    assert set(table["user"].to_pylist()) == {"1"}
    assert set(table["popular"].to_pylist()) == {False}
    assert set(table["item"].to_pylist()) == {f"{85000 + index}A" for index in range(48)} - {"85000A", "85004A"}


def test_recommend_and_similar_filter_items(recommend, run_command, trained_run):
    purchases = read_purchases("orders.csv")
    catalog = {row["StockCode"] for row in purchases}
    cutoff = datetime.fromisoformat(max(row["InvoiceDate"] for row in purchases)) - timedelta(days=5)
    active_items = {row["StockCode"] for row in purchases if datetime.fromisoformat(row["InvoiceDate"]) >= cutoff}
    assert 0 < len(active_items) < len(catalog)
    listed_items = {"85001A", "85002A", "85003A"}
    Path("items.txt").write_text("\n".join(sorted(listed_items)))
    for options, expected in {
        "--allow items.txt": listed_items,
        "--block items.txt": catalog - listed_items,
        "--active-within 5d": active_items,
    }.items():
        assert set(recommend(f"--user {USER} --top 100 --again {options}")["item"].to_pylist()) == expected
        run_command(f"similar {trained_run.path} {ITEM} --top 100 --out similar.parquet {options}")
        assert set(pq.read_table("similar.parquet")["similar"].to_pylist()) == expected - {ITEM}
    assert set(recommend(f"--user {USER} --top 100 --again")["item"].to_pylist()) == catalog


def test_similar_writes_and_prints_the_nearest_items(run_command, trained_run):
    run_command(f"similar {trained_run.path} --out similar.csv --titles orders.csv")
    table = pyarrow.csv.read_csv("similar.csv")
    assert_has_columns(table, SIMILAR_COLUMNS)
    assert table["rank"].to_pylist() == list(range(1, 11)) * 48
    assert table["title"].to_pylist() == [f"Mug {int(item[2:-1])}" for item in table["similar"].to_pylist()]
    # The log has four clusters of items, by their number modulo 4. Chance gives 11 of 48.
    neighbors = group_items(table)
    assert sum(int(item[:-1]) % 4 == int(others[0][:-1]) % 4 for item, others in neighbors.items()) > 30

    header, *lines = [line.split() for line in run_command(f"similar {trained_run.path} {ITEM} --top 5").splitlines()]
    assert header[:4] == SIMILAR_COLUMNS[:4]
    assert [cells[1] for cells in lines] == neighbors[ITEM][:5]


def test_explain_splits_the_score_into_contributions(run_command, recommend, trained_run):
    best = recommend("--history history.csv --top 1").to_pylist()[0]
    command_line = f"explain {trained_run.path} 1 {best['item']} --history history.csv"
    result = json.loads(run_command(f"{command_line} --json"))
    assert result["score"] == pytest.approx(best["score"], abs=1e-4)
    assert {row["item"] for row in result["history"]} == {"85000A", "85004A"}
    assert set(result["tasks"][0]) >= {"task", "share", "contribution", "leading_items"}
    contributions = [row["contribution"] for row in result["history"] + result["tasks"]]
    assert sum(contributions) + result["popularity"] + result["other"] == pytest.approx(result["score"], abs=1e-4)

    output = run_command(f"{command_line} --titles orders.csv")
    assert re.search(rf"{result['score']:.4f} +score", output)
    for row in result["history"]:
        assert re.search(rf"{row['contribution']:.4f} .*{row['item']} Mug", output)


def test_export_writes_vectors_whose_inner_product_is_the_score(run_command, recommend, trained_run):
    def export(options):
        run_command(f"export {trained_run.path} --out vectors.parquet {options}")
        table = pq.read_table("vectors.parquet")
        assert_has_columns(table, VECTOR_COLUMNS)
        assert set(table["model_id"].to_pylist()) == {trained_run.model.id}
        return {(row["kind"], row["id"]): row["vector"] for row in table.to_pylist()}

    vectors = export("")
    item_vectors = export("--only items")
    assert len(item_vectors) == 48
    assert vectors.keys() == item_vectors.keys() | {("user", user) for user in read_histories("orders.csv")}
    history_vectors = export("--only users --history history.csv")
    assert list(history_vectors) == [("user", "1")]
    vectors |= history_vectors
    for row in recommend(f"--user {USER} --history history.csv").to_pylist():
        inner_product = np.dot(vectors["user", row["user"]], vectors["item", row["item"]])
        assert inner_product == pytest.approx(row["score"], abs=1e-3)


def test_evaluate_computes_the_documented_metrics(tagc, run_command):
    run_command("train --data ratings.parquet --out run --preset ease")
    recommendations = group_items(tagc_dist.load("run").recommend())
    seen_pairs = {(row["user"], row["item"]) for row in pq.read_table("ratings.parquet").to_pylist()}
    targets = defaultdict(set)
    for row in pq.read_table("ratings-next.parquet").to_pylist():
        if (row["user"], row["item"]) not in seen_pairs:
            targets[row["user"]].add(row["item"])
    discounts = 1 / np.log2(np.arange(2, 12))
    per_user = []
    for user, items in targets.items():
        hits = np.isin(recommendations.get(user, [-1] * 10), list(items))  # An unknown user counts as a miss.
        per_user.append([hits.mean(), hits.sum() / len(items), hits @ discounts / discounts[: len(items)].sum()])

    command_line = "evaluate run --data ratings-next.parquet"
    assert "--repeats" in tagc(*command_line.split())[0]
    result = json.loads(run_command(f"{command_line} --repeats skip --json"))
    assert set(result) >= {"metrics", "popularity", "buy_again", "cold_start", "confusion"}
    assert [result["metrics"][name] for name in PRINTED_METRICS[:3]] == pytest.approx(np.mean(per_user, axis=0))
    assert result["cold_start"]["users"] == len(targets)
    assert result["cold_start"]["unseen_users"] == len(targets.keys() - recommendations.keys()) == 10

    Path("visitor.csv").write_text("user,item\n165,147\n")
    with_history = json.loads(run_command(f"{command_line} --repeats skip --json --history visitor.csv"))
    assert with_history["cold_start"]["unseen_users"] == 9

    result = json.loads(run_command(f"{command_line} --repeats count --json"))
    output = run_command(f"{command_line} --repeats count")
    for label, key in {"model": "metrics", "popularity": "popularity", "buy": "buy_again"}.items():
        assert_prints_metrics(output, label, result[key])


def test_report_writes_one_page_with_titles_and_no_user_id(run_command, trained_run):
    run_command(f"report {trained_run.path} --out report.html --titles orders.csv")
    page = Path("report.html").read_text()
    text = re.sub(r"(?s)<svg.*?</svg>", "", page)
    ndcg = trained_run.metrics["test"]["ndcg@10"]
    assert any(number == f"{ndcg:.{len(number) - 2}f}" for number in re.findall(r">(0\.\d{2,})", text))
    assert "<svg" in page
    assert "<script" not in page
    assert re.search(r"Mug \d+", text)
    assert set(read_histories("orders.csv")).isdisjoint(re.findall(r"(?<![\d.])\d{5}\b", text))


# Files of a run


def test_a_run_has_the_documented_files(trained_run):
    directory = Path(trained_run.path)
    assert read_json(directory / "metrics.json") == trained_run.metrics
    assert read_json(directory / "run.json")["versions"]["tagc-dist"] == version("tagc-dist")
    manifest = read_json(directory / "model/model.json")
    assert select_keys(manifest, ["id", "parent"]) == {"id": trained_run.model.id, "parent": None}
    assert manifest["format_version"] >= 1
    assert manifest["settings"]["train.epochs"] == 3
    for name in ("weights.safetensors", "interactions.safetensors", "users.parquet", "items.parquet"):
        assert (directory / "model" / name).is_file()
        assert name in manifest["checksums"]
    users = pq.read_table(directory / "model/users.parquet", columns=["id", "order"])
    assert set(users["id"].to_pylist()) == set(read_histories("orders.csv"))

    history = [entry for entry in read_json(directory / "history.json") if not entry["refit"]]
    assert [entry["epoch"] for entry in history] == [1, 2, 3]
    assert set(history[0]["loss"]) >= {"ranking", "reconstruction", "contrastive", "task", "kl"}
    assert all(0 < entry["ndcg@20"] < 1 and entry["seconds"] > 0 for entry in history)


@pytest.mark.parametrize("path", METRICS_KEYS)
def test_metrics_json_has_the_documented_keys(trained_run, path):
    value = read_json(Path(trained_run.path, "metrics.json"))
    for key in path.split("/"):
        value = value[int(key) if isinstance(value, list) else key]
    assert set(value) >= set(METRICS_KEYS[path].split())


def test_the_values_in_metrics_json_are_consistent(trained_run):
    metrics = trained_run.metrics
    split_sizes = [metrics["data"][split] for split in ("train", "valid", "test", "new_users")]
    assert sum(split_sizes) == sum(map(len, read_histories("orders.csv").values()))
    confusion = metrics["confusion"]["test"]["@10"]
    user_count = metrics["cold_start"]["test"]["users"]
    assert confusion["true_positive"] + confusion["false_negative"] == metrics["data"]["test"]
    assert metrics["test"]["precision@10"] == pytest.approx(confusion["true_positive"] / (10 * user_count))
    assert sum(group["users"] for group in metrics["cold_start"]["test"]["by_history"]) == user_count
    assert metrics["test"]["ndcg@10"] > metrics["popularity"]["test"]["ndcg@10"] > 0
    assert [group["history"] for group in metrics["new_users"]] == [1, 3, 5]
    expected = {"workers": 1, "epochs": 3, "refit": True, "warm": False, "out_of_time": False, "restarts": 0}
    assert select_keys(metrics["training"], expected) == expected
    assert metrics["training"]["negatives_per_user"] == SIZED_DEFAULTS["train.batch_size"] - 1


# Settings


def test_every_setting_has_its_documented_default(run_command, trained_run):
    expected = FIXED_DEFAULTS | dict.fromkeys(UNSET_DEFAULTS.split())
    run_command("train --data orders.csv --out run --preset popularity")
    assert select_keys(read_json("run/run.json")["settings"], expected) == expected | {"model.form": "popularity"}

    record = read_json(Path(trained_run.path, "run.json"))
    assert select_keys(record["settings"], expected) == expected | {"train.epochs": 3, "data.new_user_share": 0.1}
    assert select_keys(record["sized_settings"], SIZED_DEFAULTS) == SIZED_DEFAULTS


@pytest.mark.parametrize("preset", PRESET_FORMS)
def test_each_preset_trains_its_model(run_command, preset):
    settings = "train.epochs=1 train.refit=false model.dim=8 model.prototypes=4"
    run_command(f"train --data ratings.parquet --out run --preset {preset} {settings}")
    assert read_json("run/run.json")["settings"]["model.form"] == PRESET_FORMS[preset]
    assert tagc_dist.load("run").recommend([0], top=3)["rank"].to_pylist() == [1, 2, 3]


def test_arguments_override_the_config_file_which_overrides_the_preset(run_command):
    config = "preset: lightgcn\nmodel: {dim: 8}\ntrain.epochs: 5\ntrain.refit: false\n"
    Path("config.yaml").write_text(config)
    run_command("train --data ratings.parquet --out run --config config.yaml train.epochs=1")
    expected = {"model.form": "bpr", "model.dim": 8, "train.epochs": 1}
    assert select_keys(read_json("run/run.json")["settings"], expected) == expected


def test_the_training_settings_take_their_documented_values(run_command):
    values = {
        "seed": 3,
        "workers": 1,
        "device": "cpu",
        "data.sparsity": 0.1,
        "data.positive_rating": 4,
        "model.dim": 8,
        "model.latent_dim": 6,
        "model.latent_noise": 0.5,
        "model.spectral_start": 2,
        "model.tasks": 3,
        "model.ridge": False,
        "model.recency": 0.5,
        "model.user_table": True,
        "graph.layers": 2,
        "graph.fanout": [3, -1],
        "views.keep": "sigmoid",
        "views.slope": 1,
        "views.task_share": 0.25,
        "views.noise": 0.2,
        "augment.subsample": 0.1,
        "augment.noise": 0.1,
        "augment.mask": 0.1,
        "augment.shuffle": 0.1,
        "ease.max_items": 100,
        "loss.ranking": 2,
        "loss.reconstruction": 0.5,
        "loss.contrastive": 0.1,
        "loss.task": 0.1,
        "loss.kl": 0.01,
        "loss.supervised": 2,
        "loss.supervised_form": "squared",
        "loss.l2": 0.001,
        "loss.prototype": 0.1,
        "loss.ranking_temperature": 0.3,
        "loss.contrastive_temperature": 0.3,
        "loss.popularity_power": 0.5,
        "loss.ranking_items": 32,
        "loss.reconstruction_items": 32,
        "train.epochs": 2,
        "train.patience": 2,
        "train.validate_every": 2,
        "train.validation_users": 120,
        "train.batch_size": 64,
        "train.optimiser": "adam",
        "train.learning_rate": 0.01,
        "train.decoder_learning_rate": 0.02,
        "train.dense_learning_rate": 0.005,
        "train.averaging": 0,
        "train.precision": "fp32",
        "train.refit": False,
        "train.measured_users": 110,
        "train.memory_gib": 4,
    }
    assignments = " ".join(shlex.quote(f"{key}={json.dumps(value)}") for key, value in values.items())
    durations = "model.half_life=7d train.max_time=8h cluster.wait=2m"
    run_command(f"train --data orders.csv --out run {assignments} {durations}")
    expected = values | {"model.half_life": 7 * 86_400, "train.max_time": 8 * 3600, "cluster.wait": 120}
    assert select_keys(read_json("run/run.json")["settings"], expected) == expected

    metrics = read_json("run/metrics.json")
    expected = {"device": "cpu", "precision": "fp32", "epochs": 2, "refit": False, "negatives_per_user": 63}
    assert select_keys(metrics["training"], expected) == expected
    assert metrics["training"]["sampled_edges"] > 0
    assert metrics["tasks"]["count"] == 3
    assert metrics["cold_start"]["test"]["users"] == 110
    assert [entry["ndcg@20"] is None for entry in read_json("run/history.json")] == [True, False]


@pytest.mark.parametrize(
    ("assignments", "interaction_count"),
    [
        ("", 8),
        ("data.quantity=false", 9),
        ("data.user=invoice data.item=1 data.max_interactions=1", 8),
        ("data.missing_values=[guest]", 7),
        ("'data.where=[\"event in purchase, cart\"]'", 5),
        ("'data.where=[\"event not in purchase, cart\"]'", 3),
        ("'data.where=[event = VIEW, user != c]'", 2),
        ("'data.where=[price > 0, price <= 3]'", 6),
        ("'data.where=[price >= 3, price < 4]'", 3),
        ("'data.where=[invoice not matches ^C]'", 7),
        ("data.min_rating=4", 5),
        ("data.rating=price data.min_rating=4", 1),
        ("data.event=event 'data.weights={view: 0, cart: 0.5, purchase: 1}'", 5),
        ("data.time=date data.since=2024-01-02 data.before=2024-01-05", 3),
        ("data.since=36h", 2),
        ("data.max_interactions=3", 4),
        ("data.min_interactions=2", 4),
    ],
)
def test_the_cleaning_settings_keep_the_documented_rows(run_command, assignments, interaction_count):
    assert (
        json.loads(run_command(f"inspect small.csv --json {assignments}"))["run"]["interactions"] == interaction_count
    )


@pytest.mark.parametrize(
    ("content", "assignments", "user_count", "item_count"),
    [
        ("a b\tx\nc d\ty\n", "data.separator=tab data.header=false data.user=0 data.item=1 data.format=table", 2, 2),
        ("1 7 8 9\n2 7 6 5\n", "data.format=adjacency", 2, 5),
        ('user,item\n"a,x\nb",y\n', "data.quoted=false data.separator=,", 2, 2),
        ("user,item\né,x\nè,x\n", "data.encoding=cp1252", 2, 1),
        ("user;item;rating\na;x;1,200\nb;y;4,500\n", "data.decimal=, data.min_rating=4", 1, 1),
        ("user,item,date\na,x,01/02/2024\nb,y,03/01/2024\n", "data.date_order=dmy data.since=2024-02-01", 1, 1),
    ],
)
def test_the_format_settings_decide_how_text_is_read(run_command, content, assignments, user_count, item_count):
    Path("log.txt").write_text(content, encoding="cp1252")
    result = json.loads(run_command(f"inspect log.txt --json {assignments}"))
    assert [result["users"], result["items"]] == [user_count, item_count]


def test_the_documented_file_formats_give_the_same_interactions(run_command):
    table = pyarrow.csv.read_csv("small.csv").select(["user", "item"])
    Path("shards").mkdir()
    pq.write_table(table, "shards/log.parquet")
    pq.write_table(pa.table({"user": ["other"], "item": ["other"]}), "shards/other.parquet")
    pyarrow.feather.write_feather(table, "log.feather")
    pyarrow.csv.write_csv(table, "log.tsv", pyarrow.csv.WriteOptions(delimiter="\t"))
    Path("log.tsv.gz").write_bytes(gzip.compress(Path("log.tsv").read_bytes()))
    Path("log.json").write_text(json.dumps(table.to_pylist()))
    Path("log.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    with xlsxwriter.Workbook("log.xlsx") as workbook:
        for sheet_name, rows in {"other": [{"user": "other", "item": "other"}], "orders": table.to_pylist()}.items():
            sheet = workbook.add_worksheet(sheet_name)
            for index, cells in enumerate([table.column_names, *(row.values() for row in rows)]):
                sheet.write_row(index, 0, cells)
    for arguments in (
        *("log.feather", "log.tsv", "log.tsv.gz", "log.json", "log.jsonl"),
        *("log.xlsx data.sheet=orders", "shards data.files=log*", "shards/l*.parquet"),
    ):
        result = json.loads(run_command(f"inspect {arguments} --json"))
        assert [result["users"], result["items"], result["interactions"]] == [4, 4, 9], arguments


@pytest.mark.parametrize("role", COLUMN_ALIASES)
def test_the_documented_column_names_are_detected(role):
    table = pyarrow.csv.read_csv("small.csv").drop_columns(["price", "invoice"]).rename_columns({"date": "time"})
    settings = {"data.min_rating": 1, "data.weights": {"view": 0.2, "cart": 0.5, "purchase": 1}}
    for alias in COLUMN_ALIASES[role].split():
        column = alias.replace("_", " ").title()
        result = tagc_dist.inspect(table.rename_columns({role: column}), **settings)
        assert result["sources"][0]["columns"][role] == column


def test_the_split_settings_and_given_splits_decide_the_split_sizes(run_command):
    def get_split_sizes(arguments):
        result = json.loads(run_command(f"inspect {arguments} --json"))["run"]
        return [result["train"], result["valid"], result["test"]]

    assert get_split_sizes("small.csv data.valid_from=2024-01-05 data.test_from=2024-01-08") == [4, 2, 2]
    for split in ("random", "time"):
        sizes = get_split_sizes(f"orders.csv data.split={split} data.valid_share=0.2 data.test_share=0")
        assert [size / sum(sizes) for size in sizes] == pytest.approx([0.8, 0.2, 0], abs=0.03)
    assert tagc_dist.inspect("orders.csv", **{"data.time": False})["run"]["split"] == "random"

    Path("splits").mkdir()
    for name, rows in {"train": "a,x\na,y\nb,x\nb,z", "valid": "a,z", "test": "b,y\nc,x"}.items():
        Path(f"splits/{name}.csv").write_text(f"user,item\n{rows}\n")
    assert get_split_sizes("splits") == [4, 1, 2]


def test_only_the_masked_event_types_exclude_an_item(run_command):
    settings = "'data.weights={view: 0.2, cart: 0.5, purchase: 1}' data.masked=[purchase]"
    run_command(f"train --data small.csv --out run --preset popularity {settings}")
    assert set(tagc_dist.load("run").recommend(["a"])["item"].to_pylist()) == {"x", "y", "z"}


# Python


@pytest.mark.parametrize("function_name", PYTHON_ARGUMENTS)
def test_the_functions_have_their_documented_arguments(function_name):
    parameters = inspect.signature(getattr(tagc_dist, function_name)).parameters
    expected = PYTHON_ARGUMENTS[function_name].split()
    assert set(parameters) >= set(expected)
    positional = [name for name in expected if name in ("data", "out", "runs", "run") or name == expected[0]]
    assert list(parameters)[: len(positional)] == positional


def test_train_takes_a_table_and_its_keyword_arguments():
    table = pq.read_table("ratings.parquet")
    Path("config.yaml").write_text("ease.penalty: 7\n")
    paths = set(Path().iterdir())
    in_memory = tagc_dist.train(table.to_pandas(), preset="ease", config="config.yaml", progress=False)
    assert in_memory.path is None
    assert set(Path().iterdir()) == paths

    tagc_dist.train(table, "run", preset="popularity")
    saved = tagc_dist.train("ratings.parquet", out="run", overwrite=True, preset="ease", ease={"penalty": 7})
    assert saved.metrics["test"] == in_memory.metrics["test"]
    assert tagc_dist.load(saved.path).id == saved.model.id
    with pytest.raises(tagc_dist.TagcError, match=r"train\.epoch\b"):
        tagc_dist.train(table, **{"train.epoch": 1})


def test_the_model_methods_match_the_commands(run_command, recommend, trained_run):
    model = tagc_dist.load(Path(trained_run.path, "model"))
    allowed_items = [f"{85000 + index}A" for index in range(30)]
    Path("allow.txt").write_text("\n".join(allowed_items))
    Path("block.txt").write_text("85008A\n")
    filters = {"top": 4, "allow": allowed_items, "block": ["85008A"], "active_within": timedelta(days=10)}
    filters["titles"] = "orders.csv"
    filter_options = "--top 4 --allow allow.txt --block block.txt --active-within 10d --titles orders.csv"
    history = {"1": ["85000A", "85004A"]}

    keywords = {"users": [USER], "history": history, "again": True, **filters}
    expected = recommend(f"--user {USER} --history history.csv --again {filter_options}").to_pylist()
    assert len(expected) == 8
    assert model.recommend(**keywords).to_pylist() == expected
    assert pa.concat_tables(model.recommendations(**keywords)).to_pylist() == expected
    assert model.write_recommendations("written.parquet", **keywords) == 8
    assert pq.read_table("written.parquet").to_pylist() == expected
    assert model.recommend([USER], top=1, allow=[ITEM], again=True, titles={ITEM: "Cup"})["title"][0].as_py() == "Cup"

    run_command(f"similar {trained_run.path} {ITEM} --out similar.parquet {filter_options}")
    assert model.similar(items=[ITEM], **filters).to_pylist() == pq.read_table("similar.parquet").to_pylist()

    explanation = model.explain(user="1", item="85012A", history=history)
    expected = json.loads(run_command(f"explain {trained_run.path} 1 85012A --history history.csv --json"))
    for name in ("score", "popularity", "other"):
        assert getattr(explanation, name) == expected[name]
    assert [explanation.history.to_pylist(), explanation.tasks.to_pylist()] == [expected["history"], expected["tasks"]]

    vectors = model.vectors(users=[USER], history=history, only="users")
    assert vectors["id"].to_pylist() == [USER, "1"]
    model.export("vectors.parquet", users=[USER], history=history, only="users")
    assert pq.read_table("vectors.parquet").to_pylist() == vectors.to_pylist()

    evaluation = model.evaluate(data="orders-next.csv", history=history, repeats="count")
    expected = json.loads(run_command(f"evaluate {trained_run.path} --data orders-next.csv --repeats count --json"))
    for name in ("metrics", "popularity", "buy_again", "cold_start", "confusion"):
        assert getattr(evaluation, name) == expected[name]


# Monitoring


def scrape_until(stop_event, targets_file):
    """Scrape the address in `targets_file`, and return the latest sample of each series."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    samples = {}
    while not stop_event.wait(0.02):
        addresses = read_json(targets_file)[0]["targets"] if targets_file.exists() else []
        for address in addresses:
            try:
                with opener.open(f"http://{address}/metrics", timeout=10) as response:
                    page = response.read().decode()
            except OSError:  # The server stops when the run ends.
                continue
            for family in text_string_to_metric_families(page):
                samples |= {(sample.name, frozenset(sample.labels.items())): sample for sample in family.samples}
    return list(samples.values())


def test_a_monitored_run_serves_the_documented_prometheus_metrics(run_command):
    monitor = "monitor.port=0 monitor.host=127.0.0.1 monitor.run=nightly monitor.targets=targets"
    settings = "train.epochs=6 train.batch_size=40 train.refit=false model.dim=8"
    stop_event = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(scrape_until, stop_event, Path("targets/targets-nightly.json"))
        try:
            run_command(f"train --data ratings.parquet --out run {monitor} {settings}")
        finally:
            stop_event.set()
    samples = future.result()
    label_names = {sample.name: set(sample.labels) for sample in samples}
    for name, labels in PROMETHEUS_LABELS.items():
        assert label_names[name] >= labels | {"run", "rank"}
    assert {(sample.labels["run"], sample.labels["rank"]) for sample in samples} == {("nightly", "0")}

    values = {sample.name: sample.value for sample in samples}
    metrics = read_json("run/metrics.json")
    history = read_json("run/history.json")
    assert values["tagc_epoch"] == 6
    assert values["tagc_steps_total"] == 6 * math.ceil(metrics["data"]["users"] / 40)
    assert values["tagc_interactions_total"] == 6 * metrics["data"]["train"]
    assert values["tagc_validation_score"] == pytest.approx(history[-1]["ndcg@20"])
    assert values["tagc_validation_best_score"] == pytest.approx(max(entry["ndcg@20"] for entry in history))
    losses = {sample.labels["term"]: sample.value for sample in samples if sample.name == "tagc_loss"}
    assert losses == pytest.approx(history[-1]["loss"])
    phases = {sample.labels["phase"] for sample in samples if sample.name == "tagc_phase_seconds_total"}
    assert phases >= {"sampling", "compute", "validation"}  # The others need several workers or a checkpoint.


def test_the_documented_alerts_exist():
    groups = yaml.safe_load((REPOSITORY / "cluster/monitoring/alerts.yaml").read_text())["groups"]
    assert {rule.get("alert") for group in groups for rule in group["rules"]} >= ALERTS
