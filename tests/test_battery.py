"""What every estimator must do alike. `tests/estimators.py` lists them."""

import copy
import inspect
import io
import os
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import ThreadpoolController

import fastglm
from fastglm import InputError
from fastglm.backends import threads
from fastglm.core.estimator import Estimator
from tests.estimators import ESTIMATORS, answer, score
from tests.states import state_of
from tests.support import seeds

few = settings(max_examples=4)


def each(subject=None, when=lambda entry: True):
    names = [name for name, e in ESTIMATORS.items() if subject not in (e.but or ()) and when(e)]
    return pytest.mark.parametrize("entry", [ESTIMATORS[name] for name in names], ids=names)


def assert_near(entry, found, expected, what=""):
    assert_allclose(found, expected, entry.tolerance, entry.tolerance, err_msg=what)


@pytest.fixture
def all_work_is_shared(monkeypatch):
    monkeypatch.setattr(threads, "MIN_SHARE_COST", 20.0)
    with fastglm.config(threads=3):
        yield


def test_the_table_has_every_estimator():
    public = [getattr(fastglm, name) for name in fastglm.__all__]
    models = {kind for kind in public if isinstance(kind, type) and issubclass(kind, Estimator)}
    assert {type(entry.make(np.eye(3))) for entry in ESTIMATORS.values()} == models


@each("units")
@few
@given(seed=seeds)
def test_units_of_columns(entry, seed):
    (X, y), rng = entry.data(seed=seed), np.random.default_rng(seed)
    X += rng.random(X.shape)  # off the edges of bins
    scales = 10.0 ** rng.integers(-8, 9, 3)
    moved = (X + rng.normal(0, 1e4, 3)) * scales
    model = entry.fitted(moved, y)
    is_density = isinstance(model, fastglm.KernelDensity | fastglm.Histogram)
    found = answer(model, moved) + is_density * np.log(scales).sum()
    assert_near(entry, found, answer(entry.fitted(X, y), X))


@each("units of y", when=lambda entry: entry.target in ("real", "positive", "count"))
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_of_y(entry, unit):
    (X, y), shift = entry.data(), 1e4 * (entry.target == "real")
    found = answer(entry.fitted(X, (y + shift) * unit), X) / unit - shift
    assert_near(entry, found, answer(entry.fitted(X, y), X))


@each("copies")
@few
@given(seed=seeds)
def test_weights_are_copies(entry, seed):
    X, y = entry.data(seed=seed)
    weights = np.random.default_rng(seed).integers(1, 4, len(X))
    copies = X.repeat(weights, axis=0), y.repeat(weights)
    weighted, repeated = entry.fitted(X, y, weights), entry.fitted(*copies, start=X[:3])
    assert_near(entry, answer(weighted, X), answer(repeated, X))
    if hasattr(weighted, "score"):
        assert_allclose(score(weighted, X, y, weights), score(weighted, *copies))


@each()
def test_a_row_of_weight_zero_is_absent_whatever_it_holds(entry):
    X, y = entry.data()
    more = np.insert(X, [5, 50], [[1e6, -1e6, 0], [np.nan] * 3], axis=0), np.insert(y, [5, 50], 7)
    weights = np.insert(np.ones(len(X)), [5, 50], 0)
    model, expected = entry.fitted(*more, weights), entry.fitted(X, y)
    assert_near(entry, answer(model, X), answer(expected, X))
    if hasattr(model, "score"):
        assert_allclose(score(model, *more, weights), score(model, X, y))


@each("order")
@few
@given(seed=seeds)
def test_row_order(entry, seed):
    X, y = entry.data(seed=seed)
    order = np.random.default_rng(seed).permutation(len(X))
    shuffled = entry.fitted(X[order], y[order], start=X[:3])
    assert_near(entry, answer(shuffled, X[order]), answer(entry.fitted(X, y), X)[order])


def unaligned(X):
    packed = np.zeros(X.shape, dtype=[("pad", "u1"), ("value", "f8")])
    packed["value"] = X
    return packed["value"]


def wide_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


