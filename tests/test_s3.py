"""Data, checkpoints and the model on a real S3 server."""

import contextlib
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest
import s3fs
from replacements import RUN_FILES, Replacement, train_beyond_file_size_limit
from s3_server import BUCKET, until
from support import QUICK, Crash, crash, pairs_of, same_weights

import tagc_dist
from tagc_dist import TagcError, storage
from tagc_dist.config import DataSettings
from tagc_dist.data.sources import log_files
from tagc_dist.data.splitting import load_dataset
from tagc_dist.launch import claim

pytestmark = pytest.mark.slow


@pytest.fixture
def url(s3, request, monkeypatch):
    monkeypatch.setattr(claim, "SECONDS_BETWEEN_RENEWALS", 0.3)
    monkeypatch.setattr(storage, "SECONDS_BETWEEN_TRIES", 0.2)
    return f"s3://{BUCKET}/{request.node.originalname[-40:]}"


def as_parquet(table):
    pq.write_table(table, content := io.BytesIO())
    return content.getvalue()


def test_more_shards_than_one_listing_holds_are_read_without_the_staging_files(s3, url, log):
    starts = [len(log) * shard // 1100 for shard in range(1101)]
    files = {f"{url}/day=1/{n:04}.parquet": as_parquet(log[starts[n] : starts[n + 1]]) for n in range(1100)}
    s3.files.pipe(files | {f"{url}/{name}": b"no" for name in ("_SUCCESS", "_temporary/0.parquet", "day=1/.0.parquet")})
    expected = load_dataset(log, DataSettings(), 0).fingerprint()
    assert load_dataset(url, DataSettings(), 0).fingerprint() == expected
    assert log_files(f"{url}/**/*.parquet") == sorted(files)


def test_a_replaced_file_is_read_anew(s3, url):
    for item in "ab":
        s3.files.pipe(f"{url}/log.csv", f"user,item\n1,{item}\n".encode())
        assert load_dataset(url, DataSettings(), 0).items.values.to_pylist() == [item]


def test_a_run_resumes_from_s3_and_serves_from_it(s3, url, run, parts, at_step):
    s3.files.put(f"{parts}/", f"{url}/data/", recursive=True)
    at_step(15, crash)
    with pytest.raises(Crash):
        tagc_dist.train(f"{url}/data", out=f"{url}/run", **QUICK)
    s3.files.pipe(f"{url}/run/.claim", b"a dead job's")
    taken = at_step(0, None)
    tagc_dist.train(f"{url}/data", out=f"{url}/run", **QUICK)
    model = tagc_dist.load(f"{url}/run")
    assert (taken[0], same_weights(model, run.model)) == (14, True)
    assert model.export(f"{url}/vectors.parquet") == len(
        pq.read_table(io.BytesIO(s3.files.cat(f"{url}/vectors.parquet")))
    )
    model.write_recommendations(f"{url}/lists.parquet")
    assert pairs_of(pq.read_table(io.BytesIO(s3.files.cat(f"{url}/lists.parquet")))) == pairs_of(model.recommend())
    files = s3.files.cat(f"{url}/run", recursive=True, on_error="omit")
    assert not [name for name in files if "checkpoint" in name or ".claim" in name]
    assert not [name for name, content in files.items() if s3.secret.encode() in content]


def test_a_run_outlasts_an_outage_that_goes_on_past_its_last_step(s3, url, run, parts, at_step, caplog):
    repair = threading.Timer(1, s3.end_outage)
    at_step(38, lambda _: s3.begin_outage())
    caplog.handler.addFilter(
        lambda record: "Trying again" not in record.getMessage() or repair.ident or repair.start() or 1
    )
    try:
        tagc_dist.train(parts, out=url, **QUICK)
    finally:
        repair.join() if repair.ident else s3.end_outage()
    assert "Training goes on without this checkpoint" in caplog.text
    assert same_weights(tagc_dist.load(url), run.model)


def test_an_outage_is_not_taken_for_an_empty_folder(s3, url):
    s3.begin_outage()
    try:
        for look in (storage.is_file, storage.is_folder, storage.children):
            with pytest.raises(TagcError, match=r"Cannot (read|list) s3://.*Could not connect"):
                look(url)
    finally:
        s3.end_outage()


def test_a_second_job_is_refused_while_the_first_lives(url, parts):
    with claim.claim(url), pytest.raises(TagcError, match="Another job is running"):
        tagc_dist.train(parts, out=url, **QUICK)


def test_a_job_that_lost_its_claim_saves_no_model(s3, url, parts, at_step, monkeypatch):
    monkeypatch.setattr(claim, "SECONDS_BETWEEN_RENEWALS", 1000)
    at_step(39, lambda _: s3.files.pipe(f"{url}/.claim", b"a rival's"))
    with pytest.raises(TagcError, match="Another job is running"):
        tagc_dist.train(parts, out=url, **QUICK)
    assert not s3.files.exists(f"{url}/model")


def read_objects(s3, url):
    """Return the content of each object under `url` by its relative key, without the lease."""
    prefix = url.removeprefix("s3://") + "/"
    keys = [key for key in s3.files.find(url) if not key.endswith(claim.CLAIM)]
    return {key.removeprefix(prefix): content for key, content in s3.files.cat(keys).items()}


@pytest.mark.parametrize("has_expired_lease", [False, True])
def test_exactly_one_of_simultaneous_jobs_gets_the_lease(s3, url, monkeypatch, has_expired_lease):
    job_count = 6
    url = f"{url}/{has_expired_lease}"
    if has_expired_lease:
        s3.files.pipe(f"{url}/.claim", b"a dead job's")
    barrier = threading.Barrier(job_count, timeout=60)
    write_if_unchanged = storage.write_if_unchanged

    def write_simultaneously(*arguments):
        if threading.current_thread().name.startswith("job") and not outcomes:
            barrier.wait()
        return write_if_unchanged(*arguments)

    def run_job(_):
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(claim.claim(url))
                outcomes.append("acquired")
            except TagcError as error:
                outcomes.append(str(error).partition(" in ")[0])
            barrier.wait()

    outcomes = []
    monkeypatch.setattr(storage, "write_if_unchanged", write_simultaneously)
    with ThreadPoolExecutor(job_count, "job") as executor:
        list(executor.map(run_job, range(job_count)))
    assert sorted(outcomes) == ["Another job is running"] * (job_count - 1) + ["acquired"]
    assert not s3.files.exists(f"{url}/.claim")


def test_a_renewal_does_not_replace_a_lease_that_was_just_taken_over(s3, url, monkeypatch):
    write_if_unchanged = storage.write_if_unchanged
    results = []

    def take_over_and_write(location, content, expected):
        s3.files.pipe(location, b"another job's")
        results.append(write_if_unchanged(location, content, expected))
        return results[-1]

    with claim.claim(url):
        monkeypatch.setattr(storage, "write_if_unchanged", take_over_and_write)
        until(lambda: results)
    assert results == [False]
    assert s3.files.cat(f"{url}/.claim") == b"another job's"


def test_a_job_keeps_the_lease_if_the_reply_to_its_write_is_lost(url, monkeypatch):
    write_if_unchanged = storage.write_if_unchanged

    def write_twice(*arguments):
        write_if_unchanged(*arguments)
        return write_if_unchanged(*arguments)

    monkeypatch.setattr(storage, "write_if_unchanged", write_twice)
    with claim.claim(url):
        storage.write_bytes(f"{url}/file", b"written")
    assert storage.read_bytes(f"{url}/file") == b"written"


@pytest.mark.parametrize("is_released", [False, True], ids=["the other job is running", "it has finished"])
def test_a_job_that_lost_its_lease_stops_at_its_next_write(s3, url, parts, at_step, is_released):
    url = f"{url}/{is_released}"
    objects = {}

    def take_over(_):
        s3.files.pipe(f"{url}/.claim", b"another job's")
        if is_released:
            s3.files.rm_file(f"{url}/.claim")
        objects.update(read_objects(s3, url))

    steps = at_step(3, take_over)
    with pytest.raises(TagcError, match=r"lost its lease .* choose another --out\.$"):
        tagc_dist.train(parts, out=url, **QUICK)
    assert len(steps) == 3
    assert read_objects(s3, url) == objects
    assert s3.files.exists(f"{url}/.claim") != is_released


def test_a_workers_copy_of_the_guard_refuses_every_change_after_a_takeover(s3, url):
    with claim.claim(url):
        storage.write_bytes(f"{url}/trials/a", b"kept")
        guard = pickle.loads(pickle.dumps(storage.get_write_guard()))
        s3.files.pipe(f"{url}/.claim", b"another job's")
    for change in (
        lambda: storage.write_bytes(f"{url}/trials/a", b"replaced"),
        lambda: storage.move_file(f"{url}/trials/a", f"{url}/b"),
        lambda: storage.remove(f"{url}/trials/a"),
        lambda: storage.remove_folder(f"{url}/trials"),
    ):
        with storage.guard_writes(guard), pytest.raises(storage.WriteRevokedError):
            change()
    assert read_objects(s3, url) == {"trials/a": b"kept"}


def test_one_model_loads_after_a_kill_at_any_request_and_the_command_resumes(s3, url, log, monkeypatch):
    replacement = Replacement(log[:400], log[-600:])
    replacement.train_old(f"{url}/run")
    snapshots = []
    is_new = []

    def take_snapshot(_):
        snapshots.append(read_objects(s3, f"{url}/run"))
        is_new.append(replacement.check_state(f"{url}/run"))

    with monkeypatch.context() as patch:
        patch.setattr(storage, "_check_write_guard", take_snapshot)
        replacement.train_new(f"{url}/run")
    assert is_new == sorted(is_new)
    assert min(is_new.count(False), is_new.count(True)) > 5
    assert set(read_objects(s3, f"{url}/run")) == RUN_FILES
    for index in range(0, len(snapshots), 3):  # an odd step, to resume both after copies and after deletions
        s3.files.pipe({f"{url}/{index}/{key}": content for key, content in snapshots[index].items()})
        replacement.train_new(f"{url}/{index}")
        assert storage.read_json(f"{url}/{index}/metrics.json")["test"] == replacement.new_run.metrics["test"]
        assert replacement.check_state(f"{url}/{index}")
        assert set(read_objects(s3, f"{url}/{index}")) == RUN_FILES

    for alias in (f"{url}/run/", f"{url}/run/model", f"{url}/run".replace("s3:", "s3a:")):
        with pytest.raises(TagcError, match="--out must differ from --from"):
            tagc_dist.train(log, out=f"{url}/run", start_from=alias, overwrite=True)


def test_an_overwrite_that_cannot_spool_its_upload_keeps_the_old_run(s3, url, log):
    tagc_dist.train(log, out=url, preset="popularity")
    old_objects = read_objects(s3, url)
    train_beyond_file_size_limit(log, url)
    assert old_objects.items() <= read_objects(s3, url).items()


@pytest.mark.parametrize("secret", ["wrong/secret", None])
def test_bad_credentials_give_one_line_without_them(url, tagc, monkeypatch, tmp_path, secret):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"):
        monkeypatch.setenv(name, secret) if secret else monkeypatch.delenv(name)
    s3fs.S3FileSystem.clear_instance_cache()
    error, _ = tagc("train", "--data", url, "--out", tmp_path / "run")
    assert error.startswith(f"Error: Cannot read {url}: ")
    assert "wrong/secret" not in error


@pytest.mark.parametrize("url", ["s3://key:hush/hush@bucket/log.csv", "s3://bucket/log.csv?X-Amz-Signature=hush"])
def test_a_url_with_a_secret_is_refused_without_repeating_it(url, tagc, tmp_path):
    error, _ = tagc("train", "--data", url, "--out", tmp_path / "run")
    assert "s3://bucket/log.csv holds a password" in error
    assert "hush" not in error
