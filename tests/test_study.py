import json
import subprocess
import sys

import pyarrow.csv
import pytest
from support import REPOSITORY, files_of

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.config.study import load_study
from tagc_dist.evaluation.comparison import summary_rows

STUDY = """
about: <b>made up</b>
data:
  shop: log.parquet
seeds: 2
settings: {train: {epochs: 2, refit: false}}
variants:
  no: {preset: popularity}
  =tagc:
grid:
  data.sparsity: [0, 0.5]
"""


@pytest.mark.parametrize("file", sorted(REPOSITORY.glob("configs/studies/*.yaml")), ids=lambda file: file.stem)
def test_a_shipped_study_has_five_seeds_of_distinct_runs(file):
    cells = load_study(file, {}, None, ()).cells
    assert {cell.settings.seed for cell in cells} == set(range(5))
    assert len({cell.folder_name for cell in cells}) == len(cells)


def test_later_settings_win_and_names_stay_as_written(tmp_path):
    (tmp_path / "a.yaml").write_text(STUDY)
    cells = load_study(tmp_path / "a.yaml", {"train": {"epochs": 7}, "seed": 10}, 1, ["shop"]).cells
    assert [cell.label for cell in cells] == [
        f"{name}, data.sparsity={x}" for name in ("no", "=tagc") for x in (0, 0.5)
    ]
    assert {(cell.settings.train.epochs, cell.settings.train.refit, cell.settings.seed) for cell in cells} == {
        (7, False, 10)
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("variants", "variant", "Did you mean 'variants'"),
        ("epochs", "epoch", "no setting 'train.epoch'"),
        ("0.5", "1.5", "Bad value 1.5 for data.sparsity"),
        ("seeds: 2", "seeds: 1000000000", "limit of 10,000 runs"),
        ("seeds: 2", "figures: [auc]", "is not a study. figures"),
        ("log.parquet", "missing.csv", "No such file"),
    ],
)
def test_a_bad_study_is_refused_before_anything_runs(tmp_path, old, new, message):
    (tmp_path / "a.yaml").write_text(STUDY.replace(old, new))
    with pytest.raises(TagcError, match=message):
        tagc_dist.study(tmp_path / "a.yaml", tmp_path / "out", data_folder=tmp_path)
    assert not (tmp_path / "out").exists()


def test_the_test_is_paired_by_seed():
    scores = {"first": [1.0, 5.0, 9.0], "second": [2.0, 7.0, 12.0]}
    runs = [{"data": "a", "variant": name, "x": x, "seconds": 1} for name in scores for x in scores[name]]
    first, second = summary_rows(runs, ["x"])
    assert (first["x"], first["x sd"], first["x p"]) == (5, 4, None)
    assert second["x p"] == pytest.approx(1 - (12 / 14) ** 0.5)  # t² = 12 with 2 degrees of freedom


@pytest.mark.slow
def test_a_study_runs_on_tune_resumes_and_is_reported(cluster, log_file, tmp_path):
    (tmp_path / "a.yaml").write_text(STUDY)
    command = [
        sys.executable,
        "-m",
        "tagc_dist",
        "study",
        "--config",
        "a.yaml",
        "--data",
        log_file.parent,
        "--out",
        "out",
    ]
    subprocess.check_call([*command, "--seeds", "1"], env=cluster.environment, cwd=tmp_path)
    earlier = files_of(tmp_path / "out/runs")
    printed = subprocess.check_output(command, env=cluster.environment, cwd=tmp_path, text=True)
    assert earlier.items() < files_of(tmp_path / "out/runs").items()

    runs, summary = (pyarrow.csv.read_csv(tmp_path / f"out/studies/{name}.csv").to_pylist() for name in ("a-runs", "a"))
    found = [json.loads((tmp_path / "out/runs" / run["run"] / "metrics.json").read_text()) for run in runs[4:6]]
    assert summary[2]["ndcg@10"] == pytest.approx(sum(one["test"]["ndcg@10"] for one in found) / 2)
    assert summary[2]["variant"].startswith("'=tagc")
    tagc_dist.report(tmp_path / "out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f"{summary[2]['ndcg@10']:.4f} ± " in text for text in (page, printed))
    assert (page.count("<svg"), page.count("&lt;b&gt;made up")) == (3, 1)
