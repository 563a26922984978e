"""What one process knows of its run, for whoever watches it."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass
class Readings:
    """Counts start with the process. Times of day are Unix times."""

    steps: int = 0
    interactions: int = 0
    epochs: int = 0
    restarts: int = 0
    checkpoints: int = 0
    checkpoint_failures: int = 0
    safe_at: float | None = None  # when the last checkpoint was taken, or else training began
    succeeded_at: float | None = None
    losses: dict[str, float] = field(default_factory=dict)
    validation: dict[str, float] = field(default_factory=dict)
    best_validation: dict[str, float] = field(default_factory=dict)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by phase
    _timed: float = 0.0  # their sum

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Phases may nest. Time counts for the innermost."""
        started, timed_before = time.monotonic(), self._timed
        try:
            yield
        finally:
            own = max(time.monotonic() - started - (self._timed - timed_before), 0)
            self.seconds[phase] += own
            self._timed += own
