import pytest
from support import REPOSITORY

from tagc_dist import TagcError
from tagc_dist.config import Settings, load_settings, parse_assignments


def test_arguments_beat_the_file_which_beats_the_preset(tmp_path):
    (tmp_path / "config.yaml").write_text("preset: tagc-paper\ntrain:\n  epochs: 7\n  patience: 3\n")
    overrides = parse_assignments(["train.epochs=9", "graph.fanout=[20,10]", "loss.kl=1e-3"])
    settings = load_settings(overrides, config=tmp_path / "config.yaml")
    assert (settings.train.epochs, settings.train.patience, settings.model.dim) == (9, 3, 64)
    assert (settings.graph.fanout, settings.loss.kl) == ((20, 10), 0.001)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.epoch=3", "no setting 'train.epoch'. Did you mean 'train.epochs'"),
        ("epochs=3", "Did you mean 'train.epochs'"),
        ("train.epochs=0", "Bad value 0 for train.epochs"),
        ("train.epochs=yes", "Bad value True for train.epochs"),
        ("train.learning_rate=.nan", "train.learning_rate"),
        ("graph.fanout=[20,0]", "graph.fanout"),
        ("graph.fanout=[20,", "bracket"),
        ("data.encoding=klingon", "data.encoding"),
        ("data.test_share=0.9", "nothing to train on"),
        ("workers", "key=value"),
        ("workers=[8,2]", "the fewest and the most"),
        ("train.max_time=soon", "train.max_time"),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(TagcError, match=message):
        load_settings(parse_assignments([assignment]))


@pytest.mark.parametrize("text", ["5400", "90m", "1.5h", "1.5 H", "1:30:00"])
def test_a_duration_may_have_a_unit(text):
    assert load_settings(parse_assignments([f"train.max_time={text}"])).train.max_time == 5400


def test_shipped_configs_are_valid():
    configs = list((REPOSITORY / "configs").glob("*.yaml"))
    assert configs
    assert all(load_settings(config=config) != Settings() for config in configs)


def test_every_setting_is_documented():
    page = (REPOSITORY / "docs" / "settings.md").read_text()
    assert [key for key in Settings().flat() if f"`{key}`" not in page] == []
