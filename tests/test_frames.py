"""pandas, Polars and Arrow frames, factors, and columns with roles."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastglm
from fastglm import InputError, LinearRegression, PoissonRegression
from fastglm.design import pandas_frames

rng = np.random.default_rng(0)
COLUMNS = {
    "town": rng.choice(["Zürich", "<b>Aarau</b>", "Bern"], 90).tolist(),
    "age": rng.integers(18, 80, 90).tolist(),
    "owner": (rng.random(90) < 0.5).tolist(),
    "size": rng.random(90).tolist(),
}
Y = rng.poisson(3, 90)
FRAME = pd.DataFrame(COLUMNS)
DUMMIES = np.column_stack(
    [FRAME.town == "Bern", FRAME.town == "Zürich", FRAME.age, FRAME.owner, FRAME["size"]]
)
NAMES = ["town[Bern]", "town[Zürich]", "age", "owner[True]", "size"]
LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}


def arrow_in_chunks(columns):
    halves = [
        pa.table({k: v[part] for k, v in columns.items()}) for part in (slice(2), slice(2, None))
    ]
    coded = [half.set_column(0, "town", half["town"].dictionary_encode()) for half in halves]
    return pa.concat_tables(coded)


FORMS = {
    **LIBRARIES,
    "pandas objects": lambda c: pd.DataFrame(c).astype(object),
    "pandas category": lambda c: pd.DataFrame(c).astype({"town": "category"}),
    "pandas nullable": lambda c: pd.DataFrame(c).convert_dtypes(),
    "pandas arrow": lambda c: pd.DataFrame(c).convert_dtypes(dtype_backend="pyarrow"),
    "pandas arrow dictionary": lambda c: arrow_in_chunks(c).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas sparse": lambda c: pd.DataFrame(c).astype({"size": "Sparse[float]"}),
    "pandas decimal": lambda c: pd.DataFrame({**c, "age": map(decimal.Decimal, c["age"])}),
    "polars categorical": lambda c: pl.DataFrame(c).cast({"town": pl.Categorical}),
    "polars enum": lambda c: pl.DataFrame(c).cast(
        {"town": pl.Enum(["-", *sorted(set(c["town"]))])}
    ),
    "polars decimal": lambda c: pl.DataFrame(c).cast({"age": pl.Decimal(10, 2)}),
    "arrow chunks": arrow_in_chunks,
    "arrow views": lambda c: pl.DataFrame(c).to_arrow(compat_level=pl.CompatLevel.newest()),
    "arrow batch": pa.record_batch,
}


@pytest.mark.parametrize("form", FORMS)
def test_factors_equal_dummies(form):
    frame, expected = FORMS[form](COLUMNS), PoissonRegression().fit(DUMMIES, Y)
    model = PoissonRegression().fit(frame, Y)
    assert model.coef_names_ == NAMES
    assert model.feature_names_in_.tolist() == list(COLUMNS)
    assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    assert_allclose(model.predict(frame), expected.predict(DUMMIES))
    assert_allclose(PoissonRegression().fit(FRAME, Y).predict(frame), expected.predict(DUMMIES))


def test_a_penalty_keeps_every_level():
    model = PoissonRegression(alpha=0.1).fit(FRAME, Y)
    dummies = pd.get_dummies(FRAME, columns=["town", "owner"], dtype=float)
    expected = PoissonRegression(alpha=0.1).fit(dummies, Y)
    assert len(model.coef_names_) == len(model.coef_) == 7
    assert_allclose(model.predict(FRAME), expected.predict(dummies))


def test_without_an_intercept_the_first_factor_keeps_every_level():
    model = PoissonRegression(fit_intercept=False).fit(FRAME, Y)
    assert (model.coef_names_, model.intercept_) == (["town[<b>Aarau</b>]", *NAMES], 0)
    assert_allclose(model.predict(FRAME), PoissonRegression().fit(FRAME, Y).predict(FRAME))


def test_declared_order_sets_the_base_and_unused_levels_vanish():
    town = pd.Categorical(FRAME.town, ["Chur", "Zürich", "Bern", "<b>Aarau</b>"])
    model = PoissonRegression().fit(pd.DataFrame({"town": town}), Y)
    assert model.coef_names_ == ["town[Bern]", "town[<b>Aarau</b>]"]
    weighted = PoissonRegression().fit(pd.DataFrame({"town": town}), Y, FRAME.town != "Zürich")
    assert weighted.coef_names_ == ["town[<b>Aarau</b>]"]


def test_columns_match_by_name_and_rows_keep_their_order():
    model = PoissonRegression().fit(FRAME, Y)
    shuffled = FRAME[FRAME.columns[::-1]].assign(extra=datetime.date(2020, 1, 1))[::-1]
    assert_array_equal(model.predict(shuffled), model.predict(FRAME)[::-1])
    assert_allclose(model.predict(FRAME[5:6]), model.predict(FRAME)[5:6])
    assert model.predict(FRAME[:0]).shape == (0,)
    with pytest.raises(InputError, match="lacks the column 'age'"):
        model.predict(FRAME.drop(columns="age"))


@pytest.mark.parametrize("library", LIBRARIES.values())
def test_levels_match_by_value(library):
    model = LinearRegression(categorical=["k"]).fit(library({"k": [1, 1, 5, 10**12]}), [1, 3, 7, 9])
    assert_allclose(model.predict(library({"k": [5.0, 1.0]})), [7, 2])
    assert_allclose(model.predict(pd.DataFrame({"k": pd.Categorical([10**12, 5])})), [9, 7])


def test_factors_in_arrays_and_lists():
    rows = [["a", 1.0], ["b", 2.0], ["a", 3.0], ["b", 5.0]]
    model = LinearRegression(categorical=[0]).fit(rows, [1, 12, 3, 15])
    assert model.coef_names_ == ["x0[b]", "x1"]
    assert_allclose(model.predict(np.array([["b", 0]], dtype=object)), 10)


def test_unseen_levels():
    frame, y = pd.DataFrame({"g": ["a", "a", "a", "b"]}), [1, 1, 1, 5]
    new = pd.DataFrame({"g": ["b", "c"]})
    with pytest.raises(InputError, match=r"'g'.*level 'c' in row 1.*unseen='average'"):
        LinearRegression().fit(frame, y).predict(new)
    assert_allclose(LinearRegression(unseen="average").fit(frame, y).predict(new), [5, 2])
    assert LinearRegression().fit(frame, y).score(new, [5, np.nan], [1, 0]) == 1


@pytest.mark.parametrize("library", LIBRARIES.values())
@pytest.mark.parametrize("name", COLUMNS)
def test_missing_values_are_named(library, name):
    spoilt = library({**COLUMNS, name: [*COLUMNS[name][:7], None, *COLUMNS[name][8:]]})
    with pytest.raises(InputError, match=rf"'{name}'.* row 7\b"):
        PoissonRegression().fit(spoilt, Y)
    with pytest.raises(InputError, match=rf"'{name}'.* row 7\b"):
        PoissonRegression(unseen="average").fit(FRAME, Y).predict(spoilt)


@pytest.mark.parametrize("library", LIBRARIES.values())
def test_dates_and_ids_are_refused_unless_listed(library):
    days = library({"day": [datetime.date(2020, 1, 1 + i % 2) for i in range(120)]})
    ids, y = library({"id": [f"k{i}" for i in range(120)]}), np.arange(120.0)
    with pytest.raises(InputError, match=r"'day'.*dates.*categorical=\['day'\]"):
        LinearRegression().fit(days, y)
    with pytest.raises(InputError, match=r"'id'.*looks like an id.*categorical=\['id'\]"):
        LinearRegression().fit(ids, y)
    assert_allclose(LinearRegression(categorical=["day"]).fit(days, y).predict(days)[:2], [59, 60])
    assert len(LinearRegression(categorical=["id"], alpha=1).fit(ids, y).coef_) == 120


@pytest.mark.parametrize("library", LIBRARIES.values())
def test_roles_are_fixed_at_fit(library):
    model = PoissonRegression().fit(FRAME, Y)
    with pytest.raises(InputError, match=r"'age'.*must hold numbers"):
        model.predict(library({**COLUMNS, "age": list(map(str, COLUMNS["age"]))}))


def test_awkward_frames_are_named():
    with pytest.raises(InputError, match="more than one column named 'age'"):
        PoissonRegression().fit(FRAME[["age", "age"]], Y)
    with pytest.raises(InputError, match="Collect it"):
        PoissonRegression().fit(pl.LazyFrame(COLUMNS), Y)
    with pytest.raises(InputError, match=r"'v'.*Give each value a column"):
        PoissonRegression().fit(pl.DataFrame({"v": [[1], [2]]}), [1, 2])


def test_columns_with_roles():
    years, weights, shift = rng.uniform(0.1, 2, (3, 90))
    frame = FRAME.assign(years=years, w=weights, shift=shift)
    offset = np.log(years) + shift
    expected = PoissonRegression().fit(FRAME, Y, weights, offset)
    model = PoissonRegression(exposure="years", weights="w", offset="shift").fit(frame, Y)
    assert model.coef_names_ == NAMES
    assert_allclose(model.predict(frame.drop(columns="w")), expected.predict(FRAME, offset))
    assert_allclose(model.predict(FRAME, offset=0), expected.predict(FRAME, offset=0))
    assert_allclose(model.score(frame, Y), expected.score(FRAME, Y, weights, offset))
    assert not model.predict(frame.assign(years=0)).any()
    with pytest.raises(InputError, match="lacks the column 'years'"):
        model.predict(frame.drop(columns="years"))
    with pytest.raises(fastglm.ParameterError, match="Use one"):
        model.fit(frame, Y, offset=offset)

    for form in (np.asarray, sp.csr_array):
        X = form(np.column_stack([weights, DUMMIES, offset]))
        by_number = PoissonRegression(weights=0, offset=-1).fit(X, Y)
        assert_allclose(by_number.predict(X), expected.predict(FRAME, offset))


def test_a_frame_that_wraps_an_array():
    X, y = rng.random((50, 9)), rng.random(50)
    frame = pd.DataFrame(X, copy=False)
    model = LinearRegression().fit(frame, y)
    assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_)
    assert_allclose(model.predict(frame[frame.columns[::-1]]), model.predict(X))


@pytest.mark.parametrize(
    "y", [pd.Series, pl.Series, pa.array, lambda v: pd.Series(v, dtype="category")]
)
def test_labels_from_any_library(y):
    model = fastglm.LogisticRegression().fit(FRAME, y(np.where(Y > 2, "high", "low").tolist()))
    assert model.classes_.tolist() == ["high", "low"]
    assert_allclose(model.predict_proba(FRAME)[:, 0].sum(), np.sum(Y > 2))


def test_a_frame_reads_the_same_however_pandas_stores_it(monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 10)), rng.normal(size=30)
    whole = pd.DataFrame(X)
    pieces = pd.concat([whole[[j]].copy() for j in whole], axis=1)
    shuffled = whole[[3, 1, 2, 0, *range(4, 10)]].copy()[list(whole)]
    mixed = whole.astype({4: "Float64"})
    expected = LinearRegression().fit(X, y).coef_
    for frame in (whole, pieces, shuffled, mixed):
        assert_allclose(LinearRegression().fit(frame, y).coef_, expected)
    storage = pandas_frames._storage
    monkeypatch.setattr(pandas_frames, "_storage", lambda frame: storage(np.empty(frame.shape)))
    assert_allclose(LinearRegression().fit(whole, y).coef_, expected)


def test_names_and_levels_of_the_same_length_as_earlier_ones_are_told_apart():
    def frame(names, levels):
        columns = [FRAME.age, FRAME["size"], pd.Categorical.from_codes(FRAME.owner * 1, levels)]
        return pd.DataFrame(dict(zip(names, columns, strict=True)))

    model = PoissonRegression().fit(frame("abc", ["n", "y"]), Y)
    expected = model.predict(frame("abc", ["n", "y"]))
    assert_allclose(model.predict(frame("abc", ["n", "y"])[list("bac")]), expected)
    assert (model.predict(frame("abc", ["y", "n"])) != expected).all()
    for _ in range(2):
        with pytest.raises(InputError, match="more than one column named"):
            model.predict(frame("abc", ["n", "y"])[list("aac")])


@pytest.mark.parametrize("dtype", [object, "string[python]"])
def test_file_names_that_are_not_unicode_are_levels_of_their_own(dtype):
    names = pd.Series(["a\udc80", "b\udc81", "c\udc82"] * 4, dtype=dtype).to_frame("name")
    y = np.arange(12.0) % 3
    assert_allclose(LinearRegression().fit(names, y).predict(names), y, atol=1e-12)


def test_levels_in_the_hour_that_daylight_saving_repeats(tmp_path):
    utc = pd.date_range("2021-10-30 23:00", periods=4, freq="h", tz="UTC").repeat(3)
    local, y = pd.DataFrame({"at": utc.tz_convert("Europe/Berlin")}), np.arange(12.0) // 3
    model = LinearRegression(categorical=["at"]).fit(local, y)
    model.save(tmp_path / "model")
    assert_allclose(fastglm.load(tmp_path / "model").predict(local), y, atol=1e-12)
    assert_allclose(model.predict(pd.DataFrame({"at": utc})), y, atol=1e-12)
