"""The augmentations, negative labels, and sparsified data."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from support import CPU, QUICK, pairs_of, quick, random_interactions, same_weights

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.config import DataSettings, load_settings
from tagc_dist.data.splitting import load_dataset
from tagc_dist.graph.bipartite import Graph
from tagc_dist.model.noise import NodeNoise
from tagc_dist.training.augmentations import shown_of

PAIRS = random_interactions(200, 300, 0.2)
GRAPH = Graph(PAIRS, ages=np.arange(PAIRS.nnz, dtype=np.float32) % 50 + 1)
OWN = GRAPH.edges_of(np.arange(200), 1000, 0)


def shown(**changes):
    return shown_of(OWN, GRAPH, load_settings(changes), lambda use: use)


def test_subsampling_and_noise_change_their_shares_of_the_items():
    found = shown(augment={"subsample": 0.3, "noise": 0.1})
    dropped, replaced = found.weights == 0, found.items != OWN.neighbours
    assert [dropped.mean(), replaced.mean(), (dropped & replaced).mean()] == pytest.approx([0.3, 0.1, 0.03], abs=0.01)


def test_shuffling_moves_a_users_weights_among_their_own_items():
    before, after = (shown(model={"recency": 0.5}, augment={"shuffle": share}).weights for share in (0, 0.5))
    assert (before != after).mean() == pytest.approx(0.5, abs=0.04)
    for user in range(200):
        np.testing.assert_allclose(*(np.sort(one[OWN.owners == user]) for one in (before, after)), rtol=1e-5)


def test_masking_zeroes_its_share_of_the_dimensions_and_keeps_the_mean():
    rows = NodeNoise(0, 64, CPU).masked(torch.ones(500, 64), torch.arange(500), 0, 0.25)
    assert [float((rows == 0).float().mean()), float(rows.mean())] == pytest.approx([0.25, 1], abs=0.01)
    assert len(rows.unique(dim=0)) == 500


@pytest.mark.parametrize("preset", ["tagc", "two-tower"])
def test_each_augmentation_changes_what_is_learnt(orders, preset):
    kinds = dict.fromkeys(("subsample", "noise", "mask", "shuffle"), 0)
    settings = quick(preset) | {"train.epochs": 1, "train.refit": False, "model.recency": 0.5}
    plain, *others = (
        tagc_dist.train(orders, preset=preset, **settings, augment=kinds | change).model
        for change in [{}, *({kind: 0.2} for kind in kinds)]
    )
    assert not any(same_weights(plain, other) for other in others)


def test_the_backbone_sees_order(orders):
    model = tagc_dist.train(orders, preset="two-tower", **quick("two-tower"), model={"recency": 1}).model
    for items, latest in ((["jazz-0", "rock-1"], "rock-1"), (["rock-1", "jazz-0"], "jazz-0")):
        history = pa.table({"user": ["new"] * 2, "item": items, "date": ["2024-06-01", "2024-06-02"]})
        assert model.recommend(history=history, again=True, top=1)["item"][0].as_py().startswith(latest[:4])


def test_shuffling_is_refused_without_order(log, tmp_path):
    with pytest.raises(TagcError, match=r"augment\.shuffle .* no timestamps"):
        tagc_dist.train(log, out=tmp_path / "run", preset="two-tower", augment={"shuffle": 0.5})
    assert not (tmp_path / "run").exists()
    with pytest.raises(TagcError, match=r"not model\.form=bpr"):
        load_settings({"augment.mask": 0.1}, "lightgcn")


def test_low_ratings_are_negative_labels_and_never_targets(log):
    pairs = log.group_by(["user", "item"], use_threads=False).aggregate([])
    ratings = np.random.default_rng(0).integers(1, 6, len(pairs))
    rated = pairs.append_column("rating", pa.array(ratings))
    data = load_dataset(rated, DataSettings(positive_rating=4), 0)

    def ids(part):
        users, items = part.tocoo().coords
        return pairs_of(pa.table({"user": data.users.take(users), "item": data.items.take(items)}))

    assert ids(data.everything()) == pairs_of(pairs.filter(ratings >= 4))
    assert ids(data.disliked) < pairs_of(pairs.filter(ratings < 4))
    assert data.disliked.nnz == pytest.approx(0.8 * data.skipped["below data.positive_rating"], rel=0.07)
    model = tagc_dist.train(rated, preset="two-tower", **quick("two-tower")).model
    disliking = pa.table({"user": ["fan", "critic"], "item": ["jazz-0"] * 2, "rating": [5, 1]})
    assert model.recommend(history=disliking, top=1)["popular"].to_pylist() == [False, True]


def test_sparsity_thins_train_alone(log):
    whole, thin = (tagc_dist.train(log, **QUICK, data={"sparsity": share}).metrics["data"] for share in (0, 0.5))
    assert thin["train"] == pytest.approx(whole["train"] / 2, rel=0.02)
    assert (thin["valid"], thin["test"]) == (whole["valid"], whole["test"])
