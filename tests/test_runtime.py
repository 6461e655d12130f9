"""Threads, signals, progress bars, imports and the vector builds."""

import io
import os
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import fastglm
from fastglm.backends import blas, threads
from fastglm.core import progress, simd
from fastglm.core._cpu import supported_levels
from fastglm.core.settings import thread_count
from tests.support import problem, run_python

KERNEL_TESTS = [
    "tests/test_kernels.py",
    "tests/test_lattice.py",
    "tests/test_generative_kernels.py",
]
PREAMBLE = """
import os, sys, fastglm, numpy as np
rng = np.random.default_rng(0)
X, y = rng.random((50_000, 20)), rng.integers(2, size=50_000)
fit = lambda: fastglm.LogisticRegression().fit(X, y)
"""


def output_of(script, **variables):
    done = run_python("-c", PREAMBLE + textwrap.dedent(script), env=os.environ | variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.mark.parametrize("level", [level for level in supported_levels() if level != simd.LEVEL])
def test_kernels_in_the_other_vector_builds(level):
    path = output_of(
        "print(sys.modules['fastglm.linear._passes'].__file__ if fit() else '')", FASTGLM_SIMD=level
    )
    assert Path(path).parent.name == ("linear" if level == "baseline" else f"_{level}")
    environment = os.environ | {"FASTGLM_SIMD": level}
    done = run_python("-m", "pytest", "-q", *KERNEL_TESTS, env=environment)
    assert done.returncode == 0, done.stdout


def test_an_unknown_vector_build_is_refused():
    done = run_python("-c", "import fastglm; fastglm.GLM", env=os.environ | {"FASTGLM_SIMD": "v9"})
    assert "FASTGLM_SIMD is 'v9'" in done.stderr


def test_a_plain_job_imports_nothing_heavy():
    tag = "fastglm.CRF().fit([['a', 'b']], [['A', 'B']]).predict([['b']])"
    loaded = output_of(f"fit().predict(X); {tag}; print(*sys.modules)").split()
    assert not {"numba", "sklearn", "scipy", "pandas", "narwhals", "tqdm"} & set(loaded)


def test_thread_counts_agree_and_repeat_to_the_bit():
    X, y = problem("softmax", 60_000, 12)
    fits = []
    for count in (1, 3, 3):
        with fastglm.config(threads=count):
            fits.append(fastglm.SoftmaxRegression().fit(X, y).coef_)
    assert_allclose(fits[0], fits[1], atol=1e-7)
    assert_array_equal(fits[1], fits[2])


def test_thread_settings(monkeypatch):
    monkeypatch.delenv("FASTGLM_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert thread_count() == 5
    monkeypatch.setenv("FASTGLM_NUM_THREADS", "7")
    with fastglm.config(threads=3):
        assert thread_count() == 3
    assert thread_count() == 7
    monkeypatch.setenv("FASTGLM_NUM_THREADS", "many")
    with pytest.raises(fastglm.ParameterError, match="FASTGLM_NUM_THREADS"):
        thread_count()


def test_an_error_in_a_worker_reaches_the_caller():
    with fastglm.config(threads=2), pytest.raises(ZeroDivisionError):
        threads.parallel_map(lambda item: 1 / item, [1, 0], 1e9)


@pytest.mark.parametrize("pause", [0, 0.003])
def test_shares_run_at_once_whether_the_pool_is_awake_or_asleep(pause):
    together = threading.Barrier(3)

    def meet(item):
        together.wait(60)
        time.sleep(pause * item)
        return threading.get_ident()

    with fastglm.config(threads=3):
        for _ in range(30):
            time.sleep(pause)
            assert len(set(threads.parallel_map(meet, range(3), 1e9))) == 3


def test_a_caller_does_the_shares_of_a_pool_that_is_busy():
    together, release = threading.Barrier(3), threading.Event()

    def hold(_item):
        together.wait(60)
        release.wait(60)

    with fastglm.config(threads=2), ThreadPoolExecutor(1) as other:
        holding = other.submit(threads.parallel_map, hold, range(2), 1e9)
        together.wait(60)
        found = threads.parallel_map(lambda _: threading.get_ident(), range(2), 1e9)
        release.set()
        holding.result()
    assert found == [threading.get_ident()] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="a signal does not end a wait on a lock")
def test_ctrl_c_ends_the_wait_for_another_thread():
    script = """
        import signal, threading, time
        from fastglm.backends import threads
        together, release, done = threading.Barrier(2), threading.Event(), []
        def work(item):
            together.wait()
            if item:
                time.sleep(0.05)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                done.append(release.wait(20))
        try:
            threads.parallel_map(work, range(2), 1e9)
        except KeyboardInterrupt:
            print(len(done), release.set(), threads.parallel_map(abs, [-1, -2], 1e9))
    """
    assert output_of(script, FASTGLM_NUM_THREADS="2") == "0 None [1, 2]"


def test_blas_threads_are_restored():
    before = threadpool_info()
    with blas.serial_blas():
        assert min(library["num_threads"] for library in threadpool_info()) == 1
    assert threadpool_info() == before


def test_ctrl_c_stops_a_pass_between_slices_and_leaves_the_model_usable():
    script = """
        import signal
        from fastglm.backends import threads
        from fastglm.linear import data
        model, slices, original = fit(), [], data.share_out
        def interrupting(n_items, cost, new, add, **options):
            def counted(*arguments):
                slices.append(add(*arguments))
                signal.raise_signal(signal.SIGINT)
            return original(n_items, cost, new, counted, **options)
        data.share_out, threads.MAX_SLICE_COST = interrupting, 1e3
        try:
            model.fit(X, 1 - y)
        except KeyboardInterrupt:
            data.share_out = original
            print(len(slices), (model.predict(X) == fit().predict(X)).all())
    """
    assert output_of(script, FASTGLM_NUM_THREADS="1") == "1 True"


@pytest.mark.parametrize(
    ("terminal", "setting", "long", "drawn"),
    [
        (True, "auto", True, True),
        (True, "auto", False, False),
        (False, "auto", True, False),
        (False, True, True, True),
        (True, False, True, False),
    ],
)
def test_progress_bar(terminal, setting, long, drawn, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "QUIET_SECONDS", -1 if long else 1e9)
    with fastglm.config(progress=setting):
        fastglm.PoissonRegression().fit(*problem("poisson"))
    assert ("PoissonRegression" in stream.getvalue()) == drawn == bool(stream.getvalue())
