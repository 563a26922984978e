"""What differs between a CPU and a GPU."""

import ctypes
import platform
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tagc_dist.torch_compat import has_avx512_bf16

NUMBERS_IN_CACHE, NUMBERS_FOR_A_GPU = 1 << 19, 1 << 26
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names


def to_device(array: np.ndarray, device: torch.device, dtype: type | None = None) -> Tensor:
    """On the CPU it shares the array's memory. To a GPU it goes from pinned memory, and nothing waits for it."""
    tensor = torch.from_numpy(np.require(array, dtype, ["C", "W"]))
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def multiplies_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return has_avx512_bf16()


def cache_sized_runs(count: int, width: int, device: torch.device) -> Iterator[slice]:
    """Runs of `count` rows, so short that a chain of operations on one stays in a CPU's cache. A GPU's are longer."""
    length = max((NUMBERS_IN_CACHE if device.type == "cpu" else NUMBERS_FOR_A_GPU) // max(width, 1), 1)
    return (slice(start, start + length) for start in range(0, count, length))


def reuse_freed_memory() -> None:
    """By default glibc hands a step's arrays back to the system, and the next step pays for each page again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it takes
        mallopt(M_TRIM_THRESHOLD, 512 << 20)
