"""What the report shows of one finished run."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.errors import TagcError
from tagc_dist.launch.run_folder import METRICS, RETRAIN_HINT, read_finished_run
from tagc_dist.model.scorer import Scorer
from tagc_dist.recommender.recommender import Recommender
from tagc_dist.recommender.saved import find_model_directory

SHOWN_TASKS, SHOWN_ITEMS = 12, 5
SAMPLE_QUANTILES = (0.05, 0.35, 0.65, 0.95)  # of the history's length


@dataclass(frozen=True)
class ShownRun:
    name: str
    metrics: dict[str, Any]
    history: list[dict[str, Any]]  # of the first fit
    record: dict[str, Any]
    model_id: str
    parent_id: str | None
    config: str
    tasks: list[dict[str, Any]]
    users: list[dict[str, Any]]

    @classmethod
    def read(cls, folder: str, name: str, titles: Any) -> "ShownRun":
        find_model_directory(folder)  # raises if there is no model
        if not storage.is_file(storage.join(folder, METRICS)):
            raise TagcError(f"{folder} holds a model, but no {METRICS}. A report needs the folder of a finished run.")
        model, metrics, history, record = read_finished_run(folder)
        label, defaults = model.catalogue.labels(titles), Settings().flat()
        changed = {key: value for key, value in record["sized_settings"].items() if value != defaults.get(key)}
        config = yaml.safe_dump(changed, sort_keys=False, allow_unicode=True)
        tasks, users = _tasks(model), _sample_users(model)
        if tasks and metrics["tasks"] is None:
            raise TagcError(f"{storage.join(folder, METRICS)} is damaged: tasks is null. {RETRAIN_HINT}")
        for row in (*tasks, *users):
            row.update({key: [*map(label, items)] for key, items in row.items() if isinstance(items, list)})
        history = [entry for entry in history if not entry.get("refit")]
        return cls(name, metrics, history, record, model.id, model.origin.parent, config, tasks, users)

    @property
    def part(self) -> str | None:
        """The last that has figures."""
        return [None, *self.metrics["measured_on"]][-1]


def _tasks(model: Recommender) -> list[dict[str, Any]]:
    if not isinstance(model.scorer, Scorer) or len((profiles := model.scorer.profiles).sizes) < 2:
        return []
    shares, tasks = (profiles.sizes / profiles.sizes.sum()).topk(min(SHOWN_TASKS, len(profiles.sizes)))
    rows = zip(tasks.tolist(), shares.tolist(), profiles.leading_items(tasks, SHOWN_ITEMS).numpy(), strict=True)
    return [
        {"number": task, "share": share, "leading": model.items.take(items).to_pylist()} for task, share, items in rows
    ]


def _sample_users(model: Recommender) -> list[dict[str, Any]]:
    by_length, found = np.argsort(np.diff(model.events.offsets), kind="stable"), []
    for user in dict.fromkeys(by_length[int(quantile * len(by_length))] for quantile in SAMPLE_QUANTILES):
        own = model.events.of_users(np.array([user])).pairs.indices
        shown = np.random.default_rng(0).permutation(own)[:SHOWN_ITEMS]
        offered = model.recommend(model.users.take(np.array([user])), top=SHOWN_ITEMS)["item"].to_pylist()
        found.append({"length": len(own), "has": model.items.take(shown).to_pylist(), "offered": offered})
    return found
