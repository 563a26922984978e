"""One stray timestamp changes neither the unit, the log's end, the half-life, a window nor a split."""

import time
from datetime import datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logs import log_of, saved
from support import items_of

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.data.dates import NO_TIME

DAY = 86_400
START = 1_300_000_000  # 2011-03-13
ROW_COUNT = 600


def generate_log(seconds, first_user=0):
    """Users and items follow time, so that a window changes both."""
    row_indices = np.arange(len(seconds))
    return {"user": first_user + row_indices % 50, "item": row_indices // 10, "timestamp": seconds}


def generate_seconds(first_day=0, day_count=60, row_count=ROW_COUNT):
    return (START + np.linspace(first_day * DAY, (first_day + day_count) * DAY, row_count)).astype(np.int64)


def append_row(columns, timestamp, user=1, item=0):
    row = {"user": user, "item": item, "timestamp": timestamp}
    return pa.table({name: [*np.asarray(values).tolist(), row[name]] for name, values in columns.items()})


def read_seconds(values, **settings):
    timestamps = log_of(pa.table(generate_log(values)), **settings).details["time"]
    return [None if timestamp == NO_TIME else timestamp // 10**6 for timestamp in timestamps.tolist()]


def format_times(seconds, pattern):
    return [timestamp.strftime(pattern) for timestamp in seconds.astype("datetime64[s]").tolist()]


STRAY_SECONDS = {
    "2037": 2_114_380_800,
    "ten years late": START + 3650 * DAY,
    "a month late": START + 90 * DAY,
    "ten years early": START - 3650 * DAY,
    "zero": 0,
    "minus one": -1,
    "year 9999": 253_402_214_400,
    "too large for any unit": 10**19 // 2 + 4 * 10**18,
}


@pytest.mark.parametrize("stray", STRAY_SECONDS.values(), ids=STRAY_SECONDS)
def test_a_stray_timestamp_is_counted_and_moves_nothing(stray):
    columns = generate_log(generate_seconds())
    clean_log = pa.table(columns)
    stray_log = append_row(columns, stray, user=99)
    inspection = tagc_dist.inspect(stray_log)
    assert inspection["times"] == {"first": "2011-03-13 07:06:40", "last": "2011-05-12 07:06:40"}
    assert inspection["invalid_times"] == 1
    assert "row 601" in inspection["warnings"][0]

    windowed = tagc_dist.inspect(stray_log, data={"since": "30d"})
    assert windowed["interactions"] == 300
    assert windowed["skipped"] == {"no time": 1, "earlier than data.since": 300}
    split_settings = {"test_from": "10d", "valid_from": "20d"}
    split_sizes = [tagc_dist.inspect(log, data=split_settings)["run"]["test"] for log in (clean_log, stray_log)]
    assert split_sizes == [100, 100]

    clean_model = tagc_dist.train(clean_log, preset="popularity").model
    stray_model = tagc_dist.train(stray_log, preset="popularity").model
    assert stray_model.settings.model.half_life == clean_model.settings.model.half_life
    active_items = items_of(stray_model.recommend(["stranger"], top=100, active_within="30d"))
    assert sorted(active_items) == list(range(30, 60))


def test_a_mistyped_invoice_and_scattered_dates_are_all_stray():
    seconds = generate_seconds()
    columns = generate_log(np.concatenate([seconds, [START + 400 * DAY] * 20, START + np.arange(2, 8) * 500 * DAY]))
    columns["user"][ROW_COUNT : ROW_COUNT + 20] = 7
    inspection = tagc_dist.inspect(pa.table(columns))
    assert inspection["invalid_times"] == 26
    assert inspection["times"]["last"] == "2011-05-12 07:06:40"


def test_a_wrong_year_is_stray_after_an_earlier_closure_and_for_several_users():
    seconds = [*generate_seconds(), *generate_seconds(first_day=210, day_count=40)]
    strays = [START + day * DAY for day in (615, 618, 620, 622)]
    assert read_seconds(seconds + strays) == seconds + [None] * 4


def test_a_date_after_today_is_stray_without_a_gap():
    seconds = (generate_seconds() - START + int(time.time()) - 60 * DAY).tolist()
    assert read_seconds([*seconds, seconds[-1] + 3 * DAY]) == [*seconds, None]


def test_a_pause_in_a_log_of_three_users_is_no_outlier():
    seconds = np.concatenate([generate_seconds(), generate_seconds(first_day=76, day_count=2, row_count=25)])
    log = generate_log(seconds) | {"user": np.arange(len(seconds)) % 3}
    assert tagc_dist.inspect(pa.table(log))["invalid_times"] == 0


def test_dates_in_other_numeric_forms_are_converted():
    seconds = generate_seconds().tolist()
    midnight = 1_305_158_400  # 2011-05-12
    assert read_seconds([*seconds, 20110512, 20110512000000] + [40675] * 10) == seconds + [midnight] * 12


def test_a_warm_start_expects_the_stored_kind_of_timestamp(windowed_run, tmp_path):
    with pytest.raises(TagcError, match="no date, but the stored events have dates"):
        tagc_dist.train(pa.table(generate_log([110513] * 12)), start_from=windowed_run)
    tagc_dist.train(pa.table(generate_log(np.arange(2000))), out=tmp_path / "counted", preset="popularity")
    run = tagc_dist.train(pa.table(generate_log(np.arange(2000, 2040))), start_from=tmp_path / "counted")
    assert len(run.model.events) == 2040


def test_a_stray_row_does_not_drop_a_later_dislike():
    columns = generate_log([*generate_seconds().tolist(), 4 * 10**9, START + 70 * DAY])
    columns["user"][-1] = 99
    columns["item"][-1] = 59
    log = pa.table(columns | {"event": ["like"] * (ROW_COUNT + 1) + ["dislike"]})
    model = tagc_dist.train(log, preset="popularity", data={"since": "365d"}).model
    assert set(items_of(model.recommend([99], top=100))) == set(range(59))


def test_many_placeholders_and_future_dates_are_stray():
    seconds = generate_seconds().tolist()
    assert read_seconds(seconds + [0] * 900 + [4 * 10**9] * 200) == seconds + [None] * 1100


def test_orders_after_a_long_closure_keep_their_timestamps():
    seconds = np.concatenate([generate_seconds(), generate_seconds(first_day=400, day_count=0.3, row_count=10)])
    assert read_seconds(seconds) == seconds.tolist()


def test_the_check_can_be_turned_off():
    seconds = [*generate_seconds().tolist(), 2_114_380_800]
    assert read_seconds(seconds, check_times=False) == seconds


def test_a_stored_stray_timestamp_is_not_the_end_of_a_warm_start(tmp_path):
    log = append_row(generate_log(generate_seconds()), 2_114_380_800, user=99)
    tagc_dist.train(log, out=tmp_path, preset="popularity", data={"check_times": False})
    night = pa.table(generate_log(generate_seconds(first_day=60, day_count=1, row_count=5), first_user=100))
    run = tagc_dist.train(night, start_from=tmp_path, data={"check_times": True, "since": "31d"})
    assert len(run.model.events) == 300 + 5 + 1


def test_a_history_may_have_long_gaps(tmp_path):
    model = tagc_dist.train(pa.table(generate_log(generate_seconds())), preset="popularity").model
    history = {"user": ["visitor"] * 31, "item": range(31), "timestamp": [*range(START, START + 30), START + 10**8]}
    assert model._audience(None, pa.table(history)).fresh.columns["time"].min() == START * 10**6


@given(
    units=st.lists(st.sampled_from([1, 10**3, 10**6, 10**9]), min_size=1, max_size=30),
    offset=st.integers(0, 4 * 10**8),
)
def test_each_number_is_read_in_its_own_unit(units, offset):
    seconds = [START + offset + index for index in range(len(units))]
    numbers = [second * unit for second, unit in zip(seconds, units, strict=True)]
    np.testing.assert_allclose(read_seconds(numbers), seconds, rtol=0, atol=1)


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "spreadsheet"])
@pytest.mark.parametrize("stray", [0, 20111341, 99999999999999])
def test_a_stray_number_does_not_change_the_encoding(pattern, stray):
    midnights = generate_seconds() // DAY * DAY
    if pattern == "spreadsheet":
        numbers = (midnights // DAY + 25_569).tolist()
    else:
        numbers = [int(text) for text in format_times(midnights, pattern)]
    assert read_seconds([*numbers, stray]) == [*midnights.tolist(), None]


@pytest.mark.parametrize("pattern", ["%m%d", "%d%m", "%Y%m", "%y%m%d", "%d%m%Y", "%m%d%Y", "%H%M%S", "%y%m%d%H%M"])
def test_a_partial_date_is_refused(pattern, tmp_path):
    texts = format_times(generate_seconds(), pattern)
    path = saved(tmp_path, "user,item,time_stamp\n" + "".join(f"1,{text},{text}\n" for text in texts))
    with pytest.raises(TagcError, match=r"'time_stamp' holds digits of the form .* Set data\.time"):
        tagc_dist.inspect(path)
    assert tagc_dist.inspect(path, data={"time": False})["times"] is None


@pytest.mark.parametrize("step", [1, 10, 100, 1000, DAY])
def test_sequence_numbers_still_order_the_events(step):
    numbers = list(range(0, ROW_COUNT * step, step))
    assert read_seconds(numbers) == numbers
    assert "no recent Unix time" in tagc_dist.inspect(pa.table(generate_log(numbers)))["warnings"][0]


@pytest.mark.parametrize("pattern", ["%Y-%m-%d %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%s"])
@pytest.mark.parametrize("text", ["0000-00-00", "0000-00-00 00:00:00", "2011-13-45", "31/02/2011 10:00", "unknown"])
def test_a_row_with_no_valid_date_has_no_time_and_is_counted(pattern, text, tmp_path):
    seconds = generate_seconds()
    texts = map(str, seconds) if pattern == "%s" else format_times(seconds, pattern)
    rows = [f"{index % 50},{index},{value}\n" for index, value in enumerate([*texts, text])]
    log = log_of(saved(tmp_path, "user,item,timestamp\n" + "".join(rows)))
    assert log.details["time"].tolist() == [*(seconds * 10**6).tolist(), NO_TIME]
    assert log.invalid_time_count == 1
    assert "line 602" in log.warnings[0]


def test_any_number_of_zero_dates_is_accepted_but_a_second_format_is_not():
    assert read_seconds(["0000-00-00", "0000-00-00", "2011-03-13 07:06:40"]) == [None, None, START]
    seconds = generate_seconds()
    with pytest.raises(TagcError, match=r"row 581: 'week 0' in the column 'timestamp' is not a date"):
        read_seconds(format_times(seconds[:580], "%d/%m/%Y %H:%M") + [f"week {index}" for index in range(20)])


def test_a_typed_year_9999_has_no_time():
    assert read_seconds([datetime(2011, 3, 13, 7, 6, 40), datetime(9999, 12, 31)]) == [START, None]


def test_a_stray_row_does_not_turn_a_random_split_into_one_by_time():
    columns = generate_log(np.full(ROW_COUNT, START))
    assert tagc_dist.inspect(append_row(columns, 2_114_380_800, item=999))["run"]["split"] == "random"


def test_since_counts_from_the_last_row_that_is_kept():
    log = pa.table(generate_log(generate_seconds()) | {"shop": ["web"] * 400 + ["store"] * 200})
    assert tagc_dist.inspect(log, data={"since": "10d", "before": "2011-04-01"})["interactions"] == 100
    assert tagc_dist.inspect(log, data={"since": "10d", "where": "shop = web"})["interactions"] == 100
    assert tagc_dist.inspect(log, data={"since": "30d", "before": "20d"})["interactions"] == 100


@pytest.fixture
def windowed_run(tmp_path):
    log = pa.table(generate_log(generate_seconds()))
    return tagc_dist.train(log, out=tmp_path / "run", preset="popularity", data={"since": "365d"}).path


@pytest.mark.parametrize("stray", [2_114_380_800, START + 3650 * DAY])
@pytest.mark.parametrize("row_count", [0, 10])
def test_a_stray_row_expires_no_stored_event(windowed_run, stray, row_count):
    night = generate_log(generate_seconds(first_day=60, day_count=1, row_count=row_count), first_user=100)
    model = tagc_dist.train(append_row(night, stray, user=99), start_from=windowed_run).model
    assert len(model.events) >= ROW_COUNT + row_count
    assert len(model.recommend(["stranger"], top=100, active_within="30d")) >= 29


def test_a_warm_start_that_expires_most_stored_events_must_be_asked_for(windowed_run):
    night = pa.table(generate_log(generate_seconds(first_day=410, day_count=0, row_count=40), first_user=100))
    with pytest.raises(TagcError, match=r"drop 450 of the 600 stored events .* data\.max_expired_share=1"):
        tagc_dist.train(night, start_from=windowed_run)
    run = tagc_dist.train(night, start_from=windowed_run, data={"max_expired_share": 1})
    assert len(run.model.events) == 150 + 40
    assert run.metrics["data"]["skipped"] == {"stored, outside data.since and data.before": 450}


def test_a_whole_night_in_the_future_is_refused(windowed_run):
    night = pa.table(generate_log(np.full(40, 4 * 10**9), first_user=100))
    with pytest.raises(TagcError, match=r"All 40 rows have an invalid or implausible timestamp.* 2096-10-02"):
        tagc_dist.train(night, start_from=windowed_run)


def test_a_narrower_window_is_such_a_request(windowed_run):
    night = pa.table(generate_log(generate_seconds(first_day=60, day_count=0, row_count=5), first_user=100))
    assert len(tagc_dist.train(night, start_from=windowed_run, data={"since": "10d"}).model.events) == 100 + 5
    with pytest.raises(TagcError, match="leave no interactions"):
        tagc_dist.train(night, start_from=windowed_run, data={"since": "2101-01-01"})


def test_a_small_shop_recovers_from_a_closure(windowed_run, tmp_path):
    run_directory = windowed_run
    for night in range(3):
        log = generate_log(
            generate_seconds(first_day=100 + night, day_count=0, row_count=2), first_user=100 + 2 * night
        )
        run = tagc_dist.train(pa.table(log), out=tmp_path / str(night), start_from=run_directory)
        run_directory = run.path
    assert len(run.model.events) == ROW_COUNT + 6
    assert items_of(run.model.recommend(["stranger"], active_within="10d")) == [0]
