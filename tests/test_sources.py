"""Which files a path selects, and the splits that their names denote."""

import gzip

import pyarrow as pa
import pytest
from logs import WRITERS, as_workbook, as_zip, rows_of, saved

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.data.sources import LOG, data_files, log_files

CSV = "user,item\n1,2\n"


def write_files(directory, names):
    for name in names.split():
        saved(directory, CSV, name)


def get_relative_splits(directory, path="", pattern=None):
    splits = data_files(str(directory / path), pattern)
    return {split: [file.removeprefix(f"{directory}/") for file in files] for split, files in splits.items()}


@pytest.mark.parametrize("path", ["", "*", "**/*.*"])
@pytest.mark.parametrize(
    ("train", "valid", "test"),
    [
        ("train_data.tsv", "valid_data.tsv", "test_data.tsv"),
        ("train.csv", "validate.csv", "test.csv"),
        ("TRAIN.CSV", "Dev.csv", "Test.csv"),
        ("training/a.csv", "eval/a.csv", "testing/test_users.csv"),
        ("train.csv", "val.csv", "eval.csv"),
        ("train.csv", "eval.csv", "holdout.csv"),
        ("ratings.train.csv", "ratings.dev.csv", "ratings.test.csv"),
        ("ratingsTrain.csv", "ratingsValidation.csv", "ratingsTest.csv"),
        ("trainset.csv.zst", "devset.csv", "testset.csv"),
        ("train1.csv train2.csv", "", "test1.csv"),
        ("data/train-00000-of-00002-1f.csv data/train-00001-of-00002-ab.csv", "", "data/test-00000-of-00001-c3.csv"),
        ("train_test/ml_train_part1.csv train_test/ml_train_part2.csv", "", "train_test/ml_test.csv"),
        ("day=1/set=train/a.csv day=2/set=train/a.csv", "", "day=2/set=test/a.csv"),
    ],
)
def test_split_names_are_recognized(train, valid, test, path, tmp_path):
    write_files(tmp_path, f"{train} {valid} {test}")
    expected = {"train": train.split(), "valid": valid.split(), "test": test.split()}
    assert get_relative_splits(tmp_path, path) == {split: names for split, names in expected.items() if names}


@pytest.mark.parametrize("path", ["", "*"])
@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("ratings.csv ratings_test.csv", "ratings_test.csv .* no train split"),
        ("dev.csv test.csv", "no train split"),
        ("train.csv dev.csv valid.csv", "dev.csv, valid.csv .* both could be the valid split"),
        ("train.csv valid.csv eval.csv test.csv", "eval.csv .* no single split"),
        ("train.csv trainval.csv test.csv", "trainval.csv .* no single split"),
        ("train.csv test.csv test_negative.csv", "both could be the test split"),
        ("fold1/train.csv fold1/test.csv fold2/train.csv fold2/test.csv", "both could be the test split"),
        ("train_fold1.csv test_fold1.csv train_fold2.csv test_fold2.csv", "both could be the test split"),
        ("train/a.csv train/dev.csv test/a.csv", "train/dev.csv .* no single split"),
        ("train.csv ab_test.csv", "ab_test.csv .* same prefix"),
        ("training_data.csv rest.csv", "other files are named after no split"),
    ],
)
def test_ambiguous_split_names_are_an_error(names, message, path, tmp_path):
    write_files(tmp_path, names)
    with pytest.raises(TagcError, match=message):
        data_files(str(tmp_path / path))


@pytest.mark.parametrize(
    "names",
    [
        "contest.csv device.csv latest.csv trainers.csv",
        "ab_test_2023.csv ab_test_2024.csv",
        "env=dev/a.csv env=prod/a.csv",
        "category=shoes/a.csv category=training/a.csv",
        "_day=1/a.csv _day=2/a.csv",
    ],
)
def test_other_names_are_one_log(names, tmp_path):
    write_files(tmp_path, names)
    assert get_relative_splits(tmp_path) == {LOG: names.split()}


