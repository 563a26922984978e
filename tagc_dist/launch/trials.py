"""Running trials on Ray Tune, for sweeps and studies alike."""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import ray
import torch
from ray import tune

from tagc_dist.config import Settings
from tagc_dist.errors import TagcError
from tagc_dist.launch.launcher import Launcher, local_launcher
from tagc_dist.launch.placement import Node, Plan, count_free_slots, needs, plan_workers, uses_gpus
from tagc_dist.launch.ray_compat import TUNE_ENVIRONMENT

MOST_TRIALS_AT_ONCE = 8  # unless more are asked for. Trials learn only from those that have ended.
TRIES_AFTER_A_CRASH = 3


def plan_trials(settings: Settings, nodes: list[Node]) -> tuple[int, Plan]:
    """How many run at once, and the workers of each."""
    fewest, most = settings.worker_range
    room = count_free_slots(nodes, needs(uses_gpus(settings.device, nodes)))
    parallel = min(settings.tune.parallel or min(max(room // most, 1), MOST_TRIALS_AT_ONCE), settings.tune.trials)
    sharing = min(parallel, max(room // fewest, 1))  # the others wait, for these or for an autoscaler
    plan = plan_workers((fewest * sharing, most * sharing), settings.device, nodes)
    return parallel, plan._replace(fewest=fewest, most=plan.most // sharing)


def create_trial_launcher(plan: Plan) -> Launcher:
    """Call it in a trial's process. One worker trains in that process, and several are a Ray Train run."""
    if plan.most > 1:
        from tagc_dist.launch.ray_train import planned_launcher

        return planned_launcher(plan)
    torch.set_num_threads(plan.resources["CPU"])
    return local_launcher("cuda" if "GPU" in plan.resources else "cpu")._replace(memory=plan.memory)


def run_trials(trainable: Callable[..., Any], plan: Plan, parallel: int, wait: float, **search: Any) -> None:
    """`search` goes into Tune's config."""
    # A trial of several workers only watches them, from this node.
    resources = plan.resources if plan.most == 1 else {f"node:{ray.util.get_node_ip_address()}": 0.001}
    logging.getLogger("ray.tune.analysis").setLevel(logging.ERROR)  # it misses the files of those loggers
    with tempfile.TemporaryDirectory(prefix="tagc-ray-") as scratch, mock.patch.dict(os.environ, TUNE_ENVIRONMENT):
        tuner = tune.Tuner(
            tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                **search,
                num_samples=-1,
                max_concurrent_trials=parallel,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=TRIES_AFTER_A_CRASH),
                callbacks=[BoundedWait(wait)],
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, TagcError):
                cause = cause.__cause__ or cause.__context__
            raise cause or error from None


class BoundedWait(tune.Callback):
    """Ray Tune would wait for a busy cluster for ever."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.last_running = seconds, time.monotonic()

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if any(trial.status == "RUNNING" for trial in trials):
            self.last_running = time.monotonic()
        elif time.monotonic() > self.last_running + self.seconds:
            raise TagcError(
                f"Ray has started no trial within cluster.wait, {self.seconds:g} s. Is the cluster busy? "
                "The same command resumes."
            )
