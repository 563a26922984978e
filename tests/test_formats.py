import bz2
import gzip
import json
import lzma
import pickle
import random
import re
import uuid
from datetime import datetime
from decimal import Decimal
from unittest import mock

import numpy as np
import pandas
import polars
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import WRITERS, as_csv, as_workbook, as_zip, by_arrow, log_of, rows_of, saved, write_stream
from scipy.sparse import coo_matrix, csr_array

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.config import DataSettings
from tagc_dist.data import limits
from tagc_dist.data.columns import Request
from tagc_dist.data.formats import read_file, text
from tagc_dist.data.reading import read_later_log
from tagc_dist.data.sources import log_files

CLEAN = [("007", "a"), ("7", "NA"), ("null", "a")]
AWKWARD_IDS = [
    "007",
    "7",
    "NA",
    "null",
    "9223372036854775809",
    str(uuid.UUID(int=5)),
    "Zoë",
    "田中",
    "a,b",
    'a "b"',
    "1.5",
]
ids = st.sampled_from(AWKWARD_IDS) | st.text("ab1;|'=-", min_size=1, max_size=5)
notes = st.text('ab ,;\t|"\n\\', max_size=8).filter(
    # A line with the three separators of a row cannot be told from a row after a stray quote.
    lambda note: "\n" not in note or max(map(note.count, ",;\t|")) < 3
)


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=15)
@given(rows=st.lists(st.tuples(notes, ids, ids, st.integers(0, 17 * 10**8)), min_size=1, max_size=12))
def test_each_format_gives_back_the_log(name, rows, tmp_path_factory):
    grid = [("note", "Product ID", "user_id", "timestamp"), *rows, ("", "i", "u", 10**9)]
    file = saved(tmp_path_factory.mktemp("log"), WRITERS[name](grid), name)
    assert rows_of(file) == [(user, item) for _, item, user, _ in grid[1:]]
    assert log_of(file).details["time"].tolist() == [row[3] * 10**6 for row in grid[1:]]


@given(st.lists(st.tuples(notes, ids, ids, notes), min_size=1, max_size=20), st.integers(1, 60))
def test_quotes_and_line_ends_in_text_survive_the_end_of_a_block(tmp_path_factory, rows, block):
    start = [("before", "user", "item", "after"), *[("", "u", "i", "")] * 4]
    file = saved(tmp_path_factory.mktemp("log"), as_csv(start + rows))
    with mock.patch.multiple(text, SAMPLE_BYTES=30, BLOCK_CHARACTERS=block):
        assert rows_of(file) == [row[1:3] for row in start[1:] + rows]


@given(st.dictionaries(st.integers(2, 99), st.lists(st.integers(0, 99), max_size=5)))
def test_adjacency_lists(tmp_path_factory, lists):
    lists |= {0: [5], 1: [6, 7]}
    content = "".join(f"{user} {' '.join(map(str, items))}\n" for user, items in lists.items())
    file = saved(tmp_path_factory.mktemp("log"), f"\n{content} \n", "log.txt")
    assert rows_of(file) == [(str(user), str(item)) for user, items in lists.items() for item in items]
    assert log_of(file).skipped["no item"] == list(lists.values()).count([])


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffUser ID;Item_ID\r\n007;a\r\n7;NA\r\nnull;a",
        "user,item\r007,a\r7,NA\rnull,a\r",
        "Sales, by customer\n\nuser,item\n007,a\n\n,\n  \n7,NA\nnull,a\n\n",
        "sep=;\nuser;item;\n007;a\n7;NA;\nnull;a;;\n",
        'user, note, item\n007, "x, y", a\n7, z, "NA"\nnull, , a\n',
        "'user','item'\n'007','a'\n'7','NA'\n'null','a'\n",
        'user,note,item\n007,"say \\"x, y\\"",a\n7,b,NA\nnull,"c, d",a\n',
        'user\titem\tnote\n007\ta\t"Weird Al\n7\tNA\t7" single\nnull\ta\t\n',
        "user  item\n007   a\n7     NA\nnull  a\n",
        "user_id:token\titem_id:token\trating:float\n007\ta\t1\n7\tNA\t2\nnull\ta\t3\n",
        "user,item\n007,a\nuser,item\n7,NA\nnull,a\nTotal,\n",
        "007::a::5::1\n7::NA::4.5::2\nnull::a::1::3\n",
        "user,item,note\n007,a,Caf\xe9\n7,NA,\xa35\nnull,a,\n".encode("cp1252"),
        "user,item\n007,a\n7,NA\nnull,a\n".encode("utf-16-be"),
        bz2.compress(b"user,item\n007,a\n7,NA\nnull,a\n"),
        lzma.compress(b"user,item\n007,a\n7,NA\nnull,a\n"),
        '{"user": "007", "item": "a", "x": NaN, "y": "\\ud83d"}\n\n'
        + '{"item": "NA", "user": 7, "y": {}}\n{"user": "null", "item": "a"}',
    ],
)
def test_a_text_file_as_people_save_it(content, tmp_path):
    assert rows_of(saved(tmp_path, content)) == CLEAN


