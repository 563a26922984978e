"""Ids in requests: the types that callers pass, CSV round trips, and unknown users."""

import enum
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import items_of, pairs_of

import tagc_dist
from tagc_dist import TagcError
from tagc_dist.data.id_values import to_id_array
from tagc_dist.data.output_csv import escape_formulas, unescape_formulas

COLLECTIONS = {
    "tensor": torch.tensor,
    "float tensor": lambda ids: torch.tensor(ids, dtype=torch.float32, requires_grad=True),
    "column tensor": lambda ids: torch.tensor(ids)[:, None],
    "list of tensors": lambda ids: list(torch.tensor(ids)),
    "array": np.array,
    "string array": lambda ids: np.array(ids).astype(str),
    "NumPy scalars": lambda ids: list(np.array(ids, np.uint8)),
    "mixed": lambda ids: [np.float32(ids[0]), *map(str, ids[1:])],
    "decimals": lambda ids: [Decimal(value) for value in ids],
    "pandas series": lambda ids: pd.Series(ids, dtype="Int64"),
    "pandas categories": lambda ids: pd.Series(ids, dtype="category"),
    "pandas index": pd.Index,
    "Polars series": polars.Series,
    "Arrow scalars": lambda ids: list(pa.array(ids)),
    "set": set,
    "generator": lambda ids: (value for value in ids),
}
INVALID_IDS = [None, float("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "s"), True, np.True_, [1], (1, 2), object(), 1.5]
FORMULA_IDS = ["+49", "'+49", "''+49", "'tis", "=1+1", "@a,b", '-1 "x"', "-5", "\tcafé", "=a\nb"]


def train_model(ids, out=None, **settings):
    """Each user has the two items at and after the user's own index in `ids`."""
    pairs = [(user, ids[(index + step) % len(ids)]) for index, user in enumerate(ids) for step in range(2)]
    return tagc_dist.train(pd.DataFrame(pairs, columns=["user", "item"]), out, preset="ease", **settings).model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train_model(list(range(8)), tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def formula_model():
    return train_model(FORMULA_IDS, data={"encoding": "cp1252"})


@pytest.mark.parametrize("name", COLLECTIONS)
def test_collections_mean_their_values(model, name):
    def get_results(convert):
        results = [
            model.recommend(convert([1, 2]), allow=convert([3, 4, 5]), block=convert([4])),
            model.recommend(history={"new": convert([1, 2])}),
            model.recommend(allow={1: convert([4, 5])}),
            model.similar(convert([1, 2])),
        ]
        return [table.to_pandas().astype(str).to_numpy().tolist() for table in results]

    assert get_results(COLLECTIONS[name]) == get_results(list)


@pytest.mark.parametrize("convert", [torch.tensor, np.int16, np.array, np.float32, lambda value: torch.tensor([value])])
def test_scalars_mean_their_values(model, convert):
    assert model.explain(convert(1), convert(4)) == model.explain(1, 4)
    table = pd.DataFrame({"user": pd.Series([convert(1)], dtype=object), "item": pd.Series([convert(4)], dtype=object)})
    assert pairs_of(model.recommend(allow=table)) == {(1, 4)}
    assert model.recommend(history=table) == model.recommend(history={1: [4]})


def test_mapping_keys_mean_their_values_and_missing_titles_stay_null(model):
    titles = {torch.tensor(4): "four", np.int8(5): pd.NA, 6: float("nan")}
    table = model.recommend(allow={torch.tensor(1): [4, 5, 6]}, titles=titles)
    assert dict(zip(items_of(table), table["title"].to_pylist(), strict=True)) == {4: "four", 5: None, 6: None}


def test_enums_uuids_and_large_integers_become_their_text():
    member = enum.Enum("Segment", {"GUEST": "guest"}, type=str).GUEST
    identifier = uuid.UUID(int=5)
    assert to_id_array([member, identifier, 2**70], "users").to_pylist() == ["guest", str(identifier), str(2**70)]


@pytest.mark.parametrize("invalid_id", INVALID_IDS, ids=lambda value: type(value).__name__)
def test_invalid_id_is_rejected_in_every_argument(model, invalid_id):
    message = "missing or empty id|ids are"
    for ids in ([invalid_id], [1, invalid_id], ["1", invalid_id], pd.Series([1, invalid_id], dtype=object)):
        for arguments in ({"users": ids}, {"block": ids}, {"allow": {1: ids}}, {"history": {1: ids}}):
            with pytest.raises(TagcError, match=message):
                model.recommend(**arguments)
        with pytest.raises(TagcError, match=message):
            model.similar(ids)
    with pytest.raises(TagcError, match=message):
        model.explain(invalid_id, 1)


@pytest.mark.parametrize(
    ("users", "message"),
    [
        (torch.tensor([[1, 2], [3, 4]]), r"shape \(2, 2\)"),
        (torch.tensor([True, False]), "holds bool values"),
        (torch.tensor([2.0**24]), "too large for a float"),
        (np.ma.array([1, 2], mask=[False, True]), "missing or empty id"),
        (pd.Series([1, None], dtype="Int64"), "missing or empty id"),
        (polars.Series([1, None]), "missing or empty id"),
        (polars.DataFrame({"user": [True]}), "holds bool values"),
        (pd.DataFrame({"user": [object()]}), "of type object"),
        ({"user": [1]}, "not a mapping"),
    ],
)
def test_invalid_collection_is_rejected(model, users, message):
    with pytest.raises(TagcError, match=message):
        model.recommend(users)


@given(st.lists(st.text("'=+-@\t\na1.", max_size=4), min_size=1))
def test_escaping_is_reversible(texts):
    escaped_texts = escape_formulas(pa.array(texts))
    assert unescape_formulas(escaped_texts).to_pylist() == texts
    assert not any(text.startswith(("=", "+", "@", "\t")) for text in escaped_texts.to_pylist())


def test_output_csv_reads_back_as_the_table_that_was_written(formula_model, tmp_path, caplog):
    path = tmp_path / "output.csv"
    options = {"top": 3, "titles": {item: f"={item}" for item in FORMULA_IDS}}
    table = formula_model.recommend(**options)
    formula_model.write_recommendations(path, **options)
    escaped_count = sum(value not in ("'tis", "-5") for name in ("user", "item") for value in table[name].to_pylist())
    assert f"Escaped {escaped_count} id cells in {path}" in caplog.text
    assert formula_model.recommend(path, top=3, titles=path) == table
    for argument in ("allow", "block", "history"):
        assert formula_model.recommend(**{argument: path}) == formula_model.recommend(**{argument: table})
    assert formula_model.evaluate(path) == formula_model.evaluate(table)
    formula_model.write_similarities(path)
    assert formula_model.similar(path) == formula_model.similar()


def test_other_file_is_unescaped_only_where_the_model_lacks_the_literal_id(formula_model, tmp_path):
    (tmp_path / "users.csv").write_text("user\n'+49\n'=1+1\n'+1\n")
    users = formula_model.recommend(tmp_path / "users.csv", top=1)["user"]
    assert users.to_pylist() == ["'+49", "=1+1", "'+1"]


def test_unknown_users_are_counted_without_a_warning_for_every_single_user(model, caplog):
    loaded_model = tagc_dist.load(model.run_directory)
    loaded_model.recommend([1, "new"], history={"new": [1]})
    for user in range(100, 105):
        loaded_model.recommend([user])
    loaded_model.recommend([1, 100, 101])
    assert [message.partition(" requested")[0] for message in caplog.messages] == ["1 of the 1", "2 of the 3"]
