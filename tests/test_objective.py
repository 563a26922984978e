"""Each loss term, and the gradient of their sum, against the equations on dense matrices."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from support import CPU, as_matrix, lightgcn, normalised, odds_of, random_interactions, small_learner
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn.functional import cross_entropy, linear, normalize

from tagc_dist.model.blend import Blend
from tagc_dist.model.losses import ScaledError, item_softmax
from tagc_dist.model.ridge import ridge_rows
from tagc_dist.model.tagc import AdaptedNetwork
from tagc_dist.training.batches import Candidates
from tagc_dist.training.snapshot import Snapshot

USERS = np.array([0, 2, 3, 7, 8, 11, 15])


def dense_terms(learner, batch, odds, weights):
    graph, settings, paper = learner.graph, learner.settings, learner.settings.model.form == "paper"
    whole = as_matrix(graph, np.ones(graph.edge_count))
    edges = torch.arange(graph.edge_count, dtype=torch.int32)
    kept = [as_matrix(graph, view.kept(edges)) for view in batch.views]
    user_table = weights.get("user", torch.zeros(graph.size["user"], settings.model.dim))
    (h1, items), (h2, _) = (
        lightgcn(
            normalised(whole) * mask / odds.mean, user_table, weights["item"], settings.graph.layers, int(not paper)
        )
        for mask in kept
    )
    h1, h2, rows, seen = h1[USERS], h2[USERS], whole[USERS], kept[1][USERS]

    def layer(name, *inputs):
        return linear(torch.cat(inputs, dim=1), weights[f"{name}.weight"], weights[f"{name}.bias"])

    t1, t2 = (layer("task_head.linear", h if paper else normalize(h) * h.shape[1] ** 0.5).softmax(1) for h in (h1, h2))
    both = (h1.norm(dim=1) > 0) & (h2.norm(dim=1) > 0)
    anchors, positives = h1, h2
    if not paper:
        shares = (3 / odds.mean / whole.sum(dim=1)).clamp(max=1).repeat_interleave(whole.sum(dim=1).long())
        few = normalised(whole) * as_matrix(graph, batch.glimpse.kept(edges, shares))
        first_view = normalised(whole) * kept[0] / odds.mean
        _, messages = lightgcn(first_view, user_table, weights["item"], settings.graph.layers - 1, 0)
        anchors, positives = (few @ messages)[USERS], h1
    paired = (anchors.norm(dim=1) > 0) & (positives.norm(dim=1) > 0)
    similarities = normalize(anchors) @ normalize(positives).T / settings.loss.contrastive_temperature
    unevenness = math.log(settings.model.tasks) - Categorical((t1 + t2)[both].mean(dim=0) / 2).entropy()
    terms = {
        "contrastive": cross_entropy(similarities, torch.arange(len(USERS)), reduction="none")[paired],
        "task": (-(t1 * t2.log() + t2 * t1.log()).sum(dim=1) / 2 + unevenness)[both],
    }
    if paper:
        mean, sigma = layer("posterior.mean", h2, t2), layer("posterior.log_sigma", h2, t2).exp()
        scores = torch.cat([h1, mean + sigma * batch.noise], dim=1) @ torch.cat([items, weights["decoder"]], dim=1).T
        terms["reconstruction"] = (rows - scores).square()
        terms["kl"] = kl_divergence(Normal(mean, sigma), Normal(0, 1))
        return {name: values.sum() for name, values in terms.items()}

    degrees, decoder, count = whole.sum(dim=0), normalize(weights["decoder"]), seen.sum(dim=1, keepdim=True)
    user_weights = (whole.sum(dim=1).sqrt() / whole.sum(dim=1).sqrt().mean())[USERS]
    logits = normalize(h1) @ normalize(items).T / settings.loss.ranking_temperature + 0.75 * degrees.log()
    terms["ranking"] = user_weights * cross_entropy(logits, rows / rows.sum(dim=1, keepdim=True), reduction="none")
    scale = (settings.model.latent_dim / count.clamp(min=1)).sqrt()
    mean = scale * (seen @ decoder)
    sigma = layer("posterior.log_sigma", normalize(h2), t2, count.log1p()).exp()
    predicted = ((mean + (sigma + 0.4) * batch.noise) @ decoder.T - scale * seen) * degrees**AdaptedNetwork.GAIN_POWER
    terms["reconstruction"] = user_weights * (normalize(rows) - normalize(predicted)).square().sum(dim=1)
    prior = Normal(t2 @ weights["posterior.task_priors"], 1)
    terms["kl"] = user_weights * kl_divergence(Normal(mean, sigma), prior).mean(dim=1)
    terms["task"] = terms["task"] / math.log(settings.model.tasks)
    return {name: values.sum() for name, values in terms.items()}


@pytest.mark.parametrize("fanout", ["exact", [-1]])
@pytest.mark.parametrize(
    ("preset", "changes"),
    [("tagc", {}), ("tagc", {"model.user_table": True}), ("tagc-paper", {"graph.layers": 2}), ("tagc-paper", {})],
)
def test_terms_and_gradients_match_the_equations(preset, changes, fanout):
    learner = small_learner(preset, {**changes, "graph.fanout": fanout})
    odds = odds_of(learner)
    batch = learner.batches.build(USERS, 3, odds)
    terms, gradients = learner.gradients(batch)

    weights = {name: table.values.clone().requires_grad_() for name, table in learner.tables.items()}
    expected = dense_terms(learner, batch, odds, weights)
    torch.testing.assert_close(terms, expected, rtol=1e-4, atol=1e-5)
    loss = sum(getattr(learner.settings.loss, name) * value for name, value in expected.items())
    (loss / learner.settings.train.batch_size).backward()
    for name, (rows, values) in gradients.items():
        found = torch.zeros_like(weights[name]).index_copy(0, rows, values)
        torch.testing.assert_close(found, weights[name].grad, rtol=1e-3, atol=1e-5, msg=name)
        assert found.abs().max() > 0, f"nothing trains {name}"


@pytest.mark.parametrize("preset", ["tagc", "tagc-paper"])
def test_scores_are_the_inner_product_of_all_parts_on_the_whole_graph(preset):
    learner = small_learner(preset)
    graph, scorer = learner.graph, Snapshot(learner, 0).scorer()
    whole, weights = as_matrix(graph, np.ones(graph.edge_count)), {n: t.values for n, t in learner.tables.items()}
    user_table = weights.get("user", torch.zeros(graph.size["user"], 6))
    h, items = lightgcn(normalised(whole), user_table, weights["item"], 3, int(preset == "tagc"))
    tasks = learner.network.task_head(h).exp()
    if preset == "tagc-paper":
        expected = h @ items.T + learner.network.posterior(h, tasks).mean @ weights["decoder"].T
    else:
        blend = Blend(0.3, 0.2, 0.7, 0.4, 0.1, short_tasks=2, short_popularity=-1, ridge=0.6)
        scorer = replace(scorer, ridge=ridge_rows(csr_array(whole.numpy()), 5, CPU), blend=blend)
        hat = torch.linalg.solve(whole.T @ whole + 5 * torch.eye(whole.shape[1]), whole.T @ whole)
        by_ridge = whole @ hat / (1 - hat.diagonal())
        decoder, degrees, n = normalize(weights["decoder"]), whole.sum(dim=0), whole.sum(dim=1, keepdim=True)
        sizes = tasks.sum(dim=0) + 0.5
        rates = (whole.T @ tasks + 0.5 * whole.mean(dim=0)[:, None]) / sizes
        evidence = whole @ (rates / rates.sum(dim=0)).log() / (1 + (n - 1) / 10)
        parts = h @ normalize(items).T, whole @ decoder @ decoder.T, (evidence + sizes.log()).softmax(dim=1) @ rates.T
        by_graph, by_vae, by_tasks = (part / part.std(dim=1, correction=0, keepdim=True) for part in parts)
        log_norm, log_degree = (x.log() - x.log() @ degrees / degrees.sum() for x in (items.norm(dim=1), degrees))
        expected = 0.3 * by_graph * (0.4 * log_norm).exp() + 0.7 * by_vae * (0.1 * log_degree).exp()
        expected += 0.6 * (1 - 1 / n + 1 / 20) * by_ridge / by_ridge.std(dim=1, correction=0, keepdim=True)
        expected += (0.2 + 2 * (1 / n - 1 / 20)) * by_tasks + (0.7 - (1 / n - 1 / 20)) * log_degree
    found = scorer.scores(csr_array(whole.numpy()), np.arange(len(whole)))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_both_halves_weigh_a_users_items_by_their_kinds():
    kinds = random_interactions().astype(np.float32)
    kinds.data[::3] = 0.2
    learner = small_learner(changes={"augment.subsample": 0.3}, interactions=kinds)
    batch, generator = learner.batches.build(USERS, 0, odds_of(learner)), torch.Generator().manual_seed(0)
    own, z, decoder = batch.decoded.own, torch.randn(7, 5, generator=generator), torch.randn(13, 5, generator=generator)
    rows = torch.from_numpy(kinds.toarray()[USERS])
    rows *= ((rows > 0).sum(dim=1) / rows.square().sum(dim=1)).sqrt()[:, None]
    seen, gains, echo = rows.clone(), batch.decoded.degrees**0.15, torch.full([7], 0.7)
    seen[rows > 0] *= batch.shown
    error = ScaledError(decoder, gains, batch.shown, batch)
    predicted = (z @ normalize(decoder).T - 0.7 * seen) * gains
    torch.testing.assert_close(error.seen_sums, seen @ normalize(decoder))
    torch.testing.assert_close(error.of(z, echo), (normalize(rows) - normalize(predicted)).square().sum(dim=1))
    expected = cross_entropy(z @ decoder.T, normalize(rows, p=1), reduction="sum")
    torch.testing.assert_close(item_softmax(z, decoder, batch.encoded, 0, torch.ones_like(own.lengths)), expected)


def test_sampled_candidates_give_an_unbiased_sum_over_the_catalogue():
    rng = np.random.default_rng(0)
    degrees, values = np.append(rng.zipf(1.7, 199), 10**6), rng.random(200)
    draws = [Candidates(degrees, 40).draw(seed) for seed in range(3000)]
    sums = np.array([values[items] @ weights for items, weights in draws])
    assert abs(sums.mean() - values.sum()) < 4 * sums.std() / len(sums) ** 0.5
    assert all(len(items) <= 40 and (np.diff(items) > 0).all() for items, _ in draws)


@pytest.mark.parametrize("preset", ["tagc", "tagc-paper"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_empty_views_and_a_low_temperature_stay_finite(preset, precision):
    cold = {"loss.ranking_temperature": 1e-3, "loss.contrastive_temperature": 1e-3}
    learner = small_learner(
        preset,
        {
            "views.keep": 0.05,
            "loss.ranking_items": 4,
            "loss.reconstruction_items": 4 + 2,
            "train.precision": precision,
            **cold,
        },
    )
    odds = odds_of(learner)
    for step in range(20):
        terms = learner.step(learner.batches.build(USERS, step, odds), step)
        assert all(value.isfinite() for value in terms.values())
    assert all(value.isfinite().all() for value in Snapshot(learner, 20).scorer().tensors().values())


def test_bf16_gradients_point_the_same_way_as_fp32():
    found = []
    for precision in ("fp32", "bf16"):
        learner = small_learner(changes={"train.precision": precision})
        found.append(learner.gradients(learner.batches.build(USERS, 0, odds_of(learner)))[1])
    for name in ("item", "decoder"):
        assert torch.cosine_similarity(*(one[name].values.flatten() for one in found), dim=0) > 0.99
