"""The model's directory: plain data, with a checksum of each file in `model.json`.

A new model is written to the subdirectory `staged-DIGEST`, where DIGEST is its manifest's checksum. Replacing
`model.json` is the atomic switch to it, after which the other files are moved up. A reader accepts a file from either
directory if its checksum matches, so it loads one complete model at any time, also after a crash or from a copy.
"""

import contextlib
import json
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.data.events import LACKING, Events
from tagc_dist.data.ids import Ids
from tagc_dist.data.seen import SeenEvents
from tagc_dist.devices import to_device
from tagc_dist.errors import TagcError
from tagc_dist.model.forms import stored_scorer
from tagc_dist.recommender.recommender import Origin, Recommender
from tagc_dist.tensor_files import checksum, read_tensors, write_tensors

FORMAT_VERSION = 2  # format 1 has no seen events, and no `personalization` in its blend
MODEL_FOLDER = "model"
MANIFEST, WEIGHTS, INTERACTIONS, USERS, ITEMS = MODEL_FILES = (
    "model.json",
    "weights.safetensors",
    "interactions.safetensors",
    "users.parquet",
    "items.parquet",
)
SEEN_PREFIX = "seen."  # of tensor names in INTERACTIONS
STAGING_PREFIX = "staged-"
STAGING_NAME = re.compile(STAGING_PREFIX + "[0-9a-f]{16}")


def stage_model(model: Recommender, directory: str) -> None:
    """Write `model` into a staging subdirectory, for `install_staged_model`. The model in `directory` is unchanged."""
    checksums = dict[str, Any]()
    arrays = _get_event_arrays(model.events) | _get_seen_arrays(model.seen)
    interactions = {name: to_device(array, torch.device("cpu")) for name, array in arrays.items()}
    tensor_files = {WEIGHTS: model.scorer.tensors() | model.scorer.derived(), INTERACTIONS: interactions}
    id_files = {USERS: _serialize_ids(model.users), ITEMS: _serialize_ids(model.items)}
    checksums |= {name: checksum(tensors) for name, tensors in tensor_files.items()}
    checksums |= {name: xxhash.xxh3_64_hexdigest(content) for name, content in id_files.items()}
    manifest = {"format_version": FORMAT_VERSION, **model.origin._asdict(), "settings": model.settings.essentials()}
    manifest["checksums"] = checksums

    recover_model_directory(directory)
    staging_directory = _get_staging_directory(directory, manifest)
    try:
        for name, tensors in tensor_files.items():
            write_tensors(storage.join(staging_directory, name), tensors)
        for name, content in id_files.items():
            storage.write_bytes(storage.join(staging_directory, name), content)
        storage.write_json(storage.join(staging_directory, MANIFEST), manifest | {"checksum": _digest(manifest)})
    except TagcError:
        with contextlib.suppress(TagcError):  # the disk may be full
            recover_model_directory(directory)
        raise


def install_staged_model(directory: str) -> None:
    """Switch `directory` to its staged model, if it has one. An interrupted call can be repeated."""
    for staging_directory in list_staging_directories(directory):
        storage.move_file(storage.join(staging_directory, MANIFEST), storage.join(directory, MANIFEST))
    recover_model_directory(directory)


def recover_model_directory(directory: str) -> None:
    """Move the staged files of the current model into `directory`, and delete those of any other model."""
    storage.remove_partial_files(directory)
    for staging_directory in list_staging_directories(directory):
        if staging_directory == _find_current_staging_directory(directory):
            for name in (WEIGHTS, INTERACTIONS, USERS, ITEMS):
                storage.move_file(storage.join(staging_directory, name), storage.join(directory, name))
        storage.remove(storage.join(staging_directory, MANIFEST))  # first, since it marks the files as complete
        storage.remove_folder(staging_directory)


def list_staging_directories(directory: str) -> list[str]:
    return [child for child in storage.children(directory) if STAGING_NAME.fullmatch(storage.base_name(child))]


def load_model(location: storage.Location) -> Recommender:
    """Load a run's model or a model directory. If the model is replaced during the call, load the new one."""
    directory = find_model_directory(location)
    manifest = _manifest(storage.join(directory, MANIFEST))
    while True:
        try:
            return _read_model(directory, manifest)
        except TagcError:
            current_manifest = _manifest(storage.join(directory, MANIFEST))
            if current_manifest == manifest:
                raise
            manifest = current_manifest


