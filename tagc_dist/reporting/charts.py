"""Charts as inline SVG, whose words stay text."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tagc",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
}
INCHES, LONGEST_LABEL = (4.2, 2.8), 32


def curves(series: Mapping[str, Sequence[Sequence[float]]], x: str, y: str, log_x: bool = False) -> Markup:
    """Each series has its x and y values, and perhaps spreads. An empty one only keeps the others' colours."""

    def draw(axes: Axes) -> list:
        are_whole = all(value % 1 == 0 for points in series.values() for value in points[0])
        axes.set_xscale("log", base=2) if log_x else axes.xaxis.set_major_locator(MaxNLocator(6, integer=are_whole))
        axes.xaxis.set_major_formatter("{x:g}")
        lines = [axes.errorbar(points[0], points[1], [*points, None][2], marker=".") for points in series.values()]
        return [line if points[0] else None for line, points in zip(lines, series.values(), strict=True)]

    return _chart(draw, list(series), x, y)


def bars(
    series: Mapping[str, Mapping[str, float]],
    groups: Sequence[str],
    x: str,
    y: str,
    spreads: Mapping[str, Mapping[str, float]] | None = None,
) -> Markup:
    """A series may lack some groups."""

    def draw(axes: Axes) -> list:
        width, places, drawn = 0.8 / len(series), np.arange(len(groups)), []
        is_crowded = sum(map(len, groups)) > 45
        axes.set_xticks(places, map(_short, groups), rotation=30 * is_crowded, ha="right" if is_crowded else "center")
        for number, (name, values) in enumerate(series.items()):
            errors = [spreads[name].get(group, 0) for group in groups] if spreads else None
            heights = [values.get(group, np.nan) for group in groups]
            drawn.append(axes.bar(places - 0.4 + width * (number + 0.5), heights, width, yerr=errors))
        return drawn

    return _chart(draw, list(series), x, y)


def _chart(draw: Callable[[Axes], list], names: list[str], x: str, y: str) -> Markup:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        figure = Figure(INCHES, layout="constrained")
        axes = figure.add_subplot(xlabel=_short(x, 64), ylabel=y)
        axes.grid(axis="y", color="#e4e7eb")
        handles = draw(axes)
        if len(names) > 1:
            shown = [(handle, _short(name)) for handle, name in zip(handles, names, strict=True) if handle]
            figure.legend(*zip(*shown, strict=True), loc="outside upper left", ncols=3)
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return Markup("<svg" + text.getvalue().partition("<svg")[2])


def _short(label: str, longest: int = LONGEST_LABEL) -> str:
    return label if len(label) <= longest else f"…{label[1 - longest :]}"
