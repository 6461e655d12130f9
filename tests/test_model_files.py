"""`save` and `load`: all that a model holds comes back, now and from the files of old versions."""

import copy
import dataclasses
import datetime as dt
import enum
import io
import json
import os
import pickle
import signal
import stat
import uuid
import zipfile
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold

import fastglm
from fastglm import ModelFileError, optim
from fastglm.core.estimator import Estimator
from fastglm.files.archive import VERSION
from fastglm.files.generators import ENGINES
from tests.saved import cases
from tests.saved.cases import CASES, RANKS, WORDS, X, Y, fitted, predictions
from tests.saved.make import FOLDER, answers
from tests.states import state_of
from tests.support import run_python

KEPT = [
    pytest.param(listing.parent, *entry, id=f"{listing.parent.name}-{entry[0]}")
    for listing in sorted(FOLDER.glob("version*/answers.jsonl"))
    for entry in map(json.loads, listing.read_text().splitlines())
]


def saved(model):
    model.save(file := io.BytesIO())
    return file


def reloaded(model, **own):
    return fastglm.load(saved(model), **own)


def test_every_model_has_a_case_and_every_case_a_file():
    public = [getattr(fastglm, name) for name in fastglm.__all__]
    models = {kind for kind in public if isinstance(kind, type) and issubclass(kind, Estimator)}
    assert {type(fitted(name)) for name in CASES} == models
    assert {kept.values[1] for kept in KEPT if kept.id.startswith(f"version{VERSION}-")} == set(
        CASES
    )


@pytest.mark.parametrize("name", CASES)
def test_all_state_and_parameters_come_back(name):
    """If this fails after a model gains an attribute, add that to its table in fastglm/files."""
    model, case = fitted(name), CASES[name]
    loaded = reloaded(model, **case.own)
    assert type(loaded) is type(model)
    assert state_of(vars(loaded)) == state_of(vars(model))
    assert saved(loaded).getvalue() == saved(model).getvalue()
    for method, call in predictions(loaded, case).items():
        assert state_of(call()) == state_of(predictions(model, case)[method]()), method


def test_the_comparison_sees_deep_state_that_is_not_saved():
    model = copy.deepcopy(fitted("LogisticRegression"))
    model._predictor.schema.factors[0].novelty = 1
    assert state_of(vars(reloaded(model))) != state_of(vars(model))


@pytest.mark.parametrize(("folder", "name", "expected"), KEPT)
def test_kept_files_give_their_answers(folder, name, expected):
    found = answers(fastglm.load(folder / f"{name}.fastglm", **CASES[name].own), CASES[name])
    for key, values in expected.items():
        near = [v if type(v) is str else pytest.approx(v, 1e-7, 1e-9, True) for v in values]
        assert found[key] == near, key


STREAMS = [
    *((fitted(name), CASES[name].X, CASES[name].y) for name in CASES if CASES[name].stream),
    (fastglm.GLM("negative_binomial", solver=optim.RMSprop(batch_size=1)), cases.SPARSE, RANKS),
    (fastglm.LinearRegression(solver=optim.Momentum(0.01)), sp.csr_array(X), np.c_[Y, Y**2]),
]


@pytest.mark.parametrize(("model", "X", "y"), STREAMS, ids=lambda value: type(value).__name__)
def test_a_stream_goes_on_to_the_bit(model, X, y):
    model = copy.deepcopy(model).partial_fit(X, y)
    loaded = reloaded(model).partial_fit(X, y)
    assert state_of(vars(loaded)) == state_of(vars(model.partial_fit(X, y)))


@pytest.mark.parametrize(
    "name", ["GLM-text", "GaussianMixture-tied", "CRF", "LogLinear-candidates"]
)
def test_a_loaded_model_pickles_and_starts_warm(name):
    model, case = copy.deepcopy(fitted(name)).set_params(warm_start=True), CASES[name]
    loaded = pickle.loads(pickle.dumps(reloaded(model, **case.own)))
    assert_array_equal(loaded.fit(case.X, case.y).history_, model.fit(case.X, case.y).history_)


