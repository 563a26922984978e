"""Recent popularity, repeats, and kinds of event."""

from collections import Counter
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, items_of, pairs_of, same_weights

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.data.dates import SECOND
from tagc_dist.data.events import TIME, WEIGHT, Events
from tagc_dist.data.synthetic import planted_tastes
from tagc_dist.data.timeline import Timeline
from tagc_dist.recommender.cases import Cases

ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5), st.integers(0, 9), st.sampled_from([1, 4])), min_size=1)
CUT = date(2024, 4, 15)  # where the shop's test part begins
KINDS = {"weights": {"view": 0.1, "buy": 1, "error": 0}, "masked": ["buy"]}


def events_of(rows):
    users, items, times, weights = np.array(rows).T
    return Events.of_rows(users, items, {TIME: times * SECOND, WEIGHT: weights.astype(np.float32)}, (4, 6))


@given(ROWS, st.sampled_from([0, 0.5]))
def test_a_pair_weighs_by_its_events_kinds_and_baskets(rows, recency):
    squares = np.zeros((4, 6))
    for user, item, time, weight in set(rows):
        later_baskets = {other[2] for other in rows if other[0] == user and other[2] >= time}
        squares[user, item] += (weight * len(later_baskets) ** -recency) ** 2
    means = squares.sum(axis=1, keepdims=True) / (squares > 0).sum(axis=1, keepdims=True).clip(min=1)
    np.testing.assert_allclose(events_of(rows).weights(recency).toarray() ** 2 * means, squares, rtol=1e-5)


@given(ROWS, ROWS)
def test_a_case_sees_no_popularity_from_its_future(rows, held_out):
    events = events_of([(*row[:3], 1) for row in rows])
    users = np.unique([row[0] for row in held_out])
    cases = Cases.of(users, events, events.pairs, events_of(held_out)).in_time(Timeline(events), np.inf)
    for user, period in zip(users, cases.periods, strict=True):
        moment = min(row[2] for row in held_out if row[0] == user)
        counts = Counter(item for _, item in {row[:2] for row in rows if row[2] < moment})
        assert cases.recents[period].tolist() == [counts[item] for item in range(6)]


def test_the_fallback_is_recent_popularity():
    old, new = [(user, "old", 0) for user in range(8)], [(user, "new", 3) for user in range(4)]
    log = pa.table([*zip(*old, *new, strict=True)], ["user", "item", "timestamp"])
    nothing_held_out = {"valid_share": 0, "test_share": 0}
    model = tagc_dist.train(log, preset="popularity", data=nothing_held_out, model={"half_life": "1s"}).model
    found = model.recommend(["stranger"]).to_pydict()
    assert (found["item"], found["score"]) == (["new", "old"], pytest.approx([0.8, 0.2], abs=1e-4))


def test_times_improve_the_model_and_the_baseline(shop, orders, tmp_path):
    earlier, later = (orders.filter(test(orders["date"], CUT)) for test in (pc.less, pc.greater_equal))
    timed, untimed = (
        tagc_dist.train(earlier, **QUICK, data={"time": time}).model.evaluate(later, repeats="skip")
        for time in (None, False)
    )
    assert timed.metrics["ndcg@10"] > 1.2 * untimed.metrics["ndcg@10"]
    assert timed.popularity["ndcg@10"] > 2 * untimed.popularity["ndcg@10"]


def test_the_test_parts_times_and_items_do_not_reach_the_model(shop, orders):
    earlier, later = (orders.filter(test(orders["date"], CUT)) for test in (pc.less, pc.greater_equal))
    nonsense = later.set_column(1, "item", later["item"][::-1])
    settings = {**QUICK, "data.valid_from": date(2024, 4, 1), "data.test_from": CUT, "train.refit": False}
    assert same_weights(
        *(tagc_dist.train(pa.concat_tables([earlier, end]), **settings).model for end in (later, nonsense))
    )


@pytest.mark.parametrize("span", ["10d", timedelta(days=10)])
def test_items_without_recent_activity_can_be_left_out(shop, orders, span):
    active = set(items_of(orders.filter(pc.field("date") >= pc.max(orders["date"]).as_py() - timedelta(days=10))))
    everything = items_of(shop.model.recommend(["stranger"], top=1000))
    found = items_of(shop.model.recommend(["stranger"], top=1000, active_within=span))
    assert found == [item for item in everything if item in active] != everything


