"""The settings that say how a log is read, cleaned and split."""

import codecs
import math
import re
from datetime import date, datetime
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tagc_dist import storage
from tagc_dist.config.values import Count, Section, Share, seconds_of

ORDERINGS = ("<=", ">=", "<", ">")
_SIGN = r"\s*(==|!=|<=|>=|=|<|>)\s*"
_MATCHES, _IN = (rf"\s+((?:not )?{word})\s+" for word in ("matches", "in"))
# In this order, since a pattern may hold a sign, and a name such as `Cost in EUR` may hold `in`.
_FILTERS = [name + test + "(.*)" for name in ('"(.+?)"', "(.+?)") for test in (_MATCHES, _SIGN, _IN)]


class Filter(NamedTuple):
    column: str
    test: str  # `in`, `matches`, or one of the ORDERINGS
    values: tuple[str, ...]
    negated: bool

    @classmethod
    def parsed(cls, text: str) -> "Filter":
        match = next(filter(None, (re.fullmatch(pattern, text.strip(), re.DOTALL) for pattern in _FILTERS)), None)
        if not match:
            raise ValueError(f"expected a filter such as `country = France` or `price > 0`, not {text!r}")
        column, written, rest = match.groups()
        test = {"=": "in", "==": "in", "!=": "not in"}.get(written, written)
        values = rest.strip("[]()").split(",") if written in ("in", "not in") else [rest]
        values = [re.sub(r"""^(["'])(.*)\1$""", r"\2", value.strip()) for value in values]
        if test in ORDERINGS and not _is_number(values[0]):
            raise ValueError(f"{test} needs a number in {text!r}. For dates, use data.since and data.before")
        return cls(column, test.removeprefix("not "), tuple(values), test.startswith("not "))


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def as_moment(value: Any) -> str:
    text = value.isoformat() if isinstance(value, date) else str(value)
    try:
        return text if seconds_of(text) != text else datetime.fromisoformat(text).isoformat()
    except ValueError as error:
        raise ValueError("expected a date such as 2024-01-31, or a time before the log's end such as 30d") from error


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list | tuple | set) else [] if value in (None, "") else [value]
    if any(isinstance(one, dict | list) for one in values):
        raise ValueError("expected text or a list of texts. Put quotes around one that holds `: ` or brackets")
    return [str(one) for one in (sorted(values, key=str) if isinstance(values, set) else values)]


def _by_text(value: Any) -> Any:
    return {str(key): one for key, one in value.items()} if isinstance(value, dict) else value


Column = Annotated[int, Field(ge=0, strict=True)] | str | None
Moment = Annotated[str, BeforeValidator(as_moment)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]
Text = Annotated[str, Field(coerce_numbers_to_str=True, min_length=1)]
KindWeight = Annotated[float, Field(ge=0, le=1e6)]
KindWeights = Annotated[dict[str, KindWeight], BeforeValidator(_by_text), Field(min_length=1)]


class DataSettings(Section):
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    files: Text | None = None
    sheet: Text | None = None

    format: Literal["table", "adjacency"] | None = None
    encoding: str | None = None
    separator: Text | None = None
    quoted: bool | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    check_times: bool = True
    check_ids: bool = True

    user: Column = None
    item: Column = None
    rating: Column = None
    quantity: Column | Literal[False] = None
    time: Column | Literal[False] = None
    event: Column | Literal[False] = None

    weights: KindWeights | None = None
    masked: Texts | None = None

    missing_values: Texts = ()
    where: Texts = ()
    min_rating: float | None = None
    positive_rating: float | None = None
    since: Moment | None = None
    before: Moment | None = None
    max_expired_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    max_interactions: Count | None = None
    min_interactions: Count = 1

    split: Literal["random", "last", "time"] | None = None
    valid_share: Share = 0.1
    test_share: Share = 0.1
    valid_from: Moment | None = None
    test_from: Moment | None = None
    new_user_share: Share = 0.0
    sparsity: Share = 0.0

    @property
    def splits_at_a_time(self) -> bool:
        return self.split == "time" or bool(self.valid_from or self.test_from)

    @property
    def needs_times(self) -> bool:
        return self.splits_at_a_time or self.split == "last" or bool(self.since or self.before)

    @field_validator("url")
    @classmethod
    def _no_secret(cls, url: str | None) -> str | None:
        if url and storage.without_secrets(url) != url:
            raise ValueError("it holds a password or signature, which would reach the run's record")
        return url

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError as error:
            raise ValueError("no text encoding has that name") from error
        return name and codecs.lookup(name).name

    @field_validator("separator")
    @classmethod
    def _a_name_for_blanks(cls, text: str | None) -> str | None:
        if text and set(text) & set('"\r\n'):
            raise ValueError("a separator holds no quote or line end")
        return {"tab": "\t", r"\t": "\t", "space": " "}.get(text or "", text)

    @field_validator("where")
    @classmethod
    def _filters_parse(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        for text in texts:
            Filter.parsed(text)
        return texts

    @model_validator(mode="after")
    def _kinds_have_weights(self) -> Self:
        if self.weights is None and self.masked is not None:
            raise ValueError("data.masked needs data.weights, such as {view: 0.2, purchase: 1}")
        if self.weights is not None and self.event is False:
            raise ValueError("data.event=false leaves no event types for data.weights")
        kinds = [kind.lower() for kind in self.weights or ()]
        if len(set(kinds)) < len(kinds):
            raise ValueError("data.weights names a kind twice. Letter case is ignored")
        if unknown := [kind for kind in self.masked or () if kind.lower() not in kinds]:
            raise ValueError(f"data.masked names {unknown[0]!r}, which data.weights lacks")
        return self

    @model_validator(mode="after")
    def _they_agree(self) -> Self:
        if self.valid_share + self.test_share >= 1:
            raise ValueError("data.valid_share and data.test_share leave nothing to train on")
        if self.splits_at_a_time and self.split not in (None, "time"):
            raise ValueError(f"data.valid_from and data.test_from are for data.split=time, not {self.split}")
        if self.needs_times and self.time is False:
            raise ValueError("data.time=false leaves no times for data.split, data.since or data.before")
        return self
