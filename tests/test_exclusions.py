"""What the user excludes stays excluded: dislikes, negative events, and ids that a warm start filters out."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from logs import saved
from support import QUICK, files_of, items_of, pairs_of, same_weights

import tagc_dist
from tagc_dist import TagcError

USER_COUNT = 30
ITEM_COUNT = 12
START = 1_700_000_000
DAY = 86_400


@pytest.fixture(scope="module")
def feedback():
    """Each user likes four items and dislikes two. The user `critic` has only dislikes."""
    rng = np.random.default_rng(0)
    rows = [
        {"user": f"u{user}", "item": int(item), "is_liked": rank < 4, "timestamp": START + rank * DAY}
        for user in range(USER_COUNT)
        for rank, item in enumerate(rng.permutation(ITEM_COUNT)[:6])
    ]
    rows += [{"user": "critic", "item": item, "is_liked": False, "timestamp": START} for item in (0, 1)]
    return pa.Table.from_pylist(rows)


def add_column(feedback, name, positive, negative):
    return feedback.append_column(name, pc.if_else(feedback["is_liked"], positive, negative))


def recommend_everything(model, **options):
    users = [f"u{user}" for user in range(USER_COUNT)] + ["critic"]
    return pairs_of(model.recommend(users, top=ITEM_COUNT, **options))


def get_all_pairs(feedback):
    return {(user, item) for user in feedback["user"].to_pylist() for item in range(ITEM_COUNT)}


NEGATIVE_FEEDBACK = {
    "weight 0": (("event", "like", "meh"), {"weights": {"like": 1, "meh": 0}, "masked": ["like", "meh"]}),
    "weight 0, all masked": (("event", "like", "meh"), {"weights": {"like": 1, "meh": 0}}),
    "min_rating": (("rating", 5, 1), {"min_rating": 4}),
    "positive_rating": (("rating", 5, 1), {"positive_rating": 4}),
    "filter on the rating": (("rating", 5, 1), {"where": "rating >= 4"}),
    "filter on the event": (("event", "like", "dislike"), {"where": "event = like"}),
    "negative event": (("action", "like", "Thumbs Down"), {}),
    "return": (("quantity", 1, -1), {}),
}


@pytest.mark.parametrize(("column", "settings"), NEGATIVE_FEEDBACK.values(), ids=NEGATIVE_FEEDBACK)
def test_a_row_that_does_not_train_is_never_recommended(feedback, column, settings, tmp_path):
    log = add_column(feedback, *column)
    tagc_dist.train(log, out=tmp_path / "first", preset="popularity", data=settings)
    night = log.slice(0, 1).set_column(0, "user", pa.array(["newcomer"]))
    tagc_dist.train(night, out=tmp_path / "next", start_from=tmp_path / "first")
    disliked = pairs_of(feedback.filter(pc.invert(feedback["is_liked"])))
    for name in ("first", "next"):
        model = tagc_dist.load(tmp_path / name)
        assert recommend_everything(model) == get_all_pairs(feedback) - pairs_of(feedback)
        assert recommend_everything(model, again=True) == get_all_pairs(feedback) - disliked
        assert "critic" not in model.recommend()["user"].to_pylist()


@pytest.mark.parametrize("preset", ["tagc", "ease"])
def test_every_model_masks_dislikes_also_those_of_a_history(feedback, preset):
    log = add_column(feedback, "event", "like", "dislike")
    model = tagc_dist.train(log, preset=preset, **QUICK).model
    assert recommend_everything(model) == get_all_pairs(feedback) - pairs_of(feedback)
    for event_types in (["like", "dislike"], ["dislike", "dislike"]):
        history = pa.table({"user": ["visitor"] * 2, "item": [3, 4], "event": event_types})
        assert set(items_of(model.recommend(history=history, top=ITEM_COUNT))) == set(range(ITEM_COUNT)) - {3, 4}
    with pytest.raises(TagcError, match="no interactions to evaluate on"):
        model.evaluate(history)


@pytest.mark.parametrize(
    ("column", "settings"),
    [
        (("event", "buy", "view"), {"weights": {"buy": 1, "view": 0}, "masked": ["buy"]}),
        (("event", "buy", "view"), {"where": "event = buy"}),
        (("status", "paid", "open"), {"where": "status = paid"}),
        (("rating", 5, 1), {"min_rating": 4, "before": "2023-11-18"}),
    ],
)
def test_other_rows_that_are_left_out_mask_nothing(feedback, column, settings):
    log = add_column(feedback.slice(0, 6 * USER_COUNT), *column)
    model = tagc_dist.train(log, preset="popularity", data=settings).model
    assert recommend_everything(model) == get_all_pairs(feedback) - pairs_of(feedback.filter(feedback["is_liked"]))


def test_a_user_below_min_interactions_is_not_offered_their_own_item(feedback):
    model = tagc_dist.train(feedback, preset="popularity", data={"min_interactions": 3}).model
    assert set(items_of(model.recommend(["critic"], top=ITEM_COUNT))) == set(range(2, ITEM_COUNT))


def test_a_new_dislike_is_other_data(feedback, tmp_path):
    log = add_column(feedback, "rating", 5, 1)
    tagc_dist.train(log.slice(0, len(log) - 1), out=tmp_path, preset="popularity", data={"min_rating": 4})
    with pytest.raises(TagcError, match="other data"):
        tagc_dist.train(log, out=tmp_path, preset="popularity", data={"min_rating": 4})


NEGATIVE_EVENTS = ["dislike", "remove_from_cart", "Product Removed", "cart-remove", "thumbsDown", "refunds", "unlike"]
POSITIVE_EVENTS = ["view", "add_to_cart", "like", "returning_visit", "skipper", "Order Completed", "follow"]


def test_negative_event_types_do_not_train_and_are_counted():
    event_types = NEGATIVE_EVENTS + POSITIVE_EVENTS
    log = pa.table({"user": [1] * len(event_types), "item": event_types, "event_type": event_types})
    inspection = tagc_dist.inspect(log)
    assert inspection["skipped"] == {"negative event": len(NEGATIVE_EVENTS)}
    assert tagc_dist.train(log, preset="popularity").model.items.values.sort().to_pylist() == sorted(POSITIVE_EVENTS)
    assert tagc_dist.inspect(log, data={"event": False})["skipped"] == {}
    assert tagc_dist.inspect(log, data={"weights": dict.fromkeys(event_types, 1)})["skipped"] == {}


def test_a_column_that_no_setting_uses_never_refuses_a_file():
    columns = {"user": [1, 2], "item": [1, 2], "rating": ["good", "bad"], "stars": [1, 2], "event": [{"a": 1}] * 2}
    assert tagc_dist.inspect(pa.table(columns))["interactions"] == 2
    tickets = pa.table({"user": [1, 2], "event": ["return", "hide"]})
    assert tagc_dist.inspect(tickets, data={"item": "event"})["interactions"] == 2


def test_inspect_and_train_show_the_values_and_the_setting(tagc, tmp_path, capsys):
    path = saved(tmp_path, "user,item,stars,event\n1,1,5,like\n1,2,1,like\n2,1,5,dislike\n")
    expected = [
        "The column 'stars' holds '1': 1, '5': 2. Every rating trains as a positive, the lowest too. data.min_rating",
        "The column 'event' holds 'like': 2, 'dislike': 1. All event types train alike, except the negative 'dislike'.",
    ]
    _, printed = tagc("inspect", path)
    assert all(line in printed for line in expected)
    logging.getLogger("tagc_dist").handlers[0].setStream(log_file := (tmp_path / "log.txt").open("w"))
    tagc_dist.train(path, preset="popularity")
    log_file.close()
    assert all(line in (tmp_path / "log.txt").read_text() for line in expected)


@pytest.fixture(scope="module")
def parent(feedback, tmp_path_factory):
    log = add_column(feedback, "rating", 5, 1).rename_columns({"user": "user_id"})
    return tagc_dist.train(log, out=tmp_path_factory.mktemp("parent"), **QUICK, data={"min_rating": 4})


NIGHTS = {
    "with their rows": "user_id,item,rating,timestamp\nu7,3,5,1700600000\nu8,3,5,1700600000\n",
    "without their rows": "user_id,item,rating,timestamp\nu8,3,5,1700600000\n",
    "empty": "user_id,item,rating,timestamp\n",
}


@pytest.mark.parametrize("night", NIGHTS.values(), ids=NIGHTS)
@pytest.mark.parametrize(
    "settings", [{"where": "user_id != u7"}, {"where": "User ID not matches ^u7$"}, {"missing_values": ["u7"]}]
)
def test_a_filter_on_user_ids_reaches_the_stored_events(parent, night, settings, tmp_path):
    tagc_dist.train(saved(tmp_path, night), out=tmp_path / "next", start_from=parent.path, data=settings)
    model = tagc_dist.load(tmp_path / "next")
    assert set(model.users.values.to_pylist()) == {f"u{user}" for user in range(USER_COUNT) if user != 7}
    assert "u7" not in model.seen.users.values.to_pylist()
    recommendations = model.recommend(["u7"], top=ITEM_COUNT)
    assert recommendations["popular"].to_pylist() == [True] * ITEM_COUNT

    later = tagc_dist.train(saved(tmp_path, NIGHTS["with their rows"]), start_from=tmp_path / "next")
    assert "u7" not in later.model.users.values.to_pylist()


def test_a_filter_on_item_ids_reaches_the_stored_events(parent, tmp_path):
    night = saved(tmp_path, NIGHTS["without their rows"])
    model = tagc_dist.train(night, start_from=parent.path, data={"where": ["item >= 2", "item != 5"]}).model
    assert set(items_of(model.recommend(["stranger"], top=ITEM_COUNT))) == set(range(ITEM_COUNT)) - {0, 1, 5}


def test_missing_values_reach_the_stored_events_of_given_splits(run, parts):
    user = run.model.users.values[0].as_py()
    model = tagc_dist.train(parts, start_from=run.path, data={"missing_values": [user]}).model
    assert len(model.users) == len(run.model.users) - 1
    assert user not in model.users.values.to_pylist()


def test_a_filter_that_cannot_reach_the_stored_events_says_so(parent, caplog):
    night = pa.table({"user_id": ["u1"], "item": [3], "rating": [5], "shop": ["web"]})
    tagc_dist.train(night, start_from=parent.path, data={"where": "shop = web"})
    assert "data.where='shop = web' applies to the new rows only" in caplog.text


@pytest.mark.parametrize("rows", ["", "u3,3,1,1700600000\n,3,5,1700600000\n"], ids=["header only", "no row trains"])
def test_a_night_without_interactions_carries_the_model_over(tagc, parent, rows, tmp_path):
    before = files_of(parent.path)
    night = saved(tmp_path, NIGHTS["empty"] + rows)
    command = "train", "--data", night, "--from", parent.path, "--out", tmp_path / "next"
    status, printed = tagc(*command)
    assert status == 0
    assert "the model was carried over" in printed
    assert tagc(*command) == (0, printed)
    assert files_of(parent.path) == before

    model = tagc_dist.load(tmp_path / "next")
    assert model.origin.parent == parent.model.id
    assert same_weights(model, parent.model)
    new_dislikes = {("u3", 3)} if rows else set()
    assert recommend_everything(model) == recommend_everything(parent.model) - new_dislikes
    tagc_dist.report(tmp_path / "next", tmp_path / "report.html")
    later = tagc_dist.train(saved(tmp_path, NIGHTS["with their rows"]), start_from=tmp_path / "next")
    assert later.metrics["training"]["epochs"] > 0
    with pytest.raises(TagcError, match="is empty"):
        tagc_dist.train(saved(tmp_path, NIGHTS["empty"]))


@pytest.mark.parametrize("night", ["user_id,item,account_id\n", ""], ids=["header only", "no bytes"])
def test_an_empty_night_applies_no_filter_of_another_column_to_ids(night, tmp_path):
    log = pa.table({"user_id": [1, 2, 12], "item": [1, 2, 3], "account_id": [12] * 3})
    tagc_dist.train(log, out=tmp_path / "run", preset="popularity", data={"where": "account_id = 12"})
    model = tagc_dist.train(saved(tmp_path, night), start_from=tmp_path / "run").model
    assert len(model.users) == 3


def test_an_empty_night_finds_the_id_column_by_position(tmp_path):
    log = saved(tmp_path, "who,what\n1,1\n7,2\n")
    tagc_dist.train(log, out=tmp_path / "run", preset="popularity", data={"user": 0, "item": 1, "header": True})
    night = saved(tmp_path, "who,what\n")
    model = tagc_dist.train(night, start_from=tmp_path / "run", data={"where": "who != 7"}).model
    assert model.users.values.to_pylist() == ["1"]


def test_an_empty_night_keeps_the_k_core(feedback, tmp_path):
    log = add_column(feedback, "rating", 5, 1)
    settings = {"positive_rating": 4, "min_interactions": 6}
    first = tagc_dist.train(log, out=tmp_path, preset="popularity", data=settings).model
    assert tagc_dist.train(log.slice(0, 0), start_from=tmp_path).model.recommend().num_rows == len(first.recommend())


def test_given_splits_may_be_empty_in_a_warm_start(run, tmp_path):
    for name in ("train", "test"):
        saved(tmp_path, "user,item\n", f"{name}.csv")
    assert same_weights(tagc_dist.train(tmp_path, start_from=run.path).model, run.model)


UUIDS = [f"{index:08x}-aaaa-bbbb-cccc-{index:012x}" for index in range(6)]
RESPELLED_IDS = {
    "padding dropped": (["00001", "00002", "00003", "12345"], [1, 2, 12345]),
    "padding added": ([1, 2, 3], ["001", "002", "999"]),
    "padding after a prefix": (["C001", "C002", "C003"], ["C1", "C2"]),
    "decimal point": ([7, 8, 9], ["7.0", "8.0", "guest-1"]),
    "letter case": (["ab1", "ab2", "ab3"], ["AB1", "AB2"]),
    "hyphens and letter case": (UUIDS, [text.replace("-", "").upper() for text in UUIDS]),
    "formula and padding": ([48, 49, 50], ['="00048"', '="00049"']),
    "thousands separator": ([1048, 1049, 7], ["1,048", "1,049", "7"]),
    "hyphens": (UUIDS, [text.replace("-", "") for text in UUIDS]),
}


@pytest.mark.parametrize("side", ["user", "item"])
@pytest.mark.parametrize(("stored_ids", "new_ids"), RESPELLED_IDS.values(), ids=RESPELLED_IDS)
def test_a_warm_start_refuses_respelled_ids(side, stored_ids, new_ids, tmp_path):
    def build_log(ids):
        return pa.table({"user": ["x"] * len(ids), "item": ["x"] * len(ids), side: ids})

    tagc_dist.train(build_log(stored_ids), out=tmp_path, preset="popularity")
    with pytest.raises(TagcError, match=rf"{side} id\(s\) of the new data differ .* data\.check_ids=false"):
        tagc_dist.train(build_log(new_ids), start_from=tmp_path)
    run = tagc_dist.train(build_log(new_ids), start_from=tmp_path, data={"check_ids": False})
    assert run.metrics["data"][f"{side}s"] == len({*map(str, stored_ids + new_ids)})


def test_ids_that_only_resemble_stored_ones_stay_distinct(tmp_path):
    stored_ids = ["007", "008", "010", "011", "012"]
    tagc_dist.train(pa.table({"user": stored_ids, "item": [1] * 5}), out=tmp_path, preset="popularity")
    night = pa.table({"user": ["7", "8", "010", "011", "012"], "item": [2] * 5})
    assert tagc_dist.train(night, start_from=tmp_path).metrics["data"]["users"] == 7
