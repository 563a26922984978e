"""The versions that a run's record and `tagc doctor` give."""

import platform
from importlib.metadata import distributions

PACKAGES = ("tagc-dist", "torch", "dgl", "numpy", "scipy", "pyarrow", "ray", "s3fs", "optuna", "prometheus-client")


def versions() -> dict[str, str]:
    found = {name: next((one.version for one in distributions(name=name)), "missing") for name in PACKAGES}
    return {"Python": platform.python_version(), **found}