def test_parameters_changed_since_the_fit_do_not_change_the_fit():
    model = fastglm.NaiveBayes("bernoulli").fit(X, WORDS).set_params(alpha=50, binarize=0.5)
    assert state_of(vars(reloaded(model))) == state_of(vars(model))


GAPS = pd.DataFrame({"x": np.nan, "g": pd.Series([None] * 36, dtype=object), "y": Y})


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (fastglm.GLM(formula="y ~ 1"), GAPS, None),
        (fastglm.GLM(formula=f"y ~ I({'+'.join('y' * 120)})", alpha=1), GAPS, None),
        (fastglm.GLM(offset=0, weights=0), abs(X[:, :1]), Y),
        (fastglm.GLM(missing="impute"), GAPS, Y),
        (fastglm.GLM(fit_intercept=False), 0 * X, Y),
        (fastglm.GLM(), X, 0 * Y),
        (fastglm.OrdinalRegression(alpha=0), X, X[:, 0] > 0),
        (fastglm.NaiveBayes(priors=[0, 0.5, 0.5]), GAPS, RANKS),
        (fastglm.LinearDiscriminantAnalysis(priors=[0, 1]), 0 * X, Y > 0),
        (fastglm.QuadraticDiscriminantAnalysis(), X[:2], [0, 1]),
        (fastglm.GaussianMixture(3), 0 * X, None),
        (fastglm.KMeans(3), 0 * X, None),
        (fastglm.KernelDensity(bandwidth=1), X[:1], None),
        (fastglm.GaussianProcessRegressor(length_scale="per_column"), X * [0, 1, 1], 0 * Y),
        (fastglm.KernelRegression(alpha=0), 0 * cases.SPARSE, Y),
        (fastglm.SVC(), 0 * X, Y > 0),
        (fastglm.CRF(min_freq=9), [["a"]], [["A"]]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_degenerate_fits_are_saved_too(model, X, y):
    assert state_of(reloaded(model.fit(X, y))) == state_of(model)


class Size(enum.StrEnum):
    SMALL, LARGE = "s", "l"


class Colour(enum.Enum):
    RED, BLUE = 1, 2


SPRING = pd.date_range("2021-03-27", periods=3, tz="Europe/London")
PAIRS = {
    "text": ["", 'é"\\\n\0\U0001f600[{'],
    "bytes": [b"\xff", b"a"],
    "numbers": [-(10**30), 2.0],
    "numpy": [np.int8(3), np.float32(4)],
    "infinite": [-np.inf, 1 + 2j],
    "decimal": [Decimal("0.10"), Fraction(1, 3)],
    "tuple": [("a", 1), ("a", 2, frozenset([3]))],
    "enum": list(Size),
    "uuid": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "date": [dt.date(1, 1, 1), dt.date(2024, 2, 29)],
    "time": [dt.time(1, 2, 3, 4), dt.time(23)],
    "datetime": list(SPRING[1:].to_pydatetime()),
    "timedelta": [dt.timedelta(-1, 2, 3), pd.Timedelta(1, "ns")],
    "datetime64": [np.datetime64("2020-01"), np.timedelta64(3, "D")],
    "timestamp": [SPRING[0].as_unit("ns") + pd.Timedelta(1, "ns"), SPRING[2]],
    "period": list(pd.period_range("2020Q1", periods=2, freq="Q")),
    "interval": list(pd.interval_range(0.5, 2.5, 2, closed="left")),
    "interval of times": list(pd.IntervalIndex.from_breaks(SPRING)),
}


@pytest.mark.filterwarnings("ignore:The 'generic' unit")  # a duration is compared with a number
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_levels_and_column_names_come_back_equal(pair):
    values = np.fromiter(pair, object, 2)
    frame = pd.DataFrame({0: pd.Series(values[np.arange(36) % 2], dtype=object), 1: X[:, 0]})
    frame.columns = pd.Index(values, dtype=object, tupleize_cols=False)
    model = fastglm.GLM(categorical=[0]).fit(frame, Y)
    loaded = reloaded(model)
    assert loaded._predictor.schema.keys == pair
    assert_array_equal(loaded.predict(frame), model.predict(frame))


@pytest.mark.parametrize(
    "dtype", ["?", "u1", ">i8", "f2", "g", "U3", "S2", "T", "O", "M8[D]", "m8[ns]"]
)
def test_labels_keep_their_type(dtype):
    model = fastglm.LogisticRegression().fit(X, (Y > 0).astype(int).astype(dtype))
    found, expected = reloaded(model).predict(X), model.predict(X)
    assert_array_equal(found, expected)
    assert found.dtype.kind in expected.dtype.kind + "O" * (dtype in ("g", "T"))


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.DataFrame, lambda a: pa.table(list(a.T), list("abc")), sp.coo_array],
)
def test_tables_as_parameters(convert):
    model = fastglm.KernelRidge(centers=convert(X[:4])).fit(X, Y)
    loaded = reloaded(model)
    assert_array_equal(loaded.fit(X, Y).predict(X), model.predict(X))


