import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support import QUICK, Crash, crash, files_of, items_of, pairs_of, same_weights

import tagc_dist
from tagc_dist import TagcError

NEWCOMERS = pa.table(
    {
        "user": ["a-newcomer"] * 3 + [f"jazz-fan-{8 * n}" for n in range(12)],
        "item": ["jazz-0", "jazz-8"] + ["a-novelty"] * 13,
    }
)


def trained_pairs(model):
    users, items = model.trained.tocoo().coords
    return pairs_of(pa.table({"user": model.users.take(users), "item": model.items.take(items)}))


def test_new_users_and_items_are_taken_in_and_the_old_are_kept(tagc, run, log, tmp_path):
    pq.write_table(NEWCOMERS, tmp_path / "day.parquet")
    command = "train", "--data", tmp_path / "day.parquet", "--from", run.path, "--out", tmp_path / "next"
    status, printed = tagc(*command)
    model = tagc_dist.load(tmp_path / "next")
    assert (status, model.origin.parent) == (0, run.model.id)
    assert "Went on for" in printed
    assert trained_pairs(model) == pairs_of(log) | pairs_of(NEWCOMERS)
    assert all(item.startswith("jazz") for item in items_of(model.recommend(["a-newcomer"], top=3)))
    assert all(item.startswith("jazz") for item in model.similar(["a-novelty"], top=3)["similar"].to_pylist())
    assert tagc(*command) == (0, printed)


def test_a_chain_keeps_up_with_a_fresh_run(parts, tmp_path):
    train, settings = pq.read_table(parts / "train.parquet"), {**QUICK, "train.epochs": 20}
    days = np.random.default_rng(0).integers(-15, 11, len(train)).clip(min=0)
    for day in range(11):
        (folder := tmp_path / f"data-{day}").mkdir()
        pq.write_table(train.filter(days == day), folder / "train.parquet")
        for name in ("valid.parquet", "test.parquet"):
            (folder / name).symlink_to(parts / name)
        start = {"start_from": tmp_path / str(day - 1)} if day else settings
        metrics = tagc_dist.train(folder, out=tmp_path / str(day), **start).metrics
    fresh = tagc_dist.train(parts, **settings).metrics
    assert metrics["data"]["train"] == len(train)
    assert metrics["training"]["epochs"] <= fresh["training"]["epochs"] / 5
    assert metrics["test"]["ndcg@20"] > 0.97 * fresh["test"]["ndcg@20"]


@pytest.mark.parametrize("split", ["random", "last", "time"])
@pytest.mark.parametrize("gives_all_again", [False, True])
def test_what_was_trained_on_is_never_held_out(orders, tmp_path, split, gives_all_again):
    is_old = pc.less(pc.month(orders["date"]), 4)
    old = tagc_dist.train(orders.filter(is_old), out=tmp_path, preset="popularity", data={"split": split}).model
    new = orders if gives_all_again else orders.filter(pc.invert(is_old))
    run = tagc_dist.train(new, start_from=tmp_path, train={"refit": False})
    assert trained_pairs(old) < trained_pairs(run.model) < pairs_of(orders)
    assert len(run.model.events) == len(orders.group_by(["user", "item", "date"]).aggregate([]))
    assert run.metrics["data"]["test"]


def test_a_given_test_part_loses_what_was_trained_on(log, parts, tmp_path):
    tagc_dist.train(log, out=tmp_path, preset="popularity")
    metrics = tagc_dist.train(parts, start_from=tmp_path).metrics
    assert "test" not in metrics
    assert metrics["data"]["skipped"]["held out, but trained on before"] > 0


def test_a_days_dates_are_read_in_the_order_that_the_first_log_showed(tmp_path):
    first = pa.table({"who": [1, 1], "item": [1, 2], "date": ["30/01/2024", "31/01/2024"]})
    tagc_dist.train(first, out=tmp_path, preset="popularity", data={"user": "who"})
    model = tagc_dist.train(pa.table({"who": [2], "item": [1], "date": ["01/02/2024"]}), start_from=tmp_path).model
    assert model.events.columns["time"].max() == np.datetime64("2024-02-01", "us").astype(int)


def test_an_interrupted_warm_start_resumes_to_the_same_model(run, tmp_path, at_step):
    whole = tagc_dist.train(NEWCOMERS, start_from=run.path).model
    at_step(3, crash)
    with pytest.raises(Crash):
        tagc_dist.train(NEWCOMERS, out=tmp_path, start_from=run.path)
    assert same_weights(tagc_dist.train(NEWCOMERS, out=tmp_path, start_from=run.path).model, whole)
    assert json.loads((tmp_path / "metrics.json").read_text())["training"]["restarts"] == 1


def test_other_shapes_and_the_same_folder_are_refused(run):
    before = files_of(run.path)
    with pytest.raises(TagcError, match=r"keeps model\.dim=16"):
        tagc_dist.train(NEWCOMERS, start_from=run.path, model={"dim": 8})
    with pytest.raises(TagcError, match="must differ from --from"):
        tagc_dist.train(NEWCOMERS, out=run.path, start_from=run.path, overwrite=True)
    assert files_of(run.path) == before