@pytest.mark.parametrize(
    ("encoding", "words"),
    [("cp1252", "José Müller"), ("cp1251", "Иван Книга"), ("gb18030", "张三 苹果"), ("cp949", "김철수 사과")],
)
def test_ids_in_a_windows_code_page(encoding, words, tmp_path):
    pairs = [tuple(words.split())] * 20
    assert rows_of(saved(tmp_path, as_csv([("user", "item"), *pairs], encoding))) == pairs


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", "", "is empty"),
        ("log.csv", "user,item\n", "is empty"),
        ("log.csv", "user,item\n,a\n", "Skipped 1 rows: no user"),
        ("log.csv", "who,item\n1,2\n", "no user column.*0: 'who', 1: 'item'.*data.user"),
        ("log.csv", "A1,007,5.0\nA2,008,4.0\n", "0: 'A1', 1: '007'.*data.user and data.item"),
        ("log.txt", "1 2 5\n2 3 4\n", "data.user and data.item.*data.format=adjacency"),
        ("log.txt", "1 2 5\n1 3\n", "data.user and data.item.*data.format=adjacency"),
        ("log.csv", "user,user_id,item\n1,2,3\n", "more than one user column"),
        ("log.csv", 'user,item,x\n1,2,"a\nb"\n\n3,4,5,6\n', "log.csv, line 5: expected 3 columns but found 4"),
        ("log.csv", "user,item,x\n1,2,3\n4,5\n", "line 3: expected 3 columns but found 2"),
        ("log.csv", 'user,item,x\n1,2,"a\n3,4,b\n', "line 2.*closing quote"),
        ("log.csv", 'user,item,x\n1,2,"a\n3,4,"b"\n5,6,c\n', "line 2.*closing quote"),
        ("log.csv", b"user,item\n" + b"1,2\n" * 300_000 + b"\xe9,2\n", "line 300002: .*data.encoding"),
        ("log.csv", "user,item\nŁódź,2\n".encode("cp1250"), "line 2: .*only a guess.*data.encoding"),
        ("log.csv", "user,item\n1,2\n1.23457E+18,2\n", "line 3: the user .* has lost digits"),
        ("log.csv", f"user,item\n1,{'x' * 1025}\n", "line 2: the item .* limit of 1,024 bytes"),
        ("log.csv.gz", gzip.compress(b"user,item\n1,2\n")[:-9], "damaged or cut short"),
        ("log.csv.zst", pa.compress(b"user,item\n1,2\n", "zstd", asbytes=True)[:-3], "Cannot read .*Truncated"),
        ("log.bin", random.Random(0).randbytes(5000), "no supported binary format"),
        ("log.pkl", pickle.dumps(pandas.DataFrame({"user": [1], "item": [2]})), "no supported binary format"),
        ("log.orc", by_arrow(pyarrow.orc.write_table)([("user", "item"), (1, 2)]), "no supported binary format"),
        ("log.zip", b"PK\3\4", "damaged or cut short"),
        ("log.zip", as_zip({"photo.png": ""}), "no file that looks like a log.*photo.png"),
        ("log.jsonl", '{"user": 1, "item": 2}\n\n{"user": 1,\n', "line 3: it is not valid JSON"),
        ("log.jsonl", '{"user": 1, "item": 2}\n[1, 2]\n', "line 2: expected an object"),
        ("log.jsonl", '{"user": 1, "item": 2}\n{"user": 1, "item": [2]}\n', "line 2: 'item' holds a list"),
        ("log.json", '[{"user": 1, "item": 2},\n]', "line [12]: it is not valid JSON"),
        ("log.parquet", "user,item\n", "Cannot read .* as Parquet"),
        ("log.xlsx", as_zip({"a": "b"}), "as a workbook"),
        ("log.xlsx", as_workbook(a=[[], ["user", "item"], [1, 2], [10**18 + 1, 2]]), "sheet 'a', row 4: .*lost digits"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_bad_file_is_explained(name, content, message, tmp_path):
    with pytest.raises(TagcError, match=message):
        rows_of(saved(tmp_path, content, name))


@pytest.mark.parametrize(
    ("content", "given"),
    [
        ("é,1\nb,2\n".encode("cp850"), {"user": 1, "item": 0, "encoding": "cp850"}),
        ("who,what\n1,é\n2,b\n", {"user": 0, "item": 1}),
        ("who~~what\n1~~é\n2~~b\n", {"user": "WHO", "item": "what", "separator": "~~"}),
        ("1 é\n2 b\n", {"format": "adjacency"}),
    ],
)
def test_settings_say_what_a_file_does_not(content, given, tmp_path):
    assert rows_of(saved(tmp_path, content), **given) == [("1", "é"), ("2", "b")]


def test_a_workbook_has_numbers_beside_text_and_may_have_several_sheets(tmp_path):
    header, day = ["CustomerID", "StockCode", "InvoiceDate"], datetime(2010, 12, 1, 8, 26)
    first = [["Sales"], [], header, [17850, 71053, day], [None, 1, day], [17850, "85123A", day]]
    file = saved(tmp_path, as_workbook(first=first, second=[header, [12, 7, day.date()]]), "log.xlsx")
    assert rows_of(file) == [(17850, "71053"), (17850, "85123A"), (12, "7")]
    assert log_of(file).details["time"].astype("datetime64[us]").tolist() == [day, day, datetime(2010, 12, 1)]
    assert rows_of(file, sheet="Second") == [(12, 7)]


@pytest.mark.parametrize("kind", [pa.table, pandas.DataFrame, polars.DataFrame])
def test_tables_in_memory(kind):
    assert rows_of(kind({"user": [1, None, 3], "item": ["a", "b", "c"]})) == [(1, "a"), (3, "c")]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (
            pandas.DataFrame({"item": [71053, "85123A"], "x": [1, {}]}, pandas.Index([1, 2], name="user")),
            "71053 85123A",
        ),
        (pandas.DataFrame({"user": [1, 2], "item": pandas.Categorical(["a", "b"], ["c", "b", "a"])}), "a b"),
        (polars.DataFrame({"user": [1, 2], "item": ["a", "b"]}, {"user": int, "item": polars.Categorical}), "a b"),
        (pa.table({"user": [1, 2], "item": [Decimal("10.0"), Decimal("12.0")]}), "10 12"),
        (pa.table({"user": [1, 2], "item": [uuid.UUID(int=1)] * 2}), f"{uuid.UUID(int=1)} {uuid.UUID(int=1)}"),
    ],
)
def test_the_types_that_ids_come_in(table, expected):
    assert rows_of(table) == list(zip([1, 2], expected.split(), strict=True))