def test_other_containers_as_parameters():
    frame = pd.DataFrame({"a": X[:, 0], "b": RANKS})
    factors = pd.Series({"b": 2.0, "a": 0.0})
    options = {"penalty_factor": factors, "categorical": frame.columns[1:], "alphas": range(1, 3)}
    model = fastglm.GLM(alpha="cv", cv=list(KFold(2).split(X)), **options).fit(frame, Y)
    assert_array_equal(reloaded(model).fit(frame, Y).coef_, model.coef_)


@pytest.mark.parametrize("engine", [*ENGINES, "RandomState"])
def test_a_generator_goes_on(engine):
    rng = getattr(np.random, engine)(1)
    rng = np.random.default_rng(rng) if engine in ENGINES else rng
    loaded = reloaded(fastglm.KMeans(2, random_state=rng).fit(X))
    assert_array_equal(loaded.random_state.random(700), rng.random(700))


def test_every_rule_kernel_and_family_is_saved_as_data():
    public = [getattr(fastglm, name) for name in fastglm.__all__]
    public += [getattr(optim, name) for name in optim.__all__]
    kinds = [
        kind for kind in public if dataclasses.is_dataclass(kind) and kind is not fastglm.Family
    ]
    settings = [kind() for kind in kinds if not issubclass(kind, Estimator)]
    model = copy.copy(fitted("KMeans")).set_params(init=settings)
    assert len(settings) >= 13 and reloaded(model).init == settings


@pytest.mark.parametrize(
    ("name", "own", "message"),
    [
        ("GLM-own", {}, r"load\(path, family=Family\(loss=<function loss>"),
        ("GLM-own", {"family": 3}, "Pass them again"),
        ("KernelRidge-own", {}, r"load\(path, kernel=cauchy\)"),
        ("KernelRidge-own", {"kernel": "rbf"}, "kernel=cauchy"),
        ("LinearRegression-cv", {}, "cv=<.*Halves object>"),
        ("PoissonRegression", {"functions": {"other": abs}}, r"functions=\{'cube': \.\.\.\}"),
        ("CRF-own", {"features": cases.capital}, r"features=\[capital, repeats\]"),
        ("CRF-own", {"features": [cases.repeats, cases.capital]}, "in their order"),
        ("LogLinear-candidates", {}, "features=closeness, candidates=near"),
        ("SVC", {"kernel": cases.cauchy}, "no use for 'kernel'"),
    ],
)
def test_the_error_says_which_functions_to_pass(name, own, message):
    with pytest.raises(ModelFileError, match=message):
        reloaded(fitted(name), **own)


