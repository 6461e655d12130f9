"""Dask's arrays and frames, with the arguments that go with them, cut into like partitions."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from operator import add
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof

from fastglm.backends.partitions import Partitions
from fastglm.backends.parts import Block, Merge, each, is_dask
from fastglm.backends.scheduler import Graph, new_name
from fastglm.core.checks import as_array
from fastglm.core.errors import InputError, InputTypeError


class Layout(NamedTuple):
    """How to compute the partitions of one or more arguments."""

    graph: Graph
    keys: list[Hashable]


def is_array(data: Any) -> bool:
    return is_dask(data) and hasattr(data, "numblocks")


def is_frame(data: Any) -> bool:
    """A series counts."""
    return is_dask(data) and hasattr(data, "divisions")


def by_rows(X: Any) -> Any:
    """A frame as it is, or an array whose every block has all the columns."""
    if not (is_array(X) or is_frame(X)):
        raise InputTypeError(f"X must be a Dask array or dataframe, not a {type(X).__name__}.")
    if X.ndim != 2 or (is_array(X) and np.isnan(X.shape[1])):
        raise InputError(
            "X must have rows and a known number of columns. Use X[:, None] or X.to_frame() for "
            "one column, or X.compute_chunk_sizes()."
        )
    return _whole_rows(X) if is_array(X) else X


def _whole_rows(array: Any) -> Any:
    if max(array.numblocks[1:], default=1) == 1:
        return array
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1))


def without_rows(X: Any) -> Any:
    """An X in memory with the same columns."""
    if is_frame(X):
        return X._meta
    if isinstance(X._meta, np.ndarray):
        return np.empty((0, X.shape[1]), X.dtype)
    from scipy.sparse import csr_array

    return csr_array((0, X.shape[1]), dtype=X.dtype)


def plain(block: Any) -> Any:
    """SciPy's form of a block from the `sparse` package; any other as it is."""
    return block.to_scipy_sparse() if hasattr(block, "to_scipy_sparse") else block


def layout_of(collection: Any) -> Layout:
    # Optimised apart, two arrays could each compute what they have in common.
    pieces = collection.to_delayed(optimize_graph=not is_array(collection))
    pieces = pieces.ravel().tolist() if is_array(collection) else pieces
    graph, keys = dict(pieces[0].dask), [piece.key for piece in pieces]
    # A persisted frame is an alias of its futures, whose memory would be counted twice.
    return Layout(graph, [getattr(graph[key], "target", key) for key in keys])


def _packed(*frames: Any) -> tuple[Any, ...]:
    return frames


def _known_lengths(array: Any) -> tuple[int, ...] | None:
    return None if not is_array(array) or np.isnan(array.shape[0]) else array.chunks[0]


def _count_rows(inputs: tuple[Any]) -> int:
    return (inputs[0][0] if type(inputs[0]) is tuple else inputs[0]).shape[0]


def is_constant(value: Any) -> bool:
    return not is_dask(value) and (
        value is None or np.isscalar(value) or getattr(value, "ndim", 1) == 0
    )


def _cut(values: Any, name: str, lengths: tuple[int, ...]) -> Any:
    """An argument that is not partitioned as X is, as an array with the lengths of X's parts."""
    import dask.array

    if is_frame(values):
        values = values.optimize().to_dask_array()
    elif not is_array(values):
        values = dask.array.from_array(as_array(values, name), chunks=-1, name=False)
    if not _known_lengths(values):
        values = values.copy().compute_chunk_sizes()
    _check_length(values, name, lengths)
    return _whole_rows(values.rechunk({0: lengths}))


def _check_length(values: Any, name: str, lengths: tuple[int, ...]) -> None:
    if len(values) != sum(lengths):
        raise InputError(f"X has {sum(lengths):,} rows, but {name} has {len(values):,}.")


