"""The docs' examples, on a made-up export in the layout of Online Retail."""

import ast
import itertools
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from shop import planted_shop
from support import REPOSITORY

import tagc_dist


@pytest.fixture
def export(tmp_path, monkeypatch):
    log = planted_shop(users=150, items=64, days=340)
    customers, products = (pc.dictionary_encode(log[side]).combine_chunks().indices.to_numpy() for side in (0, 1))
    codes = np.array(["22423", "22699", "22697", *(f"{85000 + number}A" for number in range(64))])
    dates = log["date"].to_numpy() - np.datetime64("2024-01-01") + np.datetime64("2011-01-01")
    columns = {
        "StockCode": codes[products],
        "Description": log["title"],
        "Quantity": np.resize([1] * 50 + [-1], len(log)),
    }
    table = pa.table(columns | {"InvoiceDate": dates, "CustomerID": customers + 12347})
    monkeypatch.chdir(tmp_path)
    is_today, is_late = (dates >= np.datetime64(day) for day in ("2011-12-01", "2011-11-09"))
    for name, rows in {"orders": ~is_today, "today": is_today, "last-month": is_late}.items():
        pyarrow.csv.write_csv(table.filter(rows), f"{name}.csv")
    (tmp_path / "in-stock.txt").write_text("\n".join(codes[:40]))


def read_code_blocks(page):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)
    assert len(blocks) >= 5
    return blocks


def read_table(path):
    if str(path).endswith(".parquet"):
        return pq.read_table(path)
    text_columns = dict.fromkeys(["user", "item", "similar", "StockCode"], pa.string())
    return pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(column_types=text_columns))


def read_metrics(run_directory):
    return json.loads(Path(run_directory, "metrics.json").read_text())


def get_option(arguments, name, default=None):
    return arguments[arguments.index(name) + 1] if name in arguments else default


def contains_metric(text, value):
    """Whether `text` has `value`, rounded to two or more decimals."""
    return any(number == f"{value:.{len(number) - 2}f}" for number in re.findall(r"\b[01]\.\d{2,}", text))


def check_inspect(arguments, output):
    table = read_table(arguments[0])
    assert re.search(rf"rows +{len(table):,}\n", output)
    assert re.search(rf"skipped +{table['Quantity'].to_pylist().count(-1):,} ", output)
    assert all(column in output for column in ("CustomerID", "StockCode", "Quantity", "InvoiceDate"))


def check_train(arguments, output):
    run_directory = get_option(arguments, "--out")
    metrics = read_metrics(run_directory)
    assert contains_metric(output, metrics["test"]["ndcg@10"])
    assert contains_metric(output, metrics["popularity"]["test"]["ndcg@10"])
    assert metrics["training"]["warm"] == ("--from" in arguments)
    assert metrics["data"]["split"] == "last"


def check_report(arguments, output):
    page = Path(get_option(arguments, "--out")).read_text()
    for run_directory in itertools.takewhile(lambda argument: not argument.startswith("--"), arguments):
        rows = [row for row in page.split("<tr") if f">{Path(run_directory).name}<" in row]
        assert contains_metric("".join(rows), read_metrics(run_directory)["test"]["ndcg@10"])


def check_evaluate(arguments, output):
    repeats = get_option(arguments, "--repeats")
    evaluation = tagc_dist.load(arguments[0]).evaluate(get_option(arguments, "--data"), repeats=repeats)
    baselines = [evaluation.popularity, evaluation.buy_again] if repeats == "count" else [evaluation.popularity]
    for metrics in (evaluation.metrics, *baselines):
        assert metrics["ndcg@10"] > 0
        assert contains_metric(output, metrics["ndcg@10"])


def check_recommend(arguments, output):
    user = get_option(arguments, "--user")
    expected = tagc_dist.load(arguments[0]).recommend(
        [user] if user else None,
        top=int(get_option(arguments, "--top", 10)),
        allow=get_option(arguments, "--allow"),
        block=get_option(arguments, "--block"),
        active_within=get_option(arguments, "--active-within"),
        again="--again" in arguments,
        titles=get_option(arguments, "--titles"),
    )
    check_ranking(arguments, output, expected)


def check_similar(arguments, output):
    top = int(get_option(arguments, "--top", 10))
    expected = tagc_dist.load(arguments[0]).similar([arguments[1]], top=top, titles=get_option(arguments, "--titles"))
    check_ranking(arguments, output, expected)


