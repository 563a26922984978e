"""One trial, in a process of Ray Tune. One worker trains in that process, and several are a Ray Train run."""

from dataclasses import replace
from typing import Any

import ray
import ray.tune

from tagc_dist import storage
from tagc_dist.errors import TagcError
from tagc_dist.launch.monitoring import monitored
from tagc_dist.launch.placement import Plan
from tagc_dist.launch.trials import create_trial_launcher
from tagc_dist.training.checkpoint import HISTORY
from tagc_dist.training.control import Control
from tagc_dist.training.job import Job
from tagc_dist.training.validation import METRIC


def run_trial(
    config: dict[str, Any], shared: Job, plan: Plan, write_guard: storage.WriteGuard | None
) -> dict[str, Any]:
    """Run one trial under the driver's `write_guard`."""
    with storage.guard_writes(write_guard):
        return _train_trial(config, shared, plan)


def _train_trial(config: dict[str, Any], shared: Job, plan: Plan) -> dict[str, Any]:
    """A refusal is a result, so that Ray does not try it again."""
    label = f"{shared.settings.monitor.run}/{config['number']}"
    settings = shared.settings.changed(config["sized"] | {"monitor.run": label})
    job = replace(shared, settings=settings, folder=config["folder"])
    control = Control(validated=lambda epoch, best: ray.tune.report({"epoch": epoch, "score": best}))
    try:
        launcher = create_trial_launcher(plan)
        if plan.most == 1 and not job.sees_its_folder():
            raise TagcError(f"This trial's node cannot see {job.folder}.")
        with monitored(settings.monitor, launcher.rank, ray.util.get_node_ip_address(), 0) as monitor:
            outcome = launcher.launch(job, control, monitor)
        storage.patiently(lambda: storage.write_json(storage.join(config["folder"], HISTORY), outcome.history))
    except TagcError as error:
        return {"score": 0.0, "problem": str(error)}
    return {"score": outcome.metrics["valid"][METRIC], "finished": True}
