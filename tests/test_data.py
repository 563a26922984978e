import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import pairs_of

import tagc_dist
from tagc_dist import TagcError, storage
from tagc_dist.config import DataSettings
from tagc_dist.data.dataset import PARTS
from tagc_dist.data.events import TIME, Events
from tagc_dist.data.splitting import load_dataset

timed_logs = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 12), st.integers(1, 6)), min_size=1, max_size=60)
logs = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=120)


def dataset_of(rows, seed=0, **settings):
    table = pa.table(list(zip(*rows, strict=True)), ["user", "item", "timestamp"][: len(rows[0])])
    return load_dataset(table, DataSettings(**settings), seed)


def first_times(rows):
    return {(user, item): time for user, item, time in sorted(rows, key=lambda row: -row[2])}


def part_pairs(dataset, part):
    users, items = getattr(dataset, part).tocoo().coords
    return pairs_of(pa.table({"user": dataset.users.take(users), "item": dataset.items.take(items)}))


@given(timed_logs)
def test_by_default_each_users_last_baskets_are_held_out(rows):
    rows = [*rows, (9, 1, 1), (9, 2, 2), (9, 3, 3)]
    dataset, times, expected = dataset_of(rows), first_times(rows), {part: set() for part in PARTS}
    for (user, item), time in times.items():
        later = sorted({one for (other, _), one in times.items() if other == user}, reverse=True)[:-1]
        expected[dict(zip(later, ["test", "valid"], strict=False)).get(time, "train")].add((user, item))
    assert {part: part_pairs(dataset, part) for part in PARTS} == expected
    assert dataset_of(rows[::-1]).fingerprint() == dataset.fingerprint()


@given(timed_logs, st.booleans())
def test_a_split_by_time_has_no_later_pair_in_an_earlier_part(rows, points_are_given):
    rows = [*rows, *((9, time, time) for time in range(1, 7))]
    settings = {"valid_from": "1970-01-01 00:00:03", "test_from": "1s"} if points_are_given else {"split": "time"}
    dataset, times = dataset_of(rows, **settings), first_times(rows)
    train, valid, test = (sorted(times[pair] for pair in part_pairs(dataset, part)) for part in PARTS[:3])
    assert train + valid + test == sorted(times.values())
    assert train[-1] < valid[0] <= valid[-1] < test[0]
    assert not points_are_given or (valid[0], test[0]) == (3, 5)
    assert dataset_of(rows[::-1], **settings).fingerprint() == dataset.fingerprint()


@given(timed_logs, st.sampled_from([13, 2**31 - 1]))
def test_a_pair_has_its_first_time_in_a_catalogue_of_any_size(rows, items):
    rows = rows * (1 if items == 13 else 4096 // len(rows) + 1)
    shape = (6 if items == 13 else 2**20, items)
    events = Events.of_rows(*np.array(rows).T[:2], {TIME: np.array(rows)[:, 2]}, shape)
    pairs, times = events.pairs, events.first_times()
    assert dict(zip(zip(*pairs.tocoo().coords, strict=True), times, strict=True)) == first_times(rows)


def test_a_split_by_time_holds_out_its_shares_and_trains(log):
    timed = log.append_column("timestamp", pa.array(np.random.default_rng(0).permutation(len(log))))
    metrics = tagc_dist.train(timed, data={"split": "time", "test_share": 0.2}, train={"epochs": 3}).metrics
    sizes = np.array([metrics["data"][part] for part in PARTS[:3]])
    assert sizes / sizes.sum() == pytest.approx([0.7, 0.1, 0.2], abs=0.001)
    assert metrics["test"]["ndcg@10"] > metrics["popularity"]["test"]["ndcg@10"]


def test_valid_is_drawn_from_train_if_few_users_have_a_third_basket():
    rows = [(user, item, item // 9) for user in range(100) for item in range(10)] + [(0, 10, 2)]
    dataset = dataset_of(rows)
    assert part_pairs(dataset, "test") == {(user, 9) for user in range(1, 100)} | {(0, 10)}
    assert len({user for user, _ in part_pairs(dataset, "valid")}) > 70
    assert dataset.everything().nnz == dataset.train.nnz + dataset.valid.nnz + dataset.test.nnz == len(rows)


def test_times_that_cannot_split_are_named():
    rows = [(user, item, 5) for user in range(9) for item in range(9)]
    assert dataset_of(rows).split_in_words == "random for each user, since no user has two different times"
    with pytest.raises(TagcError, match=r"data\.test_from=2030-01-01.* leaves no pair"):
        dataset_of(rows, test_from="2030-01-01")
    with pytest.raises(TagcError, match=r"no time column.*data\.time"):
        dataset_of([(1, 2)], split="last")


@given(logs, st.integers(0, 9))
def test_a_split_is_a_partition_that_does_not_depend_on_row_order(pairs, seed):
    dataset = dataset_of(pairs, seed)
    parts = [part_pairs(dataset, part) for part in PARTS]
    assert sorted(pair for part in parts for pair in part) == sorted(set(pairs))
    assert {user for user, _ in parts[0]} == {user for user, _ in pairs}
    as_text = [(str(user), str(item)) for user, item in pairs[::-1]]
    assert dataset_of(as_text, seed).fingerprint() == dataset.fingerprint()


def test_a_split_holds_out_its_shares_of_short_histories_too():
    dataset = dataset_of([(user, item) for user in range(4000) for item in range(4)], test_share=0.2)
    assert np.array([dataset.valid.nnz, dataset.test.nnz]) / 16000 == pytest.approx([0.1, 0.2], abs=0.01)


@given(logs, st.integers(2, 3))
def test_min_interactions_is_the_k_core(pairs, minimum):
    core = set(pairs)
    while weak := {p for p in core if min(sum(q[side] == p[side] for q in core) for side in (0, 1)) < minimum}:
        core -= weak
    if not core:
        with pytest.raises(TagcError, match="leaves no interactions"):
            dataset_of(pairs, min_interactions=minimum)
        return
    assert part_pairs(dataset_of(pairs, min_interactions=minimum, valid_share=0, test_share=0), "train") == core


def test_given_parts_are_used_as_they_are(parts):
    dataset = load_dataset(parts, DataSettings(), 0)
    assert all(part_pairs(dataset, part) == pairs_of(parts / f"{part}.parquet") for part in PARTS[:3])


def test_a_missing_valid_part_comes_out_of_train(log, tmp_path):
    pq.write_table(log, tmp_path / "train.parquet")
    dataset = load_dataset(tmp_path, DataSettings(), 0)
    assert part_pairs(dataset, "train") ^ part_pairs(dataset, "valid") == pairs_of(log)
    assert (dataset.valid.nnz > 0, dataset.test.nnz) == (True, 0)


@pytest.mark.parametrize("root", ["{}", "memory://{}"])
def test_a_failed_write_leaves_the_old_file_and_no_other(root, tmp_path):
    folder = root.format(tmp_path)
    storage.write_bytes(f"{folder}/file", b"old")

    def write_and_fail():
        with storage.writing(f"{folder}/file") as file:
            file.write(b"new")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_and_fail()
    assert [storage.read_bytes(child) for child in storage.children(folder)] == [b"old"]
