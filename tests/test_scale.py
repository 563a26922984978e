"""What keeps large runs within their time and memory."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import CPU, QUICK, odds_of, random_interactions, same_weights, small_learner
from torch.utils._python_dispatch import TorchDispatchMode

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.config import load_settings
from tagc_dist.data.splitting import load_dataset
from tagc_dist.data.synthetic import planted_tastes
from tagc_dist.graph import bipartite, cache
from tagc_dist.graph.bipartite import Graph
from tagc_dist.training import batches
from tagc_dist.training.memory import MemoryBudget, memory_needed
from tagc_dist.training.sizing import dataset_shape, sized

SAMPLED = {"graph.fanout": [2], "graph.layers": 2, "loss.ranking_items": 4, "loss.reconstruction_items": 4}


class Operations(TorchDispatchMode):
    """Records each torch operation's name, and the sizes of the arrays that they make."""

    def __init__(self):
        super().__init__()
        self.names, self.row_counts = set(), set()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **(keywords or {}))
        self.names.add(operation.overloadpacket.__name__)
        if (
            isinstance(result, torch.Tensor)
            and result.dim()
            and not operation.is_view
            and "index" not in str(operation)
        ):
            self.row_counts.add(len(result))
        return result


def test_a_sampled_step_makes_no_array_the_size_of_a_table():
    learner = small_learner(changes=SAMPLED, interactions=random_interactions(2000, 3000, density=0.002))
    batch = learner.batches.build(np.arange(8), 1, odds_of(learner))
    with Operations() as seen:
        learner.step(batch, 1)
    assert 8 < max(seen.row_counts) < 1000


@pytest.mark.parametrize("changes", [{}, SAMPLED], ids=["exact", "sampled"])
@pytest.mark.parametrize("preset", ["tagc", "tagc-paper"])
def test_a_step_reads_no_result_back_which_would_stall_a_gpu(preset, changes):
    learner = small_learner(preset, changes)
    odds = odds_of(learner)
    with Operations() as seen:
        learner.step(learner.batches.build(np.arange(8), 1, odds), 1)
    assert "mm" in seen.names
    assert not seen.names & {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal"}


def test_a_bot_brings_only_so_many_items_into_a_batch(monkeypatch):
    monkeypatch.setattr(batches, "MOST_ITEMS_A_USER", 50)
    interactions = random_interactions(20, 3000, density=0).tolil()
    interactions[0] = True
    learner = small_learner(changes=SAMPLED, interactions=interactions.tocsr())
    first, second = (learner.batches.build(np.arange(1), step, odds_of(learner)) for step in (0, 1))
    assert 50 <= len(first.decoded.items) <= 54
    assert first.links.edges.tolist() != second.links.edges.tolist()


@pytest.fixture
def graphs(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "FEWEST_EDGES", 0)
    monkeypatch.setenv("TAGC_CACHE", str(tmp_path))
    return tmp_path / "graphs"


def test_a_cached_graph_is_mapped_and_not_built_again(graphs, monkeypatch):
    built = Graph(random_interactions())
    monkeypatch.setattr(bipartite, "transposed", None)
    again = Graph(random_interactions())
    assert isinstance(again.neighbours["item"], np.memmap)
    assert again.neighbours["item"].tolist() == random_interactions().tocsc().indices.tolist()
    assert torch.equal(again.whole_block(CPU).weights, built.whole_block(CPU).weights)


def test_the_cache_keeps_the_graphs_that_were_used_last(graphs):
    first = Graph(random_interactions(seed=0))
    for seed in range(1, cache.MOST_GRAPHS + 2):
        Graph(random_interactions(seed=seed))
    assert len(list(graphs.glob("graph-*"))) == cache.MOST_GRAPHS
    assert first.neighbours["user"].tolist() == random_interactions(seed=0).indices.tolist()


@pytest.mark.parametrize("harm", ["a file in its place", "cut short", "a file deleted"])
def test_a_cache_that_cannot_be_used_changes_nothing(graphs, harm):
    if harm == "a file in its place":
        graphs.write_text("")
    else:
        Graph(random_interactions())
        file = next(graphs.glob("graph-*/3.npy"))
        file.write_bytes(file.read_bytes()[:-8]) if harm == "cut short" else file.unlink()
    assert Graph(random_interactions()).neighbours["item"].tolist() == random_interactions().tocsc().indices.tolist()


def test_a_mapped_graph_trains_the_same_model(graphs, run, parts):
    assert same_weights(tagc_dist.train(parts, **QUICK).model, run.model)
    assert len(list(graphs.glob("graph-*"))) == 1


def test_open_sizes_shrink_to_fit_the_memory_and_given_ones_stay():
    settings = load_settings({"model.dim": 256})
    dataset = load_dataset(planted_tastes(4000, 8000), settings.data, 0)
    roomy = sized(settings, dataset)
    memory = 0.9 * memory_needed(roomy, dataset_shape(dataset))
    tight = sized(settings, dataset, MemoryBudget(memory))
    assert memory_needed(tight, dataset_shape(dataset)) <= memory
    assert tight.model.dim == 256
    assert 32 < tight.model.latent_dim < roomy.model.latent_dim


@pytest.mark.parametrize("settings", [{"train.memory_gib": 0.1}, {"train.memory_gib": 1, "model.latent_dim": 8192}])
def test_a_run_that_cannot_fit_is_refused_with_an_estimate_before_anything_is_written(tmp_path, settings):
    with pytest.raises(TagcError, match=r"needs about \d+\.\d GiB .* (0\.1|1\.0) GiB are at hand"):
        tagc_dist.train(planted_tastes(2000, 8000), out=tmp_path, **settings)
    assert not list(tmp_path.iterdir())


def test_figures_on_a_sample_of_users_say_so(run, parts):
    metrics = tagc_dist.train(parts, **QUICK, train={"measured_users": 100}).metrics
    users = run.metrics["cold_start"]["test"]["users"]
    assert metrics["cold_start"]["test"]["users"] == 100
    assert metrics["measured_on"]["test"] == f"the saved model, on a sample of the {users} users"
    assert metrics["test"]["recall@20"] == pytest.approx(run.metrics["test"]["recall@20"], abs=0.1)


@given(st.lists(st.lists(st.integers(0, 9), max_size=8), min_size=1, max_size=3), st.sampled_from([10, 2**40]))
def test_renumbering_needs_no_array_of_all_nodes_when_few_are_drawn(groups, node_count):
    distinct, places = bipartite.renumber([np.array(group, np.int32) for group in groups], node_count)
    assert distinct.tolist() == sorted(set().union(*groups))
    assert [distinct[one].tolist() for one in places] == groups
