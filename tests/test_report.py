"""The report, in a real browser."""

import shutil

import pytest
import yaml
from playwright.sync_api import sync_playwright
from servers import require
from support import same_weights

import tagc_dist
from tagc_dist import TagcError

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
MARKUP = """</li><script>document.title = "ran"</script><img src=x> {{ 1 }} & 名"""


@pytest.fixture(scope="module")
def page(shop, orders, tmp_path_factory):
    require("chromium")
    folder = tmp_path_factory.mktemp("report")
    other = tagc_dist.train(orders, out=folder / "<b>$e^$", preset="ease", data={"new_user_share": 0.1})
    titles = dict.fromkeys(orders["item"].to_pylist(), MARKUP)
    tagc_dist.report([shop.path, other.path], folder / "report.html", titles=titles)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE).new_page()
        page.goto((folder / "report.html").as_uri())
        yield page


def numbers_in(locator):
    return [int(text.replace(",", "")) for text in locator.all_inner_texts()]


def test_figures_stand_beside_popularitys(page, shop):
    _, model, popularity, other, _ = page.locator("#test tr").all_inner_texts()
    assert f"{shop.metrics['test']['ndcg@10']:.4f}" in model
    assert f"{shop.metrics['popularity']['test']['ndcg@10']:.4f}" in popularity
    assert other.startswith("<b>$e^$")


def test_the_tables_add_up(page, shop):
    section, users = page.locator("section").first, shop.metrics["cold_start"]["test"]["users"]
    assert sum(numbers_in(section.locator(".history td:last-child"))) == users
    found, missed, wrong, _ = numbers_in(section.locator(".confusion").nth(1).locator("td.n"))
    assert found + missed == shop.metrics["data"]["test"]
    assert found == round(10 * users * shop.metrics["test"]["precision@10"])
    assert found + wrong == 10 * (users - shop.metrics["cold_start"]["test"]["unseen_users"])


def test_every_chart_is_drawn_and_the_page_fits_a_phone(page):
    assert {"Validation", "Loss: ranking", "Accuracy by item popularity"} <= {
        *page.locator("figcaption").all_inner_texts()
    }
    assert all(chart.bounding_box()["height"] > 150 for chart in page.locator("figure svg").all())
    assert "<b>$e^$" in page.locator("figure svg").first.text_content()
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_titles_stay_text_and_the_page_needs_nothing_else(page):
    assert page.locator(".tasks li").first.inner_text().endswith(MARKUP)
    assert page.locator("script, img, link, [src]").count() == 0
    assert page.evaluate("performance.getEntriesByType('resource').length") == 0


def test_sample_users_have_no_ids(page):
    assert page.locator(".users li").count() > 40
    assert "-fan-" not in page.content()


def test_the_shown_settings_reproduce_the_run(page, shop, orders):
    assert same_weights(
        tagc_dist.train(orders, **yaml.safe_load(page.locator("pre").first.inner_text())).model, shop.model
    )


def test_the_command_takes_a_run_without_figures(tagc, log, tmp_path):
    tagc_dist.train(log, out=tmp_path / "run", preset="popularity", data={"valid_share": 0, "test_share": 0})
    assert tagc("report", tmp_path / "run", "--out", tmp_path / "report.html")[0] == 0
    assert "Nothing was held out" in (tmp_path / "report.html").read_text()


def test_a_report_cannot_replace_a_runs_file(run):
    with pytest.raises(TagcError, match=r"with \.html"):
        tagc_dist.report(run.path, f"{run.path}/metrics.json")
