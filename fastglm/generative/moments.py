"""Each class's total weight, mean and scatter, across threads."""

import math
from itertools import pairwise
from operator import add
from typing import Any, NamedTuple

import numpy as np

from fastglm.backends.parts import each
from fastglm.backends.threads import parallel_map, share_out
from fastglm.core.errors import InputError
from fastglm.core.resources import require_memory
from fastglm.core.settings import thread_count
from fastglm.core.types import Array, Floats
from fastglm.generative._moments import POOLED, PRODUCTS, SQUARES, SUMS, Moments
from fastglm.generative._reader import Reader
from fastglm.generative.data import Data


class Sums(NamedTuple):
    totals: Floats
    firsts: Floats
    seconds: Floats
    # The weight of missing values, and the least value, where those were looked for.
    absent: Floats
    least: float

    @classmethod
    def of(cls, shares: list[Moments], d: int) -> "Sums":
        arrays = shares[0].totals, shares[0].sums, shares[0].seconds, shares[0].absent
        for share in shares[1:]:
            parts = share.totals, share.sums, share.seconds, share.absent
            for total, part in zip(arrays, parts, strict=True):
                total += part
        totals, firsts, seconds, absent = arrays
        if seconds.ndim == 3:
            lower = seconds[:, :d, :d]
            seconds = np.where(np.tri(d, dtype=bool), lower, lower.transpose(0, 2, 1))
        least = min(share.least for share in shares)
        return cls(totals, firsts[:, :d], seconds[..., :d], absent[:, :d], least)

    def joined(self, other: "Sums") -> "Sums":
        """For sums about the same origins."""
        return each(add, add, add, add, min)(self, other)


def _products(rows: Floats, like: Floats) -> Floats:
    """Each class's row times itself, laid out as those scatters are."""
    if like.ndim == 2:
        return rows**2
    return np.einsum("ci,cj->cij" if len(like) > 1 else "ci,cj->ij", rows, rows)


class Summary(NamedTuple):
    # (classes, 1), or (classes, columns) where values may be missing.
    totals: Floats
    means: Floats
    # Sums of squares or of products about the means; one matrix in all if pooled.
    scatters: Floats

    @classmethod
    def of(cls, sums: Sums, origins: Floats) -> "Summary":
        totals = sums.totals[:, None]
        if sums.absent.size:
            totals = totals - sums.absent
            totals[totals < 1e-12 * sums.totals[:, None]] = 0
        shifts = sums.firsts / np.where(totals > 0, totals, 1)
        if sums.seconds.ndim == 2:
            return cls(totals, origins + shifts, np.maximum(sums.seconds - shifts * sums.firsts, 0))
        return cls(
            totals, origins + shifts, sums.seconds - _products(shifts * totals**0.5, sums.seconds)
        )

    @property
    def squares(self) -> Floats:
        return self.scatters if self.scatters.ndim == 2 else self.scatters.diagonal(0, 1, 2)

    def joined(self, other: "Summary") -> "Summary":
        """The same classes, over the rows of both. A constant column stays exactly constant."""
        totals = self.totals + other.totals
        share = other.totals / np.where(totals > 0, totals, 1)
        gaps = np.where((self.totals > 0) & (other.totals > 0), other.means - self.means, 0)
        means = np.where(self.totals > 0, self.means, other.means) + share * gaps
        # scatter = both scatters + w1 w2 / (w1 + w2) gap gap'
        between = _products(gaps * (self.totals * share) ** 0.5, self.scatters)
        return Summary(totals, means, self.scatters + other.scatters + between)

    def merged(self) -> "Summary":
        """All classes as one, with sums of squares. A constant column's is exactly 0."""
        totals = self.totals.sum(axis=0, keepdims=True)
        heaviest = np.broadcast_to(self.totals, self.means.shape).argmax(axis=0)
        origin = self.means[heaviest, np.arange(len(heaviest))]
        gaps = np.where(self.totals > 0, self.means - origin, 0)
        shift = (self.totals * gaps).sum(axis=0) / np.where(totals > 0, totals, 1)
        between = (self.totals * (gaps - shift) ** 2).sum(axis=0, keepdims=True)
        return Summary(totals, origin + shift, self.squares.sum(axis=0) + between)

    def variances(self) -> Floats:
        """Of each column, over all classes."""
        whole = self.merged() if len(self.means) > 1 else self
        return (whole.squares / np.where(whole.totals > 0, whole.totals, 1))[0]

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.means).all() and np.isfinite(self.variances()).all())


