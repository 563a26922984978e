import numpy as np
import pytest
import torch
from support import as_matrix, lightgcn, normalised, odds_of, random_interactions, small_learner
from torch import cosine_similarity

from tagc_dist.config import ViewSettings
from tagc_dist.model.views import EdgeOdds, View, keep_probabilities
from tagc_dist.training import snapshot


def test_the_papers_keep_probability_is_the_sigmoid_of_task_and_embedding_cosines(monkeypatch):
    monkeypatch.setattr(snapshot, "USERS_AT_ONCE", 5)
    learner = small_learner("tagc-paper", {"views.task_share": 0.3})
    whole = as_matrix(learner.graph, np.ones(learner.graph.edge_count))
    h = lightgcn(normalised(whole), learner.tables["user"].values, learner.tables["item"].values, 3, 0)
    users, items = (rows[nodes] for rows, nodes in zip(h, whole.nonzero().T, strict=True))
    w = 0.3 * cosine_similarity(*(learner.network.task_head(rows).exp() for rows in (users, items)))
    w += 0.7 * cosine_similarity(users, items)
    torch.testing.assert_close(odds_of(learner).probabilities, w.sigmoid().half())


def test_a_glimpse_has_about_three_items_however_long_the_history():
    learner = small_learner(interactions=random_interactions(users=400, items=300, density=0.5))
    batch = learner.batches.build(np.arange(400), 0, odds_of(learner))
    assert batch.glimpse.of_a_few(batch.encoded.own).weights.sum() / 400 == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("keep", [0.05, 0.8, 1.0])
@pytest.mark.parametrize("slope", [0, 0.5, 3])
def test_the_mean_keep_rate_is_met_at_any_slope(keep, slope):
    affinity = torch.linspace(0, 1, 5000) ** 3
    probabilities = keep_probabilities(affinity, ViewSettings(keep=keep, slope=slope))
    assert probabilities.mean() == pytest.approx(keep, abs=1e-3)
    assert (probabilities.diff() >= 0).all()
    assert (probabilities[-1] > probabilities[0] + 0.01) == (slope > 0 and keep < 1)


def test_edges_are_drawn_by_their_odds_and_independently():
    probabilities, draws = torch.linspace(0, 1, 400), 2000
    odds, edges = EdgeOdds(probabilities), torch.arange(400, dtype=torch.int32)
    seeds = np.random.default_rng(0).integers(2**32, size=draws).tolist()
    kept = torch.stack([View(odds, seed).kept(edges) for seed in seeds])
    assert ((kept.mean(dim=0) - probabilities).abs() <= 5 * (probabilities * (1 - probabilities) / draws).sqrt()).all()
    correlations = torch.corrcoef(kept[:, 100:300].T) - torch.eye(200)
    assert correlations.abs().max() < 5.5 / draws**0.5
