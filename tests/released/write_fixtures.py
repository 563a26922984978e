"""Write the fixtures of one release with the `tagc_dist` on the import path. See README.md.

Usage: python tests/released/write_fixtures.py OUTPUT_DIRECTORY
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil
import pyarrow.parquet as pq
import torch
from synthetic_logs import EVENTS, ORDERS, RATINGS, get_history_log, get_next_log, write_logs

import tagc_dist
from tagc_dist.cli import main

ROOT_PLACEHOLDER = "/FIXTURE_ROOT"
STORED_TOP_K = 13  # Tests request 10. The other ranks resolve a tie at rank 10.
SWEEP_TIMEOUT_SECONDS = 300

COMMON = ["device=cpu", "train.precision=fp32"]
SMALL = [*COMMON, "model.dim=8", "train.epochs=4", "train.batch_size=40", "train.validate_every=1"]
SMALL_TAGC = [*SMALL, "model.latent_dim=8", "model.tasks=4", "graph.layers=2"]
EVENT_WEIGHTS = ["data.weights={view: 0.2, purchase: 1, remove: 0}", "data.masked=[purchase]"]
STEPS_PER_EPOCH = 4  # up to 160 users in batches of 40

# name: (log, arguments of `tagc train`)
MODELS = {
    "default-timestamps": (ORDERS, SMALL_TAGC),
    "default-no-timestamps": (RATINGS, [*SMALL_TAGC, "data.min_rating=3"]),
    "event-weights": (EVENTS, [*SMALL_TAGC, *EVENT_WEIGHTS, "model.ridge=false"]),
    "two-tower": (RATINGS, ["--preset", "two-tower", *SMALL]),
    "lightgcn": (RATINGS, ["--preset", "lightgcn", *SMALL]),
    "ease": (ORDERS, ["--preset", "ease", *COMMON]),
    "popularity": (ORDERS, ["--preset", "popularity", *COMMON]),
}
# name: (log, arguments of `tagc train`, the step after which SIGINT arrives, counted over the fit and the refit)
CHECKPOINTS = {
    "default-mid-epoch": (ORDERS, SMALL_TAGC, 2 * STEPS_PER_EPOCH + 2),
    "default-mid-refit": (RATINGS, [*SMALL_TAGC, "data.min_rating=3", "seed=1"], 5 * STEPS_PER_EPOCH + 1),
    "sampled-mid-epoch": (EVENTS, [*SMALL_TAGC, *EVENT_WEIGHTS, "graph.fanout=[3,2]"], STEPS_PER_EPOCH + 3),
    "lightgcn-mid-epoch": (RATINGS, ["--preset", "lightgcn", *SMALL], 2 * STEPS_PER_EPOCH + 1),
}
SWEEP_EPOCHS = 12
SWEEP_ARGUMENTS = [
    *("--data", ORDERS, "--out", "sweep/output", *SMALL_TAGC),
    *(f"train.epochs={SWEEP_EPOCHS}", f"train.patience={SWEEP_EPOCHS}", f"tune.grace_epochs={SWEEP_EPOCHS + 1}"),
    *("tune.trials=4", "tune.parallel=1", "tune.space={train.learning_rate: {low: 0.01, high: 0.1}}"),
]
INTERRUPTED_TRIAL = 2


def read_json(path):
    return json.loads(Path(path).read_text())


def write_json(path, value):
    Path(path).write_text(json.dumps(value, indent=1) + "\n")


def run_command(*arguments, expected_status=0):
    with mock.patch.object(sys, "argv", ["tagc", *arguments]):
        try:
            main()
        except SystemExit as error:
            if error.code != expected_status:
                raise


def build_requests(name, log, user_ids, item_ids):
    """Map a name to a method of the loaded model and its keyword arguments."""
    requests = {
        "recommendations": ("recommend", {}),
        "repeats": ("recommend", {"users": user_ids[:12], "again": True}),
        "history-file": ("recommend", {"history": get_history_log(log)}),
        "new-users": ("recommend", {"users": ["unknown"], "history": {"visitor": item_ids[:2]}}),
    }
    if name != "popularity":
        requests["similar"] = ("similar", {})
    if log != RATINGS:
        requests["active-items"] = ("recommend", {"users": user_ids[:12], "active_within": "10d"})
    return requests


def write_model(name, log, options):
    directory = Path("models", name)
    arguments = ["--data", log, "--out", f"{directory}/run", *options]
    run_command("train", *arguments)
    model = tagc_dist.load(directory / "run")
    recommendations = model.recommend()
    user_ids = recommendations["user"].unique().to_pylist()
    item_ids = recommendations["item"].unique().to_pylist()
    requests = build_requests(name, log, user_ids, item_ids)
    for request_name, (method, keywords) in requests.items():
        table = getattr(model, method)(**keywords, top=STORED_TOP_K)
        pq.write_table(table, directory / f"{request_name}.parquet", compression="zstd")
    has_vectors = name not in ("ease", "popularity")
    if has_vectors:
        pq.write_table(model.vectors(user_ids[:12]), directory / "vectors.parquet", compression="zstd")
    explanation = model.explain(user_ids[0], item_ids[0])
    evaluation = model.evaluate(get_next_log(log), repeats="skip")
    expected = {
        "arguments": arguments,
        "log": log,
        "next_log": get_next_log(log),
        "model_id": model.id,
        "requests": requests,
        "has_vectors": has_vectors,
        "explanation": {
            "user": user_ids[0],
            "item": item_ids[0],
            "score": explanation.score,
            "popularity": explanation.popularity,
            "other": explanation.other,
            "history": explanation.history.to_pylist(),
            "tasks": explanation.tasks.to_pylist(),
        },
        "evaluation": {"metrics": evaluation.metrics, "popularity": evaluation.popularity},
    }
    write_json(directory / "expected.json", expected)


def interrupt_at_step(step):
    """Return a patch that raises SIGINT in the backward pass of `step`. The run then checkpoints and exits."""
    backward = torch.Tensor.backward
    step_counter = itertools.count(1)

    def count_backward(*arguments, **keywords):
        if next(step_counter) == step:
            signal.raise_signal(signal.SIGINT)
        return backward(*arguments, **keywords)

    return mock.patch.object(torch.Tensor, "backward", count_backward)


def write_checkpoint(name, log, options, step):
    directory = Path("checkpoints", name)
    # The pattern matches one file. Tests add a second match, which the resumed run must ignore.
    arguments = ["--data", f"{log}*", "--out", f"{directory}/run", *options]
    run_command("train", *arguments)
    metrics = read_json(directory / "run/metrics.json")
    expected = {
        "arguments": arguments,
        "log": log,
        "next_log": get_next_log(log),
        "history": read_json(directory / "run/history.json"),
        "metrics": {key: metrics[key] for key in ("valid", "test", "data", "training")},
    }
    shutil.rmtree(directory / "run")
    with interrupt_at_step(step):
        run_command("train", *arguments, expected_status=130)
    write_json(directory / "expected.json", expected)


def signal_processes(processes, signal_number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)


@contextlib.contextmanager
def start_sweep():
    """Yield the driver of `tagc tune` on a private Ray, and kill its process tree on exit."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment["OMP_WAIT_POLICY"] = "PASSIVE"  # Spinning threads make a trial 50 times slower on a busy machine.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as ray_directory:
        command = [sys.executable, "-m", "tagc_dist", "tune", *SWEEP_ARGUMENTS]
        driver = psutil.Popen(command, env=environment | {"RAY_TMPDIR": ray_directory})
        try:
            yield driver
        finally:
            if driver.poll() is None:
                signal_processes([driver, *driver.children(recursive=True)], signal.SIGKILL)
                driver.wait()


