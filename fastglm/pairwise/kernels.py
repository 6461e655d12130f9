"""The public kernels. Calling one on two tables of rows gives its matrix."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from fastglm.backends.cuda import wants_gpu
from fastglm.core.checks import is_number
from fastglm.core.errors import InputError, ParameterError
from fastglm.core.resources import require_memory
from fastglm.core.types import Array
from fastglm.design.schema import learn_schema
from fastglm.design.tables import as_table
from fastglm.pairwise import forms
from fastglm.pairwise.device_operator import operator_for
from fastglm.pairwise.forms import Form
from fastglm.pairwise.points import is_single, is_worth_keeping_sparse, plain_points

MATERN_PROFILES = {0.5: forms.MATERN_1, 1.5: forms.MATERN_3, 2.5: forms.MATERN_5}


class Kernel:
    def form(self, gamma: float) -> Form:
        """What the tiles compute, with this gamma unless the kernel has its own."""
        raise NotImplementedError

    def __call__(self, X: Any, Y: Any = None, device: str = "auto") -> Array:
        """The kernel of each row of X with each row of Y, or of X. Columns are used as given.

        It is float32 if both are. A gamma of None stands for 1 / columns here. For a CuPy X,
        or with device="cuda", it is computed on the GPU and stays there.
        """
        on_gpu = wants_gpu(device, X)
        schema, left = learn_schema(as_table(X), {}, None, None)
        right, single = left, is_single(X)
        if Y is not None and Y is not X:
            table, single = as_table(Y), single and is_single(Y)
            if table.n_columns != schema.n_inputs and None in (table.keys, schema.keys):
                raise InputError(f"X has {schema.n_inputs} columns, but Y has {table.n_columns}.")
            right = schema.matrix(table, schema.locate(table, "the kernel"), False, None, True)
        require_memory(
            (4 if single else 8) * left.n_rows * right.n_rows * (not on_gpu),
            f"A kernel matrix of {left.n_rows:,} x {right.n_rows:,}",
            "Compute it for fewer rows at a time.",
        )
        sparse = is_worth_keeping_sparse(left) and is_worth_keeping_sparse(right)
        form = self.form(1 / max(left.n_columns - 1, 1))
        single = single and 1e-30 < form.gamma < 1e30
        points = plain_points(X, left, schema, sparse, single)
        if right is left:
            return operator_for(form, points, on_gpu).square()
        try:
            centers = plain_points(Y, right, schema, sparse, single)
        except InputError as error:
            raise InputError(f"Y{str(error).removeprefix('X')}") from None
        return operator_for(form, centers, on_gpu).matrix(points)


@dataclass(frozen=True)
class Scaled(Kernel):
    """A kernel with a gamma. In a model, None takes it from the data."""

    gamma: float | None = None

    def __post_init__(self) -> None:
        if self.gamma is not None and not (is_number(self.gamma) and self.gamma > 0):
            raise ParameterError(f"gamma must be None or a positive number, not {self.gamma!r}.")


@dataclass(frozen=True)
class RBF(Scaled):
    """exp(-gamma ‖x - y‖²)."""

    def form(self, gamma: float) -> Form:
        return Form(forms.SQUARED, forms.DECAY, self.gamma or gamma)


@dataclass(frozen=True)
class Laplacian(Scaled):
    """exp(-gamma ‖x - y‖₁)."""

    def form(self, gamma: float) -> Form:
        return Form(forms.ABSOLUTE, forms.DECAY, self.gamma or gamma)


@dataclass(frozen=True)
class Matern(Scaled):
    """Matern's kernel of order nu, 0.5, 1.5 or 2.5, and length scale 1 / sqrt(2 gamma).

    It nears `RBF(gamma)` as nu grows.
    """

    nu: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (is_number(self.nu) and self.nu in MATERN_PROFILES):
            raise ParameterError(f"nu must be 0.5, 1.5 or 2.5, not {self.nu!r}. Beyond, use RBF.")

    def form(self, gamma: float) -> Form:
        return Form(forms.SQUARED, MATERN_PROFILES[self.nu], self.gamma or gamma)


@dataclass(frozen=True)
class Polynomial(Scaled):
    """(gamma x · y + coef0) ^ degree."""

    degree: int = 3
    coef0: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.degree, Integral) and 1 <= self.degree <= 100):
            raise ParameterError(
                f"degree must be a whole number from 1 to 100, not {self.degree!r}."
            )
        if not is_number(self.coef0, least=0):
            raise ParameterError(f"coef0 must be a number from 0, not {self.coef0!r}.")

    def form(self, gamma: float) -> Form:
        return Form(forms.PRODUCT, forms.POWER, self.gamma or gamma, self.coef0, int(self.degree))


@dataclass(frozen=True)
class Linear(Kernel):
    """x · y."""

    def form(self, gamma: float) -> Form:
        return Form(forms.PRODUCT)


def rbf_kernel(X: Any, Y: Any = None, gamma: float | None = None, device: str = "auto") -> Array:
    """exp(-gamma ‖x - y‖²) for each row of X and each of Y, or of X. gamma is 1 / columns."""
    return RBF(gamma)(X, Y, device)
