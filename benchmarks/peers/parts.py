"""A folder of given parts, as the peers read it."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix


def read_parts(folder: str) -> dict[str, csr_matrix]:
    files = {part: Path(folder) / f"{part}.parquet" for part in ("train", "valid", "test")}
    rows = pd.concat({part: pd.read_parquet(file) for part, file in files.items() if file.exists()})
    numbers = rows.apply(lambda ids: pd.factorize(ids)[0])
    shape = tuple(numbers[["user", "item"]].max() + 1)
    return {
        part: csr_matrix((np.ones(len(pairs), np.float32), (pairs["user"], pairs["item"])), shape)
        for part, pairs in numbers.groupby(level=0)
    }
