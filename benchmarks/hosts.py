"""Machines made of Linux namespaces, each with its own address, processes and scratch disk."""

import contextlib
import os
import subprocess
from pathlib import Path
from typing import Any, Self

import psutil
from s3_server import until

SWITCH_ADDRESS = "10.77.0.1"


def ip(arguments: str) -> None:
    subprocess.check_call(["ip", *arguments.split()])


def make_switch() -> None:
    """In a network namespace that has no way out."""
    for command in ("link set lo up", "link add switch type bridge", "link set switch up"):
        ip(command)
    ip(f"address add {SWITCH_ADDRESS}/24 dev switch")


class Host:
    def __init__(self, number: int, disk: Path, environment: dict[str, str]) -> None:
        """Every host has an empty folder of its own at `disk`, for its home and temporary files."""
        self.address, self.cable, self.disk = f"10.77.0.{number}", f"cable{number}", disk
        self.environment = os.environ | environment | dict.fromkeys(("HOME", "TMPDIR", "RAY_TMPDIR"), str(disk))

    def __enter__(self) -> Self:
        apart = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self.power = psutil.Popen([*apart, "sleep", "infinity"])
        self.first = until(lambda: [one for one in self.power.children() if one.name() == "sleep"])[0].pid
        ip(f"link add {self.cable} master switch up type veth peer name eth0 netns {self.first}")
        for command in (
            f"mount -t tmpfs tmpfs {self.disk}",
            "mount -t tmpfs tmpfs /dev/shm",
            "ip link set lo up",
            "ip link set eth0 up",
            f"ip address add {self.address}/24 dev eth0",
            f"touch {self.disk}/ray_bootstrap_config.yaml",  # or Ray's head would ask cloud metadata addresses
        ):
            subprocess.check_call(self._inside(command.split()))
        return self

    def __exit__(self, *_: Any) -> None:
        self.lose()

    def start(self, command: list[Any], log: Path) -> subprocess.Popen:
        with open(log, "a") as output:
            return subprocess.Popen(self._inside(command), env=self.environment, stdout=output, stderr=output)

    def processes(self, title: str) -> list[psutil.Process]:
        return [one for one in psutil.Process().children(recursive=True) if self._is_here(one, title)]

    def lose(self) -> None:
        """The cable goes first, so that the others hear nothing of it."""
        if self.power.poll() is None:
            ip(f"link delete {self.cable}")
            self.power.kill()
            self.power.wait()

    def _is_here(self, process: psutil.Process, title: str) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            is_here = os.path.samefile(f"/proc/{process.pid}/ns/pid", f"/proc/{self.first}/ns/pid")
            return is_here and " ".join(process.cmdline()).startswith(title)
        return False

    def _inside(self, command: list[Any]) -> list[Any]:
        return ["nsenter", f"--target={self.first}", "--net", "--mount", "--pid", *command]
