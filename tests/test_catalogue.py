"""Allow- and block-lists, titles, and printed tables."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import items_of, pairs_of

from tagc_dist import TagcError
from tagc_dist.config import DataSettings
from tagc_dist.data.ids import Ids
from tagc_dist.data.listings import read_ids, read_titles

USERS = ["jazz-fan-8", "stranger"]
SOME_ITEMS = st.sets(st.sampled_from([f"jazz-{8 * number}" for number in range(20)]))


@given(allow=st.none() | SOME_ITEMS.filter(len), block=SOME_ITEMS, again=st.booleans())
def test_a_limited_list_is_the_whole_list_without_the_barred_items(run, allow, block, again):
    for user in USERS:
        whole = items_of(run.model.recommend([user], top=1000, again=again))
        expected = [item for item in whole if item not in block and (allow is None or item in allow)][:5]
        assert items_of(run.model.recommend([user], top=5, allow=allow, block=block, again=again)) == expected


def test_items_are_offered_again_only_when_asked(run, log):
    assert pairs_of(run.model.recommend(["jazz-fan-8"], again=True)) & pairs_of(log)


@pytest.mark.parametrize("allow", [[], ["unheard-of"], "empty.txt", "header.csv"])
def test_an_allow_list_that_matches_nothing_is_an_error(run, allow, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").write_text("")
    (tmp_path / "header.csv").write_text("item\n")
    with pytest.raises(TagcError, match="allow-list is empty, or holds no item"):
        run.model.write_recommendations("lists.csv", allow=allow)
    assert not (tmp_path / "lists.csv").exists()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "007\nBANK CHARGES\nNA"),
        ("a.csv", "\ufeffStockCode\r\n007\r\n\r\n BANK CHARGES \r\nNA\r\n"),
        ("a.csv", 'Items to show\n\nITEM\n"007"\n"BANK CHARGES"\nNA\n'),
        ("a.csv", "price;Product ID\n1,5;007\n2;BANK CHARGES\n;\n3;NA\n"),
        ("a.tsv", "id\tname\n007\ta\nBANK CHARGES\tb\nNA\tc\n"),
        ("a.json", '["007", "BANK CHARGES", "NA"]'),
        ("a.jsonl", '{"sku": "007"}\n{"sku": "BANK CHARGES"}\n{"sku": "NA"}\n'),
    ],
)
def test_a_list_of_ids_as_people_save_it(tmp_path, name, content):
    (tmp_path / name).write_text(content, newline="")
    assert read_ids(tmp_path / name, "item", DataSettings()).to_pylist() == ["007", "BANK CHARGES", "NA"]


def test_a_list_whose_id_column_is_unclear_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n3,4\n")
    with pytest.raises(TagcError, match="has no item column"):
        read_ids(tmp_path / "a.csv", "item", DataSettings())


@pytest.mark.parametrize(
    "content",
    [
        "1::Up, Up (1995)::Comedy\n2::Heat::Crime\n",
        'Description,StockCode\n"Up, Up (1995)",1\ndamaged,2\n,1\n,1\nHeat,2\nHeat,2\n',
        "movieId;label\n1;Up, Up (1995)\n2;Heat\n",
    ],
)
def test_titles_as_people_save_them(tmp_path, content):
    (tmp_path / "titles").write_text(content)
    items, titles = read_titles(tmp_path / "titles", DataSettings())
    assert dict(zip(items.to_pylist(), titles.to_pylist(), strict=True)) == {"1": "Up, Up (1995)", "2": "Heat"}


def test_titles_that_repeat_an_id_repeat_no_recommendation(run):
    plain = run.model.recommend(USERS[:1], top=3)
    titles = pd.DataFrame({"item": items_of(plain)[:2] * 2, "title": ["a", "b", "a", "c"]})
    assert run.model.recommend(USERS[:1], top=3, titles=titles) == plain.append_column(
        "title", pa.array(["a", "b", None], pa.large_string())
    )
    with pytest.raises(TagcError, match="none of the model's items"):
        run.model.recommend(titles={"unheard-of": "a"})


def test_without_out_a_table_is_printed_in_which_titles_stay_text(tagc, run, tmp_path):
    first, second = items_of(run.model.recommend(USERS[:1], top=2))
    (tmp_path / "titles.json").write_text(json.dumps([{"item": second, "title": "[red]Blue\x1b[2J\nTrain"}]))
    (tmp_path / "block.txt").write_text(first)
    files = "--titles", tmp_path / "titles.json", "--block", tmp_path / "block.txt"
    status, printed = tagc("recommend", run.path, "--user", USERS[0], "--user", USERS[1], "--top", 1, *files)
    header, known, stranger = map(str.split, printed.splitlines())
    assert (status, header) == (0, ["user", "item", "rank", "score", "popular", "title"])
    assert (known[:3], known[4:], stranger[4]) == ([USERS[0], second, "1"], ["no", r"[red]Blue\x1b[2J\nTrain"], "yes")


@given(
    st.lists(st.text("ab0é", max_size=3).filter(len), min_size=1, unique=True), st.lists(st.text("ab0é", max_size=3))
)
def test_bisection_finds_what_hashing_does(known, asked):
    ids, asked = Ids(pa.array(known, pa.large_string())).searchable(), pa.array(asked, pa.large_string())
    assert ids._bisected(asked, ids.order).tolist() == ids.numbers(asked).tolist()


def test_a_large_vocabulary_of_numbers_matches_by_text():
    ids = Ids(pa.array(np.arange(50_000)[::-1])).searchable()
    assert ids.numbers(pa.array(["7", "007", "49999"])).tolist() == [49_992, -1, 0]
