"""The GPU, through CuPy, which is imported only once it is asked for."""

import sys
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from fastglm.core.checks import check_choice, is_on_device, on_host
from fastglm.core.errors import DeviceError, MemoryLimitError

DeviceArray: TypeAlias = Any
DEVICES = ("auto", "cpu", "cuda")


@cache
def _why_unusable() -> str | None:
    try:
        import cupy
    except ImportError as error:
        return f"CuPy cannot be imported ({error}). Install fastglm[gpu]"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"CuPy finds no usable GPU ({error}). Check the driver"
    return None if count else "CuPy finds no GPU. Check CUDA_VISIBLE_DEVICES"


def cupy() -> Any:
    return sys.modules["cupy"]


def wants_gpu(device: str, X: object, required: bool = True) -> bool:
    """Whether to compute on the GPU. Unless it is `required`, a machine without one says no."""
    if device == "auto":
        return is_on_device(X)
    check_choice("device", device, DEVICES)
    if device == "cuda" and required and _why_unusable():
        raise DeviceError(f"device='cuda' cannot run: {_why_unusable()}, or use device='cpu'.")
    return device == "cuda" and not _why_unusable()


def require_device_memory(n_bytes: float, what: str, way_out: str) -> None:
    pool = cupy().get_default_memory_pool()
    free = cupy().cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    if pool.get_limit():
        free = min(free, pool.get_limit() - pool.used_bytes())
    if n_bytes > free:
        raise MemoryLimitError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB on the GPU, but {free / 1e9:,.1f} GB is free "
            f"there. {way_out}"
        )


def beside(other: object, array: Any) -> Any:
    """The array, moved to the GPU if the other one is there."""
    return cupy().asarray(array) if is_on_device(other) else array


def product(matrix: Any, vectors: Any) -> Any:
    """matrix @ vectors in host memory, wherever the matrix is."""
    return on_host(matrix @ beside(matrix, vectors))


def cholesky(square: DeviceArray) -> DeviceArray | None:
    """The lower factor, from the lower triangle; None if the matrix is not positive definite."""
    import cupyx

    try:
        with cupyx.errstate(linalg="raise"):
            return cupy().linalg.cholesky(square)
    except np.linalg.LinAlgError:
        return None


def solve_upper(upper: Any, right: Any, transposed: bool) -> Any:
    """A triangular solve, wherever `upper` is."""
    if is_on_device(upper):
        from cupyx.scipy.linalg import solve_triangular
    else:
        from scipy.linalg import solve_triangular
    return solve_triangular(upper, beside(upper, right), int(transposed), check_finite=False)
