"""Detection of the product's own output, which must not be read as interactions."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.parquet as pq

from tagc_dist.data.formats.archives import COMPRESSION_SUFFIX, PARQUET_SUFFIXES, unpacked
from tagc_dist.data.output_csv import MAX_HEADER_BYTES, has_output_schema

# The names that identify an output directory, and the names of the artifacts in it. Other files are the user's.
ARTIFACTS = {
    ("run.json",): {"run.json", "metrics.json", "history.json", "model", "checkpoints"},
    ("sweep.json",): {"sweep.json", "best.yaml", "trials.csv", "trials.json", "trials"},
    ("model.json", "weights.safetensors"): {"model.json", "users.parquet", "items.parquet"},
}
STUDY_MARKER = ".shared"  # in the directory of a study's summaries
READ_AHEAD_BYTES = 1 << 20


def find_artifacts(names: Collection[str]) -> set[str]:
    """Return the artifacts of a run, sweep, study or model among the `names` in one directory."""
    if STUDY_MARKER in names:
        return set(names)
    artifacts: set[str] = set()
    for markers, artifact_names in ARTIFACTS.items():
        if all(marker in names for marker in markers):
            artifacts |= artifact_names.intersection(names)
    return artifacts


def is_output_table(location: str) -> bool:
    """Whether a CSV or Parquet file has exactly the columns of an output. A log of served items has others too."""
    name = re.sub(f"{COMPRESSION_SUFFIX}$", "", location.lower())
    if not name.endswith((".csv", *PARQUET_SUFFIXES)):
        return False
    with unpacked(location, READ_AHEAD_BYTES) as file:
        if name.endswith(".csv"):
            header = file.read(MAX_HEADER_BYTES).decode("utf-8-sig", "replace")
            columns = re.split(r"[,;\t]", re.split(r"[\r\n]", header)[0].replace('"', ""))
        else:
            try:
                columns = pq.read_schema(file).names
            except pa.ArrowException:  # the Parquet reader reports it
                return False
    return has_output_schema(columns)
