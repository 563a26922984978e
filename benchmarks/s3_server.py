"""A real S3 server, SeaweedFS, for the tests and the fault drill. Its gateway can be stopped alone: an outage."""

import contextlib
import json
import secrets
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import s3fs

BUCKET = "bucket"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def until(condition: Callable[[], Any], seconds: float = 120) -> Any:
    """Its first true result. An error of the network or of storage counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.05)
    raise TimeoutError(f"{condition} did not come true in {seconds} s.")


def listens(port: int, host: str = "127.0.0.1") -> bool:
    with socket.create_connection((host, port)):
        return True


class S3Server:
    def __init__(self, folder: Path, host: str = "127.0.0.1") -> None:
        """Only the gateway listens on `host`."""
        self.folder, self.host, self.running = folder, host, {}
        self.ports = dict(
            zip(("master", "volume", "filer", "s3"), zip(*[iter(free_ports(8))] * 2, strict=True), strict=True)
        )
        key, self.secret, endpoint = "tagc", secrets.token_hex(20), f"http://{host}:{self.ports['s3'][0]}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.files = s3fs.S3FileSystem(key=key, secret=self.secret, endpoint_url=endpoint, use_listings_cache=False)
        user = {"name": key, "credentials": [{"accessKey": key, "secretKey": self.secret}], "actions": ["Admin"]}
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))

    def __enter__(self) -> Self:
        ports = [
            option
            for part in ("master", "volume", "filer")
            for option in (f"-{part}.port={self.ports[part][0]}", f"-{part}.port.grpc={self.ports[part][1]}")
        ]
        small = ["-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=100MiB"]
        local = ["-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none"]
        try:
            self._start("server", "-filer", f"-dir={self.folder}", *local, *ports, *small)
            until(lambda: listens(self.ports["filer"][1]))
            self.end_outage()
            self.files.mkdir(BUCKET)
            until(lambda: self.files.pipe(f"{BUCKET}/ready", b"yes") or True)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: Any) -> None:
        for part in list(self.running):
            self._kill(part)

    def begin_outage(self) -> None:
        self._kill("s3")

    def end_outage(self) -> None:
        (port, grpc), filer = self.ports["s3"], "127.0.0.1:{}.{}".format(*self.ports["filer"])
        ports = f"-port={port}", f"-port.grpc={grpc}", "-port.iceberg=0"
        self._start("s3", f"-filer={filer}", f"-ip.bind={self.host}", *ports, f"-config={self.folder}/users.json")
        until(lambda: listens(port, self.host))

    def _start(self, part: str, *options: str) -> None:
        with open(self.folder / f"{part}.log", "a") as log:
            self.running[part] = subprocess.Popen(["weed", part, *options], cwd=self.folder, stdout=log, stderr=log)

    def _kill(self, part: str) -> None:
        process = self.running.pop(part)
        process.kill()
        process.wait()
