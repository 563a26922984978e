"""The network of each `model.form` that learns by gradient steps."""

from collections.abc import Callable

import torch

from tagc_dist.config import Settings
from tagc_dist.model.network import Network
from tagc_dist.model.pairwise import Bpr, Ncl, Sgl, SimGcl, XSimGcl
from tagc_dist.model.tagc import AdaptedNetwork, PaperNetwork
from tagc_dist.model.two_tower import TwoTower

NETWORKS: dict[str, Callable[[Settings, torch.dtype], Network]] = {
    "adapted": AdaptedNetwork,
    "paper": PaperNetwork,
    "two-tower": TwoTower,
    "bpr": Bpr,
    "sgl": Sgl,
    "simgcl": SimGcl,
    "xsimgcl": XSimGcl,
    "ncl": Ncl,
}


def build_network(settings: Settings, dtype: torch.dtype = torch.float32) -> Network:
    """The same first weights for the same seed, and torch's global random state left as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        return NETWORKS[settings.model.form](settings, dtype)
