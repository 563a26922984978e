"""A real Prometheus watches two workers who keep their run on S3, and one of whom is killed."""

import contextlib
import json
import re
import socket
import subprocess
import urllib.parse
import urllib.request
from types import SimpleNamespace

import psutil
import pytest
import yaml
from s3_server import BUCKET, free_ports, until
from servers import end, require
from support import ENDLESS, QUICK, REPOSITORY

import tagc_dist

MONITORING = REPOSITORY / "cluster" / "monitoring"
PANELS = json.loads((MONITORING / "grafana.json").read_text())["panels"]


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as reply:
        return reply.read().decode()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """With the shipped config."""
    require("prometheus")
    folder, (port,) = tmp_path_factory.mktemp("prometheus"), free_ports(1)
    config = yaml.safe_load((MONITORING / "prometheus.yaml").read_text().replace("/var/lib/tagc/targets", str(folder)))
    config |= {"global": {"scrape_interval": "500ms"}, "rule_files": []}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    options = "--config.file=config.yaml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"
    server = psutil.Popen(["prometheus", *options], cwd=folder, stderr=subprocess.DEVNULL)

    def query(expression):
        reply = json.loads(get(f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(expression)}"))
        return [one["metric"] | {"value": float(one["value"][1])} for one in reply["data"]["result"]]

    try:
        until(lambda: query("vector(1)"))
        yield SimpleNamespace(folder=folder, query=query)
    finally:
        end(server)


@pytest.fixture(scope="module")
def watched(cluster, s3_server, prometheus, parts, tmp_path_factory):
    """A submitted job with sampling. Once it has resumed, `trigger_file` makes it exceed train.max_time."""
    directory = tmp_path_factory.mktemp("watched")
    log = directory / "log"
    trigger_file = directory / "trigger"
    out = f"{BUCKET}/watched"
    (port,) = free_ports(1)
    job = "python", "tests/drivers/fake_clock_job.py", trigger_file, "--data", parts, "--out", f"s3://{out}"
    settings = "workers=2", "graph.fanout=[20,10]", "train.max_time=1h", *ENDLESS
    monitor_settings = f"monitor.port={port}", f"monitor.targets={prometheus.folder}"
    driver = cluster.start(*cluster.get_submit_command("--", *job, *settings, *monitor_settings), log=log)

    def wait_for_both_workers(expression):
        until(lambda: driver.poll() is not None or len(prometheus.query(expression)) == 2, seconds=600)
        assert driver.poll() is None, log.read_text()

    try:
        wait_for_both_workers(f"tagc_epoch >= {QUICK['train.epochs']}")
        until(lambda: s3_server.files.glob(f"{out}/*/fit-state*"))
        addresses = {series["rank"]: series["instance"] for series in prometheus.query("tagc_steps_total")}
        pages = {rank: get(f"http://{address}/metrics") for rank, address in addresses.items()}
        worker_port = int(addresses["1"].rpartition(":")[2])
        for process in cluster.head.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if any(connection.laddr.port == worker_port for connection in process.net_connections()):
                    process.kill()
        wait_for_both_workers(f"tagc_epoch >= {QUICK['train.epochs']} and tagc_restarts_total == 1")
    finally:
        trigger_file.touch()
    assert driver.wait(300) == 0, log.read_text()
    metrics, history = (json.loads(s3_server.files.cat(f"{out}/{name}.json")) for name in ("metrics", "history"))
    return SimpleNamespace(log=log.read_text(), addresses=addresses, pages=pages, metrics=metrics, history=history)


@pytest.mark.slow
def test_a_submitted_job_trains_on_two_workers_with_sampling(watched, s3):
    assert watched.metrics["training"]["workers"] == 2
    assert watched.metrics["training"]["sampled_edges"] > 0
    assert watched.metrics["test"]["ndcg@10"] > 3 * watched.metrics["popularity"]["test"]["ndcg@10"]
    assert len(tagc_dist.load(f"s3://{BUCKET}/watched").recommend(top=5)) == 300 * 5


@pytest.mark.slow
def test_ray_restarts_a_killed_worker_from_the_checkpoint(watched, prometheus):
    assert [watched.metrics["training"][key] for key in ("workers", "restarts")] == [2, 1]
    assert re.search(r"Resuming after step [1-9]", watched.log)
    assert [one["value"] for one in prometheus.query("max(max_over_time(tagc_restarts_total[1h]))")] == [1]


@pytest.mark.slow
def test_each_process_has_its_own_port_and_is_discovered_and_then_withdrawn(watched, prometheus):
    assert set(watched.addresses) == {"driver", "0", "1"}
    assert len(set(watched.addresses.values())) == 3
    assert json.loads((prometheus.folder / "targets-watched.json").read_text()) == [{"targets": []}]


@pytest.mark.slow
def test_prometheus_has_the_runs_own_figures(watched, prometheus):
    def last(name):
        return prometheus.query(f'last_over_time({name}{{run="watched",rank="1"}}[1h])')

    assert {one["term"] for one in last("tagc_loss")} == {"ranking", "reconstruction", "contrastive", "task", "kl"}
    assert {"sampling", "compute", "communication"} <= {one["phase"] for one in last("tagc_phase_seconds_total")}
    assert max(one["value"] for one in last("tagc_epoch")) == watched.metrics["training"]["epochs"]
    best = max(one["value"] for one in last("tagc_validation_best_score"))
    assert best == pytest.approx(max(epoch["ndcg@20"] or 0 for epoch in watched.history))


@pytest.mark.slow
def test_every_metric_that_the_alerts_dashboard_and_docs_name_exists(watched, prometheus):
    files = [*MONITORING.iterdir(), REPOSITORY / "docs" / "monitoring.md"]
    named = {name for file in files for name in re.findall(r"\btagc_(?!dist)\w+", file.read_text())}
    assert named == {one["__name__"] for one in prometheus.query('last_over_time({__name__=~"tagc_.*"}[1h])')}
    for panel in PANELS:
        expression = panel["targets"][0]["expr"].replace("$run", "watched").replace("$__rate_interval", "1h")
        assert prometheus.query(f"last_over_time(({expression})[5m:1s])"), panel["title"]


@pytest.mark.slow
def test_the_metrics_follow_prometheuss_rules_and_no_secret_gets_out(watched, s3_server):
    require("promtool")
    for page in watched.pages.values():
        subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
    assert s3_server.secret not in watched.log + "".join(watched.pages.values())


def test_nothing_listens_unless_asked_to_and_then_on_loopback_beside_a_taken_port(parts, at_step):
    def listening():
        return {one.laddr for one in psutil.Process().net_connections() if one.status == psutil.CONN_LISTEN}

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port, before, seen = taken.getsockname()[1], listening(), []
        for settings in ({}, {"monitor.port": port}):
            at_step(2, lambda _: seen.append(listening() - before))
            tagc_dist.train(parts, **QUICK | settings | {"train.epochs": 1})
        assert listening() == before
    assert seen[0] == set()
    assert [(host, port < found <= port + 64) for host, found in seen[1]] == [("127.0.0.1", True)]
