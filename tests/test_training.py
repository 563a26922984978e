import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import QUICK, files_of, pairs_of, same_weights

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.data.synthetic import planted_tastes


def with_test_part(parts, folder, test):
    shutil.copytree(parts, folder)
    pq.write_table(pa.table(test), folder / "test.parquet")
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"graph.fanout": "sampled"},
        {"preset": "tagc-paper", "train.batch_size": 32, "train.learning_rate": 0.01},
        {"preset": "fast"},
    ],
    ids=["default", "sampled", "paper", "fast"],
)
def test_it_learns_planted_tastes_far_better_than_popularity(settings):
    metrics = tagc_dist.train(planted_tastes(600, 400), train={"epochs": 12, "refit": False}, **settings).metrics
    assert metrics["test"]["ndcg@10"] > 3 * metrics["popularity"]["test"]["ndcg@10"] > 0
    assert (metrics["training"]["sampled_edges"] > 0) == ("graph.fanout" in settings)


@pytest.mark.parametrize("change", ["loss.contrastive", "loss.task", "loss.kl", "loss.ranking", "views.slope"])
def test_every_part_shapes_the_default_model(run, parts, change):
    found, expected = tagc_dist.train(parts, **QUICK, **{change: 0}).model.scorer, run.model.scorer
    assert (found.item_h - expected.item_h).norm() + (found.decoder - expected.decoder).norm() > 0.02


def test_it_stops_when_validation_stalls_and_keeps_the_best_epoch(parts, tmp_path):
    run = tagc_dist.train(parts, out=tmp_path, **{**QUICK, "train.epochs": 100, "train.patience": 2})
    curve = [epoch["ndcg@20"] for epoch in json.loads((tmp_path / "history.json").read_text())]
    best = run.metrics["training"]["best_epoch"]
    assert (curve.index(max(curve)) + 1, len(curve)) == (best, best + 2)
    assert same_weights(run.model, tagc_dist.train(parts, **{**QUICK, "train.epochs": best}).model)
    assert run.metrics["valid"]["ndcg@20"] == pytest.approx(max(curve), abs=0.01)


def test_the_seed_decides_the_model(run, parts):
    assert same_weights(run.model, tagc_dist.train(parts, **QUICK).model)
    assert not same_weights(run.model, tagc_dist.train(parts, **QUICK, seed=1).model)


@pytest.mark.parametrize("refit", [False, True])
def test_the_test_part_changes_neither_weights_nor_epoch(parts, tmp_path, refit):
    nonsense = {"user": ["a", "jazz-fan-0", "zz"], "item": ["jazz-0", "a", "zz"]}
    real, other = (
        tagc_dist.train(data, **QUICK, train={"refit": refit})
        for data in (parts, with_test_part(parts, tmp_path / "data", nonsense))
    )
    assert same_weights(real.model, other.model)
    assert real.metrics["training"]["best_epoch"] == other.metrics["training"]["best_epoch"]
    assert real.metrics["valid"] == other.metrics["valid"]


def test_unseen_users_and_items_count_as_misses_and_are_reported(run, parts, tmp_path):
    test = pq.read_table(parts / "test.parquet").to_pydict()
    bystander = next(user for user, _ in sorted(pairs_of(parts / "train.parquet")) if user not in test["user"])
    more = {"user": [*test["user"], "new", bystander], "item": [*test["item"], "jazz-0", "unheard-of"]}
    metrics = tagc_dist.train(with_test_part(parts, tmp_path / "data", more), **QUICK).metrics
    before, after = run.metrics["cold_start"]["test"], metrics["cold_start"]["test"]
    assert [after[key] - before[key] for key in ("users", "unseen_users", "unseen_items")] == [2, 1, 1]
    share = before["users"] / after["users"]
    assert metrics["test"] == pytest.approx({name: value * share for name, value in run.metrics["test"].items()})


def test_a_single_log_is_refitted_on_everything_and_the_figures_say_so(log):
    refitted, plain = tagc_dist.train(log, **QUICK), tagc_dist.train(log, **QUICK, train={"refit": False})
    assert refitted.model.trained.nnz == len(pairs_of(log)) > plain.model.trained.nnz
    assert refitted.model.scorer.item_degrees.sum() == len(pairs_of(log))
    assert refitted.metrics["test"] == plain.metrics["test"]
    assert refitted.metrics["measured_on"]["test"] == "the model before the refit"
    assert plain.metrics["measured_on"]["test"] == "the saved model"


def test_given_parts_are_refitted_on_valid_only(run, parts):
    refitted, sizes = tagc_dist.train(parts, **QUICK, train={"refit": True}), run.metrics["data"]
    assert run.model.trained.nnz == sizes["train"]
    assert refitted.model.scorer.item_degrees.sum() == sizes["train"] + sizes["valid"]
    assert refitted.metrics["test"] == refitted.model.evaluate(parts / "test.parquet").metrics


@pytest.mark.parametrize("preset", ["tagc", "tagc-paper"])
@pytest.mark.parametrize(("users", "items"), [([1], [1]), ([1, 2, 3], [7, 7, 7]), ([1] * 30, list(range(30)))])
def test_a_degenerate_log_trains_and_offers_nothing_that_users_have(preset, users, items):
    run = tagc_dist.train(pa.table({"user": users, "item": items}), preset=preset, train={"epochs": 2})
    assert len(run.model.recommend()) == 0


def test_a_finished_run_is_left_as_it_is(run, parts):
    before = files_of(run.path)
    assert tagc_dist.train(parts, out=run.path, **QUICK, workers=2).metrics == run.metrics
    assert files_of(run.path) == before


def test_overwrite_replaces_the_run_and_nothing_else(run, log, tmp_path):
    shutil.copytree(run.path, tmp_path / "run")
    (tmp_path / "run" / "model" / "notes.txt").write_text("mine")
    new = tagc_dist.train(log, out=tmp_path / "run", overwrite=True, **QUICK)
    assert same_weights(tagc_dist.load(tmp_path / "run"), new.model)
    assert (tmp_path / "run" / "model" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["metrics.json", "checkpoints/fit-state-000001.safetensors"])
def test_somebody_elses_files_are_not_overwritten(log, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(TagcError, match=f"already holds {name}"):
        tagc_dist.train(log, out=tmp_path, **QUICK)
    assert list(files_of(tmp_path).values()) == [b"mine"]


@pytest.mark.parametrize("name", ["run.json", "history.json", "model/weights.safetensors"])
def test_overwrite_deletes_no_folder_that_is_named_like_a_result(log, tmp_path, name):
    (tmp_path / name).mkdir(parents=True)
    (tmp_path / name / "notes.txt").write_text("mine")
    with pytest.raises(TagcError, match=f"{name} is a folder"):
        tagc_dist.train(log, out=tmp_path, overwrite=True, **QUICK)
    assert list(files_of(tmp_path).values()) == [b"mine"]


def test_a_record_without_its_sized_settings_is_refused(log, tmp_path):
    record = {"id": "1", "data": "", "settings": {"seed": 0}, "versions": {"Python": "3"}, "source": {}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(TagcError, match=r"run\.json is damaged: sized_settings"):
        tagc_dist.train(log, out=tmp_path)
