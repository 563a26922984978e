import numpy as np
import pytest
import torch
from support import CPU, random_interactions

from tagc_dist.config import Settings
from tagc_dist.data.events import Events
from tagc_dist.data.interactions import lengths, without
from tagc_dist.model.blend import MAIN_KNOBS, Blend
from tagc_dist.recommender.cases import Cases
from tagc_dist.recommender.figures import evaluate
from tagc_dist.training.validation import METRIC, Validation
from tagc_dist.training.world import World


def validation_on(model, held_out):
    train = model.trained
    cases = Cases.of(np.flatnonzero(lengths(held_out)), Events.of_pairs(train), train, Events.of_pairs(held_out))
    return Validation(cases, Settings(), World(CPU), torch.float32, Blend())


def test_a_bad_blend_is_left_for_a_better_one_whose_figure_is_reported(run):
    validation = validation_on(run.model, without(run.model.events.pairs, run.model.trained))
    start = run.model.scorer.with_blend(Blend(popularity=-2))
    metric, blend = validation.judge(start)
    before, after = (evaluate(one, validation.cases).metrics[METRIC] for one in (start, start.with_blend(blend)))
    assert blend.popularity > -2
    assert after > before
    assert metric == pytest.approx(after, abs=1e-3)


def test_held_out_noise_seldom_moves_the_blend(run):
    train, moved = run.model.trained, []
    for seed in range(10):
        noise = without(random_interactions(*train.shape, density=0.01, seed=seed), train)
        _, blend = validation_on(run.model, noise).judge(run.model.scorer.with_blend(Blend()))
        moved += [blend.distance(Blend(), knob) > 0 for knob in MAIN_KNOBS if knob != "trend"]
    assert np.mean(moved) < 0.45
