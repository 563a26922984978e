"""Typed settings: defaults < preset < YAML file < key=value."""

from tagc_dist.config.data import DataSettings, Filter
from tagc_dist.config.loading import load_settings, parse_assignments, preset_names
from tagc_dist.config.settings import (
    ALL_NEIGHBOURS,
    CIRCUMSTANCES,
    PAIRWISE_FORMS,
    SPACE,
    MonitorSettings,
    Settings,
    ViewSettings,
)

__all__ = [
    "ALL_NEIGHBOURS",
    "CIRCUMSTANCES",
    "PAIRWISE_FORMS",
    "SPACE",
    "DataSettings",
    "Filter",
    "MonitorSettings",
    "Settings",
    "ViewSettings",
    "load_settings",
    "parse_assignments",
    "preset_names",
]
