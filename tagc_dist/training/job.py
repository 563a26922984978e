"""All that a worker does for one run: fit, measure, and perhaps refit on the held-out interactions."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.data.dataset import CARRIED, EVERY_PART, NEW_USERS, PARTS, TEST, TRAIN, VALID, Dataset
from tagc_dist.data.interactions import reshaped, trimmed
from tagc_dist.devices import reuse_freed_memory
from tagc_dist.errors import TagcError
from tagc_dist.evaluation.metrics import users_with_items
from tagc_dist.evaluation.reliability import list_run_warnings
from tagc_dist.graph.bipartite import Graph
from tagc_dist.model.blend import TIMELY, Blend
from tagc_dist.model.ease import EaseScorer
from tagc_dist.model.forms import CLOSED_FORMS, AnyScorer
from tagc_dist.model.scorer import Scorer
from tagc_dist.recommender.cases import Cases
from tagc_dist.recommender.figures import evaluate, evaluate_new_users
from tagc_dist.training.closed_form import solve
from tagc_dist.training.control import Control
from tagc_dist.training.fit import Fit, Start, fit
from tagc_dist.training.held_out import HeldOut
from tagc_dist.training.memory import MemoryBudget
from tagc_dist.training.sizing import check_memory
from tagc_dist.training.state import FitState
from tagc_dist.training.validation import with_best_again
from tagc_dist.training.warm import WarmStart
from tagc_dist.training.world import World

METRICS_BY_SPLIT = ("measured_on", "popularity", "cold_start", "confusion")


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    settings: Settings  # sized
    folder: str | None  # where checkpoints and the history go
    show_progress: bool
    witness: tuple[str, bytes] | None = None  # a file that the driver wrote beside those, and its content
    warm: WarmStart | None = None

    @property
    def refits(self) -> bool:
        return any(self.dataset.pairs(part).nnz for part in self.final_parts[1:])

    @property
    def final_parts(self) -> tuple[int, ...]:
        """What the last fit trains on. A given test part is never among it."""
        if not self.settings.train.refit:
            return (TRAIN,)
        return (TRAIN, VALID) if self.dataset.parts_were_given else tuple(EVERY_PART)

    def check(self, memory: MemoryBudget) -> None:
        if self.settings.model.recency and not self.dataset.has_times:
            keys = "augment.shuffle and model.recency need" if self.settings.augment.shuffle else "model.recency needs"
            raise TagcError(f"{keys} the order of each user's items, but the log has no timestamps. See data.time.")
        if self.settings.model.form == "ease":
            self._check_ease()
        check_memory(self.settings, self.dataset, memory)

    def _check_ease(self) -> None:
        items, most = trimmed(self.dataset.pairs(*self.final_parts)).shape[1], self.settings.ease.max_items
        if items > most:
            raise TagcError(
                f"EASE holds a weight for each two items, so {items:,} items need about {items**2 * 16 / 2**30:,.0f} "
                f"GiB of memory, and ease.max_items is {most:,}. Use the default preset, drop rare items with "
                "data.min_interactions, or raise ease.max_items."
            )

    def sees_its_folder(self) -> bool:
        return self.witness is None or storage.patiently(partial(storage.holds, *self.witness))


@dataclass(frozen=True)
class Outcome:
    weights: dict[str, Tensor]
    chosen: dict[str, Any]  # the settings that validation chose
    metrics: dict[str, Any]
    history: list[dict[str, Any]]


def run_job(job: Job, world: World, control: Control | None = None) -> Outcome:
    reuse_freed_memory()
    data, held_out = job.dataset, HeldOut(job.dataset, job.settings)
    settings = job.warm.settings_from(job.settings) if job.warm else job.settings

    def fitted(parts: tuple[int, ...], valid: Cases, settings: Settings, start: Start) -> Fit:
        train = (events := data.known(*parts).trimmed()).heaviest()
        if settings.model.form in CLOSED_FORMS:
            return solve(train, valid, settings, world)
        ages = events.ages() if settings.model.recency else None
        graph = partial(Graph, disliked=reshaped(data.disliked, train.shape), ages=ages)
        del events
        return fit(train, graph, valid, settings, world, start, job.folder, job.show_progress, control or Control())

    first = fitted((TRAIN,), held_out.for_validation, settings, Start(_first_blend(job), job.warm))
    if isinstance(first.scorer, Scorer) and not job.warm:
        repeats = held_out.with_repeats(VALID, settings.train.validation_users)
        first = replace(first, scorer=with_best_again(first.scorer, repeats, world)) if repeats else first
    fits, chosen = [first], {"model.half_life": held_out.half_life}
    if isinstance(first.scorer, EaseScorer):
        chosen["ease.penalty"] = float(first.scorer.penalty)
    if job.refits and not first.state.out_of_time:
        same_length = settings.changed(chosen | {"train.epochs": max(first.state.best_epoch, 1), "train.refit": False})
        start = Start(first.scorer.blend if isinstance(first.scorer, Scorer) else Blend(), job.warm, first.state)
        fits.append(fitted(job.final_parts, held_out.for_validation.at(np.zeros(0, int)), same_length, start))
    refitted = job.refits and not fits[-1].state.out_of_time  # half a refit is worse than the whole first fit
    saved = (fits[-1] if refitted else first).scorer
    saved = saved.as_of(held_out.recent(*{TRAIN, VALID, CARRIED, *(job.final_parts if refitted else ())}))

    figures = _figures(held_out, first.scorer, saved if refitted else None, world)
    metrics = _build_metrics(job, world, figures, fits, saved, len(held_out.for_validation), refitted)
    history = [entry for one in fits for entry in one.state.history]
    return Outcome(saved.tensors(), chosen, metrics, history)


def carry_over(job: Job, scorer: AnyScorer) -> Outcome:
    """Return the outcome of a warm start without a change in the data, which keeps the earlier model's `scorer`."""
    figures: dict[str, Any] = {name: {} for name in METRICS_BY_SPLIT} | {"repeats": None, "new_users": []}
    unchanged = Fit(scorer, FitState(), "fp32", negatives_per_user=0)
    metrics = _build_metrics(job, World(torch.device("cpu")), figures, [unchanged], scorer, 0, is_refitted=False)
    metrics["training"]["warm"] = True
    return Outcome(scorer.tensors(), {}, metrics, [])


