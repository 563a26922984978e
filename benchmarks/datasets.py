"""The benchmark's data sets, each as a folder of given parts. docs/results.md says what the data folder holds."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tagc_dist.config import DataSettings
from tagc_dist.data.splitting import load_dataset

AS_PUBLISHED, TO_SPLIT = "amazon-books-large", "ml-latest-small"  # these are in raw/


def parts_folder(name: str, data: Path, scratch: Path) -> Path:
    if name != TO_SPLIT:
        return data / ("raw" if name == AS_PUBLISHED else "splits") / name
    folder = scratch / name
    if not folder.exists():
        unfinished = scratch / f"{name}.unfinished"
        unfinished.mkdir(parents=True, exist_ok=True)
        dataset = load_dataset(data / "raw" / name, DataSettings(split="random"), seed=0)
        for part in ("train", "valid", "test"):
            users, items = getattr(dataset, part).tocoo().coords
            table = pa.table({"user": dataset.users.take(users), "item": dataset.items.take(items)})
            pq.write_table(table, unfinished / f"{part}.parquet")
        unfinished.rename(folder)
    return folder
