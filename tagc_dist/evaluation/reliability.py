"""Warnings for metrics, and for choices on validation, that rest on few users."""

from collections.abc import Mapping
from typing import Any

MIN_RELIABLE_USERS = 100  # with this many, the standard error of NDCG@10 is still about a tenth of its value


def list_sample_warnings(subject: str, user_count: int) -> list[str]:
    """Return a warning if the metrics that `subject` names are a mean over few users."""
    if user_count >= MIN_RELIABLE_USERS:
        return []
    return [f"{subject} rest on only {user_count} user(s), which is too few: their first digit may be chance."]


def list_run_warnings(metrics: Mapping[str, Any]) -> list[str]:
    """Return what a reader of a run's `metrics`, as in metrics.json, must know to judge them."""
    training = metrics["training"]
    user_count = training["validation_users"]
    warnings = []
    if training["epochs"] and not training["warm"]:
        if not user_count:
            warnings.append("There are no validation users, so no epoch was chosen and the last one is kept.")
        elif user_count < MIN_RELIABLE_USERS:
            warnings.append(f"The epoch was chosen on only {user_count} validation user(s), which is too few to trust.")
    if training["personalization"] < 1:
        evidence = f"Validation on {user_count:,} user(s) shows" if user_count else "Without validation users, there is"
        extent = "entirely" if not training["personalization"] else "partly"
        warnings.append(
            f"{evidence} too little evidence that personalization beats popularity, so the score falls back {extent} "
            f"to popularity (personalization {training['personalization']:g}). Train from scratch as the log grows."
        )
    elif "valid" in metrics and metrics["valid"]["ndcg@10"] < metrics["popularity"]["valid"]["ndcg@10"]:
        warnings.append("This model's validation NDCG@10 is below popularity's.")
    for split_name, cold_start in metrics["cold_start"].items():
        warnings += list_sample_warnings(f"The {split_name} metrics", cold_start["users"])
    return warnings
