"""The kernel matrix between any points and fixed centres: whole, by blocks, or as a product."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from typing import Any, TypeVar

import numpy as np

from fastglm.backends.threads import share_out
from fastglm.core.errors import InputError
from fastglm.core.types import Array, Floats, Indices
from fastglm.pairwise._points import Rows
from fastglm.pairwise._tiling import Strips, Tiling
from fastglm.pairwise.forms import ABSOLUTE, PRODUCT, SQUARED, Form
from fastglm.pairwise.points import Points

State = TypeVar("State")

# Up to this many columns, squared distances come straight from differences.
NARROW = 32
# Up to this many sparse columns, a strip of rows tends to use most of them.
NARROW_SPARSE = 2000
# A whole number of strips, and of the tiles' rows, in either precision.
BAND = 192


class Operator:
    """K(points, centers). Points must have the centres' width, precision and layout."""

    def __init__(self, form: Form, centers: Points) -> None:
        from fastglm.core.lanes import STRIP_BYTES
        from fastglm.pairwise.tiles import compile_tile

        sparse, single = not isinstance(centers, np.ndarray), centers.dtype == np.float32
        built_in = form.function is None and form.table is None
        if not built_in and (sparse or single):
            raise TypeError("a function or a table takes dense float64 points")
        wide = centers.shape[1] > (NARROW_SPARSE if sparse else NARROW)
        wide = wide and (form.measure != ABSOLUTE if sparse else form.measure == SQUARED)
        self._power = {PRODUCT: 0, SQUARED: 2, ABSOLUTE: 1}[form.measure] * (sparse or wide)
        self.form, self.centers, self.n_centers = form, centers, int(centers.shape[0])
        self.tiling = Tiling(compile_tile(form, single, sparse, wide), form, STRIP_BYTES)
        self.rows = Rows(centers, self._power)
        per_column = 1.0 if form.function else 0.003 * self.rows.itemsize * (1 + sparse)
        # Nanoseconds for one value.
        self.cost = (0.4 if built_in else 4.0) + per_column * self.rows.entries_per_row

    @cached_property
    def strips(self) -> Strips:
        return Strips(self.tiling, self.rows, np.arange(self.n_centers))

    @property
    def _height(self) -> int:
        """Of bands. Low ones waste fewer values above the diagonal, which matters for dear ones."""
        return max(self.strips.lanes, 32) if self.n_centers < 4 * BAND and self.cost > 4 else BAND

    def place(self, array: Any) -> Any:
        """The array, where this operator's blocks are."""
        return array

    def zeros(self, shape: tuple[int, ...]) -> Any:
        return np.zeros(shape)

    def _rows_of(self, points: Points) -> Rows:
        return self.rows if points is self.centers else Rows(points, self._power)

    def checked(self, values: Array) -> Array:
        """The values, if they are finite, as those of a falling profile always are."""
        if not self.form.falls_with_distance and not np.isfinite(values).all():
            raise InputError(
                "The kernel gives NaN or infinity for some rows of X. Rescale X, or check the "
                "kernel's parameters or function."
            )
        return values

    def matrix(self, points: Points, out: Array | None = None) -> Array:
        """K, with a row for each point."""
        left, right = self._rows_of(points), self.strips
        whole = np.empty((left.n_rows, right.count), self.centers.dtype) if out is None else out

        def add(_: None, start: int, stop: int) -> None:
            self.tiling.fill(left, np.arange(start, stop), right, whole[start:stop])
            self.checked(whole[start:stop])

        def add_bands(_: None, first: int, last: int) -> None:
            add(None, first * BAND, min(last * BAND, left.n_rows))

        row_cost = self.cost * max(right.count, 1)
        if left.n_rows < 16 * BAND:
            share_out(left.n_rows, row_cost, lambda: None, add)
        else:
            share_out(-(-left.n_rows // BAND), BAND * row_cost, lambda: None, add_bands)
        return whole

    def band(self, start: int, stop: int, out: Array | None = None) -> Array:
        """K(centers, centers)[start:stop, :stop], for a band of `map_bands`."""
        block = np.empty((stop - start, stop), self.centers.dtype) if out is None else out
        self.tiling.fill(self.rows, np.arange(start, stop), self.strips, block)
        return self.checked(block)

    def lower(self, out: Array | None = None) -> Array:
        """K(centers, centers), set on and below the diagonal but only in part above it."""
        size = self.strips.count
        square = np.empty((size, size), self.centers.dtype) if out is None else out
        map_bands(lambda a, b: self.band(a, b, square[a:b, :b]), size, self.cost, self._height)
        return square

    def square(self) -> Array:
        """K(centers, centers)."""
        if self.cost < 2:
            return self.matrix(self.centers)
        square = self.lower()

        def mirror(start: int, stop: int) -> None:
            square[:start, start:stop] = square[start:stop, :start].T

        map_bands(mirror, self.n_centers, 1.0, self._height)
        return square

    def diagonal(self) -> Array:
        """K(centre, centre) for each centre."""
        if self.form.falls_with_distance:
            return np.ones(self.n_centers, self.centers.dtype)
        return self.checked(self.tiling.diagonal(self.rows))

    def single_precision_error(self) -> float:
        """About how far off a value would be if the centres were float32; infinite if unsafe."""
        form, values = self.form, self.centers.data if self.rows.sparse else self.centers
        reach = max(values.max(initial=0), -values.min(initial=0))
        if form.function or form.table is not None or not 1e-12 < reach < 1e12:
            return np.inf
        if form.falls_with_distance:
            widths = reach * form.gamma ** (0.5 if form.measure == SQUARED else 1)
            return 1e-7 * max(1, widths)
        largest = self.diagonal().max()
        return 1e-7 * form.degree * largest if 1e-20 < largest < 1e20 else np.inf

    def product(self, points: Points, coef: Floats, groups: Indices | None = None) -> Floats:
        """K @ coef in float64, without holding K.

        `groups` lists where runs of centres start, and where the last ends. The result then has
        the shape (runs, columns of coef, points), with each run's share of the product.
        """
        if groups is None and not self.rows.sparse:
            few = 2 * self.n_centers <= min(points.shape[0], self.rows.width / 2)
            if few and points is not self.centers:
                # Packing long points would take longer than packing the few centres.
                return self.checked(np.einsum("ij,j...->i...", self.matrix(points), coef))
        right = self._rows_of(points)
        columns = np.ascontiguousarray(coef[:, None] if coef.ndim == 1 else coef, np.float64)
        bounds = [0, self.n_centers] if groups is None else groups.tolist()
        out = np.empty((len(bounds) - 1, columns.shape[1], right.n_rows))
        every, lanes = np.arange(self.n_centers), self.tiling.strip_bytes // right.itemsize
        # Packed points stay in the cache while the centres pass by.
        most = max(8, int(2**13 / (1 + right.entries_per_row)) // lanes)

        def add(_: None, first: int, last: int) -> None:
            for strip in range(first, last, most):
                start, stop = strip * lanes, min(min(strip + most, last) * lanes, right.n_rows)
                strips = Strips(self.tiling, right, np.arange(start, stop))
                for run, part in enumerate(map(slice, bounds, bounds[1:])):
                    out[run, :, start:stop] = self.tiling.product(
                        self.rows, every[part], columns[part], strips
                    )

        strip_cost = lanes * (self.n_centers + 32) * (self.cost + 0.02 * columns.shape[1])
        share_out(-(-right.n_rows // lanes), strip_cost, lambda: None, add)
        return self._shaped(out, coef, groups)

    def _shaped(self, out: Floats, coef: Floats, groups: Indices | None) -> Floats:
        self.checked(out)
        return out if groups is not None else out[0, 0] if coef.ndim == 1 else out[0].T

    def sum_over_blocks(
        self, points: Points, term: Callable[[slice, Array], Floats], value_cost: float
    ) -> Floats:
        """The sum of `term(rows, K[rows])` over cache-sized runs of rows, on the thread pool."""
        left, right = self._rows_of(points), self.strips
        # Long rows make dear values, and then even a few rows should be shared among threads.
        height = int(min(2**19 / left.itemsize, 5e5 / self.cost) / max(right.count, 1))
        height = max(48, height // 48 * 48)

        def add(total: list[Floats], first: int, last: int) -> None:
            buffer = np.empty((min(height, left.n_rows), right.count), self.centers.dtype)
            for start in range(first * height, last * height, height):
                rows = np.arange(start, min(start + height, left.n_rows))
                self.tiling.fill(left, rows, right, buffer[: len(rows)])
                total[0] = total[0] + term(slice(start, start + height), buffer[: len(rows)])

        cost = height * (right.count + 1) * (self.cost + value_cost)
        shares = share_out(-(-left.n_rows // height), cost, lambda: [np.zeros(())], add)
        return self.checked(np.sum([share[0] for share in shares], axis=0))


def map_bands(
    function: Callable[[int, int], State], size: int, value_cost: float, height: int = BAND
) -> list[State]:
    """`function(start, stop)` for bands of rows of a lower triangle, on the thread pool."""
    bands = [(start, min(start + height, size)) for start in range(0, size, height)]
    # Threads share out the values, and each band goes to the one that has its middle value.
    ends = [0, *accumulate((stop - start) * stop for start, stop in bands)]
    middles = [(before + after) // 2 for before, after in pairwise(ends)]

    def add(results: list[State], first: int, last: int) -> None:
        results.extend(
            starmap(function, bands[bisect_left(middles, first) : bisect_left(middles, last)])
        )

    shares: list[list[State]] = share_out(ends[-1], value_cost, list, add)
    return [result for share in shares for result in share]
