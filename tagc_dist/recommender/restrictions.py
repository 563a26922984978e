"""The `allow` and `block` arguments of one request, as masks over the items."""

import logging
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from tagc_dist.config import DataSettings
from tagc_dist.data.coded import Coded
from tagc_dist.data.columns import named
from tagc_dist.data.formats.rows import TEXT
from tagc_dist.data.id_values import flatten_id_mapping, to_id_array
from tagc_dist.data.ids import UNKNOWN, Ids
from tagc_dist.data.interactions import Interactions, from_pairs, lengths, user_of_each_pair
from tagc_dist.data.listings import ItemList, read_item_list, read_space_separated_pairs
from tagc_dist.data.output_csv import unescape_unknown_ids
from tagc_dist.errors import TagcError
from tagc_dist.recommender.lists import Barred
from tagc_dist.recommender.requests import explain_missing_file, is_table_or_path

logger = logging.getLogger(__name__)


class Restrictions(NamedTuple):
    """The matrices have one row for each requested user."""

    excluded_items: Barred = None  # (items,) for every user
    allowed_pairs: Interactions | None = None
    blocked_pairs: Interactions | None = None

    def select_users(self, user_count: int) -> np.ndarray:
        """Return the indices of the requested users who can get a recommendation."""
        if self.allowed_pairs is None:
            return np.arange(user_count)
        return np.flatnonzero(lengths(self.allowed_pairs))

    def get_exclusion_mask(self, user_indices: np.ndarray) -> Barred:
        """Return the mask for one chunk of users. It has a row for each only if a restriction is per user."""
        if self.allowed_pairs is not None:
            mask = self.allowed_pairs[user_indices].toarray()
            np.logical_not(mask, out=mask)
        elif self.blocked_pairs is not None:
            mask = np.zeros((len(user_indices), self.blocked_pairs.shape[1]), bool)
        else:
            return self.excluded_items
        if self.blocked_pairs is not None:
            blocked_pairs = self.blocked_pairs[user_indices]
            mask[user_of_each_pair(blocked_pairs), blocked_pairs.indices] = True
        if self.excluded_items is not None:
            mask |= self.excluded_items.numpy()
        return torch.from_numpy(mask)


