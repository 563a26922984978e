"""A shop's CSV file to a graph, by tagc or as one would with pandas: python benchmarks/to_graph.py tagc|pandas FILE"""

import json
import sys
import time
from collections.abc import Callable


def tagc_way() -> Callable[[str], int]:
    from tagc_dist.config import DataSettings
    from tagc_dist.data.interactions import trimmed
    from tagc_dist.data.splitting import load_dataset
    from tagc_dist.graph.bipartite import Graph

    def pair_count(file: str) -> int:
        dataset = load_dataset(file, DataSettings(), seed=0)
        return Graph(trimmed(dataset.train)).edge_count + dataset.valid.nnz + dataset.test.nnz

    return pair_count


def pandas_way() -> Callable[[str], int]:
    import pandas
    from scipy.sparse import csr_array

    def pair_count(file: str) -> int:
        log = pandas.read_csv(
            file, usecols=["Customer ID", "SKU", "Quantity", "Order Date"], parse_dates=["Order Date"]
        )
        first_times = log[log["Quantity"] > 0].groupby(["Customer ID", "SKU"])["Order Date"].min()
        return csr_array((first_times.notna().to_numpy(), first_times.index.codes)).tocsc().nnz

    return pair_count


if __name__ == "__main__":
    work, started = {"tagc": tagc_way, "pandas": pandas_way}[sys.argv[1]](), time.monotonic()
    print(json.dumps({"pairs": work(sys.argv[2]), "wall_seconds": time.monotonic() - started}))
