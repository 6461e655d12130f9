"""Dask: against dask-glm on one cluster, against the same fit in memory, and under a memory cap."""

import os
import subprocess
import sys
import timeit
from functools import lru_cache
from unittest.mock import patch

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, wait

import fastglm
from fastglm.backends.collections import partition
from fastglm.core.resources import usable_cores

N_COLUMNS = 50
# Dask's own choice for these columns: blocks of about 128 MB.
BLOCK_ROWS = 312_500
CAP = 2**30


def block(number, n_rows=BLOCK_ROWS):
    """Normal columns, neighbours correlated 0.8."""
    lags = np.abs(np.subtract.outer(np.arange(N_COLUMNS), np.arange(N_COLUMNS)))
    rows = np.random.default_rng(number).standard_normal((n_rows, N_COLUMNS))
    return rows @ np.linalg.cholesky(0.8**lags).T


def labels(X):
    slopes = np.random.default_rng(0).normal(0, 2 / np.sqrt(N_COLUMNS), N_COLUMNS)
    noise = np.random.default_rng(X[0].view(np.uint64)).logistic(size=len(X))
    return (X @ slopes - 0.5 + noise > 0).astype(np.float64)


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    # It sets OMP_NUM_THREADS=1 in this process too, which would halve the fit in memory.
    with patch.dict(os.environ):
        cluster = LocalCluster(n_workers=usable_cores(), **options)
    with cluster, Client(cluster) as client:
        yield client
        persisted.cache_clear()


@lru_cache(maxsize=1)
def persisted(n_blocks):
    chunks = ((BLOCK_ROWS,) * n_blocks, (N_COLUMNS,))
    X = da.map_blocks(lambda block_id: block(block_id[0]), chunks=chunks, meta=np.empty((0, 0)))
    X = X.persist()
    y = X.map_blocks(labels, drop_axis=1, meta=np.empty(0)).persist()
    wait([X, y])
    return X, y


def log_loss(X, y, slopes, intercept):
    eta = X @ slopes + intercept
    return float((np.logaddexp(0, eta) - y * eta).mean())


def ours(X, y):
    model = fastglm.LogisticRegression().fit(X, y)
    return model.coef_[0], model.intercept_[0]


PEERS = {
    "newton": {},
    "newton, tol 1e-2": {"tol": 1e-2},
    "newton, tol 0.1": {"tol": 0.1},
    "newton, tol 0.3": {"tol": 0.3},
    "lbfgs": {},
    "admm": {"lamduh": 0.0, "max_iter": 3},
}


@pytest.mark.parametrize("name", ["fastglm", *PEERS])
def test_against_dask_glm(race, client, name):
    """dask-glm is given its column of ones ready made, and does not standardise."""
    algorithms = pytest.importorskip("dask_glm.algorithms")
    X, y = persisted(8)
    if name != "fastglm":
        padded = X.map_blocks(np.insert, 0, 1.0, 1, chunks=(BLOCK_ROWS, N_COLUMNS + 1)).persist()
        wait(padded)

    def peer():
        solve = getattr(algorithms, name.partition(",")[0])
        coef = np.asarray(solve(padded, y, normalize=False, **PEERS[name]))
        return coef[1:], coef[0]

    work = peer if name in PEERS else lambda: ours(X, y)
    title = f"dask-glm {name}" if name in PEERS else name
    race("Dask, logistic 2.5M x 50", 5, title, work, lambda fit: log_loss(X, y, *fit))


@pytest.mark.parametrize("name", ["fastglm", "fastglm in memory"])
def test_against_memory(race, client, name):
    if name == "fastglm":
        X, y = persisted(32)
    else:
        persisted.cache_clear()
        X, y = np.empty((32, BLOCK_ROWS, N_COLUMNS)), np.empty((32, BLOCK_ROWS))
        for number in range(32):
            X[number] = block(number)
            y[number] = labels(X[number])
        X, y = X.reshape(-1, N_COLUMNS), y.ravel()
    job, goal = "Dask, logistic 10M x 50", round(1 / 1.5, 3)
    race(job, goal, name, lambda: ours(X, y), lambda fit: log_loss(X, y, *fit), seconds=4)


def test_scheduling_for_a_large_cluster(record):
    """Empty work on as many threads and partitions as 100 workers with a billion rows have."""
    options = {"threads_per_worker": 100, "host": "127.0.0.1", "dashboard_address": None}
    with patch.dict(os.environ), LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        X, y = wait_for(da.ones((32_000, 1), chunks=10), da.ones(32_000, chunks=10))
        blocks = partition(X, y=y).shelved()
        seconds = min(timeit.repeat(lambda: blocks.reduce(len), number=1, repeat=5))
    record([], f"Dask, an empty pass over 3,200 partitions on 200 threads: {seconds:.2f} s")


def wait_for(*arrays):
    arrays = [array.persist() for array in arrays]
    wait(arrays)
    return arrays


STREAM = """
import resource, sys, time
resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[2]),) * 2)
import dask.dataframe as dd, fastglm
start, frame = time.perf_counter(), dd.read_parquet(sys.argv[1])
model = fastglm.LogisticRegression().fit(frame.drop(columns="y"), frame["y"])
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(model.objective_, time.perf_counter() - start, int(peak) / 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_parquet_larger_than_a_memory_cap(tmp_path, record):
    """Each file is there many times, so the answer is that of one copy of each."""
    n_rows, n_distinct = 100_000, 4
    X = np.concatenate([block(number, n_rows) for number in range(n_distinct)])
    frame = pd.DataFrame(X).rename(columns="x{}".format).assign(y=labels(X))
    for number in range(n_distinct):
        frame[number * n_rows :][:n_rows].to_parquet(tmp_path / f"{number}-0.parquet", index=False)
        for copy in range(1, int(np.ceil(4 * CAP / X.nbytes))):
            os.link(tmp_path / f"{number}-0.parquet", tmp_path / f"{number}-{copy}.parquet")
    size = X.nbytes / n_distinct * len(list(tmp_path.iterdir()))
    # Arrow's own allocator reserves a gigabyte at once, which this kind of cap counts.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    command = [sys.executable, "-c", STREAM, tmp_path, str(CAP)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    objective, seconds, peak = map(float, done.stdout.split())
    expected = fastglm.LogisticRegression().fit(X, frame["y"]).objective_
    assert objective == pytest.approx(expected, rel=1e-9)
    line = f"Parquet, {size / CAP:.1f} GiB under a cap of 1: {seconds:.0f} s, peak {peak:.0f} MiB"
    record([], line)