def write_sweep():
    """Kill a sweep when two trials have finished, the third has a checkpoint and the fourth has not started."""
    trials_file = Path("sweep/output/trials.json")
    history_file = Path(f"sweep/output/trials/{INTERRUPTED_TRIAL:04}/history.json")
    with start_sweep() as driver:
        if driver.wait(SWEEP_TIMEOUT_SECONDS):
            sys.exit("The uninterrupted sweep failed.")
    expected = {"arguments": SWEEP_ARGUMENTS, "history": read_json(history_file)}
    shutil.rmtree("sweep")

    deadline = time.monotonic() + SWEEP_TIMEOUT_SECONDS
    with start_sweep() as driver:
        while not history_file.exists():
            if driver.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The sweep ended or timed out before it wrote {history_file}.")
            time.sleep(0.05)
            if trials_file.exists() and len(read_json(trials_file)) > INTERRUPTED_TRIAL:
                # A trial is shorter than the 5 s checkpoint interval, unless it is suspended most of the time.
                workers = [child for child in driver.children(recursive=True) if "ImplicitFunc" in child.name()]
                signal_processes(workers, signal.SIGSTOP)
                time.sleep(0.6)
                signal_processes(workers, signal.SIGCONT)
    if not 0 < len(read_json(history_file)) < SWEEP_EPOCHS:
        sys.exit(f"Trial {INTERRUPTED_TRIAL} has no mid-run checkpoint. Run the script again.")
    write_json("sweep/expected.json", expected)


def write_fixtures(output_directory):
    output_directory.mkdir()
    os.chdir(output_directory)
    write_logs()
    for name, (log, options) in MODELS.items():
        write_model(name, log, options)
    for name, (log, options, step) in CHECKPOINTS.items():
        write_checkpoint(name, log, options, step)
    write_sweep()
    for path in [*Path().rglob("run.json"), *Path().rglob("sweep.json")]:
        path.write_text(path.read_text().replace(str(output_directory), ROOT_PLACEHOLDER))


if __name__ == "__main__":
    print(f"Writing with {Path(tagc_dist.__file__).parent}")
    write_fixtures(Path(sys.argv[1]).resolve())
