"""safetensors files, which are mapped into memory when they are read, and a checksum of what they hold."""

from collections.abc import Mapping

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from tagc_dist import storage


def write_tensors(location: str, tensors: dict[str, Tensor]) -> None:
    with storage.writing_path(location) as path:
        try:
            safetensors.torch.save_file(tensors, path)
        except safetensors.SafetensorError as error:  # its own kind of error for a full disk
            raise OSError(str(error).rpartition("I/O error: ")[2]) from error


def read_tensors(location: str) -> dict[str, Tensor]:
    with storage.reading_path(location) as path:
        try:
            return safetensors.torch.load_file(path)
        except RuntimeError as error:  # torch reopens the file to map it, and it may have been replaced by then
            raise safetensors.SafetensorError(str(error)) from error


def checksum(tensors: Mapping[str, Tensor]) -> int:
    digest = xxhash.xxh3_64()
    for name, value in sorted(tensors.items()):
        digest.update(f"{name}{value.dtype}{tuple(value.shape)}".encode())
        digest.update(value.flatten().view(torch.uint8).numpy().data if value.numel() else b"")
    return digest.intdigest() >> 11  # which JSON holds exactly
