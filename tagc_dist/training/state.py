"""Where a fit stands, apart from its weights. No random state is needed: every draw follows from the step."""

from dataclasses import dataclass, field
from typing import Any

from tagc_dist.model.scorer import Scorer
from tagc_dist.model.views import EdgeOdds


@dataclass
class FitState:
    epochs: int = 0  # finished ones
    steps: int = 0
    best_epoch: int = 0
    best_metric: float = -1.0
    judged_epoch: int = 0  # the last that was validated
    out_of_time: bool = False
    blend: list[float] = field(default_factory=list)  # the latest, where the next climb starts
    epoch_sums: dict[str, float] = field(default_factory=dict)  # of each loss term, in the epoch under way
    epoch_users: int = 0  # whom those are over
    interactions: int = 0
    sampled_edges: int = 0
    seconds: float = 0.0
    step_seconds: float = 0.0  # the part of those that went into the epochs' steps
    history: list[dict[str, Any]] = field(default_factory=list)

    def stalled(self, patience: int) -> bool:
        return self.judged_epoch - self.best_epoch >= patience


@dataclass
class Standing:
    state: FitState
    best: Scorer | None = None
    odds: EdgeOdds | None = None  # of the epoch under way, which came from the weights at its start
