"""Run commands on a cluster of 2 CPUs while they are reserved one by one, and write the results to results.json."""

import contextlib
import io
import json
import os
import sys
import threading
from pathlib import Path

import ray
import torch
import torch.distributed as distributed
from s3_server import until

from tagc_dist.cli import main, train_job, tune_job
from tagc_dist.launch import ray_compat, ray_train, ray_worker

DATA_PATH = sys.argv[1]
OUTPUT_DIRECTORY = Path(sys.argv[2])
results = {}


def run_command(name, entry_point, *arguments):
    sys.argv = ["tagc", *map(str, arguments)]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            entry_point()
        except SystemExit as exit_request:
            results[name] = {"exit_code": exit_request.code, "output": output.getvalue()}


def run_job(name, entry_point, *assignments):
    run_command(name, entry_point, "--data", DATA_PATH, "--out", OUTPUT_DIRECTORY / name, *assignments)


def wait_for_free_cpus(cpu_count):
    until(lambda: ray.available_resources().get("CPU", 0) == cpu_count)


def reserve_cpu(free_cpu_count):
    wait_for_free_cpus(free_cpu_count)  # earlier workers may still be exiting
    ray.get(ray.util.placement_group([{"CPU": 1}]).ready())
    wait_for_free_cpus(free_cpu_count - 1)


def record_worker_and_run_out_of_memory(*_):
    backend = distributed.group.WORLD._get_backend(torch.device("cpu"))
    worker = {
        "threads": torch.get_num_threads(),
        "interface": os.environ["GLOO_SOCKET_IFNAME"],
        "timeout_seconds": backend.options._timeout.total_seconds(),
    }
    with (OUTPUT_DIRECTORY / "workers.jsonl").open("a") as file:
        print(json.dumps(worker), file=file)
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB.")


def work_without_memory(config):
    ray_worker.run_job = record_worker_and_run_out_of_memory
    return ray_worker.work(config)


run_command("doctor", main, "doctor", "--out", OUTPUT_DIRECTORY)

ray.init(runtime_env={"env_vars": {"GLOO_SOCKET_IFNAME": ""}})  # the test cluster's nodes set it
reserve_cpu(free_cpu_count=2)
run_job("too_many_workers", train_job, "workers=3")
ray_train.work = work_without_memory
run_job("out_of_memory", train_job, "workers=[1,2]", "cluster.wait=300")

reserve_cpu(free_cpu_count=1)
run_job("busy_train", train_job, "cluster.wait=1")
run_job("busy_tune", tune_job, "cluster.wait=1")

# As if another job reserved the CPUs between the plan and the start.
ray_compat.get_available_resources = lambda: {node["NodeID"]: node["Resources"] for node in ray.nodes()}
os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = "1"
run_job("preempted_train", train_job, "cluster.wait=2")
trainer_threads = [thread for thread in threading.enumerate() if thread.name == "tagc-trainer"]
for thread in trainer_threads:
    thread.join(5)
results["is_trainer_waiting"] = any(thread.is_alive() for thread in trainer_threads)
results["placement_group_count"] = sum(
    group["state"] != "REMOVED" for group in ray.util.placement_group_table().values()
)
run_job("preempted_tune", tune_job, "cluster.wait=2")

(OUTPUT_DIRECTORY / "results.json").write_text(json.dumps(results))