def scrambled(X):
    """Each value as two halves, and each row's indices in descending order."""
    csr = sp.csr_array(X[:, ::-1].repeat(2, axis=1) / 2)
    return sp.csr_array((csr.data, X.shape[1] - 1 - csr.indices // 2, csr.indptr), shape=X.shape)


DTYPES = ["f2", "f4", "g", ">f8", ">i2", "i1", "u8", "O"]
DENSE = {
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in DTYPES},
    "fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "unaligned": unaligned,
    "lists": np.ndarray.tolist,
    "masked": np.ma.masked_invalid,
    "pandas": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "float32"}),
    "polars": pl.DataFrame,
    "arrow": lambda X: pa.table(list(X.T), list("abcdefghi")),
}
SPARSE = {
    "csr matrix": sp.csr_matrix,
    "csr int64": lambda X: wide_indices(sp.csr_array(X)),
    "csr float32": lambda X: sp.csr_array(X.astype("f4")),
    "csc int64": lambda X: wide_indices(sp.csc_array(X.astype(int))),
    "csr scrambled": scrambled,
    **{
        form: lambda X, f=form: sp.coo_array(X).asformat(f) for form in ("coo", "lil", "dok", "bsr")
    },
}


def snapshot(X):
    return pickle.dumps(X.to_dict() if isinstance(X, pd.DataFrame) else X)


def check_forms(entry, forms, plain):
    X, y = entry.data(width=9)  # more than the widest vector
    model, dense = entry.fitted(plain(X), y), entry.fitted(X, y)
    expected = answer(model, plain(X))
    for name, convert in forms.items():
        stored = convert(X)
        before, other = snapshot(stored), entry.fitted(stored, y.tolist(), start=X[:3])
        for found in (answer(other, stored), answer(other, X), answer(model, stored)):
            assert_near(entry, found, expected, name)
        assert_near(entry, answer(dense, stored), answer(dense, X), name)
        assert snapshot(stored) == before, name


@each()
def test_layouts_dtypes_and_frames(entry):
    check_forms(entry, DENSE, np.asarray)


@each("columns")
def test_sparse_formats(entry):
    check_forms(entry, SPARSE, sp.csr_array if "sparse" in (entry.but or ()) else np.asarray)


@each()
def test_input_is_only_read_and_is_not_kept(entry, tmp_path):
    arrays = (*entry.data(), 1.0 + np.arange(90) % 2)
    for number, array in enumerate(arrays):
        np.save(tmp_path / f"{number}.npy", array)
    mapped = [np.load(tmp_path / f"{number}.npy", mmap_mode="r") for number in range(3)]
    expected = answer(entry.fitted(*mapped), mapped[0])
    model = entry.fitted(*arrays, start=arrays[0][:3].copy())
    assert_array_equal(answer(model, arrays[0]), expected)
    before = state_of(model)
    for array, original in zip(arrays, mapped, strict=True):
        assert_array_equal(array, original)
        array[:] = 0
    assert state_of(model) == before