def _sliced(values: Any, name: str, lengths: tuple[int, ...]) -> Layout:
    """An argument in memory. A pandas one keeps its type, which may name or order the classes."""
    values = values if hasattr(values, "iloc") else as_array(values, name)
    _check_length(values, name, lengths)
    rows, label = getattr(values, "iloc", values), new_name(name)
    spans = enumerate(pairwise(accumulate(lengths, initial=0)))
    graph: Graph = {(label, at): rows[start:stop] for at, (start, stop) in spans}
    return Layout(graph, list(graph))


def cut_like(X: Any, values: Any, name: str) -> Any:
    """As an array whose blocks go with those of the array X."""
    lengths = _known_lengths(X)
    if lengths is None and is_array(values) and values.numblocks[0] == X.numblocks[0]:
        return _whole_rows(values)
    return _cut(values, name, lengths or X.copy().compute_chunk_sizes().chunks[0])


def _assemble(names: list[Any], constants: Block, inputs: tuple[Any, ...]) -> Block | None:
    block = dict(constants)
    for name, value in zip(names, inputs, strict=True):
        block |= {name: value} if type(name) is str else dict(zip(name, value, strict=True))
    block["X"] = plain(block["X"])
    if block["X"].shape[0]:
        return block
    for name, value in block.items():
        if not is_constant(value):
            _check_length(value, name, (0,))
    return None


def partition(X: Any, **others: Any) -> Partitions[Block]:
    """`others` have a value for each row, in Dask or in memory; or they are one value, or None."""
    X, constants, frames, rest = by_rows(X), {}, {}, {}
    for name, value in others.items():
        if is_constant(value):
            constants[name] = value
        elif is_frame(X) and is_frame(value) and value.npartitions == X.npartitions:
            frames[name] = value
        elif not is_dask(value) or ((is_array(value) or is_frame(value)) and value.ndim):
            rest[name] = _whole_rows(value) if is_array(value) else value
        else:
            raise InputTypeError(f"{name} must be an array, a series or a frame, as X is.")
    first = _layout_with(X, list(frames.values()))
    layouts = [first, *_matched(X, first, rest)]
    names = [("X", *frames) if frames else "X", *rest]
    return joined(layouts).map(partial(_assemble, names, constants))


def _layout_with(X: Any, frames: list[Any]) -> Layout:
    """As one expression, frames share each read and each shuffle, whose order of rows can vary."""
    if not frames:
        return layout_of(X)
    options = {"meta": (None, object), "enforce_metadata": False, "align_dataframes": False}
    return layout_of(X.map_partitions(_packed, *frames, **options))


def _matched(X: Any, layout: Layout, others: dict[str, Any]) -> Iterator[Layout]:
    """Each argument in partitions like X's. Their lengths take a pass if X does not know them."""
    lengths = _known_lengths(X)
    for name, value in others.items():
        own = layout_of(value) if is_dask(value) else None
        if own and len(own.keys) == len(layout.keys) and _known_lengths(value) in (None, lengths):
            yield own
            continue
        lengths = lengths or tuple(joined([layout]).gather(_count_rows).values())
        yield layout_of(_cut(value, name, lengths)) if own else _sliced(value, name, lengths)


def joined(layouts: list[Layout]) -> Partitions[tuple[Any, ...]]:
    graph = {key: task for layout in layouts for key, task in layout.graph.items()}
    return Partitions.of(graph, zip(*(layout.keys for layout in layouts), strict=True))


def survey(
    blocks: Partitions[Block], function: Callable[[Block], Any], merge: Merge = add
) -> tuple[Partitions[Block], Any]:
    """A first pass, which also finds out whether the blocks can be kept in memory for the rest."""
    if blocks.is_kept:
        return blocks, blocks.reduce(function, merge)
    found, n_bytes = blocks.reduce(partial(_with_size, function), each(merge, add))
    return blocks.kept() if blocks.scheduler.has_room(n_bytes) else blocks, found


def _with_size(function: Callable[[Block], Any], block: Block) -> tuple[Any, int] | None:
    found = function(block)
    return None if found is None else (found, sum(map(sizeof, block.values())))
