from collections import Counter

import polars
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import QUICK, items_of, pairs_of

import tagc_dist
from tagc_dist import TagcError


def test_every_user_gets_ranked_items_that_they_do_not_have(run, log):
    lists = tagc_dist.load(run.path).recommend(top=7)
    assert lists.equals(run.model.recommend(top=7))
    assert lists.column_names == ["user", "item", "rank", "score", "popular", "model_id"]
    assert not any(lists["popular"].to_pylist())
    assert lists["rank"].to_pylist() == list(range(1, 8)) * 300
    scores = lists["score"].to_numpy().reshape(300, 7)
    assert (scores[:, :-1] >= scores[:, 1:]).all()
    assert not pairs_of(lists) & pairs_of(log)


def test_users_come_back_once_each_in_the_order_asked(run):
    lists = run.model.recommend(users=["rock-fan-9", "jazz-fan-0", "rock-fan-9"], top=2)
    assert lists["user"].to_pylist() == ["rock-fan-9"] * 2 + ["jazz-fan-0"] * 2
    assert len(run.model.recommend(users=[])) == 0


def test_a_new_user_with_a_known_users_history_gets_their_list(run, log):
    history = [item for user, item in pairs_of(log) if user == "jazz-fan-8"]
    assert items_of(run.model.recommend(history={"twin": history})) == items_of(run.model.recommend(["jazz-fan-8"]))


def test_fresh_history_adds_to_a_known_users_own(run, log):
    first = items_of(run.model.recommend(["jazz-fan-8"]))[0]
    history = [first, *(item for user, item in pairs_of(log) if user == "jazz-fan-8")]
    found = items_of(run.model.recommend(history={"jazz-fan-8": [first]}))
    assert found == items_of(run.model.recommend(history={"twin": history}))
    assert first not in found


@pytest.mark.parametrize("asked", [{"users": ["new"]}, {"history": {"new": []}}, {"history": {"new": ["unheard-of"]}}])
def test_a_user_with_nothing_known_gets_popular_items_marked_as_such(run, parts, asked):
    counts = Counter(items_of(pq.read_table(parts / "train.parquet")))
    found = items_of(lists := run.model.recommend(**asked, top=5))
    assert [counts[item] for item in found] == [count for _, count in counts.most_common(5)]
    assert lists["popular"].to_pylist() == [True] * 5


def test_a_user_with_every_item_gets_an_empty_list_and_one_with_most_a_short_one(log):
    items = sorted(set(items_of(log)))
    greedy = pa.table({"user": ["all"] * len(items) + ["most"] * (len(items) - 2), "item": items + items[2:]})
    model = tagc_dist.train(pa.concat_tables([log, greedy]), **QUICK).model
    assert pairs_of(model.recommend(["all", "most"], top=1000)) == {("most", item) for item in items[:2]}


@pytest.mark.parametrize(
    "ids", [["007", "7", "NA", "null", 'é,"x', "1234567890123456789"], [7, 0, -1, 2**63 - 1, 1234567890123456789, 8]]
)
def test_ids_come_back_as_they_went_in(ids, tmp_path):
    pairs = [(user, ids[(place + step) % 6]) for place, user in enumerate(ids) for step in range(2)]
    tagc_dist.train(polars.DataFrame(pairs, ["user", "item"], orient="row"), out=tmp_path / "run", **QUICK)
    model, expected = tagc_dist.load(tmp_path / "run"), {(user, item) for user in ids for item in ids} - set(pairs)
    model.write_recommendations(tmp_path / "lists.parquet")
    assert pairs_of(tmp_path / "lists.parquet") == expected
    model.write_recommendations(tmp_path / "lists.csv")
    as_text = pyarrow.csv.ConvertOptions(column_types={"user": pa.string(), "item": pa.string()})
    found = pairs_of(pyarrow.csv.read_csv(tmp_path / "lists.csv", convert_options=as_text))
    assert found == {(str(user), str(item)) for user, item in expected}
    assert items_of(model.recommend([str(ids[0])])) == items_of(model.recommend([ids[0]]))


def test_a_csv_list_holds_no_formula(run, tmp_path):
    run.model.write_recommendations(tmp_path / "lists.csv", history={"=1+1": ["jazz-0"]}, top=1)
    assert (tmp_path / "lists.csv").read_text().splitlines()[1].startswith('"\'=1+1"')


def test_a_history_file_may_have_the_training_layout_or_the_usual_names(log, tmp_path):
    swapped = log.select(["item", "user"]).rename_columns(["what", "who"])
    model = tagc_dist.train(swapped, data={"user": 1, "item": 0}, **QUICK).model
    expected = model.recommend(history={"new": ["jazz-0"]})
    for table in ({"what": ["jazz-0"], "who": ["new"]}, {"user": ["new"], "item": ["jazz-0"]}):
        assert model.recommend(history=pa.table(table)).equals(expected)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"top": 0}, "top must be"),
        ({"top": 2.5}, "top must be"),
        ({"users": "jazz-fan-0"}, "must be a list of ids"),
        ({"users": [None]}, "empty id"),
        ({"history": {"new": "jazz-0"}}, "must be a list of ids"),
        ({"history": 5}, "Expected a path"),
    ],
)
def test_a_bad_request_is_explained(run, asked, message):
    with pytest.raises(TagcError, match=message):
        run.model.recommend(**asked)


def test_evaluate_hides_the_scored_pairs_from_history_and_mask(run, parts):
    both = pa.concat_tables([pq.read_table(parts / f"{name}.parquet") for name in ("valid", "test")])
    assert run.model.evaluate(both).metrics["recall@20"] > 0.5
    # Given back as history, the scored pairs would mask themselves.
    assert run.model.evaluate(both, history=both) == run.model.evaluate(both)


def test_evaluate_scores_new_users_from_their_history(run):
    scored = pa.table({"user": ["new"], "item": items_of(run.model.recommend(history={"new": ["jazz-0"]}, top=1))})
    assert run.model.evaluate(scored).cold_start["unseen_users"] == 1
    assert run.model.evaluate(scored, history={"new": ["jazz-0"]}).metrics["ndcg@5"] == 1


def test_evaluate_refuses_pairs_that_were_trained_on(run, parts):
    with pytest.raises(TagcError, match="was trained on 1 of these 1 pairs"):
        run.model.evaluate(pq.read_table(parts / "train.parquet").slice(0, 1))
