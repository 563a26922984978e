"""A trained model with its ids and interactions: what `tagc_dist.load` returns."""

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from tagc_dist import storage
from tagc_dist.config import Settings
from tagc_dist.data.dataset import TRAIN
from tagc_dist.data.events import PART, TIME, Events
from tagc_dist.data.id_values import to_id_array
from tagc_dist.data.ids import Ids
from tagc_dist.data.interactions import Interactions, of_rows
from tagc_dist.data.seen import SeenEvents, SeenLookup
from tagc_dist.data.writing import write_tables
from tagc_dist.errors import TagcError
from tagc_dist.evaluation.ranking import NO_ITEM, top_items, user_chunks
from tagc_dist.model.forms import AnyScorer
from tagc_dist.recommender.catalogue import Catalogue
from tagc_dist.recommender.explaining import Explanation, explained
from tagc_dist.recommender.figures import Evaluation, evaluate
from tagc_dist.recommender.lists import Lists, personal_lists, popular_lists, select_mask_rows
from tagc_dist.recommender.output_paths import check_output_is_no_log, check_output_path
from tagc_dist.recommender.requests import Audience, FreshHistory, audience, fresh_history, listed_ids, read_request_log
from tagc_dist.recommender.restrictions import RestrictionReader, Restrictions
from tagc_dist.recommender.scored import Repeats, scored_cases
from tagc_dist.recommender.vectors import vector_tables

Tables = Iterator[pa.Table]  # at least one

logger = logging.getLogger(__name__)


class Origin(NamedTuple):
    id: str
    parent: str | None  # the id of the model that a warm start went on from
    given: dict[str, Any]  # the settings before they were sized
    full_epochs: int  # what a fit from scratch took