@each()
def test_copies_pickles_and_files_answer_to_the_bit(entry):
    X, y = entry.data()
    frame = pd.DataFrame(X, columns=list("abc"))
    model = entry.fitted(frame, y)
    model.save(file := io.BytesIO())
    expected, loaded = answer(model, frame), fastglm.load(file, **entry.own or {})
    refitted = entry.fit(type(loaded)(**loaded.get_params()), frame, y)
    for same in (loaded, refitted, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert state_of(same) == state_of(model)
        assert_array_equal(answer(same, frame), expected)


@each("columns")
def test_columns_match_by_name_and_any_number_of_rows_is_answered(entry):
    X, y = entry.data()
    frame = pd.DataFrame(X, columns=list("abc"))
    model = entry.fitted(frame, y)
    expected = answer(model, frame)
    assert_array_equal(answer(model, frame.assign(extra="x").iloc[:, ::-1]), expected)
    for count in (0, 1, 33):
        assert_allclose(answer(model, X[:count]), expected[:count], 1e-9, 1e-9, strict=True)


def fit_and_answer(entry):
    X, y = entry.data(300)
    return answer(entry.fitted(X, y), X)


@each()
def test_thread_counts_agree_and_repeat_to_the_bit(entry, all_work_is_shared):
    shared = fit_and_answer(entry)
    assert_array_equal(fit_and_answer(entry), shared)
    with fastglm.config(threads=1):
        assert_near(entry, fit_and_answer(entry), shared)


def blas_threads(libraries):
    return [library["num_threads"] for library in libraries.info()]


def test_fits_and_predictions_from_many_threads_at_once(all_work_is_shared):
    entries = list(ESTIMATORS.values())
    pairs = [(entry.fitted(*entry.data(300)), entry.data(300)[0]) for entry in entries]
    libraries = ThreadpoolController().select(user_api="blas")
    before = blas_threads(libraries)
    with ThreadPoolExecutor(4) as pool:
        predicted = list(pool.map(lambda pair: answer(*pair), [p for p in pairs for _ in range(4)]))
        fits = list(pool.map(fit_and_answer, entries))
    for at, entry in enumerate(entries):
        for found in (fits[at], *predicted[4 * at : 4 * at + 4]):
            assert_near(entry, found, answer(*pairs[at]))
    assert blas_threads(libraries) == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_fits_and_predicts(all_work_is_shared):
    expected = [fit_and_answer(entry) for entry in ESTIMATORS.values()]
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(200)
            found = map(fit_and_answer, ESTIMATORS.values())
            status = 7 if all(map(np.array_equal, found, expected)) else 2
        finally:
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def interrupted(work, at):
    """Run `work` with Ctrl-C at this call of one of our functions, and count those calls."""
    count = 0

    def watch(frame, event, _):
        nonlocal count
        module = frame.f_globals.get("__name__", "")
        # No Python code can undo a setting if it is stopped at the very moment of doing so.
        is_ours = module.startswith("fastglm.") and module != "fastglm.backends.blas"
        if event == "call" and is_ours and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            count += 1
            if count == at:
                raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        work()
        assert at is None or count < at, "Ctrl-C was swallowed"
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return count


@each()
def test_ctrl_c_anywhere_leaves_the_model_as_it_was(entry, all_work_is_shared):
    X, y = entry.data(40, seed=1)
    model, libraries = entry.fitted(*entry.data()), ThreadpoolController().select(user_api="blas")
    options = {"warm_start": True, "random_state": 0}
    model.set_params(**{name: options[name] for name in options.keys() & model.get_params()})
    before = state_of(model), blas_threads(libraries)
    streams = hasattr(model, "partial_fit") and "streams" not in (entry.but or ())
    for method in ["fit", "partial_fit"][: 1 + streams]:
        learn = partial(entry.fit, X=X, y=y, method=method)
        expected = answer(learn(copy.deepcopy(model)), X)
        n_calls, stopped = interrupted(partial(learn, copy.deepcopy(model)), None), []
        for at in np.unique(np.linspace(1, n_calls, 12).astype(int)):
            trial = copy.deepcopy(model)
            if interrupted(partial(learn, trial), at) == at:  # the count may vary with the clock
                assert (state_of(trial), blas_threads(libraries)) == before, (method, at)
                stopped.append(trial)
        assert_array_equal(answer(learn(stopped[6]), X), expected)


def spoilt(values, at, value):
    values = np.array(values, object if isinstance(value, str) else float)
    values[at] = value
    return values


@each()
def test_bad_input_is_named_and_leaves_the_model_as_it_was(entry):
    X, y = entry.data()
    with pytest.raises(fastglm.NotFittedError):
        answer(entry.make(X[:3]), X)
    model, ones, exempt = entry.fitted(X, y), np.ones(len(X)), entry.but or {}
    before, row = state_of(model), "(row|example|sequence) 41"
    tables = [(spoilt(X, (41, 2), -np.inf), f"(?i)inf.*{row}")]
    if "NaN" not in exempt:
        tables += [(spoilt(X, (41, 2), np.nan), f"(?i)nan.*{row}")]
    if "columns" not in exempt:
        tables += [(spoilt(X, (41, 2), "red"), "red|text"), (X + 1j, "(?i)complex")]
        tables += [(X[:, :, None], "shape"), (X[:, :0], "0 feature|columns")]
        with pytest.raises(InputError, match=r"2 (features|columns)"):
            answer(model, X[:, :2])
    for bad, message in tables:
        with pytest.raises(InputError, match=message):
            answer(model, bad)
    fits = [((bad, y), message) for bad, message in tables] + [
        ((X[:0], y[:0]), "0 sample|no tokens|at least one"),
        ((X, y, spoilt(ones, 41, -1)), "row 41.*negative"),
        ((X, y, spoilt(ones, 41, np.nan)), "sample_weight contains NaN"),
        ((X, y, ones[1:]), "sample_weight has 89"),
        ((X, y, 0 * ones), "Every weight"),
    ]
    if entry.target:
        fits += [((X, y[1:]), "y has 89"), ((X, spoilt(y, 41, np.nan)), "(?i)nan.* 41|41 is NaN")]
    for arguments, message in fits:
        with pytest.raises(InputError, match=message):
            entry.fit(model, *arguments)
    assert state_of(model) == before


@each()
def test_a_bad_parameter_is_named(entry):
    X, y = entry.data()
    model = entry.make(X[:3])
    for name, value in model.get_params().items():
        if type(value) in (int, float) and name not in ("verbose", "cv", "alphas", "random_state"):
            with pytest.raises(fastglm.ParameterError, match=name):
                entry.fit(copy.copy(model).set_params(**{name: np.nan}), X, y)
