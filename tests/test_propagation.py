from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from support import CPU, as_matrix, lightgcn, normalised, random_interactions

from tagc_dist.graph.bipartite import Adjacency, Graph, renumber
from tagc_dist.graph.block import Block
from tagc_dist.graph.propagation import ExactPropagation
from tagc_dist.graph.sampling import SampledPropagation
from tagc_dist.model.encoder import EXACT_H, Encoder, whole_graph
from tagc_dist.model.views import EdgeOdds, View
from tagc_dist.training.spectral import leading_directions

WANTED = {"user": np.array([1, 4, 5, 16]), "item": np.array([0, 2, 7, 8, 12])}


def tables(graph):
    generator = torch.Generator().manual_seed(0)
    return {side: torch.randn(size, 4, generator=generator).requires_grad_() for side, size in graph.size.items()}


def exact_propagation(graph, layers):
    return ExactPropagation(graph.whole_block(CPU), graph.size, layers, CPU)


def encoded(propagation, graph, rows, view=whole_graph, first_layer=0):
    own = graph.edges_of(WANTED["user"], most=99, phase=0)
    items, (listed, places) = renumber([WANTED["item"], own.neighbours], graph.size["item"])
    links = Block.build(
        "user", own._replace(neighbours=places), len(items), graph.weights("user", WANTED["user"], own), CPU
    )
    walks = [propagation.walk(side, {**WANTED, "item": items}, 0) for side in rows]
    encoder = Encoder([(walk, rows[walk.start][walk.rows]) for walk in walks], propagation.layers, first_layer)
    found = encoder.items(view)
    torch.testing.assert_close(encoder.messages(view), found.messages)
    return {"user": encoder.users(view(links), found.messages), "item": found.h[listed]}


def with_gradients(users, items, rows):
    return users, items, torch.autograd.grad(users.square().sum() + items.sin().sum(), list(rows.values()))


@given(layers=st.integers(1, 4), first_layer=st.integers(0, 1), seed=st.integers(0, 99))
def test_the_encoder_is_lightgcn(layers, first_layer, seed):
    graph = Graph(random_interactions(seed=seed))
    rows = tables(graph)
    h = encoded(exact_propagation(graph, layers), graph, rows, first_layer=first_layer)
    adjacency = normalised(as_matrix(graph, np.ones(graph.edge_count)))
    users, items = lightgcn(adjacency, rows["user"], rows["item"], layers, first_layer)
    expected = with_gradients(users[WANTED["user"]], items[WANTED["item"]], rows)
    torch.testing.assert_close(with_gradients(h["user"], h["item"], rows), expected)


@given(layers=st.integers(1, 4), fanout=st.sampled_from([-1, 1000]), seed=st.integers(0, 99))
def test_unlimited_fanout_is_exact_propagation(layers, fanout, seed):
    graph = Graph(random_interactions(density=0.15, seed=seed))
    rows, view = tables(graph), View(EdgeOdds(torch.linspace(0.2, 1, graph.edge_count)), seed)
    sampled = encoded(SampledPropagation(graph, layers, [fanout], CPU), graph, rows, view)
    exact = encoded(exact_propagation(graph, layers), graph, rows, view)
    torch.testing.assert_close(with_gradients(*sampled.values(), rows), with_gradients(*exact.values(), rows))


def test_one_sampled_hop_is_unbiased():
    graph, draws = Graph(random_interactions(density=0.5)), 1500
    propagation, identity = SampledPropagation(graph, 1, [2], CPU), torch.eye(graph.size["user"])
    walks = [propagation.walk("user", {**WANTED, "user": WANTED["user"][:0]}, seed) for seed in range(draws)]
    sampled = torch.stack([walk.hops[0].sum_into("item", identity[walk.rows]) for walk in walks])
    exact = normalised(as_matrix(graph, np.ones(graph.edge_count))).T[WANTED["item"]]
    assert ((sampled > 0).sum(dim=2) == 2).all()
    assert ((sampled.mean(dim=0) - exact).abs() <= 4.5 * sampled.std(dim=0) / draws**0.5).all()


