"""Time RecBole's LightGCN at its default settings, and print JSON: with_recbole.py epoch|evaluate PARTS"""

import contextlib
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from parts import read_parts
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import LightGCN
from recbole.trainer import Trainer
from scipy.sparse import dok_matrix

TIMED_STEPS = 24

# RecBole's set-up uses names that NumPy and SciPy have dropped. None is in what is timed.
vars(np).update(float_=np.float64, complex_=np.complex128, unicode_=np.str_)
dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)


def prepared(folder: str):
    parts = read_parts(folder)
    Path("log").mkdir()
    for part in ("train", "valid", "test"):
        pairs = np.column_stack(parts.get(part, parts["test"]).nonzero())
        np.savetxt(f"log/log.{part}.inter", pairs, "%d", "\t", header="user_id:token\titem_id:token", comments="")
    settings = {
        "data_path": ".",
        "benchmark_filename": ["train", "valid", "test"],
        "use_gpu": False,
        "metrics": ["Recall", "NDCG"],
        "topk": [20],
        "valid_metric": "NDCG@20",
        "eval_batch_size": 1 << 24,  # the default ranks for one user at a time, which is slower
    }
    config = Config(LightGCN, "log", config_dict=settings)
    train, _, test = data_preparation(config, create_dataset(config))
    return Trainer(config, LightGCN(config, train._dataset)), train, test


def epoch(trainer, train, test) -> float:
    """Worked out from a few of its steps."""
    ends = []
    for batch in itertools.islice(train, TIMED_STEPS + 1):
        trainer.optimizer.zero_grad()
        trainer.model.calculate_loss(batch).backward()
        trainer.optimizer.step()
        ends.append(time.monotonic())
    return (ends[-1] - ends[0]) / TIMED_STEPS * len(train)


def evaluate(trainer, train, test) -> float:
    started = time.monotonic()
    with torch.no_grad():
        trainer.evaluate(test, load_best_model=False)
    return time.monotonic() - started


if __name__ == "__main__":
    work, folder = sys.argv.pop(1), sys.argv.pop(1)  # RecBole reads the arguments that are left
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        print(json.dumps({"seconds": {"epoch": epoch, "evaluate": evaluate}[work](*prepared(folder))}))
