"""What the report shows of the studies in a folder."""

from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from tagc_dist import storage
from tagc_dist.errors import TagcError
from tagc_dist.evaluation.comparison import STUDIES, in_words
from tagc_dist.launch.schemas import StudyRecord, read_validated_json
from tagc_dist.reporting import charts

RERUN_HINT = "Run the study again to write it anew."


def studies_in(folder: str) -> Iterator[dict[str, Any]]:
    for file in storage.children(storage.join(folder, STUDIES)):
        if file.endswith(".json"):
            study = read_validated_json(file, StudyRecord, RERUN_HINT)
            try:
                rows = [row | {name: in_words(row, name) for name in study["figures"]} for row in study["summary"]]
                yield study | {"rows": rows, "charts": dict(_charts(study))}
            except (KeyError, TypeError, ValueError) as error:  # the keys of a row depend on the study's metrics
                raise TagcError(f"{file} is damaged: {error!r}. {RERUN_HINT}") from error


def _charts(study: dict[str, Any]) -> Iterator[tuple[str, Markup]]:
    """Curves if one number was varied, or else bars."""
    points = study["points"]
    keys = {key for one in points.values() for key in one["point"]}
    has_curves = len(keys) == 1 and all(
        type(x) in (int, float) for one in points.values() for x in one["point"].values()
    )
    for data in dict.fromkeys(row["data"] for row in study["summary"]):
        rows = [row for row in study["summary"] if row["data"] == data]
        for figure in study["figures"]:
            if has_curves:
                (key,), series = keys, dict[str, Any]()
                for row in sorted(rows, key=lambda row: [*points[row["variant"]]["point"].values()]):
                    place = points[row["variant"]]
                    series.setdefault(place["variant"], []).append(
                        (place["point"][key], row[figure], row[f"{figure} sd"] or 0)
                    )
                chart = charts.curves(
                    {name: [*zip(*found, strict=True)] for name, found in series.items()}, key, figure
                )
            else:
                means, spreads = (
                    {data: {row["variant"]: row[name] or 0 for row in rows}} for name in (figure, f"{figure} sd")
                )
                chart = charts.bars(means, list(means[data]), "", figure, spreads)
            yield f"{data}: {figure}", chart