@given(layers=st.integers(2, 4), user_table=st.booleans())
def test_an_anchor_leaves_only_the_rows_change_to_the_sample(layers, user_table):
    graph = Graph(random_interactions(density=0.6))
    earlier = {side: rows for side, rows in tables(graph).items() if side == "item" or user_table}

    def h(propagation, factor, exact_h=None):
        walks = [propagation.walk(side, WANTED, 0) for side in earlier]
        rows = {walk.start: earlier[walk.start][walk.rows] for walk in walks}
        encoder = Encoder([(walk, factor * rows[walk.start]) for walk in walks], layers, 1)
        if exact_h is None:
            return encoder.items(whole_graph).h
        return encoder.anchored_items(whole_graph, rows | {EXACT_H: exact_h}).h

    exact, sampled = h(exact_propagation(graph, layers), 1), SampledPropagation(graph, layers, [2], CPU)
    plain_error, error = (h(sampled, 1.1, anchor) - 1.1 * exact for anchor in (None, exact))
    assert plain_error.abs().max() > 0.01
    torch.testing.assert_close(error, plain_error / 11)


@pytest.mark.parametrize(("fanout", "by_hop"), [([3, 2], [3, 2, 2, 2]), ([1], [1, 1, 1, 1])])
def test_each_hop_draws_its_fanout(fanout, by_hop):
    walk = SampledPropagation(Graph(random_interactions(60, 40, density=0.6)), 4, fanout, CPU).walk("item", WANTED, 0)
    assert [set(block.lengths.tolist()) for block in walk.hops[::-1]] == [{count} for count in by_hop]
    assert walk.sampled_edges == sum(len(block.edges) for block in walk.hops)


def test_drawn_edges_belong_to_their_nodes():
    interactions = random_interactions(3000, 2000, density=0.003)
    items = np.flatnonzero(np.arange(2000) % 3)
    walk = SampledPropagation(Graph(interactions), 1, [4], CPU).walk("user", {**WANTED, "item": items}, 0)
    block, pairs = walk.hops[0], interactions.tocoo()
    assert pairs.col[block.edges].tolist() == np.repeat(items, block.offsets.diff()).tolist()
    assert pairs.row[block.edges].tolist() == walk.rows[block.neighbours].tolist()


@given(most=st.integers(1, 14))
def test_a_long_history_is_cut_to_an_unbiased_sample(most):
    graph, users = Graph(random_interactions(density=0.6)), WANTED["user"]
    total, phases = np.zeros(graph.edge_count), (np.arange(400) + 0.5) / 400
    for phase in phases:
        edges = graph.edges_of(users, most, phase)
        assert np.diff(edges.offsets).tolist() == np.minimum(graph.degrees["user"][users], most).tolist()
        assert (np.diff(edges.numbers) > 0).all()
        total[edges.numbers] += graph.weights("user", users, edges)
    exact = normalised(as_matrix(graph, np.ones(graph.edge_count)))
    torch.testing.assert_close(as_matrix(graph, total / len(phases))[users], exact[users], atol=0, rtol=0.05)


def test_the_adjacency_sums_as_the_whole_block_does():
    graph = Graph(random_interactions())
    for side, rows in zip(("item", "user"), tables(graph).values(), strict=True):
        found, expected = (one.sum_into(side, rows) for one in (Adjacency(graph, CPU), graph.whole_block(CPU)))
        torch.testing.assert_close(found, expected)


def test_a_sample_follows_its_seed():
    propagation = SampledPropagation(Graph(random_interactions(density=0.7)), 2, [2], CPU)

    def drawn(seed):
        return propagation.walk("item", WANTED, seed).hops[1].edges.tolist()

    with ThreadPoolExecutor(1) as another_thread:
        assert drawn(5) == another_thread.submit(drawn, 5).result() != drawn(6)


@given(st.lists(st.integers(0, 30)))
def test_renumber_is_unique_with_inverse(nodes):
    nodes = np.array(nodes, np.int32)
    distinct, places = renumber([nodes[:3], nodes[3:]], 31)
    assert distinct.tolist() == sorted(set(nodes))
    assert distinct[np.concatenate(places)].tolist() == nodes.tolist()


def test_leading_directions_span_the_top_singular_vectors():
    tastes = np.arange(300)[:, None] % 3 == np.arange(90) % 3
    dense = np.random.default_rng(0).random(tastes.shape) < np.where(tastes, 0.7, 0.05)
    start = torch.randn(90, 3, generator=torch.Generator().manual_seed(0))
    found = torch.linalg.qr(leading_directions(Adjacency(Graph(csr_array(dense)), CPU), start)).Q
    weighted = dense * dense.sum(axis=0) ** -0.15 * dense.sum(axis=1, keepdims=True) ** -0.25
    expected = torch.tensor(np.linalg.svd(weighted)[2][:3]).float()
    torch.testing.assert_close(found @ found.T, expected.T @ expected, atol=1e-3, rtol=0)
