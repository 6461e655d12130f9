"""The GPU against the CPU. All but the first few tests skip without a device."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import fastglm
from fastglm.backends import cuda
from tests.support import MODELS, means, problem, run_python

needs_gpu = pytest.mark.skipif(
    not cuda.wants_gpu("cuda", None, False), reason="needs CuPy and a GPU"
)
RNG = np.random.default_rng(0)
X = RNG.normal(size=(700, 5))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * RNG.normal(size=700)
WEIGHTS = RNG.integers(3, size=700)
KERNELS = [
    fastglm.RBF(),
    fastglm.Linear(),
    fastglm.Polynomial(),
    fastglm.Laplacian(),
    *(fastglm.Matern(nu=nu) for nu in (0.5, 1.5, 2.5)),
]
WITHOUT_GPU = """
import pickle, sys, numpy as np, pytest, fastglm
for model, X, expected in pickle.load(open(sys.argv[1], "rb")):
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected, atol=1e-9)
    with pytest.raises(fastglm.DeviceError, match="device='cpu'"):
        model.fit(X, expected)
with pytest.raises(fastglm.DeviceError, match="CuPy"):
    fastglm.rbf_kernel(X, device="cuda")
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_model_predicts_but_does_not_fit_without_a_gpu(device, tmp_path):
    models = [
        fastglm.LinearRegression(),
        fastglm.KernelRidge(),
        fastglm.KernelRidge(centers=50),
        fastglm.GaussianProcessRegressor(centers=50),
        fastglm.GaussianProcessRegressor(),
    ]
    for model in models:
        model.set_params(device=device).fit(X, Y)
    cases = [(model, X, model.predict(X)) for model in models]
    for model in models:
        model.device = "cuda"
    (tmp_path / "cases").write_bytes(saved := pickle.dumps(cases))
    assert b"cupy" not in saved
    done = run_python(
        "-c", WITHOUT_GPU, tmp_path / "cases", env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("model", [fastglm.GLM, fastglm.KernelRidge])
def test_an_unknown_device(model):
    with pytest.raises(fastglm.ParameterError, match="device must be"):
        model(device="gpu").fit(X, Y)


@needs_gpu
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-12), ("f4", 2e-5)])
@pytest.mark.parametrize("width", [1, 16, 45])
def test_kernel_matrices(width, dtype, tolerance, kernel):
    left, right = (RNG.normal(size=(n, width)).astype(dtype) for n in (131, 65))
    for arguments in ((left,), (left, right), (left[:1], right)):
        expected = kernel(*arguments)
        for found in (
            kernel(*arguments, device="cuda"),
            kernel(*map(cuda.cupy().asarray, arguments)),
        ):
            assert found.dtype == dtype
            assert_allclose(found.get(), expected, atol=tolerance * abs(expected).max())


@needs_gpu
@pytest.mark.parametrize("kernel", ["rbf", "linear", "matern"])
@pytest.mark.parametrize("centers", ["all", 100])
@pytest.mark.parametrize("y", [Y, np.column_stack([Y, X[:, 3]])], ids=["one", "two"])
def test_kernel_ridge(y, centers, kernel):
    fits = [
        fastglm.KernelRidge(kernel, centers=centers, alpha=0.1, tol=1e-12, device=device).fit(
            X, y, WEIGHTS
        )
        for device in ("cpu", "cuda")
    ]
    assert_allclose(fits[1].predict(X), fits[0].predict(X), atol=1e-6)


@needs_gpu
def test_many_rows_on_centres():
    rows = RNG.normal(size=(150_000, 4))
    for kind in (fastglm.KernelRidge, fastglm.KernelRegression):
        cpu, gpu = (
            kind(centers=500, alpha=1e-3, device=device).fit(rows, np.sin(rows.sum(axis=1)))
            for device in ("cpu", "cuda")
        )
        assert_allclose(gpu.objective_, cpu.objective_, rtol=1e-4)


