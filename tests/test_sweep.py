import csv
import io
import json
import shutil
from types import SimpleNamespace

import pytest
import yaml
from s3_server import BUCKET, until
from support import QUICK, QUICK_ARGUMENTS

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.config import load_settings
from tagc_dist.data.splitting import load_dataset
from tagc_dist.launch.placement import Node
from tagc_dist.launch.sweep.folder import SweepFolder, Trial
from tagc_dist.launch.sweep.search import Halving, Search
from tagc_dist.launch.sweep.space import Space
from tagc_dist.launch.trials import plan_trials
from tagc_dist.training.sizing import sized

SPACE = """
tune:
  trials: 8
  grace_epochs: 2
  space:
    train:
      learning_rate: [1.0e+38, 0.000001, 0.05]
    loss.kl: {times: 3}
"""


@pytest.fixture
def space_of(log):
    def space(**changes):
        settings = load_settings(changes)
        return Space(settings, sized(settings, load_dataset(log, settings.data, 0)))

    return space


def test_the_built_in_space_leaves_chosen_settings_alone_and_gives_valid_points(space_of):
    space = space_of(model={"latent_dim": 24})
    points = [space.next_point([], seed) for seed in range(20)]
    assert all(load_settings(point) and "model.latent_dim" not in point for point in points)
    assert 0.01 <= min(one["train.learning_rate"] for one in points) < 0.02
    assert 0.045 < max(one["train.learning_rate"] for one in points) <= 0.09


def test_the_search_moves_towards_good_points(space_of):
    space, scored = (
        space_of(tune={"space": {"views.keep": {"low": 0.01, "high": 1}, "graph.fanout": [[5, 5], "exact"]}}),
        [],
    )
    for seed in range(40):
        point = space.next_point(scored, seed)
        scored.append((point, (point["graph.fanout"] == [5, 5]) - abs(point["views.keep"] - 0.2)))
    assert sum(score > 0.85 for _, score in scored[20:]) >= 10  # 3 by chance


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"train.learnig_rate": {"times": 2}}, "Did you mean 'train.learning_rate'"),
        ({"model.dim": [64, 0]}, "Bad value 0 for model.dim"),
        ({"views.keep": {"low": 0.5, "high": 2}}, "Bad value 2.0 for views.keep"),
        ({"loss.kl": {"low": 0, "high": 1, "log": True}}, "bad range for loss.kl"),
        ({"loss.kl": 0.1}, "Expected a list of choices"),
        ({"model.spectral_start": {"times": 2}}, "cannot multiply"),
        ({"data.valid_share": [0.1, 0.2]}, "cannot vary data.valid_share"),
        ({}, "nothing to search"),
    ],
)
def test_a_bad_space_is_named(space_of, space, message):
    with pytest.raises(TagcError, match=message):
        space_of(tune={"space": space})


def test_halving_remembers_earlier_trials_and_spares_the_defaults():
    halving, decisions = Halving(2, [Trial(5, {}, status="finished", curve=[(1, 0.1), (2, 0.5)])]), []
    for number, score in [(1, 0.4), (0, 0.1), (2, 0.6)]:
        halving.on_trial_add(None, trial := SimpleNamespace(trial_id=number, config={"number": number}))
        decisions.append(halving.on_trial_result(None, trial, {"epoch": 2, "score": score}))
    assert decisions == ["STOP", "CONTINUE", "CONTINUE"]


def test_a_storage_error_at_the_end_of_a_trial_ends_the_search(space_of, tmp_path):
    settings = load_settings()
    search = Search(space_of(), SweepFolder(tmp_path, settings, overwrite=False), settings.changed)
    assert search.suggest("first")["number"] == 0
    (tmp_path / "trials.json").unlink()
    (tmp_path / "trials.json").mkdir()
    search.on_trial_complete("first", {"score": 0.5, "time_total_s": 1.0, "finished": True})
    assert search.suggest("second") == Search.FINISHED
    assert "trials.json: Is a directory" in str(search.storage_error)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, (4, 1, 4)), ({"workers": 2}, (2, 2, 4)), ({"tune.parallel": 1}, (1, 1, 4)), ({"device": "cpu"}, (8, 1, 2))],
)
def test_trials_share_the_cluster(settings, expected):
    resources = {"CPU": 16, "GPU": 4}
    parallel, plan = plan_trials(load_settings(settings), [Node(total=resources, available=resources)])
    assert (parallel, plan.most, plan.resources["CPU"]) == expected


@pytest.mark.slow
def test_a_sweep_on_s3_survives_a_kill_and_failed_trials_without_the_test_part(cluster, s3_server, parts, tmp_path):
    shutil.copytree(parts, tmp_path / "data")
    (tmp_path / "data" / "test.parquet").write_text("Reading this would be an error.")
    (tmp_path / "sweep.yaml").write_text(SPACE)
    out, log, settings = (
        f"{BUCKET}/sweep",
        tmp_path / "log",
        [*QUICK_ARGUMENTS, "train.epochs=12", "train.precision=fp32"],
    )
    command = "jobs/tune.py", "--data", tmp_path / "data", "--out", f"s3://{out}", "--config", tmp_path / "sweep.yaml"

    def ended():
        return [one for one in json.loads(s3_server.files.cat(f"{out}/trials.json")) if one["status"] != "running"]

    killed = cluster.start(*command, *settings, log=log)
    until(lambda: len(ended()) >= 2)
    killed.kill()
    killed.wait()
    before = ended()
    s3_server.files.rm_file(f"{out}/.claim")  # waiting for it to lapse has a test of its own
    assert cluster.start(*command, *settings, log=log).wait(300) == 0, log.read_text()

    assert len(before) < len(ended()) == 8
    assert all(trial in ended() for trial in before)
    rows = list(csv.DictReader(io.StringIO(s3_server.files.cat(f"{out}/trials.csv").decode())))
    assert (rows[0]["status"], rows[0]["train.learning_rate"]) == ("finished", "0.03")
    assert {row["status"] for row in rows} == {"finished", "stopped", "failed"}
    assert all("no longer finite" in row["problem"] for row in rows if row["status"] == "failed")

    s3_server.files.get(f"{out}/best.yaml", str(tmp_path / "best.yaml"))
    best = max(float(row["valid ndcg@20"]) for row in rows if row["status"] == "finished")
    again = tagc_dist.train(parts, config=tmp_path / "best.yaml")
    assert again.metrics["valid"]["ndcg@20"] == pytest.approx(best, abs=0.003)


@pytest.mark.slow
def test_trials_of_two_workers_finish_or_are_stopped(cluster, parts, tmp_path):
    settings = "workers=2", "train.epochs=60", "train.patience=60", "tune.trials=2", "tune.grace_epochs=3"
    space = "tune.space={train.learning_rate: [1.0e-9], train.decoder_learning_rate: [1.0e-9]}"
    command = "jobs/tune.py", "--data", parts, "--out", tmp_path / "sweep", *QUICK_ARGUMENTS, *settings, space
    assert cluster.start(*command, log=tmp_path / "log").wait(300) == 0, (tmp_path / "log").read_text()
    trials = json.loads((tmp_path / "sweep" / "trials.json").read_text())
    assert [(trial["status"], trial["curve"][-1][0]) for trial in trials] == [("finished", 60), ("stopped", 3)]
    best = yaml.safe_load((tmp_path / "sweep" / "best.yaml").read_text())
    assert best == QUICK | {"train.epochs": 60, "train.patience": 60}
