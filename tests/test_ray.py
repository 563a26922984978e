"""Real Ray, on loopback only."""

import contextlib
import json
import signal
import time

import psutil
import pytest
import yaml
from s3_server import free_ports, until
from servers import end, ray_head
from support import ENDLESS, QUICK, QUICK_ARGUMENTS, REPOSITORY

import tagc_dist
from tagc_dist import storage
from tagc_dist.errors import StoppedError
from tagc_dist.launch.switchboard import MOST_FRUITLESS_STARTS, Switchboard


@pytest.mark.slow
def test_without_a_cluster_a_private_ray_is_started_on_loopback_and_stopped(environment, parts, tmp_path):
    # In bf16, two workers round differently from one, which can tip a choice on so few validation users.
    command = ["tagc", "train", "--data", parts, "--out", "run", "workers=2", "train.precision=fp32", *QUICK_ARGUMENTS]
    driver = psutil.Popen(command, env=environment, cwd=tmp_path)
    started, peers, deadline = set(), set(), time.monotonic() + 300
    while driver.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(psutil.Error):
            started |= set(driver.children(recursive=True))
        pids = {process.pid for process in started} | {driver.pid}
        sockets = [one for one in psutil.net_connections("tcp") if one.pid in pids]
        peers |= {one.raddr.ip for one in sockets if one.raddr}
        peers |= {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}
        time.sleep(0.3)
    assert driver.wait(1) == 0
    assert {peer.removeprefix("::ffff:") for peer in peers} - {"::1"} == {"127.0.0.1"}
    alive = psutil.wait_procs(started, timeout=20)[1]
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["training"]["workers"] == 2
    alone = tagc_dist.train(parts, **QUICK, train={"precision": "fp32"})
    assert metrics["test"] == pytest.approx(alone.metrics["test"], abs=0.005)


@pytest.mark.slow
def test_the_bare_job_trains_the_demo(cluster):
    status, log = cluster.submit("--working-dir", ".", "--", "python", "jobs/train.py")
    assert status == 0, log
    assert "is offered  jazz-" in log


@pytest.mark.slow
def test_a_job_refuses_an_out_that_ray_would_delete(cluster):
    status, log = cluster.submit("--working-dir", ".", "--", "python", "jobs/train.py", "--out", "run")
    assert status != 0
    assert "Give an absolute path" in log


@pytest.mark.slow
def test_a_job_explains_a_relative_path_that_the_cluster_lacks(cluster, tmp_path):
    status, log = cluster.submit("--", "python", "jobs/train.py", "--data", "mine.csv", "--out", tmp_path)
    assert status != 0
    assert "No such file or folder: mine.csv\nA Ray job runs on the cluster, where relative paths start in /" in log


@pytest.mark.slow
def test_sigterm_to_the_driver_checkpoints_and_fewer_workers_resume(cluster, parts, tmp_path, tagc):
    arguments = "--data", parts, "--out", tmp_path / "run", *ENDLESS
    driver = cluster.start("jobs/train.py", *arguments, "workers=2", log=tmp_path / "log")
    until(lambda: "Training, epoch" in (tmp_path / "log").read_text())
    before = set(tmp_path.glob("run/checkpoints/fit-state-*"))
    driver.send_signal(signal.SIGTERM)
    assert driver.wait(120) == 128 + signal.SIGTERM
    assert set(tmp_path.glob("run/checkpoints/fit-state-*")) - before
    assert tagc("train", *arguments, "train.max_time=0.01")[0] == 0
    training = json.loads((tmp_path / "run" / "metrics.json").read_text())["training"]
    assert (training["workers"], training["restarts"], training["out_of_time"]) == (1, 1, True)


@pytest.fixture(scope="module")
def busy_cluster_results(cluster, parts, tmp_path_factory):
    """One driver runs all the commands, since each start of a process that imports Ray Train takes seconds."""
    directory = tmp_path_factory.mktemp("busy")
    driver = cluster.start("tests/drivers/busy_cluster.py", parts, directory, log=directory / "log")
    try:
        assert driver.wait(600) == 0, (directory / "log").read_text()
    finally:
        end(driver)
    workers = [json.loads(line) for line in (directory / "workers.jsonl").read_text().splitlines()]
    return json.loads((directory / "results.json").read_text()) | {"workers": workers}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("too_many_workers", "3 workers are more than the 2 that fit"),
        ("busy_train", "within cluster.wait, 1 s: the cluster is busy, with free CPU for 0 of the 1 workers"),
        ("busy_tune", "within cluster.wait, 1 s: the cluster is busy, with free CPU for 0 of the 1 workers"),
        ("preempted_train", "no workers for this run within cluster.wait, 2 s"),
        ("preempted_tune", "started no trial within cluster.wait, 2 s"),
    ],
)
def test_a_busy_or_small_cluster_gives_a_message_within_a_bounded_wait(busy_cluster_results, command, message):
    assert message in busy_cluster_results[command]["exit_code"]  # sys.exit prints a string, and exits with 1