@needs_gpu
@pytest.mark.parametrize("centers", ["all", 100])
def test_gaussian_process(centers):
    cpu = fastglm.GaussianProcessRegressor(centers=centers).fit(X[:600], Y[:600])
    gpu = fastglm.GaussianProcessRegressor(centers=centers).fit(
        *map(cuda.cupy().asarray, (X[:600], Y[:600]))
    )
    assert_allclose(gpu.objective_, cpu.objective_, rtol=1e-5)
    for option in ("return_std", "return_cov"):
        found = gpu.predict(cuda.cupy().asarray(X[600:]), **{option: True})
        for a, b in zip(found, cpu.predict(X[600:], **{option: True}), strict=True):
            assert_allclose(a, b, atol=1e-5)


@needs_gpu
def test_svm_predictions():
    model = fastglm.SVC().fit(X, np.digitize(Y, [-0.5, 0.5]))
    assert_allclose(
        model.decision_function(cuda.cupy().asarray(X)), model.decision_function(X), atol=1e-4
    )


@needs_gpu
@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "ordinal"])
@pytest.mark.parametrize(
    "options", [{}, {"solver": "lbfgs", "alpha": 0.01}, {"alpha": 0.01, "l1_ratio": 0.5}], ids=str
)
def test_linear_models(kind, options, monkeypatch):
    from fastglm.linear.resident import Resident

    rows, y = problem(kind)
    frame = pd.DataFrame(rows + 1000).assign(level=np.arange(len(y)) % 3 == 0)
    weights, passes, sums = RNG.integers(3, size=len(y)), [], Resident.sums
    cpu = MODELS[kind](**options).fit(frame, y, weights)
    monkeypatch.setattr(Resident, "sums", lambda *given: passes.append(1) or sums(*given))
    gpu = MODELS[kind](**options, device="cuda").fit(frame, y, weights)
    assert passes
    assert_allclose(gpu.objective_, cpu.objective_, rtol=1e-8)
    assert_allclose(means(gpu, frame), means(cpu, frame), rtol=1e-3)


@needs_gpu
def test_offsets_separation_and_cupy_input_with_many_rows():
    rows = RNG.normal(size=(100_000, 30)).astype("f4")
    offset, cupy = RNG.normal(size=100_000), cuda.cupy()
    y = RNG.poisson(np.exp(offset + rows[:, 0] / 3))
    cpu = fastglm.PoissonRegression().fit(rows, y, offset=offset)
    gpu = fastglm.PoissonRegression().fit(
        cupy.asarray(rows), cupy.asarray(y), offset=cupy.asarray(offset)
    )
    assert_allclose(gpu.coef_, cpu.coef_, atol=1e-6)
    assert_array_equal(cpu.predict(cupy.asarray(rows), offset=0), cpu.predict(rows, offset=0))
    with pytest.warns(fastglm.SeparationWarning):
        fastglm.LogisticRegression(device="cuda").fit(X, X[:, 0] + X[:, 1] > 0)
    rows[7, 3] = np.nan
    with pytest.raises(fastglm.InputError, match="NaN in column 3, row 7"):
        fastglm.PoissonRegression(device="cuda").fit(rows, y)


@needs_gpu
def test_work_that_the_gpu_does_not_take():
    sparse = sp.random_array((700, 400), density=0.01, rng=0)
    for model, rows in (
        (fastglm.GLM(device="cuda"), sparse),
        (fastglm.GLM(device="cuda", solver="sgd"), X),
        (fastglm.KernelRidge(device="cuda"), sparse),
    ):
        with pytest.raises(fastglm.ParameterError, match="device='cpu'"):
            model.fit(rows, Y)


@needs_gpu
def test_too_little_device_memory():
    rows, pool = RNG.normal(size=(200_000, 20)), cuda.cupy().get_default_memory_pool()
    with pytest.raises(fastglm.MemoryLimitError, match=r"on the GPU.*centers="):
        fastglm.KernelRidge(device="cuda").fit(rows, rows[:, 0])
    pool.set_limit(pool.used_bytes() + 2**24)
    try:
        with pytest.raises(fastglm.MemoryLimitError, match=r"on the GPU.*device='cpu'"):
            fastglm.GLM(device="cuda").fit(rows, rows[:, 0])
    finally:
        pool.set_limit(0)
