"""Which columns of a table to read, by their role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from tagc_dist.config import DataSettings, Filter
from tagc_dist.errors import MissingColumnError, NotALogError, TagcError

# A role's later names count only in a table that has none of its earlier ones.
USUAL_NAMES = {
    "user": (
        "user userid customer customerid reviewerid",
        "visitor visitorid client clientid member memberid account accountid buyerid uid custid customerno username",
    ),
    "item": (
        "item itemid product productid movieid stockcode asin businessid",
        "sku isbn parentasin articleid bookid trackid songid videoid contentid productcode itemcode movie iid",
    ),
    "rating": ("rating stars overall", "bookrating starrating"),
    "quantity": ("quantity qty", "quantityordered orderquantity"),
    "time": (
        "timestamp unixreviewtime datetime eventtime eventtimestamp ts",
        "date invoicedate orderdate purchasedate transactiondate eventdate reviewdate tdat",
        "time createdat",
    ),
    "event": (
        "event eventtype eventname action actiontype behavior behaviortype behaviour interactiontype",
        "kind type",
        "feedback feedbacktype reaction interaction",
    ),
}
SIDES = ("user", "item")
FILTER = "data.where "  # with a filter's text, the role of its column
MOST_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Request:
    """What to read of one file."""

    settings: DataSettings
    lenient: bool = False  # whether it may lack all but the user and the item
    from_folders: Mapping[str, str] = field(default_factory=dict)  # its partition's columns, by name

    IS_LOG: ClassVar = True

    @cached_property
    def choices(self) -> dict[str, str | int | None]:
        """Each role, with the name or position that the user gave for it."""
        settings = self.settings
        found = {role: choice for role in USUAL_NAMES if (choice := getattr(settings, role)) is not False}
        return found | {FILTER + text: Filter.parsed(text).column for text in settings.where}

    @property
    def fewest_columns(self) -> int:
        return len(SIDES)

    @property
    def is_by_position(self) -> bool:
        """If so, any table seems to have the columns."""
        return all(isinstance(self.choices.get(side), int) for side in SIDES)

    def roles_named(self, cells: Sequence[str]) -> set[str]:
        """Those for which a row of cells holds a name, as a header would."""
        given = {role: choice for role, choice in self.choices.items() if isinstance(choice, str)}
        return {role for role in {*USUAL_NAMES, *given} if named(cells, role, given.get(role))}

    def may_want(self, name: str) -> bool:
        """Whether some table's column of this name could be among its `positions`."""
        choices = self.choices.items()
        return any(isinstance(choice, int) or named([name], role, choice) for role, choice in choices)

    def constants(self) -> dict[str, str]:
        """The name of the partition's column for each role that has one."""
        names, choices = list(self.from_folders), self.choices.items()
        found = {role: named(names, role, choice) for role, choice in choices if not isinstance(choice, int)}
        return {role: names[places[-1]] for role, places in found.items() if places}

    def positions(self, names: Sequence[str], source: str, hint: str = "") -> dict[str, int]:
        """Of each role's column that the table has."""
        listing = in_words(names)
        positions: dict[str, int] = {}
        problems = {}
        for role, choice in self.choices.items():
            found = [choice][: choice < len(names)] if isinstance(choice, int) else named(names, role, choice)
            if role in get_unconfigured_roles(self.settings):
                unused_positions = [position for position in found if position not in positions.values()]
                if unused_positions:
                    positions[role] = unused_positions[0]
            elif len(found) == 1:
                positions[role] = found[0]
            elif found or self._needs(role):
                column = f"{role} column" if choice is None else f"column {choice!r}"
                problems[role] = f"{'more than one' if found else 'no'} {column}"
        if problems:
            keys = " and ".join(FILTER.strip() if role.startswith(FILTER) else f"data.{role}" for role in problems)
            lacks = {role for role, problem in problems.items() if problem.startswith("no")}
            raise (NotALogError if lacks & {*SIDES} else MissingColumnError if lacks else TagcError)(
                f"{source} has {' and '.join(problems.values())}. {listing} "
                f"Set {keys} to a name{', or a position from 0' * (FILTER.strip() not in keys)}.{hint}"
            )
        ends = [positions[side] for side in SIDES if side in positions]
        if len(set(ends)) < len(ends):
            raise TagcError(f"data.user and data.item must be different columns of {source}. {listing}")
        return positions

    def _needs(self, role: str) -> bool:
        if role in self.constants() or (self.lenient and role not in SIDES):
            return False
        needed = {"quantity": False, "time": self.settings.needs_times, "rating": self.settings.min_rating is not None}
        is_optional = not needed.get(role, True)
        return not is_optional or self.choices[role] is not None


def get_unconfigured_roles(settings: DataSettings) -> set[str]:
    """Return the roles that no setting uses. Their columns are read if present, and never make a file invalid."""
    roles = set()
    if settings.min_rating is None and settings.positive_rating is None:
        roles.add("rating")
    if settings.weights is None and settings.event is None:
        roles.add("event")
    return roles


def in_words(names: Sequence[str]) -> str:
    shown = ", ".join(f"{place}: {name[:40]!r}" for place, name in enumerate(names[:MOST_NAMES_SHOWN]))
    return f"Its columns are {shown}{', ...' * (len(names) > MOST_NAMES_SHOWN)}."


def named(names: Sequence[str], role: str, choice: str | None) -> list[int]:
    if choice in names:
        return [position for position, name in enumerate(names) if name == choice]
    plain = [*map(_plain, names)]
    for accepted in map(str.split, USUAL_NAMES[role]) if choice is None else [[_plain(choice)]]:
        if found := [position for position, name in enumerate(plain) if name in accepted]:
            return found
    return []


def _plain(name: str) -> str:
    """Without case, spacing or the type that RecBole adds."""
    return re.sub(r"[\s_.\-\ufeff]|:(token|float)(_seq)?\s*$", "", name).casefold()