def test_glob_of_one_split_is_one_log(tmp_path):
    write_files(tmp_path, "train-0.csv train-1.csv test.csv")
    assert get_relative_splits(tmp_path, "train*") == {LOG: ["train-0.csv", "train-1.csv"]}


def test_history_of_several_splits_logs_a_warning(tmp_path, caplog):
    write_files(tmp_path, "train.csv dev.csv")
    assert len(log_files(str(tmp_path))) == 2
    assert "(dev, train) are read together" in caplog.text


def test_sheets_named_after_splits_are_not_merged(tmp_path):
    grid = [("user", "item"), (1, 2)]
    file = saved(tmp_path, as_workbook(Train=grid, Test=grid), "log.xlsx")
    with pytest.raises(TagcError, match=r"different splits.*data\.sheet"):
        rows_of(file)
    assert rows_of(file, sheet="train") == [(1, 2)]


@pytest.mark.parametrize("path", ["data", "data.zip", "dat?"])
def test_skipped_files_are_named(path, tmp_path):
    files = {"a.csv": CSV, "b.csv.zst": pa.compress(b"user,item\n3,4\n", "zstd", asbytes=True)}
    files |= dict.fromkeys(["c.csv.br", "old/d.avro", "users.csv", "_SUCCESS", ".hidden"], "")
    saved(tmp_path, as_zip(files), "data.zip")
    for name, content in files.items():
        saved(tmp_path / "data", content, name)
    warnings = []
    assert len(data_files(str(tmp_path / path), warn=warnings.append)[LOG]) == 2
    assert rows_of(tmp_path / path) == [("1", "2"), ("3", "4")]
    names = [warning.rpartition(": ")[2].replace("data/", "") for warning in warnings]
    assert names == ["c.csv.br, old/d.avro.", "users.csv."]


@pytest.mark.parametrize("path", ["", "*", "**/*.*"])
def test_own_output_is_not_read_as_interactions(path, run, parts, tmp_path, caplog):
    saved(tmp_path, CSV)
    tagc_dist.train(parts, out=tmp_path / "run", preset="popularity")
    model = tagc_dist.load(run.path)
    model.write_recommendations(tmp_path / "lists.csv")
    titles = pa.table({"item": model.items.values[:1], "title": ["a"]})
    model.write_recommendations(tmp_path / "run/lists.parquet", titles=titles)
    model.export(tmp_path / "vectors.parquet")
    model.similar().to_pandas().to_csv(tmp_path / "similar.csv.gz", index=False)
    write_files(tmp_path, "report.html sweep/sweep.json sweep/trials.csv study/studies/.shared study/studies/a.csv")
    assert get_relative_splits(tmp_path, path) == {LOG: ["log.csv"]}
    for name in ["lists.csv", "lists.parquet", "vectors.parquet", "similar.csv.gz", "report.html", "run/model"]:
        assert name in caplog.text


def test_own_output_is_read_if_named_or_as_an_id_list(run, tmp_path):
    model = tagc_dist.load(run.path)
    row_count = model.write_recommendations(tmp_path / "lists.csv", [1, 2])
    assert len(rows_of(tmp_path / "lists.csv")) == row_count
    assert get_relative_splits(tmp_path, pattern="lists.csv") == {LOG: ["lists.csv"]}
    assert model.recommend(tmp_path / "*.csv", top=1)["user"].to_pylist() == ["1", "2"]


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_log_of_served_recommendations_is_read(name, tmp_path):
    header = ("user", "item", "rank", "score", "popular", "model_id", "clicked")
    saved(tmp_path, WRITERS[name]([header, ("u", "i", 1, 1, 0, "m", 1)]), name)
    saved(tmp_path, gzip.compress(CSV.encode()), "more.csv.gz")
    assert rows_of(tmp_path) == [("u", "i"), ("1", "2")]
