import numpy as np
import pyarrow.parquet as pq
import pytest
import pytrec_eval
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from support import pairs_of, random_interactions

from tagc_dist.evaluation import cold_start
from tagc_dist.evaluation.metrics import METRICS, find_hits, mean_figures, user_metrics
from tagc_dist.evaluation.ranking import NO_ITEM, SCORES_AT_ONCE, top_items, user_chunks

TREC_NAMES = {"precision": "P", "recall": "recall", "ndcg": "ndcg_cut"}


def trec_figures(relevant, scores):
    """Both map a user to a set or scores of items. A user without scores is a miss."""
    judged = {str(user): dict.fromkeys(map(str, items), 1) for user, items in relevant.items()}
    ranked = {str(user): {str(item): float(x) for item, x in items.items()} for user, items in scores.items()}
    evaluator = pytrec_eval.RelevanceEvaluator(judged, {f"{name}.5,10,20" for name in TREC_NAMES.values()})
    by_user = evaluator.evaluate(ranked).values()
    keys = {metric: f"{TREC_NAMES[metric.split('@')[0]]}_{metric.split('@')[1]}" for metric in METRICS}
    return {metric: sum(one[key] for one in by_user) / len(judged) for metric, key in keys.items()}


@given(items=st.integers(2, 60), density=st.floats(0, 0.9), seed=st.integers(0, 99))
def test_ranking_and_metrics_agree_with_trec_eval(items, density, seed):
    rng = np.random.default_rng(seed)
    held_out, mask = random_interactions(9, items, density, seed), rng.random((9, items)) < 0.4
    scores = rng.permutation(9 * items).reshape(9, items).astype(np.float32)
    lists = top_items(torch.tensor(scores), csr_array(mask), 20)[0].numpy()
    found = mean_figures(user_metrics(find_hits(lists, held_out), np.diff(held_out.indptr)))
    offered = {user: {item: scores[user, item] for item in np.flatnonzero(~mask[user])} for user in range(9)}
    assert found == pytest.approx(trec_figures({user: held_out[[user]].indices for user in range(9)}, offered))


def test_a_runs_popularity_and_evaluate_figures_agree_with_trec_eval(run, parts):
    relevant = {}
    for user, item in pairs_of(parts / "test.parquet"):
        relevant.setdefault(user, set()).add(item)
    had, model = pairs_of(parts / "train.parquet") | pairs_of(parts / "valid.parquet"), run.model
    ids, users = model.items.values.to_pylist(), model.users.values.to_pylist()

    def lists(scores):
        return {
            user: {item: x for item, x in zip(ids, scores(number), strict=False) if (user, item) not in had}
            for number, user in enumerate(users)
            if user in relevant
        }

    history = model.trained[:, : model.scorer.item_count]
    personal = lists(lambda number: model.scorer.scores(history[[number]], np.array([number]))[0].tolist())
    assert run.metrics["test"] == pytest.approx(trec_figures(relevant, personal))

    trained = pq.read_table(parts / "train.parquet")["item"].to_pylist()
    popular = [trained.count(item) - place / 1000 for place, item in enumerate(ids[: model.scorer.item_count])]
    assert run.metrics["popularity"]["test"] == pytest.approx(trec_figures(relevant, lists(lambda _: popular)))


@pytest.mark.parametrize("items", [10, 38_000, 200_000])
def test_chunks_cover_the_users_with_a_bounded_number_of_scores(items):
    chunks = list(user_chunks(np.arange(50_000), items))
    assert np.concatenate(chunks).tolist() == list(range(50_000))
    assert max(map(len, chunks)) * items <= SCORES_AT_ONCE


def test_cold_start_groups():
    lists = np.array([[0, 1], [2, NO_ITEM], [0, 2]])
    held_out = csr_array(np.array([[0, 1, 0, 1], [0, 0, 1, 0], [0, 1, 0, 0]], bool))
    hits = find_hits(lists, held_out)
    groups = cold_start.by_history(user_metrics(hits, np.array([2, 1, 1])), np.array([3, 5, 60]))
    assert [(one["history"], one["users"], one["recall@5"]) for one in groups] == [("3-5", 2, 0.75), ("51+", 1, 0)]
    groups = cold_start.by_popularity(lists, hits, np.array([0, 2, 1, 1]), np.array([900, 6, 20, 0]))
    found = [(one["item_users"], one["items"], one["held_out"], one["recall@5"]) for one in groups]
    assert found == [("0", 1, 1, 0), ("6-20", 2, 3, 2 / 3)]
    assert cold_start.coverage(lists, 6)["coverage@5"] == 0.5
