"""Predictions for a Dask collection, as another that computes them a partition at a time."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial, wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numpy as np

from fastglm.backends.parts import is_dask
from fastglm.core.errors import InputError, InputTypeError
from fastglm.core.types import Array

Method = TypeVar("Method", bound=Callable[..., Any])


def lazily(method: Method) -> Method:
    """For a method that gives a row for each row of X, and whose other arguments have one too."""

    @wraps(method)
    def dispatch(self: Any, X: Any, *arguments: Any, **keywords: Any) -> Any:
        if type(X) is np.ndarray or not is_dask(X):
            return method(self, X, *arguments, **keywords)
        given = signature(method).bind(self, X, *arguments, **keywords).arguments
        return lazy_output(self, method.__name__, X, dict(list(given.items())[2:]))

    return cast(Method, dispatch)


def snapshot(model: Any) -> Any:
    """The model as it is now, since it may be fitted again before the result is computed."""
    import dask

    from fastglm.backends.scheduler import new_name

    model = copy(model)
    model.__dict__.pop("labels_", None)  # as long as the training data, and of no use here
    return dask.delayed(deepcopy(model), name=new_name("model"), traverse=False)


@dataclass
class Call:
    method: str
    constants: dict[str, Any]
    names: list[str]

    def __call__(self, X: Any, model: Any, *others: Any) -> Array:
        from fastglm.backends.collections import plain
        from fastglm.backends.threads import serially

        keywords = self.constants | dict(zip(self.names, others, strict=True))
        try:
            with serially():
                return getattr(model, self.method)(plain(X), **keywords)
        except InputError as error:
            if not X.shape[0]:
                raise
            raise type(error)(f"In a partition of X: {error}") from None


def lazy_output(model: Any, method: str, X: Any, others: dict[str, Any], **constants: Any) -> Any:
    """An array for an array. For a frame, a series or a frame with the same index."""
    from fastglm.backends.collections import by_rows, is_array, is_constant, without_rows

    X, by_row = by_rows(X), {name: v for name, v in others.items() if not is_constant(v)}
    constants |= {name: value for name, value in others.items() if name not in by_row}
    call = Call(method, constants, list(by_row))
    # No rows are enough to show the shape of the output, and any fault in the columns.
    example = call(without_rows(X), model, *[0.0] * len(by_row))
    if is_array(X):
        return _lazy_array(call, X, snapshot(model), by_row, example)
    for name, value in by_row.items():
        if not (hasattr(value, "divisions") and value.npartitions == X.npartitions):
            raise InputTypeError(f"{name} must be a number, or a Dask series partitioned as X is.")
    classes = getattr(model, "classes_", ())
    columns = classes if example.shape[1:] == (len(classes),) else None
    return X.map_partitions(
        partial(_indexed, call, columns, example.dtype),
        snapshot(model),
        *by_row.values(),
        meta=_as_pandas(example, X._meta.index, columns),
        enforce_metadata=False,
        align_dataframes=False,
    )


def _as_pandas(values: Array, index: Any, columns: Any) -> Any:
    import pandas

    if values.ndim == 2:
        return pandas.DataFrame(values, index, columns, copy=False)
    return pandas.Series(values, index, object if values.dtype.kind == "O" else None, copy=False)


def _indexed(call: Call, columns: Any, dtype: Any, X: Any, *others: Any) -> Any:
    return _as_pandas(_typed(call, dtype, X, *others), X.index, columns)


def _typed(call: Call, dtype: Any, *arguments: Any) -> Array:
    return call(*arguments).astype(dtype, copy=False)


def _lazy_array(call: Call, X: Any, model: Any, by_row: dict[str, Any], example: Array) -> Any:
    from dask.array import Array as DaskArray
    from dask.highlevelgraph import HighLevelGraph

    from fastglm.backends.collections import cut_like
    from fastglm.backends.scheduler import new_name

    others = [cut_like(X, value, name) for name, value in by_row.items()]
    name, work = new_name("predict"), partial(_typed, call, example.dtype)

    def key(label: str, at: int, ndim: int) -> tuple[Any, ...]:
        return (label, at) + (0,) * (ndim - 1)

    layer = {
        key(name, at, example.ndim): (
            work,
            key(X.name, at, 2),
            model.key,
            *(key(other.name, at, other.ndim) for other in others),
        )
        for at in range(X.numblocks[0])
    }
    graph = HighLevelGraph.from_collections(name, layer, [X, model, *others])
    return DaskArray(graph, name, (X.chunks[0], *zip(example.shape[1:])), meta=example)