def test_recent_activity_needs_times_and_a_unit(run, shop):
    with pytest.raises(TagcError, match="log had times"):
        run.model.recommend(active_within="10d")
    with pytest.raises(TagcError, match="must have a unit"):
        shop.model.recommend(active_within="10")


def test_a_run_counts_repeats_beside_buy_it_again(shop):
    found = shop.metrics["repeats"]
    assert found["ndcg@10"] > found["buy_again"]["ndcg@10"] > found["popularity"]["ndcg@10"]


def test_where_users_mostly_repeat_their_own_items_come_first(log):
    weekly = pa.concat_tables(log.append_column("timestamp", pa.repeat(week, len(log))) for week in (1, 3))
    novelties = planted_tastes(300, 160, 4, seed=1)[::10]
    weekly = pa.concat_tables([weekly, novelties.append_column("timestamp", pa.repeat(2, len(novelties)))])
    model = tagc_dist.train(weekly, **QUICK, data={"test_share": 0}).model
    assert model.scorer.blend.again
    assert len(pairs_of(model.recommend(top=3, again=True)) - pairs_of(weekly)) < 20


def test_evaluate_skips_or_counts_repeats_and_refuses_events_that_were_trained_on():
    rows = [("ann", "tea", 1), ("ann", "tea", 2), ("ann", "jam", 3), ("bob", "jam", 3), ("bob", "egg", 3)]
    log = pa.table([*zip(*rows, strict=True)], ["user", "item", "timestamp"])
    model = tagc_dist.train(log, preset="popularity", data={"valid_share": 0, "test_share": 0}).model
    later = pa.table({"user": ["ann", "bob"], "item": ["tea", "tea"], "timestamp": [9, 9]})
    with pytest.raises(TagcError, match="--repeats skip or count"):
        model.evaluate(later)
    skipped, counted = (model.evaluate(later, repeats=how) for how in ("skip", "count"))
    assert (skipped.cold_start["users"], skipped.metrics["ndcg@5"], skipped.buy_again) == (1, 1, None)
    assert counted.buy_again["ndcg@5"] == pytest.approx((1 + 1 / np.log2(4)) / 2)  # first for ann, third for bob
    with pytest.raises(TagcError, match="Evaluate on later events"):
        model.evaluate(log, repeats="count")


@pytest.fixture(scope="module")
def browsing():
    """Purchases follow tastes, and the more numerous views follow other ones."""
    buys, views = planted_tastes(300, 160, 10), planted_tastes(300, 160, 25, seed=1)
    users = views["user"].unique()
    views = views.set_column(0, "user", users.take((pc.index_in(views["user"], users).to_numpy() + 1) % len(users)))
    return pa.concat_tables(
        table.append_column("Event Type", pa.repeat(kind, len(table)))
        for table, kind in ((buys, "Buy"), (views, "view"), (views[:5], "error"))
    )


@pytest.mark.parametrize("preset", ["tagc", "ease"])
def test_heavier_kinds_decide_the_lists(browsing, preset):
    def share_by_taste(weights):
        model = tagc_dist.train(browsing, preset=preset, **QUICK, data={"weights": KINDS["weights"] | weights}).model
        return np.mean([user.split("-")[0] == item.split("-")[0] for user, item in pairs_of(model.recommend(top=3))])

    assert share_by_taste({}) > 0.8 > 0.6 > share_by_taste({"view": 1})


def test_only_some_kinds_are_masked(browsing, tmp_path):
    run = tagc_dist.train(browsing, out=tmp_path, **QUICK, data=KINDS)
    bought, offered = (
        pairs_of(browsing.filter(pc.field("Event Type") == "Buy")),
        tagc_dist.load(tmp_path).recommend(top=160),
    )
    assert len(offered) == 300 * 160 - len(bought)
    assert not pairs_of(offered) & bought
    assert run.metrics["data"]["skipped"]["weight 0 in data.weights"] == 5
    history = pa.table({"user": ["new"] * 2, "item": ["jazz-0", "jazz-8"], "event": ["view", "buy"]})
    assert {"jazz-0", "jazz-8"} & {*items_of(run.model.recommend(history=history, top=160))} == {"jazz-0"}


def test_a_kind_without_a_weight_is_named(browsing):
    with pytest.raises(TagcError, match="lacks the event 'error'"):
        tagc_dist.train(browsing, data={"weights": {"view": 0.1, "buy": 1}})