def _build_metrics(
    job: Job,
    world: World,
    figures: dict[str, Any],
    fits: list[Fit],
    saved: AnyScorer,
    validation_user_count: int,
    is_refitted: bool,
) -> dict[str, Any]:
    first = fits[0]
    metrics = figures | {
        "tasks": saved.profiles.usage() if isinstance(saved, Scorer) else None,
        "data": job.dataset.summary(),
        "training": {
            "workers": world.size,
            "device": world.device.type,
            "precision": first.precision,
            "epochs": first.state.epochs,
            "best_epoch": first.state.best_epoch,
            "validation_users": validation_user_count,
            "personalization": saved.blend.personalization if isinstance(saved, Scorer) else 1.0,
            "refit": is_refitted,
            "warm": job.warm is not None,
            "out_of_time": fits[-1].state.out_of_time,
            "restarts": world.readings.restarts,
            "sampled_edges": sum(one.state.sampled_edges for one in fits),
            "negatives_per_user": first.negatives_per_user,
            "interactions_per_second": first.state.interactions / (first.state.step_seconds or math.inf),
            "seconds": sum(one.state.seconds for one in fits),
        },
    }
    return metrics | {"warnings": list_run_warnings(metrics)}


def _first_blend(job: Job) -> Blend:
    model = job.settings.model
    blend = job.warm.blend if job.warm else TIMELY if job.dataset.follows_time and model.form == "adapted" else Blend()
    return blend if model.recency is None else blend._replace(recency=model.recency)


def _figures(held_out: HeldOut, first: AnyScorer, refitted: AnyScorer | None, world: World) -> dict[str, Any]:
    data, shared = held_out.data, (world.turns, world.total)
    tested = refitted if refitted and data.parts_were_given else first
    figures: dict[str, Any] = {name: {} for name in METRICS_BY_SPLIT}
    for part, scorer in ((VALID, first), (TEST, tested)):
        if not (users := len(users_with_items(data.pairs(part)))):
            continue
        name, cases = PARTS[part], held_out.of_part(part, (TRAIN,) if scorer is first else (TRAIN, VALID))
        found = asdict(evaluate(scorer, cases, *shared))
        model = "the model before the refit" if refitted and scorer is first else "the saved model"
        found["measured_on"] = model + f", on a sample of the {users:,} users" * (len(cases) < users)
        for key in found.keys() & figures.keys():
            figures[key][name] = found[key]
        figures[name] = found["metrics"]
    figures["repeats"] = None
    if with_repeats := held_out.with_repeats(TEST, held_out.measured_users):
        again = evaluate(tested, with_repeats, *shared, repeats=True)
        baselines = {"popularity": again.popularity, "buy_again": again.buy_again}
        figures["repeats"] = {"users": len(with_repeats), **again.metrics, **baselines}
    figures["new_users"] = evaluate_new_users(first, held_out.of_new_users(), held_out.seed, *shared)
    return {name: figures[name] for name in PARTS[:NEW_USERS] if name in figures} | figures
