"""The contract that every preset keeps. test_workers.py trains each on several workers."""

import pyarrow as pa
import pytest
from support import PRESETS, Crash, crash, pairs_of, quick, same_weights

import tagc_dist


@pytest.fixture(scope="module", params=PRESETS)
def preset(request):
    return request.param


@pytest.fixture(scope="module")
def brief(preset, parts, tmp_path_factory):
    return tagc_dist.train(parts, out=tmp_path_factory.mktemp("brief"), preset=preset, **quick(preset))


def test_it_learns(preset, parts):
    longer = {"train.epochs": 15, "train.patience": 15, "train.batch_size": 64, "train.learning_rate": 0.03}
    metrics = tagc_dist.train(parts, preset=preset, **quick(preset) | longer).metrics
    gain = metrics["test"]["ndcg@10"] / metrics["popularity"]["test"]["ndcg@10"]
    assert gain == 1 if preset == "popularity" else gain > 2


def test_it_repeats_by_seed(preset, parts, brief):
    same, other = (tagc_dist.train(parts, preset=preset, seed=seed, **quick(preset)).model for seed in (0, 1))
    assert same_weights(same, brief.model)
    assert same_weights(other, brief.model) == (preset in ("ease", "popularity"))


def test_it_resumes(preset, parts, brief, tmp_path, at_step):
    taken = at_step(5, crash)
    if brief.metrics["training"]["epochs"]:
        with pytest.raises(Crash):
            tagc_dist.train(parts, out=tmp_path, preset=preset, **quick(preset))
    assert same_weights(tagc_dist.train(parts, out=tmp_path, preset=preset, **quick(preset)).model, brief.model)
    assert taken.count(0) <= 1


def test_it_saves_loads_and_serves_known_and_new_users(brief, log):
    model, history = tagc_dist.load(brief.path), {"new": ["jazz-0", "jazz-8"]}
    assert same_weights(model, brief.model)
    assert pairs_of(model.recommend()) == pairs_of(brief.model.recommend())
    assert not pairs_of(model.recommend()) & pairs_of(log)
    assert model.recommend(history=history)["popular"].to_pylist() == [False] * 10


def test_its_explanations_add_up(brief):
    for user, history in (("jazz-fan-8", None), ("new", {"new": ["jazz-0", "jazz-8"]})):
        listed = brief.model.recommend([user], history=history, top=1).to_pylist()[0]
        found, model = brief.model.explain(user, listed["item"], history=history), brief.model.settings.model
        assert found.score == pytest.approx(listed["score"], abs=1e-4)
        assert abs(found.other) < 1e-4 or model.form == "paper" or (model.user_table and not history)


def test_it_takes_a_warm_start(brief):
    model = tagc_dist.train(pa.table({"user": ["new"] * 2, "item": ["jazz-0", "novelty"]}), start_from=brief.path).model
    assert model.trained.nnz == brief.model.events.pairs.nnz + 2


def test_it_trains_on_sampled_neighbours(preset, parts):
    run = tagc_dist.train(parts, preset=preset, **quick(preset), graph={"fanout": [3]})
    has_hops = run.model.settings.graph.layers and run.metrics["training"]["epochs"]
    assert bool(run.metrics["training"]["sampled_edges"]) == bool(has_hops)
