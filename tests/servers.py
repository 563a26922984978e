"""Real Ray and S3 for the tests, on loopback only."""

import contextlib
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest
import s3fs
from s3_server import S3Server, free_ports, listens, until
from support import REPOSITORY

BIN = Path(sys.executable).parent


def require(program):
    """CI installs them all, and so may not skip."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program} on the PATH: see .ci/run")


def end(*processes):
    """With all that they started."""
    started = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            started += [process, *process.children(recursive=True)]
            process.terminate()
    for process in psutil.wait_procs(started, timeout=3)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@dataclass
class Cluster:
    environment: dict
    dashboard: int
    head: psutil.Process
    drivers: list = field(default_factory=list)

    def get_submit_command(self, *arguments):
        return [str(BIN / "ray"), "job", "submit", f"--address=http://127.0.0.1:{self.dashboard}", *map(str, arguments)]

    def submit(self, *arguments):
        """`ray job submit`, and its status and output."""
        command = self.get_submit_command(*arguments)
        result = subprocess.run(
            command, env=self.environment, cwd=REPOSITORY, capture_output=True, text=True, timeout=300
        )
        return result.returncode, f"{shlex.join(command)}\n{result.stdout}{result.stderr}"

    def start(self, *arguments, log):
        """Python, as a driver that joins the cluster."""
        with open(log, "a") as output:
            command = [sys.executable, *map(str, arguments)]
            self.drivers.append(
                psutil.Popen(command, env=self.environment, cwd=REPOSITORY, stdout=output, stderr=output)
            )
        return self.drivers[-1]


@contextlib.contextmanager
def ray_head(environment, home, *options, port=None, head_only=None):
    """The project's own script for a local cluster, started in the repository."""
    from tagc_dist.launch.ray_cluster import LOOPBACK_ONLY  # here, so that the GPU tests run without Ray

    any_port, dashboard, agent, client = free_ports(4)
    port = port or any_port
    ports = f"--port={port}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={agent}"
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        own = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "HOME": str(home), "RAY_TMPDIR": folder}
        environment = environment | LOOPBACK_ONLY | own
        command = [
            sys.executable,
            "cluster/local.py",
            "--num-gpus=0",
            f"--ray-client-server-port={client}",
            *ports,
            *options,
        ]
        head = psutil.Popen(command, env=environment | (head_only or {}), cwd=REPOSITORY, stdout=subprocess.DEVNULL)
        cluster = Cluster(environment | {"RAY_ADDRESS": f"127.0.0.1:{port}"}, dashboard, head)
        try:
            until(lambda: head.poll() is not None or listens(agent))
            assert head.poll() is None
            yield cluster
        finally:
            end(head, *(driver for driver in cluster.drivers if driver.poll() is None))


@pytest.fixture(scope="session")
def aws_files(tmp_path_factory):
    """Where the tests' processes look for credentials."""
    folder = tmp_path_factory.mktemp("aws")
    return {"AWS_CONFIG_FILE": str(folder / "config"), "AWS_SHARED_CREDENTIALS_FILE": str(folder / "credentials")}


@pytest.fixture(scope="session")
def environment(aws_files):
    """No other Ray or S3 can be found from it. Ray's sockets need a short path."""
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "AWS_"))}
        path = f"{BIN}:{os.environ['PATH']}"
        variables = {"RAY_TMPDIR": folder, "PATH": path, "AWS_EC2_METADATA_DISABLED": "true"}
        # tests/drivers imports from benchmarks.
        variables["PYTHONPATH"] = os.pathsep.join([str(REPOSITORY), str(REPOSITORY / "benchmarks")])
        yield inherited | aws_files | variables


@pytest.fixture(scope="session")
def cluster(environment, tmp_path_factory):
    with ray_head(environment, tmp_path_factory.mktemp("home"), "--num-cpus=2") as running:
        yield running


@pytest.fixture(scope="session")
def s3_server(aws_files, tmp_path_factory):
    require("weed")
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        key, secret, endpoint, _ = server.environment.values()
        Path(aws_files["AWS_CONFIG_FILE"]).write_text(f"[default]\nendpoint_url = {endpoint}\n")
        credentials = f"[default]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n"
        Path(aws_files["AWS_SHARED_CREDENTIALS_FILE"]).write_text(credentials)
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The server, with its credentials in this process's environment."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {**s3_server.environment, "AWS_MAX_ATTEMPTS": "1"}.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    return s3_server