def test_functions_may_be_renamed_and_a_splitter_replaced():
    model, case = fitted("CRF-own"), CASES["CRF-own"]
    loaded = reloaded(model, features=[cases.capital, lambda *given: cases.repeats(*given)])
    assert loaded.predict_marginals(case.X) == model.predict_marginals(case.X)
    assert loaded.features[0] == "lower"
    assert reloaded(fitted("LinearRegression-cv"), cv=3).cv == 3


def test_levels_of_a_users_class_are_passed_again():
    frame = pd.DataFrame({"colour": list(Colour) * 18})
    model = fastglm.GLM().fit(frame, Y)
    with pytest.raises(ModelFileError, match=r"labels=\[<Colour.BLUE: 2>, <Colour.RED: 1>\]"):
        reloaded(model)
    loaded = reloaded(model, labels=[Colour.BLUE, Colour.RED])
    assert_array_equal(loaded.predict(frame), model.predict(frame))


def test_a_refused_save_leaves_the_old_file(tmp_path):
    class Mine(fastglm.GLM):
        pass

    broken, endless = copy.deepcopy(fitted("GLM")), []
    broken.coef_[0] = np.nan
    endless.append(endless)
    (path := tmp_path / "model").write_bytes(b"old")
    for model, message in [
        (fastglm.GLM(), "not fitted"),
        (Mine().fit(X, Y), "class of your own"),
        (broken, "fitted.coefficients: not all of it is finite"),
        (fastglm.GLM(cv=endless).fit(X, Y), "recursion"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
    with pytest.raises(ModelFileError, match="folder"):
        fitted("GLM").save(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent.+model'"):
        fitted("GLM").save(tmp_path / "absent" / "model")


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_follows_a_link_and_keeps_the_mode(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    fitted("GLM").save(link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert path.read_bytes() == saved(fitted("GLM")).getvalue()


@pytest.mark.skipif(os.name != "posix", reason="needs limits on the size of files")
@pytest.mark.parametrize("killed", [True, False])
def test_a_kill_or_a_full_disk_midway_leaves_the_old_file(killed, tmp_path):
    fitted("KMeans").save(path := tmp_path / "model")
    old = path.read_bytes()
    script = f"""
import fastglm, numpy as np, os, resource, signal
model = fastglm.LinearRegression(alpha=1).fit(np.eye(9, 50_000), np.arange(9))
model.save({str(tmp_path / "warm")!r})
if {killed}:
    signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
model.save({str(path)!r})
"""
    done = run_python("-c", script)
    assert done.returncode == -signal.SIGKILL if killed else "File too large" in done.stderr
    assert [draft.stat().st_size for draft in tmp_path.glob(".*.tmp")] == [200_000] * killed
    assert path.read_bytes() == old


def test_loading_and_predicting_import_nothing_heavy():
    script = f"""
import sys, fastglm, numpy as np
load = lambda name, **own: fastglm.load(f"tests/saved/version{VERSION}/{{name}}.fastglm", **own)
X = np.ones((2, 3))
load("GLM").predict(X, offset=0), load("OrdinalRegression-stream").predict_proba(X)
load("GLM-own", family=fastglm.Family(max, max, max)).predict(X)
load("CRF").predict([["Ann", "sings"]])
print(*sys.modules)
"""
    loaded = set(run_python("-c", script).stdout.split())
    assert "fastglm.files.structured" in loaded
    assert not {"numba", "scipy", "pandas", "sklearn", "narwhals", "formulaic"} & loaded


def test_plain_tools_read_the_file():
    file = saved(model := fitted("SoftmaxRegression"))
    document = json.loads(zipfile.ZipFile(file).read("model.json"), parse_constant=pytest.fail)
    assert (document["version"], document["parameters"]["reference"]) == (1, "mid")
    file.seek(0)
    (name,) = document["fitted"]["coefficients"]["array"]
    assert_array_equal(np.load(file)[name][1:].T, model.coef_)