def state_size(order: int, k: int, d: int) -> int:
    """Values that each thread holds. It refuses what cannot fit."""
    size = 4 * k * (d + 8) + {PRODUCTS: k, POOLED: 1}.get(order, 0) * (d + 8) * (d + 56)
    require_memory(
        8 * size * (thread_count() + 6 * (order >= PRODUCTS)),
        f"Moments of {d:,} columns for {k:,} classes",
        "Use fewer columns, or a model with diagonal covariances.",
    )
    return size


def row_cost(order: int, data: Data) -> float:
    return 3 + 0.4 * data.values_per_row + 0.015 * data.n_columns**2 * (order >= PRODUCTS)


def add_up(
    data: Data,
    order: int,
    k: int = 1,
    classes: Array | None = None,
    origins: Floats | None = None,
    skip_missing: bool = False,
    threshold: float = math.nan,
) -> Sums:
    d, cost = data.n_columns, row_cost(order, data)
    size = state_size(order, k, d)

    def new_share() -> tuple[Moments, Reader]:
        return Moments(order, k, d, origins, skip_missing, threshold), data.reader()

    def add_rows(share: tuple[Moments, Reader], start: int, stop: int) -> None:
        share[0].add(share[1], classes, data.weights, start, stop)

    if order >= PRODUCTS:
        return Sums.of(
            [share[0] for share in share_out(data.n_rows, cost, new_share, add_rows, size)], d
        )

    # The parts do not depend on the number of threads, so neither does any bit of the sums.
    n_parts = int(min(data.n_rows * cost / (1e5 + 8 * size), 2**24 / size)) or 1
    n_parts = min(2 ** int(math.log2(n_parts)), 16 + 2 * int(data.n_rows * cost / 1e8))

    if n_parts < 2 <= k and classes is not None and data.n_rows * cost > 2e6:
        return _by_classes(data, order, k, classes, origins, skip_missing, threshold)

    def add_part(part: int) -> Moments:
        share = new_share()
        add_rows(share, data.n_rows * part // n_parts, data.n_rows * (part + 1) // n_parts)
        return share[0]

    return Sums.of(parallel_map(add_part, range(n_parts), data.n_rows * cost / n_parts + 1), d)


def _by_classes(
    data: Data, order: int, k: int, classes: Array, origins: Floats | None, *options: Any
) -> Sums:
    """Where the sums are too many to hold twice, each thread takes whole classes, in cache."""
    d, bounds = data.n_columns, np.linspace(0, k, min(k, 32) + 1).astype(int).tolist()

    whole = Sums.of([Moments(order, k, d, None, *options)], d)

    def add_classes(span: tuple[int, int]) -> float:
        first, last = span
        rows = np.flatnonzero((classes >= first) & (classes < last))
        own, near = data.take(rows), None if origins is None else origins[first:last]
        moments, reader, codes = (
            Moments(order, last - first, d, near, *options),
            own.reader(),
            classes[rows],
        )
        moments.add(reader, codes - first, own.weights, 0, len(rows))
        for target, part in zip(whole[:4], Sums.of([moments], d)[:4], strict=True):
            if part.any():  # memory that is never written costs nothing
                target[first:last] = part
        return moments.least

    cost = data.n_rows * row_cost(order, data) / len(bounds)
    least = parallel_map(add_classes, list(pairwise(bounds)), cost)
    return whole._replace(least=min(least))


def summarize(data: Data, order: int = SQUARES, k: int = 1, skip_missing: bool = False) -> Summary:
    """By the data's classes, if they have any."""
    return data.parts.reduce(lambda part: _summarize(part, order, k, skip_missing), Summary.joined)


def _summarize(data: Data, order: int, k: int, skip_missing: bool) -> Summary:
    """Sums are taken about a row of each class, which leaves constant columns exactly zero."""
    classes = data.classes
    assert order != SUMS
    state_size(order, k, data.n_columns)
    origins = np.zeros((k, data.n_columns))
    has_origins = not data.is_sparse
    if has_origins:
        examples = np.zeros(k, np.intp)
        if classes is not None:
            # Most classes turn up early, and then the rest of the rows need no look.
            head = classes[: 64 * k] if len(np.unique(classes[: 64 * k])) == k else classes
            examples[head] = np.arange(len(head))
        origins = data.rows(examples)
        origins = np.where(np.isfinite(origins), origins, 0)
    for _ in range(2):
        sums = add_up(data, order, k, classes, origins, skip_missing)
        summary = Summary.of(sums, origins)
        about_origins = Summary(summary.totals, origins, sums.seconds).squares
        if not (has_origins and (about_origins > 1e4 * summary.squares).any()):
            break
        origins = summary.means  # they were too far off to keep the digits
    sizes = np.abs(summary.means).max(axis=0)
    if (tiny := (sizes > 0) & (sizes < 1e-140)).any() and summary.variances()[tiny].min() < 1e-280:
        raise InputError("X has a column too small to square in float64. Rescale it.")
    return summary
