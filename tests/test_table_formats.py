"""Delta tables are read by their transaction log, and other lakehouse formats are refused."""

import json
import shutil
import struct
import uuid
import zlib

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from logs import WRITERS, log_of, rows_of, saved
from s3_server import BUCKET
from support import QUICK, Crash, crash

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.data.sources import data_files

EXPECTED_ROWS = [(2, "b"), (3, "updated"), (4, "d")]
DELETION_VECTORS = {"delta.enableDeletionVectors": "true"}
COLUMN_MAPPING = {"delta.columnMapping.mode": "name"}
PARQUET = WRITERS["log.parquet"]([("user", "item"), (1, 2)])


def delete_with_vector(directory):
    """Delete row 0 of the partition `a b`. deltalake reads deletion vectors, but does not write them."""
    actions = map(json.loads, (directory / f"_delta_log/{0:020}.json").read_text().splitlines())
    add = next(action["add"] for action in actions if "shop=a" in action.get("add", {}).get("path", ""))
    # The magic number, and a 64-bit Roaring bitmap with one container that holds the value 0.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 0)
    content = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    saved(directory, content, f"deletion_vector_{uuid.UUID(int=0)}.bin")
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": len(bitmap), "cardinality": 1}
    commit = [{"remove": {"path": add["path"], "dataChange": True}}, {"add": add | {"deletionVector": vector}}]
    saved(directory, "\n".join(map(json.dumps, commit)), f"_delta_log/{1:020}.json")


def write_table(directory, configuration=None):
    columns = {"User ID": [1, 2, 3, 4], "item": list("abcd"), "shop": ["a b", "a b", "c/%d", "c/%d"]}
    write_deltalake(directory, pa.table(columns), partition_by=["shop"], configuration=configuration)
    if configuration == DELETION_VECTORS:
        delete_with_vector(directory)
    else:
        DeltaTable(directory).delete('"User ID" = 1')
    table = DeltaTable(directory)
    table.create_checkpoint()
    table.update(new_values={"item": "updated"}, predicate='"User ID" = 3')


@pytest.mark.parametrize("configuration", [None, DELETION_VECTORS, COLUMN_MAPPING], ids=str)
def test_delta_table_is_read_at_its_latest_version(configuration, tmp_path, monkeypatch):
    write_table(tmp_path / "my lake/events", configuration)
    monkeypatch.chdir(tmp_path)
    shutil.make_archive("lake", "zip", "my lake")
    shutil.make_archive("events", "zip", "my lake/events")
    for path in ["my lake/events", "my lake", "my lake/*", "my lake/**", "lake.zip", "events.zip", "e*.zip"]:
        assert sorted(rows_of(path)) == EXPECTED_ROWS, path
        assert rows_of(path, where="shop = a b") == [(2, "b")], path
    assert log_of("my lake").sources[0]["format"] == "Delta table, version 2"


def test_files_inside_a_delta_table_are_refused(tmp_path):
    root = tmp_path / "events"
    write_table(root)
    file = next(root.rglob("*.parquet"))
    (tmp_path / "link").symlink_to(root / "shop=a%20b")
    inner_paths = [file, root / "shop=a%20b", root / "*", root / "shop=a%20b/*", root / "_delta_log"]
    for path in [*inner_paths, tmp_path / "e*/**/*.parquet", tmp_path / "link"]:
        with pytest.raises(TagcError, match=f"inside the Delta table {root}"):
            rows_of(path)


def test_delta_tables_as_splits_and_among_other_tables(tmp_path):
    for name in ["train", "test", "users"]:
        write_table(tmp_path / name)
    assert set(data_files(str(tmp_path))) == {"train", "test"}
    assert tagc_dist.inspect(tmp_path / "test")["interactions"] == len(EXPECTED_ROWS)


def test_delta_table_as_history_and_id_list(run, tmp_path):
    model = tagc_dist.load(run.path)
    write_deltalake(tmp_path, pa.table({"user": [1, 9001, 9002], "item": [1, 2, 3]}))
    DeltaTable(tmp_path).delete("item = 1")
    assert model.recommend(tmp_path, top=1)["user"].to_pylist() == [9001, 9002]
    assert model.recommend(history=tmp_path, top=1)["user"].to_pylist() == [9001, 9002]


def test_run_resumes_on_the_same_delta_version(log, tmp_path, at_step):
    write_deltalake(tmp_path / "events", log)
    at_step(3, crash)
    with pytest.raises(Crash):
        tagc_dist.train(tmp_path / "events", out=tmp_path / "run", **QUICK)
    write_deltalake(tmp_path / "events", log[:100], mode="overwrite")
    resumed = tagc_dist.train(tmp_path / "events", out=tmp_path / "run", **QUICK)
    assert len(tagc_dist.load(resumed.path).users) == len(log["user"].unique())


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ({"protocol": {"readerFeatures": ["future"], "writerFeatures": ["future"]}}, "Cannot read version 3.*future"),
        ({"add": {"path": "missing.parquet"}}, "Cannot read version 3.*missing.parquet"),
        ({"add": {"path": "file:///source/a.parquet"}}, "outside its directory"),
        ({"add": {"path": "../a.parquet"}}, "outside its directory"),
    ],
)
def test_unreadable_delta_table_is_an_error(action, message, tmp_path):
    write_table(tmp_path)
    defaults = {
        "protocol": {"minReaderVersion": 3, "minWriterVersion": 7},
        "add": {"partitionValues": {"shop": "a"}, "size": 100, "modificationTime": 0, "dataChange": True},
    }
    commit = {key: defaults[key] | fields for key, fields in action.items()}
    saved(tmp_path, json.dumps(commit), f"_delta_log/{3:020}.json")
    with pytest.raises(TagcError, match=message):
        rows_of(tmp_path)


@pytest.mark.parametrize(
    ("table_format", "marker"),
    [
        ("Iceberg", "metadata/00001-abc.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Paimon", "snapshot/snapshot-1"),
        ("DuckLake", f"data/ducklake-{uuid.UUID(int=1)}-delete.parquet"),
    ],
)
def test_other_table_formats_are_refused(table_format, marker, tmp_path):
    saved(tmp_path, PARQUET, f"lake/events/{marker}")
    file = saved(tmp_path, PARQUET, f"lake/events/data/ducklake-{uuid.UUID(int=1)}.parquet")
    if table_format != "DuckLake":
        file = file.rename(file.with_name("part-0.parquet"))
    shutil.make_archive(tmp_path / "lake", "zip", tmp_path / "lake")
    for path in ["lake/events", "lake", "lake/*", "lake/**/*.parquet", "lake/events/data", "lake.zip", file]:
        with pytest.raises(TagcError, match=f"events.* is a table in the {table_format} format"):
            rows_of(tmp_path / path)


@pytest.mark.slow
def test_delta_table_on_s3(s3, tmp_path):
    write_table(tmp_path, DELETION_VECTORS)
    root = f"s3://{BUCKET}/lake/events"
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    s3.files.pipe({f"{root}/{file.relative_to(tmp_path)}": file.read_bytes() for file in files})
    for url in [root, f"s3://{BUCKET}/lake", f"s3://{BUCKET}/lake/e*"]:
        assert sorted(rows_of(url)) == EXPECTED_ROWS
    data_file = next(tmp_path.glob("shop=*/*.parquet")).relative_to(tmp_path)
    for path in [data_file, data_file.parent, f"{data_file.parent}/*", "**/*.parquet"]:
        with pytest.raises(TagcError, match=f"inside the Delta table {root}"):
            rows_of(f"{root}/{path}")