def _read_model(directory: str, manifest: dict[str, Any]) -> Recommender:
    def read_file[Content](read: Callable[[str, Any], Content], name: str) -> Content:
        """During a switch, the file is in the staging directory, and may move from there at any time."""
        for parent in (directory, _get_staging_directory(directory, manifest)):
            with contextlib.suppress(TagcError):
                return read(storage.join(parent, name), manifest["checksums"][name])
        return read(storage.join(directory, name), manifest["checksums"][name])

    with ThreadPoolExecutor(1) as meanwhile:
        weights = meanwhile.submit(read_file, _read_verified_tensors, WEIGHTS)
        users = read_file(_read_verified_ids, USERS)
        items = read_file(_read_verified_ids, ITEMS)
        arrays = {name: one.numpy() for name, one in read_file(_read_verified_tensors, INTERACTIONS).items()}
    events = _build_events(arrays, len(items))
    seen = _build_seen_events(arrays)
    settings = Settings().changed(manifest["settings"])
    origin = Origin._make(manifest[name] for name in Origin._fields)
    return Recommender(stored_scorer(weights.result(), settings), settings, users, items, events, seen, origin)


def _get_event_arrays(events: Events) -> dict[str, np.ndarray]:
    return {"offsets": events.offsets, "items": events.items, **events.columns}


def _build_events(arrays: dict[str, np.ndarray], item_count: int) -> Events:
    columns = {name: arrays[name] for name in LACKING if name in arrays}
    return Events(arrays["offsets"], arrays["items"], item_count, columns)


def _get_seen_arrays(seen: SeenEvents) -> dict[str, np.ndarray]:
    """Their vocabularies are stored as the bytes of Parquet files."""
    if not seen:
        return {}
    arrays = _get_event_arrays(seen.events)
    arrays["user_ids"] = np.frombuffer(_serialize_ids(seen.users), np.uint8)
    arrays["item_ids"] = np.frombuffer(_serialize_ids(seen.items), np.uint8)
    return {SEEN_PREFIX + name: array for name, array in arrays.items()}


def _build_seen_events(all_arrays: dict[str, np.ndarray]) -> SeenEvents:
    arrays = {name.removeprefix(SEEN_PREFIX): all_arrays[name] for name in all_arrays if name.startswith(SEEN_PREFIX)}
    if not arrays:
        return SeenEvents()
    users = _deserialize_ids(arrays["user_ids"].tobytes())
    items = _deserialize_ids(arrays["item_ids"].tobytes())
    return SeenEvents(users, items, _build_events(arrays, len(items)))


def _serialize_ids(ids: Ids) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": ids.values, "order": ids.order}), sink)
    return sink.getvalue()


def _read_verified_tensors(location: str, expected_checksum: int) -> dict[str, Tensor]:
    try:
        tensors = read_tensors(location)
    except SafetensorError as error:
        raise _make_checksum_error(location) from error
    if checksum(tensors) != expected_checksum:
        raise _make_checksum_error(location)
    return tensors


def _read_verified_ids(location: str, expected_checksum: str) -> Ids:
    content = storage.read_bytes(location)
    if xxhash.xxh3_64_hexdigest(content) != expected_checksum:
        raise _make_checksum_error(location)
    return _deserialize_ids(content)


def _deserialize_ids(content: bytes) -> Ids:
    table = pq.ParquetFile(pa.BufferReader(content)).read()
    return Ids(table["id"].combine_chunks(), table["order"].to_numpy())


def _make_checksum_error(location: str) -> TagcError:
    return TagcError(f"{location} is damaged, or belongs to another model.")


def _get_staging_directory(directory: str, manifest: dict[str, Any]) -> str:
    return storage.join(directory, STAGING_PREFIX + _digest(manifest))


def _find_current_staging_directory(directory: str) -> str | None:
    """Return None if `directory` has no valid manifest. An error in reading it propagates."""
    location = storage.join(directory, MANIFEST)
    if not storage.is_file(location):
        return None
    content = storage.read_bytes(location)
    with contextlib.suppress(ValueError, TypeError, KeyError):
        return storage.join(directory, STAGING_PREFIX + json.loads(content)["checksum"])
    return None


def _manifest(location: str) -> dict[str, Any]:
    manifest = storage.read_json(location)
    version = manifest.get("format_version") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise TagcError(f"{location} was written by a newer tagc-dist. Upgrade to open it.")
    if version is None or manifest.pop("checksum", None) != _digest(manifest):
        raise TagcError(f"{location} is damaged: it does not match its checksum.")
    return manifest


def _digest(manifest: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(manifest, sort_keys=True).encode())


def find_model_directory(location: storage.Location) -> str:
    for folder in (storage.join(location, MODEL_FOLDER), storage.join(location)):
        if storage.is_file(storage.join(folder, MANIFEST)):
            return folder
    if not storage.is_folder(location):
        raise TagcError(f"No such folder: {location}")
    raise TagcError(
        f"{location} holds no model. If its training was cut short, run the same command again to finish it."
    )