class RestrictionReader(NamedTuple):
    """Resolves ids against a model that trained on the first `item_count` of its `items`."""

    users: Ids
    items: Ids
    item_count: int
    settings: DataSettings
    requested_users: Ids | None  # None for similar items, which have no user

    def read_restrictions(self, allow: Any, block: Any, inactive_items: np.ndarray | None) -> Restrictions:
        """Combine the arguments. `inactive_items` is a mask of further items to exclude for every user."""
        item_masks = [] if inactive_items is None else [inactive_items]
        allowed_pairs = None
        blocked_pairs = None
        if allow is not None:
            item_mask, allowed_pairs = self._resolve_argument(allow, "allow")
            if not item_mask.any():
                raise TagcError("The allow-list is empty, or holds no item that the model trained on.")
            item_masks.append(~item_mask)
        if block is not None:
            item_mask, blocked_pairs = self._resolve_argument(block, "block")
            if blocked_pairs is None:
                item_masks.append(item_mask)
        excluded_items = torch.from_numpy(np.logical_or.reduce(item_masks)) if item_masks else None
        return Restrictions(excluded_items, allowed_pairs, blocked_pairs)

    def _resolve_argument(self, source: Any, label: str) -> tuple[np.ndarray, Interactions | None]:
        """Return the mask of all items that `source` lists, and its pairs if it is per user."""
        items, users, _ = self._read_argument(source, label)
        if users is not None and self.requested_users is None:
            raise TagcError(
                f"{label} lists items per user, but similar items have no user. Pass item ids without a user column."
            )
        item_indices = items.numbers(self.items)
        is_trained = (item_indices != UNKNOWN) & (item_indices < self.item_count)
        is_file = isinstance(source, str | os.PathLike)
        if is_file and not is_trained.all():
            untrained_count = np.count_nonzero(~is_trained)
            logger.warning(
                "The model did not train on %d of the %d items in %s.", untrained_count, len(is_trained), source
            )
        item_mask = np.zeros(self.item_count, bool)
        item_mask[item_indices[is_trained]] = True
        if users is None or self.requested_users is None:
            return item_mask, None

        user_indices = users.numbers(self.requested_users)
        is_used = is_trained & (user_indices != UNKNOWN)
        pairs = from_pairs(user_indices[is_used], item_indices[is_used], (len(self.requested_users), self.item_count))
        if is_file:
            self._log_unmatched_users(users, source)
        if is_file and label == "allow" and not lengths(pairs).all():
            message = "%d of the %d requested users get no recommendations, because %s allows them no item."
            logger.warning(message, np.count_nonzero(lengths(pairs) == 0), pairs.shape[0], source)
        return item_mask, pairs

    def _read_argument(self, source: Any, label: str) -> ItemList:
        if isinstance(source, Mapping):
            users, items = flatten_id_mapping(source, label)
            column_names = [key for key in source if isinstance(key, str) and named([key], "item", None)]
            if column_names and self._find_unmatched_users(pa.array(column_names, TEXT)).any():
                raise TagcError(
                    f"{label} has the key {column_names[0]!r}, but a mapping means {{user: [item, ...]}}. "
                    "Pass columns as a table."
                )
            return ItemList(items, users)
        if not is_table_or_path(source):
            item_ids = to_id_array(source, label)
            return ItemList(Coded(item_ids, np.arange(len(item_ids))))
        with explain_missing_file(source, label):
            item_list = read_item_list(source, self.settings)
        if isinstance(source, str | os.PathLike):
            return self._resolve_file_ids(item_list, source)
        return item_list

    def _resolve_file_ids(self, item_list: ItemList, path: str | os.PathLike[str]) -> ItemList:
        """Use the model's ids to recognize escaped ids, and per-user files that parse as a single column."""
        items, users, json_key = item_list
        if users is None and json_key is not None and not self._find_unmatched_users(pa.array([json_key])).any():
            raise TagcError(
                f"{path} lists its items under the key {json_key!r}, which is a user id. "
                "Write a per-user list as records with the keys `user` and `item`."
            )
        if users is None and self._has_space_separated_items(items.values):
            items, users, _ = read_space_separated_pairs(path, self.settings)
        if users is not None:
            users = users._replace(values=unescape_unknown_ids(users.values, self.users))
        return ItemList(items._replace(values=unescape_unknown_ids(items.values, self.items)), users)

    def _has_space_separated_items(self, lines: pa.Array) -> bool:
        """Whether a file that was read as one id a line has several columns: only its second fields are items."""
        if lines.type != TEXT or (self.items.numbers(lines) != UNKNOWN).any():
            return False
        second_fields = pc.list_flatten(pc.list_slice(pc.ascii_split_whitespace(lines), 1, 2))
        return bool((self.items.numbers(second_fields) != UNKNOWN).any())

    def _find_unmatched_users(self, user_ids: pa.Array) -> np.ndarray:
        """Flag the ids that are neither known to the model nor requested."""
        is_unmatched = self.users.numbers(user_ids) == UNKNOWN
        if self.requested_users is not None:
            is_unmatched &= self.requested_users.numbers(user_ids) == UNKNOWN
        return is_unmatched

    def _log_unmatched_users(self, users: Coded, path: Any) -> None:
        user_ids = users.values.unique()
        unmatched_count = np.count_nonzero(self._find_unmatched_users(user_ids))
        if unmatched_count:
            message = "%d of the %d users in %s are unknown to the model and not requested, so their rows are unused."
            logger.warning(message, unmatched_count, len(user_ids), path)
