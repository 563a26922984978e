"""With little to validate on, the default model is no worse than popularity, and the run says what it rests on."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import QUICK, QUICK_ARGUMENTS, items_of

import tagc_dist
from tagc_dist.data.synthetic import planted_tastes

USER_COUNT = 600
ITEM_COUNT = 150


def generate_orders(order_counts, seed, has_timestamps=True, first_day=0):
    """One item an order, drawn by popularity alone, so that no model can beat popularity."""
    rng = np.random.default_rng(seed)
    users = np.repeat(np.arange(len(order_counts)), order_counts)
    probabilities = 1 / np.arange(1, ITEM_COUNT + 1)
    columns = {"user": users, "item": rng.choice(ITEM_COUNT, len(users), p=probabilities / probabilities.sum())}
    if has_timestamps:
        columns["timestamp"] = 1_700_000_000 + rng.integers(first_day * 86_400, (first_day + 60) * 86_400, len(users))
    return pa.table(columns)


@pytest.mark.parametrize("has_timestamps", [True, False])
@pytest.mark.parametrize("order_counts", [[1], [1, 1, 1, 2], [1, 1, 1, 1, 1, 1, 2, 4]], ids=["100%", "75%", "mixed"])
def test_one_time_buyers_get_no_less_than_popularity(order_counts, has_timestamps):
    log = generate_orders(np.resize(order_counts, USER_COUNT), 0, has_timestamps)
    next_orders = generate_orders(np.ones(USER_COUNT, int), 1, has_timestamps, first_day=60)
    run = tagc_dist.train(log, **QUICK)
    baseline = tagc_dist.train(log, preset="popularity").model
    ndcg, baseline_ndcg = (
        model.evaluate(next_orders, repeats="skip").metrics["ndcg@10"] for model in (run.model, baseline)
    )
    assert ndcg == baseline_ndcg
    assert run.metrics["training"]["personalization"] == 0
    assert any("falls back" in warning for warning in run.metrics["warnings"])


def test_the_fallback_is_saved_exported_explained_and_inherited(tagc, tmp_path):
    log = generate_orders(np.ones(USER_COUNT, int), 0)
    pq.write_table(log, tmp_path / "log.parquet")
    _, printed = tagc("train", "--data", tmp_path / "log.parquet", "--out", tmp_path / "run", *QUICK_ARGUMENTS)
    assert "no epoch was chosen" in printed
    assert "falls back entirely to popularity" in printed
    assert "Chose epoch" not in printed

    model = tagc_dist.load(tmp_path / "run")
    recommendations = model.recommend([0], top=5, again=True)
    assert items_of(recommendations) == items_of(model.recommend(["stranger"], top=5))
    best = recommendations.to_pylist()[0]
    explanation = model.explain(0, best["item"])
    assert explanation.popularity == pytest.approx(best["score"], rel=1e-4)
    vectors = {(row["kind"], row["id"]): row["vector"] for row in model.vectors([0]).to_pylist()}
    assert np.dot(vectors["user", 0], vectors["item", best["item"]]) == pytest.approx(best["score"], rel=1e-4)

    night = pa.table({"user": [USER_COUNT], "item": [3], "timestamp": [1_700_000_000 + 60 * 86_400]})
    assert tagc_dist.train(night, start_from=tmp_path / "run").metrics["training"]["personalization"] == 0


@pytest.mark.parametrize("has_trend", [True, False])
def test_the_half_life_follows_the_log_without_validation_users(has_trend):
    log = generate_orders(np.ones(3000, int), 0)
    if has_trend:  # every third day brings new bestsellers
        periods = (log["timestamp"].to_numpy() - 1_700_000_000) // (3 * 86_400)
        log = log.set_column(1, "item", pa.array((log["item"].to_numpy() + 7 * periods) % ITEM_COUNT))
    run = tagc_dist.train(log, preset="popularity")
    assert run.metrics["training"]["validation_users"] == 0
    half_life_days = run.model.settings.model.half_life / 86_400
    assert half_life_days < 1.5 if has_trend else half_life_days > 5


def test_short_histories_with_real_tastes_stay_personalized():
    log = planted_tastes(users=2000, items=160, mean_history=4)
    log = log.filter(np.random.default_rng(0).random(len(log)) < 0.6)
    metrics = tagc_dist.train(log, **QUICK, **{"train.refit": False}).metrics
    assert metrics["training"]["personalization"] == 1
    assert metrics["test"]["ndcg@10"] > 3 * metrics["popularity"]["test"]["ndcg@10"]
    assert metrics["warnings"] == []


def test_a_dense_log_without_validation_stays_personalized(log):
    metrics = tagc_dist.train(log, **QUICK, data={"valid_share": 0}).metrics
    assert metrics["training"]["personalization"] == 1
    assert metrics["warnings"] == ["There are no validation users, so no epoch was chosen and the last one is kept."]


def test_a_choice_or_metric_that_rests_on_few_users_says_so(tagc, tmp_path):
    pq.write_table(planted_tastes(users=12, items=40), tmp_path / "log.parquet")
    _, printed = tagc("train", "--data", tmp_path / "log.parquet", "--out", tmp_path / "run", *QUICK_ARGUMENTS)
    metrics = tagc_dist.train(tmp_path / "log.parquet", out=tmp_path / "run", **QUICK).metrics
    validation_users = metrics["cold_start"]["valid"]["users"]
    test_users = metrics["cold_start"]["test"]["users"]
    tagc_dist.report(tmp_path / "run", tmp_path / "report.html")
    for text in (printed, (tmp_path / "report.html").read_text()):
        assert f"The epoch was chosen on only {validation_users} validation user(s)" in text
        assert f"The test metrics rest on only {test_users} user(s)" in text
        assert "A row of under 100 users rests on too few" in text

    evaluation = tagc_dist.load(tmp_path / "run").evaluate(pa.table({"user": ["jazz-fan-0"], "item": ["new"]}))
    assert "rest on only 1 user(s)" in evaluation.warnings[0]