def check_ranking(arguments, output, expected):
    """The file of `--out`, or else the printed table, has the ids, ranks and titles of `expected`."""
    assert len(expected) > 0
    expected = expected.drop_columns([name for name in expected.column_names[3:] if name != "title"])
    if "--out" in arguments:
        written = read_table(get_option(arguments, "--out"))
        assert written.select(expected.column_names).to_pylist() == expected.to_pylist()
        assert f"{len(expected):,} " in output
        return
    for line, row in zip(output.splitlines()[1:], expected.to_pylist(), strict=True):
        assert re.match(r"\s.*".join(re.escape(str(value)) for value in row.values()), line)


def check_explain(arguments, output):
    explanation = tagc_dist.load(arguments[0]).explain(arguments[1], arguments[2])
    *contributions, score = map(float, re.findall(r"(?m)^ *(-?\d+\.\d+) ", output))
    assert score == pytest.approx(explanation.score, abs=1e-4)
    assert sum(contributions) == pytest.approx(score, abs=2e-3)


def check_export(arguments, output):
    expected = tagc_dist.load(arguments[0]).vectors(only=get_option(arguments, "--only"))
    assert read_table(get_option(arguments, "--out")).to_pylist() == expected.to_pylist()
    assert f"{len(expected):,} " in output


OUTPUT_CHECKS = {
    "inspect": check_inspect,
    "train": check_train,
    "report": check_report,
    "evaluate": check_evaluate,
    "recommend": check_recommend,
    "similar": check_similar,
    "explain": check_explain,
    "export": check_export,
}


def test_the_walk_through_prints_and_writes_the_expected_results(tagc, export):
    for language, code in read_code_blocks("shop.md"):
        if language == "python":
            exec(code, {})  # The example has its own assertion.
        elif language == "sh":
            for line in code.splitlines():
                _, command, *arguments = shlex.split(line)
                status, output = tagc(command, *arguments)
                assert status == 0, line
                OUTPUT_CHECKS[command](arguments, output)


def run_python_examples(page):
    """Return the values that the examples print, and those of their expression statements."""
    printed_values = []
    results = []
    namespace = {"print": lambda *values: printed_values.extend(values)}
    for language, code in read_code_blocks(page):
        for statement in ast.parse(code).body if language == "python" else []:
            if isinstance(statement, ast.Expr):
                results.append(eval(ast.unparse(statement), namespace))
            else:
                exec(ast.unparse(statement), namespace)
    return printed_values, results


def test_the_api_examples_print_and_return_the_expected_results(export):
    printed_values, results = run_python_examples("api.md")
    skipped, ndcg, nearest_items, *evaluation_ndcgs = printed_values
    model = tagc_dist.load("runs/shop")
    assert read_table("orders.csv")["Quantity"].to_pylist().count(-1) in skipped.values()
    assert ndcg == read_metrics("runs/shop")["test"]["ndcg@10"]
    assert read_metrics("runs/next")["training"]["warm"]
    assert contains_metric(Path("report.html").read_text(), ndcg)
    evaluation = model.evaluate("today.csv", repeats="count")
    assert evaluation_ndcgs == [
        metrics["ndcg@10"] for metrics in (evaluation.metrics, evaluation.popularity, evaluation.buy_again)
    ]

    # The index also returns the items that the user has, which `recommend` excludes.
    recommended_items = model.recommend([12347], top=100)["item"].to_pylist()
    unseen_items = [item for item in nearest_items.to_pylist() if item in recommended_items]
    assert len(nearest_items) == 10
    assert unseen_items == recommended_items[: len(unseen_items)] != []

    tables = [result for result in results if isinstance(result, pa.Table)]
    known_users = tables[0]
    visitor = next(table for table in tables if "visitor" in table[0].to_pylist())
    in_stock = next(table for table in tables if "title" in table.column_names)
    similar = next(table for table in tables if "similar" in table.column_names)
    assert known_users["user"].to_pylist() == [12347] * 10 + [12348] * 10
    assert visitor["user"].to_pylist() == ["visitor"] * 10
    assert {"22423", "22699", "22697"}.isdisjoint(visitor["item"].to_pylist())
    assert set(in_stock["item"].to_pylist()) <= set(Path("in-stock.txt").read_text().split())
    assert len(in_stock["title"].drop_null()) == 10
    assert similar["item"].to_pylist() == ["22423"] * 5
    written_files = [read_table(path).to_pylist() for path in Path().glob("*.parquet")]
    assert model.recommend().to_pylist() in written_files
    assert len(model.recommend()) in results


def test_links_lead_to_a_file_and_a_heading():
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (page, anchor)
