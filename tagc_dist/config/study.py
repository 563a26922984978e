"""A study's YAML file, as the runs that it asks for: each data set, variant and seed."""

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import Field, ValidationError

from tagc_dist import storage
from tagc_dist.config.loading import flat_settings, load_settings, parsed_yaml
from tagc_dist.config.settings import Settings, flattened
from tagc_dist.config.values import Section
from tagc_dist.errors import TagcError, suggestion

MOST_RUNS = 10_000
USUAL_FIGURES = ["precision@10", "recall@10", "ndcg@10"]
FIGURE = r"^(valid )?(precision|recall|ndcg)@(5|10|20)$|^(precision|recall|ndcg)@(5|10|20) from [135]$"


class _File(Section):
    about: str | None = None
    data: Annotated[dict[Any, str | dict[Any, Any]], Field(min_length=1)]
    seeds: Annotated[int, Field(ge=1)] = 5
    figures: Annotated[list[Annotated[str, Field(pattern=FIGURE)]], Field(min_length=1)] = USUAL_FIGURES
    settings: dict[Any, Any] | None = None
    variants: Annotated[dict[Any, dict[Any, Any] | None], Field(min_length=1)] | None = None
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Cell:
    data: str
    variant: str
    point: dict[str, Any]  # of the grid
    path: str | None  # as the file has it
    settings: Settings

    @property
    def label(self) -> str:
        return (
            ", ".join(filter(None, [self.variant, *(f"{key}={value}" for key, value in self.point.items())]))
            or "default"
        )

    @property
    def folder_name(self) -> str:
        """The same for the same run in any study."""
        defaults = Settings().flat()
        chosen = {key: value for key, value in self.settings.essentials().items() if value != defaults[key]}
        return hashlib.sha256(json.dumps([self.path, chosen], sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Plan:
    name: str
    about: str
    figures: list[str]
    cells: list[Cell]


def load_study(config: storage.Location, overrides: Mapping[str, Any], seeds: int | None, only: Sequence[str]) -> Plan:
    """Later settings win: the study's, the data set's, the variant's, the grid's, and the `overrides`."""
    document, written = parsed_yaml(storage.read_text(config), str(config))
    try:
        file = _File.model_validate(
            document | ({} if seeds is None else {"seeds": seeds}) if isinstance(document, dict) else {}
        )
    except ValidationError as error:
        problem = max(error.errors(), key=lambda one: one["type"] == "extra_forbidden")
        key = ".".join(map(str, problem["loc"][:2]))
        hint = suggestion(key, _File.model_fields) if problem["type"] == "extra_forbidden" else ""
        raise TagcError(f"{config} is not a study. {key}: {problem['msg']}.{hint}") from error

    def named(section: str) -> Iterator[tuple[str, dict[str, Any]]]:
        for typed, (name, text) in zip(getattr(file, section).values(), written[section].items(), strict=True):
            yield (
                name,
                {"path": typed}
                if isinstance(typed, str)
                else flat_settings(typed, typed and text, f"{config}: {name}"),
            )

    shared = flat_settings(file.settings, file.settings and written["settings"], str(config))
    data_sets, variants = dict(named("data")), dict(named("variants")) if file.variants else {"": {}}
    if unknown := [name for name in only if name not in data_sets]:
        raise TagcError(f"{config} has no data set {unknown[0]!r}. It has {', '.join(data_sets)}.")
    points = (dict(zip(file.grid, values, strict=True)) for values in itertools.product(*file.grid.values()))
    asked = itertools.product(
        only or data_sets, variants, [*itertools.islice(points, MOST_RUNS + 1)], range(min(file.seeds, MOST_RUNS + 1))
    )
    if len(runs := [*itertools.islice(asked, MOST_RUNS + 1)]) > MOST_RUNS:
        raise TagcError(f"{config} asks for more than the limit of {MOST_RUNS:,} runs.")
    cells = []
    for data, variant, point, seed in runs:
        given = shared | data_sets[data] | variants[variant] | point | dict(flattened(overrides))
        path = given.pop("path", None)
        try:
            settings = load_settings(given)
        except TagcError as error:
            raise TagcError(f"{config}, {variant or data}: {error}") from error
        cells.append(Cell(data, variant, point, path and str(path), settings.changed({"seed": settings.seed + seed})))
    return Plan(PurePosixPath(storage.base_name(config)).stem, file.about or "", file.figures, cells)
