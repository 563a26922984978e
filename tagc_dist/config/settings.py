"""Every setting, typed. `None` leaves a choice to the product."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from tagc_dist.config.data import DataSettings
from tagc_dist.config.values import Count, Duration, Positive, Section, Share, Weight
from tagc_dist.errors import TagcError, suggestion

ALL_NEIGHBOURS = -1

SPACE = "tune.space"
MAPPINGS = (SPACE, "data.weights")  # the settings whose value is one
# These decide where and how a run runs, but not what it is. They may change when it resumes.
CIRCUMSTANCES = ("workers", "device", "train.memory_gib", "train.max_time", "cluster.", "monitor.", "tune.")

PAIRWISE_FORMS = ("bpr", "sgl", "simgcl", "xsimgcl", "ncl")
FEWEST_LAYERS = {"adapted": 1, "paper": 1, "sgl": 1, "simgcl": 1, "xsimgcl": 2, "ncl": 2}

Workers = Annotated[int, Field(ge=1, le=4096)]


class GraphSettings(Section):
    layers: Annotated[int, Field(ge=0, le=16)] | None = None
    fanout: tuple[int, ...] | Literal["exact", "sampled"] | None = None

    @field_validator("fanout", mode="before")
    @classmethod
    def _one_number_a_hop(cls, value: Any) -> Any:
        if value in (None, "exact", "sampled"):
            return value
        hops = value if isinstance(value, list | tuple) else [value]
        if not hops or any(type(hop) is not int or not (0 < hop < 2**31 or hop == ALL_NEIGHBOURS) for hop in hops):
            raise ValueError("expected `exact`, `sampled`, or a number (-1 for all) for each hop, such as [20,10]")
        return hops


class ModelSettings(Section):
    form: Literal["adapted", "paper", "two-tower", "bpr", "sgl", "simgcl", "xsimgcl", "ncl", "ease", "popularity"] = (
        "adapted"
    )
    dim: Annotated[int, Field(ge=1, le=8192)] | None = None
    latent_dim: Annotated[int, Field(ge=0, le=8192)] | None = None
    latent_noise: Weight | None = None
    spectral_start: Annotated[int, Field(ge=0)] = 0
    tasks: Annotated[int, Field(ge=1, le=4096)] | None = None
    prototypes: Annotated[int, Field(ge=1, le=65_536)] = 256
    user_table: bool = False
    ridge: bool | None = None
    half_life: Duration | None = None
    recency: Annotated[float, Field(ge=0, le=4)] | None = None


class ViewSettings(Section):
    keep: Annotated[float, Field(gt=0, le=1)] | Literal["sigmoid"] | None = None
    slope: float | None = None
    task_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    noise: Weight = 0.1


class AugmentSettings(Section):
    subsample: Share = 0.0
    noise: Share = 0.0
    mask: Share = 0.0
    shuffle: Annotated[float, Field(ge=0, le=1)] = 0.0


class LossSettings(Section):
    ranking: Weight = 1.0
    reconstruction: Weight = 1.0
    contrastive: Weight = 0.2
    task: Weight = 0.05
    kl: Weight = 0.02
    supervised: Weight = 1.0
    supervised_form: Literal["cross-entropy", "squared"] = "cross-entropy"
    prototype: Weight = 0.0
    l2: Weight = 1e-4
    ranking_temperature: Positive | None = None
    contrastive_temperature: Positive = 0.2
    popularity_power: Annotated[float, Field(ge=0, le=1)] = 0.75
    ranking_items: Count | None = None
    reconstruction_items: Count | None = None


class TrainSettings(Section):
    epochs: Count = 100
    warm_epochs: Count | None = None
    patience: Count | None = None
    validate_every: Count | None = None
    validation_users: Count | None = None
    batch_size: Count | None = None
    learning_rate: Positive = 0.03
    decoder_learning_rate: Positive | None = None
    dense_learning_rate: Positive | None = None
    optimiser: Literal["rowwise", "adam"] = "rowwise"
    averaging: Share = 0.25
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    refit: bool | None = None
    measured_users: Count | None = None
    memory_gib: Positive | None = None
    max_time: Duration | None = None


class EaseSettings(Section):
    penalty: Positive | None = None
    max_items: Count = 30_000


class ClusterSettings(Section):
    wait: Duration = 900.0


class MonitorSettings(Section):
    port: Annotated[int, Field(ge=0, lt=2**16)] | None = None
    host: str | None = None
    run: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    targets: str | None = None


class TuneSettings(Section):
    trials: Annotated[int, Field(ge=1, le=1000)] = 20
    parallel: Workers | None = None
    grace_epochs: Count | None = None
    space: dict[str, Any] | None = None


class Settings(Section):
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    workers: Workers | tuple[Workers, Workers] | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    data: DataSettings = DataSettings()
    graph: GraphSettings = GraphSettings()
    model: ModelSettings = ModelSettings()
    views: ViewSettings = ViewSettings()
    augment: AugmentSettings = AugmentSettings()
    loss: LossSettings = LossSettings()
    train: TrainSettings = TrainSettings()
    ease: EaseSettings = EaseSettings()
    cluster: ClusterSettings = ClusterSettings()
    monitor: MonitorSettings = MonitorSettings()
    tune: TuneSettings = TuneSettings()

    @field_validator("workers", mode="before")
    @classmethod
    def _a_count_or_a_range(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) and not ([*map(type, value)] == [int, int] and 1 <= value[0] <= value[1]):
            raise ValueError("expected a number, or the fewest and the most, such as [2,8]")
        return value

    @model_validator(mode="after")
    def _items_get_an_embedding(self) -> Self:
        if self.graph.layers == 1 and self.model.form == "adapted" and not self.model.user_table:
            raise ValueError("graph.layers=1 reaches no item. Use 2 or more, or set model.user_table=true")
        return self

    @model_validator(mode="after")
    def _parts_suit_the_form(self) -> Self:
        form, layers = self.model.form, self.graph.layers
        if layers is not None and layers < FEWEST_LAYERS.get(form, 0):
            raise ValueError(f"model.form={form} needs graph.layers={FEWEST_LAYERS[form]} or more")
        if form == "two-tower" and (layers != 0 or self.model.user_table):
            raise ValueError("model.form=two-tower needs graph.layers=0 and no model.user_table, as in its preset")
        if form in PAIRWISE_FORMS and not self.model.user_table:
            raise ValueError(f"model.form={form} needs model.user_table=true, as in its preset")
        if self.augment != AugmentSettings() and form not in ("adapted", "two-tower"):
            raise ValueError(f"The augment settings are for the presets tagc and two-tower, and not model.form={form}")
        if self.augment.shuffle and self.model.recency == 0:
            raise ValueError("augment.shuffle needs a model that sees order, and so model.recency above 0")
        return self

    @property
    def worker_range(self) -> tuple[int, int]:
        """The fewest and the most, which are 1 if `workers` is left open."""
        return self.workers if isinstance(self.workers, tuple) else (self.workers or 1,) * 2

    def essentials(self) -> dict[str, Any]:
        """`flat` without the CIRCUMSTANCES."""
        return {key: value for key, value in self.flat().items() if not key.startswith(CIRCUMSTANCES)}

    def flat(self) -> dict[str, Any]:
        """Every setting under its dotted key."""
        return dict(flattened(self.model_dump(mode="json")))

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        return validated({**self.flat(), **dict(flattened(changes))})


def flattened(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping) and f"{prefix}{key}" not in MAPPINGS:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def validated(flat: Mapping[str, Any]) -> Settings:
    known = Settings().flat()
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        if key not in known:
            same_ending = [one for one in known if one.endswith(f".{key}")]
            hint = f" Did you mean {same_ending[0]!r}?" if same_ending else suggestion(key, known)
            raise TagcError(f"There is no setting {key!r}.{hint}")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        problem = error.errors()[0]
        key, reason = ".".join(map(str, problem["loc"][:2])), problem["msg"].removeprefix("Value error, ")
        raise TagcError(f"Bad value {flat[key]!r} for {key}: {reason}." if key in flat else f"{reason}.") from error
