"""Data in memory, cut into Dask partitions at given rows."""

import io
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastglm
from fastglm.backends import scheduler


def awkward_cuts(n_rows):
    """Empty partitions at both ends and within, one of a single row, and more than one merge."""
    return [
        0,
        0,
        1,
        *np.linspace(n_rows // 3, n_rows - 5, 8).astype(int).repeat([2] + [1] * 7),
        n_rows,
        n_rows,
    ]


def cut(values, cuts=None):
    if values is None:
        return None
    spans = list(pairwise(cuts or awkward_cuts(values.shape[0])))
    if isinstance(values, pd.DataFrame | pd.Series):
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_map(lambda at: values.iloc[slice(*at)], spans, meta=values.iloc[:0])
    if sparse.issparse(values):
        pieces = [values[start:stop] for start, stop in spans]
        blocks = [da.from_delayed(dask.delayed(p), p.shape, meta=values[:0]) for p in pieces]
        return da.concatenate([block for block in blocks if block.shape[0]])
    return da.from_array(values, (tuple(b - a for a, b in spans), *values.shape[1:]), name=False)


def reloaded(model):
    """A fit on partitions must leave what a model file can hold."""
    model.save(file := io.BytesIO())
    own = {"functions": {"np.sinc": np.sinc}} if "sinc" in repr(model) else {}
    own |= {name: value for name, value in model.get_params().items() if "<function" in repr(value)}
    return fastglm.load(file, **own)


@pytest.fixture(params=["kept", "streamed"])
def residence(request, monkeypatch):
    """Whether the partitions fit in memory."""
    if request.param == "streamed":
        monkeypatch.setattr(scheduler, "KEPT_SHARE", 1e-30)
