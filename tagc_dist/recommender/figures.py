"""How well a model, and popularity, find held-out items among all items."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tagc_dist.data.interactions import item_counts, lengths, without
from tagc_dist.data.splits import sample_of_each
from tagc_dist.evaluation import cold_start
from tagc_dist.evaluation.metrics import CUTOFFS, Figures, confusion, find_hits, mean_figures, user_metrics
from tagc_dist.evaluation.ranking import NO_ITEM
from tagc_dist.evaluation.reliability import list_sample_warnings
from tagc_dist.model.forms import AnyScorer
from tagc_dist.recommender.cases import Cases
from tagc_dist.recommender.lists import again_lists, personal_lists, popular_lists

REVEALED_ITEMS = (1, 3, 5)

Total = Callable[[np.ndarray], np.ndarray]  # over the workers


@dataclass(frozen=True)
class Evaluation:
    metrics: Figures
    popularity: Figures  # the same metrics for the most popular items, with the same users as misses
    buy_again: Figures | None  # and for users' own items, if repeats count
    cold_start: dict[str, Any]
    confusion: dict[str, dict[str, int]]
    warnings: list[str]


def evaluate(
    scorer: AnyScorer, cases: Cases, turns: slice = slice(None), total: Total = np.asarray, repeats: bool = False
) -> Evaluation:
    """Average over the cases. Workers rank their `turns` of the chunks, which `total` joins."""
    top, held_out = min(max(CUTOFFS), scorer.item_count), cases.held_out
    found = np.zeros((2 + repeats, len(cases), top), np.int32)
    for places, chunk, then in cases.chunks(scorer, turns):
        personalized, _ = personal_lists(then, chunk.history, chunk.users, chunk.mask, top, again=repeats)
        found[0, places] = personalized.items
        found[1, places] = popular_lists(then, chunk.mask, top).items
        if repeats:
            found[2, places] = again_lists(then, chunk.history, top)
    found, history_lengths = total(found), lengths(cases.history.of_first_items(scorer.item_count).pairs)
    found[:, history_lengths == 0] = NO_ITEM

    lists, hits = found[0], find_hits(found[0], held_out)
    by_user, pairs_of_item = user_metrics(hits, lengths(held_out)), item_counts(held_out)
    baselines = [mean_figures(user_metrics(find_hits(one, held_out), lengths(held_out))) for one in found[1:]]
    degrees = np.pad(scorer.item_degrees.cpu().numpy(), (0, len(pairs_of_item) - scorer.item_count))
    candidates = len(cases) * held_out.shape[1] - without(cases.mask, held_out).nnz
    return Evaluation(
        metrics=mean_figures(by_user),
        popularity=baselines[0],
        buy_again=baselines[1] if repeats else None,
        cold_start={
            "users": len(cases),
            "unseen_users": int((history_lengths == 0).sum()),
            "unseen_items": int(np.count_nonzero(pairs_of_item[scorer.item_count :])),
            **cold_start.coverage(lists, scorer.item_count),
            "by_history": cold_start.by_history(by_user, history_lengths),
            "by_popularity": cold_start.by_popularity(lists, hits, pairs_of_item, degrees),
        },
        confusion=confusion(lists, hits, held_out.nnz, candidates),
        warnings=list_sample_warnings("These metrics", len(cases)),
    )


def evaluate_new_users(scorer: AnyScorer, cases: Cases, seed: int, turns: slice, total: Total) -> list[dict[str, Any]]:
    """Users who were held out altogether reveal a few items at random, and the model looks for their others."""
    figures, pairs = [], cases.held_out
    for count in REVEALED_ITEMS:
        shown = sample_of_each(pairs, np.full(len(cases), count), np.random.default_rng(seed))
        if shown.nnz < pairs.nnz:
            history = cases.history.where(cases.history.among(shown))
            asked = replace(cases, history=history, mask=shown, held_out=without(pairs, shown))
            found = evaluate(scorer, asked.at(np.flatnonzero(lengths(asked.held_out))), turns, total)
            users = found.cold_start["users"]
            figures.append({"history": count, "users": users, **found.metrics, "popularity": found.popularity})
    return figures
