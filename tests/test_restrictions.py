"""Allow-lists and block-lists that apply per user."""

import gzip

import pandas as pd
import polars
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import items_of, pairs_of

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.evaluation import ranking

USERS = ["jazz-fan-8", "rock-fan-9", "visitor", "unknown-1", "unknown-2"]
HISTORY = {"visitor": ["jazz-0"]}
ITEM_SETS = st.sets(st.sampled_from([f"jazz-{8 * index}" for index in range(20)]))
PER_USER_SETS = st.dictionaries(st.sampled_from(USERS), ITEM_SETS)
PAIRS = {(1, 11), (1, 12), (2, 13), (2, 14)}
PAIR_TABLE = pd.DataFrame(sorted(PAIRS), columns=["user_id", "item_id"])


@pytest.fixture(scope="module")
def models(run, log):
    baselines = {preset: tagc_dist.train(log, preset=preset).model for preset in ("ease", "popularity")}
    return {"tagc": run.model, **baselines}


@pytest.fixture(scope="module")
def small_run(tmp_path_factory):
    """Users 1 and 2 have only item 10, and the user column has a custom name."""
    pairs = [(1, 10), (2, 10), *((user, item) for user in range(3, 9) for item in range(10, 15))]
    table = pd.DataFrame(pairs, columns=["shopper", "item"])
    return tagc_dist.train(table, out=tmp_path_factory.mktemp("run"), preset="popularity", data={"user": "shopper"})


def get_user_items(restriction, user):
    return restriction.get(user, set()) if isinstance(restriction, dict) else restriction


@pytest.mark.parametrize("preset", ["tagc", "ease", "popularity"])
@given(
    allow=st.none() | ITEM_SETS.filter(len) | PER_USER_SETS.filter(lambda sets: any(sets.values())),
    block=ITEM_SETS | PER_USER_SETS,
    again=st.booleans(),
)
def test_restrictions_filter_each_users_full_ranking(models, preset, allow, block, again):
    model = models[preset]
    full_ranking = model.recommend(USERS, history=HISTORY, top=1000, again=again).to_pylist()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "MOST_USERS_AT_ONCE", 3)
        actual = model.recommend(USERS, history=HISTORY, top=3, allow=allow, block=block, again=again).to_pylist()
    for user in USERS:
        scores = {row["item"]: row["score"] for row in full_ranking if row["user"] == user}
        allowed_items = scores if allow is None else get_user_items(allow, user)
        candidates = [item for item in scores if item in allowed_items and item not in get_user_items(block, user)]
        actual_items = [row["item"] for row in actual if row["user"] == user]
        assert set(actual_items) <= set(candidates)
        assert [scores[item] for item in actual_items] == pytest.approx([scores[item] for item in candidates[:3]])


def test_per_user_allow_list_combines_with_active_within(shop):
    model = shop.model
    user = model.users.values[0].as_py()
    allowed_items = model.items.values.to_pylist()[::2]
    active_items = items_of(model.recommend([user], top=1000, active_within="7d"))
    actual = items_of(model.recommend(allow={user: allowed_items}, top=1000, active_within="7d"))
    assert actual == [item for item in active_items if item in allowed_items]
    assert 0 < len(actual) < len(items_of(model.recommend(allow={user: allowed_items}, top=1000)))


def write_partitions(path):
    for user, rows in PAIR_TABLE.groupby("user_id"):
        (path / f"user_id={user}").mkdir(parents=True)
        rows[["item_id"]].to_parquet(path / f"user_id={user}" / "part.parquet", index=False)


WRITERS = {
    "pairs.csv": lambda path: PAIR_TABLE.to_csv(path, index=False),
    "custom.csv": lambda path: PAIR_TABLE.set_axis(["shopper", "id"], axis=1).iloc[:, ::-1].to_csv(path, index=False),
    "pairs.csv.gz": lambda path: path.write_bytes(gzip.compress(PAIR_TABLE.to_csv(sep=";").encode())),
    "spaces.txt": lambda path: PAIR_TABLE.to_csv(path, sep=" ", index=False),
    "pairs.jsonl": lambda path: PAIR_TABLE.to_json(path, orient="records", lines=True),
    "pairs.parquet": PAIR_TABLE.to_parquet,
    "pairs.xlsx": lambda path: PAIR_TABLE.to_excel(path, index=False),
    "partitioned": write_partitions,
}


def assert_applies_per_user(model, source):
    assert pairs_of(model.recommend(allow=source)) == PAIRS
    assert pairs_of(model.recommend(block=source)) == {(1, 13), (1, 14), (2, 11), (2, 12)}
    with pytest.raises(TagcError, match="block lists items per user, but similar items have no user"):
        model.similar(block=source)


@pytest.mark.parametrize("name", WRITERS)
def test_file_with_user_column_applies_per_user(small_run, tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert_applies_per_user(small_run.model, tmp_path / name)


@pytest.mark.parametrize(
    "source",
    [
        PAIR_TABLE,
        PAIR_TABLE.set_index("user_id"),
        pa.table(PAIR_TABLE),
        polars.from_pandas(PAIR_TABLE),
        {1: [11, 12], "2": {13, 14}},
    ],
    ids=["pandas", "pandas index", "arrow", "polars", "mapping"],
)
def test_table_with_user_column_applies_per_user(small_run, source):
    assert_applies_per_user(small_run.model, source)


def test_partition_in_the_given_path_is_no_user_column(small_run, tmp_path):
    (tmp_path / "client=acme").mkdir()
    (tmp_path / "client=acme" / "stock.csv").write_text("item\n11\n")
    assert pairs_of(small_run.model.recommend(allow=tmp_path / "client=acme")) == {(1, 11), (2, 11)}


def test_command_counts_users_without_allowed_items(tagc, small_run, tmp_path, caplog):
    (tmp_path / "allow.csv").write_text("user,item\n1,11\n01,12\n")
    small_run.model.recommend(allow=tmp_path / "allow.csv")
    assert "7 of the 8 requested users get no recommendations" in caplog.text
    assert "1 of the 2 users in" in caplog.text
    status, stdout = tagc("recommend", small_run.path, "--allow", tmp_path / "allow.csv")
    assert (status, [line.split()[:2] for line in stdout.splitlines()[1:]]) == (0, [["1", "11"]])


def test_unlisted_user_gets_an_empty_table(small_run):
    table = small_run.model.recommend([2], allow={1: [11]})
    assert (len(table), table.schema) == (0, small_run.model.recommend([2]).schema)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "1,11\n2,13\n"}, "no item column.*Add a header"),
        ({"a.txt": "1 11\n2 13\n"}, "separated by spaces.*Add a header"),
        ({"a.csv": "user_id\n11\n"}, "no item column"),
        ({"a.csv": "user,customer,item\n1,2,11\n"}, "more than one user column"),
        ({"a.csv": "user,item\n1,11\n,12\n"}, "line 3: the row has an item but no user"),
        ({"a.json": '{"1": [11, 12]}'}, "under the key '1', which is a user id"),
        ({"a.csv": "user,item\n1,11\n", "b.csv": "item\n12\n"}, "b.csv has none"),
    ],
)
def test_ambiguous_file_is_rejected(small_run, tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(TagcError, match=message):
        small_run.model.recommend(block=tmp_path)


@pytest.mark.parametrize(
    ("block", "message"),
    [({11: True}, "Each value of block must be a list"), ({"user": [1], "item": [11]}, "Pass columns as a table")],
)
def test_mapping_of_another_shape_is_rejected(small_run, block, message):
    with pytest.raises(TagcError, match=message):
        small_run.model.recommend(block=block)
