"""Lists and explanations as aligned text. Users' ids and titles cannot move the cursor or start a line."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

    from tagc_dist.recommender.explaining import Explanation

SHOWN_ITEMS, SHOWN_TASKS = 10, 3


def print_lists(parts: "Iterable[pa.Table]") -> None:
    for part in parts:
        columns = part.drop_columns("model_id").to_pydict()
        if "popular" in columns:
            columns["popular"] = ["yes" if flag else "no" for flag in columns["popular"]]
        print_table([[*columns], *zip(*columns.values(), strict=True)])


def print_explanation(found: "Explanation", label: Callable[[Any], str]) -> None:
    def others(table: "pa.Table", shown: int, what: str) -> list[tuple[float, str]]:
        rest = table["contribution"].to_pylist()[shown:]
        return [(sum(rest), f"{len(rest):,} other {what}")] if rest else []

    rows = [(one["contribution"], f"item {label(one['item'])}") for one in found.history[:SHOWN_ITEMS].to_pylist()]
    rows += others(found.history, SHOWN_ITEMS, "items")
    for place, task in enumerate(found.tasks[:SHOWN_TASKS].to_pylist()):
        items = "; ".join(map(label, task["leading_items"][:3]))
        if not place or task["contribution"]:
            rows.append((task["contribution"], f"task {task['task']}, {task['share']:.0%} of the user ({items})"))
    rest = [*others(found.tasks, SHOWN_TASKS, "tasks"), (found.popularity, "popularity"), (found.other, "other")]
    rows += [row for row in rest if round(row[0], 4)]
    print_table([("adds", "reason"), *rows, (found.score, "score")])


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    texts = [[*map(_text, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in texts))


def _text(cell: Any) -> str:
    text = "" if cell is None else f"{cell: .4f}" if isinstance(cell, float) else str(cell)
    return text if text.isprintable() else "".join(sign if sign.isprintable() else repr(sign)[1:-1] for sign in text)
