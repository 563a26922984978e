import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from scipy.sparse import hstack
from support import CPU, pairs_of, random_interactions

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.model import ease
from tagc_dist.model.ease import EaseScorer
from tagc_dist.model.ridge import ridge_rows, without_own_item


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(monkeypatch):
    monkeypatch.setattr(ease, "GRAM_ROWS_AT_ONCE", 5)
    pairs = random_interactions()
    dense, scores = pairs.toarray().astype(float), EaseScorer.solved(pairs, 3.0, CPU).scores(pairs)
    for item in range(13):
        others = np.delete(dense, item, axis=1)
        weights = np.linalg.solve(others.T @ others + 3 * np.eye(12), others.T @ dense[:, item])
        np.testing.assert_allclose(scores[:, item], others @ weights, atol=1e-5)


def test_validation_chooses_the_penalty_and_the_refit_keeps_it(log, tmp_path):
    run = tagc_dist.train(log, out=tmp_path, preset="ease")
    tried = {trial["penalty"]: trial["ndcg@20"] for trial in json.loads((tmp_path / "history.json").read_text())}
    penalty = float(run.model.scorer.penalty)
    assert tried[penalty] == max(tried.values()) == run.metrics["valid"]["ndcg@20"]
    assert {penalty / 2, penalty * 2} <= tried.keys()
    expected = EaseScorer.solved(run.model.trained, penalty, CPU).item_weights
    torch.testing.assert_close(run.model.scorer.item_weights, expected)
    assert run.model.trained.nnz == len(pairs_of(log))


def test_the_popularity_preset_has_the_figures_that_every_run_shows_beside_its_own(run, parts):
    metrics = tagc_dist.train(parts, preset="popularity").metrics
    assert {part: metrics[part] for part in ("valid", "test")} == run.metrics["popularity"]


@pytest.mark.parametrize("preset", ["ease", "popularity"])
def test_a_saved_baseline_recommends_for_known_and_new_users(log, tmp_path, preset):
    trained, loaded = tagc_dist.train(log, out=tmp_path, preset=preset).model, tagc_dist.load(tmp_path)
    assert loaded.recommend().equals(trained.recommend())
    assert not pairs_of(loaded.recommend()) & pairs_of(log)
    offered = loaded.recommend(history={"new": ["jazz-0", "jazz-8"], "stranger": []}, top=5).to_pydict()
    assert offered["user"] == ["new"] * 5 + ["stranger"] * 5
    assert all(item.startswith("jazz") for item in offered["item"][:5]) == (preset == "ease")


def test_ease_refuses_a_large_catalogue_before_it_writes_anything(tmp_path):
    log = pa.table({"user": np.arange(100_000) % 500, "item": np.arange(100_000)})
    with pytest.raises(TagcError, match=r"100,000 items need about 149 GiB.*ease\.max_items"):
        tagc_dist.train(log, out=tmp_path / "run", preset="ease")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("penalty", [1e-30, 5e-7])
def test_a_penalty_too_small_to_solve_with_is_named(penalty):
    twins = pa.table({"user": [1, 1, 1, 2, 2, 2], "item": [1, 2, 3] * 2})
    with pytest.raises(TagcError, match=rf"ease\.penalty={penalty} is too small"):
        tagc_dist.train(twins, preset="ease", ease={"penalty": penalty}, data={"valid_share": 0, "test_share": 0})


@pytest.mark.parametrize("shape", [(9, 20), (20, 9)])
def test_the_ridge_part_is_ease_as_an_inner_product(shape):
    train = random_interactions(*shape)
    train = hstack([train, train[:, :1]], format="csr")  # two items with the same users
    rows = ridge_rows(train, 3, CPU)
    expected = EaseScorer.solved(train, 3, CPU).item_weights
    assert rows.shape[1] == min(train.shape)
    torch.testing.assert_close((rows @ without_own_item(rows).T).fill_diagonal_(0), expected, atol=1e-4, rtol=0)
