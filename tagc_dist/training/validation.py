"""The figure that chooses the epoch, and the blend of the score's parts that gives the best such figure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import vstack
from torch import Tensor

from tagc_dist.config import Settings
from tagc_dist.data.interactions import lengths
from tagc_dist.data.splits import sample_of_each, sample_of_users
from tagc_dist.evaluation.metrics import discounts, find_hits
from tagc_dist.evaluation.ranking import NO_ITEM, top_items
from tagc_dist.model.blend import LADDERS, LONG_HISTORY, MAIN_KNOBS, SHORT_KNOBS, TREND_KNOBS, Blend
from tagc_dist.model.kernels import listed_scores
from tagc_dist.model.scorer import Scorer
from tagc_dist.recommender.cases import Cases
from tagc_dist.recommender.figures import evaluate
from tagc_dist.training.world import World

CUTOFF = 20
METRIC = f"ndcg@{CUTOFF}"
MOST_GLIMPSES = 4000
SHORTLIST = 50  # a nearby blend only reorders a user's best items, so only those are scored again
ROUNDS_A_SHORTLIST = 2
MOST_FINAL_CLIMBS = 5
GLIMPSE_LENGTHS = (1, 2, 3, 5)
# The gain, in standard errors, that a step away from the default blend needs, and a step back. Few users are noisy.
ERRORS_TO_LEAVE, ERRORS_TO_RETURN = 1.0, -0.5
ERRORS_TO_LEAVE_A_WARM_START, FEW_CASES = 3.0, 1000  # with few, chance would otherwise move it night after night
# The gain, in standard errors, that personalization needs on a sparse log, and the fallback on a dense one.
STANDARD_ERRORS_TO_PERSONALIZE = 2.0
STANDARD_ERRORS_TO_FALL_BACK = 1.0
MIN_DENSE_MEDIAN_HISTORY = 5
DECISIVE_STANDARD_ERRORS = 4.0


class Shortlists(NamedTuple):
    items: Tensor  # (cases, SHORTLIST)
    scores: Tensor  # (cases, parts, SHORTLIST)
    trends: Tensor  # (cases, SHORTLIST)
    barred: Tensor  # −∞ where a list ran out of items, else 0
    gains: Tensor  # 1 / the case's best possible DCG for a held-out item, else 0
    lengths: Tensor  # (cases,) of the history


class Validation:
    def __init__(
        self, cases: Cases, settings: Settings, world: World, dtype: torch.dtype, home: Blend, is_warm: bool = False
    ) -> None:
        """The blend stays near `home`, unless the cases speak clearly. A warm start's is the earlier model's."""
        self.cases, self.settings, self.world, self.dtype = cases, settings, world, dtype
        self.home, self.is_warm = home, is_warm

    def __len__(self) -> int:
        return len(self.cases)

    def judge(self, scorer: Scorer) -> tuple[float, Blend]:
        """METRIC at the best blend near the scorer's own, and that blend."""
        return self._climb(scorer, self.cases, MAIN_KNOBS)

    def calibrated(self, scorer: Scorer) -> Scorer:
        """With the blend for the whole score, whose terms for short histories also suit users cut to a few items."""
        if not scorer.network.blended or self.is_warm:
            return scorer
        if scorer.ridge.numel():
            scorer = scorer.with_blend(self._climb(scorer, self.cases, ("ridge", "popularity"))[1])
        if self.cases.moments is not None and self.settings.model.recency is None:
            scorer = self._with_best_recency(scorer)
        return self._settled(scorer, self._short_cases(), SHORT_KNOBS)

    def apply_popularity_fallback(self, scorer: Scorer, history_lengths: np.ndarray) -> Scorer:
        """Return the scorer with the `personalization` weight that the validation users support.

        Items that few users share teach the model noise. So where most of the `history_lengths` in training are
        short, personalization must show a gain over popularity. Elsewhere it stays unless it shows a loss.
        """
        if not scorer.network.blended:
            return scorer
        is_dense = np.median(history_lengths) >= MIN_DENSE_MEDIAN_HISTORY

        def with_weight(weight: float) -> Scorer:
            return scorer.with_blend(scorer.blend._replace(personalization=weight))

        @cache
        def compute_ndcgs(weight: float) -> np.ndarray:
            candidate = with_weight(weight)
            return self._ndcgs(candidate, self.cases)(candidate.blend)

        def compute_lower_bound(weight: float, baseline_weight: float, standard_errors: float) -> float:
            """Of the gain in METRIC from `baseline_weight` to `weight`."""
            gain, standard_error = self._mean_and_error(compute_ndcgs(weight) - compute_ndcgs(baseline_weight))
            return gain - standard_errors * standard_error

        if len(self) < 2:  # a standard error needs two
            return scorer if self.is_warm or is_dense else with_weight(0)
        inherited_weight = scorer.blend.personalization
        if inherited_weight == 1 and compute_lower_bound(1, 0, DECISIVE_STANDARD_ERRORS) > 0:
            return scorer
        if self.is_warm:
            baseline_weight = inherited_weight
            margin = ERRORS_TO_LEAVE_A_WARM_START
        elif is_dense:
            baseline_weight = 1
            margin = STANDARD_ERRORS_TO_FALL_BACK
        else:
            baseline_weight = 0
            margin = STANDARD_ERRORS_TO_PERSONALIZE
        weights = [baseline_weight, *LADDERS["personalization"]]  # `max` returns the first of equals
        return with_weight(max(weights, key=lambda weight: compute_lower_bound(weight, baseline_weight, margin)))

    def _with_best_recency(self, scorer: Scorer) -> Scorer:
        """It changes the users' vectors, so each rung needs shortlists of its own."""
        best, before = self._ndcgs(scorer, self.cases)(scorer.blend), scorer.blend
        for rung in LADDERS["recency"][1:]:
            tried = scorer.with_blend(scorer.blend._replace(recency=rung))
            gain, error = self._mean_and_error((found := self._ndcgs(tried, self.cases)(tried.blend)) - best)
            if gain <= error * ERRORS_TO_LEAVE:
                break
            scorer, best = tried, found
        return scorer if scorer.blend == before else self._settled(scorer, self.cases, MAIN_KNOBS)

    def _short_cases(self) -> Cases:
        """The others' lists cannot change with the SHORT_KNOBS."""
        seed, history = self.settings.seed, self.cases.history
        chosen = sample_of_users(np.arange(len(self)), MOST_GLIMPSES, seed)
        short = chosen[lengths(history.pairs)[chosen] < LONG_HISTORY]
        cases, glimpses = self.cases.at(np.append(short, chosen)), np.resize(GLIMPSE_LENGTHS, len(chosen))
        cut = sample_of_each(history.pairs[chosen], glimpses, np.random.default_rng(seed))
        shown = vstack([history.pairs[short], cut])
        users = np.append(cases.users[: len(short)], np.full(len(chosen), -1))
        return replace(cases, users=users, history=cases.history.where(cases.history.among(shown)), mask=shown)

    def _settled(self, scorer: Scorer, cases: Cases, knobs: Sequence[str]) -> Scorer:
        for _ in range(MOST_FINAL_CLIMBS):
            if (blend := self._climb(scorer, cases, knobs)[1]) == scorer.blend:
                break
            scorer = scorer.with_blend(blend)
        return scorer

    def _climb(self, scorer: Scorer, cases: Cases, knobs: Sequence[str]) -> tuple[float, Blend]:
        ndcgs, blend = self._ndcgs(scorer, cases), scorer.blend
        knobs = [knob for knob in knobs if cases.recents is not None or knob not in TREND_KNOBS]
        best, is_wary = ndcgs(blend), self.is_warm and len(self) < FEW_CASES
        to_leave = ERRORS_TO_LEAVE_A_WARM_START if is_wary else ERRORS_TO_LEAVE
        for knob in knobs * ROUNDS_A_SHORTLIST if scorer.network.blended else []:
            for neighbour in blend.neighbours(knob):
                gain, error = self._mean_and_error((found := ndcgs(neighbour)) - best)
                leaves = neighbour.distance(self.home, knob) > blend.distance(self.home, knob)
                if gain > error * (to_leave if leaves else ERRORS_TO_RETURN):
                    best, blend = found, neighbour
                    break
        return float(self._mean_and_error(best)[0]), blend

    def _mean_and_error(self, values: np.ndarray) -> tuple[float, float]:
        count, *sums = self.world.total(np.array([len(values), values.sum(), values @ values]))
        mean, square = (one / count for one in sums)
        # Rounded, so that the order in which the workers' sums are added cannot break a tie.
        return round(mean, 10), round(math.sqrt(max(square - mean**2, 0) / count), 10)

    def _ndcgs(self, scorer: Scorer, cases: Cases) -> Callable[[Blend], np.ndarray]:
        """Of this worker's cases, under any blend near the scorer's."""
        scorer = scorer.with_blend(scorer.blend)  # its item vectors are not kept
        found = [self._shortlists(then, chunk) for _, chunk, then in cases.chunks(scorer, self.world.turns)]
        if not found:
            return lambda _: np.zeros(0)
        return partial(_ndcg_of_each, Shortlists(*map(torch.cat, zip(*found, strict=True))), scorer)

    def _shortlists(self, scorer: Scorer, cases: Cases) -> Shortlists:
        history = scorer.history_of(cases.history)
        user_parts, history_lengths = scorer.user_parts(history, cases.users), scorer.lengths(history)
        totals = scorer.products(scorer.queries_of(user_parts, history_lengths), self.dtype)
        items = top_items(totals, cases.mask, SHORTLIST)[0].sort().values
        best_possible = discounts(CUTOFF).cumsum()[np.minimum(lengths(cases.held_out), CUTOFF) - 1]
        gains = torch.from_numpy(find_hits(items.cpu().numpy(), cases.held_out) / best_possible[:, None])
        barred, items = torch.where(items == NO_ITEM, -torch.inf, 0), items.clamp(min=0)
        scores = torch.stack(
            [listed_scores(*part, items) for part in zip(user_parts, scorer.item_parts, strict=True)], 1
        )
        return Shortlists(items, scores, scorer.trend[items], barred, gains.to(items.device), history_lengths)


def with_best_again(scorer: Scorer, repeats: Cases, world: World) -> Scorer:
    """The rung that best finds held-out events, repeats among them, when nothing is masked."""

    def figure(rung: float) -> float:
        tried = scorer.with_blend(scorer.blend._replace(again=rung))
        return evaluate(tried, repeats, world.turns, world.total, repeats=True).metrics[METRIC]

    return scorer.with_blend(scorer.blend._replace(again=max(LADDERS["again"], key=figure)))


def _ndcg_of_each(lists: Shortlists, scorer: Scorer, blend: Blend) -> np.ndarray:
    *by_users, trend = blend.user_factors(lists.lengths).T
    scores = torch.addcmul(lists.barred, lists.trends, trend[:, None])
    for part, by_user, by_item in zip(lists.scores.unbind(1), by_users, scorer.item_factors(blend).T, strict=True):
        scores.addcmul_(part * by_user[:, None], by_item.contiguous().take(lists.items))
    gains = lists.gains.gather(1, scores.topk(min(CUTOFF, scores.shape[1])).indices)
    return gains.cpu().numpy() @ discounts(gains.shape[1])