@pytest.mark.parametrize("kind", [csr_array, coo_matrix])
def test_a_sparse_matrix(kind):
    matrix = kind((np.array([5, 0, 1]), ([0, 0, 3], [2, 1, 0])), shape=(9, 9))
    assert sorted(rows_of(matrix)) == [(0, 2), (3, 0)]
    assert rows_of(matrix, min_rating=2) == [(0, 2)]


def test_a_customer_is_the_same_in_every_format(tmp_path):
    pq.write_table(pa.table({"user": [17850], "item": ["a"]}), tmp_path / "a.parquet")
    saved(tmp_path, json.dumps({"user": "17850", "item": "b"}), "b.json")
    saved(tmp_path, "user,item\n17850.0,c\n,c\nguest,c\n", "c.csv")
    saved(tmp_path, "user,item\n17850.0,d\n17850,d\n", "d.csv")
    assert [user for user, _ in rows_of(tmp_path, missing_values=["guest"])] == [*["17850"] * 3, "17850.0", "17850"]


def test_shards_as_a_folder_or_a_glob_without_staging_files(tmp_path):
    for name, user in {"a.parquet": 1, "b.parquet": 2, "_temporary/c.parquet": 3}.items():
        saved(tmp_path, WRITERS["log.parquet"]([("user", "item"), (user, 0)]), name)
    (tmp_path / "_SUCCESS").touch()
    assert rows_of(tmp_path) == rows_of(tmp_path / "*") == [(1, 0), (2, 0)]


