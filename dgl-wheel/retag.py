"""A build backend that fetches DGL's own wheel, and marks it as fit for any Python 3.

DGL has no wheel beyond Python 3.12. Only an optional extension in it is tied to that version, and without it DGL calls
the same C++ library through ctypes.
"""

import subprocess
import sys
from pathlib import Path
from typing import Any


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    wanted = "--no-deps", "--only-binary=:all:", "--python-version=3.12", "dgl==2.1.0"
    subprocess.check_call([sys.executable, "-m", "pip", "download", "--dest", wheel_directory, *wanted])
    (wheel,) = Path(wheel_directory).glob("dgl-*-cp312-*.whl")
    tags = "--python-tag=py3", "--abi-tag=none"
    return subprocess.check_output([sys.executable, "-m", "wheel", "tags", "--remove", *tags, wheel], text=True).strip()
