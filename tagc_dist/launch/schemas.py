"""What the commands require of the JSON files of a run, sweep or study. Additional keys are allowed."""

import functools
import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model, model_validator

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.errors import TagcError
from tagc_dist.evaluation.metrics import CUTOFFS, METRICS
from tagc_dist.training.validation import METRIC

Split = Literal["valid", "test"]
GroupLabel = Annotated[str, Field(pattern=r"^\d+(\+|-\d+)?$")]
FlatSettings = Annotated[dict[str, Any], Field(min_length=1)]
Versions = Annotated[dict[str, str], Field(min_length=1)]


class Schema(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


def _create_float_schema(name: str, keys: list[str]) -> Any:
    fields: dict[str, Any] = dict.fromkeys(keys, (float, ...))
    return create_model(name, __base__=Schema, **fields)


RankingMetrics: Any = _create_float_schema("RankingMetrics", list(METRICS))
Recalls: Any = _create_float_schema("Recalls", [f"recall@{cutoff}" for cutoff in CUTOFFS])
Coverages: Any = _create_float_schema("Coverages", [f"coverage@{cutoff}" for cutoff in CUTOFFS])


class HistoryGroup(RankingMetrics):
    history: GroupLabel
    users: int


class PopularityGroup(Recalls):
    item_users: GroupLabel


class ColdStart(Coverages):
    users: int
    unseen_users: int
    unseen_items: int
    by_history: Annotated[list[HistoryGroup], Field(min_length=1)]
    by_popularity: list[PopularityGroup]


class Confusion(Schema):
    true_positive: int
    false_positive: int
    false_negative: int
    true_negative: int


class Repeats(RankingMetrics):
    users: int
    popularity: RankingMetrics
    buy_again: RankingMetrics


class NewUsers(RankingMetrics):
    history: int
    users: int
    popularity: RankingMetrics


class Tasks(Schema):
    count: int


class DataSummary(Schema):
    users: int
    items: int
    train: int
    valid: int
    test: int
    split_in_words: str


class Training(Schema):
    workers: int
    device: str
    precision: str
    epochs: int
    best_epoch: int
    warm: bool
    out_of_time: bool
    seconds: float


class RunMetrics(Schema):
    """`metrics.json`."""

    valid: RankingMetrics | None = None
    test: RankingMetrics | None = None
    measured_on: dict[Split, str]
    popularity: dict[Split, RankingMetrics]
    cold_start: dict[Split, ColdStart]
    confusion: dict[Split, dict[Annotated[str, Field(pattern=f"^@({'|'.join(map(str, CUTOFFS))})$")], Confusion]]
    repeats: Repeats | None
    new_users: list[NewUsers]
    tasks: Tasks | None
    data: DataSummary
    training: Training
    warnings: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_splits(self) -> Self:
        splits = self.model_fields_set & {"valid", "test"}
        for split in splits:
            if getattr(self, split) is None:
                raise ValueError(f"{split} is null")
        for name in ("measured_on", "popularity", "cold_start", "confusion"):
            if set(getattr(self, name)) != splits:
                raise ValueError(f"{name} does not have the splits that have metrics, {sorted(splits)}")
        return self


class HistoryEntry(Schema):
    """One epoch in `history.json`, or one penalty that EASE tried."""

    epoch: int = 0
    penalty: Annotated[float, Field(gt=0)] = 1
    loss: dict[str, float] = Field(default_factory=dict)
    metric: Annotated[float | None, Field(alias=METRIC)]

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if "penalty" not in self.model_fields_set and not {"epoch", "loss"} <= self.model_fields_set:
            raise ValueError("expected the keys epoch and loss, or penalty")
        return self


class Source(Schema):
    """Empty if the data was not read from files."""

    location: str = ""
    files: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_files(self) -> Self:
        if self.location and not self.files:
            raise ValueError("location has no files")
        return self


class Record(Schema):
    """`sweep.json`, and the common part of `run.json`."""

    data: str
    settings: FlatSettings
    versions: Versions
    source: Source

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        validate_settings(self.settings, "settings")
        return self


class RunRecord(Record):
    """`run.json`."""

    sized_settings: FlatSettings

    @model_validator(mode="after")
    def _validate_sized_settings(self) -> Self:
        sized_settings = validate_settings(self.sized_settings, "sized_settings")
        for key in sized_settings.essentials():
            if key in self.settings and key not in self.sized_settings:
                raise ValueError(f"sized_settings has no {key}")
        return self


class TrialEntry(Schema):
    """One trial in `trials.json`."""

    model_config = ConfigDict(extra="forbid")

    number: int
    point: dict[str, Any]
    sized: dict[str, Any]
    status: Literal["running", "finished", "stopped", "failed"]
    curve: list[Annotated[tuple[int, float], Field(strict=False)]]
    score: float | None
    seconds: float
    problem: str | None

    @model_validator(mode="after")
    def _validate_status(self) -> Self:
        if self.status == "finished" and self.score is None:
            raise ValueError("a finished trial has no score")
        if self.status != "failed":  # a trial may have failed because its settings are invalid
            if not self.sized:
                raise ValueError("sized is empty")
            validate_settings(self.sized | self.point, "sized and point")
        return self


class StudyRow(Schema):
    data: str
    variant: str
    seeds: int


class StudyPoint(Schema):
    variant: str
    point: dict[str, Any]


class StudyRecord(Schema):
    """`studies/NAME.json`."""

    name: str
    about: str
    figures: Annotated[list[str], Field(min_length=1)]
    summary: Annotated[list[StudyRow], Field(min_length=1)]
    points: dict[str, StudyPoint]
    versions: Versions


History = list[HistoryEntry]
NonEmptyHistory = Annotated[History, Field(min_length=1)]
Trials = Annotated[list[TrialEntry], Field(min_length=1)]

_get_adapter = functools.cache(TypeAdapter)


def validate_settings(flat_settings: dict[str, Any], name: str) -> Settings:
    """Raise ValueError, as a pydantic validator must."""
    try:
        return Settings().changed(flat_settings)
    except TagcError as error:
        raise ValueError(f"{name}: {error}") from error


def read_validated_json(location: str, schema: Any, hint: str) -> Any:
    """Return the file's content as plain JSON values. If it is damaged, raise a TagcError that ends with `hint`."""
    content = storage.read_bytes(location)
    try:
        document = json.loads(content)
        _get_adapter(schema).validate_python(document)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        reason = first_error["msg"].removeprefix("Value error, ").rstrip(".")
        if first_error["type"] == "model_type":  # pydantic's message names the schema's class
            reason = "Input should be an object"
        raise TagcError(f"{location} is damaged: {f'{key}: ' if key else ''}{reason}. {hint}") from error
    except (ValueError, RecursionError) as error:
        raise TagcError(f"{location} is damaged: {error}. {hint}") from error
    return document
