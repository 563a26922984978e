"""Fitting the baselines, which have no epochs. Validation chooses EASE's penalty."""

import logging
import time

import torch
from scipy.sparse import csr_array

from tagc_dist.config import Settings
from tagc_dist.data.interactions import item_counts
from tagc_dist.model.ease import EaseScorer
from tagc_dist.model.popular import PopularityScorer
from tagc_dist.recommender.cases import Cases
from tagc_dist.recommender.figures import evaluate
from tagc_dist.training.fit import Fit
from tagc_dist.training.sizing import first_penalty
from tagc_dist.training.state import FitState
from tagc_dist.training.validation import METRIC
from tagc_dist.training.world import World

MOST_DOUBLINGS = 8

logger = logging.getLogger(__name__)


def solve(train: csr_array, valid: Cases, settings: Settings, world: World) -> Fit:
    started, state = time.monotonic(), FitState()
    penalty = settings.ease.penalty
    if settings.model.form == "popularity":
        degrees = torch.from_numpy(item_counts(train)).float()
        scorer = PopularityScorer(degrees, degrees.clone())
    elif penalty is None and valid:
        scorer = _tuned_ease(train, valid, world, state)
    else:
        scorer = EaseScorer.solved(train, penalty or first_penalty(train), world.device)
    state.seconds = time.monotonic() - started
    return Fit(scorer, state, "fp32", negatives_per_user=0)


def _tuned_ease(train: csr_array, valid: Cases, world: World, state: FitState) -> EaseScorer:
    """Double the penalty, or else halve it, for as long as that helps."""

    def tried(penalty: float) -> tuple[float, EaseScorer]:
        scorer = EaseScorer.solved(train, penalty, world.device)
        metric = evaluate(scorer, valid, world.turns, world.total).metrics[METRIC]
        state.history.append({"penalty": penalty, METRIC: metric})
        logger.info("EASE with penalty %g has valid %s %.4f.", penalty, METRIC, metric)
        return metric, scorer

    first = first_penalty(train)
    best_metric, best = tried(first)
    for factor in (2.0, 0.5):
        for _ in range(MOST_DOUBLINGS):
            metric, scorer = tried(factor * float(best.penalty))
            if metric <= best_metric:
                del scorer  # its matrix must not stay in memory through the next solve
                break
            best_metric, best = metric, scorer
        if best.penalty != first:
            break
    return best
