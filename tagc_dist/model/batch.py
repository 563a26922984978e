"""What one worker's step computes on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from tagc_dist.graph.block import Block, Side
from tagc_dist.graph.propagation import Walk
from tagc_dist.model.noise import NodeNoise
from tagc_dist.model.views import View


class ItemSet(NamedTuple):
    """The users' own items, and a sample that stands for the whole catalogue."""

    items: np.ndarray  # ascending. The other fields go by the places among them.
    numbers: Tensor  # the same, on the device
    degrees: Tensor
    own: Block  # the users' edges. A user's squared weights have the mean 1, and differ only by kind of event.
    drawn: int  # the size of the whole sample, of which this worker may have a part
    sample: Tensor  # (C,)
    sample_weights: Tensor | None  # (C,) how many items each stands for, unless that is always 1


@dataclass(frozen=True)
class Batch:
    """This worker's B users, and the items that they and the samples bring in."""

    walks: dict[Side, Walk]  # by the table that each starts from. They lead to the items of `encoded`.
    encoded: ItemSet
    decoded: ItemSet
    users: Tensor  # (B,) their numbers
    links: Block  # what the encoder is shown of `encoded.own`, with the graph's weights
    shown: Tensor  # for each of those edges, what the augmentations and its age multiply its weight by
    negatives: Block | None  # among the same items, with weight 1 or 0, for a network that asks for them
    mean_length: float  # of all users' histories
    user_weights: Tensor  # (B,)
    views: tuple[View, View]
    glimpse: View  # of the users' own edges only, and then of just a few
    noise: Tensor  # (B, D) ε of eq. 17
    node_noise: NodeNoise
    gather: Callable[..., Tensor]  # one row a user, or a part of `count` rows, to all workers' rows, with gradients
    add_up: Callable[[Tensor], Tensor] | None  # over the workers, if each has only a part of `decoded`'s sample
