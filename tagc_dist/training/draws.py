"""Every draw is a function of the seed and the step, so that a resumed run, and every worker, makes the same ones."""

from enum import IntEnum

import numpy as np


class Draw(IntEnum):
    ORDER, CANDIDATES, VIEWS, NOISE, NEIGHBOURS, WEIGHTS, OWN_ITEMS = range(7)
    NEGATIVES, AUGMENTATIONS, NODE_NOISE, PROTOTYPES = range(7, 11)


def draw_seed(seed: int, draw: Draw, *place: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(draw, *place)).generate_state(1)[0])


def uniforms(numbers: np.ndarray, seed: int) -> np.ndarray:
    """One in [0, 1) for each edge or user, whichever others are drawn with it (SplitMix64)."""
    bits = (numbers.astype(np.uint64) + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return (bits >> np.uint64(11)) * 2.0**-53
