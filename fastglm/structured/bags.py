"""A CRF's sequences as a Dask bag. Each partition is read as a list of them in memory is."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from fastglm.backends.collections import is_array, is_frame, joined, layout_of, survey
from fastglm.backends.lazy import snapshot
from fastglm.backends.partitions import Partitions
from fastglm.backends.parts import Block, is_dask
from fastglm.backends.threads import serially
from fastglm.core.errors import InputError, InputTypeError


def _require_bag(X: Any, lengths: Any) -> None:
    if is_array(X) or is_frame(X) or not hasattr(X, "npartitions") or lengths is not None:
        raise InputTypeError("A CRF takes a Dask bag of whole sequences, without lengths=.")


def _listed(items: Iterable[Any]) -> list[Any]:
    """A partition may be an iterator, which could be read only once."""
    return list(items)


def _as_block(names: list[str], inputs: tuple[list[Any], ...]) -> Block | None:
    block = dict.fromkeys(("y", "sample_weight", "lengths")) | dict(zip(names, inputs, strict=True))
    items = inputs[0]
    if items and "y" not in names:
        sizes = {len(item) if isinstance(item, tuple) else 0 for item in items}
        if sizes not in ({2}, {3}) or (sizes == {3} and "sample_weight" in names):
            raise InputError(
                "Without y, each item of the bag must be a tuple of (sequence, labels), or each "
                "one of (sequence, labels, weight)."
            )
        block |= zip(("X", "y", "sample_weight"), map(list, zip(*items, strict=True)), strict=False)
    return block if items else None


def labelled_blocks(
    X: Any, y: Any, sample_weight: Any, lengths: Any, reads_once: bool
) -> Partitions[Block]:
    _require_bag(X, lengths)
    bags = {"X": X, "y": y, "sample_weight": sample_weight}
    bags = {name: bag for name, bag in bags.items() if bag is not None}
    for name, bag in bags.items():
        if not (is_dask(bag) and type(bag) is type(X) and bag.npartitions == X.npartitions):
            raise InputTypeError(
                f"{name} must be a bag partitioned as X is. Or put it in the items of X, as "
                "(sequence, labels) or (sequence, labels, weight)."
            )
    layouts = [layout_of(bag.map_partitions(_listed)) for bag in bags.values()]
    blocks = joined(layouts).map(partial(_as_block, list(bags)))
    return blocks if reads_once else survey(blocks, len)[0]


def _call(method: str, keywords: dict[str, Any], items: Iterable[Any], model: Any) -> Any:
    with serially():
        return getattr(model, method)(list(items), **keywords)


def lazy_bag(model: Any, method: str, X: Any, lengths: Any, forced: Any, **keywords: Any) -> Any:
    """A bag with the method's answer for each sequence."""
    _require_bag(X, lengths)
    if forced is not None:
        raise InputTypeError("forced= needs the sequences in memory. Use X.map_partitions.")
    return X.map_partitions(partial(_call, method, keywords), snapshot(model))
