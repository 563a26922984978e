"""Settings from presets, YAML files and `key=value` arguments."""

from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import yaml

from tagc_dist import storage
from tagc_dist.config.settings import Settings, flattened, validated
from tagc_dist.errors import TagcError

DEFAULT_PRESET = "tagc"
# These hold users' text, in which YAML would take 007 for 7 and null for nothing.
AS_WRITTEN = ("data.missing_values", "data.where", "data.weights", "data.masked")
SIGNS = ("data.separator", "data.decimal", "data.files")  # values such as `,` or `*.csv`, which are not YAML


def preset_names() -> list[str]:
    return sorted(
        file.name.removesuffix(".yaml") for file in resources.files("tagc_dist").joinpath("presets").iterdir()
    )


def load_settings(
    overrides: Mapping[str, Any] | None = None,
    preset: str | None = None,
    config: storage.Location | None = None,
    inherited: Mapping[str, Any] | None = None,
) -> Settings:
    """`overrides` may be nested or have dotted keys. A config file may name its own `preset`."""
    from_file = {} if config is None else _parsed(storage.read_text(config), str(config))
    given = {**from_file, **dict(flattened(overrides or {}))}
    named = given.pop("preset", None) or DEFAULT_PRESET
    preset = named if preset is None else preset
    if preset not in preset_names():
        raise TagcError(f"There is no preset {preset!r}. The presets are {', '.join(preset_names())}.")
    from_preset = _parsed(resources.files("tagc_dist").joinpath("presets", f"{preset}.yaml").read_text("utf-8"), preset)
    return validated({**(inherited or {}), **from_preset, **given})


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """`key=value` arguments, whose values are YAML."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not value:
            raise TagcError(f"Expected a setting as key=value, such as train.epochs=20, but got {assignment!r}.")
        if key in SIGNS and value[0] not in "'\"":
            overrides[key] = value
            continue
        try:
            overrides[key] = yaml.load(value, yaml.BaseLoader if key in AS_WRITTEN else yaml.SafeLoader)
        except (yaml.YAMLError, ValueError) as error:
            raise TagcError(f"Cannot read the value in {assignment!r}. Is a bracket or quote missing?") from error
    return overrides


class _TextLoader(yaml.BaseLoader):
    """It refuses a repeated key, which would silently replace the earlier one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def parsed_yaml(text: str, source: str) -> tuple[Any, Any]:
    """With its types, and with every value as the text that was written."""
    try:
        return yaml.safe_load(text), yaml.load(text, _TextLoader)
    except (yaml.YAMLError, ValueError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise TagcError(f"{source} is not valid YAML: {reason}") from error


def _parsed(text: str, source: str) -> dict[str, Any]:
    return flat_settings(*parsed_yaml(text, source), source)


def flat_settings(document: Any, as_written: Any, source: str) -> dict[str, Any]:
    """From the two forms of `parsed_yaml`."""
    if not isinstance(document, dict | None):
        raise TagcError(f"{source} must hold settings as `key: value` lines.")
    sections = {key.partition(".")[0] for key in Settings().flat() if "." in key}
    found = {key: value for key, value in flattened(document or {}) if key not in sections or value is not None}
    return found | {
        key: value for key, value in flattened(as_written or {}) if key in AS_WRITTEN and not _is_unset(key, found)
    }


def _is_unset(key: str, found: Mapping[str, Any]) -> bool:
    """In data.missing_values, null is an id."""
    return found.get(key) is None and key != "data.missing_values"
