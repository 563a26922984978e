"""The saved model stands alone."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import QUICK, items_of

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.recommender.saved import MODEL_FILES

ELSEWHERE = """
import json, pickle, sys
sys.modules.update(dict.fromkeys(["ray", "dgl", "s3fs"]))
import tagc_dist, tagc_dist.recommender.saved
sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit("unpickled"))
print(json.dumps(tagc_dist.load(".").recommend(top=3).to_pydict()))
"""


@pytest.fixture
def copy(shop, tmp_path):
    return shutil.copytree(f"{shop.path}/model", tmp_path / "copy")


def test_a_copy_gives_the_same_lists_without_the_data_ray_or_dgl(shop, copy):
    printed = subprocess.check_output([sys.executable, "-c", ELSEWHERE], cwd=copy)
    expected = shop.model.recommend(top=3).to_pydict()
    assert json.loads(printed) == expected | {"score": pytest.approx(expected["score"], abs=1e-5)}


def test_the_weights_are_mapped_from_the_file(copy):
    model = tagc_dist.load(copy)
    maps = (one for one in psutil.Process().memory_maps(grouped=False) if one.path == str(copy / "weights.safetensors"))
    spans = [range(*(int(end, 16) for end in one.addr.split("-"))) for one in maps]
    assert any(model.scorer.decoder.data_ptr() in span for span in spans)


def test_threads_get_the_lists_of_one(copy, shop):
    model, users = tagc_dist.load(copy), shop.model.users.values.to_pylist()[:64]
    with ThreadPoolExecutor(8) as threads:
        found = [*threads.map(lambda user: items_of(model.recommend([user])), users)]
    assert found == [items_of(shop.model.recommend([user])) for user in users]


@pytest.mark.parametrize("name", MODEL_FILES)
@pytest.mark.parametrize("harm", ["cut", "one bit", "empty"])
def test_a_damaged_model_is_refused(copy, name, harm):
    content = bytearray((copy / name).read_bytes())
    if harm == "one bit":
        content[content.index(b'"seed": 0') + 8 if name == "model.json" else len(content) * 2 // 3] ^= 1
    (copy / name).write_bytes({"cut": content[:-9], "one bit": content, "empty": b""}[harm])
    with pytest.raises(TagcError, match=f"{name} is damaged"):
        tagc_dist.load(copy)


def test_a_file_of_another_model_is_refused(copy, run):
    shutil.copy(f"{run.path}/model/weights.safetensors", copy)
    with pytest.raises(TagcError, match="belongs to another model"):
        tagc_dist.load(copy)


def test_a_newer_format_is_refused(copy):
    (copy / "model.json").write_text(json.dumps({"format_version": 999}))
    with pytest.raises(TagcError, match="newer tagc-dist"):
        tagc_dist.load(copy)


def test_lists_and_vectors_carry_an_id_that_tells_models_apart(run, parts):
    model = tagc_dist.load(run.path)
    for table in (model.recommend(), model.similar(), model.vectors()):
        assert table["model_id"].unique().to_pylist() == [run.model.id]
    assert tagc_dist.train(parts, **QUICK).model.id == model.id != tagc_dist.train(parts, **QUICK, seed=1).model.id
