"""Time implicit, and print JSON: with_implicit.py fit PARTS, or with_implicit.py recommend PARTS WIDTH"""

import itertools
import json
import sys
import time

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from parts import read_parts
from threadpoolctl import threadpool_limits

GRID = {"factors": (32, 64, 128), "regularization": (20, 60), "alpha": (1, 2)}


def ndcg_at_10(model, mask, held_out) -> float:
    users = np.flatnonzero(held_out.getnnz(axis=1))
    lists, _ = model.recommend(users, mask[users], N=10)
    hits, discounts = np.take_along_axis(held_out[users].toarray(), lists, axis=1), 1 / np.log2(np.arange(2, 12))
    return float(np.mean(hits @ discounts / discounts.cumsum()[np.minimum(held_out[users].getnnz(axis=1), 10) - 1]))


def fit(folder: str) -> dict:
    """The settings with the best validation figure, and the time of that one fit."""
    parts, tried = read_parts(folder), []
    for values in itertools.product(*GRID.values()):
        settings = dict(zip(GRID, values, strict=True))
        with threadpool_limits(1, "blas"):  # as implicit asks: it has threads of its own
            model, started = AlternatingLeastSquares(**settings, random_state=0), time.monotonic()
            model.fit(parts["train"], show_progress=False)
            seconds = time.monotonic() - started
        tried.append((ndcg_at_10(model, parts["train"], parts["valid"]), seconds, settings, model))
    _, seconds, settings, model = max(tried, key=lambda one: one[0])
    return {
        "seconds": seconds,
        "ndcg@10": ndcg_at_10(model, parts["train"] + parts["valid"], parts["test"]),
        **settings,
    }


def recommend(folder: str, width: str) -> dict:
    """The top 20 of all users. The time does not depend on what the factors hold."""
    train, rng, model = read_parts(folder)["train"], np.random.default_rng(0), AlternatingLeastSquares(int(width))
    model.user_factors, model.item_factors = (
        rng.standard_normal((rows, int(width)), np.float32) for rows in train.shape
    )
    seconds = []
    for blas_threads in (1, None):
        with threadpool_limits(blas_threads, "blas"):
            started = time.monotonic()
            model.recommend(np.arange(train.shape[0]), train, N=20)
            seconds.append(time.monotonic() - started)
    return {"seconds": min(seconds)}


if __name__ == "__main__":
    print(json.dumps({"fit": fit, "recommend": recommend}[sys.argv[1]](*sys.argv[2:])))