def test_a_note_beside_shards_is_named_but_a_broken_shard_is_refused(tmp_path):
    for name, content in {"a.csv": "user,item\n1,2\n", "b.txt": "user,item\n3,4\n", "job.json": '{"rows": 2}'}.items():
        saved(tmp_path, content, name)
    assert rows_of(tmp_path) == [("1", "2"), ("3", "4")]
    assert log_of(tmp_path).warnings == [f"Not read: {tmp_path}/job.json has no user column and no item column."]
    with pytest.raises(TagcError, match=r"several kinds.*data\.files"):
        rows_of(tmp_path, user=0, item=1)
    saved(tmp_path, "user,thing\n5,6\n", "c.txt")
    with pytest.raises(TagcError, match=r"c\.txt has no item column"):
        rows_of(tmp_path)


def test_a_first_row_without_a_user_is_counted_and_not_taken_for_a_title(tmp_path):
    assert log_of(saved(tmp_path, "Sales\n,5\n1,2\n"), user=0, item=1).skipped == {"no user": 1}


def test_a_partitions_folders_are_columns(tmp_path):
    for folder, item in {
        "date=2024-01-01/kind=buy": 1,
        "date=2024-01-02/kind=buy": 2,
        "date=2024-01-02/kind=a": 3,
    }.items():
        saved(tmp_path, f"user,item\nu,{item}\n", f"{folder}/part-00000")
    assert rows_of(tmp_path, where="kind = buy", since="2024-01-02") == [("u", "2")]


def test_an_archives_other_tables_are_left_out_and_named(tmp_path, caplog):
    files = {"ml/ratings.csv": "userId,movieId\n1,2\n", "ml/tags.csv": "userId,movieId\n3,4\n", "ml/movies.csv": "a,b"}
    archive = saved(tmp_path, as_zip(files), "ml.zip")
    assert rows_of(archive) == [("1", "2")]
    assert "ml/movies.csv, ml/tags.csv" in caplog.text
    assert "ml/movies.csv, ml/tags.csv" in tagc_dist.inspect(archive)["warnings"][0]
    assert tagc_dist.inspect(archive, data={"files": "tags*"})["sources"][0]["file"].endswith("tags.csv")