@pytest.mark.slow
def test_a_run_that_gives_up_leaves_no_thread_and_no_reservation(busy_cluster_results):
    assert busy_cluster_results["placement_group_count"] == 2  # those that keep the cluster busy
    assert not busy_cluster_results["is_trainer_waiting"]


@pytest.mark.slow
def test_a_worker_starts_beside_a_busy_cpu_with_the_nodes_interface_and_the_timeout(busy_cluster_results):
    expected = {"threads": 1, "interface": "lo", "timeout_seconds": 2 * storage.LONGEST_OUTAGE}
    assert busy_cluster_results["workers"][0] == expected


@pytest.mark.slow
def test_running_out_of_gpu_memory_is_not_retried(busy_cluster_results):
    assert len(busy_cluster_results["workers"]) == 1
    message = busy_cluster_results["out_of_memory"]["exit_code"]
    assert "out of GPU memory (CUDA out of memory. Tried to allocate 20.00 GiB.). Lower train.batch_size" in message


@pytest.mark.slow
def test_the_doctor_sees_the_cluster(busy_cluster_results):
    doctor = busy_cluster_results["doctor"]
    assert doctor["exit_code"] == 0
    assert "has 1 node(s) with 2 CPUs and 0 GPUs\n" in doctor["output"]
    assert "from every node" in doctor["output"]


@pytest.mark.slow
def test_gpu_workers_are_planned_from_free_gpus_and_probed_memory(environment, tmp_path):
    declared_memory = 100 * psutil.virtual_memory().total
    with ray_head(environment, tmp_path, "--num-cpus=8", "--num-gpus=4", f"--memory={declared_memory}") as gpu_cluster:
        driver = gpu_cluster.start("tests/drivers/plan_gpus.py", tmp_path / "plans.json", log=tmp_path / "log")
        assert driver.wait(300) == 0, (tmp_path / "log").read_text()
    plans = json.loads((tmp_path / "plans.json").read_text())
    assert plans["default"][:3] == [3, 3, {"CPU": 2, "GPU": 1}]
    assert plans["one_worker"][:3] == [1, 1, {"CPU": 2, "GPU": 1}]
    host_memory, gpu_memory = plans["one_worker"][3]
    assert 0 < host_memory < psutil.virtual_memory().total
    assert gpu_memory == 6000
    assert plans["default"][3] == [pytest.approx(host_memory / 3), 6000]


@pytest.mark.slow
def test_a_job_waits_for_an_autoscaler_that_starts_from_zero(environment, parts, tmp_path):
    """Ray's real autoscaler, with Ray's provider that starts nodes on this machine. It has no GPUs to give."""
    head = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "head_node_id": head,
        "gcs_address": f"127.0.0.1:{(port := free_ports(1)[0])}",
        **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
    }
    kinds = {
        "ray.head.default": {"resources": {}, "max_workers": 0, "node_config": {}},
        "worker": {"resources": {"CPU": 1}, "max_workers": 1, "node_config": {}},
    }
    config = yaml.safe_load((REPOSITORY / "cluster" / "aws.yaml").read_text())
    config |= {"provider": provider, "available_node_types": kinds, "docker": {}, "file_mounts": {}}
    (tmp_path / "scaling.json").write_text(
        json.dumps(config | {"cluster_synced_files": [], "head_node_type": "ray.head.default"})
    )
    fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "RAY_NODE_TYPE_NAME": "ray.head.default"}
    fake |= dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), head)
    options = "--num-cpus=0", f"--autoscaling-config={tmp_path}/scaling.json"
    with ray_head(environment, tmp_path, *options, port=port, head_only=fake) as scaling:
        arguments = "--data", parts, "--out", tmp_path / "run", *QUICK_ARGUMENTS
        status, log = scaling.start("jobs/train.py", *arguments, log=tmp_path / "log").wait(300), tmp_path / "log"
    assert status == 0, log.read_text()
    assert [line.split("with ")[1] for line in log.read_text().splitlines() if "Asking" in line] == [
        "CPU and GPU.",
        "CPU.",
    ]


def test_a_cluster_that_is_not_there_is_named_at_once(tagc, parts, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address := f"127.0.0.1:{free_ports(1)[0]}")
    error, _ = tagc("train", "--data", parts, "--out", tmp_path / "run", "workers=2")
    assert f"Cannot connect to the Ray cluster at {address}" in error
    assert not list(tmp_path.iterdir())


def test_workers_may_be_lost_any_number_of_times_if_they_reach_checkpoints():
    board = Switchboard()
    for start in range(3 * MOST_FRUITLESS_STARTS):
        assert board.start([]) == start
        board.beat(has_checkpointed=start % 10 == 9 or start == 3 * MOST_FRUITLESS_STARTS - 1)
    answers = [board.start([]) for _ in range(MOST_FRUITLESS_STARTS + 1)]
    assert all(isinstance(answer, int) for answer in answers[:-1])
    assert "without reaching a checkpoint" in str(answers[-1])


def test_workers_do_not_start_again_after_a_stop():
    board = Switchboard()
    board.stop()
    assert isinstance(board.start([]), StoppedError)
