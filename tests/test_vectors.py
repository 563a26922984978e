"""`export`, `similar` and `explain` against the model's own lists."""

import json

import faiss
import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support import QUICK, Crash, files_of, items_of, pairs_of

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.data import writing


def matrix_of(table):
    return np.stack(table["vector"].to_numpy())


def test_faiss_finds_the_models_top_10_in_the_exported_vectors(tagc, shop, orders, tmp_path):
    assert tagc("export", shop.path, "--out", tmp_path / "vectors.parquet")[0] == 0
    table = pq.read_table(tmp_path / "vectors.parquet")
    users, items = (table.filter(pc.field("kind") == kind) for kind in ("user", "item"))
    index = faiss.IndexFlatIP(matrix_of(items).shape[1])
    index.add(matrix_of(items))
    had, ids, lists = pairs_of(orders), items["id"].to_pylist(), shop.model.recommend()
    found = [
        [(ids[place], score) for score, place in zip(scores, places, strict=True) if (user, ids[place]) not in had][:10]
        for user, scores, places in zip(users["id"].to_pylist(), *index.search(matrix_of(users), len(ids)), strict=True)
    ]
    assert shop.model.scorer.blend.trend
    assert [item for top in found for item, _ in top] == items_of(lists)
    assert [score for top in found for _, score in top] == pytest.approx(lists["score"].to_pylist(), abs=1e-4)


def test_new_users_get_vectors_too(shop):
    history, model = {"visitor": ["jazz-0", "jazz-8"], "stranger": []}, shop.model
    items, users = model.vectors(only="items"), model.vectors(history=history, only="users")
    best = items["id"].take((matrix_of(users) @ matrix_of(items).T).argmax(axis=1)).to_pylist()
    assert best[1] == items_of(model.recommend(["stranger"]))[0]
    assert best[0] in [*history["visitor"], items_of(model.recommend(history=history))[0]]


@pytest.mark.parametrize("method", ["export", "write_recommendations"])
def test_a_writer_that_dies_midway_leaves_the_old_file_and_nothing_else(run, tmp_path, monkeypatch, method):
    write = getattr(run.model, method)
    write(tmp_path / "out.parquet")
    before, written = files_of(tmp_path), pq.ParquetWriter.write_table

    def dies(writer, table):
        written(writer, table)
        assert [file.name for file in tmp_path.glob("[!.]*")] == ["out.parquet"]
        raise Crash

    monkeypatch.setattr(writing.pq.ParquetWriter, "write_table", dies)
    with pytest.raises(Crash):
        write(tmp_path / "out.parquet", ["jazz-fan-0"])
    assert files_of(tmp_path) == before


def test_what_cannot_be_exported_is_refused(run, log, tmp_path):
    with pytest.raises(TagcError, match="do not fit into CSV"):
        run.model.export(tmp_path / "vectors.csv")
    with pytest.raises(TagcError, match="have no vectors"):
        tagc_dist.train(log, preset="ease").model.export(tmp_path / "vectors.parquet")
    assert not files_of(tmp_path)


def test_similar_items_are_of_the_same_genre_and_never_the_item_itself(tagc, run):
    rows = run.model.similar(top=3).to_pylist()
    assert np.mean([row["item"].split("-")[0] == row["similar"].split("-")[0] for row in rows]) > 0.9
    assert all(row["item"] != row["similar"] for row in rows)
    assert run.model.similar(["jazz-0"], allow=["jazz-0", "rock-1"])["similar"].to_pylist() == ["rock-1"]
    assert "did not train on the item 'jazz-1'" in tagc("similar", run.path, "jazz-0", "jazz-1")[0]


@pytest.mark.parametrize("preset", ["tagc", "tagc-paper", "ease", "popularity"])
@pytest.mark.parametrize("user", ["jazz-fan-8", "stranger"])
def test_an_explanation_adds_up_to_the_listed_score(orders, preset, user):
    model = tagc_dist.train(orders, preset=preset, **{**QUICK, "train.epochs": 1, "train.refit": False}).model
    listed = model.recommend([user], top=1).to_pylist()[0]
    found = model.explain(user, listed["item"])
    assert found.score == pytest.approx(listed["score"], abs=1e-4)
    assert found.other == pytest.approx(0, abs=1e-4) or preset == "tagc-paper"


def test_an_explanation_names_the_item_and_the_task_that_led_there(tagc, run):
    history = {"visitor": ["jazz-0", "opera-4"]}
    for item, cause in (("jazz-8", "jazz-0"), ("opera-12", "opera-4")):
        assert items_of(run.model.explain("visitor", item, history=history).history)[0] == cause
    item = items_of(run.model.recommend(["jazz-fan-8"]))[0]
    found = json.loads(tagc("explain", run.path, "jazz-fan-8", item, "--json")[1])
    assert found["tasks"][0]["leading_items"][0].startswith("jazz")
    assert f"task {found['tasks'][0]['task']}," in tagc("explain", run.path, "jazz-fan-8", item)[1]
