"""The kernel operator on a GPU: one CUDA kernel fills blocks, and cuBLAS does the rest."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from fastglm.backends.cuda import DeviceArray, cupy, require_device_memory
from fastglm.core.errors import ParameterError
from fastglm.core.types import Array, Floats, Indices
from fastglm.pairwise import forms
from fastglm.pairwise.forms import Form
from fastglm.pairwise.operator import Operator
from fastglm.pairwise.points import Points

TERMS = {
    forms.PRODUCT: "x * y",
    forms.SQUARED: "(x - y) * (x - y)",
    forms.ABSOLUTE: "fabs(x - y)",
}
PROFILES = {
    forms.PLAIN: "return u;",
    forms.POWER: "real v = 1; for (int i = 0; i < degree; i++) v *= u + offset; return v;",
    forms.DECAY: "return exp(-u);",
    forms.MATERN_1: "return exp(-sqrt(2 * u));",
    forms.MATERN_3: "real r = fmin(sqrt(6 * u), (real) 1e4); return (1 + r) * exp(-r);",
    forms.MATERN_5: (
        "real r = fmin(sqrt(10 * u), (real) 1e4); return (1 + r + r * r / 3) * exp(-r);"
    ),
}
SIDE = 64
# out[i, j] = profile(gamma * sum over t of term(left[i, t], right[j, t]))
# Distances come from differences, so no accuracy depends on the origin. A block of 16 x 16 threads
# fills a square of 64, with 4 x 4 sums in each thread's registers.
SOURCE = """
typedef %(real)s real;
__device__ real profile(real u, real offset, int degree) { %(profile)s }

extern "C" __global__ void fill(
    const real* left, const real* right, real* out, long long n_left, long long n_right, int width,
    real gamma, real offset, int degree
) {
    __shared__ real xs[16][65], ys[16][65];
    const long long across = (n_right + 63) / 64;
    const long long top = blockIdx.x / across * 64, first = blockIdx.x %% across * 64;
    const int tx = threadIdx.x, ty = threadIdx.y;
    real sums[4][4] = {};
    for (int start = 0; start < width; start += 16) {
        const int depth = min(16, width - start);
        for (int i = ty; i < 64 && tx < depth; i += 16) {
            xs[tx][i] = left[min(top + i, n_left - 1) * width + start + tx];
            ys[tx][i] = right[min(first + i, n_right - 1) * width + start + tx];
        }
        __syncthreads();
        for (int t = 0; t < depth; t++)
            for (int a = 0; a < 4; a++)
                for (int b = 0; b < 4; b++) {
                    const real x = xs[t][ty + 16 * a], y = ys[t][tx + 16 * b];
                    sums[a][b] += %(term)s;
                }
        __syncthreads();
    }
    for (int a = 0; a < 4; a++)
        for (int b = 0; b < 4; b++) {
            const long long i = top + ty + 16 * a, j = first + tx + 16 * b;
            if (i < n_left && j < n_right)
                out[i * n_right + j] = profile(gamma * sums[a][b], offset, degree);
        }
}
"""
# Values in a block of a product.
BLOCK_VALUES = 2**26


@cache
def _compiled(measure: int, profile: int, single: bool) -> Any:
    parts = {"term": TERMS[measure], "profile": PROFILES[profile]}
    return cupy().RawKernel(SOURCE % (parts | {"real": "float" if single else "double"}), "fill")


def runs_on_device(form: Form, points: Points) -> bool:
    return form.function is None and form.table is None and isinstance(points, np.ndarray)


class DeviceOperator(Operator):
    """Matrices stay on the GPU; products and sums come back to the host."""

    def __init__(self, form: Form, centers: Points) -> None:
        if not runs_on_device(form, centers):
            raise ParameterError(
                "The GPU takes built-in kernels on dense columns. Use device='cpu' for sparse "
                "data, many-levelled factors, functions and precomputed kernels."
            )
        self.form, self.centers, self.n_centers = form, centers, len(centers)
        self._centers = self.place(centers)
        # Relative to a product of the same size, as `Operator.cost` is.
        self.cost = 1.0 + 0.05 * centers.shape[1]
        self._latest = centers, self._centers

    def place(self, array: Any) -> DeviceArray:
        return cupy().ascontiguousarray(cupy().asarray(array))

    def zeros(self, shape: tuple[int, ...]) -> DeviceArray:
        return cupy().zeros(shape)

    def _points(self, points: Points) -> DeviceArray:
        """Iterations pass the same points again and again, so the latest stay on the GPU."""
        if points is not self._latest[0]:
            if points.shape[1:] != self.centers.shape[1:] or points.dtype != self.centers.dtype:
                raise ValueError("the points differ from the centres in width or precision")
            require_device_memory(points.nbytes, "X", "Use device='cpu'.")
            self._latest = points, self.place(points)
        return self._latest[1]

    def _fill(self, left: DeviceArray) -> DeviceArray:
        form, real, n_rows = self.form, left.dtype.type, len(left)
        out = cupy().empty((n_rows, self.n_centers), real)
        if out.size:
            sizes = np.int64(n_rows), np.int64(self.n_centers), np.int32(left.shape[1])
            numbers = real(form.gamma), real(form.offset), np.int32(form.degree)
            _compiled(form.measure, form.profile, real is np.float32)(
                (-(-n_rows // SIDE) * -(-self.n_centers // SIDE),),
                (16, 16),
                (left, self._centers, out, *sizes, *numbers),
            )
        return out

    def _blocks(self, points: Points) -> Iterator[tuple[slice, DeviceArray]]:
        left, height = self._points(points), max(BLOCK_VALUES // self.n_centers, 1)
        needed = 16 * min(height, len(left)) * self.n_centers
        require_device_memory(needed, "A block of kernel values", "Use device='cpu'.")
        for start in range(0, len(left), height):
            yield slice(start, start + height), self._fill(left[start : start + height])

    def matrix(self, points: Points, out: Array | None = None) -> DeviceArray:
        shape = len(points), self.n_centers
        require_device_memory(
            shape[0] * shape[1] * (points.itemsize + 1),
            f"A kernel matrix of {shape[0]:,} x {shape[1]:,}",
            "Compute it for fewer rows at a time.",
        )
        return self.checked(self._fill(self._points(points)))

    def lower(self, out: Array | None = None) -> DeviceArray:
        return self.square()

    def square(self) -> DeviceArray:
        return self.matrix(self.centers)

    def product(self, points: Points, coef: Floats, groups: Indices | None = None) -> Floats:
        columns = self.place(coef.reshape(len(coef), -1))
        bounds = [0, self.n_centers] if groups is None else groups.tolist()
        out = cupy().empty((len(bounds) - 1, columns.shape[1], len(points)))
        for rows, values in self._blocks(points):
            for run, part in enumerate(map(slice, bounds, bounds[1:])):
                out[run, :, rows] = (values[:, part] @ columns[part]).T
        return self._shaped(out.get(), coef, groups)

    def sum_over_blocks(
        self, points: Points, term: Callable[[slice, Array], Floats], value_cost: float
    ) -> Floats:
        total: Any = sum(term(rows, values) for rows, values in self._blocks(points))
        return self.checked(total.get())


def operator_for(form: Form, centers: Points, on_gpu: bool) -> Operator:
    return DeviceOperator(form, centers) if on_gpu else Operator(form, centers)
