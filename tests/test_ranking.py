from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from support import random_interactions, small_learner

from tagc_dist.data.events import Events
from tagc_dist.evaluation.ranking import NO_ITEM, top_items
from tagc_dist.model.blend import Blend
from tagc_dist.model.coarse import LANES, Coarse
from tagc_dist.recommender import lists
from tagc_dist.training.snapshot import Snapshot


@given(items=st.integers(1, 900), top=st.integers(1, 12), levels=st.sampled_from([3, 10**6]), masked=st.floats(0, 1))
def test_top_items_are_the_best_unmasked_ones(items, top, levels, masked):
    scores = torch.randint(levels, (7, items), generator=torch.Generator().manual_seed(items)).float()
    mask = random_interactions(7, items, masked) if masked > 0.5 else random_interactions(items, 7, 0).T[:, :1].tocsr()
    allowed = scores.clone()
    allowed[mask.tocoo().row, mask.tocoo().col] = -torch.inf
    found, found_scores = top_items(scores, mask, top)
    assert torch.equal(found_scores, allowed.topk(min(top, items)).values)
    for row, listed, listed_scores in zip(allowed, found, found_scores, strict=True):
        real = listed[listed != NO_ITEM]
        assert len(set(real.tolist())) == len(real) == listed_scores.isfinite().sum()
        assert torch.equal(row[real], listed_scores[: len(real)])


@pytest.mark.parametrize("offset", [0, 300], ids=["spread out", "closer than few bits can tell"])
@pytest.mark.parametrize("count", [80, 9], ids=["bf16", "int8"])
@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("is_per_user", [False, True])
def test_a_shortlist_gives_the_lists_of_fp32(monkeypatch, offset, count, again, is_per_user):
    history = random_interactions(80, 2000, density=0.01).tolil()
    history[0, 3:] = True
    scorer = Snapshot(small_learner(interactions=history.tocsr()), 0).scorer()
    scorer = replace(scorer, profiles=replace(scorer.profiles, rates=scorer.profiles.rates + offset / 100))
    scorer = scorer.with_blend(Blend(tasks=1, trend=1, again=2)).as_of(np.random.default_rng(0).random(2000))
    history, users, barred = history.tocsr()[:count], np.arange(count), torch.arange(2000) % 7 == 1
    if is_per_user:  # from no allowed item to all
        allowed_fractions = torch.linspace(0, 1, count)[:, None] ** 4
        barred = torch.rand(count, 2000, generator=torch.Generator().manual_seed(0)) >= allowed_fractions
    monkeypatch.setattr(lists, "multiplies_bf16", lambda _: True)
    monkeypatch.setattr("tagc_dist.model.scorer.FEWEST_NUMBERS_FOR_COARSE", 0)
    mask = csr_array(history.shape, dtype=bool) if again else history
    found, _ = lists.personal_lists(scorer, Events.of_pairs(history), users, mask, 5, barred, again)
    assert ("coarse" in vars(scorer), torch.bfloat16 in scorer._item_vectors) == (count == 9, count == 80)

    scores, own = scorer.scores(history, users), torch.from_numpy(history.toarray())
    scores = (scores + 2 * own if again else scores.masked_fill(own, -torch.inf)).masked_fill(barred, -torch.inf)
    np.testing.assert_allclose(found.scores, scores.topk(5).values, rtol=1e-5, atol=1e-5)
    listed = scores.gather(1, torch.from_numpy(found.items).clamp(min=0)).numpy()
    np.testing.assert_allclose(found.scores, np.where(found.items == NO_ITEM, -np.inf, listed), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("width", [5, 32, 47])
def test_rows_in_8_bits_are_read_wherever_a_mapped_file_puts_them(width):
    items, users = torch.randn(53, width, generator=torch.Generator().manual_seed(0)).split([50, 3])
    rows, scales = Coarse.of(items.__getitem__, len(items))
    for offset in range(LANES):
        moved = torch.zeros(offset + rows.numel(), dtype=torch.int8)[offset:].view_as(rows).copy_(rows)
        torch.testing.assert_close(Coarse(moved, scales).products(users), users @ items.T, atol=0.2, rtol=0.02)
