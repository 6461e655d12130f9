"""Gradient descent, users' families, and the cost of compiling."""

import math
import os
import subprocess
import sys
from functools import lru_cache

import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier

import fastglm
from benchmarks import datasets
from benchmarks.peers import unpack
from benchmarks.test_classifiers import objective
from fastglm.optim import SGD, Adam

# Job: goal, data, and SGDClassifier's best constant rate on a grid of half-decades.
PER_SAMPLE = {
    "five per-sample epochs, 1M x 100": (6, lambda: datasets.correlated(1_000_000, 100)[:2], 3e-5),
    "five per-sample epochs, sparse 1M x 100k": (
        3,
        lambda: datasets.sparse_rows(1_000_000, 100_000, 50),
        1e-2,
    ),
}


@lru_cache(maxsize=1)
def load(job):
    return PER_SAMPLE[job][1]()


@pytest.mark.parametrize("name", ["fastglm", "SGDClassifier", "SGDClassifier, tuned rate"])
@pytest.mark.parametrize("job", PER_SAMPLE)
def test_per_sample(race, job, name):
    (goal, _, rate), (X, y) = PER_SAMPLE[job], load(job)
    common = {"alpha": 1 / len(y), "random_state": 0}
    if name == "fastglm":
        model = fastglm.LogisticRegression(solver=SGD(batch_size=1, epochs=5), **common)
    else:
        tuned = {"learning_rate": "constant", "eta0": rate} if "tuned" in name else {}
        model = SGDClassifier("log_loss", max_iter=5, tol=None, **common, **tuned)

    def judge(fitted):
        return objective(X, y, True, fitted)

    race(job, goal, name, lambda: unpack(model.fit(X, y)), judge, near_enough=math.inf)


BATCH_SIZE, EPOCHS, RATE = 128, 3, 1e-3


def adam_in_fastglm(X, y):
    solver = Adam(RATE, batch_size=BATCH_SIZE, epochs=EPOCHS)
    return unpack(fastglm.SoftmaxRegression(alpha=0, solver=solver, random_state=0).fit(X, y))


def adam_in_torch(X, y):
    """In float32 with the fused optimiser, which is its fastest, on the batches that we draw."""
    torch = pytest.importorskip("torch")
    X, y, rng = torch.from_numpy(X), torch.from_numpy(y.astype(np.int64)), np.random.default_rng(0)
    layer = torch.nn.Linear(784, 10)
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimiser = torch.optim.Adam(layer.parameters(), RATE, fused=True)
    for _ in range(EPOCHS):
        for rows in torch.from_numpy(rng.permutation(len(y))).split(BATCH_SIZE):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(layer(X.index_select(0, rows)), y[rows]).backward()
            optimiser.step()
    return layer.weight.detach().numpy(), layer.bias.detach().numpy()


@pytest.mark.parametrize(
    ("name", "fit"), [("fastglm", adam_in_fastglm), ("PyTorch", adam_in_torch)]
)
def test_adam(race, name, fit):
    X, y = datasets.fashion()
    X = X.astype(np.float32)
    job, precise = "Adam, softmax on Fashion-MNIST", X.astype(np.float64)
    race(job, 3, name, lambda: fit(X, y), lambda b: objective(precise, y, False, b), math.inf)


WRITTEN_POISSON = fastglm.Family(
    lambda y, eta: math.exp(eta) - y * eta,
    lambda y, eta: math.exp(eta) - y,
    lambda y, eta: math.exp(eta),
    link="log",
)


@pytest.mark.parametrize(
    ("name", "family"), [("fastglm", WRITTEN_POISSON), ("built in", "poisson")]
)
@pytest.mark.parametrize("solver", ["auto", "sgd"])
def test_written_family(race, solver, name, family):
    policies, _ = datasets.mtpl()
    frame = policies[[*datasets.MTPL_FACTORS, *datasets.MTPL_NUMBERS, "Exposure"]]
    model = fastglm.GLM(family, solver=solver, exposure="Exposure", random_state=0)

    def judge(fitted):
        means = fitted.predict(frame)
        return np.mean(means - policies.ClaimNb * np.log(means))

    job = f"a written Poisson family on freMTPL2, solver={solver!r}"
    race(job, 0.67, name, lambda: model.fit(frame, policies.ClaimNb), judge)


def test_first_fit_with_an_empty_cache(race, tmp_path_factory):
    script = (
        "import numpy as np, fastglm\n"
        "X = np.random.default_rng(0).standard_normal((10_000, 20))\n"
        "print(fastglm.LinearRegression(solver='sgd').fit(X[:, 1:], X[:, 0]).objective_)"
    )

    def run():
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("numba"))}
        return subprocess.check_output([sys.executable, "-c", script], env=variables)

    race("whole process: first SGD fit, with compilation; goal 3 s", None, "fastglm", run, float)
