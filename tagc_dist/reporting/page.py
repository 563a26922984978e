"""One page that needs no other file, and runs no script."""

from collections.abc import Sequence
from typing import Any

import jinja2
from markupsafe import Markup

from tagc_dist import storage
from tagc_dist.errors import TagcError
from tagc_dist.evaluation.metrics import METRICS
from tagc_dist.evaluation.reliability import MIN_RELIABLE_USERS
from tagc_dist.recommender.output_paths import check_output_path
from tagc_dist.reporting import charts
from tagc_dist.reporting.runs import ShownRun
from tagc_dist.reporting.studies import studies_in
from tagc_dist.training.validation import METRIC

MOST_RUNS = 100


def write_report(folders: Sequence[storage.Location], out: storage.Location, titles: Any) -> None:
    if not str(out).lower().endswith((".html", ".htm")):
        raise TagcError(f"A report is a web page. End the name of {out} with .html.")
    locations = list(dict.fromkeys(map(storage.absolute, folders)))
    if not 1 <= len(locations) <= MOST_RUNS:
        raise TagcError(f"A report takes from 1 to {MOST_RUNS} runs, not {len(locations)}.")
    check_output_path(out, {"titles": titles}, locations)
    studies = {location: [*studies_in(location)] for location in locations}
    locations = [location for location in locations if not studies[location]]
    runs = [ShownRun.read(*named, titles) for named in zip(locations, _names(locations), strict=True)]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("page.html").render(
        runs=runs,
        studies=[study for found in studies.values() for study in found],
        shown=[name for name in METRICS if not name.endswith("@5")],
        charts=_charts(runs),
        min_reliable_users=MIN_RELIABLE_USERS,
    )
    storage.write_bytes(out, page.encode())


def _names(locations: list[str]) -> list[str]:
    """As much of the end of each as tells them apart."""
    depth = 1
    while len(set(names := ["/".join(one.split("/")[-depth:]) for one in locations])) < len(names):
        depth += 1
    return names


def _charts(runs: list[ShownRun]) -> dict[str, Markup]:
    def curve(run: ShownRun, x: str, y: Any) -> tuple[list[float], list[float]]:
        entries = [entry for entry in run.history if x in entry and y(entry) is not None]
        entries.sort(key=lambda entry: entry[x])
        return [entry[x] for entry in entries], [*map(y, entries)]

    def drawn(x: str, y: Any, label: str) -> Markup | None:
        series = {run.name: curve(run, x, y) for run in runs}
        return charts.curves(series, x, label, log_x=x == "penalty") if any(xs for xs, _ in series.values()) else None

    def by_group(key: str, group: str, metric: str, label: str) -> Markup | None:
        rows = {run.name: run.metrics["cold_start"][run.part][key] for run in runs if run.part}
        series = {name: {row[group]: row[metric] for row in found} for name, found in rows.items()}
        groups = sorted(
            {one for found in series.values() for one in found}, key=lambda one: int(one.strip("+").split("-")[0])
        )
        return charts.bars(series, groups, label, metric) if series else None

    found = {
        "Accuracy by history length": by_group("by_history", "history", "ndcg@10", "items in the user's history"),
        "Accuracy by item popularity": by_group(
            "by_popularity", "item_users", "recall@10", "the item's users in training"
        ),
        "Validation": drawn("epoch", lambda entry: entry[METRIC], METRIC),
        "Validation of EASE's penalty": drawn("penalty", lambda entry: entry[METRIC], METRIC),
    }
    for term in dict.fromkeys(term for run in runs for entry in run.history for term in entry.get("loss", ())):
        found[f"Loss: {term}"] = drawn("epoch", lambda entry, term=term: entry["loss"].get(term), "mean for a user")
    return {title: chart for title, chart in found.items() if chart}
