"""The files of cluster/ against their schemas and checkers."""

import json
import re
import shlex
import subprocess
from unittest import mock

import kubernetes_validate
import pytest
import yaml
from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
from ray.autoscaler._private.command_runner import DockerCommandRunner
from ray.autoscaler._private.util import validate_config
from servers import require
from support import REPOSITORY

from tagc_dist.config import load_settings, parse_assignments

CLUSTER = REPOSITORY / "cluster"
RAY_CLUSTER, RAY_JOB = (
    yaml.safe_load((CLUSTER / "kubernetes" / name).read_text())["spec"] for name in ("ray-cluster.yaml", "ray-job.yaml")
)
MACHINES = yaml.safe_load((CLUSTER / "aws.yaml").read_text())
DOCKERFILE = (CLUSTER / "Dockerfile").read_text()


def test_the_pods_are_valid_kubernetes_and_the_workers_have_a_gpu():
    for group in (RAY_CLUSTER["headGroupSpec"], *RAY_CLUSTER["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)
    assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"


def test_the_job_has_the_same_cluster_and_valid_settings():
    assert RAY_JOB["rayClusterSpec"] == RAY_CLUSTER
    assert f"ray=={RAY_CLUSTER['rayVersion']}\n" in (REPOSITORY / "constraints.txt").read_text()
    settings = load_settings(parse_assignments([word for word in shlex.split(RAY_JOB["entrypoint"]) if "=" in word]))
    ports = RAY_CLUSTER["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["ports"]
    assert {"name": "tagc-metrics", "containerPort": settings.monitor.port} in ports


def test_authentication_is_on_and_no_dashboard_is_public():
    validate_config(MACHINES | {"cluster_synced_files": []})  # `ray up` fills that in
    assert MACHINES["auth_mode"] == RAY_CLUSTER["authOptions"]["mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in MACHINES["head_start_ray_commands"][-1]
    assert RAY_CLUSTER["headGroupSpec"]["serviceType"] == "ClusterIP"


def get_docker_run_command(node_type):
    """Return the command with which Ray's VM launcher would start the container, on a fake VM."""
    image_environment = " ".join(re.findall(r"(?m)^ENV (.+)", DOCKERFILE)).split()
    replies = {"command -v": "/usr/bin/docker", ".Config.Env": json.dumps(image_environment)}
    commands = []

    def run_over_ssh(command, **_):
        commands.append(command)
        return next((reply for pattern, reply in replies.items() if pattern in command), "").encode()

    ssh_runner = mock.Mock(run=run_over_ssh, ssh_user="ubuntu", cluster_name="tagc")
    docker_config = MACHINES["docker"] | MACHINES["available_node_types"][node_type].get("docker", {})
    with mock.patch("ray.autoscaler._private.command_runner.SSHCommandRunner", return_value=ssh_runner):
        runner = DockerCommandRunner(docker_config)
    is_head = node_type == MACHINES["head_node_type"]
    runner.run_init(as_head=is_head, file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True)
    (command,) = (command for command in commands if command.startswith("docker run"))
    return command


@pytest.mark.parametrize(("node_type", "has_gpus"), [("head", False), ("gpu", True)])
def test_the_vm_launcher_mounts_the_token_in_the_users_home_and_exposes_gpus(node_type, has_gpus):
    user = re.search(r"useradd --create-home --uid 1000 (\w+)", DOCKERFILE)[1]
    command = get_docker_run_command(node_type)
    assert f":/home/{user}/.ray/auth_token " in command
    assert ("--gpus=all" in command) == has_gpus


def test_the_head_may_pass_the_workers_role():
    node_types = MACHINES["available_node_types"]
    profiles = {name: node_type["node_config"]["IamInstanceProfile"]["Name"] for name, node_type in node_types.items()}
    (statement,) = json.loads((CLUSTER / "aws-head-policy.json").read_text())["Statement"]
    assert profiles["head"] != profiles["gpu"]
    assert (statement["Effect"], statement["Action"]) == ("Allow", "iam:PassRole")
    assert statement["Resource"].endswith(f":role/{profiles['gpu']}")


def test_the_image_copies_files_that_exist():
    copies = [line.split()[1:-1] for line in DOCKERFILE.splitlines() if line.startswith("COPY")]
    assert copies
    assert all((REPOSITORY / name).exists() for names in copies for name in names)


@pytest.mark.parametrize(
    "check", ["check config cluster/monitoring/prometheus.yaml", "test rules tests/alerts.test.yaml"]
)
def test_promtool_accepts_the_config_and_each_alert_fires_for_its_fault(check):
    require("promtool")
    subprocess.run(["promtool", *check.split()], cwd=REPOSITORY, check=True)
