"""Fits on a real cluster of worker processes, and streamed by the local scheduler."""

import gc
import logging
import os
import pickle
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import dask
import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, wait
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastglm
from fastglm.backends import scheduler
from fastglm.backends.collections import partition
from fastglm.backends.scheduler import Scheduler
from tests.support import problem, run_python
from tests.test_dask_crf import TIGHT, TOKENS, Y
from tests.test_dask_linear import HUBER

X, LABELS = problem("softmax", 100_000, 10)
X[:, 0] += 3 * LABELS
MODELS = {
    "softmax": lambda: fastglm.SoftmaxRegression(),
    "own family": lambda: fastglm.GLM(HUBER),
    "QDA": lambda: fastglm.QuadraticDiscriminantAnalysis(),
    "k-means": lambda: fastglm.KMeans(3, init=X[:3], tol=0, max_iter=12),
    "mixture": lambda: fastglm.GaussianMixture(2, random_state=0),
}


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    # It sets OMP_NUM_THREADS=1 in this process too, which later tests must not inherit.
    with (
        patch.dict(os.environ),
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def persisted(client):
    """Spread over both workers, from a graph that can make them again."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 GB"}):
        starts = range(0, len(X), 10_000)
        pieces = [dask.delayed(np.copy)(X[at : at + 10_000], pure=False) for at in starts]
        rows = da.concatenate([da.from_delayed(piece, (10_000, 10), float) for piece in pieces])
        data = client.persist([rows, da.from_array(LABELS, 10_000)])
    wait(data)
    return data


def answers(model):
    return getattr(model, "predict_proba", getattr(model, "transform", model.predict))


@pytest.mark.parametrize("name", MODELS)
def test_the_result_in_memory_and_only_sums_travel(client, name, monkeypatch):
    rows, y = persisted(client)
    returned, compute = [], Scheduler.compute

    def counting(*arguments):
        returned.append(compute(*arguments))
        return returned[-1]

    def received(dask_worker):
        return [key for transfer in dask_worker.transfer_incoming_log for key in transfer["keys"]]

    monkeypatch.setattr(Scheduler, "compute", counting)
    model = MODELS[name]().fit(rows, y)
    # A block of y may have to join its block of X.
    assert rows.name not in str(client.run(received))
    # The mixture's start samples some rows.
    assert len(pickle.dumps(returned)) < X.nbytes * (0.5 if name == "mixture" else 0.1)
    expected = answers(MODELS[name]().fit(X, LABELS))(X)
    assert_allclose(answers(model)(rows).compute(), expected, atol=1e-6)


def sent(value):
    """As Dask may deliver it, with its arrays at odd addresses."""
    buffers = []
    stream = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(stream, buffers=[memoryview(b"." + b.raw())[1:] for b in buffers])


def test_models_and_data_that_arrive_unaligned():
    frame = pd.DataFrame({"x": X[:900, 0], "level": pd.Categorical(np.arange(900) // 3)})
    for rows in (X[:900], sparse.csr_array(X[:900]), frame):
        for model in (fastglm.LinearDiscriminantAnalysis(), fastglm.LogisticRegression(alpha=1)):
            expected = model.fit(rows, LABELS[:900]).predict_proba(rows)
            model.fit(*sent((rows, LABELS[:900], np.ones(900))))
            assert_allclose(sent(model).predict_proba(sent(rows)), expected, atol=1e-6)


def test_frames_and_bags(client, tmp_path):
    frame = pd.DataFrame({"x": X[:, 1], "y": np.exp(X[:, 0] / 9), "level": LABELS.astype(str)})
    frame = frame[:5000].sort_values("level", ignore_index=True)
    dd.from_pandas(frame, 12).to_parquet(tmp_path)
    lazy, model = dd.read_parquet(tmp_path), fastglm.GLM("gamma", formula="y ~ level * x")
    expected = model.fit(frame).predict(frame)
    assert_allclose(model.fit(lazy.persist()).predict(lazy).compute(), expected, rtol=1e-6)
    tagger = fastglm.CRF(**TIGHT).fit(db.from_sequence(zip(TOKENS, Y, strict=True), npartitions=3))
    assert_allclose(tagger.objective_, fastglm.CRF(**TIGHT).fit(TOKENS, Y).objective_, rtol=1e-9)
    assert tagger.predict(db.from_sequence(TOKENS, npartitions=2)).compute() == tagger.predict(
        TOKENS
    )


@pytest.mark.parametrize("name", ["softmax", "k-means"])
def test_a_worker_is_killed_in_the_middle_of_a_pass(client, name, monkeypatch):
    rows, y = persisted(client)
    holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
    worker = psutil.Process(client.run(lambda: psutil.Process().pid)[holder])
    passes, submit = [], Scheduler._submit

    def killing(*arguments):
        if len(passes) == 8:
            worker.suspend()  # so that it cannot finish its share first
        passes.append(submit(*arguments))
        if len(passes) == 9:
            time.sleep(0.1)
            worker.kill()
        return passes[-1]

    monkeypatch.setattr(Scheduler, "_submit", killing)
    model = MODELS[name]().fit(rows, y)
    assert len(passes) > 10
    assert holder not in client.nthreads()
    assert_allclose(answers(model)(X), answers(MODELS[name]().fit(X, LABELS))(X), atol=1e-6)


def test_passes_that_overlap_take_turns_at_what_a_partition_keeps():
    """After a death Dask redoes earlier passes too, and k-means changes what it keeps."""
    kept = partition(da.ones((4, 1))).kept().map(lambda _: []).shelved()

    def visit(visitors):
        visitors.append(None)
        time.sleep(0.05)
        count = len(visitors)
        visitors.pop()
        return count

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(kept.reduce, [visit] * 3)) == [1, 1, 1]


def test_an_error_names_its_partition_and_a_fit_leaves_nothing_behind(client, cluster):
    rows, y = persisted(client)
    with pytest.raises(fastglm.InputError, match=r"In partition \d: y contains -1"):
        fastglm.PoissonRegression().fit(rows, y - 1)
    gc.collect()  # the error's frames
    fastglm.LogisticRegression().fit(rows + 1, y)
    for _ in range(100):
        if not (left := [key for key in list(cluster.scheduler.tasks) if "fastglm" in str(key)]):
            break
        time.sleep(0.05)
    assert not left


def test_the_local_scheduler_holds_few_partitions_at_a_time(monkeypatch):
    monkeypatch.setattr(scheduler, "KEPT_SHARE", 1e-30)
    alive, most = weakref.WeakValueDictionary(), []

    def read(block_id):
        rows = alive[len(most)] = X[1000 * block_id[0] :][:1000].copy()
        most.append(len(alive))
        return rows

    rows = da.map_blocks(read, chunks=((1000,) * 40, (10,)), meta=X[:0, :0])
    with fastglm.config(threads=2):
        model = fastglm.SoftmaxRegression().fit(rows, LABELS[:40_000])
    assert len(most) > 80
    assert max(most) <= 4
    assert_array_equal(model.predict(X), model.fit(X[:40_000], LABELS[:40_000]).predict(X))


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux says how much of a limit is used")
def test_a_limit_on_the_process_counts_as_one_on_memory():
    script = (
        "import resource; from fastglm.core.resources import free_memory; "
        "resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)); print(free_memory())"
    )
    assert 2**27 < float(run_python("-c", script).stdout) < 2**30
