"""Which given split a file belongs to, by its path."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tagc_dist.errors import TagcError

SPLIT_ALIASES = {
    "train": "train training trn",
    "valid": "valid validation validate validating val vali dev devel development",
    "test": "test testing tst",
}
# Each of these takes the first of its splits that has no other name.
HELD_OUT_ALIASES = {
    "eval": ("valid", "test"),
    "evaluation": ("valid", "test"),
    "holdout": ("test", "valid"),
    "heldout": ("test", "valid"),
}
_SPLIT_BY_ALIAS = {alias: split for split, aliases in SPLIT_ALIASES.items() for alias in aliases.split()}
_ALIAS = "|".join([*_SPLIT_BY_ALIAS, *HELD_OUT_ALIASES])
# `trainval` is a combination of splits, and so matches as one alias that no split has.
_TOKEN = re.compile(rf"(?<![a-z\d])((?:train)?(?:{_ALIAS}))(?:sets?|data|dataset|split)?(?=\d*(?![a-z\d]))")
_CAMEL_CASE = re.compile(r"(?<![A-Za-z\d])[A-Za-z][a-z]+(?:[A-Z][a-z]+)+(?=\d*(?![A-Za-z\d]))")
_SHARD_SUFFIX = re.compile(r"(?<!fold)(?<!fold[-_])[-_. ]*(part|shard|chunk)?[-_]?(?<!\d)\d.*|\..*")
_TRAIN_ONLY = re.compile(r"([^/]+[-_.=])?train([-_]\d[^./]*)?([./].+)?")
_HELD_OUT_ONLY = re.compile(r"(valid|validation|val|test)([-_]\d[^./]*)?([./].+)?")


class SplitName(NamedTuple):
    prefix: str  # the path before the alias
    alias: str
    suffix: str  # the rest of that path component, without a shard number or an extension


def find_split_aliases(names: Iterable[str]) -> set[str]:
    """Return the aliases in `names` if reading them as one log would mix files of different splits."""
    names = list(names)
    parsed_names = _parse_names(names)
    aliases = {parsed.alias for parsed in parsed_names.values()}
    return aliases if len(aliases) > 1 or len(parsed_names) < len(names) else set()


def assign_splits(names: list[str], source: str, is_glob: bool) -> dict[str, str]:
    """Return the split of each relative path in `names` that has one, or an empty dict if they are one log."""
    aliases = find_split_aliases(names)
    if len(aliases) < 2 and not is_glob:
        train_names = [name for name in names if _TRAIN_ONLY.fullmatch(name.lower())]
        if train_names and aliases <= {"train"}:
            return dict.fromkeys(train_names, "train")
        if all(_HELD_OUT_ONLY.fullmatch(name.lower()) for name in names):
            raise _make_error(source, names[:1], "there is no train split")
    if not aliases:
        return {}
    parsed_names = _parse_names(names)
    examples = {parsed: name for name, parsed in parsed_names.items()}
    split_by_alias = _resolve_aliases(aliases)
    train_prefixes = {parsed.prefix for parsed in examples if _is_train(parsed.alias)}
    for parsed, name in examples.items():
        if parsed.alias not in split_by_alias:
            raise _make_error(source, [name], "it matches no single split")
    if not train_prefixes:
        raise _make_error(source, examples.values(), "there is no train split")
    if len(aliases) == 1:
        raise _make_error(source, examples.values(), "the other files are named after no split")
    example_by_split: dict[str, str] = {}
    for parsed, name in examples.items():
        split = split_by_alias[parsed.alias]
        if split in example_by_split:
            raise _make_error(source, [example_by_split[split], name], f"both could be the {split} split")
        if parsed.prefix not in {"", *train_prefixes}:
            raise _make_error(source, [name], "no train split has the same prefix")
        example_by_split[split] = name
    return {name: split_by_alias[parsed.alias] for name, parsed in parsed_names.items()}


def _resolve_aliases(aliases: set[str]) -> dict[str, str]:
    split_by_alias = {alias: _SPLIT_BY_ALIAS[alias] for alias in aliases if alias in _SPLIT_BY_ALIAS}
    for alias, candidates in HELD_OUT_ALIASES.items():
        free_splits = [split for split in candidates if split not in split_by_alias.values()]
        if alias in aliases and free_splits:
            split_by_alias[alias] = free_splits[0]
    return split_by_alias


def _parse_names(names: list[str]) -> dict[str, SplitName]:
    """Parse the names that contain an alias below the directory that they all share."""
    paths = [_CAMEL_CASE.sub(_to_snake_case, name).lower().split("/") for name in names]
    while paths and all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    split_keys = _find_split_keys(paths)
    parsed_names = {}
    for name, path in zip(names, paths, strict=True):
        for index, component in enumerate(path):
            key, is_partition, _ = component.partition("=")
            tokens = list(_TOKEN.finditer(component))
            if not tokens or (is_partition and key not in split_keys):
                continue
            # Other partition columns, such as the date, do not distinguish data sets.
            directories = [parent for parent in path[:index] if "=" not in parent or parent.startswith("fold=")]
            prefix = "/".join([*directories, component[: tokens[0].start()]])
            aliases = [token[1] for token in tokens]
            for child in path[index + 1 :]:  # such as train/dev.csv
                child_aliases = [] if "=" in child else _TOKEN.findall(child)
                aliases += [alias for alias in child_aliases if _is_train(alias) != _is_train(aliases[0])]
            alias = "+".join(dict.fromkeys(aliases))
            parsed_names[name] = SplitName(prefix, alias, _SHARD_SUFFIX.sub("", component[tokens[-1].end() :]))
            break
    return parsed_names


def _find_split_keys(paths: list[list[str]]) -> set[str]:
    """Return the Hive partition keys that denote splits: `set=train` beside `set=test` does, `env=dev` does not."""
    aliases_by_key = defaultdict(set)
    for path in paths:
        for component in path:
            key, _, value = component.partition("=")
            aliases_by_key[key].update(_TOKEN.findall(value))
    keys = {key for key, aliases in aliases_by_key.items() if len(aliases) > 1 and any(map(_is_train, aliases))}
    return keys | {"split"}


def _is_train(alias: str) -> bool:
    return _SPLIT_BY_ALIAS.get(alias) == "train"


def _to_snake_case(match: re.Match[str]) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", match[0])


def _make_error(source: str, names: Iterable[str], reason: str) -> TagcError:
    return TagcError(
        f"Cannot assign {', '.join(names)} in {source} to a split: {reason}. Name the splits train, valid and test, "
        "or select files with data.files. To read the files as one log, remove the split names from their paths."
    )
