"""Figures and lists as plain text, which reads the same on a terminal and in a job's log."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tagc_dist.evaluation.reliability import MIN_RELIABLE_USERS

if TYPE_CHECKING:
    import pyarrow as pa

    from tagc_dist.launch.sweep.run import Sweep
    from tagc_dist.recommender.recommender import Recommender

SHOWN = ("precision@10", "recall@10", "ndcg@10", "recall@20", "ndcg@20")
SHOWN_TRIALS = SHOWN_SOURCES = 5
SAMPLE_USERS, SAMPLE_ITEMS = 3, 6

Figures = Mapping[str, Any]


def print_run(metrics: Figures, path: str | None) -> None:
    for part, model in metrics["measured_on"].items():
        cold_start = metrics["cold_start"][part]
        last = part == list(metrics["measured_on"])[-1]
        rows = {"model": metrics[part], "popularity": metrics["popularity"][part]}
        print_figures(f"{part} ({model})", cold_start["users"], rows, cold_start, by_history=last)
    if repeats := metrics["repeats"]:
        rows = {"model": repeats, "popularity": repeats["popularity"], "buy it again": repeats["buy_again"]}
        print_figures("test, with repeats counted", repeats["users"], rows)
    if metrics["new_users"]:
        print("\nusers held out of training")
        _print_row("", SHOWN)
        for group in metrics["new_users"]:
            _print_figures_row(f"history {group['history']} ({group['users']:,} users)", group)
            _print_figures_row("  popularity", group["popularity"])
        _print_sample_note([group["users"] for group in metrics["new_users"]])
    elif not metrics["measured_on"]:
        print("Nothing was held out, so there are no figures.")
    training = metrics["training"]
    kept = "" if path is None else f" The run is in {path}"
    if training["out_of_time"]:
        print("\ntrain.max_time ended the training. The saved model is the best until then, without a refit.")
    for warning in metrics.get("warnings", ()):
        print(f"\nWarning: {warning}")
    summary = f"{_describe_training(metrics)} in {training['seconds']:.1f} s."
    print(f"\nThe split is {metrics['data']['split_in_words']}.\n{summary}{kept}")


def _describe_training(metrics: Figures) -> str:
    training = metrics["training"]
    epochs = "1 epoch" if training["epochs"] == 1 else f"{training['epochs']} epochs"
    if training["warm"]:
        return f"Went on for {epochs}," if training["epochs"] else "No event is new, so the model was carried over,"
    if not training["epochs"]:
        return "Fitted"
    if "valid" not in metrics:
        return f"Trained for {epochs},"
    return f"Chose epoch {training['best_epoch']} of {training['epochs']},"


def print_figures(
    title: str, users: int, rows: Figures, cold_start: Figures | None = None, by_history: bool = True
) -> None:
    print(f"\n{title}, {users:,} users")
    _print_row("", SHOWN)
    groups = cold_start["by_history"] if cold_start and by_history else []
    for label, figures in {
        **rows,
        **{f"history {one['history']} ({one['users']:,} users)": one for one in groups},
    }.items():
        if figures:
            _print_figures_row(label, figures)
    _print_sample_note([users, *(group["users"] for group in groups)])
    if cold_start and (cold_start["unseen_users"] or cold_start["unseen_items"]):
        print(
            f"  Counted as misses: {cold_start['unseen_users']:,} users without a history, "
            f"and {cold_start['unseen_items']:,} items that the model did not train on."
        )


def print_sweep(sweep: "Sweep") -> None:
    """The best trials, and the defaults."""
    trials, score = sweep.trials.to_pylist(), sweep.trials.column_names[2]
    finished = sorted((trial for trial in trials if trial["status"] == "finished"), key=lambda trial: -trial[score])
    print()
    _print_row("", [score])
    for place, trial in enumerate(finished):
        if place < SHOWN_TRIALS or not trial["trial"]:
            _print_row(f"trial {trial['trial']}" + " (the defaults)" * (not trial["trial"]), [f"{trial[score]:.4f}"])
    counts = ", ".join(f"{count} {status}" for status, count in Counter(trial["status"] for trial in trials).items())
    print(f"\nTrials: {counts}. Train the best with --config {sweep.path}/best.yaml")


def print_inspection(found: Figures) -> None:
    from tagc_dist.data.feedback import format_feedback

    def line(label: str, text: str) -> None:
        print(f"{label:<14}{text}")

    def counts(by_name: Figures) -> str:
        return ", ".join(f"{name}: {count:,}" for name, count in by_name.items())

    for source in found["sources"][:SHOWN_SOURCES]:
        line("file", f"{source['file']} ({source['format']}; {source['rows']:,} rows)")
        line("  columns", ", ".join(f"{role}: {name}" for role, name in source["columns"].items()))
    if more := found["sources"][SHOWN_SOURCES:]:
        line("", f"and {len(more):,} more")
    line("rows", f"{found['rows']:,}")
    for reason, count in found["skipped"].items():
        line("  skipped", f"{count:,} ({reason})")
    for name in ("interactions", "users", "items"):
        line(name, f"{found[name]:,}")
    line("sparsity", f"{found['sparsity']:.4%} of all pairs are absent")
    line("items a user", counts(found["history_lengths"]))
    line("users an item", counts(found["item_degrees"]))
    line("times", "{first} to {last}".format_map(found["times"]) if found["times"] else "none")
    for role, feedback in found["feedback"].items():
        line(f"{role} values", format_feedback(feedback))
    if "problem" in (run := found["run"]):
        line("a run", f"would be refused: {run['problem']}")
    if "split" in run:
        for reason, count in run["dropped"].items():
            line("a run drops", f"{count:,} ({reason})")
        line("a run has", counts({name: run[name] for name in ("interactions", "users", "items")}))
        line("  split", run["split_in_words"])
        line("  parts", counts({part: run[part] for part in ("train", "valid", "test", "new_users") if run[part]}))
        line("  memory", f"about {run['memory_gib']:.1f} GiB for each worker")
    for warning in found["warnings"]:
        line("warning", warning)


def print_sample_lists(log: "pa.Table", model: "Recommender") -> None:
    histories = log.group_by("user", use_threads=False).aggregate([("item", "distinct")]).slice(0, SAMPLE_USERS)
    for user, items in zip(*histories.to_pydict().values(), strict=True):
        offered = model.recommend([user], top=SAMPLE_ITEMS)["item"].to_pylist()
        more = ", ..." * (len(items) > SAMPLE_ITEMS)
        print(f"\n{user}\n  has         {', '.join(items[:SAMPLE_ITEMS])}{more}\n  is offered  {', '.join(offered)}")


def _print_sample_note(user_counts: Sequence[int]) -> None:
    if min(user_counts) < MIN_RELIABLE_USERS:
        print(f"  A row of under {MIN_RELIABLE_USERS} users rests on too few of them: its first digit may be chance.")


def _print_figures_row(label: str, figures: Figures) -> None:
    _print_row(label, [f"{figures[name]:.4f}" for name in SHOWN])


def _print_row(label: str, cells: Sequence[str]) -> None:
    print(f"  {label:<32}" + "".join(f"{cell:>13}" for cell in cells))
