from datetime import UTC, datetime, timedelta, timezone

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import log_of, rows_of, saved

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.config import load_settings, parse_assignments


def table_with(**columns):
    count = len(next(iter(columns.values())))
    return pa.table({"user": range(count), "item": range(count), **columns})


def users_left(table, **settings):
    return [user for user, _ in rows_of(table, **settings)]


def times_of(values, **settings):
    return log_of(table_with(timestamp=values), **settings).details["time"].astype("datetime64[us]").tolist()


def test_every_row_is_kept_or_counted(tmp_path):
    rows = {
        "": "1,a,1,5,web,2024-02-01",
        "repeat": "1,a,,5,web,2024-02-02",
        "no user": ",a,x,x,x,x",
        "no item": "1,,1,5,web,2024-02-01",
        "user in data.missing_values": "0,a,1,5,web,2024-02-01",
        "item in data.missing_values": "1,\\N,1,5,web,2024-02-01",
        "return": "1,b,-1,5,web,2024-02-01",
        "zero quantity": "1,b,0,5,web,2024-02-01",
        "fails shop = web": "1,b,1,5,store,2024-02-01",
        "no rating": "1,b,1,n/a,web,2024-02-01",
        "below data.min_rating": "1,b,1,2.5,web,2024-02-01",
        "no time": "1,b,1,5,web,",
        "earlier than data.since": "1,b,1,5,web,2024-01-31",
        "not earlier than data.before": "1,b,1,5,web,2024-03-01",
    }
    file = saved(tmp_path, "\n".join(["user,item,qty,stars,shop,date", *rows.values(), "2,0,1,3,web,2024-02-01"]))
    cleaning = {"missing_values": [0, "\\N"], "where": "shop = web", "min_rating": 3}
    found = tagc_dist.inspect(file, data=cleaning | {"since": "2024-02-01", "before": "2024-03-01"})
    assert found["skipped"] == dict.fromkeys(list(rows)[1:], 1)
    assert (found["rows"], found["interactions"], found["users"], found["items"]) == (len(rows) + 1, 2, 2, 2)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("kind = Buy", [0, 1]),
        ("kind != buy", [2, 3]),
        ("Kind in [view, 'buy']", [0, 1, 2]),
        ("kind not matches ^[bv]", [1, 3]),
        ("price >= 2", [1, 2]),
        ("price == 2", [1]),
        ("seen = true", [0, 3]),
        ("Cost in EUR < 3", [0, 1]),
        (["price > 1", "kind = buy"], [0, 1]),
    ],
)
def test_row_filters(where, expected):
    columns = {"kind": ["buy", "BUY", "view", None], "price": [1.5, 2, 9, None], "seen": [True, False, False, True]}
    assert users_left(table_with(**columns, **{"Cost in EUR": [1, 2, 3, 4]}), where=where) == expected


@pytest.mark.parametrize(
    "prices",
    [
        ["1,200.50", "(3.5)", "$2"],
        ["1.200,50", "−3,5", "2 €"],
        ["1\xa0200,5", "3,5-", "２"],
        ["1.2005e3", "-3.5", "+2"],
    ],
)
def test_numbers_as_people_write_them(prices):
    table = table_with(price=prices)
    assert users_left(table, where=["price > 1200", "price < 1201"]) == [0]
    assert users_left(table, where=["price <= -3.5", "price > -4"]) == [1]
    assert users_left(table, where=["price >= 2", "price <= 2"]) == [2]


def test_a_number_that_reads_two_ways_needs_the_setting_unless_only_its_sign_matters():
    with pytest.raises(TagcError, match=r"row 2: '1,200' .* two ways. Set data.decimal"):
        rows_of(table_with(price=["5", "1,200"]), where="price > 2")
    assert users_left(table_with(price=["5", "1,200"]), where="price > 2", decimal=",") == [0]
    assert users_left(table_with(quantity=["-5", "1,200"])) == [1]
    assert users_left(table_with(quantity=["-5", "1,200"]), quantity=False) == [0, 1]


def test_what_is_no_number_is_refused_with_its_line(tmp_path):
    with pytest.raises(TagcError, match="line 4: 'about 4' in the column 'Stars' is not a number"):
        rows_of(saved(tmp_path, "user,item,Stars\n1,1,4\n\n1,2,about 4\n"), min_rating=3)


