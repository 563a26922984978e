"""One run from data to saved model. All that can be refused is refused before anything is written."""

import contextlib
import hashlib
import logging
import time
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.data.dataset import EVERY_PART, TRAIN, VALID
from tagc_dist.data.downloads import given_or_downloaded
from tagc_dist.data.events import PART
from tagc_dist.data.splitting import load_dataset
from tagc_dist.launch.launcher import Launcher, local_launcher
from tagc_dist.launch.monitoring import monitored, with_monitor_defaults
from tagc_dist.launch.parent import Parent
from tagc_dist.launch.run_folder import RunFolder, read_finished_run
from tagc_dist.model.forms import stored_scorer
from tagc_dist.recommender.recommender import Origin, Recommender
from tagc_dist.tensor_files import checksum
from tagc_dist.training.control import Control
from tagc_dist.training.job import Job, Outcome, carry_over
from tagc_dist.training.memory import allowed_memory
from tagc_dist.training.sizing import sized
from tagc_dist.training.warm import WarmStart

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """What `tagc_dist.train` returns."""

    path: str | None
    metrics: dict[str, Any] = field(repr=False)  # as in metrics.json
    model: Recommender


def start_run(
    data: Any,
    out: storage.Location | None,
    settings: Settings,
    *,
    overwrite: bool = False,
    config: storage.Location | None = None,
    progress: bool = True,
    always_on_ray: bool = False,
    parent: Parent | None = None,
    launcher: Launcher | None = None,
) -> Run:
    """A warm start goes on from a `parent`, and its `settings` come from there. A trial passes its `launcher`."""
    if parent and out is not None:
        parent.check_out_folder(out)
    with contextlib.ExitStack() as stack:
        folder = None if out is None else stack.enter_context(RunFolder.opened(out, settings, overwrite))
        if folder:
            folder.check_inputs("--config", [config])
            folder.check_inputs("--from", parent.list_files() if parent else [])
        location, data = folder.location if folder else None, given_or_downloaded(data, settings.data)
        files, earlier = folder.files_of(data) if folder else None, parent.model if parent else None
        data_settings = folder.get_data_settings() if folder else settings.data
        dataset = load_dataset(data, data_settings, settings.seed, files, parent.data if parent else None)
        fingerprint = dataset.fingerprint(include_seen=not (folder and folder.has_format_1_record))
        if earlier:
            fingerprint += f" after {earlier.id}"
        if folder:
            folder.check_data(fingerprint)
            if folder.is_finished:
                logger.info("%s already holds this run, finished.", location)
                finished_run = read_finished_run(folder.location)
                return Run(location, finished_run.metrics, finished_run.model)

        logger.info("Read %s.", dataset.description())
        if earlier and dataset.is_unchanged:
            launcher = local_launcher("cpu")._replace(launch=lambda job, *_: carry_over(job, earlier.scorer))
        elif launcher is None:
            launcher = stack.enter_context(_launcher(settings, location, always_on_ray))
        memory = allowed_memory(settings, launcher.memory)
        resolve_settings = partial(sized, dataset=dataset, memory=memory)
        resumed = folder.resumed_settings(resolve_settings) if folder else None
        name = storage.base_name(location or "run")
        job = Job(
            dataset,
            with_monitor_defaults(resumed or resolve_settings(settings), name, location),
            folder.work_directory if folder else None,
            progress,
            warm=WarmStart.after(earlier, dataset, settings) if earlier else None,
        )
        job.check(memory)
        monitor = stack.enter_context(monitored(job.settings.monitor, launcher.rank, launcher.host, int(bool(resumed))))
        if folder:
            job = replace(job, witness=folder.begin_run(fingerprint, job.settings))
        outcome = launcher.launch(job, Control(), monitor)
        model = _model(job, outcome, settings, earlier, fingerprint)
        if folder:
            folder.finish(model, outcome)
        monitor.readings.succeeded_at = time.time()
        return Run(location, outcome.metrics, model)


def _model(job: Job, outcome: Outcome, given: Settings, parent: Recommender | None, fingerprint: str) -> Recommender:
    data = job.dataset
    training = outcome.metrics["training"]
    settings = job.settings.changed(outcome.chosen)
    digest = hashlib.sha256(f"{checksum(outcome.weights)}{fingerprint}".encode()).hexdigest()
    full_epochs = parent.origin.full_epochs if parent else training["best_epoch"]
    origin = Origin(f"tagc-{digest[:12]}", parent.id if parent else None, given.essentials(), full_epochs)
    if parent and data.is_unchanged:
        return replace(parent, settings=settings, seen=data.seen, origin=origin)

    trained = job.final_parts if training["refit"] else (TRAIN,)
    events = data.known(*EVERY_PART)
    is_trained = np.isin(data.events.columns[PART], trained) if data.events else events.among(data.pairs(*trained))
    events = events.labelled(np.where(is_trained, np.int8(TRAIN), np.int8(VALID)))
    ids = data.users.searchable(), data.items.searchable()
    return Recommender(stored_scorer(outcome.weights, settings), settings, *ids, events, data.seen, origin)


def _launcher(
    settings: Settings, folder: str | None, always_on_ray: bool
) -> contextlib.AbstractContextManager[Launcher]:
    if always_on_ray or settings.worker_range[1] > 1:
        from tagc_dist.launch.ray_train import ray_launcher

        return ray_launcher(settings, folder)
    return contextlib.nullcontext(local_launcher(settings.device))
