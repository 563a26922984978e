"""A Ray cluster on this machine, on loopback and with a token, until Ctrl-C. It takes `ray start`'s options."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tagc_dist.launch.ray_cluster import private_environment

RAY = Path(sys.executable).with_name("ray")
ON_LOOPBACK = ["--node-ip-address", "127.0.0.1", "--dashboard-host", "127.0.0.1", "--disable-usage-stats"]

if __name__ == "__main__":
    # The token of your own home folder, where `ray job submit` looks for it.
    token = subprocess.check_output([RAY, "get-auth-token", "--generate"], text=True).strip()
    with tempfile.TemporaryDirectory(prefix="tagc-home-") as home:
        environment = os.environ | private_environment(Path(home)) | {"RAY_AUTH_TOKEN": token}
        environment["PATH"] = f"{RAY.parent}:{environment['PATH']}"  # a job's `python` is this one
        head = subprocess.Popen([RAY, "start", "--head", "--block", *ON_LOOPBACK, *sys.argv[1:]], env=environment)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: head.terminate())
        sys.exit(head.wait())
