"""Files and tables that list users or items, perhaps with titles. They may have any format that a log may."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagc_dist.config import DataSettings
from tagc_dist.data.cleaning import ids_of
from tagc_dist.data.coded import Coded
from tagc_dist.data.columns import SIDES, Request, in_words, named
from tagc_dist.data.formats import read_file
from tagc_dist.data.formats.rows import TEXT, Rows
from tagc_dist.data.formats.tables import read_table
from tagc_dist.data.id_values import convert_id_columns
from tagc_dist.data.ids import concatenate
from tagc_dist.data.output_csv import TITLE, read_output_csv
from tagc_dist.data.sieve import Sieve
from tagc_dist.data.sources import log_files
from tagc_dist.errors import NotALogError, TagcError

TITLE_NAMES = ("title", "product title", "book title", "product name", "item name", "name", "description")
ITEM_LIST_HINT = "Add a header that names the column `item`, and the column `user` if the list is per user."

logger = logging.getLogger(__name__)


class ItemList(NamedTuple):
    """The rows of an allow-list or a block-list."""

    items: Coded
    users: Coded | None = None  # None if the list applies to every user
    json_key: str | None = None  # the key that holds the items, if the source is a JSON document


@dataclass(frozen=True)
class Listing(Request):
    """A column is found by its name, or else by its place: the id comes first."""

    roles: tuple[str, ...] = ()

    IS_LOG: ClassVar = False

    @cached_property
    def choices(self) -> dict[str, str | int | None]:
        return {}

    @property
    def fewest_columns(self) -> int:
        return len(self.roles)

    def roles_named(self, cells: Sequence[str]) -> set[str]:
        return set(self.find_named_columns(cells))

    def may_want(self, name: str) -> bool:
        return True

    def positions(self, names: Sequence[str], source: str, hint: str = "") -> dict[str, int]:
        found, count = self.find_named_columns(names), len(self.roles)
        has_no_header = not found and TITLE in self.roles and len(names) > count
        if has_no_header or len(names) == count:
            free = (place for place in range(count) if place not in found.values())
            found = {role: found[role] if role in found else next(free) for role in self.roles}
        if missing := [role for role in self.roles if role not in found]:
            raise NotALogError(
                f"{source} has no {missing[0]} column. {in_words(names)} Name one of them `{missing[0]}`."
            )
        return found

    def find_named_columns(self, names: Sequence[str]) -> dict[str, int]:
        found = {}
        for role in self.roles:
            as_trained = getattr(self.settings, role, None)
            choices = TITLE_NAMES if role == TITLE else (*[as_trained] * isinstance(as_trained, str), None, "id")
            if places := next(filter(None, (named(names, role, choice) for choice in choices)), None):
                found[role] = places[0]
        return found


@dataclass(frozen=True)
class ItemListSelector(Listing):
    """Selects the item column, and the user column if the table has one."""

    roles: tuple[str, ...] = ("item",)
    source_path: str = ""  # as the caller gave it

    def roles_named(self, cells: Sequence[str]) -> set[str]:
        roles = super().roles_named(cells)
        if len(cells) > 1 and self._find_user_columns(cells):  # a single cell such as `member` may be an item id
            roles.add("user")
        return roles

    def constants(self) -> dict[str, str]:
        """A Hive partition such as `user=7` is a user column, unless it is part of `source_path`."""
        names = [name for name, value in self.from_folders.items() if f"{name}={value}/" not in f"{self.source_path}/"]
        indices = self._find_user_columns(names)
        return {"user": names[indices[-1]]} if indices else {}

    def positions(self, names: Sequence[str], source: str, hint: str = "") -> dict[str, int]:
        user_columns = self._find_user_columns(names)
        if len(user_columns) > 1:
            raise TagcError(f"{source} has more than one user column. {in_words(names)} Keep one of them.")
        item_column = self.find_named_columns(names).get("item", 0 if len(names) == 1 else None)
        if item_column is None or item_column in user_columns:
            raise NotALogError(f"{source} has no item column. {in_words(names)} {ITEM_LIST_HINT}")
        if user_columns:
            return {"item": item_column, "user": user_columns[0]}
        if len(names) > 1 and self.source_path and not self.constants():
            logger.info("%s has no user column, so its items apply to every user.", source)
        return {"item": item_column}

    def _find_user_columns(self, names: Sequence[str]) -> list[int]:
        trained_name = self.settings.user
        indices = named(names, "user", trained_name) if isinstance(trained_name, str) else []
        if indices and self.find_named_columns(names).get("item") not in indices:  # `id` may be the item column
            return indices
        return named(names, "user", None)


def read_item_list(source: Any, trained_with: DataSettings) -> ItemList:
    """Read an allow-list or a block-list from a table or a path."""
    source_path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    selector = ItemListSelector(_get_reader_settings(trained_with), source_path=source_path)
    return _build_item_list(_read(source, selector))


def read_space_separated_pairs(path: str | os.PathLike[str], trained_with: DataSettings) -> ItemList:
    """Read a per-user list whose columns are separated by spaces, which `read_item_list` takes for one column."""
    layouts = [trained_with.model_dump(include={*SIDES}), {}]
    for layout in layouts:
        column_names = {side: name for side, name in layout.items() if isinstance(name, str)}
        settings = DataSettings(**column_names, time=False, quantity=False, encoding=trained_with.encoding)
        try:
            return _build_item_list(_read(path, Request(settings, lenient=True)))
        except NotALogError:
            continue
    raise TagcError(f"{path} has several columns, separated by spaces, but no item column. {ITEM_LIST_HINT}")


def _build_item_list(tables: list[Rows]) -> ItemList:
    if not tables:
        return ItemList(Coded(pa.array([], TEXT), np.zeros(0, np.int32)))
    per_user_sources = [rows.source for rows in tables if "user" in rows.columns]
    item_columns = []
    user_columns = []
    for rows in tables:
        if per_user_sources and "user" not in rows.columns:
            raise TagcError(f"{per_user_sources[0]} has a user column, but {rows.source} has none.")
        sieve = Sieve(rows)
        item_columns.append(ids_of(sieve, "item").selected(sieve.kept))
        if per_user_sources:
            has_item = sieve.kept.copy()
            user_columns.append(ids_of(sieve, "user").selected(sieve.kept))
            lacks_user = has_item & ~sieve.kept
            if lacks_user.any():
                message = "the row has an item but no user. In a list with a user column, every item needs a user."
                raise rows.problem(int(lacks_user.argmax()), message)
    users = Coded.of_ids(user_columns) if user_columns else None
    json_key = tables[0].names["item"] if tables[0].unit == "record" else None
    return ItemList(Coded.of_ids(item_columns), users, json_key)


def read_ids(source: Any, side: str, trained_with: DataSettings) -> pa.Array:
    sieves = map(Sieve, _read(source, Listing(_get_reader_settings(trained_with), roles=(side,))))
    columns = ((ids_of(sieve, side), sieve) for sieve in sieves)
    return concatenate([pa.array([], TEXT), *(ids.values.take(ids.codes[sieve.kept]) for ids, sieve in columns)])


def read_titles(source: Any, trained_with: DataSettings) -> tuple[pa.Array, pa.Array]:
    """Items as text, each once, and the title that each has most often."""
    tables = [pa.table(dict.fromkeys(("item", TITLE), pa.array([], TEXT)))]
    selector = Listing(_get_reader_settings(trained_with), roles=("item", TITLE))
    for sieve in map(Sieve, _read(source, selector)):
        columns = {"item": ids_of(sieve, "item"), TITLE: sieve.take(TITLE)}
        tables.append(
            pa.table({role: one.values.cast(TEXT).take(one.codes[sieve.kept]) for role, one in columns.items()})
        )
    table = pa.concat_tables(tables)
    counts = table.filter(pc.not_equal(table[TITLE], "")).group_by(["item", TITLE]).aggregate([([], "count_all")])
    counts = counts.sort_by([("count_all", "descending"), (TITLE, "ascending")]).combine_chunks()
    items = pc.unique(counts["item"])
    return items, counts[TITLE].take(np.asarray(pc.index_in(items, counts["item"]))).combine_chunks()


def convert_table_ids(table: Any, trained_with: DataSettings) -> Any:
    """Validate the id columns of an in-memory table, so that no boolean or Python object is read as its text."""
    if not hasattr(table, "columns"):
        return table
    if hasattr(table, "iloc"):
        names = [str(name) for name in table.columns]
    else:
        try:
            table = pa.table(table)
        except (TypeError, ValueError, pa.ArrowException):
            return table  # `read_table` reports it
        names = table.column_names
    indices = set(Listing(_get_reader_settings(trained_with), roles=SIDES).find_named_columns(names).values())
    if not indices:
        configured = [column for column in (trained_with.user, trained_with.item) if isinstance(column, int)]
        indices = {index for index in configured if index < len(names)}
    if not indices and 1 <= len(names) <= 2:  # a list of ids, or of ids and titles
        indices = {0}
    return convert_id_columns(table, indices)


def _get_reader_settings(trained_with: DataSettings) -> DataSettings:
    return DataSettings(**trained_with.model_dump(include={"user", "item", "encoding"}), format="table")


def _read(source: Any, request: Request) -> list[Rows]:
    if not isinstance(source, str | os.PathLike):
        tables = [read_table(convert_table_ids(source, request.settings), request)]
    else:
        tables = []
        for file in log_files(os.fspath(source), skip_output_tables=False):
            output_table = read_output_csv(file)
            tables += read_file(file, request) if output_table is None else [read_table(output_table, request)]
    return [rows for rows in tables if rows.count]
