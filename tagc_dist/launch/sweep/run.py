"""One sweep, from data to `best.yaml`. The data is prepared once, and its test part goes no further than here."""

import logging
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from ray import tune

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.data.dataset import Dataset
from tagc_dist.data.downloads import given_or_downloaded
from tagc_dist.data.splitting import load_dataset
from tagc_dist.errors import TagcError
from tagc_dist.evaluation.metrics import users_with_items
from tagc_dist.evaluation.reliability import list_sample_warnings
from tagc_dist.launch.monitoring import with_monitor_defaults
from tagc_dist.launch.ray_cluster import check_out_folder, ray_connection
from tagc_dist.launch.ray_nodes import nodes_for, nodes_that_lack
from tagc_dist.launch.sweep.folder import SweepFolder, trials_table
from tagc_dist.launch.sweep.search import Halving, Search
from tagc_dist.launch.sweep.space import Point, Space
from tagc_dist.launch.sweep.trial import run_trial
from tagc_dist.launch.trials import plan_trials, run_trials
from tagc_dist.training.job import Job
from tagc_dist.training.memory import allowed_memory
from tagc_dist.training.sizing import sized

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    """What `tagc_dist.tune` returns."""

    path: str
    best: dict[str, Any]  # as in best.yaml
    trials: pa.Table = field(repr=False)  # as in trials.csv


def start_sweep(
    data: Any,
    out: storage.Location,
    settings: Settings,
    *,
    overwrite: bool = False,
    config: storage.Location | None = None,
) -> Sweep:
    check_out_folder(storage.absolute(out))
    with SweepFolder.opened(out, settings, overwrite) as folder:
        folder.check_inputs("--config", [config])
        files = folder.files_of(data := given_or_downloaded(data, settings.data))
        files = files and {part: files[part] for part in files if part != "test"}
        dataset = _without_test(load_dataset(data, folder.get_data_settings(), settings.seed, files))
        folder.check_data(fingerprint := dataset.fingerprint())
        if not folder.is_finished:
            logger.info("Read %s.", dataset.description())
            _search(dataset, fingerprint, folder)
        trials = folder.trials()
        return Sweep(folder.location, folder.best_settings(trials), trials_table(trials))


def _without_test(dataset: Dataset) -> Dataset:
    if not dataset.valid.nnz:
        raise TagcError("A sweep compares its trials on validation pairs, and there are none. Raise data.valid_share.")
    for warning in list_sample_warnings("The trials' scores", len(users_with_items(dataset.valid))):
        logger.warning("%s", warning)
    return dataset.without_test()


def _search(dataset: Dataset, fingerprint: str, folder: SweepFolder) -> None:
    space = Space(folder.settings, sized(folder.settings, dataset))
    settings = with_monitor_defaults(folder.settings, storage.base_name(folder.location), folder.location)
    settings = settings.changed({"train.refit": False})
    with ray_connection(settings.worker_range[0] * (settings.tune.parallel or 1)):
        parallel, plan = plan_trials(settings, nodes_for(settings))
        memory = allowed_memory(settings, plan.memory)

        def sized_trial(point: Point) -> Settings:
            job = Job(dataset, sized(settings.changed(point), dataset, memory), None, False)
            job.check(memory)
            return job.settings

        sized_trial({})
        shared = Job(dataset, settings, None, False, witness := folder.begin(fingerprint))
        if apart := nodes_that_lack(*witness):
            raise TagcError(
                f"The node {apart[0]} cannot see {folder.location}. "
                "Put --out on storage that all nodes share, such as S3."
            )
        search = Search(space, folder, sized_trial)
        logger.info("Running %d trials, %d at a time.", settings.tune.trials, parallel)
        if search.waiting or len(search.trials) < settings.tune.trials:
            halving = Halving(settings.tune.grace_epochs or max(settings.train.epochs // 10, 1), search.trials)
            trainable = tune.with_parameters(run_trial, shared=shared, plan=plan, write_guard=storage.get_write_guard())
            run_trials(trainable, plan, parallel, settings.cluster.wait, search_alg=search, scheduler=halving)
    if search.storage_error is not None:
        raise search.storage_error
    folder.finish(search.trials)
