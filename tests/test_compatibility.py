"""Private APIs of libraries are used only in the compatibility modules, and those libraries' versions are capped."""

import ast
import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version
from support import REPOSITORY

SOURCE_FILES = [path for name in ("tagc_dist", "jobs", "cluster") for path in (REPOSITORY / name).rglob("*.py")]
COMPATIBILITY_MODULES = {"torch_compat.py", "ray_compat.py", "dgl_compat.py"}
NAMEDTUPLE_API = {"_asdict", "_field_defaults", "_fields", "_make", "_replace"}
UNDOCUMENTED_NAME = re.compile(
    r"(ray\.(autoscaler|experimental|train\.v2|train\.backend)|torch\.ops|dgl\.graphbolt)(\..+)?|backend_cls"
    r"|(RAY|TUNE)_(?!(ADDRESS|AUTH_MODE|AUTH_TOKEN|USAGE_STATS_ENABLED)$)\w+"
)


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def get_defined_names(tree):
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.add(re.sub(r"^(self|cls|context)\.", "", ast.unparse(node)))
    return names


def find_private_apis(tree, project_names):
    """Return the private imports and attributes that the project does not define, and the undocumented names."""
    violations = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                if UNDOCUMENTED_NAME.fullmatch(name) or any(map(is_private, name.split("."))):
                    violations.add(name)
        elif isinstance(node, ast.Attribute):
            is_foreign = is_private(node.attr) and node.attr not in project_names | NAMEDTUPLE_API
            if is_foreign or UNDOCUMENTED_NAME.fullmatch(ast.unparse(node)) or UNDOCUMENTED_NAME.fullmatch(node.attr):
                violations.add(ast.unparse(node))
        elif isinstance(node, ast.Constant) and UNDOCUMENTED_NAME.fullmatch(str(node.value)):
            violations.add(node.value)
    return {name for name in violations if not name.startswith("tagc_dist.")}


def test_private_apis_are_used_only_in_compatibility_modules():
    trees = {path: ast.parse(path.read_text()) for path in SOURCE_FILES}
    project_names = set().union(*map(get_defined_names, trees.values()))
    violations = {path: find_private_apis(tree, project_names) for path, tree in trees.items()}
    assert {path: names for path, names in violations.items() if names and path.name not in COMPATIBILITY_MODULES} == {}
    assert {path.name for path, names in violations.items() if names} == COMPATIBILITY_MODULES


@pytest.mark.parametrize(
    "source",
    [
        "torch.cpu._is_avx512_bf16_supported()",
        "tensor._version",
        "ray_constants._CACHE = None",
        "from torch import _dynamo as dynamo",
        "import ray._private.services",
        "from ray.train.v2._internal.execution.callback import ControllerCallback",
        "from ray.autoscaler.v2.sdk import get_cluster_status",
        "TorchConfig().backend_cls",
        "torch.ops.aten.mm(left, right)",
        "os.environ['RAY_TRAIN_HEALTH_CHECK_INTERVAL_S']",
    ],
)
def test_the_check_detects_private_apis(source):
    tree = ast.parse(source)
    assert find_private_apis(tree, get_defined_names(tree))


@pytest.mark.parametrize(("library", "oldest_version"), [("ray", "2.61.0"), ("torch", "2.11.0")])
def test_versions_are_capped_at_the_tested_minor_release(library, oldest_version):
    dependencies = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    (specifier,) = (Requirement(line).specifier for line in dependencies if re.match(rf"{library}\b", line))
    tested_version = Version(re.search(rf"{library}==(.+)", (REPOSITORY / "constraints.txt").read_text())[1])
    assert oldest_version in specifier
    assert tested_version in specifier
    assert f"{tested_version.major}.{tested_version.minor + 1}" not in specifier
