"""Means and spreads over seeds, and whether a variant differs from the first."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tagc_dist.evaluation.metrics import METRICS

STUDIES = "studies"  # the folder of the summaries
Row = dict[str, Any]


def figures_of(metrics: Mapping[str, Any]) -> dict[str, float]:
    """A run's, by the names that a study has for them."""
    found = {**metrics.get("test", {}), "seconds": metrics["training"]["seconds"]}
    found |= {f"valid {name}": value for name, value in metrics.get("valid", {}).items()}
    return found | {f"{name} from {one['history']}": one[name] for one in metrics["new_users"] for name in METRICS}


def summary_rows(runs: Sequence[Row], figures: Sequence[str]) -> list[Row]:
    """One for each data set and variant. Runs are paired by their seed, which decides a single log's split too."""
    groups, references, rows = defaultdict(list), dict[str, list[Row]](), []
    for run in runs:
        groups[run["data"], run["variant"]].append(run)
    for (data, variant), group in groups.items():
        row, reference = {"data": data, "variant": variant, "seeds": len(group)}, references.setdefault(data, group)
        for name in figures:
            values, others = ([run[name] for run in some] for some in (group, reference))
            row |= {name: statistics.mean(values), f"{name} sd": statistics.stdev(values) if len(values) > 1 else None}
            row[f"{name} p"] = _paired_p(values, others)
        rows.append(row | {"seconds": statistics.mean(run["seconds"] for run in group)})
    return rows


def in_words(row: Row, figure: str) -> str:
    spread, p = row[f"{figure} sd"], row[f"{figure} p"]
    return (
        f"{row[figure]:.4f}" + ("" if spread is None else f" ± {spread:.4f}") + ("" if p is None else f" (p {p:.2g})")
    )


def _paired_p(values: list[float], others: list[float]) -> float | None:
    """Of the two-sided t-test. There is none if the differences do not vary."""
    from scipy.stats import ttest_rel

    varies = len({round(one - other, 12) for one, other in zip(values, others, strict=True)}) > 1
    return float(ttest_rel(values, others).pvalue) if varies else None
