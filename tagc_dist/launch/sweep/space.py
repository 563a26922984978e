"""The search space: from YAML to Optuna's distributions, and the next point to try in it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from typing import Any

import optuna
import yaml
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from tagc_dist.config import CIRCUMSTANCES, Settings
from tagc_dist.errors import TagcError

Point = dict[str, Any]
RANDOM_TRIALS = 6  # before Optuna's TPE takes over
# These would change what the trials' figures mean.
FIXED = ("data.", "seed", "train.refit", "train.measured_users", "train.validation_users", *CIRCUMSTANCES)


class Between(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    low: float
    high: float
    log: bool = False


class Around(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    times: float = Field(gt=1)


class Space:
    def __init__(self, settings: Settings, sized: Settings) -> None:
        """The built-in space leaves out what the `settings` have already chosen."""
        self.settings, self.defaults = settings, sized.flat()
        if (ranges := settings.tune.space) is None:
            given, untouched = settings.flat(), Settings().flat()
            built_in = yaml.safe_load(resources.files("tagc_dist").joinpath("search_space.yaml").read_bytes())
            is_open = settings.model.form == "adapted"
            ranges = {key: value for key, value in built_in.items() if is_open and given[key] == untouched[key]}
        self.distributions = {key: self._distribution(key, value) for key, value in _dotted(ranges)}
        if not self.distributions:
            raise TagcError("With these settings there is nothing to search. Name some keys in tune.space.")

    def next_point(self, scored: Iterable[tuple[Point, float]], seed: int) -> Point:
        """It depends on nothing but the arguments, so a sweep needs no state beyond its trials."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=RANDOM_TRIALS)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for point, score in scored:
            inside = self._inside(point)
            distributions = {key: self.distributions[key] for key in inside}
            study.add_trial(optuna.trial.create_trial(params=inside, distributions=distributions, value=score))
        return {key: self._setting(key, value) for key, value in study.ask(self.distributions).params.items()}

    def _setting(self, key: str, drawn: Any) -> Any:
        distribution = self.distributions[key]
        if isinstance(distribution, FloatDistribution):
            return min(max(float(f"{drawn:.3g}"), distribution.low), distribution.high)
        return json.loads(drawn) if isinstance(distribution, CategoricalDistribution) else drawn

    def _inside(self, point: Point) -> Point:
        """In Optuna's terms, and without the defaults that lie outside the space."""
        inside: Point = {}
        for key, distribution in self.distributions.items():
            value = point.get(key, self.defaults[key])
            if isinstance(distribution, CategoricalDistribution):
                if json.dumps(value) in distribution.choices:
                    inside[key] = json.dumps(value)
            elif isinstance(value, int | float) and distribution.low <= value <= distribution.high:
                inside[key] = value
        return inside

    def _distribution(self, key: str, values: Any) -> Any:
        if key.startswith(FIXED):
            raise TagcError(f"tune.space cannot vary {key}: it must be the same in all trials.")
        if isinstance(values, list) and values:
            self._check(key, values)
            return CategoricalDistribution([json.dumps(value) for value in values])  # a choice may be a list
        try:
            limits: Between | Around = TypeAdapter(Between | Around).validate_python(values)
        except ValidationError as error:
            raise TagcError(
                f"tune.space has {values!r} for {key}. Expected a list of choices, {{low: 0.1, high: 1, log: true}} "
                "or {times: 3}."
            ) from error
        self._check(key, [] if key in self.defaults else [None])
        default = self.defaults[key]
        if isinstance(limits, Around):
            if not isinstance(default, int | float) or default <= 0:
                raise TagcError(f"tune.space cannot multiply {key}, which is {default}. Give it low and high.")
            limits = Between(low=default / limits.times, high=default * limits.times, log=True)
        try:
            found = _numbers(limits, whole=isinstance(default, int))
        except ValueError as error:
            raise TagcError(f"tune.space has a bad range for {key}: {error}") from error
        self._check(key, [found.low, found.high])
        return found

    def _check(self, key: str, values: list[Any]) -> None:
        for value in values:
            try:
                self.settings.changed({key: value})
            except TagcError as error:
                raise TagcError(f"In tune.space: {error}") from error


def _numbers(limits: Between, whole: bool) -> IntDistribution | FloatDistribution:
    if whole:
        return IntDistribution(round(limits.low), round(limits.high), limits.log)
    return FloatDistribution(limits.low, limits.high, limits.log)


def _dotted(ranges: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Keys may be nested by section, as in any config."""
    for key, value in ranges.items():
        if not prefix and key in Settings.model_fields and isinstance(value, Mapping):
            yield from _dotted(value, f"{key}.")
        else:
            yield f"{prefix}{key}", value