@dataclass(frozen=True, eq=False, repr=False)
class Recommender:
    """docs/api.md describes the arguments. Any number of threads may use it at once."""

    scorer: AnyScorer
    settings: Settings
    users: Ids
    items: Ids
    events: Events  # all that the run was given. Those whose PART is TRAIN shaped the weights.
    seen: SeenEvents  # those that never train, but mask their item
    origin: Origin
    run_directory: str | None = None  # the run or saved model that it belongs to. No output may replace its files.
    _single_user_warnings: set[str] = field(default_factory=set, init=False)  # those already logged

    def __repr__(self) -> str:
        return f"<Recommender {self.id} of {len(self.users):,} users and {len(self.items):,} items>"

    @property
    def id(self) -> str:
        return self.origin.id

    @cached_property
    def trained(self) -> Interactions:
        return self.events.where(self.events.columns[PART] == TRAIN).pairs

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.items, self.scorer.item_count, self.events, self.settings.data)

    def recommend(
        self,
        users: Any = None,
        *,
        history: Any = None,
        top: int = 10,
        allow: Any = None,
        block: Any = None,
        again: bool = False,
        active_within: str | timedelta | None = None,
        titles: Any = None,
    ) -> pa.Table:
        """Return the top items of each user, as rows of `user, item, rank, score, popular, model_id`.

        Args:
            users: A collection of ids, a table or a path. The users of `history` are added. Without both, all known
                users.
            history: Further interactions, as `{user: [item, ...]}`, a table or a path.
            top: The maximum number of items for each user.
            allow: The only items to recommend: a collection of ids, a table or a path. `{user: [item, ...]}` and a
                table with a user column apply per user, and a user whom they do not list gets no rows.
            block: Items never to recommend, in the same forms as `allow`.
            again: Whether to include items that the user already has.
            active_within: Only items with an event in this last span of the log, such as "90d".
            titles: `{item: title}`, a table or a path. Adds the column `title`.

        Raises:
            TagcError: If an argument is invalid, or `allow` holds no item that the model trained on.
        """
        tables = self.recommendations(
            users,
            history=history,
            top=top,
            allow=allow,
            block=block,
            again=again,
            active_within=active_within,
            titles=titles,
        )
        return pa.concat_tables(tables)

    def write_recommendations(
        self,
        out: storage.Location,
        users: Any = None,
        *,
        history: Any = None,
        top: int = 10,
        allow: Any = None,
        block: Any = None,
        again: bool = False,
        active_within: str | timedelta | None = None,
        titles: Any = None,
    ) -> int:
        """Stream the rows of `recommend`, which documents the other arguments, to a file. Return the row count.

        Args:
            out: The path or URL of a Parquet or CSV file. It must not be an input, a log or a file of a run.
        """
        self._check_output(out, users=users, history=history, allow=allow, block=block, titles=titles)
        tables = self.recommendations(
            users,
            history=history,
            top=top,
            allow=allow,
            block=block,
            again=again,
            active_within=active_within,
            titles=titles,
        )
        return write_tables(os.fspath(out), tables)

    def recommendations(
        self,
        users: Any = None,
        *,
        history: Any = None,
        top: int = 10,
        allow: Any = None,
        block: Any = None,
        again: bool = False,
        active_within: str | timedelta | None = None,
        titles: Any = None,
    ) -> Tables:
        """Yield the rows of `recommend`, which documents the arguments, in one table for each chunk of users."""
        top = _checked(top)
        asked = self._audience(users, history)
        restrictions = self._read_restrictions(allow, block, active_within, asked.ids)

        def lists(indices: np.ndarray) -> tuple[Lists, dict[str, np.ndarray]]:
            events = asked.events(indices)
            mask = asked.get_mask(indices, events, again)
            excluded_items = restrictions.get_exclusion_mask(indices)
            top_k, is_new = personal_lists(
                self.scorer, events, asked.numbers[indices], mask, top, excluded_items, again
            )
            if is_new.any():
                popular = popular_lists(self.scorer, mask[is_new], top, select_mask_rows(excluded_items, is_new))
                top_k.items[is_new] = popular.items
                top_k.scores[is_new] = popular.scores
            return top_k, {"popular": is_new}

        return self._tables(("user", "item"), asked.ids, restrictions.select_users(len(asked.ids)), lists, titles)

    def similar(
        self,
        items: Any = None,
        *,
        top: int = 10,
        allow: Any = None,
        block: Any = None,
        active_within: str | timedelta | None = None,
        titles: Any = None,
    ) -> pa.Table:
        """Return the items most similar to each item, as rows of `item, similar, rank, score, model_id`.

        Args:
            items: A collection of ids, a table or a path. By default, all items that the model trained on.
            top: The maximum number of similar items for each item.
            allow: The only items to return: a collection of ids, or a table or path without a user column.
            block: Items never to return, in the same forms as `allow`.
            active_within: Only items with an event in this last span of the log, such as "90d".
            titles: `{item: title}`, a table or a path. Adds the column `title`.

        Raises:
            TagcError: If an argument is invalid, or the model did not train on one of `items`.
        """
        tables = self.similarities(items, top=top, allow=allow, block=block, active_within=active_within, titles=titles)
        return pa.concat_tables(tables)

    def write_similarities(
        self,
        out: storage.Location,
        items: Any = None,
        *,
        top: int = 10,
        allow: Any = None,
        block: Any = None,
        active_within: str | timedelta | None = None,
        titles: Any = None,
    ) -> int:
        """Stream the rows of `similar` to the file `out`, as `write_recommendations` does. Return the row count."""
        self._check_output(out, items=items, allow=allow, block=block, titles=titles)
        tables = self.similarities(items, top=top, allow=allow, block=block, active_within=active_within, titles=titles)
        return write_tables(os.fspath(out), tables)

    def similarities(
        self,
        items: Any = None,
        *,
        top: int = 10,
        allow: Any = None,
        block: Any = None,
        active_within: str | timedelta | None = None,
        titles: Any = None,
    ) -> Tables:
        """Yield the rows of `similar`, which documents the arguments, in one table for each chunk of items."""
        count = self.scorer.item_count
        top = _checked(top)
        excluded_items = self._read_restrictions(allow, block, active_within, None).excluded_items
        if items is None:
            ids = self.items.values[:count]
        else:
            ids = listed_ids(items, "item", "items", self.settings.data, self.items).unique()
        numbers = self.catalogue.numbers(ids)

        def lists(places: np.ndarray) -> tuple[Lists, dict[str, np.ndarray]]:
            themselves = of_rows(np.arange(len(places) + 1), numbers[places], (len(places), count))
            best = top_items(self.scorer.similarities(numbers[places]), themselves, top, excluded_items)
            return Lists(*(one.numpy() for one in best)), {}

        return self._tables(("item", "similar"), Ids(ids), np.arange(len(ids)), lists, titles)

    def explain(self, user: Any, item: Any, *, history: Any = None) -> Explanation:
        """What each of the user's items, each task and popularity add to the item's score."""
        asked = self._audience(to_id_array([user], "user"), history)
        number = self.catalogue.numbers(to_id_array([item], "item"))[0]
        weighted = self.scorer.history_of(asked.events(np.zeros(1, int)))
        return explained(self.scorer, weighted, int(asked.numbers[0]), int(number), self.items)

    def vectors(
        self, users: Any = None, *, history: Any = None, only: Literal["users", "items"] | None = None
    ) -> pa.Table:
        """Rows of `kind, id, vector, model_id`. A user's vector times an item's is the item's score."""
        return pa.concat_tables(vector_tables(self.scorer, self._audience(users, history), self.items, only, self.id))

    def export(
        self,
        out: storage.Location,
        users: Any = None,
        *,
        history: Any = None,
        only: Literal["users", "items"] | None = None,
    ) -> int:
        """Stream what `vectors` gives into a Parquet file, and return the number of rows."""
        self._check_output(out, users=users, history=history)
        return write_tables(
            os.fspath(out), vector_tables(self.scorer, self._audience(users, history), self.items, only, self.id)
        )

    def evaluate(self, data: Any, *, history: Any = None, repeats: Repeats = None) -> Evaluation:
        """Figures for the pairs of a table or path, which are first taken out of their users' history and mask."""
        log = read_request_log(data, self.settings.data, self._has_times)
        if not len(log):
            raise TagcError(f"The data holds no interactions to evaluate on. Skipped rows: {dict(log.skipped)}.")
        fresh = fresh_history({} if history is None else history, self.settings.data, self._has_times)
        users = self.users.extended(log.users.values).extended(fresh.users.values)
        items = self.items.extended(log.items.values)
        scored = FreshHistory(log.users, log.items, log.details).events(users, items)
        known = self.events.widened(scored.shape), fresh.events(users, items)
        cases = scored_cases(scored, *known, repeats, self.settings.model.half_life, (users, items))
        evaluation = evaluate(self.scorer, cases, repeats=repeats == "count")
        for warning in evaluation.warnings:
            logger.warning("%s", warning)
        return evaluation

    @cached_property
    def _seen_lookup(self) -> SeenLookup:
        return SeenLookup(self.seen, self.items)

    @property
    def _has_times(self) -> bool:
        return TIME in self.events.columns

    def _audience(self, users: Any, history: Any) -> Audience:
        fresh = None if history is None else fresh_history(history, self.settings.data, self._has_times)
        listed = None if users is None else listed_ids(users, "user", "users", self.settings.data, self.users)
        requested_users = audience(listed, fresh, self.users, self.items, self.events, self._seen_lookup)
        self._log_unknown_users(requested_users)
        return requested_users

    def _log_unknown_users(self, requested_users: Audience) -> None:
        """Requests for a single user are logged once for each model object, because a server makes many."""
        unknown_count = requested_users.count_unknown_users()
        if not unknown_count:
            return
        message = "%d of the %d requested users are unknown to the model, so their scores are the items' popularity."
        if len(requested_users.ids) == 1:
            if message in self._single_user_warnings:
                return
            self._single_user_warnings.add(message)
        logger.warning(message, unknown_count, len(requested_users.ids))

    def _read_restrictions(
        self, allow: Any, block: Any, active_within: Any, requested_users: Ids | None
    ) -> Restrictions:
        reader = RestrictionReader(self.users, self.items, self.scorer.item_count, self.settings.data, requested_users)
        return reader.read_restrictions(allow, block, self.catalogue.find_inactive_items(active_within))

    def _check_output(self, out: storage.Location, **inputs: Any) -> None:
        check_output_path(out, inputs, [] if self.run_directory is None else [self.run_directory])
        check_output_is_no_log(out, self.settings.data)

    def _tables(
        self,
        names: tuple[str, str],
        asked: Ids,
        indices: np.ndarray,
        lists: Callable[[np.ndarray], tuple[Lists, dict[str, np.ndarray]]],
        titles: Any,
    ) -> Tables:
        """`lists` takes a chunk of `indices` into `asked`, and returns their top items and further columns."""
        titles = None if titles is None else self.catalogue.titles(titles)

        def table(places: np.ndarray) -> pa.Table:
            (items, scores), more = lists(places)
            listed = row, rank = np.nonzero(items != NO_ITEM)
            columns = dict(zip(names, (asked.take(places[row]), self.items.take(items[listed])), strict=True))
            columns |= {"rank": rank.astype(np.int32) + 1, "score": scores[listed]}
            columns |= {name: values[row] for name, values in more.items()}
            columns["model_id"] = pa.repeat(pa.scalar(self.id, pa.string()), len(row))
            return pa.table(columns if titles is None else columns | {"title": titles.take(items[listed])})

        return map(table, user_chunks(indices, self.scorer.item_count) if len(indices) else [indices])


def _checked(top: Any) -> int:
    if isinstance(top, bool) or not isinstance(top, Integral) or top < 1:
        raise TagcError(f"top must be a whole number from 1, not {top!r}.")
    return int(top)
