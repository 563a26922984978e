"""Every use of a private or undocumented API of torch. Check each one before raising torch's cap in pyproject.toml."""

import re

import torch
from torch import Tensor

INT8_ALIGNMENT_BYTES = 16  # `multiply_int8` crashes unless each row's address is a multiple of this
# Only torch's CUDA caching allocator raises torch.OutOfMemoryError. The other allocators raise a RuntimeError.
GPU_ALLOCATION_FAILURE = re.compile(r"CUDA error: out of memory|Cuda failure.*out of memory|CU\w+_STATUS_ALLOC_FAILED")
HOST_ALLOCATION_FAILURE = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc")


def has_avx512_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def multiply_int8(queries: Tensor, rows: Tensor) -> Tensor:
    """Return `queries @ rows.T` on the CPU, for bf16 `queries` and int8 `rows`."""
    return torch._weight_int8pack_mm(queries, rows, queries.new_ones(len(rows)))


def is_gpu_allocation_failure(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(GPU_ALLOCATION_FAILURE.search(str(error)))


def is_host_allocation_failure(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(HOST_ALLOCATION_FAILURE.search(str(error)))