@pytest.mark.parametrize(
    "files",
    [
        {"set/train.txt": "0 1 2\n1 2\n", "set/test.txt": "0 3\n1 4\n", "set/user_list.txt": "org_id remap_id\n"},
        {"a.train.inter": "user\titem\n0\t1\n0\t2\n1\t2\n", "a.test.inter": "user\titem\n0\t3\n1\t4\n"},
    ],
)
def test_given_parts_in_an_archive(files, tmp_path):
    run = tagc_dist.inspect(saved(tmp_path, as_zip(files), "set.zip"), data={"valid_share": 0})["run"]
    assert (run["split"], run["train"], run["test"]) == ("given", 3, 2)


@given(
    separator=st.sampled_from(",;\t|"),
    column=st.integers(0, 3),
    first_row=st.sampled_from([0, 1, 49, 150]),
    distance=st.sampled_from([1, 2, 60]),
    id_format=st.sampled_from(["{}", "user_{}", "Band {}", "name"]),
)
def test_stray_quotes_never_hide_rows(separator, column, first_row, distance, id_format, tmp_path_factory):
    rows = [["Tune", id_format.format(index), id_format.format(index % 7), "Long Mix 12"] for index in range(220)]
    rows[first_row][column] = '"' + rows[first_row][column]
    rows[first_row + distance][column] += '"'
    lines = map(separator.join, [["title", "user", "item", "album"], *rows])
    file = saved(tmp_path_factory.mktemp("log"), "\n".join(lines))
    expected = [(row[1], row[2]) for row in rows]
    assert rows_of(file, quoted=False) == expected
    try:
        result = rows_of(file)
    except TagcError as error:
        result = str(error)
    assert result == expected or re.search(rf"line {first_row + 2}: .*data\.quoted=false", str(result))


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('user,item,"note\nann,tea,a\nbob,pie,b"\ncy,jam,c\n', 1),
        ('user,item,"note\nann,tea,a\nbob,pie,b\n', 1),
        ('user, item, note\n1, 2, "a\n3, 4, b"\n5, 6, c\n', 2),
        ('user,item,note\n1,2,"a\n\n3,4",b\n', 2),
    ],
)
def test_stray_quote_error_names_the_line_and_the_setting(content, line, tmp_path):
    with pytest.raises(TagcError, match=rf"line {line}: .*data\.quoted"):
        rows_of(saved(tmp_path, content))


@pytest.mark.parametrize(
    "note", ["Good\nwell, yes, fine", "12 Main St\nSpringfield, IL, 62704", "Tags\nred,green,blue", "a\n\n1,2,3\nb\nc"]
)
def test_multiline_cells_are_read(note, tmp_path):
    file = saved(tmp_path, as_csv([("user", "item", "review\ntext"), (1, 2, note), (3, 4, note)]))
    assert rows_of(file) == [("1", "2"), ("3", "4")]


@pytest.mark.parametrize(("quoted", "row_count"), [(True, 1), (False, 2)])
def test_quoted_setting_resolves_ambiguous_quotes_in_a_later_log(quoted, row_count, tmp_path):
    file = saved(tmp_path, 'user,item,note\n1,2,"a\n3,4,b"\n')
    assert len(read_later_log(file, DataSettings(quoted=quoted), with_times=False)) == row_count


@pytest.mark.parametrize("dtype", [pa.decimal128(38, 9), pa.decimal256(50, 20), pa.decimal64(18, 8), None])
def test_decimal_ids_have_no_exponent_or_trailing_zeros(dtype):
    expected = ["0", "7", "100", "0.00000001", "-1.5"]
    users = [Decimal(f"{Decimal(text):.8f}") for text in expected]
    table = pa.table({"user": pa.array(users, dtype)}) if dtype else pandas.DataFrame({"user": users})
    table = table.append_column("item", [["a"] * 5]) if dtype else table.assign(item="a")
    assert [user for user, _ in rows_of(table)] == expected


