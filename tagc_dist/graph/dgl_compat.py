"""Every use of an undocumented behavior of DGL. Check each one before changing DGL's version in dgl-wheel/retag.py."""

import os
import sys
import types

import numpy as np
from torch import Tensor

from tagc_dist.graph.block import Side

# DGL 2.1 loads GraphBolt at import, which has no build for current torch. The samplers do not use it.
os.environ.setdefault("DGLBACKEND", "pytorch")
sys.modules.setdefault("dgl.graphbolt", types.ModuleType("dgl.graphbolt"))
import dgl  # noqa: E402

__all__ = ["dgl", "sample_neighbors"]


def sample_neighbors(graph: dgl.DGLGraph, seed_nodes: dict[Side, Tensor], fanout: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sampled neighbors and their edge ids, grouped by seed node in the order of `seed_nodes`."""
    subgraph = dgl.sampling.sample_neighbors(graph, seed_nodes, fanout, copy_ndata=False)
    return subgraph.edges()[0].numpy(), subgraph.edata[dgl.EID].numpy()
