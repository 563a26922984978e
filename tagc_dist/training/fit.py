"""One fit: the epochs, and then what is added to the best of them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from scipy.sparse import csr_array

from tagc_dist.config import Settings
from tagc_dist.data.interactions import lengths
from tagc_dist.graph.bipartite import Graph
from tagc_dist.model.blend import Blend
from tagc_dist.model.forms import AnyScorer
from tagc_dist.model.ridge import ridge_rows
from tagc_dist.recommender.cases import Cases
from tagc_dist.training.checkpoint import Checkpoints
from tagc_dist.training.control import Control
from tagc_dist.training.learner import Learner
from tagc_dist.training.loop import Loop
from tagc_dist.training.progress import progress_bar
from tagc_dist.training.sizing import first_penalty
from tagc_dist.training.state import FitState, Standing
from tagc_dist.training.validation import Validation
from tagc_dist.training.warm import WarmStart
from tagc_dist.training.world import World


@dataclass(frozen=True)
class Fit:
    scorer: AnyScorer  # of the best epoch, or of the last if nothing was there to validate on
    state: FitState
    precision: str
    negatives_per_user: int  # in a full batch's InfoNCE


@dataclass(frozen=True)
class Start:
    blend: Blend
    warm: WarmStart | None = None
    follows: FitState | None = None  # for a refit, the first fit's


def fit(
    train: csr_array,
    graph_of: Callable[[csr_array], Graph],
    valid: Cases,
    settings: Settings,
    world: World,
    start: Start,
    folder: str | None,
    show_progress: bool,
    control: Control,
) -> Fit:
    """Train from the start or from a checkpoint in the run's `folder`.

    Every user and item of `train` has a pair, and `settings` is sized.
    """
    started, follows, earlier = time.monotonic(), start.follows, start.follows or FitState()
    learner = Learner(graph_of(train), settings, world, start.warm)
    dtype, batch_size = learner.network.dtype, learner.batches.size
    validation = Validation(valid, settings, world, dtype, start.blend, learner.is_warm)
    checkpoints = Checkpoints(folder, "refit" if follows else "fit", learner, earlier.history)
    standing = checkpoints.restore() or Standing(FitState(blend=list(start.blend)))
    title, shown = "Refitting" if follows else "Training", show_progress and world.leads
    with progress_bar(title, len(learner.batches), settings.train.epochs, shown) as report:
        Loop(learner, validation, checkpoints, standing, report, started, earlier.seconds).run(control)
    del learner, checkpoints  # the tables are the larger part of the memory in use
    started, state, best = time.monotonic(), standing.state, standing.best
    assert best is not None
    if settings.model.ridge and best.network.blended:
        best = replace(best, ridge=ridge_rows(train, first_penalty(train), world.device))
    if validation:
        best = validation.calibrated(best)
    if not follows:
        best = validation.apply_popularity_fallback(best, lengths(train))
    state.seconds += time.monotonic() - started
    return Fit(best, state, "bf16" if dtype == torch.bfloat16 else "fp32", min(batch_size, train.shape[0]) - 1)