@pytest.mark.parametrize("dtype", [pa.binary(16), pa.binary(), pa.large_binary(), pa.binary_view()])
def test_binary_ids_do_not_depend_on_the_other_ids(dtype, tmp_path):
    uuids = [uuid.UUID(int=5), uuid.UUID(int=2**128 - 1)]
    expected = {value.bytes: str(value) for value in uuids} | {"café of 16 size".encode(): "café of 16 size"}
    for values in [list(expected), *([value] for value in expected)]:
        table = pa.table({"user": pa.array([*values, None], dtype), "item": [b"\xff\0"] * (len(values) + 1)})
        pq.write_table(table, tmp_path / "log.parquet")
        assert rows_of(tmp_path) == [(expected[value], "ff00") for value in values]


def test_int96_timestamps_do_not_overflow(tmp_path):
    times = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 1, 31, 1, 2, 3, 4)]
    table = pa.table({"user": [1, 2, 3], "item": [1, 2, 3], "timestamp": times})
    pq.write_table(table, tmp_path / "log.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    [rows] = read_file(str(tmp_path / "log.parquet"), Request(DataSettings()))
    assert rows.columns["time"].to_pylist() == times


def serialize_table(write, table):
    write(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


EMPTY_TABLE = pa.table({"user": pa.array([], pa.int64()), "item": pa.array([], pa.string())})
EMPTY_FILES = [
    *((name, b"") for name in WRITERS if not name.endswith(".zip")),
    *((name, WRITERS[name]([("user", "item")])) for name in WRITERS),
    ("typed.parquet", serialize_table(pq.write_table, EMPTY_TABLE)),
    ("typed.arrows", serialize_table(write_stream, EMPTY_TABLE)),
    ("blank.xlsx", as_workbook(log=[])),
    ("bom.csv", b"\xef\xbb\xbf"),
    ("blank.csv", b"\r\n"),
    ("unterminated.csv", b"user,item"),
    ("object.json", b"{}"),
]


@pytest.mark.parametrize(("name", "content"), EMPTY_FILES, ids=lambda value: value if isinstance(value, str) else "")
def test_file_without_rows_is_read_as_zero_rows(name, content, tmp_path):
    [file] = log_files(str(saved(tmp_path, content, name)))
    assert sum(rows.count for rows in read_file(file, Request(DataSettings()))) == 0


ZEROS = b"user,item\n" + b"1,1\n" * 1_000_000


@pytest.mark.parametrize(
    ("limit", "value", "name", "content", "message"),
    [
        ("BYTES_OF_ANY_EXPANSION", 1000, "log.csv.gz", gzip.compress(ZEROS), "unpacks to over 200 times"),
        ("BYTES_OF_ANY_EXPANSION", 1000, "log.zst", pa.compress(ZEROS, "zstd", asbytes=True), "unpacks to over 200"),
        ("BYTES_OF_ANY_EXPANSION", 1000, "log.zip", as_zip({"log.csv": ZEROS}), "unpacks to over 200 times"),
        ("BYTES_OF_ANY_EXPANSION", 1000, "log.xlsx", as_zip({"sheet.xml": ZEROS}), "unpacks to over 200 times"),
        ("LONGEST_LINE", 1000, "log.csv", b"user,item\n1," + b"2" * (2 << 20), "line 2: .* limit of 1,000"),
        ("LONGEST_JSON_DOCUMENT", 10, "log.json", b'[{"user": 1, "item": 2}]', "Save it as JSON Lines"),
        ("MOST_ROWS", 1, "log.csv", b"user,item\n1,1\n2,1\n", "2 rows or more, and the most .* is 1"),
        ("MOST_NODES", {"user": 1}, "log.csv", b"user,item\n1,1\n2,1\n", "2 users, and the most .* is 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_limit_is_a_refusal(limit, value, name, content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TagcError, match=message):
        tagc_dist.inspect(saved(tmp_path, content, name))
