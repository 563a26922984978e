"""The baselines' and the two-tower model's terms and gradients, against their papers' equations on dense matrices."""

import numpy as np
import pytest
import torch
from support import as_matrix, normalised, odds_of, random_interactions, small_learner
from torch.nn.functional import cross_entropy, logsigmoid, normalize

from tagc_dist.data.interactions import without

USERS = np.array([0, 2, 3, 7, 8, 11, 15])


def check(learner, dense_terms):
    odds = odds_of(learner)
    batch = learner.batches.build(USERS, 3, odds)
    terms, gradients = learner.gradients(batch)
    weights = {name: table.values.clone().requires_grad_() for name, table in learner.tables.items()}
    expected = dense_terms(learner, batch, weights)
    torch.testing.assert_close(terms, expected, rtol=1e-4, atol=1e-5)
    (learner.network.total(expected) / learner.settings.train.batch_size).backward()
    for name, (rows, values) in gradients.items():
        found = torch.zeros_like(weights[name]).index_copy(0, rows, values)
        torch.testing.assert_close(found, weights[name].grad, rtol=1e-3, atol=1e-5, msg=name)
        assert found.abs().max() > 0, f"nothing trains {name}"


def ends_of(block, batch):
    """Each edge's place among the batch's users, and its item."""
    return block.by_edge(torch.arange(len(USERS))), batch.encoded.numbers[block.neighbours]


def pairwise_terms(learner, batch, weights):
    graph, settings, form = learner.graph, learner.settings, learner.settings.model.form
    whole = as_matrix(graph, np.ones(graph.edge_count))

    def layers(adjacency, noisy_view=None):
        found = [(weights["user"], weights["item"])]
        for layer in range(1, settings.graph.layers + 1):
            pair = adjacency @ found[-1][1], adjacency.T @ found[-1][0]
            if noisy_view is not None:
                uses = 4 * layer + 2 * noisy_view + 1, 4 * layer + 2 * noisy_view
                pushed = [
                    batch.node_noise.pushed(rows, torch.arange(len(rows)), use, settings.views.noise)
                    for rows, use in zip(pair, uses, strict=True)
                ]
                for step, rows in ((after - rows, rows) for after, rows in zip(pushed, pair, strict=True)):
                    assert torch.allclose(step.norm(dim=1), torch.tensor(settings.views.noise), atol=1e-5)
                    assert (step * rows >= 0).all()
                pair = pushed
            found.append(pair)
        return found

    def mean(found):
        return [torch.stack(side[int("simgcl" in form) :]).mean(dim=0) for side in zip(*found, strict=True)]

    def info_nce(anchors, keys, targets):
        logits = normalize(anchors) @ normalize(keys).T / settings.loss.contrastive_temperature
        return len(USERS) * cross_entropy(logits, targets)

    main = layers(normalised(whole), 0 if form == "xsimgcl" else None)
    (users, items), (places, liked), (_, others) = (
        mean(main),
        ends_of(batch.encoded.own, batch),
        ends_of(batch.negatives, batch),
    )
    owners, counted = torch.from_numpy(USERS)[places], batch.negatives.weights * len(whole) / whole.sum()
    assert not (whole[owners, others] * counted).any()
    squares = weights["user"][owners].square() + weights["item"][liked].square() + weights["item"][others].square()
    terms = {"ranking": -counted @ logsigmoid((users[owners] * (items[liked] - items[others])).sum(dim=1))}
    terms["l2"] = counted @ squares.sum(dim=1) / 2
    if form == "bpr":
        return terms
    edges, nodes = (
        torch.arange(graph.edge_count, dtype=torch.int32),
        (USERS, batch.encoded.numbers[batch.encoded.sample]),
    )
    first, second = {
        "sgl": lambda: (
            mean(layers(normalised(whole) * as_matrix(graph, v.kept(edges)) / v.odds.mean)) for v in batch.views
        ),
        "simgcl": lambda: (mean(layers(normalised(whole), view)) for view in range(2)),
        "xsimgcl": lambda: (mean(main), main[1]),
        "ncl": lambda: (main[2], main[0]),
    }[form]()
    sides = zip(first, second, nodes, strict=True)
    terms["contrastive"] = sum(info_nce(one[at], other[at], torch.arange(len(at))) for one, other, at in sides)
    if form == "ncl":
        sides = [
            (weights[side][at], learner.anchor[f"{side} prototypes"])
            for side, at in zip(("user", "item"), nodes, strict=True)
        ]
        terms["prototype"] = sum(info_nce(rows, means, torch.cdist(rows, means).argmin(dim=1)) for rows, means in sides)
    return terms


@pytest.mark.parametrize("preset", ["bpr-mf", "lightgcn", "sgl", "simgcl", "xsimgcl", "ncl"])
def test_a_baseline_has_its_papers_objective(preset):
    check(small_learner(preset, {"loss.ranking_items": 6}), pairwise_terms)


def two_tower_terms(learner, batch, weights):
    loss, whole = learner.settings.loss, as_matrix(learner.graph, np.ones(learner.graph.edge_count))

    def tower(rows, backbone):
        for name in (backbone, "shared"):
            rows = rows + (rows @ weights[f"{name}.inner.weight"].T).relu() @ weights[f"{name}.outer.weight"].T
        return normalize(rows)

    cosines = (
        tower(normalised(whole)[USERS] @ weights["item"], "user_backbone") @ tower(weights["item"], "item_backbone").T
    )
    liked, disliked = whole[USERS], torch.from_numpy(learner.graph.disliked.toarray()[USERS]).float()
    predicted = cosines + weights["bias"]
    if loss.supervised_form == "squared":
        errors = (predicted - liked).square()
    else:
        errors = -logsigmoid(predicted * (2 * liked - 1) / loss.ranking_temperature)
    by_user = cross_entropy(cosines / loss.contrastive_temperature, normalize(liked, p=1), reduction="none")
    return {
        "supervised": (errors * (liked + disliked)).sum() * len(whole) / whole.sum(),
        "contrastive": batch.user_weights @ by_user,
    }


@pytest.mark.parametrize("form", ["cross-entropy", "squared"])
def test_the_two_towers_have_their_papers_objective(form):
    plain = {"augment.subsample": 0, "augment.noise": 0, "augment.mask": 0, "loss.supervised_form": form}
    disliked = without(random_interactions(seed=1), random_interactions())
    check(small_learner("two-tower", plain, disliked=disliked), two_tower_terms)


def test_a_user_with_every_item_gets_no_negative():
    interactions = random_interactions().tolil()
    interactions[0, :] = True
    learner = small_learner("bpr-mf", interactions=interactions.tocsr())
    negatives = learner.batches.build(USERS, 0, odds_of(learner)).negatives
    assert negatives.totals(negatives.weights)[0] == 0 < negatives.totals(negatives.weights)[1:].min()
