import os
import shutil
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from support import REPOSITORY


@pytest.mark.slow
def test_a_wheel_trains_and_recommends_outside_the_checkout(log_file, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(REPOSITORY / "tagc_dist", source / "tagc_dist")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", site, source], check=True)
    shutil.rmtree(source)

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert python("-c", "import tagc_dist; print(tagc_dist.__file__)").startswith(str(site))
    settings = ["--preset", "tagc-paper", "train.epochs=1", "graph.fanout=5"]
    python(site / "bin" / "tagc", "train", "--data", log_file, "--out", "run", *settings)
    python(site / "bin" / "tagc", "recommend", "run", "--top", "2", "--out", "lists.parquet")
    python(site / "bin" / "tagc", "report", "run", "--out", "report.html")
    assert len(pq.read_table(tmp_path / "lists.parquet")) == 600
