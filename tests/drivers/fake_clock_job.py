"""jobs/train.py, whose workers' clock jumps a day ahead once the file named by the first argument exists."""

import sys
import time
from pathlib import Path
from types import SimpleNamespace

from tagc_dist.cli import train_job
from tagc_dist.launch import ray_train, ray_worker
from tagc_dist.training import loop

TRIGGER_FILE = Path(sys.argv.pop(1))


def get_fake_time():
    return time.monotonic() + (24 * 3600 if TRIGGER_FILE.exists() else 0)


def work_with_fake_clock(config):
    loop.time = SimpleNamespace(time=time.time, monotonic=get_fake_time)
    return ray_worker.work(config)


ray_train.work = work_with_fake_clock
train_job()