SPELLINGS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y/%m/%d %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%d.%m.%Y, %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%-m/%-d/%y %-H:%M:%S",
    "%d %b %Y %H:%M:%S",
    "%B %d, %Y at %I:%M:%S %p",
    "%d-%b-%y %H:%M:%S",
    "%Y%m%d%H%M%S",
]
moments = st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2030, 1, 1)).map(lambda one: one.replace(microsecond=0)))


@pytest.mark.parametrize("spelling", SPELLINGS)
@settings(max_examples=10)
@given(times=moments)
def test_dates_in_the_usual_spellings(spelling, times):
    times = [*times, datetime(2024, 1, 31, 0, 5)]
    assert times_of([time.strftime(spelling) for time in times], check_times=False) == times


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%S%z", "%a %b %d %H:%M:%S %z %Y", "%a, %d %b %Y %H:%M:%S GMT%z"])
@settings(max_examples=10)
@given(times=moments, minutes=st.sampled_from([-300, 0, 330]))
def test_an_offset_is_taken_out(spelling, times, minutes):
    times, zone = [*times, datetime(2024, 1, 1)], timezone(timedelta(minutes=minutes))
    texts = [time.replace(tzinfo=UTC).astimezone(zone).strftime(spelling) for time in times]
    assert times_of(texts, check_times=False) == times


@pytest.mark.parametrize(
    "value",
    [
        *(1706659200 * 1000**power for power in range(4)),
        *("1706659200.0", 45322, 20240131, "01 31, 2024", "31 January 2024"),
        *(datetime(2024, 1, 31).date(), datetime(2024, 1, 31, 1, tzinfo=timezone(timedelta(hours=1)))),
    ],
)
def test_other_forms_of_a_day(value):
    assert times_of([value, None]) == [datetime(2024, 1, 31), None]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (
            ["01/01/2024", "01/02/2024"],
            "row 2: '01/02/2024' can be read in two ways. Set data.date_order to mdy or dmy",
        ),
        (["23/01/05"], "data.date_order to dmy or ymd"),
        (["13/01/2024", "14/01/2024", "01/13/2024"], "row 3: '01/13/2024' is not a date in the order dmy"),
        (["2024-01-01", "2024-02-30"], "row 2: '2024-02-30' .* not a date. Set data.time"),
        (["12:30:00"], "not a date"),
        (["Jan 5"], "not a date"),
    ],
)
def test_a_date_is_never_guessed(values, message):
    with pytest.raises(TagcError, match=message):
        times_of(values)


def test_the_setting_or_another_shard_decides_the_order(tmp_path):
    assert times_of(["01/02/2024"], date_order="dmy") == [datetime(2024, 2, 1)]
    for number, day in enumerate(["01/02/2024", "13/02/2024"]):
        saved(tmp_path, f"user,item,date\n1,2,{day}\n", f"{number}.csv")
    assert log_of(tmp_path).details["time"].astype("datetime64[us]").tolist() == [
        datetime(2024, 2, 1),
        datetime(2024, 2, 13),
    ]


def test_a_window_may_count_back_from_the_end():
    assert users_left(table_with(date=["2024-01-01", "2024-01-21", "2024-01-31"]), since="10d") == [1, 2]


def test_users_text_in_settings_stays_as_written(tmp_path):
    config = saved(
        tmp_path, "# Café\ndata:\n  missing_values: [null, 007, no, \\N]\ntrain:\n".encode("cp1252"), "a.yaml"
    )
    assignments = parse_assignments(["data.missing_values=[null, 007, no, \\N]", "data.decimal=,"])
    for found in (load_settings(config=config), load_settings(assignments)):
        assert found.data.missing_values == ("null", "007", "no", "\\N")
        assert found.changed({}) == found


def test_a_key_that_a_config_repeats_is_refused(tmp_path):
    with pytest.raises(TagcError, match=r"data is given twice at line 3"):
        load_settings(config=saved(tmp_path, "data:\n  min_rating: 3\ndata:\n  user: a\n", "a.yaml"))
