"""What every scorer knows of the items' popularity. On its own, it is the popularity baseline."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array
from torch import Tensor

from tagc_dist.data.events import WEIGHT, Events
from tagc_dist.devices import to_device
from tagc_dist.errors import TagcError

TIE_BREAK = 1e-6  # of an item's degree


@dataclass(frozen=True, eq=False)
class PopularityScorer:
    item_degrees: Tensor  # (I,) in training
    recent: Tensor  # (I,) how many users each item has gained of late. Without times, that is its degree.

    SAME_AT_ANY_TIME: ClassVar[frozenset[str]] = frozenset()  # cached properties

    @property
    def item_count(self) -> int:
        return len(self.item_degrees)

    def as_of(self, recent: np.ndarray | None) -> Self:
        """With these recent counts, which may go on past the model's items."""
        if recent is None:
            return self
        counts = to_device(recent[: self.item_count], self.item_degrees.device, np.float32)
        return self._changed(self.SAME_AT_ANY_TIME, recent=counts + TIE_BREAK * self.item_degrees)

    @cached_property
    def shares(self) -> np.ndarray:
        """Each item's, of the recent interactions."""
        return (self.recent / self.recent.sum()).cpu().numpy()

    @cached_property
    def by_popularity(self) -> np.ndarray:
        return self.recent.sort(descending=True, stable=True).indices.cpu().numpy()

    def history_of(self, events: Events) -> csr_array:
        """The items that the model trained on, with their weights."""
        events = events.of_first_items(self.item_count)
        return events.weights(0) if WEIGHT in events.columns else events.pairs

    def similarities(self, items: np.ndarray) -> Tensor:
        """(len(items), I)."""
        raise TagcError("A popularity model does not know which items are similar. Train another preset.")

    def tensors(self) -> dict[str, Tensor]:
        """On the CPU."""
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value.cpu().contiguous() for name, value in found.items() if isinstance(value, Tensor)}

    def derived(self) -> dict[str, Tensor]:
        """What follows from `tensors`, but would delay a loaded model's first list."""
        return {}

    def _changed(self, still_true: frozenset[str], **changes: Any) -> Self:
        other = replace(self, **changes)
        vars(other).update({name: vars(self)[name] for name in still_true & vars(self).keys()})
        return other
