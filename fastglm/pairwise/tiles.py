"""The Numba loops that fill one tile: some rows on the left against a strip of rows on the right.

The strip is packed as a panel that holds one vector for each column, with a lane for each row.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numba
from numba import types

from fastglm.core import lanes
from fastglm.core.errors import ParameterError
from fastglm.core.jit import (
    callback,
    doubles_at,
    inlined,
    int32s_at,
    singles_at,
    source_stamp,
    words_at,
)
from fastglm.core.lanes import any_short_of, filled, lane_count, load, magnitude, store
from fastglm.pairwise import forms, profiles
from fastglm.pairwise.forms import ABSOLUTE, PRODUCT, SQUARED, Form
from fastglm.pairwise.profiles import apply_profile

# The words of the struct `Job` in _tiling.pxd.
VALUES, STARTS, COLUMNS, SIZES, WIDTH, ROWS, N_ROWS = range(7)
PANEL, PANEL_SIZES, DEPTH, N_LANES, SLOTS, SCRATCH = range(7, 13)
OUT, STEP, PROFILE, DEGREE, PARAMETERS, TABLE, TABLE_STEP = range(13, 20)
HEIGHT = 6
# All of a tile's rows go by this many vectors of the panel before the next are read.
DEPTH_IN_CACHE = 512
# A distance from |x|^2 + |y|^2 - 2 x . y that is below this share of |x|^2 + |y|^2 has lost five
# bits, and is computed again from differences. So no accuracy depends on the origin.
TRUSTED_SHARE = 1 / 32


@inlined
def _term(measure: int, x: Any, y: Any) -> Any:
    if measure == PRODUCT:
        return x * y
    gap = y - x
    return gap * gap if measure == SQUARED else magnitude(gap)


@inlined
def _dense_block(
    measure: int, job: Any, x: Any, panel: Any, out: Any, first: int, start: int, stop: int
) -> None:
    # out[i, lane] = sum over t of term(x[i, t], panel[t, lane]), for six rows i. The sum goes on
    # from that of the columns before `start`.
    rows, width, step, last = words_at(job[ROWS]), job[WIDTH], job[STEP], job[N_ROWS] - 1
    i1, i2, i3 = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    i4, i5 = min(first + 4, last), min(first + 5, last)
    x0, x1, x2 = rows[first] * width, rows[i1] * width, rows[i2] * width
    x3, x4, x5 = rows[i3] * width, rows[i4] * width, rows[i5] * width
    s0 = s1 = s2 = s3 = s4 = s5 = filled(x, 0.0)
    if start:
        s0, s1, s2 = load(out, first * step), load(out, i1 * step), load(out, i2 * step)
        s3, s4, s5 = load(out, i3 * step), load(out, i4 * step), load(out, i5 * step)
    for t in range(start, stop):
        y = load(panel, t * lane_count(x))
        s0, s1 = s0 + _term(measure, x[x0 + t], y), s1 + _term(measure, x[x1 + t], y)
        s2, s3 = s2 + _term(measure, x[x2 + t], y), s3 + _term(measure, x[x3 + t], y)
        s4, s5 = s4 + _term(measure, x[x4 + t], y), s5 + _term(measure, x[x5 + t], y)
    store(out, first * step, s0)
    store(out, i1 * step, s1)
    store(out, i2 * step, s2)
    store(out, i3 * step, s3)
    store(out, i4 * step, s4)
    store(out, i5 * step, s5)


@inlined
def _sparse_distance(measure: int, job: Any, x: Any, panel: Any, spread: Any, row: int) -> Any:
    """From differences: over the panel's columns, and then the row's other ones."""
    starts, columns, slots = words_at(job[STARTS]), int32s_at(job[COLUMNS]), int32s_at(job[SLOTS])
    total = zero = filled(x, 0.0)
    for t in range(starts[row], starts[row + 1]):
        if slots[columns[t]]:
            spread[slots[columns[t]]] = x[t]
        else:
            total = total + _term(measure, x[t], zero)
    for slot in range(1, job[DEPTH]):
        total = total + _term(measure, spread[slot], load(panel, slot * lane_count(x)))
        spread[slot] = 0
    return total


@inlined
def _finish(job: Any, out: Any, first: int, stop: int) -> None:
    parameters, step = doubles_at(job[PARAMETERS]), job[STEP]
    profile, degree, gamma, offset = job[PROFILE], job[DEGREE], parameters[0], parameters[1]
    for i in range(first, stop):
        store(out, i * step, apply_profile(profile, load(out, i * step) * gamma, offset, degree))


@inlined
def _dense_tile(
    measure: int, expand: bool, job: Any, x: Any, sizes: Any, panel: Any, own: Any, out: Any
) -> None:
    rows, n_rows, step, width = words_at(job[ROWS]), job[N_ROWS], job[STEP], job[WIDTH]
    done = (width - 1) // DEPTH_IN_CACHE * DEPTH_IN_CACHE if expand else 0
    for start in range(0, done, DEPTH_IN_CACHE):
        for first in range(0, n_rows, HEIGHT):
            _dense_block(PRODUCT, job, x, panel, out, first, start, start + DEPTH_IN_CACHE)
    for first in range(0, n_rows, HEIGHT):
        stop, n_spoilt, spoilt = min(first + HEIGHT, n_rows), 0, first
        if expand:
            _dense_block(PRODUCT, job, x, panel, out, first, done, width)
            for i in range(first, stop):
                both = load(own, 0) + sizes[rows[i]]
                distance = both - 2.0 * load(out, i * step)
                if any_short_of(distance - TRUSTED_SHARE * both, 0.0):
                    n_spoilt, spoilt = n_spoilt + 1, i
                store(out, i * step, distance)
        if n_spoilt == 1:
            total, start = filled(x, 0.0), rows[spoilt] * job[WIDTH]
            for t in range(job[WIDTH]):
                total = total + _term(measure, x[start + t], load(panel, t * lane_count(x)))
            store(out, spoilt * step, total)
        elif n_spoilt or not expand:
            _dense_block(measure, job, x, panel, out, first, 0, width)
        _finish(job, out, first, stop)


@inlined
def _sparse_tile(
    measure: int,
    sift: bool,
    job: Any,
    x: Any,
    sizes: Any,
    panel: Any,
    own: Any,
    spread: Any,
    out: Any,
) -> None:
    # A column's slot is its place in the panel. Slot 0 holds zeros, for columns that it lacks.
    starts, columns, slots = words_at(job[STARTS]), int32s_at(job[COLUMNS]), int32s_at(job[SLOTS])
    rows, step, shared = words_at(job[ROWS]), job[STEP], int32s_at(job[SLOTS] + 4 * job[WIDTH])
    for i in range(job[N_ROWS]):
        row, total = rows[i], filled(x, 0.0)
        start, count = starts[row], starts[row + 1] - starts[row]
        if sift:
            # The panel lacks most of the row's columns, so list the others, without a branch.
            count = 0
            for t in range(start, starts[row + 1]):
                shared[count] = t - start
                count += slots[columns[t]] != 0
        for at in range(count):
            t = start + (shared[at] if sift else at)
            y = load(panel, slots[columns[t]] * lane_count(x))
            if measure == ABSOLUTE:
                total = total + (magnitude(y - x[t]) - magnitude(y))
            else:
                total = total + x[t] * y
        if measure != PRODUCT:
            both = load(own, 0) + sizes[row]
            total = both - 2.0 * total if measure == SQUARED else total + load(own, 0)
            if any_short_of(total - TRUSTED_SHARE * both, 0.0):
                total = _sparse_distance(measure, job, x, panel, spread, row)
        store(out, i * step, total)
    _finish(job, out, 0, job[N_ROWS])


@cache
def _built_in(measure: int, single: bool, sparse: bool, wide: bool) -> Any:
    stamp = source_stamp(forms, lanes, profiles)
    size = lanes.STRIP_BYTES

    def tile(address: int) -> None:
        job = words_at(address + 0 * stamp * size)
        if single:
            x, sizes, out = singles_at(job[VALUES]), singles_at(job[SIZES]), singles_at(job[OUT])
            panel, own = singles_at(job[PANEL]), singles_at(job[PANEL_SIZES])
            spread = singles_at(job[SCRATCH])
        else:
            x, sizes, out = doubles_at(job[VALUES]), doubles_at(job[SIZES]), doubles_at(job[OUT])
            panel, own = doubles_at(job[PANEL]), doubles_at(job[PANEL_SIZES])
            spread = doubles_at(job[SCRATCH])
        if sparse:
            _sparse_tile(measure, wide, job, x, sizes, panel, own, spread, out)
        else:
            _dense_tile(measure, wide, job, x, sizes, panel, own, out)

    return callback(tile, f"{measure}{single:d}{sparse:d}{wide:d}_{size}")


@cache
def _looking_up() -> Any:
    stamp = source_stamp()

    def tile(address: int) -> None:
        job = words_at(address + 0 * stamp)
        rows, left, right = words_at(job[ROWS]), doubles_at(job[VALUES]), doubles_at(job[PANEL])
        table, out = doubles_at(job[TABLE]), doubles_at(job[OUT])
        for i in range(job[N_ROWS]):
            for lane in range(job[N_LANES]):
                a, b = int(left[rows[i]]), int(right[lane])
                row, column = (-1 - b, a) if b < 0 else (-1 - a if a < 0 else a, b)
                out[i * job[STEP] + lane] = table[row * job[TABLE_STEP] + column]

    return callback(tile, "table")


@lru_cache(maxsize=64)
def _calling(function: Callable[[Any, Any], float]) -> Any:
    vector = types.Array(types.float64, 1, "C", readonly=True)
    try:
        plain = getattr(function, "py_func", function)
        compiled = numba.njit(types.float64(vector, vector), error_model="numpy")(plain)
    except (numba.core.errors.NumbaError, TypeError) as error:
        raise ParameterError(
            "Numba cannot compile the kernel. It must be a plain function from two rows (x, y) to "
            "a number, using arithmetic, math, NumPy and other jitted functions. For any other, "
            f"compute its matrix and pass kernel='precomputed'. Numba says: {error}"
        ) from error

    def tile(address: int) -> None:
        job = words_at(address)
        rows, panel, out = words_at(job[ROWS]), doubles_at(job[PANEL]), doubles_at(job[OUT])
        width = job[WIDTH]
        y = numba.carray(doubles_at(job[SCRATCH]), width)
        for lane in range(job[N_LANES]):
            for t in range(width):
                y[t] = panel[t * lane_count(panel) + lane]
            for i in range(job[N_ROWS]):
                x = numba.carray(doubles_at(job[VALUES] + 8 * rows[i] * width), width)
                try:
                    value = compiled(x, y)
                except Exception:
                    value = math.nan
                out[i * job[STEP] + lane] = value

    return callback(tile, None)


def compile_tile(form: Form, single: bool, sparse: bool, wide: bool) -> Any:
    """An object whose `address` is a C function of a `Job`.

    `wide` expands dense squared distances into products, and sifts sparse rows' products.
    """
    if form.function is not None:
        return _calling(form.function)
    if form.table is not None:
        return _looking_up()
    return _built_in(form.measure, single, sparse, wide)
