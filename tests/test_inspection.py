import functools
import hashlib
import http.server
import json
import threading

import pyarrow as pa
import pytest
from logs import as_csv, as_workbook, as_zip, saved
from support import QUICK_ARGUMENTS, REPOSITORY

import tagc_dist
from tagc_dist import TagcError

# Six users with five items each, and one pair that the 5-core drops.
PAIRS = [(user, item, 10**9 + item) for user in range(1, 7) for item in range(1, 6)] + [(7, 1, 10**9)]
INVOICES = [("InvoiceNo", "StockCode", "Quantity", "InvoiceDate", "CustomerID"), ("C2", 9, 1, 1, 1), (3, 9, 1, 1, None)]
AS_PUBLISHED = {
    "movielens-1m": (
        "ml-1m.zip",
        as_zip(
            {
                "ml-1m/ratings.dat": "".join(f"{user}::{item}::1::{time}\n" for user, item, time in PAIRS),
                **dict.fromkeys(["ml-1m/movies.dat", "ml-1m/users.dat", "ml-1m/README"], "1::Toy Story::Comedy\n"),
            }
        ),
    ),
    "online-retail": (
        "online+retail.zip",
        as_zip(
            {"Online Retail.xlsx": as_workbook(a=INVOICES + [(1, item, 6, time, user) for user, item, time in PAIRS])}
        ),
    ),
    "amazon-books": ("ratings_Books.csv", as_csv([(f"A{user}", f"00{item}", 5.0, time) for user, item, time in PAIRS])),
    "yelp": (
        "yelp_academic_dataset_review.json",
        "\n".join(json.dumps({"user_id": user, "business_id": item, "date": time}) for user, item, time in PAIRS),
    ),
}


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A web server on loopback: its folder, its address, and the paths that it was asked for."""
    monkeypatch.setenv("TAGC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield tmp_path / "site", f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@pytest.mark.parametrize("name", AS_PUBLISHED)
def test_a_config_goes_from_the_published_file_to_the_papers_protocol(name, publisher):
    (site, address, requests), (file, content) = publisher, AS_PUBLISHED[name]
    saved(site, content, file)
    config = REPOSITORY / "configs" / f"{name}.yaml"
    for path in (None, None, site):
        run = tagc_dist.inspect(path, config=config, data={"url": f"{address}/{file}"})["run"]
        assert [run[key] for key in ("interactions", "users", "items", "split")] == [30, 6, 5, "random"]
    assert requests == [f"/{file}"]


def test_a_download_is_checked_and_a_bad_one_is_not_kept(publisher, tmp_path):
    site, address, _ = publisher
    content = saved(site, "user,item\n1,2\n").read_bytes()
    saved(site, "<!DOCTYPE html><p>Sign in", "page.csv")
    for name, sha256, message in (
        ("log", "0" * 64, "does not match"),
        ("gone", None, "404"),
        ("page", None, "web page"),
    ):
        with pytest.raises(TagcError, match=message):
            tagc_dist.inspect(data={"url": f"{address}/{name}.csv", "sha256": sha256})
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    found = tagc_dist.inspect(data={"url": f"{address}/log.csv", "sha256": hashlib.sha256(content).hexdigest()})
    assert found["interactions"] == 1


def test_train_downloads_and_says_which_split_it_used(publisher, tagc, tmp_path, log):
    site, address, _ = publisher
    saved(site, as_csv([("user", "item", "timestamp"), *zip(*log.to_pydict().values(), range(len(log)), strict=True)]))
    status, output = tagc("train", "--out", tmp_path / "run", f"data.url={address}/log.csv", *QUICK_ARGUMENTS)
    assert (status, "each user's last baskets are held out" in output) == (0, True)
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert (metrics["data"]["split"], metrics["data"]["test"]) == ("last", 300)
    assert metrics["test"]["ndcg@10"] > 2 * metrics["popularity"]["test"]["ndcg@10"]
    assert "Give the log with --data" in tagc("train", "--out", tmp_path / "other")[0]


def test_inspect_counts_before_the_k_core_and_shows_what_a_run_would_have(tagc, tmp_path):
    file = saved(tmp_path, as_csv([("CustomerID", "SKU", "ts"), *PAIRS, PAIRS[0], ("", 1, 1)]))
    found = json.loads(tagc("inspect", file, "--json", "data.min_interactions=5")[1])
    assert [found[key] for key in ("rows", "interactions", "users", "items")] == [33, 31, 7, 5]
    assert found["skipped"] == {"no user": 1, "repeat": 1}
    assert found["run"]["dropped"] == {"below data.min_interactions": 1}
    assert (found["history_lengths"]["least"], found["history_lengths"]["most"], found["sparsity"]) == (
        1,
        5,
        1 - 31 / 35,
    )
    text = tagc("inspect", file)[1]
    assert all(part in text for part in ("user: CustomerID, item: SKU, time: ts", "2001-09-09 01:46:40 to", "GiB"))
    assert "refused: data.min_interactions=9 leaves no" in tagc("inspect", file, "data.min_interactions=9")[1]
    assert "refused: This run needs about" in tagc("inspect", file, "train.memory_gib=0.1")[1]


def test_guests_and_a_bot_are_pointed_out_with_the_setting_that_drops_them(log, caplog):
    crowds = {"0": 700, "null": 20, "\\N": 1, "crawler": 600}
    users = [user for user, count in crowds.items() for _ in range(count)]
    more = pa.table({"user": users, "item": [str(item) for count in crowds.values() for item in range(count)]})
    small = pa.table({"user": [f"u{n // 3}" for n in range(3000)], "item": [str(n % 50) for n in range(3000)]})
    table = pa.concat_tables([small, more])
    warnings = tagc_dist.inspect(table)["warnings"]
    assert [f"id {guest}," in " ".join(warnings) for guest in crowds] == [True, True, True, False]
    assert "'crawler' has 600 items" in warnings[-1]
    assert "data.max_interactions=500 drops 1" in warnings[-1]
    tagc_dist.train(table, preset="popularity")
    assert all(warning in caplog.text for warning in warnings)
    run = tagc_dist.inspect(table, data={"missing_values": ["0", "null", "\\N"], "max_interactions": 500})["run"]
    assert (run["users"], run["interactions"]) == (1000, 3000)
    assert tagc_dist.inspect(log)["warnings"] == []
