"""Tasks, short histories, and users who are held out of training altogether."""

import numpy as np
import pytest
import torch
from support import QUICK, pairs_of

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.config import DataSettings
from tagc_dist.data.interactions import lengths
from tagc_dist.data.splitting import load_dataset
from tagc_dist.data.synthetic import GENRES, planted_tastes

HELD_OUT = {"data.new_user_share": 0.2}


@pytest.fixture(scope="module")
def planted():
    settings = {"train.epochs": 12, "train.refit": False, "model.tasks": 2 * len(GENRES), "model.dim": 32}
    return tagc_dist.train(planted_tastes(1000, 400), **settings, **HELD_OUT)


@torch.no_grad()
def test_tasks_recover_the_planted_tastes(planted):
    model, users = planted.model, np.flatnonzero(lengths(planted.model.trained))
    history = model.trained[users][:, : model.scorer.item_count]
    tasks = model.scorer.network.task_head(model.scorer.user_parts(history, users).graph).argmax(dim=1).numpy()
    genres = [GENRES.index(user.split("-")[0]) for user in model.users.take(users).to_pylist()]
    table = np.zeros((2 * len(GENRES), len(GENRES)))
    np.add.at(table, (tasks, genres), 1)
    assert table.max(axis=1).sum() > 0.9 * len(users)  # a task's users nearly all have one genre
    assert set(table.argmax(axis=1)[table.any(axis=1)]) == set(range(len(GENRES)))


def test_a_run_reports_how_its_tasks_are_used(planted):
    usage = planted.metrics["tasks"]
    assert len(GENRES) <= usage["in_effective_use"] <= usage["count"] == 2 * len(GENRES)
    assert 0.7 < usage["certainty"] <= 1


def test_new_users_are_far_better_off_than_with_popularity_and_more_so_with_more_items(planted):
    groups = planted.metrics["new_users"]
    assert [group["history"] for group in groups] == [1, 3, 5]
    assert groups[0]["users"] == 200
    assert all(group["ndcg@10"] > 2 * group["popularity"]["ndcg@10"] for group in groups)
    assert groups[0]["ndcg@10"] < groups[1]["ndcg@10"]


def test_held_out_users_are_in_no_other_part(log):
    data = load_dataset(log, DataSettings(new_user_share=0.2), seed=0)
    new = lengths(data.new_users) > 0
    assert new.sum() == 60
    assert not lengths(data.train + data.valid + data.test)[new].any()
    assert data.everything().nnz == len(pairs_of(log))


@pytest.mark.parametrize("refit", [False, True])
def test_held_out_users_are_served_and_only_a_refit_trains_on_them(log, refit):
    model = tagc_dist.train(log, **QUICK, **HELD_OUT, train={"refit": refit}).model
    assert np.count_nonzero(lengths(model.trained)) == (300 if refit else 240)
    assert len(model.recommend(top=3)) == 900
    assert not pairs_of(model.recommend()) & pairs_of(log)


def test_the_command_prints_their_figures(tagc, log_file, tmp_path):
    status, printed = tagc(
        "train", "--data", log_file, "--out", tmp_path, "--preset", "ease", "data.new_user_share=0.2"
    )
    assert status == 0
    assert "history 1 (60 users)" in printed.partition("users held out of training")[2]


def test_given_parts_cannot_hold_users_out(parts):
    with pytest.raises(TagcError, match=r"Only a single log takes data\.new_user_share"):
        tagc_dist.train(parts, **HELD_OUT)
